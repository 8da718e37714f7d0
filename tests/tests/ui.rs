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
fn mistakes_do_not_compile() {
    let version = Command::new("rustc").arg("--version").output().unwrap().stdout;
    match env::var(OTHER_CASES) {
        Ok(folder) => trybuild::TestCases::new().compile_fail(format!("{folder}/*.rs")),
        Err(_) if version.starts_with(RECORDED_WITH.as_bytes()) => {
            trybuild::TestCases::new().compile_fail(format!("{CASES}/*.rs"));
        }
        Err(_) => compare_first_errors(),
    }
}

/// Another rustc words its messages differently, but must begin with an error of the same code.
fn compare_first_errors() {
    let copies = tempfile::tempdir().unwrap();
    let copy_of = |path: &Path| copies.path().join(path.file_name().unwrap());
    let paths = fs::read_dir(CASES).unwrap().map(|entry| entry.unwrap().path());
    let is = |path: &PathBuf, extension: &str| path.extension() == Some(extension.as_ref());
    let sources: Vec<_> = paths.filter(|path| !is(path, "stderr")).collect();
    sources.iter().for_each(|source| _ = fs::copy(source, copy_of(source)).unwrap());

    let mut record = Command::new(env::current_exe().unwrap());
    let recorded =
        record.env(OTHER_CASES, copies.path()).env("TRYBUILD", "overwrite").output().unwrap();
    assert!(recorded.status.success(), "{}", String::from_utf8_lossy(&recorded.stderr));

    let first_code = |case: &Path| {
        let message = fs::read_to_string(case.with_extension("stderr")).unwrap();
        message
            .lines()
            .find(|line| line.starts_with("error"))
            .unwrap()
            .split(':')
            .next()
            .unwrap()
            .to_owned()
    };
    for case in sources.iter().filter(|path| is(path, "rs")) {
        assert_eq!(first_code(&copy_of(case)), first_code(case), "{}", case.display());
    }
}
