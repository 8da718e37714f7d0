//! How PEs, and reports, name the end of a channel.

use std::fmt;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use crate::scheduler::{PackedIndex, Site};

/// An end's number on its PE, which is never used again.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[derive(bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct EndId(pub(super) u32);

/// Where an end of a channel is in the job.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct EndAddress {
    pub(super) pe: PeId,
    pub(super) end: EndId,
}

/// How reports name a channel.
#[derive(Clone, Copy)]
pub(super) struct ChannelName {
    /// The entry that opened this end.
    pub(super) site: Site,
    pub(super) peer: PackedIndex,
    pub(super) name_peer: fn(PackedIndex) -> String,
    pub(super) number: u64,
}

impl ChannelName {
    /// How a stall report names one tag of the channel.
    pub(super) fn with(self, tag: u32) -> String {
        format!("with tag {tag} on {self}")
    }
}

impl fmt::Display for ChannelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "channel {} to {}", self.number as i64, (self.name_peer)(self.peer))
    }
}
