//! The runtime's own launcher: process 0 runs its executable again for each of the others.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::inherited::{self, is_inherited, is_inherited_socket};
use super::line::Line;
use super::relay::{Relay, Stream};
use crate::{Error, ProcessId, Result};

/// Comes first on the command line of every process but the first, followed by an [`Inheritance`].
/// A variable would be inherited by programs that this one runs.
const PROCESS_FLAG: &str = "++process";

/// What process 0 gives another.
#[derive(Clone, Copy)]
struct Inheritance {
    me: ProcessId,
    line: RawFd,
    /// The user's standard error, as this process's own leads through process 0.
    errors: RawFd,
}

/// It is worked out once, because descriptors no longer look inherited after they have been taken.
static INHERITANCE: LazyLock<Option<Inheritance>> = LazyLock::new(inheritance);

fn inheritance() -> Option<Inheritance> {
    let mut args = std::env::args_os().skip(1);
    let value = args.next().filter(|flag| flag == PROCESS_FLAG).and(args.next())?;
    let numbers: Option<Vec<RawFd>> =
        value.to_str()?.split(':').map(|it| it.parse().ok()).collect();
    let [me, line, errors] = numbers?.try_into().ok()?;
    let are_inherited = is_inherited_socket(line) && is_inherited(errors);
    (me > 0 && line.min(errors) > 2 && line != errors && are_inherited).then_some(Inheritance {
        me: ProcessId(me as u32),
        line,
        errors,
    })
}

pub(super) fn is_spawned() -> bool {
    INHERITANCE.is_some()
}

/// The command line after the program's name and the launcher's additions.
pub fn args() -> impl Iterator<Item = OsString> {
    std::env::args_os().skip(if is_spawned() { 3 } else { 1 })
}

/// This process's number, its line to process 0 and the user's standard error, if process 0 has
/// started it.
pub(super) fn inherit() -> Result<Option<(ProcessId, Line, OwnedFd)>> {
    let Some(Inheritance { me, line, errors }) = *INHERITANCE else { return Ok(None) };
    // From here on the line shows the death of process 0, which this one may have to report.
    _ = set_parent_process_death_signal(None);
    let take = |it| inherited::take(it).map_err(|cause| Error::system("reach process 0", cause));
    Ok(Some((me, Line::new(ProcessId::FIRST, take(line)?), take(errors)?)))
}

/// The processes that process 0 has started, in order.
#[derive(Default)]
pub(super) struct Children {
    processes: Vec<Child>,
    relay: Option<Relay>,
}

impl Children {
    /// Starts all processes but the first, and adds a line to each. This must come before UCX opens
    /// sockets, which they would inherit.
    pub(super) fn start(&mut self, processes: u32, lines: &mut Vec<Line>) -> Result<()> {
        let mut pipes = Vec::new();
        for process in (1..processes).map(ProcessId) {
            let (line, mut child) = start(process)
                .map_err(|cause| Error::system(&format!("start {process}"), cause))?;
            pipes.extend(child.stdout.take().map(|pipe| (pipe.into(), Stream::Output)));
            pipes.extend(child.stderr.take().map(|pipe| (pipe.into(), Stream::Errors)));
            lines.push(line);
            self.processes.push(child);
        }
        self.relay = Some(Relay::start(pipes)?);
        Ok(())
    }

    /// How a process whose line has closed ended, if it is one of these.
    pub(super) fn status_of(&mut self, process: ProcessId) -> Option<ExitStatus> {
        let child = self.processes.get_mut(process.0.checked_sub(1)? as usize)?;
        // A process closes its descriptors a moment before it can be waited for.
        status_by(child, Instant::now() + Duration::from_secs(1))
    }

    /// Waits for them and for their output, and kills those that outlast `grace`. Fails if a signal
    /// has ended any.
    pub(super) fn finish(&mut self, grace: Option<Duration>) -> Result<()> {
        let (deadline, mut outcome) = (grace.map(|grace| Instant::now() + grace), Ok(()));
        for (process, child) in (1..).map(ProcessId).zip(&mut self.processes) {
            if deadline.is_some_and(|deadline| status_by(child, deadline).is_none()) {
                _ = child.kill();
            }
            if let Some(status) = child.wait().ok().filter(|status| status.signal().is_some()) {
                outcome = outcome
                    .and(Err(Error::new(format!("{process} died as the job ended ({status})"))));
            }
        }
        self.relay.take().into_iter().for_each(|relay| relay.finish(grace.map(|grace| grace / 4)));
        outcome
    }
}

fn start(process: ProcessId) -> io::Result<(Line, Child)> {
    let (near, far) = UnixStream::pair()?;
    let errors = io::stderr().as_fd().try_clone_to_owned()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(PROCESS_FLAG);
    command.arg(format!("{}:{}:{}", process.0, far.as_raw_fd(), errors.as_raw_fd())).args(args());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let prepare = move || {
        fcntl_setfd(&far, FdFlags::empty())?;
        fcntl_setfd(&errors, FdFlags::empty())?;
        // The code before `run` watches no line.
        Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: the closure only makes system calls, which are safe between fork and exec.
    let child = unsafe { command.pre_exec(prepare) }.spawn()?;
    let mut line = Line::new(process, near);
    line.watch(&child);
    Ok((line, child))
}

fn status_by(child: &mut Child, deadline: Instant) -> Option<ExitStatus> {
    loop {
        match child.try_wait() {
            Ok(None) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(1)),
            status => return status.ok().flatten(),
        }
    }
}
