//! What the schedulers of one process share: how to reach each other, and when to start and stop.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use charmeuse_memory::ParallelCopier;
use charmeuse_net::launch::{ElementHash, Ending};
use charmeuse_net::threads::{EventFd, Mailbox, PeWaker, TaskEndpoint};
use charmeuse_net::{HostShare, PeId, ProcessId, Result, Topology};
use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashSet;

use super::clock::{Clock, SimulatedClock};
use super::loops::Loops;
use super::recorder::Recording;
use super::system_tasks::SystemTasks;

/// What runs a process's PEs.
pub(crate) enum Threading {
    /// A thread for each, with a core to itself.
    Dedicated,
    /// A thread for each, and fewer cores.
    Oversubscribed,
    /// One thread, which runs the other processes too.
    Simulated(Arc<SimulatedClock>, mpsc::Sender<PeId>),
}

/// One process of a job, as its PEs and its supervisor share it.
pub(crate) struct Process {
    pub(crate) id: ProcessId,
    pub(crate) topology: Topology,
    /// This process's place among those of its host that see the same GPUs.
    gpus: HostShare,
    pub(super) clock: Clock,
    /// Wakes the thread that supervises the PEs.
    supervisor: Arc<EventFd>,
    is_oversubscribed: bool,
    /// Lets idle PEs help with long copies, where each has a core of its own.
    copier: Option<ParallelCopier>,
    pub(super) loops: Loops,
    pub(super) recording: Option<Recording>,
    mailboxes: Arc<[Arc<Mailbox>]>,
    system_tasks: Box<[SystemTasks]>,
    state: Mutex<ProcessState>,
    state_changed: Condvar,
    /// Whether `state` has an ending, for the schedulers to read between tasks.
    ended: AtomicBool,
}

/// How far a process is from its start to its end.
#[derive(Default)]
struct ProcessState {
    started: bool,
    ending: Option<Ending>,
    /// The first status other than 0 that a PE of this process has asked to exit with.
    failing_status: Option<u8>,
    /// The elements whose insertion by a PE of this process the job's end has cut short.
    inserting: FxHashSet<ElementHash>,
}

impl ProcessState {
    /// The process's ending, once `ending` is added to all that is known.
    fn combined_with(&self, ending: Ending) -> Ending {
        let ending = match (ending, self.failing_status) {
            (Ending::Exit(0), Some(status)) => Ending::Exit(status),
            (ending, _) => ending,
        };
        let mut ending = match self.ending.clone() {
            Some(earlier) => earlier.followed_by(ending),
            None => ending,
        };
        if let Ending::Undelivered(all) = &mut ending {
            all.withdraw(|element| self.inserting.contains(element));
        }
        ending
    }
}

impl Process {
    pub(crate) fn new(
        id: ProcessId,
        topology: Topology,
        gpus: HostShare,
        threading: &Threading,
        supervisor: &Arc<EventFd>,
        recording: Option<Recording>,
    ) -> Result<Arc<Self>> {
        let mailbox = |pe| {
            Ok(Mailbox::new(match threading {
                Threading::Simulated(_, wake_queue) => PeWaker::Queue(wake_queue.clone(), PeId(pe)),
                Threading::Dedicated | Threading::Oversubscribed => {
                    PeWaker::EventFd(EventFd::new()?)
                }
            }))
        };
        Ok(Arc::new(Self {
            id,
            topology,
            gpus,
            clock: match threading {
                Threading::Simulated(clock, _) => Clock::Simulated(clock.clone()),
                Threading::Dedicated | Threading::Oversubscribed => Clock::Real,
            },
            supervisor: supervisor.clone(),
            is_oversubscribed: matches!(threading, Threading::Oversubscribed),
            copier: (matches!(threading, Threading::Dedicated) && topology.per_process > 1)
                .then(ParallelCopier::default),
            loops: Loops::new(topology.per_process),
            recording,
            mailboxes: topology.pes_of(id).map(mailbox).collect::<Result<_>>()?,
            system_tasks: topology.pes_of(id).map(|_| SystemTasks::new()).collect(),
            state: Mutex::default(),
            state_changed: Condvar::new(),
            ended: AtomicBool::new(false),
        }))
    }

    /// Which of `count` devices one of this process's PEs has.
    pub(crate) fn device_of(&self, pe: PeId, count: usize) -> usize {
        self.gpus.of_pe(pe.0 - self.first_pe().0, self.topology.per_process).pick(count)
    }

    /// How many of `count` devices this process's PEs have, at most.
    pub(super) fn devices_used(&self, count: usize) -> usize {
        let [first, last] =
            [self.first_pe(), PeId(self.pes().end - 1)].map(|it| self.device_of(it, count));
        (last - first + 1).min(self.topology.per_process as usize)
    }

    pub(crate) fn pes(&self) -> Range<u32> {
        self.topology.pes_of(self.id)
    }

    pub(crate) fn first_pe(&self) -> PeId {
        PeId(self.pes().start)
    }

    #[inline]
    pub(crate) fn is_simulated(&self) -> bool {
        matches!(self.clock, Clock::Simulated(_))
    }

    pub(crate) fn is_oversubscribed(&self) -> bool {
        self.is_oversubscribed
    }

    /// Whether an idle PE helps other processes with their copies, as those have no idle PEs of their own.
    pub(crate) fn helps_others(&self) -> bool {
        !self.is_oversubscribed && self.copier.is_none()
    }

    #[inline]
    pub(crate) fn copier(&self) -> Option<&ParallelCopier> {
        self.copier.as_ref()
    }

    pub(crate) fn mailbox(&self, pe: PeId) -> &Arc<Mailbox> {
        &self.mailboxes[(pe.0 - self.first_pe().0) as usize]
    }

    pub(super) fn system_tasks(&self, pe: PeId) -> &SystemTasks {
        &self.system_tasks[(pe.0 - self.first_pe().0) as usize]
    }

    pub(super) fn task_endpoint(&self, pe: PeId) -> TaskEndpoint {
        TaskEndpoint::new(pe, self.first_pe(), self.mailboxes.clone())
    }

    /// Releases the PEs that [wait for the start](Self::await_start).
    pub(crate) fn start(&self) {
        self.state.lock().started = true;
        self.state_changed.notify_all();
    }

    pub(crate) fn has_started(&self) -> bool {
        self.state.lock().started
    }

    /// Blocks until the process has started or ended.
    pub(crate) fn await_start(&self) {
        let waiting = |state: &mut ProcessState| !state.started && state.ending.is_none();
        self.state_changed.wait_while(&mut self.state.lock(), waiting);
    }

    /// Records that a PE has asked to exit with `status`. Unless that is 0, the job can no longer end
    /// with 0, whichever request takes effect first.
    pub(crate) fn note_exit_request(&self, status: u8) {
        if status == 0 {
            return;
        }
        let mut state = self.state.lock();
        state.failing_status.get_or_insert(status);
        if state.ending.is_some() {
            drop(state);
            self.end(Ending::Exit(status));
        }
    }

    /// Records the insertions that the job's end has cut short on one PE.
    pub(crate) fn note_unfinished_insertions(&self, elements: impl Iterator<Item = ElementHash>) {
        self.state.lock().inserting.extend(elements);
        self.ending().into_iter().for_each(|ending| self.end(ending));
    }

    /// Stops every PE after its current task.
    pub(crate) fn end(&self, ending: Ending) {
        let mut state = self.state.lock();
        let ending = state.combined_with(ending);
        if state.ending.replace(ending) == state.ending {
            return;
        }
        drop(state);
        self.ended.store(true, Ordering::Release);
        self.state_changed.notify_all();
        self.mailboxes.iter().for_each(|mailbox| mailbox.wake());
        self.supervisor.signal();
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Acquire)
    }

    pub(crate) fn ending(&self) -> Option<Ending> {
        self.state.lock().ending.clone()
    }
}
