//! Runs `charmeuse-ci` and Cargo, under a time-out.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use wait_timeout::ChildExt;

/// Enough for Cargo to build the runtime on a busy machine.
const TIME_OUT: Duration = Duration::from_secs(900);

#[derive(Debug)]
pub struct Run {
    /// `None` after a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }
}

pub fn charmeuse_ci(dir: impl AsRef<Path>, args: &[&str]) -> Run {
    run(Command::new(env!("CARGO_BIN_EXE_charmeuse-ci")).current_dir(dir).args(args))
}

/// Runs Cargo on a generated project: offline, with the workspace's versions of all crates, and in
/// one target directory for all tests. So projects that are run need different names.
///
/// A test that calls this has `via_cargo` in its name, which `.ci/run` schedules it by.
pub fn cargo(project: impl AsRef<Path>, args: &[&str]) -> Run {
    let lock = concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.lock");
    fs::copy(lock, project.as_ref().join("Cargo.lock")).unwrap();
    run(Command::new(env!("CARGO"))
        .current_dir(project)
        .args(args)
        .env("CARGO_NET_OFFLINE", "true")
        .env("CARGO_TERM_COLOR", "never")
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/projects")))
}

fn run(command: &mut Command) -> Run {
    // Unlike pipes, files never fill up.
    let (stdout, stderr) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
    command.stdin(Stdio::null());
    command.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let mut child = command.spawn().unwrap();
    let Some(status) = child.wait_timeout(TIME_OUT).unwrap() else {
        child.kill().unwrap();
        child.wait().unwrap();
        panic!("{command:?} timed out:\n{}", contents(stderr));
    };
    Run { status: status.code(), stdout: contents(stdout), stderr: contents(stderr) }
}

fn contents(mut file: File) -> String {
    let mut text = String::new();
    file.rewind().unwrap();
    file.read_to_string(&mut text).unwrap();
    text
}
