//! The thread that called `run`: it sleeps while the PEs work, and then brings the job to its end.

use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::records::Records;
use crate::provider::launch::{ControlEvent, Ending, ExitHook, ProcessTree};
use crate::provider::threads::EventFd;
use crate::provider::{self, CloseStep, Endpoint, PeId};
use crate::scheduler::Process;

/// How long a failed job waits for running entries and an orderly close.
pub(super) const GRACE: Duration = Duration::from_secs(2);
/// The pause between two rounds of progress while links close.
const CLOSING_PAUSE: Duration = Duration::from_micros(200);
/// As much as a main thread usually has, unless `RUST_MIN_STACK` chooses.
const STACK_BYTES: usize = 8 << 20;

/// A PE's last word: its endpoint, if it has one.
type Farewell = Option<Box<dyn Endpoint>>;

/// A thread with the stack that entries are promised.
pub(super) fn thread_for_entries(name: String) -> thread::Builder {
    let builder = thread::Builder::new().name(name);
    if std::env::var_os("RUST_MIN_STACK").is_none() {
        builder.stack_size(STACK_BYTES)
    } else {
        builder
    }
}

/// The job cannot be wound up in good order. Why is in the process's ending.
struct Abandoned;

pub(super) struct Supervisor<'a> {
    process: Arc<Process>,
    /// Rung by an ending, and by a PE that has stopped.
    doorbell: Arc<EventFd>,
    peers: &'a mut ProcessTree,
    records: Records,
    threads: Vec<JoinHandle<()>>,
    farewells: (mpsc::Sender<Farewell>, mpsc::Receiver<Farewell>),
    announced: Option<Ending>,
    deadline: Option<Instant>,
    /// Peers or links can no longer be relied on.
    broken: bool,
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(
        process: Arc<Process>,
        doorbell: Arc<EventFd>,
        peers: &'a mut ProcessTree,
        records: Records,
    ) -> Self {
        Self {
            process,
            doorbell,
            peers,
            records,
            threads: Vec::new(),
            farewells: mpsc::channel(),
            announced: None,
            deadline: None,
            broken: false,
        }
    }

    pub(super) fn spawn(&mut self, id: PeId, pe: impl FnOnce() -> Farewell + Send + 'static) {
        let (process, farewells) = (self.process.clone(), self.farewells.0.clone());
        let doorbell = self.doorbell.clone();
        let thread = thread_for_entries(id.to_string()).spawn(move || {
            let farewell = std::panic::catch_unwind(std::panic::AssertUnwindSafe(pe));
            let farewell = farewell.unwrap_or_else(|_| {
                process.end(Ending::failure(format!("{id}: panicked while it stopped")));
                None
            });
            _ = farewells.send(farewell);
            doorbell.signal();
        });
        match thread {
            Ok(thread) => self.threads.push(thread),
            Err(cause) => self.give_up(Ending::failure(format!("cannot start {id}: {cause}"))),
        }
    }

    /// Returns when the job is over.
    pub(super) fn see_through(mut self) -> Ending {
        if self.wind_up().is_err() {
            // If a death is behind it, that is the thing to report.
            while matches!(self.process.ending(), Some(Ending::NetworkFailure(_)))
                && self.listen(None).is_ok()
            {}
            self.records.sweep_now(self.peers);
        }
        self.announce();
        self.announced.expect("PEs stop only for an ending")
    }

    fn wind_up(&mut self) -> Result<(), Abandoned> {
        let mut farewells = Vec::new();
        while farewells.len() < self.threads.len() {
            self.listen(None)?;
            farewells.extend(self.farewells.1.try_iter());
        }
        self.threads.drain(..).for_each(|thread| _ = thread.join());
        while self.records.pass_on_next(self.peers) {
            self.listen(Some(Duration::ZERO))?;
        }

        let mut links: Vec<_> = farewells.into_iter().flatten().collect();
        for step in CloseStep::ALL {
            while !self.close(&mut links, step)? {
                self.listen(Some(CLOSING_PAUSE))?;
            }
            // The barrier follows this process's ending on its line, so process 0 has every
            // failure by the time that it leaves.
            self.announce();
            while !self.peers.test_barrier() {
                self.close(&mut links, step)?;
                self.listen(Some(CLOSING_PAUSE))?;
            }
        }
        Ok(())
    }

    /// Whether all links have done their part of `step`.
    fn close(
        &mut self,
        links: &mut [Box<dyn Endpoint>],
        step: CloseStep,
    ) -> Result<bool, Abandoned> {
        if self.broken {
            return Err(Abandoned);
        }
        step.progress(links).map_err(|error: provider::Error| {
            self.give_up(Ending::network_failure(format!("{}: {error}", self.process.id)));
            Abandoned
        })
    }

    /// Waits for a word from a PE or a peer, or for `pause` to pass.
    fn listen(&mut self, pause: Option<Duration>) -> Result<(), Abandoned> {
        self.announce();
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if left == Some(Duration::ZERO) {
            return Err(Abandoned);
        }
        let timeout = pause.or(left).into_iter().chain(self.records.until_sweep()).min();
        match self.peers.listen(self.doorbell.as_fd(), timeout) {
            Ok(Some(ControlEvent::Ending(ending))) => self.process.end(ending),
            Ok(Some(ControlEvent::Report(record))) => self.records.pass_on(record, self.peers),
            Ok(None) => {}
            Err(error) => self.give_up(Ending::failure(error)),
        }
        self.doorbell.clear();
        // One at a time, so that a slow file does not put off an ending.
        if self.records.pass_on_next(self.peers) {
            self.doorbell.signal();
        }
        Ok(())
    }

    /// Tells the peers of an ending that they have not had from here.
    fn announce(&mut self) {
        let ending = self.process.ending();
        if let Some(new) = ending.as_ref().filter(|_| ending != self.announced) {
            self.peers.announce(new);
            // An entry that has called `exit` never returns, so waiting for it is in vain.
            let grace = if ExitHook::is_exiting() { Duration::ZERO } else { GRACE };
            self.deadline = (!new.is_exit()).then(|| Instant::now() + grace);
            self.announced = ending;
        }
    }

    fn give_up(&mut self, ending: Ending) {
        self.broken = true;
        self.process.end(ending);
    }
}
