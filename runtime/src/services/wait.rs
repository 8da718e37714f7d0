//! How a service lists what waits in it, for a stall report.

use crate::scheduler::Site;

/// Which side of an exchange waits for the other.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Waiter {
    Message,
    Receiver,
}

/// Something that waits in a service. Its line of a report reads `site: predicate: chare on PE detail`.
pub(crate) struct ServiceWait {
    pub(crate) site: Site,
    pub(crate) waiter: Waiter,
    pub(crate) predicate: &'static str,
    pub(crate) detail: String,
}

impl ServiceWait {
    /// The wait of a message for its receiver.
    pub(super) fn message(site: Site, predicate: &'static str, detail: String) -> Self {
        Self { site, waiter: Waiter::Message, predicate, detail }
    }

    /// The wait of a receiver for its message.
    pub(super) fn receiver(site: Site, predicate: &'static str, detail: String) -> Self {
        Self { site, waiter: Waiter::Receiver, predicate, detail }
    }
}
