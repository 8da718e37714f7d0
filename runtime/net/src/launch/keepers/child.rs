//! The processes that a keeper starts: its compute processes, and other keepers.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::detach;
use super::socket::MessageSocket;
use crate::error::{Error, Result};
use crate::launch::spawn::{self, SpawnArgs};
use crate::launch::worker::{self, WorkerMain};
use crate::topology::ProcessId;

/// The number in a child's [`SpawnArgs`]. It is told its real place through its socket.
const ANY_BUT_FIRST: ProcessId = ProcessId(1);

/// A process that this one has started, with a socket to it. It writes straight to this one's output.
pub struct ChildProcess {
    child: Child,
    /// The other end is the child's [`parent_socket`].
    pub socket: Arc<MessageSocket>,
}

impl ChildProcess {
    /// Starts this executable from `main`, with the program's arguments. The kernel kills it when the calling thread ends.
    pub fn compute(args: &[std::ffi::OsString]) -> Result<Self> {
        let name = std::env::args_os().next().unwrap_or_default();
        Self::start(|spawn_args| {
            // This path leads to the running code even if the file has been replaced since the job began.
            let mut command = Command::new("/proc/self/exe");
            command.arg0(name).args(spawn_args.as_arguments()).args(args);
            command
        })
    }

    /// Starts this executable as a worker that runs `main`.
    pub fn keeper(main: WorkerMain) -> Result<Self> {
        let command = worker::command(main)?;
        Self::start(|spawn_args| {
            let mut command = command(spawn_args);
            command.stdin(Stdio::null());
            command
        })
    }

    fn start(command: impl FnOnce(SpawnArgs) -> Command) -> Result<Self> {
        let (socket, child) = spawn::start_with_socket(ANY_BUT_FIRST, command)
            .map_err(|cause| Error::system("start a process", cause))?;
        Ok(Self { child, socket: Arc::new(OwnedFd::from(socket).into()) })
    }

    /// Has a thread call `then` when the process has ended. Its id stays taken until [`reap`](Self::reap).
    pub fn on_exit(&self, then: impl FnOnce() + Send + 'static) -> Result<()> {
        let id = Pid::from_child(&self.child);
        detach("child", move || {
            _ = retry_on_intr(|| {
                waitid(WaitId::Pid(id), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
            });
            then();
        })
    }

    /// Sends the process a signal.
    pub fn signal(&self, signal: Signal) {
        _ = kill_process(Pid::from_child(&self.child), signal);
    }

    /// Waits for the process to end.
    pub fn reap(mut self) -> io::Result<ExitStatus> {
        self.child.wait()
    }
}

/// Whether this process ignores a signal, as it does `SIGHUP` under `nohup`. If it caught that instead, its children would not.
pub fn is_ignored(signal: std::ffi::c_int) -> bool {
    // SAFETY: all zeros are a valid `sigaction`. With a null new action, the call only writes the present one there.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Whether a process of this executable has started this one from `main`. In a resilient job only keepers do that.
pub fn is_compute_process() -> bool {
    spawn::is_spawned()
}

/// A compute process's socket to its keeper.
pub fn take_keeper_socket() -> Result<MessageSocket> {
    // The kernel has named the process after its path, which is `exe`.
    let path = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    _ = std::ffi::CString::new(name).map(|name| rustix::thread::set_name(&name));
    let args = SpawnArgs::of_command_line().expect("this is a compute process");
    args.take_descriptors().map(|(socket, _)| socket.into())
}

/// A new keeper's socket to the one that has started it, which it may outlive from here on.
pub fn parent_socket(args: SpawnArgs) -> Result<MessageSocket> {
    _ = rustix::process::set_parent_process_death_signal(None);
    args.take_descriptors().map(|(socket, _)| socket.into())
}
