//! `charmeuse-ci port`
#![cfg(feature = "cli")]

mod common;

use std::fs;
use std::path::Path;

use common::Project;
use common::command::{Run, cargo, charmeuse_ci};

fn port_galaxy(dir: &Path) -> Run {
    let dir = dir.to_str().unwrap();
    charmeuse_ci("tests/ported", &["port", "app/galaxy.ci", dir, "-Iinclude", "-DLEVELS=4"])
}

#[track_caller]
fn assert_clean(dir: &Path) {
    let checked = cargo(dir, &["check"]).exits(0);
    assert!(!checked.stderr.contains("generated"), "{}", checked.stderr);
}

#[test]
fn an_application_is_ported_unchanged_and_compiles_via_cargo() {
    let project = Project::new();
    let dir = project.0.path().join("the galaxy");
    insta::assert_snapshot!(
        "warnings",
        port_galaxy(&dir).exits(0).stderr.replace(dir.to_str().unwrap(), "DIR")
    );
    for file in ["app/galaxy.ci", "app/cache.ci", "include/config.h", "include/attributes.h"] {
        let original = fs::read(Path::new("tests/ported").join(file)).unwrap();
        assert_eq!(fs::read(dir.join("src").join(file)).unwrap(), original, "{file}");
    }
    let read = |file| fs::read_to_string(dir.join(file)).unwrap();
    insta::assert_snapshot!("build_script", read("build.rs"));
    insta::assert_snapshot!("source", read("src/main.rs"));
    assert!(read("src/placeholders/broken.ci").contains("PLACEHOLDER"));
    assert_clean(&dir);
}

#[test]
fn a_type_that_is_named_in_several_ways_has_one_placeholder_and_compiles_via_cargo() {
    let project = Project::new();
    let dir = project.0.path().join("mesh");
    charmeuse_ci("tests/ported", &["port", "app/mesh.ci", dir.to_str().unwrap()]).exits(0);
    let source = fs::read_to_string(dir.join("src/lib.rs")).unwrap();
    for name in ["real", "Node", "Grid", "GridCoordinates", "SolverProxy"] {
        let definitions = source.split("struct ").skip(1);
        let named = definitions.filter(|rest| rest.split([' ', '<']).next() == Some(name));
        assert_eq!(named.count(), 1, "{name} in {source}");
    }
    assert_clean(&dir);
}

/// Their recorded output shows only that it stays the same.
#[test]
fn the_code_generated_for_every_accepted_file_compiles_via_cargo() {
    let project = Project::new();
    let folders = ["tests/accepted", "tests/warned"].map(|folder| fs::read_dir(folder).unwrap());
    for file in folders.into_iter().flatten().map(|entry| entry.unwrap().path()) {
        let dir = project.0.path().join(file.file_stem().unwrap());
        charmeuse_ci(".", &["port", file.to_str().unwrap(), dir.to_str().unwrap()]).exits(0);
        assert_clean(&dir);
    }
}

#[test]
fn nothing_is_written_over_a_file_or_for_a_mistake() {
    let project = Project::new();
    let mine = project.save("taken/src/main.rs", "mine");
    assert!(
        port_galaxy(&project.0.path().join("taken")).exits(1).stderr.contains("already exists")
    );
    assert_eq!(fs::read_to_string(mine).unwrap(), "mine");
    assert!(!project.0.path().join("taken/Cargo.toml").exists());

    project.save("m.ci", "module m { chare; }");
    assert!(charmeuse_ci(&project.0, &["port", "m.ci", "out"]).exits(1).stderr.contains("m.ci:1:"));
    assert!(!project.0.path().join("out").exists());
}
