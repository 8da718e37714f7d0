//! Ways to wake a PE.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::event::{EventfdFlags, eventfd};

use crate::{Error, PeId, Result};

/// A descriptor that is readable from a ring until it is cleared.
pub struct EventFd(OwnedFd);

impl EventFd {
    pub fn new() -> Result<Self> {
        let made = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        made.map(Self).map_err(|cause| Error::system("open an eventfd (see `ulimit -n`)", cause))
    }

    #[cold]
    pub fn signal(&self) {
        // This fails only if the counter is full, and then it is readable.
        _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        // This fails only if nobody has rung.
        _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Tells a thread that runs many PEs which of them have been rung.
#[derive(Default)]
pub struct WakeQueue {
    rung: Mutex<Vec<PeId>>,
    ringing: Condvar,
}

impl WakeQueue {
    /// The PEs rung since the last call, after waiting up to `patience` for one.
    pub fn take(&self, patience: Duration) -> Vec<PeId> {
        let mut rung = self.rung.lock();
        if !patience.is_zero() {
            self.ringing.wait_while_for(&mut rung, |rung| rung.is_empty(), patience);
        }
        std::mem::take(&mut rung)
    }
}

pub enum PeWaker {
    /// Of a PE that has a thread to itself.
    EventFd(EventFd),
    Queue(Arc<WakeQueue>, PeId),
}

impl PeWaker {
    #[cold]
    pub(super) fn signal(&self) {
        match self {
            Self::EventFd(doorbell) => doorbell.signal(),
            Self::Queue(switchboard, pe) => {
                switchboard.rung.lock().push(*pe);
                switchboard.ringing.notify_one();
            }
        }
    }

    pub fn event_fd(&self) -> Option<&EventFd> {
        if let Self::EventFd(doorbell) = self { Some(doorbell) } else { None }
    }
}
