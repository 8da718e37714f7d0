//! The handshake that keeps a PE from sleeping through a message.
//!
//! The receiver calls [`Sleep::begin`] and then looks for messages. A sender writes its message and
//! then looks at the flag. With a fence on each side, at least one of the two sees what the other
//! wrote.

use super::sync::{AtomicBool, Ordering, fence};

/// All zeros are a PE that is awake.
#[repr(transparent)]
pub(super) struct Sleep {
    asleep: AtomicBool,
}

impl Sleep {
    pub(super) fn new() -> Self {
        Self { asleep: AtomicBool::new(false) }
    }

    pub(super) fn begin(&self) {
        self.asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub(super) fn end(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }

    /// Whether the caller, who has just written a message, must wake the PE.
    pub(super) fn must_wake(&self) -> bool {
        fence(Ordering::SeqCst);
        self.claim_waking()
    }

    /// Without a fence before it, this can miss a PE that is just falling asleep. Only one sender per sleep is told so.
    #[inline]
    fn claim_waking(&self) -> bool {
        self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed)
    }
}

/// The sender's side, for a PE. A fence would stall every send for a cache miss, so a send only
/// glances at the flag, and the PE's next poll makes sure of all its receivers with one fence.
#[derive(Default)]
pub(super) struct Waker {
    /// Receivers, by the caller's numbers for them, and for each number whether it is among them.
    unsettled: Vec<usize>,
    is_unsettled: Vec<bool>,
}

impl Waker {
    /// Whether the caller, who has just written a message, must wake `receiver` now.
    #[inline]
    pub(super) fn sent(&mut self, receiver: usize, sleep: &Sleep) -> bool {
        if receiver >= self.is_unsettled.len() {
            self.is_unsettled.resize(receiver + 1, false);
        }
        if !std::mem::replace(&mut self.is_unsettled[receiver], true) {
            self.unsettled.push(receiver);
        }
        sleep.claim_waking()
    }

    /// Wakes the receivers that fell asleep as their message was written.
    #[inline(always)]
    pub(super) fn settle<'a>(
        &mut self,
        sleep_of: impl Fn(usize) -> &'a Sleep,
        wake: impl FnMut(usize),
    ) {
        if !self.unsettled.is_empty() {
            self.settle_all(sleep_of, wake);
        }
    }

    fn settle_all<'a>(
        &mut self,
        sleep_of: impl Fn(usize) -> &'a Sleep,
        mut wake: impl FnMut(usize),
    ) {
        fence(Ordering::SeqCst);
        for receiver in self.unsettled.drain(..) {
            self.is_unsettled[receiver] = false;
            if sleep_of(receiver).claim_waking() {
                wake(receiver);
            }
        }
    }
}
