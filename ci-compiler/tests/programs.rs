//! The programs in `programs/`, which are built and run as a user's are.
#![cfg(feature = "cli")]

mod common;

use common::Project;
use common::command::{cargo, charmeuse_ci};

/// The program asserts the order of its `[local]` SDAG calls, and which message a repeated name belongs to.
#[test]
fn constructs_of_charm_have_their_meaning_via_cargo() {
    let project = Project::new();
    charmeuse_ci(&project.0, &["new", "charm"]).exits(0);
    project.save("charm/src/charm.ci", include_str!("programs/charm.ci"));
    project.save("charm/src/main.rs", include_str!("programs/charm.rs.in"));
    let run = cargo(project.0.path().join("charm"), &["run", "--", "+p1"]).exits(0);
    assert_eq!(run.stdout, "u16 resumed [2, 2, 2]\n");

    let warnings =
        run.stderr.lines().filter(|it| it.contains("`when ResumeFromSync()` waits for ever"));
    let chares =
        warnings.filter_map(|it| it.split("impl Migratable for ").nth(1)?.split(' ').next());
    assert_eq!(Vec::from_iter(chares), ["Fixed", "Unsynced", "Generic"], "{}", run.stderr);
}
