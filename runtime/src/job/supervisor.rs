//! [`Supervisor`]: the thread that called `run`. It sleeps while the PEs work, and then ends the job.
//!
//! ```text
//! any process --Ending--> all others    every PE stops after its current task, and returns its endpoints
//! for each step of closing:             each process does its part, and then waits at a barrier
//! ```
//!
//! After a failure all of that has [`GRACE`] to finish, and then the job is abandoned as it is.

use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use charmeuse_net::launch::{ControlEvent, Ending, ProcessTree, exit_hook};
use charmeuse_net::threads::EventFd;
use charmeuse_net::{CloseStep, Endpoint, Error, PeId};

use super::records::RecordForwarder;
use crate::scheduler::Process;

/// How long a failed job waits for running entries and an orderly close.
pub(super) const GRACE: Duration = Duration::from_secs(2);
/// The limits of the pause between two rounds of progress while the endpoints close. It grows with the wait, so that
/// the processes which are done leave the cores to the others.
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// A PE's stack is as large as a main thread's usually is, unless `RUST_MIN_STACK` chooses.
const STACK_BYTES: usize = 8 << 20;

/// What the thread of a PE leaves when it stops: its endpoints.
type StoppedPe = Vec<Box<dyn Endpoint>>;

/// A thread with the stack that entries are promised.
pub(super) fn thread_for_entries(name: String) -> thread::Builder {
    let builder = thread::Builder::new().name(name);
    if std::env::var_os("RUST_MIN_STACK").is_none() {
        builder.stack_size(STACK_BYTES)
    } else {
        builder
    }
}

/// The error of a job that cannot be shut down in good order. The process's ending has the cause.
struct Abandoned;

/// Owns the threads of one process's PEs, and talks to the other processes for them.
pub(super) struct Supervisor<'a> {
    process: Arc<Process>,
    /// An ending signals this, and so does a PE that has stopped or has a record.
    wakeup: Arc<EventFd>,
    peers: &'a mut ProcessTree,
    records: RecordForwarder,
    threads: Vec<JoinHandle<()>>,
    stopped: (mpsc::Sender<StoppedPe>, mpsc::Receiver<StoppedPe>),
    announced: Option<Ending>,
    deadline: Option<Instant>,
    /// The other processes or the endpoints can no longer be relied on.
    broken: bool,
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(
        process: Arc<Process>,
        wakeup: Arc<EventFd>,
        peers: &'a mut ProcessTree,
        records: RecordForwarder,
    ) -> Self {
        Self {
            process,
            wakeup,
            peers,
            records,
            threads: Vec::new(),
            stopped: mpsc::channel(),
            announced: None,
            deadline: None,
            broken: false,
        }
    }

    pub(super) fn spawn(&mut self, id: PeId, pe: impl FnOnce() -> StoppedPe + Send + 'static) {
        let (process, stopped) = (self.process.clone(), self.stopped.0.clone());
        let wakeup = self.wakeup.clone();
        let thread = thread_for_entries(id.to_string()).spawn(move || {
            let endpoints = std::panic::catch_unwind(std::panic::AssertUnwindSafe(pe));
            let endpoints = endpoints.unwrap_or_else(|_| {
                process.end(Ending::failure(format!("{id}: panicked while it stopped")));
                Vec::new()
            });
            _ = stopped.send(endpoints);
            wakeup.signal();
        });
        match thread {
            Ok(thread) => self.threads.push(thread),
            Err(cause) => {
                self.give_up(Ending::failure(Error::system(format!("start {id}"), cause)))
            }
        }
    }

    /// Returns when the job is over.
    pub(super) fn run_to_end(mut self) -> Ending {
        if self.shut_down().is_err() {
            // A network failure is often the first sign of a process's death, which makes the better report.
            while matches!(self.process.ending(), Some(Ending::NetworkFailure(_)))
                && self.listen(None).is_ok()
            {}
            self.records.on_abandoned(self.peers);
        }
        self.announce();
        self.announced.expect("PEs stop only for an ending")
    }

    fn shut_down(&mut self) -> Result<(), Abandoned> {
        let mut stopped = Vec::new();
        while stopped.len() < self.threads.len() {
            self.listen(None)?;
            stopped.extend(self.stopped.1.try_iter());
        }
        self.threads.drain(..).for_each(|thread| _ = thread.join());
        self.records.sweep();
        while self.records.pass_on_next(self.peers) {
            self.listen(Some(Duration::ZERO))?;
        }

        let mut endpoints: Vec<_> = stopped.into_iter().flatten().collect();
        for step in CloseStep::ALL {
            let began = Instant::now();
            let pause = || Some((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            while !self.close(&mut endpoints, step)? {
                self.listen(pause())?;
            }
            // The barrier follows this process's ending on its control connection, so process 0 has every
            // failure by the time that it leaves.
            self.announce();
            while !self.peers.test_barrier() {
                self.close(&mut endpoints, step)?;
                self.listen(pause())?;
            }
        }
        Ok(())
    }

    /// Makes progress on `step`, and tells whether all endpoints have done their part of it.
    fn close(
        &mut self,
        endpoints: &mut [Box<dyn Endpoint>],
        step: CloseStep,
    ) -> Result<bool, Abandoned> {
        if self.broken {
            return Err(Abandoned);
        }
        step.progress(endpoints).map_err(|error| {
            self.give_up(Ending::network_failure(format!("{}: {error}", self.process.id)));
            Abandoned
        })
    }

    /// Waits for an event from a PE or another process, or for `pause` to pass.
    fn listen(&mut self, pause: Option<Duration>) -> Result<(), Abandoned> {
        self.announce();
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if left == Some(Duration::ZERO) {
            return Err(Abandoned);
        }
        let timeout = pause.or(left).into_iter().chain(self.records.until_sweep()).min();
        match self.peers.listen(self.wakeup.as_fd(), timeout) {
            Ok(Some(ControlEvent::Ending(ending))) => self.process.end(ending),
            Ok(Some(ControlEvent::Report(record))) => self.records.pass_on(record, self.peers),
            Ok(None) => {}
            Err(error) => self.give_up(self.peers.ending_for(error)),
        }
        self.wakeup.clear();
        // Records are forwarded one at a time, so that a slow file does not put off an ending.
        if self.records.pass_on_next(self.peers) {
            self.wakeup.signal();
        }
        Ok(())
    }

    /// Tells the other processes of this one's ending, if that has changed since they were last told.
    fn announce(&mut self) {
        let ending = self.process.ending();
        if let Some(new) = ending.as_ref().filter(|_| ending != self.announced) {
            self.peers.announce(new);
            // An entry that has called `exit` never returns, so waiting for it is in vain.
            let grace = if exit_hook::is_exiting() { Duration::ZERO } else { GRACE };
            if !new.is_exit() {
                self.records.on_failure();
            }
            self.deadline = (!new.is_exit()).then(|| Instant::now() + grace);
            self.announced = ending;
        }
    }

    fn give_up(&mut self, ending: Ending) {
        self.broken = true;
        self.process.end(ending);
    }
}
