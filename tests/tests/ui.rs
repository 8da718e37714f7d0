//! Mistakes that the compiler catches, each with its recorded message.
//!
//! The messages quote rustc. After a change of either, run with `TRYBUILD=overwrite` and read the diff.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const RECORDED_WITH: &str = "rustc 1.95.";
const CASES: &str = "tests/ui";
/// Has this test record the messages for the cases in another folder.
const OTHER_CASES: &str = "CHARMEUSE_UI_CASES";

#[test]
fn mistakes_do_not_compile_via_cargo() {
    let version = Command::new("rustc").arg("--version").output().unwrap().stdout;
    match env::var(OTHER_CASES) {
        Ok(folder) => trybuild::TestCases::new().compile_fail(format!("{folder}/*.rs")),
        Err(_) if version.starts_with(RECORDED_WITH.as_bytes()) => {
            trybuild::TestCases::new().compile_fail(format!("{CASES}/*.rs"));
        }
        Err(_) => compare_mistakes(),
    }
}

/// Another rustc words its own messages differently. It must still find each recorded mistake.
fn compare_mistakes() {
    let copies = tempfile::tempdir().unwrap();
    let copy_of = |path: &Path| copies.path().join(path.file_name().unwrap());
    let paths = fs::read_dir(CASES).unwrap().map(|entry| entry.unwrap().path());
    let is = |path: &PathBuf, extension: &str| path.extension() == Some(extension.as_ref());
    let sources: Vec<_> = paths.filter(|path| !is(path, "stderr")).collect();
    sources.iter().for_each(|source| _ = fs::copy(source, copy_of(source)).unwrap());

    let mut record = Command::new(env::current_exe().unwrap());
    record.args(["--exact", "mistakes_do_not_compile_via_cargo"]);
    let recorded =
        record.env(OTHER_CASES, copies.path()).env("TRYBUILD", "overwrite").output().unwrap();
    assert!(recorded.status.success(), "{}", String::from_utf8_lossy(&recorded.stderr));

    let output_of = |case: &Path| fs::read_to_string(case.with_extension("stderr")).unwrap();
    let differences =
        Vec::from_iter(sources.iter().filter(|path| is(path, "rs")).filter_map(|case| {
            let output = output_of(&copy_of(case));
            let difference = difference(&output_of(case), &output)?;
            Some(format!("{}: {difference}\n\n{output}", case.display()))
        }));
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

/// One error in rustc's output.
struct Error<'a> {
    /// As in `error[E0308]`, or just `error`.
    code: &'a str,
    message: &'a str,
    /// The line of source that the error points at.
    line: &'a str,
    /// All of the error, with its notes.
    text: &'a str,
}

fn errors(output: &str) -> Vec<Error<'_>> {
    let blocks = output.split("\n\n").filter(|block| block.starts_with("error"));
    Vec::from_iter(blocks.map(|text| {
        let lines = Vec::from_iter(text.lines());
        let (code, message) = lines[0].split_once(": ").unwrap();
        // Carets mark the primary place, under its line. Lines of source follow the first `|`.
        let is_marker = |line: &str| {
            line.split_once('|').is_some_and(|(number, marks)| {
                number.trim().is_empty()
                    && marks.trim_start_matches([' ', '-', '|', '_']).starts_with('^')
            })
        };
        let marked = lines.windows(2).find(|pair| is_marker(pair[1]));
        let line = marked.and_then(|pair| pair[0].split_once('|')).unwrap_or_default().1;
        Error { code, message, line: line.trim_start_matches([' ', '|', '/']), text }
    }))
}

/// The last segment of each path or type in backquotes, as compilers differ in how much they show.
fn quoted(text: &str) -> impl Iterator<Item = &str> {
    let terms = text.lines().flat_map(|line| line.split('`').skip(1).step_by(2));
    terms.map(|term| term.rsplit("::").next().unwrap())
}

impl Error<'_> {
    /// Whether `other` reports the same mistake: with the same code at the same line, and either in the
    /// same words, if those are Charmeuse's, or about the same item.
    fn is_like(&self, other: &Self) -> bool {
        let is_own = self.code == "error"
            || (self.code == "error[E0277]" && !self.message.starts_with("the trait bound"));
        let subject = quoted(self.message).next();
        let says_the_same = if is_own {
            other.message == self.message
        } else {
            subject.is_none_or(|subject| quoted(other.text).any(|it| it == subject))
        };
        (self.code, self.line) == (other.code, other.line) && says_the_same
    }
}

/// Names a recorded error that `output` lacks, or an error in `output` at a line that should have none.
fn difference(recorded: &str, output: &str) -> Option<String> {
    let (recorded, found) = (errors(recorded), errors(output));
    let missing = recorded.iter().find(|error| !found.iter().any(|it| error.is_like(it)));
    let stray = found.iter().find(|error| recorded.iter().all(|it| it.line != error.line));
    let describe = |what, error: &Error| {
        format!("{what} `{}: {}` at `{}`", error.code, error.message, error.line)
    };
    missing.map(|it| describe("there is no", it)).or(stray.map(|it| describe("there is also", it)))
}

#[test]
fn the_comparison_for_other_compilers_tells_the_recorded_mistakes_apart() {
    let paths = fs::read_dir(CASES).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension() == Some("stderr".as_ref()));
    let outputs = Vec::from_iter(paths.map(|path| fs::read_to_string(path).unwrap()));
    for (position, recorded) in outputs.iter().enumerate() {
        assert!(errors(recorded).iter().all(|error| !error.line.is_empty()), "{recorded}");
        assert_eq!(difference(recorded, recorded), None);
        // Some cases make different mistakes in the same line of the same method.
        let headline = recorded.lines().next();
        let others = outputs.iter().skip(position + 1).filter(|it| it.lines().next() != headline);
        others.for_each(|other| {
            assert!(difference(recorded, other).is_some(), "{recorded}\n{other}")
        });
    }
}
