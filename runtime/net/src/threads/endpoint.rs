//! A PE's rings to and from the other PEs of its process, and its mailbox.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::waker::PeWaker;
use charmeuse_memory::Task;

use crate::lockfree::sleep::{DeferredWakeUps, SleepFlag};
use crate::lockfree::task_ring::{Consumer, Producer, task_ring};
use crate::topology::PeId;

/// The slots of a pair's first ring and of its largest. Miri is slow, so it gets rings that fill sooner.
const FIRST_RING: usize = if cfg!(miri) { 4 } else { 128 };
const LARGEST_RING: usize = if cfg!(miri) { 32 } else { 4096 };

/// What a mailbox holds.
enum Mail {
    /// A new ring from a sender, to be read when that sender's earlier rings are empty.
    Ring {
        from: PeId,
        ring: Consumer,
        in_earlier_rings: Arc<AtomicUsize>,
        /// The sender's end of the ring before. The receiver drops it, so that a sender never drops
        /// tasks, whose destructors could send.
        _earlier: Option<Producer>,
        /// How many tasks were left in that one.
        held: usize,
    },
    Task(Task),
}

/// The locked queue through which any thread can reach a PE and wake it.
pub struct Mailbox {
    /// The mail, or `None` once the PE has stopped.
    mail: Mutex<Option<Vec<Mail>>>,
    /// A hint to take the lock. The handshake on `sleep` keeps a PE from sleeping while it is set.
    has_mail: AtomicBool,
    sleep: CachePadded<SleepFlag>,
    waker: PeWaker,
}

/// The error of submitting a task to a PE that has stopped. The task has been dropped.
pub struct Stopped;

impl Mailbox {
    /// An open, empty mailbox.
    pub fn new(waker: PeWaker) -> Arc<Self> {
        Arc::new(Self {
            mail: Mutex::new(Some(Vec::new())),
            has_mail: AtomicBool::new(false),
            sleep: CachePadded::new(SleepFlag::new()),
            waker,
        })
    }

    /// Has the PE run `task`.
    pub fn submit(&self, task: Task) -> Result<(), Stopped> {
        self.put(Mail::Task(task)).map_err(|_| Stopped)
    }

    /// Whether there is mail to [take](TaskEndpoint::take_mail).
    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Relaxed)
    }

    /// Wakes the PE, or keeps it from its next sleep.
    pub fn wake(&self) {
        self.waker.signal();
    }

    /// Adds mail and wakes the PE, or returns the mail if the PE has stopped.
    fn put(&self, mail: Mail) -> Result<(), Mail> {
        {
            let mut open = self.mail.lock();
            let Some(open) = open.as_mut() else { return Err(mail) };
            open.push(mail);
            self.has_mail.store(true, Relaxed);
        }
        self.wake_if_asleep();
        Ok(())
    }

    /// Wakes the PE if it sleeps. Otherwise it sees what the caller has stored, at the latest once it is armed.
    pub fn wake_if_asleep(&self) {
        if self.sleep.must_wake() {
            self.wake();
        }
    }
}

/// The rings from one sender.
struct SenderRings {
    from: PeId,
    ring: Consumer,
    /// Rings that the sender has started since, oldest first, each with how many tasks were left in the one before.
    later: VecDeque<(Consumer, usize)>,
    in_earlier_rings: Arc<AtomicUsize>,
}

/// The current ring to one receiver.
struct Outgoing {
    ring: Producer,
    /// How many tasks its earlier rings hold that the receiver has not finished with.
    in_earlier_rings: Arc<AtomicUsize>,
}

impl SenderRings {
    #[inline]
    fn pop(&mut self) -> Option<Task> {
        loop {
            if let Some(task) = self.ring.pop() {
                return Some(task);
            }
            let (next, held) = self.later.pop_front()?;
            self.in_earlier_rings.fetch_sub(held, Relaxed);
            self.ring = next;
        }
    }

    fn is_empty(&self) -> bool {
        self.ring.is_empty() && self.later.is_empty()
    }
}

/// One PE's endpoint for sending tasks to the PEs of its process, and receiving theirs.
pub struct TaskEndpoint {
    me: PeId,
    first: PeId,
    /// The mailboxes of the process's PEs. Here and in `outgoing`, a PE's index is its number less `first`.
    mailboxes: Arc<[Arc<Mailbox>]>,
    mine: Arc<Mailbox>,
    outgoing: Box<[Option<Outgoing>]>,
    wake_ups: DeferredWakeUps,
    incoming: Vec<SenderRings>,
    /// The sender that was read last. Taking turns keeps one sender's flood from starving the others.
    turn: usize,
    /// Mail for PEs that have stopped, which they do only when the job is over.
    refused: Vec<Mail>,
    armed: bool,
}

impl TaskEndpoint {
    /// The endpoint of `me`. `mailboxes` are those of the process's PEs, of which the first is `first`.
    pub fn new(me: PeId, first: PeId, mailboxes: Arc<[Arc<Mailbox>]>) -> Self {
        Self {
            me,
            first,
            mine: mailboxes[(me.0 - first.0) as usize].clone(),
            outgoing: mailboxes.iter().map(|_| None).collect(),
            wake_ups: DeferredWakeUps::default(),
            mailboxes,
            incoming: Vec::new(),
            turn: 0,
            refused: Vec::new(),
            armed: false,
        }
    }

    /// Replaces the rings that have grown in a burst and are empty now with small ones.
    pub fn trim(&mut self) {
        for index in 0..self.outgoing.len() {
            let ring = self.outgoing[index].as_ref().map(|it| &it.ring);
            if ring.is_some_and(|ring| ring.capacity() > FIRST_RING && ring.len() == 0) {
                self.start_ring(index);
            }
        }
    }

    /// Starts the next ring to a receiver, with room for twice what the last one holds.
    #[cold]
    fn start_ring(&mut self, index: usize) {
        let (earlier, in_earlier_rings) = match self.outgoing[index].take() {
            Some(Outgoing { ring, in_earlier_rings }) => (Some(ring), in_earlier_rings),
            None => (None, Arc::default()),
        };
        let held = earlier.as_ref().map_or(0, Producer::len);
        in_earlier_rings.fetch_add(held, Relaxed);
        let (producer, ring) =
            task_ring((2 * held).next_power_of_two().clamp(FIRST_RING, LARGEST_RING));
        self.outgoing[index] =
            Some(Outgoing { ring: producer, in_earlier_rings: in_earlier_rings.clone() });
        let mail = Mail::Ring { from: self.me, ring, in_earlier_rings, _earlier: earlier, held };
        self.refused.extend(self.mailboxes[index].put(mail).err());
    }

    /// Closes the mailbox, and gives up every task that the endpoint holds, for the caller to drop.
    pub fn close(&mut self) -> impl Sized + use<> {
        let outgoing: Vec<_> = self.outgoing.iter_mut().filter_map(Option::take).collect();
        (self.mine.mail.lock().take(), take(&mut self.refused), outgoing, take(&mut self.incoming))
    }

    /// For each PE that was sent to, how many tasks it has yet to take. That can be a ring's worth too many.
    pub fn backlog_by_receiver(&self) -> impl Iterator<Item = (PeId, usize)> {
        (self.first.0..).map(PeId).zip(&self.outgoing).filter_map(|(to, it)| {
            let Outgoing { ring, in_earlier_rings } = it.as_ref()?;
            Some((to, ring.len() + in_earlier_rings.load(Relaxed)))
        })
    }

    /// Sends a closure without blocking. The receiver may stay asleep until the sender has polled a few times, or armed itself.
    #[inline(always)]
    pub fn send(&mut self, to: PeId, work: impl FnOnce() + Send + 'static) {
        self.send_with(
            to,
            #[inline(always)]
            || Task::new(work),
        );
    }

    /// Makes the task only once it has a slot, so that it is built right there.
    #[inline(always)]
    pub(super) fn send_with(&mut self, to: PeId, task: impl FnOnce() -> Task) {
        let index = (to.0 - self.first.0) as usize;
        loop {
            match self.outgoing[index].as_mut().and_then(|it| it.ring.vacancy()) {
                Some(slot) => break slot.fill(task()),
                None => self.start_ring(index),
            }
        }
        let mailbox = &self.mailboxes[index];
        if self.wake_ups.sent(index, &mailbox.sleep) {
            mailbox.wake();
        }
    }

    /// Wakes the receivers that fell asleep during a send, and ends this PE's own sleep.
    #[inline(always)]
    pub fn poll(&mut self) {
        if self.wake_ups.is_due() {
            self.recheck();
        }
        if take(&mut self.armed) {
            self.mine.sleep.end();
            self.mine.waker.event_fd().inspect(|event_fd| event_fd.clear());
        }
    }

    fn recheck(&mut self) {
        self.wake_ups
            .recheck(|index| &self.mailboxes[index].sleep, |index| self.mailboxes[index].wake());
    }

    /// The next task that a PE has sent, if there is one.
    #[inline]
    pub fn receive(&mut self) -> Option<Task> {
        for _ in 0..self.incoming.len() {
            self.turn = if self.turn + 1 < self.incoming.len() { self.turn + 1 } else { 0 };
            if let Some(task) = self.incoming[self.turn].pop() {
                return Some(task);
            }
        }
        None
    }

    pub(super) fn has_mail(&self) -> bool {
        self.mine.has_mail()
    }

    /// Empties the mailbox, and returns the tasks that were submitted to it. The caller must do this
    /// whenever it has mail, since new rings come that way too.
    pub fn take_mail(&mut self) -> Vec<Task> {
        let mail = {
            let mut open = self.mine.mail.lock();
            self.mine.has_mail.store(false, Relaxed);
            open.as_mut().map(take).unwrap_or_default()
        };
        let mut tasks = Vec::new();
        for mail in mail {
            match mail {
                Mail::Task(task) => tasks.push(task),
                Mail::Ring { from, ring, in_earlier_rings, held, .. } => {
                    let later = VecDeque::new();
                    match self.incoming.iter_mut().find(|old| old.from == from) {
                        Some(old) => old.later.push_back((ring, held)),
                        None => {
                            self.incoming.push(SenderRings { from, ring, later, in_earlier_rings })
                        }
                    }
                }
            }
        }
        tasks
    }

    /// Prepares for sleep, between two polls. Returns what will wake the PE, or `None` if it has work
    /// already.
    pub fn arm(&mut self) -> Option<&PeWaker> {
        self.recheck();
        self.armed = true;
        self.mine.sleep.begin();
        let empty = !self.mine.has_mail() && self.incoming.iter().all(SenderRings::is_empty);
        empty.then_some(&self.mine.waker)
    }
}

impl Drop for TaskEndpoint {
    fn drop(&mut self) {
        // A task in the mailbox can hold the mailbox itself, so dropping the fields would not free it.
        self.close();
    }
}

#[cfg(test)]
mod tests;
