//! How PEs, and reports, name the end of a channel.

use std::fmt;
use std::rc::Rc;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use crate::chare::address::ids::ChareId;
use crate::scheduler::Site;

/// An end's number on its PE, which is never used again.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[derive(bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct EndId(pub(super) u32);

impl EndId {
    /// Stands for a closed end that this PE has no record of. No open end has this number.
    pub(super) const FORGOTTEN: Self = Self(u32::MAX);
}

/// Where an end of a channel is in the job.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct EndAddress {
    pub(super) pe: PeId,
    pub(super) end: EndId,
}

/// Names an end for good, through moves and restarts of its chare.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct EndKey {
    pub(super) chare: ChareId,
    /// The number of the job in which the end was opened, and where in that job.
    pub(super) job: u32,
    pub(super) origin: EndAddress,
}

/// How reports name a channel.
#[derive(Clone)]
pub(super) struct ChannelName {
    /// The entry that opened this end, unless the chare has moved since.
    pub(super) site: Site,
    pub(super) peer: Rc<str>,
    pub(super) number: u64,
}

impl ChannelName {
    /// How a stall report names one tag of the channel.
    pub(super) fn with(&self, tag: u32) -> String {
        format!("with tag {tag} on {self}")
    }
}

impl fmt::Display for ChannelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "channel {} to {}", self.number as i64, self.peer)
    }
}
