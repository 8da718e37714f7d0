//! The `threads` provider: closures moved between the PEs of one process.
//!
//! Each pair of PEs that talks has a [`ring`] of its own, so a send is a plain write of one cache
//! line. A sender whose ring is full starts a larger one instead of waiting. New rings, and tasks
//! from threads that are not PEs, reach the receiver through its locked [`Mailbox`].

mod doorbell;
mod ring;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
pub(crate) use doorbell::Doorbell;
use parking_lot::Mutex;
use ring::{Consumer, Producer};

use super::sleep::{self, Sleep};
use super::{PeId, Result, Tasks, sync};
use crate::buffer::Task;

const FIRST_RING: usize = 128;
const LARGEST_RING: usize = 4096;

enum Mail {
    /// Takes over from the last ring of this sender, if there was one.
    Ring(PeId, Consumer),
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
        self.put(Mail::Task(task))
    }

    /// Wakes the PE, or keeps it from its next sleep.
    pub(crate) fn wake(&self) {
        self.doorbell.ring();
    }

    /// A refused `mail` is dropped after the lock is released, as it may submit a task in turn.
    fn put(&self, mail: Mail) -> std::result::Result<(), Stopped> {
        {
            let mut open = self.mail.lock();
            open.as_mut().ok_or(Stopped)?.push(mail);
            self.has_mail.store(true, Relaxed);
        }
        sleep::publish();
        self.wake_if_asleep();
        Ok(())
    }

    #[inline]
    fn wake_if_asleep(&self) {
        if self.sleep.claim_waking() {
            self.doorbell.ring();
        }
    }
}

#[derive(Default)]
struct Outlet {
    ring: Option<Producer>,
    /// Listed in [`Port::unsettled`].
    unsettled: bool,
}

/// One PE's end of the provider.
pub(crate) struct Port {
    me: PeId,
    first: PeId,
    /// Indexed, as `outlets` is, by PE less `first`.
    mailboxes: Arc<[Arc<Mailbox>]>,
    mine: Arc<Mailbox>,
    outlets: Box<[Outlet]>,
    /// Receivers that may have fallen asleep just as they were sent something. Making sure takes a
    /// fence, which would stall every send for a cache miss, so the next poll does it for all.
    unsettled: Vec<usize>,
    inlets: Vec<(PeId, Consumer)>,
    spare_mail: Vec<Mail>,
    armed: bool,
}

impl Port {
    /// `mailboxes` are those of the process's PEs, of which the first is `first`.
    pub(crate) fn new(me: PeId, first: PeId, mailboxes: Arc<[Arc<Mailbox>]>) -> Self {
        Self {
            me,
            first,
            mine: mailboxes[(me.0 - first.0) as usize].clone(),
            outlets: mailboxes.iter().map(|_| Outlet::default()).collect(),
            unsettled: Vec::with_capacity(mailboxes.len()),
            mailboxes,
            inlets: Vec::new(),
            spare_mail: Vec::new(),
            armed: false,
        }
    }

    #[cold]
    fn start_ring(&mut self, rank: usize, task: Task) {
        let ring = &mut self.outlets[rank].ring;
        let capacity =
            ring.as_ref().map_or(FIRST_RING, |full| LARGEST_RING.min(2 * full.capacity()));
        let (mut producer, consumer) = ring::new(capacity);
        assert!(producer.push(task).is_ok(), "a new ring has room");
        *ring = Some(producer);
        // A PE stops only when the job is over, and then messages no longer matter.
        _ = self.mailboxes[rank].put(Mail::Ring(self.me, consumer));
    }

    #[inline]
    fn settle(&mut self) {
        if self.unsettled.is_empty() {
            return;
        }
        sleep::publish();
        for rank in self.unsettled.drain(..) {
            self.outlets[rank].unsettled = false;
            self.mailboxes[rank].wake_if_asleep();
        }
    }

    #[cold]
    fn read_mail(&mut self, arrived: &mut VecDeque<Task>) {
        if let Some(mail) = &mut *self.mine.mail.lock() {
            self.mine.has_mail.store(false, Relaxed);
            std::mem::swap(mail, &mut self.spare_mail);
        }
        for mail in self.spare_mail.drain(..) {
            match mail {
                Mail::Task(task) => arrived.push_back(task),
                Mail::Ring(from, ring) => match self.inlets.iter_mut().find(|old| old.0 == from) {
                    Some((_, full)) => std::mem::replace(full, ring).drain_into(arrived),
                    None => self.inlets.push((from, ring)),
                },
            }
        }
    }
}

impl Tasks for Port {
    #[inline]
    fn send(&mut self, to: PeId, task: Task) {
        let rank = (to.0 - self.first.0) as usize;
        let outlet = &mut self.outlets[rank];
        let pushed = match &mut outlet.ring {
            Some(ring) => ring.push(task),
            None => Err(task),
        };
        if let Err(task) = pushed {
            self.start_ring(rank, task);
        } else if !outlet.unsettled {
            outlet.unsettled = true;
            self.unsettled.push(rank);
        }
        self.mailboxes[rank].wake_if_asleep();
    }

    #[inline]
    fn poll(&mut self, arrived: &mut VecDeque<Task>) {
        self.settle();
        if std::mem::take(&mut self.armed) {
            self.mine.sleep.end();
            self.mine.doorbell.clear();
        }

        if self.mine.has_mail.load(Relaxed) {
            self.read_mail(arrived);
        }
        for (_, ring) in &mut self.inlets {
            ring.drain_into(arrived);
        }
    }

    fn arm(&mut self) -> Option<BorrowedFd<'_>> {
        self.armed = true;
        self.mine.sleep.begin();
        let empty = !self.mine.has_mail.load(Relaxed)
            && self.inlets.iter().all(|(_, ring)| ring.is_empty());
        empty.then(|| self.mine.doorbell.as_fd())
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // Mail can hold the mailbox itself. It is dropped outside the lock, as in `Mailbox::put`.
        let mail = self.mine.mail.lock().take();
        drop(mail);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn pair() -> [Port; 2] {
        let mailboxes: Arc<[_]> = Arc::new([Mailbox::new().unwrap(), Mailbox::new().unwrap()]);
        [4, 5].map(|me| Port::new(PeId(me), PeId(4), mailboxes.clone()))
    }

    #[test]
    fn a_burst_beyond_any_ring_arrives_whole_and_in_order() {
        let ([mut sender, mut receiver], (log, logged)) = (pair(), mpsc::channel());
        let (count, mut arrived) = (5 * LARGEST_RING, VecDeque::new());
        for number in 0..count {
            let log = log.clone();
            sender.send(PeId(5), Task::new(move || log.send(number).unwrap()));
            if number % 9001 == 100 {
                receiver.poll(&mut arrived);
            }
        }
        assert!(receiver.arm().is_none());
        receiver.poll(&mut arrived);
        assert!(receiver.arm().is_some());
        arrived.into_iter().for_each(Task::run);
        assert!(logged.try_iter().eq(0..count));
    }

    #[test]
    fn undelivered_tasks_are_dropped_with_the_ports() {
        let ([mut sender, receiver], token) = (pair(), Arc::new(()));
        let task = || {
            let token = token.clone();
            Task::new(move || drop(token))
        };
        let mailbox = receiver.mine.clone();
        sender.send(PeId(5), task());
        assert!(mailbox.submit(task()).is_ok());
        drop((sender, receiver));
        assert!(mailbox.submit(task()).is_err());
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
