//! Ways to wake a PE.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::topology::PeId;
use crate::wait::EventFd;

/// The list of woken PEs, for a thread that runs many of them, as a simulation's does.
#[derive(Default)]
pub struct WakeQueue {
    woken: Mutex<Vec<PeId>>,
    has_woken: Condvar,
}

impl WakeQueue {
    /// The PEs that were woken since the last call, after waiting up to `timeout` for one.
    pub fn take(&self, timeout: Duration) -> Vec<PeId> {
        let mut woken = self.woken.lock();
        if !timeout.is_zero() {
            self.has_woken.wait_while_for(&mut woken, |woken| woken.is_empty(), timeout);
        }
        std::mem::take(&mut woken)
    }
}

/// What wakes one PE.
pub enum PeWaker {
    /// The descriptor that a PE with a thread to itself sleeps on.
    EventFd(EventFd),
    /// The queue of the thread that runs this PE among others.
    Queue(Arc<WakeQueue>, PeId),
}

impl PeWaker {
    #[cold]
    pub(super) fn signal(&self) {
        match self {
            Self::EventFd(event_fd) => event_fd.signal(),
            Self::Queue(queue, pe) => {
                queue.woken.lock().push(*pe);
                queue.has_woken.notify_one();
            }
        }
    }

    /// The descriptor, if the PE has a thread to itself.
    pub fn event_fd(&self) -> Option<&EventFd> {
        if let Self::EventFd(event_fd) = self { Some(event_fd) } else { None }
    }
}
