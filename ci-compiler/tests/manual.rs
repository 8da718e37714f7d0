//! The code in the README and the manual: its `rust` and `ci` blocks.
//!
//! The tutorial's are a program. The others are set into the frames in `manual/`. There a line such as
//! `//@ posting: let mut grid` stands for that page's code from the line that begins so, up to the end of
//! its block or the next line that a frame names. A body of `{ ... }` becomes a `todo!()`.

#![cfg(feature = "cli")]

mod common;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use common::Project;
use common::command::{cargo, charmeuse_ci};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const FRAMES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/manual");

fn files_in(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("\n```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// The page and the beginning of a line that a frame's line names.
fn reference(line: &str) -> Option<(&str, &str)> {
    line.trim().strip_prefix("//@ ")?.split_once(": ")
}

/// Cuts all blocks at the lines that are named.
fn pieces<'a>(named: &[(&'a str, &'a str)]) -> BTreeMap<(&'a str, &'a str), String> {
    let pages = files_in(format!("{ROOT}/docs")).chain([format!("{ROOT}/README.md").into()]);
    let mut pieces = BTreeMap::new();
    for path in
        pages.filter(|path| path.extension().unwrap() == "md" && !path.ends_with("tutorial.md"))
    {
        let (page, text) = (path.file_stem().unwrap(), fs::read_to_string(&path).unwrap());
        for block in [blocks(&text, "rust"), blocks(&text, "ci")].concat() {
            let mut current = None;
            let lines = Vec::from_iter(block.lines());
            for (at, line) in lines.iter().enumerate() {
                let rest = lines[at..].join(" ");
                if let Some(&key) = named.iter().find(|it| it.0 == page && rest.starts_with(it.1)) {
                    assert!(pieces.insert(key, String::new()).is_none(), "{key:?} fits two lines");
                    current = Some(key);
                }
                let key = current.unwrap_or_else(|| panic!("no frame names {page:?}: {line}"));
                *pieces.get_mut(&key).unwrap() += &(line.replace("{ ... }", "{ todo!() }") + "\n");
            }
        }
    }
    pieces
}

#[test]
fn every_block_compiles_via_cargo() {
    let project = Project::new();
    charmeuse_ci(&project.0, &["new", "manual"]).exits(0);
    let frames =
        Vec::from_iter(files_in(FRAMES).map(|path| (fs::read_to_string(&path).unwrap(), path)));
    let pieces =
        pieces(&Vec::from_iter(frames.iter().flat_map(|it| it.0.lines()).filter_map(reference)));
    for (frame, path) in &frames {
        let fill = |line| match reference(line) {
            Some(key) => pieces.get(&key).unwrap_or_else(|| panic!("{key:?} is not in the manual")),
            None => line,
        };
        let name = path.file_name().unwrap().to_str().unwrap().trim_end_matches(".in");
        let folder = if name == "build.rs" { "manual" } else { "manual/src" };
        project
            .save(&format!("{folder}/{name}"), Vec::from_iter(frame.lines().map(fill)).join("\n"));
    }
    cargo(
        project.0.path().join("manual"),
        &["check", "--tests", "--features", "charmeuse/c,charmeuse/fields"],
    )
    .exits(0);
}

#[test]
fn the_tutorial_prints_what_it_says_via_cargo() {
    let (project, page) =
        (Project::new(), fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap());
    let [result, stall] = blocks(&page, "text")[..] else { panic!("it shows two outputs") };
    charmeuse_ci(&project.0, &["new", "heat"]).exits(0);
    project.save("heat/src/heat.ci", blocks(&page, "ci").concat());
    let program = blocks(&page, "rust").join("\n");
    let run = |program: &str, flags: &str| {
        project.save("heat/src/main.rs", program);
        let args = Vec::from_iter(["run", "--"].into_iter().chain(flags.split(' ')));
        cargo(project.0.path().join("heat"), &args)
    };
    for flags in ["+p4", "+p4 +n2", "+sim 7"] {
        let run = run(&program, flags).exits(0);
        assert_eq!(run.stdout.trim_end(), result);
        assert!(!run.stderr.contains("`heat`"), "{}", run.stderr);
    }
    let failed = run(&program.replace("(step, TOP)", "(step + 1, TOP)"), "+p4").exits(1);
    for line in stall.lines() {
        assert!(failed.stderr.contains(line.trim_end_matches("...")), "{}", failed.stderr);
    }
}
