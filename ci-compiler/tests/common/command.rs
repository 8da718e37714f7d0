//! Runs `charmeuse-ci` and Cargo, under a time-out.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use wait_timeout::ChildExt;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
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

/// Runs Cargo on a generated project.
///
/// A test that calls this has `via_cargo` in its name, which `.ci/run` schedules it by.
pub fn cargo(project: impl AsRef<Path>, args: &[&str]) -> Run {
    run(in_project(env!("CARGO"), project.as_ref()).args(args))
}

/// Runs a script in a generated project. It has the variables `CARGO` and `CHECKOUT`, and
/// `charmeuse-ci` in its path.
pub fn bash(project: &Path, script: &str) -> Run {
    let commands = Path::new(env!("CARGO_BIN_EXE_charmeuse-ci")).parent().unwrap();
    // Unlike `run`, `timeout` ends the script's children too.
    run(in_project("timeout", project)
        .args(["--signal=KILL", &(TIME_OUT.as_secs() - 10).to_string(), "bash", "-c", script])
        .env("PATH", format!("{}:{}", commands.display(), std::env::var("PATH").unwrap()))
        .env("CARGO", env!("CARGO"))
        .env("CHECKOUT", CHECKOUT))
}

/// A command under which Cargo works offline, with the workspace's versions of all crates, and in
/// one target directory for all tests. So projects that are run need different names.
fn in_project(program: &str, project: &Path) -> Command {
    fs::copy(Path::new(CHECKOUT).join("Cargo.lock"), project.join("Cargo.lock")).unwrap();
    let mut command = Command::new(program);
    command
        .current_dir(project)
        .env("CARGO_NET_OFFLINE", "true")
        .env("CARGO_TERM_COLOR", "never")
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/projects"));
    command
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
