//! Running a program under a time-out, and checking how it ended.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use wait_timeout::ChildExt;

use crate::Layout;

/// Only a hang takes this long.
const TIME_OUT: Duration = Duration::from_secs(180);

/// Every job of this test binary holds this lock while it runs, and [`run_alone`] holds it exclusively.
static CORES: RwLock<()> = RwLock::new(());

/// What a program did.
#[derive(Debug)]
pub struct Run {
    /// The command, for failure messages.
    pub command: String,
    /// The first process's exit status, or `None` after a signal.
    pub status: Option<i32>,
    /// The signal that killed the first process, if one did.
    pub signal: Option<Signal>,
    /// The output of all its processes.
    pub stdout: String,
    /// The errors of all its processes.
    pub stderr: String,
}

/// A command for `program` with `args`, which are separated by spaces.
pub fn command(program: &str, args: &str, Layout(flags, transports): Layout) -> Command {
    let mut command = Command::new(program);
    command.args(args.split_whitespace().chain(flags.split_whitespace()));
    command.env("UCX_NET_DEVICES", "lo").env("UCX_TLS", transports.unwrap_or("all"));
    command.env("RUST_BACKTRACE", "0");
    on_chosen_provider(command)
}

/// Has a job of several processes use the provider that `CHARMEUSE_TEST_PROVIDER` names, unless it has its own.
fn on_chosen_provider(mut command: Command) -> Command {
    let has = |words: &[&str]| {
        command
            .get_args()
            .flat_map(OsStr::to_str)
            .any(|arg| words.iter().any(|it| arg.starts_with(it)))
    };
    let own =
        ["+provider", "+sim", "with-sockets", "with-lossy", "with-watchful", "with-namesake", ":"];
    if let Ok(provider) = std::env::var("CHARMEUSE_TEST_PROVIDER")
        && has(&["+n", "hydra", "mpirun", "lenient", "tolerant", "hosts"])
        && !has(&own)
        // What follows `--` would reach the program.
        && command.get_args().all(|arg| arg != "--")
    {
        command.args(["+provider", &provider]).env("UCX_TLS", "all");
    }
    command
}

/// A command for `tests/launch` with `words`, which are separated by spaces. `{}` stands for `program`.
pub fn launched(program: &str, words: &str) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/launch"));
    command.args(words.split_whitespace().map(|word| if word == "{}" { program } else { word }));
    command.env("UCX_NET_DEVICES", "lo").env("UCX_TLS", "all").env("RUST_BACKTRACE", "0");
    on_chosen_provider(command)
}

/// Runs a job to its end.
///
/// # Panics
///
/// If it hangs, or leaves a process behind.
pub fn run(command: Command) -> Run {
    run_watched(command, |_, _, _| {})
}

/// As [`run`], but the other tests of this binary wait meanwhile. This is for a job of many round trips
/// between processes, each of which would otherwise wait for a core.
pub fn run_alone(command: Command) -> Run {
    let _cores = CORES.write().unwrap_or_else(PoisonError::into_inner);
    supervise(command, |_, _, _| {})
}

/// As [`run`], but while the job runs `watch` is shown its first process, its output and its errors
/// now and then.
pub fn run_watched(command: Command, watch: impl FnMut(Pid, &str, &str)) -> Run {
    let _cores = CORES.read().unwrap_or_else(PoisonError::into_inner);
    supervise(command, watch)
}

fn supervise(mut command: Command, mut watch: impl FnMut(Pid, &str, &str)) -> Run {
    let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command
        .stdin(Stdio::null())
        .stdout(stdout.try_clone().unwrap())
        .stderr(stderr.try_clone().unwrap());
    let deadline = Instant::now() + TIME_OUT;
    let mut child = command.process_group(0).spawn().unwrap();
    let (group, mut status) = (Pid::from_child(&child), None);
    let guard = KillOnPanic(group);
    while status.is_none() && Instant::now() < deadline {
        watch(group, &contents(&stdout), &contents(&stderr));
        status = child.wait_timeout(Duration::from_millis(50)).unwrap();
    }
    drop(guard);
    // Only a first process that was killed may go before the others.
    let killed = status.is_some_and(|status| status.code().is_none());
    while killed && has_live_member(group) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    let lingers = has_live_member(group);
    if lingers {
        _ = kill_process_group(group, Signal::KILL);
    }
    _ = child.wait();

    let [stdout, stderr] = [&stdout, &stderr].map(contents);
    let run = Run {
        command: format!("{command:?}"),
        status: status.and_then(|s| s.code()),
        signal: status.and_then(|s| s.signal()).and_then(Signal::from_named_raw),
        stdout,
        stderr,
    };
    assert!(status.is_some(), "the job hung: {run:#?}");
    assert!(!lingers, "the job left a process behind: {run:#?}");
    run
}

/// A guard that kills a job's process group if its watcher panics, so that no process is orphaned.
struct KillOnPanic(Pid);

impl Drop for KillOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            _ = kill_process_group(self.0, Signal::KILL);
        }
    }
}

/// Leaves alone the position, which the job shares and is writing at.
fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into()
}

/// Zombies do not count: a container's first process may never collect them.
fn has_live_member(group: Pid) -> bool {
    let is_live_member = |stat: String| {
        let fields: Vec<_> =
            stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
        matches!(fields[..], [state, _, its, ..] if state != "Z" && its.parse() == Ok(group.as_raw_pid()))
    };
    let stat = |entry: std::fs::DirEntry| std::fs::read_to_string(entry.path().join("stat")).ok();
    test_kill_process_group(group).is_ok()
        && std::fs::read_dir("/proc").unwrap().flatten().filter_map(stat).any(is_live_member)
}

impl Run {
    /// Whether UCX warned of anything, which it does on standard output.
    pub fn ucx_logged(&self) -> bool {
        ["UCX  WARN", "UCX  ERROR"].iter().any(|level| self.stdout.contains(level))
    }

    /// Checks for status 0 and no complaints, and returns the output.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert!(self.status == Some(0) && self.stderr.is_empty(), "{self:#?}");
        assert!(!self.ucx_logged(), "{self:#?}");
        self.stdout
    }

    /// Checks that the job exited with status 1 and one report, which has each of `phrases`.
    #[track_caller]
    pub fn failed_with(&self, phrases: &[&str]) {
        assert_eq!(self.status, Some(1), "{self:#?}");
        self.reported(phrases);
    }

    /// Checks that the job refused its flags: status 2, no output, and one report with each of `phrases`.
    #[track_caller]
    pub fn refused_with(&self, phrases: &[&str]) {
        assert_eq!((self.status, &*self.stdout), (Some(2), ""), "{self:#?}");
        self.reported(phrases);
    }

    /// Checks that `signal` killed the first process, and that another made one report with each of
    /// `phrases`.
    #[track_caller]
    pub fn killed_with(&self, signal: Signal, phrases: &[&str]) {
        assert_eq!(self.signal, Some(signal), "{self:#?}");
        self.reported(phrases);
    }

    /// Checks for one report with each of `phrases`. The caller checks the status.
    #[track_caller]
    pub fn reported(&self, phrases: &[&str]) {
        let reports: Vec<_> = self.stderr.split("charmeuse: error: ").skip(1).collect();
        assert_eq!(reports.len(), 1, "{self:#?}");
        for phrase in phrases {
            assert!(reports[0].contains(phrase), "no {phrase:?} in {self:#?}");
        }
    }
}
