//! Starting a job's processes on this host, and keeping them in step.
//!
//! The process that the user started is process 0. It runs its own executable again for each of the
//! others, and keeps a socket to each. Those [`Line`]s carry addresses, the end of the job and
//! barriers, and a closed one shows a death at once. No entry's message uses them.

mod ending;
mod line;

use std::ffi::OsString;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub(crate) use ending::Ending;
use line::Line;
use serde::{Deserialize, Serialize};

use super::ucx::Address;
use super::{Error, ProcessId, Result, wait_for};

/// Comes first on the command line of every process but the first, followed by its number and its
/// line's descriptor. A variable would be inherited by programs that this one runs.
const PROCESS_FLAG: &str = "++process";

/// What the processes of one job have in common.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Roster {
    /// A hash of the program and the topology.
    pub(crate) fingerprint: u64,
    /// Process 0's wins.
    pub(crate) job: u32,
    pub(crate) addresses: Vec<Address>,
}

#[derive(Serialize, Deserialize)]
enum Signal {
    Roster(Roster),
    End(Ending),
    Barrier,
}

/// What the launcher gave this process, if it started it.
fn inheritance() -> Option<(ProcessId, RawFd)> {
    let mut args = std::env::args_os().skip(1);
    let value = args.next().filter(|flag| flag == PROCESS_FLAG).and(args.next())?;
    let (number, descriptor) = value.to_str()?.split_once(':')?;
    let (number, descriptor) = (number.parse().ok()?, descriptor.parse().ok()?);
    (number > 0 && Line::is_socket(descriptor)).then_some((ProcessId(number), descriptor))
}

/// This process's number.
pub(crate) fn process_id() -> ProcessId {
    inheritance().map_or(ProcessId::FIRST, |(process, _)| process)
}

/// The command line after the program's name and the launcher's additions.
pub(crate) fn args() -> impl Iterator<Item = OsString> {
    std::env::args_os().skip(if inheritance().is_some() { 3 } else { 1 })
}

/// The other processes, as this one sees them.
pub(crate) struct Peers {
    me: ProcessId,
    /// In process 0, one for each other process in order; elsewhere one, to process 0.
    lines: Vec<Line>,
    children: Vec<Child>,
    /// `Barrier` signals that no barrier has used yet.
    arrivals: usize,
    lost_one: bool,
    heard_failure: bool,
}

impl Peers {
    /// None yet.
    pub(crate) fn new(me: ProcessId) -> Self {
        Self {
            me,
            lines: Vec::new(),
            children: Vec::new(),
            arrivals: 0,
            lost_one: false,
            heard_failure: false,
        }
    }

    /// In process 0, starts the others. This must come before UCX opens sockets, which they would
    /// inherit.
    pub(crate) fn connect(&mut self, processes: u32) -> Result<()> {
        static USED: AtomicBool = AtomicBool::new(false);
        if USED.swap(true, Ordering::Relaxed) {
            let cause = "a program can run only one job of several processes: the others start \
                         from `main` and would join the first such job";
            return Err(Error(cause.into()));
        }
        if let Some((_, descriptor)) = inheritance() {
            // SAFETY: the launcher passed the descriptor for this alone, and `USED` lets one caller by.
            self.lines.push(unsafe { Line::inherit(descriptor) }?);
            return Ok(());
        }
        for process in (1..processes).map(ProcessId) {
            let start = || {
                let mut command = Command::new(std::env::current_exe()?);
                let (line, far_end) = Line::pass_to(&mut command)?;
                command.arg(PROCESS_FLAG).arg(format!("{}:{far_end}", process.0));
                Ok((line, command.args(args()).stdin(Stdio::null()).spawn()?))
            };
            let (mut line, child) = start().map_err(|cause: std::io::Error| {
                Error::system(&format!("start {process}"), cause)
            })?;
            line.watch(&child);
            self.lines.push(line);
            self.children.push(child);
        }
        Ok(())
    }

    /// Gives this process's addresses, and waits for everyone's.
    pub(crate) fn exchange(&mut self, mut roster: Roster) -> Result<Roster> {
        if self.me != ProcessId::FIRST {
            self.tell(&Signal::Roster(roster));
            return self.read_roster(0);
        }
        for line in 0..self.lines.len() {
            let theirs = self.read_roster(line)?;
            if theirs.fingerprint != roster.fingerprint {
                let process = self.far_end(line);
                return Err(Error(format!("{process} runs another program or number of PEs")));
            }
            roster.addresses.extend(theirs.addresses);
        }
        self.tell(&Signal::Roster(roster.clone()));
        Ok(roster)
    }

    /// Passes an ending on: process 0 to all, the others to process 0.
    pub(crate) fn announce(&mut self, ending: &Ending) {
        self.tell(&Signal::End(ending.clone()));
    }

    /// Whether it falls to this process, which is not the first, to report a failure: if it never
    /// reached the first, or is next in line and the first went without a word.
    pub(crate) fn must_report(&self) -> bool {
        self.lines.is_empty() || (self.lost_one && !self.heard_failure && self.me.0 == 1)
    }

    /// Waits for a signal, for `wake` to be readable, or for the time-out. Returns an ending if one
    /// came, and fails if a process is gone, after which it is no longer waited for.
    pub(crate) fn listen(
        &mut self,
        wake: BorrowedFd<'_>,
        timeout: Option<Duration>,
    ) -> Result<Option<Ending>> {
        let lines = self.lines.iter().filter(|_| !self.lost_one).flat_map(Line::descriptors);
        let ready = wait_for(lines.chain([wake]), timeout)?.map(|position| position / 2);
        let Some(line) = ready.filter(|&line| line < self.lines.len() && !self.lost_one) else {
            return Ok(None);
        };
        match self.read(line)? {
            Signal::End(ending) => return Ok(Some(ending)),
            Signal::Barrier => self.arrivals += 1,
            Signal::Roster(_) => return Err(self.out_of_step(line)),
        }
        Ok(None)
    }

    /// Starts a barrier that does not block, since peers may need this process's progress.
    pub(crate) fn enter_barrier(&mut self) {
        if self.me != ProcessId::FIRST {
            self.tell(&Signal::Barrier);
        }
    }

    /// Leaves the barrier if [`listen`](Self::listen) has heard that all processes entered it.
    pub(crate) fn leave_barrier(&mut self) -> bool {
        if self.arrivals < self.lines.len() {
            return false;
        }
        self.arrivals -= self.lines.len();
        if self.me == ProcessId::FIRST {
            self.tell(&Signal::Barrier);
        }
        true
    }

    /// Hangs up and waits for the processes that this one started. Kills those that outlast `grace`.
    /// Fails if a signal has ended any.
    pub(crate) fn finish(&mut self, grace: Option<Duration>) -> Result<()> {
        self.lines.clear();
        let (deadline, mut outcome) = (grace.map(|grace| Instant::now() + grace), Ok(()));
        for (process, child) in (1..).map(ProcessId).zip(&mut self.children) {
            if deadline.is_some_and(|deadline| status_by(child, deadline).is_none()) {
                _ = child.kill();
            }
            if let Some(status) = child.wait().ok().filter(|status| status.signal().is_some()) {
                outcome =
                    outcome.and(Err(Error(format!("{process} died as the job ended ({status})"))));
            }
        }
        outcome
    }

    fn tell(&mut self, signal: &Signal) {
        for line in &mut self.lines {
            // A broken line shows at its next read.
            _ = line.write(signal);
        }
    }

    fn read_roster(&mut self, line: usize) -> Result<Roster> {
        let advice = "; each process starts from `main`, and must reach the same call of `run`";
        match self.read(line).map_err(|Error(cause)| Error(cause + advice))? {
            Signal::Roster(roster) => Ok(roster),
            Signal::End(ending) => {
                Err(ending.into_result().map_or_else(Error, |_| self.out_of_step(line)))
            }
            Signal::Barrier => Err(self.out_of_step(line)),
        }
    }

    fn read(&mut self, line: usize) -> Result<Signal> {
        let signal = self.lines[line].read();
        self.heard_failure |=
            matches!(signal, Ok(Signal::End(Ending::Failure(_) | Ending::Broken(_))));
        signal.map_err(|_| {
            self.lost_one = true;
            // A process closes its descriptors a moment before it can be waited for.
            let soon = Instant::now() + Duration::from_secs(1);
            let status = self.children.get_mut(line).and_then(|child| status_by(child, soon));
            let status = status.map(|status| format!(" ({status})")).unwrap_or_default();
            Error(format!("{} ended before the job did{status}", self.far_end(line)))
        })
    }

    fn out_of_step(&self, line: usize) -> Error {
        Error(format!("{} is out of step with {}", self.far_end(line), self.me))
    }

    fn far_end(&self, line: usize) -> ProcessId {
        if self.me == ProcessId::FIRST { ProcessId(line as u32 + 1) } else { ProcessId::FIRST }
    }
}

fn status_by(child: &mut Child, deadline: Instant) -> Option<std::process::ExitStatus> {
    loop {
        match child.try_wait() {
            Ok(None) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(1)),
            status => return status.ok().flatten(),
        }
    }
}
