//! What the PEs of a migration tell each other. Each is handled in the file of the PE that receives it.

use charmeuse_memory::ElementType;
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use crate::chare::address::ids::ChareId;
use crate::chare::reduction::collection::ContributorState;
use crate::matching::Body;
use crate::message::{DecodeResult, Decoder, Encoder, Payload};
use crate::protocol::creation::Frontier;
use crate::protocol::location::MigrationId;
use crate::scheduler::BufferInfo;
use crate::scheduler::recorder::Stamp;

/// What the runtime knows of a migrating element, apart from its packed state.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MigratingElement {
    pub(super) id: ChareId,
    pub(super) contributor: ContributorState,
    /// How many of its array's broadcasts it has had.
    pub(super) broadcasts: u64,
    /// How many long buffers follow its packed bytes.
    pub(super) buffers: usize,
}

/// The packed bytes of some chares, each followed by its long buffers.
#[derive(Clone, Default)]
pub(crate) struct PackedChares(pub(crate) Vec<Payload>);

impl Body for PackedChares {
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&self.0.len());
        self.0.iter().for_each(|payload| frame.payload(payload));
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        let payloads = (0..frame.value::<usize>()?).map(|_| frame.payload(ElementType::of::<u8>()));
        payloads.collect::<DecodeResult<_>>().map(Self)
    }

    fn describe() -> String {
        "an element that moves".into()
    }

    fn payloads(&mut self) -> impl Iterator<Item = (&mut Payload, &'static BufferInfo)> {
        self.0.iter_mut().zip(std::iter::repeat(&const { BufferInfo::of::<u8>("state") }))
    }
}

/// The header with which [`PackedChares`] come to their new PE.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Arrival {
    pub(super) id: MigrationId,
    /// An insertion has joined the migration.
    pub(super) has_newcomer: bool,
    /// The old PE has finished what was in its outbox when the elements left.
    pub(super) is_drained: bool,
    /// The creations, and the number of the balancer's steps, that come before it.
    pub(super) after: Frontier,
    pub(super) steps: u64,
    pub(super) elements: Vec<MigratingElement>,
    /// The start of its arrow in a trace.
    pub(super) left: Option<Stamp>,
}

/// Tells the new PE that the old one has finished what was in its outbox when the elements left, and which
/// creations came before that.
#[derive(Serialize, Deserialize)]
pub(super) struct OutboxDrained(pub(super) MigrationId, pub(super) Frontier);

/// What the old PE of a migration tells the elements' home.
#[derive(Serialize, Deserialize)]
pub(super) enum MigrationRequest {
    /// These elements are packed.
    Move { elements: Vec<ChareId>, to: PeId, id: MigrationId },
    /// An element that the home has sent to its bound elements follows them to this PE.
    Joined(ChareId, PeId),
}

/// What the old PE of a migration is told.
#[derive(Serialize, Deserialize)]
pub(super) enum MigrationReply {
    /// The home holds the elements' messages.
    Granted(MigrationId),
    /// The elements have arrived, on a PE that had delivered so many broadcasts of each one's array.
    Landed(MigrationId, Vec<u64>),
}
