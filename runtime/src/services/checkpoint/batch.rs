//! Chares on their way from the PE that has read them from a file to the PE that they restart on.

use std::collections::BTreeMap;
use std::sync::Arc;

use charmeuse_memory::{SendBuffer, SendBufferExt};
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::pe_file::{LoadedChare, SavedChare};
use crate::chare::address::ids::ChareId;
use crate::chare::migration::messages::PackedChares;
use crate::encoding::schema::Schema;

/// A batch is sent when it has this many bytes, or this many chares.
const MOST_BYTES: usize = 1 << 20;
const MOST_CHARES: usize = 1 << 10;

/// What a batch holds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum BatchKind {
    Branches,
    Elements,
}

/// The header of a batch of chares for one PE. Its body is their bytes, one after another.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RestartBatch {
    pub(super) reader: PeId,
    pub(super) kind: BatchKind,
    /// The chares, each with the PE that saved it.
    pub(super) chares: Vec<(SavedChare, u32)>,
    /// The schemas of those PEs' files.
    pub(super) schemas: BTreeMap<u32, Arc<Schema>>,
    /// The chares whose home is the receiver, and that stay with the reader.
    pub(super) elsewhere: Vec<ChareId>,
}

/// The batches that a reading PE is putting together, by their receivers.
pub(super) struct BatchSender {
    reader: PeId,
    send: fn(PeId, RestartBatch, PackedChares),
    kind: BatchKind,
    open: BTreeMap<PeId, (RestartBatch, Vec<u8>)>,
    sent: usize,
}

impl BatchSender {
    pub(super) fn new(
        reader: PeId,
        send: fn(PeId, RestartBatch, PackedChares),
        kind: BatchKind,
    ) -> Self {
        Self { reader, send, kind, open: BTreeMap::new(), sent: 0 }
    }

    pub(super) fn add(
        &mut self,
        to: PeId,
        LoadedChare { saved, from, schema, bytes }: LoadedChare<'_>,
    ) {
        self.change(to, |batch, all| {
            batch.chares.push((saved, from));
            batch.schemas.extend(schema.map(|it| (from, it)));
            if all.is_empty() { *all = bytes.into_owned() } else { all.extend_from_slice(&bytes) }
        });
    }

    /// Tells a chare's home that the chare is on this PE.
    pub(super) fn notify_home(&mut self, home: PeId, chare_id: ChareId) {
        self.change(home, |batch, _| batch.elsewhere.push(chare_id));
    }

    fn change(&mut self, to: PeId, change: impl FnOnce(&mut RestartBatch, &mut Vec<u8>)) {
        let (reader, kind) = (self.reader, self.kind);
        let (chares, schemas, elsewhere) = Default::default();
        let empty = || (RestartBatch { reader, kind, chares, schemas, elsewhere }, Vec::new());
        let (batch, bytes) = self.open.entry(to).or_insert_with(empty);
        change(batch, bytes);
        if bytes.len() >= MOST_BYTES || batch.chares.len() + batch.elsewhere.len() >= MOST_CHARES {
            self.send(to);
        }
    }

    fn send(&mut self, to: PeId) {
        let (batch, bytes) = self.open.remove(&to).expect("it is open");
        (self.send)(to, batch, PackedChares(vec![SendBuffer::from(bytes).into_source().into()]));
        self.sent += 1;
    }

    /// Sends the last batches, and returns how many were sent in all. The receiver of each acknowledges it.
    pub(super) fn finish(mut self) -> usize {
        while let Some(&to) = self.open.keys().next() {
            self.send(to);
        }
        self.sent
    }
}
