//! Ways to wake a PE.

use std::sync::mpsc;

use crate::topology::PeId;
use crate::wait::EventFd;

/// What wakes one PE.
pub enum PeWaker {
    /// The descriptor that a PE with a thread to itself sleeps on.
    EventFd(EventFd),
    /// The queue of the thread that runs this PE among others, as a simulation's does.
    Queue(mpsc::Sender<PeId>, PeId),
}

impl PeWaker {
    #[cold]
    pub(super) fn signal(&self) {
        match self {
            Self::EventFd(event_fd) => event_fd.signal(),
            Self::Queue(queue, pe) => _ = queue.send(*pe),
        }
    }

    /// The descriptor, if the PE has a thread to itself.
    pub fn event_fd(&self) -> Option<&EventFd> {
        if let Self::EventFd(event_fd) = self { Some(event_fd) } else { None }
    }
}
