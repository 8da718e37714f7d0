//! Each file in `accepted/`, `warned/` and `refused/` is compared with its result in `snapshots/`.
//!
//! To record new results, run with `INSTA_UPDATE=always` and review the diff.

mod common;

use std::path::Path;
use std::{env, fs};

use charmeuse_ci::{Builder, Error};

/// Returns all the generated files as one text.
fn compile(path: &Path) -> Result<String, Error> {
    let out = tempfile::tempdir().unwrap();
    let package = env::current_dir().unwrap().canonicalize().unwrap();
    Builder::new().file(path.strip_prefix(package).unwrap()).out_dir(&out).compile()?;

    let files = fs::read_dir(out.path().join("charmeuse")).unwrap();
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.sort();
    Ok(files.iter().map(|file| fs::read_to_string(file).unwrap()).collect::<Vec<_>>().join("\n"))
}

#[test]
fn generated_code() {
    insta::glob!("accepted/*.ci", |path| insta::assert_snapshot!(compile(path).unwrap()));
}

#[test]
fn diagnostics() {
    insta::glob!("refused/*.ci", |path| insta::assert_snapshot!(compile(path).unwrap_err()));
}

#[cfg(feature = "cli")]
#[test]
fn warnings() {
    insta::glob!("warned/*.ci", |path| {
        let name = path.file_name().unwrap().to_str().unwrap();
        let checked = common::command::charmeuse_ci("tests/warned", &["check", name]);
        insta::assert_snapshot!(checked.exits(0).stderr);
    });
}
