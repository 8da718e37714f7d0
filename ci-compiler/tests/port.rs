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

/// Writes the code of `bodies` into a skeleton, and changes nothing else.
fn fill_in(skeleton: &str, bodies: &str) -> String {
    bodies.split("\n//@ ").skip(1).fold(skeleton.to_owned(), |source, piece| {
        let (place, code) = piece.split_once('\n').unwrap();
        let (before, rest) = source.split_at(source.find(place).expect(place));
        match place.ends_with("{}") {
            true => before.to_owned() + &rest.replacen("{}", &format!("{{ {code} }}"), 1),
            false => before.to_owned() + &rest.replacen("todo!()", code, 1),
        }
    })
}

#[test]
fn molecular_dynamics_needs_only_its_bodies_to_balance_and_restart_via_cargo() {
    let project = Project::new();
    let dir = project.0.path().join("argon");
    let ported = charmeuse_ci("tests/ported/md", &["port", "argon.ci", dir.to_str().unwrap()]);
    insta::assert_snapshot!(
        "amendments",
        ported.exits(0).stderr.replace(dir.to_str().unwrap(), "DIR")
    );
    assert_clean(&dir);

    let skeleton = fs::read_to_string(dir.join("src/main.rs")).unwrap();
    project.save("argon/src/main.rs", fill_in(&skeleton, include_str!("ported/md/argon.bodies")));
    // Each step leaves a quarter of a cell's distance from the mean, 192. So the cells end at 189, 190 and 197.
    let run = cargo(&dir, &["run", "--", "+p2", "+balancer", "rotate"]).exits(0);
    assert_eq!(run.stdout, format!("total {}\nWritten\n", 189 * 189 + 190 * 190 + 197 * 197));
    let restarted = cargo(&dir, &["run", "--", "+p2", "+restart", "state"]).exits(0);
    assert_eq!(restarted.stdout, "Restarted\n");
}

#[test]
fn what_cannot_be_amended_is_asked_for_at_its_line() {
    let project = Project::new();
    let dir = project.0.path().join("unclear");
    let ported =
        charmeuse_ci("tests/ported/unclear", &["port", "unclear.ci", dir.to_str().unwrap()]);
    insta::assert_snapshot!(
        "requests",
        ported.exits(0).stderr.replace(dir.to_str().unwrap(), "DIR")
    );
    let read = |file| fs::read_to_string(dir.join(file)).unwrap();
    assert_eq!(read("src/unclear.ci"), include_str!("ported/unclear/unclear.ci"));
    let source = read("src/lib.rs");
    assert!(
        source.contains(
            "for Tile {\n    const USES_AT_SYNC: bool = true;\n\n    fn resume_from_sync("
        ),
        "{source}"
    );
    assert!(source.contains("impl Migratable for Edge {}"), "{source}");
}

#[test]
fn without_its_cpp_a_file_is_amended_from_its_sdag_and_keeps_its_line_ends() {
    let project = Project::new();
    let original = include_str!("ported/md/argon.ci").replace("sendPositions()", "multicast()");
    project.save("argon.ci", original.replace('\n', "\r\n"));
    let stderr = charmeuse_ci(&project.0, &["port", "argon.ci", "out"]).exits(0).stderr;
    for said in ["`CellMap` may be a map", "`positions` may be multicast", "No C++ file"] {
        assert!(stderr.contains(said), "{stderr}");
    }
    let outcome = "saved(Checkpointed outcome)";
    let amended = original.replace("void saved(void)", &format!("void {outcome}"));
    let amended = amended.replace("when saved()", &format!("when {outcome}")).replace('\n', "\r\n");
    assert_eq!(fs::read_to_string(project.0.path().join("out/src/argon.ci")).unwrap(), amended);
}

#[test]
fn the_corners_of_the_language_compile_via_cargo() {
    let project = Project::new();
    let dir = project.0.path().join("corners");
    charmeuse_ci("tests/ported", &["port", "app/corners.ci", dir.to_str().unwrap()]).exits(0);
    assert_clean(&dir);
}

#[test]
fn a_template_main_chare_is_run_as_the_instance_that_its_file_names() {
    let project = Project::new();
    project.save(
        "m.ci",
        "mainmodule m { template <class T> mainchare M { entry M(); }; mainchare M<short>; };",
    );
    charmeuse_ci(&project.0, &["port", "m.ci", "out"]).exits(0);
    let source = fs::read_to_string(project.0.path().join("out/src/main.rs")).unwrap();
    assert!(source.contains("run::<M<i16>>()") && !source.contains("PLACEHOLDER"), "{source}");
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
