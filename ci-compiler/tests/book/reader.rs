//! [`Reader`]: does what a page's code blocks say, in a project from `charmeuse-ci new`.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use crate::common::Project;
use crate::common::command::{bash, charmeuse_ci};
use crate::page::{Block, Note, Page};
use crate::root;

/// Stand-ins for the commands that would be too slow or need a cluster.
const PRELUDE: &str = include_str!("prelude.sh");

pub struct Reader {
    folder: PathBuf,
    /// The file that each language's last block was saved in.
    current: HashMap<String, PathBuf>,
    /// The files that have been saved or changed, and that no command has used since.
    untried: BTreeSet<PathBuf>,
    _parent: Project,
}

impl Reader {
    pub fn new(name: &str) -> Self {
        let parent = Project::new();
        charmeuse_ci(&parent.0, &["new", name]).exits(0);
        let folder = parent.0.path().join(name);
        Self { folder, current: HashMap::new(), untried: BTreeSet::new(), _parent: parent }
    }

    /// Saves the time of a build script, for a page that has no `.ci` file.
    pub fn remove_build_script(&self) {
        fs::remove_file(self.folder.join("build.rs")).unwrap();
    }

    pub fn follow(&mut self, page: &Page) {
        // A failed test shows its output, and so the page that it has reached.
        println!("following {}", page.path.display());
        for block in &page.blocks {
            match (&*block.language, &block.note) {
                (_, Some(Note::From(source))) => check_quotation(&block.text, source),
                ("sh", Some(Note::TestedBy(script))) => check_commands(&block.text, script),
                ("console", _) => self.run(block),
                ("diff", None) => self.patch(&block.text),
                ("rust" | "ci" | "sh", None) => self.save(block),
                _ => panic!("nothing would test this block:\n{}", block.text),
            }
        }
        assert!(self.untried.is_empty(), "no command uses {:?}", self.untried);
    }

    /// Begins the file that the block names, or else adds to the last one in its language.
    fn save(&mut self, block: &Block) {
        if let Some(file) = block.file() {
            assert!(!self.untried.contains(file), "{file:?} is replaced before it is used");
            fs::write(self.folder.join(file), "").unwrap();
            self.current.insert(block.language.clone(), file.into());
        }
        let file = self.current.get(&block.language).expect("the first block names its file");
        let path = self.folder.join(file);
        fs::write(&path, fs::read_to_string(&path).unwrap() + &block.text).unwrap();
        self.untried.insert(file.clone());
    }

    /// Applies hunks that each begin with `@@ FILE`.
    fn patch(&mut self, diff: &str) {
        for hunk in diff.strip_prefix("@@ ").expect("a diff names its file").split("\n@@ ") {
            let (file, lines) = hunk.split_once('\n').unwrap();
            let without = |sign| {
                let kept = lines.lines().filter(|line| !line.starts_with(sign));
                String::from_iter(kept.flat_map(|line| [line.get(1..).unwrap_or(""), "\n"]))
            };
            self.untried.insert(file.into());
            let (file, old, new) = (self.folder.join(file), without('+'), without('-'));
            let text = fs::read_to_string(&file).unwrap();
            assert_eq!(text.matches(&old).count(), 1, "this must be in {file:?} once:\n{old}");
            fs::write(file, text.replace(&old, &new)).unwrap();
        }
    }

    /// Runs the lines that begin with `$` as one script, which must print the other lines.
    fn run(&mut self, block: &Block) {
        let (commands, shown): (Vec<_>, Vec<_>) =
            block.text.lines().partition(|line| line.starts_with("$ "));
        let script = String::from_iter(commands.iter().flat_map(|line| [&line[2..], "\n"]));
        // Where much of the output is not compared, a command's failure could hide in it.
        let options = if matches!(block.note, Some(Note::Varies(_))) { "set -e" } else { "" };
        let status = bash(&self.folder, &format!("{PRELUDE}\n{options}\n{script}")).status;
        let output = fs::read_to_string(self.folder.join("output.log")).unwrap();
        let is_as_shown = match &block.note {
            Some(Note::Varies(phrases)) => {
                let is_in_both = |it| shown.join("\n").contains(it) && output.contains(it);
                status == Some(0) && phrases.iter().all(is_in_both)
            }
            _ => fits(&Vec::from_iter(output.lines()), &shown),
        };
        assert!(is_as_shown, "the page shows\n{}\nbut the output is\n{output}", block.text);
        let is_used = |file: &PathBuf| {
            let is_source = file.extension().is_some_and(|it| it == "rs" || it == "ci");
            (is_source && script.contains("cargo ")) || script.contains(file.to_str().unwrap())
        };
        self.untried.retain(|file| !is_used(file));
    }
}

/// Whether `lines` are those shown, where `...` stands for a part of a line, or by itself for any lines. Indentation does not count.
fn fits(lines: &[&str], shown: &[&str]) -> bool {
    match (lines, shown) {
        (_, [gap, rest @ ..]) if gap.trim() == "..." => {
            (0..=lines.len()).any(|skipped| fits(&lines[skipped..], rest))
        }
        ([line, lines @ ..], [expected, shown @ ..]) => {
            let (line, expected) = (line.trim(), expected.trim());
            let has_ends =
                |(start, end)| line.strip_prefix(start).is_some_and(|it| it.ends_with(end));
            (line == expected || expected.split_once("...").is_some_and(has_ends))
                && fits(lines, shown)
        }
        _ => lines.is_empty() && shown.is_empty(),
    }
}

fn check_quotation(quoted: &str, source: &Path) {
    let text = fs::read_to_string(root().join(source)).unwrap();
    let shown = Vec::from_iter(["..."].into_iter().chain(quoted.lines()).chain(["..."]));
    assert!(fits(&Vec::from_iter(text.lines()), &shown), "{source:?} does not have\n{quoted}");
}

/// Checks that each command is in `script`, or in `.ci/run`.
fn check_commands(commands: &str, script: &Path) {
    let read = |path| fs::read_to_string(root().join(path)).unwrap();
    let text = read(script) + &read(Path::new(".ci/run"));
    for line in commands.lines() {
        let command = line.split('#').next().unwrap().trim();
        assert!(text.contains(command), "{script:?} does not have `{command}`");
    }
}

#[test]
fn only_dots_stand_for_other_output() {
    let output = ["one", "two and more", "three"];
    assert!(fits(&output, &["one", "two ...", "three"]) && fits(&output, &["...", "three"]));
    assert!(!fits(&output, &["one", "two", "three"]) && !fits(&output, &["one", "two ..."]));
    assert!(fits(&output, &["o...e", "..."]) && !fits(&output, &["o...o", "..."]));
    assert!(!fits(&output, &["...", "three", "one", "..."]) && !fits(&[], &["one"]));
}
