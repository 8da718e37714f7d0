//! What a PE asks of the layer above the model.

use super::chare::Seat;
use super::pe::Pe;
use crate::provider::Activity;
use crate::scheduler::{Site, Unmatched};

/// One PE's state for one-sided access, channels and ranks.
pub(crate) trait Service {
    /// Makes this the thread's during `work`.
    fn lend(&self, work: &mut dyn FnMut());

    /// As [`Client::on_progress`](crate::scheduler::Client::on_progress).
    fn on_progress(&self, pe: &Pe) -> Activity;

    /// A chare that has [extras](Seat::extras) is being destroyed.
    fn on_leave(&self, pe: &Pe, seat: &Seat);

    /// Its part of a census, or `None` while the network works for it.
    fn tally(&self, pe: &Pe) -> Option<Tally>;

    /// What waits in it, for a stall report.
    fn waits(&self, pe: &Pe) -> Vec<Waiting>;

    /// Drops what will never finish.
    fn clear(&self);
}

pub(crate) struct Tally {
    /// Messages that count as received, though no frame has brought them.
    pub(crate) received: u64,
    pub(crate) unmatched: Unmatched,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Waiter {
    Message,
    Receiver,
}

/// A line of a stall report reads `site: predicate: chare on PE detail`.
pub(crate) struct Waiting {
    pub(crate) site: Site,
    pub(crate) waiter: Waiter,
    pub(crate) predicate: &'static str,
    pub(crate) detail: String,
}
