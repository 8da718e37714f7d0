//! The `threads` provider: closures moved between the PEs of one process.
//!
//! Each pair of PEs that talks has a [`ring`] of its own, so a send is a plain write of one cache
//! line. A sender whose ring is full starts a larger one instead of waiting. New rings, tasks from
//! threads that are not PEs, and tasks that must overtake a ring reach the receiver through its
//! locked [`Mailbox`].

mod doorbell;
mod ring;

use std::collections::VecDeque;
use std::mem::take;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
pub(crate) use doorbell::Doorbell;
use parking_lot::Mutex;
use ring::{Consumer, Producer};

use super::sleep::{Sleep, Waker};
use super::{PeId, Result, Tasks, sync};
use crate::buffer::Task;

const FIRST_RING: usize = 128;
const LARGEST_RING: usize = 4096;

enum Mail {
    /// Takes over from the last ring of this sender, if there was one.
    Ring {
        from: PeId,
        ring: Consumer,
        /// Goes with it, so that a sender never drops tasks, whose destructors could send.
        _full: Option<Producer>,
    },
    Task(Task),
}

/// How any thread reaches a PE.
pub(crate) struct Mailbox {
    /// `None` once the PE has stopped.
    mail: Mutex<Option<Vec<Mail>>>,
    /// Only a hint to take the lock, except that `sleep` orders it like a ring's stamp.
    has_mail: AtomicBool,
    sleep: CachePadded<Sleep>,
    doorbell: Doorbell,
}

/// The PE has stopped, and what was meant for it has been dropped.
pub(crate) struct Stopped;

impl Mailbox {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            mail: Mutex::new(Some(Vec::new())),
            has_mail: AtomicBool::new(false),
            sleep: CachePadded::new(Sleep::new()),
            doorbell: Doorbell::new()?,
        }))
    }

    /// Has the PE run `task`.
    pub(crate) fn submit(&self, task: Task) -> std::result::Result<(), Stopped> {
        self.put(Mail::Task(task)).map_err(|_| Stopped)
    }

    /// Whether there is something to [collect](Tasks::collect).
    #[inline]
    pub(crate) fn has_mail(&self) -> bool {
        self.has_mail.load(Relaxed)
    }

    /// Wakes the PE, or keeps it from its next sleep.
    pub(crate) fn wake(&self) {
        self.doorbell.ring();
    }

    /// Returns the mail if the PE has stopped.
    fn put(&self, mail: Mail) -> std::result::Result<(), Mail> {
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
}

impl Inlet {
    #[inline]
    fn pop(&mut self) -> Option<Task> {
        loop {
            if let Some(task) = self.ring.pop() {
                return Some(task);
            }
            self.ring = self.later.pop_front()?;
        }
    }

    fn is_empty(&self) -> bool {
        self.ring.is_empty() && self.later.is_empty()
    }
}

/// One PE's end of the provider.
pub(crate) struct Port {
    me: PeId,
    first: PeId,
    /// Indexed, as `outlets` is, by PE less `first`.
    mailboxes: Arc<[Arc<Mailbox>]>,
    mine: Arc<Mailbox>,
    outlets: Box<[Option<Producer>]>,
    waker: Waker,
    inlets: Vec<Inlet>,
    /// The inlet that was read last. Taking turns keeps one sender's flood from starving the others.
    turn: usize,

    /// Mail for PEs that have stopped, which they do only when the job is over.
    refused: Vec<Mail>,
    armed: bool,
}

impl Port {
    /// `mailboxes` are those of the process's PEs, of which the first is `first`.
    pub(crate) fn new(me: PeId, first: PeId, mailboxes: Arc<[Arc<Mailbox>]>) -> Self {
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
        let ring = &mut self.outlets[rank];
        let capacity =
            ring.as_ref().map_or(FIRST_RING, |full| LARGEST_RING.min(2 * full.capacity()));
        let (producer, consumer) = ring::new(capacity);

        let mail = Mail::Ring { from: self.me, ring: consumer, _full: ring.replace(producer) };
        self.refused.extend(self.mailboxes[rank].put(mail).err());
    }

    /// Closes the mailbox, and gives up every task that the port holds, for the caller to drop.
    pub(crate) fn close(&mut self) -> impl Sized + use<> {
        let outlets: Vec<_> = self.outlets.iter_mut().filter_map(Option::take).collect();
        (self.mine.mail.lock().take(), take(&mut self.refused), outlets, take(&mut self.inlets))
    }
}

impl Tasks for Port {
    #[inline(always)]
    fn send(&mut self, to: PeId, work: impl FnOnce() + Send + 'static) {
        let rank = (to.0 - self.first.0) as usize;
        loop {
            match self.outlets[rank].as_mut().and_then(Producer::vacancy) {
                Some(slot) => break slot.fill(Task::new(work)),
                None => self.start_ring(rank),
            }
        }
        let mailbox = &self.mailboxes[rank];
        if self.waker.sent(rank, &mailbox.sleep) {
            mailbox.wake();
        }
    }

    #[inline]
    fn poll(&mut self) {
        self.waker.settle(|rank| &self.mailboxes[rank].sleep, |rank| self.mailboxes[rank].wake());
        if take(&mut self.armed) {
            self.mine.sleep.end();
            self.mine.doorbell.clear();
        }
    }

    #[inline]
    fn receive(&mut self) -> Option<Task> {
        for _ in 0..self.inlets.len() {
            self.turn = if self.turn + 1 < self.inlets.len() { self.turn + 1 } else { 0 };
            if let Some(task) = self.inlets[self.turn].pop() {
                return Some(task);
            }
        }
        None
    }

    fn collect(&mut self) -> Vec<Task> {
        let mail = {
            let mut open = self.mine.mail.lock();
            self.mine.has_mail.store(false, Relaxed);
            open.as_mut().map(take).unwrap_or_default()
        };
        let mut tasks = Vec::new();
        for mail in mail {
            match mail {
                Mail::Task(task) => tasks.push(task),
                Mail::Ring { from, ring, .. } => {
                    match self.inlets.iter_mut().find(|old| old.from == from) {
                        Some(inlet) => inlet.later.push_back(ring),
                        None => self.inlets.push(Inlet { from, ring, later: VecDeque::new() }),
                    }
                }
            }
        }
        tasks
    }

    fn arm(&mut self) -> Option<BorrowedFd<'_>> {
        self.armed = true;
        self.mine.sleep.begin();
        let empty = !self.mine.has_mail() && self.inlets.iter().all(Inlet::is_empty);
        empty.then(|| self.mine.doorbell.as_fd())
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // Mail can hold the mailbox itself.
        self.close();
    }
}

#[cfg(test)]
mod tests;
