//! What a message between ranks says of itself: its ranks, its type, and the collective that it belongs to.

use charmeuse_memory::Plain;
use serde::{Deserialize, Serialize};

use crate::chare::address::ids::{ChareId, CollectionId};
use crate::encoding::type_hash::type_code;
use crate::matching::{Context, Envelope, InboxMessage};

/// A rank's index in its collection, whatever its number in a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[derive(serde::Serialize, serde::Deserialize)]
#[repr(C)]
pub(super) struct WorldRank(pub(super) u32);

impl WorldRank {
    #[inline]
    pub(super) fn element_id(self, collection: CollectionId) -> ChareId {
        ChareId { collection, index: u64::from(self.0).into() }
    }
}

/// The sender, the tag and the length of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "MPI_Status")]
pub struct Status {
    source: u32,
    tag: u32,
    bytes: usize,
}

impl Status {
    #[inline]
    pub(super) fn new(Envelope { source, tag, .. }: Envelope, bytes: usize) -> Self {
        Self { source, tag, bytes }
    }

    #[inline]
    pub(super) fn of(message: &InboxMessage) -> Self {
        Self::new(message.envelope, message.payload.byte_len())
    }

    /// The sender's rank.
    pub fn source(&self) -> usize {
        self.source as usize
    }

    /// The tag.
    pub fn tag(&self) -> u32 {
        self.tag
    }

    /// The message's length in elements, if it holds `T`s.
    #[doc(alias = "MPI_Get_count")]
    pub fn count<T: Plain>(&self) -> usize {
        self.bytes / size_of::<T>()
    }
}

/// The bit of a context that marks a collective's messages. The other bits name the communicator, by the index
/// of its first rank and that rank's count of splits.
pub(super) const COLLECTIVE: u64 = 1;
pub(super) const WORLD: Context = Context(0);

pub(super) fn is_world(context: Context) -> bool {
    context.0 & !COLLECTIVE == WORLD.0
}

/// Which collective a rank has called.
#[derive(Clone, Copy)]
pub(super) enum CollectiveKind {
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    Gather,
    Scatter,
    Alltoall,
    Split,
}

/// The names of the collectives, by [`CollectiveKind`].
const NAMES: [&str; 8] =
    ["barrier", "bcast", "reduce", "allreduce", "gather", "scatter", "alltoall", "split"];

/// What a collective's message has as its [`InboxMessage::type_code`], where any other has the [code](type_code)
/// of its type: three bits for the
/// [`CollectiveKind`], one that says whether the payload reports a failure, and the rest of the code of
/// the caller's type.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct CollectiveLabel(pub(super) u32);

impl CollectiveLabel {
    const KIND: u32 = 0b111;
    const FAILURE: u32 = 0b1000;

    pub(super) fn new<T: 'static>(kind: CollectiveKind) -> Self {
        Self(type_code::<T>() & !(Self::KIND | Self::FAILURE) | kind as u32)
    }

    /// The label of a message, if it is a collective's.
    pub(super) fn of(message: &InboxMessage) -> Option<Self> {
        (message.envelope.context.0 & COLLECTIVE != 0).then_some(Self(message.type_code))
    }

    /// The name of the collective.
    pub(super) fn name(self) -> &'static str {
        NAMES[(self.0 & Self::KIND) as usize]
    }

    /// The label of a message that reports a failure of this collective.
    pub(super) fn failed(self) -> Self {
        Self(self.0 | Self::FAILURE)
    }

    pub(super) fn is_failure(self) -> bool {
        self.0 & Self::FAILURE != 0
    }
}
