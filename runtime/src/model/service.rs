//! What a PE asks of the layer above the model.

use super::chare::{Args, Seat};
use super::meter::Measure;
use super::pe::Pe;
use crate::provider::Activity;
use crate::scheduler::{Site, Unmatched};

/// One PE's state for what is built on the model.
pub(crate) trait Service {
    /// Makes this the thread's during `work`.
    fn lend(&self, work: &mut dyn FnMut());

    /// As [`Client::on_progress`](crate::scheduler::Client::on_progress).
    fn on_progress(&self, pe: &Pe) -> Activity;

    /// Runs on PE 0 before any chare is made.
    fn on_start(&self, pe: &Pe, args: &Args) -> Origin;

    /// What the PE is to measure.
    fn measures(&self) -> Measure;

    /// A chare that has [extras](Seat::extras) is being destroyed, or has moved.
    fn on_leave(&self, pe: &Pe, seat: &Seat);

    /// What it has that ties such a chare to this PE.
    fn pin(&self, seat: &Seat) -> Option<&'static str>;

    /// An element has come or gone, as the balancer [wants to hear](super::moving::Moves::is_watched).
    fn on_members_changed(&self, pe: &Pe);

    /// A move that the balancer has asked for is over.
    fn on_moved(&self, pe: &Pe);

    /// Its part of a census, or `None` while the network works for it.
    fn tally(&self, pe: &Pe) -> Option<Tally>;

    /// What waits in it, for a stall report.
    fn waits(&self, pe: &Pe) -> Vec<Waiting>;

    /// Drops what will never finish.
    fn clear(&self);
}

/// Where a job's main chares come from.
#[derive(PartialEq)]
pub(crate) enum Origin {
    Constructors,
    Checkpoint,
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
