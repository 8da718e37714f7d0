//! The handshake that keeps a PE from sleeping through a message.
//!
//! ```text
//! receiver: set the flag      ─ fence ─ look for messages ─ sleep if there are none
//! sender:   write the message ─ fence ─ look at the flag  ─ wake the receiver if it is set
//! ```
//!
//! With a fence on each side, at least one of the two sees what the other wrote. A PE that sends puts
//! its fence off until its next poll, so that a stream of sends pays for one. In case that poll is
//! behind a long entry, the scheduler has a sleeper look again after a millisecond.

use super::sync::{AtomicBool, Ordering, fence};

/// Says whether a PE is asleep, or about to be. Zeroed memory is the flag of a PE that is awake.
#[repr(transparent)]
pub(crate) struct SleepFlag {
    asleep: AtomicBool,
}

impl SleepFlag {
    pub(crate) fn new() -> Self {
        Self { asleep: AtomicBool::new(false) }
    }

    pub(crate) fn begin(&self) {
        self.asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub(crate) fn end(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }

    /// Whether the caller, who has just written a message, must wake the PE.
    pub(crate) fn must_wake(&self) -> bool {
        fence(Ordering::SeqCst);
        self.claim_waking()
    }

    /// Clears the flag if it is set, so that only one sender wakes the PE. Without a fence before it,
    /// this can miss a PE that is just falling asleep.
    #[inline]
    fn claim_waking(&self) -> bool {
        self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed)
    }
}

/// The receivers that a PE has sent to since its last fence. A fence would stall every send for a
/// cache miss, so a send reads the flag without one, and the next poll rechecks all of these after one fence.
#[derive(Default)]
pub(crate) struct DeferredWakeUps {
    /// The caller's indices of those receivers, and for each index whether it is among them.
    unchecked: Vec<usize>,
    is_unchecked: Vec<bool>,
}

impl DeferredWakeUps {
    /// Whether the caller, who has just written a message, must wake `receiver` now.
    #[inline]
    pub(crate) fn sent(&mut self, receiver: usize, sleep: &SleepFlag) -> bool {
        if receiver >= self.is_unchecked.len() {
            self.is_unchecked.resize(receiver + 1, false);
        }
        if !std::mem::replace(&mut self.is_unchecked[receiver], true) {
            self.unchecked.push(receiver);
        }
        sleep.claim_waking()
    }

    /// Wakes the receivers that fell asleep as their message was written.
    #[inline(always)]
    pub(crate) fn recheck<'a>(
        &mut self,
        sleep_of: impl Fn(usize) -> &'a SleepFlag,
        wake: impl FnMut(usize),
    ) {
        if !self.unchecked.is_empty() {
            self.recheck_all(sleep_of, wake);
        }
    }

    fn recheck_all<'a>(
        &mut self,
        sleep_of: impl Fn(usize) -> &'a SleepFlag,
        mut wake: impl FnMut(usize),
    ) {
        fence(Ordering::SeqCst);
        for receiver in self.unchecked.drain(..) {
            self.is_unchecked[receiver] = false;
            if sleep_of(receiver).claim_waking() {
                wake(receiver);
            }
        }
    }
}
