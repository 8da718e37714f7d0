//! [`Heaps`]: a provider's word on which processes read each other's pool buffers in place.

use std::sync::Arc;

use super::{Endpoint, Interface, PeId};
use crate::buffer::{ForeignHeap, Heap};

/// Not public, since a wrong answer would show one process's memory as another's.
pub(crate) trait Heaps: Sync {
    /// This process's, if another of the job is on its host.
    fn own(&self, endpoint: &mut dyn Endpoint) -> Option<Arc<Heap>>;

    /// Whether `pe` has mapped that. It does so some time after the first message to it.
    fn is_read_by(&self, endpoint: &mut dyn Endpoint, pe: PeId) -> bool;

    /// That of `pe`'s process, if it can be mapped here.
    fn of(&self, endpoint: &mut dyn Endpoint, pe: PeId) -> Option<Arc<ForeignHeap>>;
}

impl Interface for dyn Heaps {
    const NAME: &str = "shared pools";
    const VERSION: u32 = 1;
}
