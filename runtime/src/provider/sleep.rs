//! The handshake that keeps a PE from sleeping through a message.
//!
//! The receiver calls [`Sleep::begin`] and then looks for messages. A sender writes its message,
//! calls [`publish`] and then [`Sleep::claim_waking`]. With a fence on each side, at least one of
//! the two sees what the other wrote.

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

    /// Whether the caller must wake the PE. Only one sender per sleep is told so.
    #[inline]
    pub(super) fn claim_waking(&self) -> bool {
        self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed)
    }
}

#[inline]
pub(super) fn publish() {
    fence(Ordering::SeqCst);
}
