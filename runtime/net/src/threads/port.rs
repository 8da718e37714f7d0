//! A PE's rings and mailbox.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::PeWaker;
use super::ring::{self, Consumer, Producer};
use crate::PeId;
use crate::sleep::{Sleep, Waker};
use charmeuse_memory::Task;

const FIRST_RING: usize = 128;
const LARGEST_RING: usize = 4096;

enum Mail {
    /// Takes over from the last ring of this sender, if there was one.
    Ring {
        from: PeId,
        ring: Consumer,
        in_full_rings: Arc<AtomicUsize>,
        /// Goes with it, so that a sender never drops tasks, whose destructors could send.
        _full: Option<Producer>,
    },
    Task(Task),
}

/// How any thread reaches a PE.
pub struct Mailbox {
    /// `None` once the PE has stopped.
    mail: Mutex<Option<Vec<Mail>>>,
    /// Only a hint to take the lock, except that `sleep` orders it like a ring's stamp.
    has_mail: AtomicBool,
    sleep: CachePadded<Sleep>,
    bell: PeWaker,
}

/// The PE has stopped, and what was meant for it has been dropped.
pub struct Stopped;

impl Mailbox {
    pub fn new(bell: PeWaker) -> Arc<Self> {
        Arc::new(Self {
            mail: Mutex::new(Some(Vec::new())),
            has_mail: AtomicBool::new(false),
            sleep: CachePadded::new(Sleep::new()),
            bell,
        })
    }

    /// Has the PE run `task`.
    pub fn submit(&self, task: Task) -> Result<(), Stopped> {
        self.put(Mail::Task(task)).map_err(|_| Stopped)
    }

    /// Whether there is something to [collect](TaskEndpoint::take_mail).
    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Relaxed)
    }

    /// Wakes the PE, or keeps it from its next sleep.
    pub fn wake(&self) {
        self.bell.signal();
    }

    /// Returns the mail if the PE has stopped.
    fn put(&self, mail: Mail) -> Result<(), Mail> {
        {
            let mut open = self.mail.lock();
            let Some(open) = open.as_mut() else { return Err(mail) };
            open.push(mail);
            self.has_mail.store(true, Relaxed);
        }
        if self.sleep.must_wake() {
            self.wake();
        }
        Ok(())
    }
}

/// The rings of one sender.
struct Inlet {
    from: PeId,
    ring: Consumer,
    /// Rings that it started when the one before was full, oldest first.
    later: VecDeque<Consumer>,
    in_full_rings: Arc<AtomicUsize>,
}

/// The ring that a sender writes to.
struct Outlet {
    ring: Producer,
    /// How many tasks its earlier rings hold that the receiver has not finished with.
    in_full_rings: Arc<AtomicUsize>,
}

impl Inlet {
    #[inline]
    fn pop(&mut self) -> Option<Task> {
        loop {
            if let Some(task) = self.ring.pop() {
                return Some(task);
            }
            let next = self.later.pop_front()?;
            self.in_full_rings.fetch_sub(self.ring.capacity(), Relaxed);
            self.ring = next;
        }
    }

    fn is_empty(&self) -> bool {
        self.ring.is_empty() && self.later.is_empty()
    }
}

/// One PE's end of the provider.
pub struct TaskEndpoint {
    me: PeId,
    first: PeId,
    /// Indexed, as `outlets` is, by PE less `first`.
    mailboxes: Arc<[Arc<Mailbox>]>,
    mine: Arc<Mailbox>,
    outlets: Box<[Option<Outlet>]>,
    waker: Waker,
    inlets: Vec<Inlet>,
    /// The inlet that was read last. Taking turns keeps one sender's flood from starving the others.
    turn: usize,
    /// Mail for PEs that have stopped, which they do only when the job is over.
    refused: Vec<Mail>,
    armed: bool,
}

impl TaskEndpoint {
    /// `mailboxes` are those of the process's PEs, of which the first is `first`.
    pub fn new(me: PeId, first: PeId, mailboxes: Arc<[Arc<Mailbox>]>) -> Self {
        Self {
            me,
            first,
            mine: mailboxes[(me.0 - first.0) as usize].clone(),
            outlets: mailboxes.iter().map(|_| None).collect(),
            waker: Waker::default(),
            mailboxes,
            inlets: Vec::new(),
            turn: 0,
            refused: Vec::new(),
            armed: false,
        }
    }

    #[cold]
    fn start_ring(&mut self, rank: usize) {
        let (full, in_full_rings) = match self.outlets[rank].take() {
            Some(Outlet { ring, in_full_rings }) => (Some(ring), in_full_rings),
            None => (None, Arc::default()),
        };
        let held = full.as_ref().map_or(0, Producer::capacity);
        in_full_rings.fetch_add(held, Relaxed);
        let (producer, ring) = ring::new((2 * held).clamp(FIRST_RING, LARGEST_RING));
        self.outlets[rank] = Some(Outlet { ring: producer, in_full_rings: in_full_rings.clone() });
        let mail = Mail::Ring { from: self.me, ring, in_full_rings, _full: full };
        self.refused.extend(self.mailboxes[rank].put(mail).err());
    }

    /// Closes the mailbox, and gives up every task that the port holds, for the caller to drop.
    pub fn close(&mut self) -> impl Sized + use<> {
        let outlets: Vec<_> = self.outlets.iter_mut().filter_map(Option::take).collect();
        (self.mine.mail.lock().take(), take(&mut self.refused), outlets, take(&mut self.inlets))
    }

    /// For each PE that it has sent to, how many tasks that has not taken. It can be a ring too many.
    pub fn backlog_by_receiver(&self) -> impl Iterator<Item = (PeId, usize)> {
        (self.first.0..).map(PeId).zip(&self.outlets).filter_map(|(to, outlet)| {
            let Outlet { ring, in_full_rings } = outlet.as_ref()?;
            Some((to, ring.len() + in_full_rings.load(Relaxed)))
        })
    }

    /// Never blocks. The receiver may stay asleep until the sender's next poll.
    #[inline(always)]
    pub fn send(&mut self, to: PeId, work: impl FnOnce() + Send + 'static) {
        self.send_made(
            to,
            #[inline(always)]
            || Task::new(work),
        );
    }

    /// Makes the task only once it has a slot, so that it is built right there.
    #[inline(always)]
    pub(super) fn send_made(&mut self, to: PeId, task: impl FnOnce() -> Task) {
        let rank = (to.0 - self.first.0) as usize;
        loop {
            match self.outlets[rank].as_mut().and_then(|outlet| outlet.ring.vacancy()) {
                Some(slot) => break slot.fill(task()),
                None => self.start_ring(rank),
            }
        }
        let mailbox = &self.mailboxes[rank];
        if self.waker.sent(rank, &mailbox.sleep) {
            mailbox.wake();
        }
    }

    #[inline(always)]
    pub fn poll(&mut self) {
        self.waker.settle(|rank| &self.mailboxes[rank].sleep, |rank| self.mailboxes[rank].wake());
        if take(&mut self.armed) {
            self.mine.sleep.end();
            self.mine.bell.event_fd().inspect(|doorbell| doorbell.clear());
        }
    }

    /// A task that a PE has sent.
    #[inline]
    pub fn receive(&mut self) -> Option<Task> {
        for _ in 0..self.inlets.len() {
            self.turn = if self.turn + 1 < self.inlets.len() { self.turn + 1 } else { 0 };
            if let Some(task) = self.inlets[self.turn].pop() {
                return Some(task);
            }
        }
        None
    }

    pub(super) fn has_mail(&self) -> bool {
        self.mine.has_mail()
    }

    /// Opens the mailbox, and returns the tasks that were submitted to it. The caller does this
    /// whenever it has mail, or some senders are not heard.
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
                Mail::Ring { from, ring, in_full_rings, .. } => {
                    match self.inlets.iter_mut().find(|old| old.from == from) {
                        Some(inlet) => inlet.later.push_back(ring),
                        None => self.inlets.push(Inlet {
                            from,
                            ring,
                            later: VecDeque::new(),
                            in_full_rings,
                        }),
                    }
                }
            }
        }
        tasks
    }

    /// The bell that rings when there is something to poll, or `None` if there is already. Call it
    /// between two polls.
    pub fn arm(&mut self) -> Option<&PeWaker> {
        self.armed = true;
        self.mine.sleep.begin();
        let empty = !self.mine.has_mail() && self.inlets.iter().all(Inlet::is_empty);
        empty.then_some(&self.mine.bell)
    }
}

impl Drop for TaskEndpoint {
    fn drop(&mut self) {
        // Mail can hold the mailbox itself.
        self.close();
    }
}

#[cfg(test)]
mod tests;
