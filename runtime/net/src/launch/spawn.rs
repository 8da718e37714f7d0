//! The runtime's own launcher: process 0 runs its executable again for each of the others.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fmt, io};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::control_socket::ControlSocket;
use super::inherited::{self, is_inherited, is_inherited_socket};
use super::relay::{Relay, Stream};
use crate::error::{Error, LaunchError, Result};
use crate::topology::ProcessId;

/// The first argument of every process but process 0, followed by its [`SpawnArgs`]. It is no
/// variable, since programs that this one runs would inherit that.
const PROCESS_FLAG: &str = "++process";

/// What process 0 tells a process that it starts: its number, and two inherited descriptors.
#[derive(Clone, Copy)]
pub struct SpawnArgs {
    me: ProcessId,
    socket: RawFd,
    /// The user's standard error, as this process's own leads through process 0.
    errors: RawFd,
}

/// These are parsed once, because descriptors no longer look inherited after they have been taken.
static SPAWN_ARGS: LazyLock<Option<SpawnArgs>> = LazyLock::new(parse_spawn_args);

fn parse_spawn_args() -> Option<SpawnArgs> {
    let mut args = std::env::args_os().skip(1);
    let value = args.next().filter(|flag| flag == PROCESS_FLAG).and(args.next())?;
    SpawnArgs::parse(value.to_str()?)
}

impl SpawnArgs {
    /// Reads the text that these show as, unless this process has not inherited the descriptors.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let numbers: Option<Vec<RawFd>> = text.split(':').map(|it| it.parse().ok()).collect();
        let [me, socket, errors] = numbers?.try_into().ok()?;
        let are_inherited = is_inherited_socket(socket) && is_inherited(errors);
        let is_genuine = me > 0 && socket.min(errors) > 2 && socket != errors && are_inherited;
        is_genuine.then_some(Self { me: ProcessId(me as u32), socket, errors })
    }

    /// This process's own, if process 0 has started it from `main`.
    pub(super) fn of_command_line() -> Option<Self> {
        *SPAWN_ARGS
    }

    /// Returns this process's number, its socket to process 0 and the user's standard error.
    pub(super) fn take(self) -> Result<(ProcessId, ControlSocket, OwnedFd)> {
        // From here on the socket shows the death of process 0, which this process may have to report.
        _ = set_parent_process_death_signal(None);
        let (socket, errors) = self.take_descriptors()?;
        Ok((self.me, ControlSocket::new(ProcessId::FIRST, socket), errors))
    }

    /// Returns the socket to the parent process, and the user's standard error.
    pub(super) fn take_descriptors(self) -> Result<(OwnedFd, OwnedFd)> {
        let take =
            |it| inherited::take(it).map_err(|cause| Error::system("reach process 0", cause));
        Ok((take(self.socket)?, take(self.errors)?))
    }

    /// What comes before the program's own arguments in a process that starts from `main`.
    pub(super) fn as_arguments(self) -> [String; 2] {
        [PROCESS_FLAG.into(), self.to_string()]
    }
}

impl fmt::Display for SpawnArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.me.0, self.socket, self.errors)
    }
}

pub(super) fn is_spawned() -> bool {
    SPAWN_ARGS.is_some()
}

/// The command line after the program's name and the launcher's additions.
pub fn args() -> impl Iterator<Item = OsString> {
    std::env::args_os().skip(if is_spawned() { 3 } else { 1 })
}

/// Returns what makes the command of each process that starts from `main`, with this one's arguments.
pub(super) fn command() -> Result<impl Fn(SpawnArgs) -> Command> {
    let program =
        std::env::current_exe().map_err(|cause| Error::system("start process 1", cause))?;
    Ok(move |spawn_args: SpawnArgs| {
        let mut command = Command::new(&program);
        command.args(spawn_args.as_arguments()).args(args());
        command
    })
}

/// The processes that process 0 has started, in order.
#[derive(Default)]
pub(super) struct Children {
    processes: Vec<Child>,
    relay: Option<Relay>,
}

impl Children {
    /// Starts all processes but the first, and adds a socket to each. This must come before a provider opens
    /// sockets, which they would inherit.
    pub(super) fn start(
        &mut self,
        processes: u32,
        command: impl Fn(SpawnArgs) -> Command,
        sockets: &mut Vec<ControlSocket>,
    ) -> Result<()> {
        let mut pipes = Vec::new();
        for process in (1..processes).map(ProcessId) {
            let (socket, mut child) = start(process, &command)
                .map_err(|cause| Error::system(format!("start {process}"), cause))?;
            pipes.extend(child.stdout.take().map(|pipe| (pipe.into(), Stream::Output)));
            pipes.extend(child.stderr.take().map(|pipe| (pipe.into(), Stream::Errors)));
            sockets.push(socket);
            self.processes.push(child);
        }
        self.relay = Some(Relay::start(pipes)?);
        Ok(())
    }

    /// The exit status of a process whose socket has closed, if it is one of these.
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
                outcome = outcome.and(Err(LaunchError::DiedAtEnd { process, status }.into()));
            }
        }
        self.relay.take().into_iter().for_each(|relay| relay.finish(grace.map(|grace| grace / 4)));
        outcome
    }
}

fn start(
    process: ProcessId,
    command: impl Fn(SpawnArgs) -> Command,
) -> io::Result<(ControlSocket, Child)> {
    let (socket, child) = start_with_socket(process, |spawn_args| {
        let mut command = command(spawn_args);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    })?;
    let mut socket = ControlSocket::new(process, socket);
    socket.watch(&child);
    Ok((socket, child))
}

/// Starts a process that inherits what its [`SpawnArgs`] name, and returns the near end of its socket.
pub(super) fn start_with_socket(
    process: ProcessId,
    command: impl FnOnce(SpawnArgs) -> Command,
) -> io::Result<(UnixStream, Child)> {
    let (near, far) = UnixStream::pair()?;
    let errors = io::stderr().as_fd().try_clone_to_owned()?;
    let mut command =
        command(SpawnArgs { me: process, socket: far.as_raw_fd(), errors: errors.as_raw_fd() });
    let prepare = move || {
        fcntl_setfd(&far, FdFlags::empty())?;
        fcntl_setfd(&errors, FdFlags::empty())?;
        // The code before `run` watches no socket, so the kernel must end it if process 0 dies.
        Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: the closure only makes system calls, which are safe between fork and exec.
    let child = unsafe { command.pre_exec(prepare) }.spawn()?;
    Ok((near, child))
}

fn status_by(child: &mut Child, deadline: Instant) -> Option<ExitStatus> {
    loop {
        match child.try_wait() {
            Ok(None) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(1)),
            status => return status.ok().flatten(),
        }
    }
}
