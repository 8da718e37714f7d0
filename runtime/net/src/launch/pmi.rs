//! A client of PMI-1, as MPICH's `mpiexec.hydra` and `srun --mpi=pmi2` serve it: lines of
//! `key=value` words on an inherited socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::control_socket::send_all;
use super::launcher::{Exchange, Launcher, await_stderr_drained, no_answer};
use super::{exit_hook, inherited};
use crate::error::{Error, LaunchError, Result};
use crate::topology::ProcessId;

const LONGEST_REPLY: u64 = 64 << 10;
/// How long `finalize` waits. A launcher that is ending the job may not answer at all.
const FINALIZE_TIMEOUT: Duration = Duration::from_secs(1);

/// A connection to a PMI-1 launcher.
pub(super) struct Pmi {
    socket: BufReader<UnixStream>,
    me: ProcessId,

    /// The name of the job's store of values.
    store: String,
}

impl Pmi {
    /// Connects to the launcher, and from then on waits at most `timeout` for any reply. Also returns this
    /// process's number, and how many there are.
    pub(super) fn connect(timeout: Duration) -> Result<(Box<dyn Launcher>, ProcessId, u32)> {
        let number = |name| {
            let number = std::env::var(name).ok().and_then(|text| text.parse::<u32>().ok());
            number.ok_or(LaunchError::MissingVariable(name))
        };
        let (me, processes) = (ProcessId(number("PMI_RANK")?), number("PMI_SIZE")?);
        let descriptor =
            number("PMI_FD")?.try_into().ok().filter(|&fd| inherited::is_inherited_socket(fd));
        let socket = inherited::take(descriptor.ok_or(LaunchError::StaleDescriptor)?);
        let socket = UnixStream::from(socket.map_err(|cause| Error::system("use PMI_FD", cause))?);
        _ = socket.set_read_timeout(Some(timeout));
        let mut pmi = Self { socket: BufReader::new(socket), me, store: String::new() };
        pmi.ask("init pmi_version=1 pmi_subversion=1", "cmd")?;
        pmi.store = pmi.ask("get_my_kvsname", "kvsname")?;
        Ok((Box::new(pmi), me, processes))
    }

    /// Sends a command, and returns one field of its reply.
    fn ask(&mut self, command: &str, wanted: &str) -> Result<String> {
        let (verb, mut reply) = (command.split(' ').next().unwrap_or_default(), String::new());
        let outcome = send_all(self.socket.get_ref(), format!("cmd={command}\n").as_bytes())
            .and_then(|()| (&mut self.socket).take(LONGEST_REPLY).read_line(&mut reply));
        let field = |name: &str| {
            reply.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
        };
        let source = match (outcome, field(wanted)) {
            (Err(cause), _) if cause.kind() == ErrorKind::WouldBlock => no_answer(),
            (Err(cause), _) => cause,
            (Ok(0), _) => io::Error::other("the launcher is gone"),
            (_, Some(value)) if field("rc").is_none_or(|code| code == "0") => {
                return Ok(value.into());
            }
            _ => io::Error::other(format!("the launcher says `{}`", reply.trim())),
        };
        Err(LaunchError::Pmi { me: self.me, command: verb.into(), source }.into())
    }
}

impl Exchange for Pmi {
    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        let command = format!("put kvsname={} key={key}-{} value={value}", self.store, self.me.0);
        self.ask(&command, "rc").map(drop)
    }

    fn fence(&mut self) -> Result<()> {
        self.ask("barrier_in", "cmd").map(drop)
    }

    fn get(&mut self, from: ProcessId, key: &str) -> Result<String> {
        self.ask(&format!("get kvsname={} key={key}-{}", self.store, from.0), "value")
    }

    /// A launcher speaks only when it is asked, so a readable socket means that it has closed.
    fn death_signal(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.get_ref().as_fd())
    }
}

impl Launcher for Pmi {
    fn finalize(&mut self) {
        _ = self.socket.get_ref().set_read_timeout(Some(FINALIZE_TIMEOUT));
        _ = self.ask("finalize", "cmd");
    }

    fn abort(&mut self) {
        _ = send_all(self.socket.get_ref(), b"cmd=abort exitcode=1\n");
    }

    /// If the connection merely closed, Hydra would now and then exit with the status of a process that it has killed.
    fn abort_at_exit(mut self: Box<Self>) {
        exit_hook::install(move || {
            await_stderr_drained();
            self.abort();
            1
        });
    }
}
