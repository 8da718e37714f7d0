//! [`ComputeChild`]: a compute process, as its keeper sees it.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use charmeuse_net::Result;
use charmeuse_net::launch::keepers::{ChildProcess, MemoryFile, detach};
use rustix::process::Signal;

use super::wire::{Assignment, FromCompute, ToCompute};
use crate::protocol::recovery::{Epoch, Outcome, SILENT_TICKS};

/// What a keeper ends its compute process with. Nobody else sends this signal, so its exit status tells that from a `kill -9`
/// that came a moment earlier.
const STOP_SIGNAL: Signal = Signal::POWER;
/// How long a process may outlive that signal before it is killed.
const STOP_TIMEOUT: Duration = Duration::from_millis(200);
/// How long a process has to end by itself once its job is over.
const ENDING_TIMEOUT: Duration = Duration::from_secs(3);
/// The signals by which a process ends for a fault of its own.
const CRASHES: [Signal; 7] =
    [Signal::SEGV, Signal::BUS, Signal::ILL, Signal::FPE, Signal::ABORT, Signal::TRAP, Signal::SYS];

/// What the threads that watch a compute process tell.
pub(super) enum ChildEvent {
    Said(FromCompute, Option<OwnedFd>),
    /// The process has ended, and all that it has said has been told.
    Exited,
}

/// A running compute process. Whatever that does, no call here waits for it.
pub(super) struct ComputeChild {
    pub(super) epoch: Epoch,
    process: ChildProcess,
    outbox: mpsc::Sender<(ToCompute, Option<OwnedFd>)>,
    /// For how many more ticks it may be silent.
    patience: u32,
    /// When it is killed, if it is being ended.
    pub(super) deadline: Option<Instant>,
    /// How many ticks have passed since this keeper has killed it, if it has.
    ticks_since_kill: Option<u32>,
    /// How it has ended, if that is known from more than its exit status.
    outcome: Option<Outcome>,
    /// The process [is on trial](Assignment::is_on_trial), and has not reached `run`.
    is_on_trial: bool,
}

impl ComputeChild {
    /// Starts the process, which has `patience` ticks to reach `run`. `files` are those of the assignment's parts.
    pub(super) fn start(
        epoch: Epoch,
        args: &[OsString],
        (assignment, files): (Assignment, Vec<MemoryFile>),
        patience: u32,
        tell: impl Fn(ChildEvent) + Send + 'static,
    ) -> Result<Self> {
        let (process, (outbox, queued)) = (ChildProcess::compute(args)?, mpsc::channel());
        let [writing, reading, closing] = [(); 3].map(|()| process.socket.clone());
        let is_on_trial = assignment.is_on_trial;
        let write = move || {
            writing.send(&assignment)?;
            files.into_iter().try_for_each(|file| writing.send_with(&(), Some(file.as_fd())))?;
            queued.iter().try_for_each(|(command, attachment): (_, Option<OwnedFd>)| {
                writing.send_with(&command, attachment.as_ref().map(AsFd::as_fd))
            })
        };
        detach("to-compute", move || _ = write())?;
        // A program that the process has started may still have its end of the socket.
        let (alive, exited) = mpsc::channel::<()>();
        process.on_exit(move || {
            closing.stop_receiving();
            drop(alive);
        })?;
        detach("from-compute", move || {
            while let Ok((said, attachment)) = reading.receive_with() {
                tell(ChildEvent::Said(said, attachment));
            }
            _ = exited.recv();
            tell(ChildEvent::Exited);
        })?;
        Ok(Self {
            epoch,
            process,
            outbox,
            patience,
            deadline: None,
            ticks_since_kill: None,
            outcome: None,
            is_on_trial,
        })
    }

    pub(super) fn send(&self, command: ToCompute, attachment: Option<OwnedFd>) {
        _ = self.outbox.send((command, attachment));
    }

    /// Notes that the process has said something, which may be how it ends.
    pub(super) fn on_said(&mut self, outcome: Option<Outcome>) {
        (self.patience, self.is_on_trial) = (SILENT_TICKS, false);
        self.outcome = self.outcome.take().or(outcome);
    }

    pub(super) fn on_tick(&mut self) {
        self.ticks_since_kill.iter_mut().for_each(|ticks| *ticks += 1);
        match self.patience.checked_sub(1) {
            Some(left) => self.patience = left,
            None => {
                self.outcome.get_or_insert(Outcome::Lost("has stopped answering".into()));
                self.kill();
            }
        }
    }

    /// Ends the process, or leaves it a little time if it `is_ending` by itself.
    pub(super) fn stop(&mut self, is_ending: bool) {
        if !is_ending {
            self.process.signal(STOP_SIGNAL);
        }
        self.deadline =
            Some(Instant::now() + if is_ending { ENDING_TIMEOUT } else { STOP_TIMEOUT });
    }

    pub(super) fn kill(&mut self) {
        (self.deadline, self.ticks_since_kill) = (None, self.ticks_since_kill.or(Some(0)));
        self.process.signal(Signal::KILL);
    }

    /// Whether the process has long outlasted `SIGKILL`, as in a file system that hangs. It will never run again, so the job need not wait.
    pub(super) fn is_stuck(&self) -> bool {
        self.ticks_since_kill.is_some_and(|ticks| ticks >= SILENT_TICKS / 2)
    }

    /// Leaves a stuck process to end when it can.
    pub(super) fn abandon(self) -> Outcome {
        _ = detach("child", move || _ = self.process.reap());
        self.outcome.unwrap_or(Outcome::Stopped)
    }

    /// How the process has ended, once it has.
    pub(super) fn outcome(self) -> Outcome {
        let status = self.process.reap();
        self.outcome.unwrap_or_else(|| {
            let Ok(status) = status else { return Outcome::Lost("has died".into()) };
            match status.signal().map(Signal::from_named_raw) {
                Some(Some(STOP_SIGNAL)) => Outcome::Stopped,
                Some(Some(Signal::KILL)) if self.ticks_since_kill.is_some() => Outcome::Stopped,
                Some(signal) if !signal.is_some_and(|it| CRASHES.contains(&it)) => {
                    Outcome::Lost(format!("has died ({status})"))
                }
                _ if self.is_on_trial => {
                    Outcome::NeedsSameSize(format!("a process ended before `run` ({status})"))
                }
                _ => Outcome::Crash(status.to_string()),
            }
        })
    }
}
