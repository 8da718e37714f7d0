//! Chares on their way from the PE that has read them to the one that they restart on.

use std::collections::BTreeMap;
use std::sync::Arc;

use charmeuse_memory::{SendBuffer, SendBufferExt};
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::part::{Packed, Record};
use super::restart::Restarting;
use crate::chare::address::ids::ChareId;
use crate::chare::migration::messages::PackedChares;
use crate::encoding::schema::Schema;
use crate::matching::{Header, WithBody};
use crate::message::{ActiveMessage, Messenger, encoded_by_serde};

/// A consignment goes when it has so many bytes or chares.
const MOST_BYTES: usize = 1 << 20;
const MOST_CHARES: usize = 1 << 10;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Sort {
    Branches,
    Elements,
}

/// Its cargo is the bytes of its chares, one after another.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Consignment {
    reader: PeId,
    sort: Sort,
    /// Each with the PE that saved it.
    chares: Vec<(Record, u32)>,
    /// The schemas of those PEs' files.
    schemas: BTreeMap<u32, Arc<Schema>>,
    /// Those of the receiver's own that stay with the reader.
    absent: Vec<ChareId>,
}

/// The consignments that a reader is putting together.
pub(super) struct Outgoing<'a> {
    messenger: &'a Messenger,
    sort: Sort,
    open: BTreeMap<PeId, (Consignment, Vec<u8>)>,
    sent: usize,
}

impl<'a> Outgoing<'a> {
    pub(super) fn new(messenger: &'a Messenger, sort: Sort) -> Self {
        Self { messenger, sort, open: BTreeMap::new(), sent: 0 }
    }

    pub(super) fn add(&mut self, to: PeId, Packed { record, from, schema, bytes }: Packed<'_>) {
        self.change(to, |consignment, all| {
            consignment.chares.push((record, from));
            consignment.schemas.extend(schema.map(|it| (from, it)));
            if all.is_empty() { *all = bytes.into_owned() } else { all.extend_from_slice(&bytes) }
        });
    }

    /// Tells a chare's home that it is here.
    pub(super) fn tell(&mut self, home: PeId, key: ChareId) {
        self.change(home, |consignment, _| consignment.absent.push(key));
    }

    fn change(&mut self, to: PeId, change: impl FnOnce(&mut Consignment, &mut Vec<u8>)) {
        let (reader, sort) = (self.messenger.scheduler().me(), self.sort);
        let (chares, schemas, absent) = Default::default();
        let empty = || (Consignment { reader, sort, chares, schemas, absent }, Vec::new());
        let (consignment, bytes) = self.open.entry(to).or_insert_with(empty);
        change(consignment, bytes);
        if bytes.len() >= MOST_BYTES
            || consignment.chares.len() + consignment.absent.len() >= MOST_CHARES
        {
            self.send(to);
        }
    }

    fn send(&mut self, to: PeId) {
        let (purpose, bytes) = self.open.remove(&to).expect("it is open");
        self.messenger.send(
            to,
            WithBody(purpose, PackedChares(vec![SendBuffer::from(bytes).into_source().into()])),
        );
        self.sent += 1;
    }

    /// Returns how many were sent in all. Each is answered by a [`Received`].
    pub(super) fn finish(mut self) -> usize {
        while let Some(&to) = self.open.keys().next() {
            self.send(to);
        }
        self.sent
    }
}

impl Header<PackedChares> for Consignment {
    type Handler = Restarting;

    fn handle(self, restarting: &Restarting, PackedChares(mut payloads): PackedChares) {
        let source = payloads.pop().expect("it has one").into_source();
        let mut rest = source.bytes();
        restarting.attempt(|| {
            for (record, from) in self.chares {
                let bytes =
                    rest.split_off(..record.bytes.len as usize).expect("it has each one's bytes");
                let (schema, bytes) = (self.schemas.get(&from).cloned(), bytes.into());
                restarting.receive(self.sort, Packed { record, from, schema, bytes })?;
            }
            self.absent.into_iter().for_each(|key| restarting.note_elsewhere(key, self.reader));
            restarting.messenger.send(self.reader, Received);
            Ok(())
        });
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Received;

impl ActiveMessage for Received {
    type Handler = Restarting;

    fn handle(self, restarting: &Restarting) {
        restarting.on_received();
    }

    encoded_by_serde!();
}
