//! `charmeuse-ci new`

#![cfg(feature = "cli")]

mod common;

use std::fs;

use common::Project;
use common::command::{cargo, charmeuse_ci};

fn read(project: &Project, name: &str) -> String {
    fs::read_to_string(project.0.path().join(name)).unwrap()
}

#[test]
fn the_project_builds_without_warnings_and_runs_via_cargo() {
    let project = Project::new();
    project.save("Cargo.toml", "[workspace]\n");
    charmeuse_ci(&project.0, &["new", "a dir/My Squares"]).exits(0);
    let run = cargo(project.0.path().join("a dir/My Squares"), &["run", "--", "+p2"]).exits(0);
    assert_eq!(run.stdout, "the squares of 1 to 10 add up to 385\n");
    assert!(!run.stderr.contains("`my-squares`"), "{}", run.stderr);
}

#[test]
fn any_directory_gives_a_name_that_cargo_takes() {
    let project = Project::new();
    for (dir, name) in [
        ("my_app", "my_app"),
        ("N Body (v2)/", "n-body-v2"),
        ("3d", "app-3d"),
        ("build", "app-build"),
        ("charmeuse-ci", "app-charmeuse-ci"),
        ("網", "app"),
        ("outer/.", "outer"),
    ] {
        charmeuse_ci(&project.0, &["new", dir]).exits(0);
        let manifest = read(&project, &format!("{dir}/Cargo.toml"));
        assert!(manifest.contains(&format!("name = \"{name}\"")), "{manifest}");
        assert!(read(&project, &format!("{dir}/src/{name}.ci")).starts_with("mainmodule"));
    }
}

#[test]
fn flags_choose_the_dependency() {
    let project = Project::new();
    project.save("a \"b\"/runtime/Cargo.toml", "name = \"charmeuse\"");
    project.save("a \"b\"/ci-compiler/Cargo.toml", "name = \"charmeuse-ci\"");
    charmeuse_ci(&project.0, &["new", "p", "--charmeuse-path", "a \"b\""]).exits(0);
    let root = project.0.path().canonicalize().unwrap();
    let line = format!(r#"charmeuse = {{ path = "{}/a \"b\"/runtime" }}"#, root.display());
    assert!(read(&project, "p/Cargo.toml").contains(&line));

    charmeuse_ci(&project.0, &["new", "g", "--charmeuse-git", "file:///c.git"]).exits(0);
    let line = r#"charmeuse-ci = { git = "file:///c.git", default-features = false }"#;
    assert!(read(&project, "g/Cargo.toml").contains(line));

    let run = charmeuse_ci(&project.0, &["new", "x", "--charmeuse-path", "p"]).exits(1);
    assert!(run.stderr.contains("`p` is not the root of a checkout"), "{}", run.stderr);
    charmeuse_ci(&project.0, &["new", "x", "--charmeuse-path=.", "--charmeuse-git=u"]).exits(2);
    assert!(!project.0.path().join("x").exists());
}

#[test]
fn a_clash_writes_nothing() {
    for (name, message) in [("p/src/main.rs", "already exists"), ("p/src", "cannot write")] {
        let project = Project::new();
        project.save(name, "mine");
        let run = charmeuse_ci(&project.0, &["new", "p"]).exits(1);
        assert!(run.stderr.contains(message), "{}", run.stderr);
        assert_eq!(read(&project, name), "mine");
        assert_eq!(fs::read_dir(project.0.path().join("p")).unwrap().count(), 1);
    }
}
