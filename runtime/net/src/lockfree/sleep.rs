//! The handshake that keeps a PE from sleeping through a message.
//!
//! ```text
//! receiver: set the flag      ─ fence ─ look for messages ─ sleep if there are none
//! sender:   write the message ─ fence ─ look at the flag  ─ wake the receiver if it is set
//! ```
//!
//! With a fence on each side, at least one of the two sees what the other wrote. But a fence waits until the message's
//! cache line has come. So a PE that sends puts its fence off for some polls, or until it sleeps itself. In case those polls
//! are behind long entries, the scheduler has a sleeper look again after a millisecond.

use super::sync::{AtomicBool, Ordering, fence};

/// How many polls a sender puts its fence off for. An idle PE makes so many in a few microseconds, which is less than a wake-up takes.
const POLLS_PER_FENCE: u32 = 128;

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
/// cache miss, so a send reads the flag without one, and a later poll rechecks all of these after one fence.
#[derive(Default)]
pub(crate) struct DeferredWakeUps {
    /// The caller's indices of those receivers, and for each index whether it is among them.
    unchecked: Vec<usize>,
    is_unchecked: Vec<bool>,
    /// How many polls have left some unchecked.
    polls: u32,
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

    /// Counts a poll, and tells whether it is time to [`recheck`](Self::recheck).
    #[inline(always)]
    pub(crate) fn is_due(&mut self) -> bool {
        self.polls += u32::from(!self.unchecked.is_empty());
        self.polls >= POLLS_PER_FENCE
    }

    /// Wakes the receivers that fell asleep as their message was written.
    #[cold]
    pub(crate) fn recheck<'a>(
        &mut self,
        sleep_of: impl Fn(usize) -> &'a SleepFlag,
        mut wake: impl FnMut(usize),
    ) {
        self.polls = 0;
        fence(Ordering::SeqCst);
        for receiver in self.unchecked.drain(..) {
            self.is_unchecked[receiver] = false;
            if sleep_of(receiver).claim_waking() {
                wake(receiver);
            }
        }
    }
}
