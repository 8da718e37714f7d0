//! Chares on their way from the PE that has read them to the one that they restart on.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::part::{Packed, Record};
use super::restart::attempt;
use crate::buffer::{SendBuffer, SendBufferExt};
use crate::model::letter::parcel::{Parcel, Purpose};
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::moving::Cargo;
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::model::schema::Schema;
use crate::provider::PeId;
use crate::services::Services;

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
    absent: Vec<Key>,
}

/// The consignments that a reader is putting together.
pub(super) struct Outgoing<'a> {
    pe: &'a Pe,
    sort: Sort,
    open: BTreeMap<PeId, (Consignment, Vec<u8>)>,
    sent: usize,
}

impl<'a> Outgoing<'a> {
    pub(super) fn new(pe: &'a Pe, sort: Sort) -> Self {
        Self { pe, sort, open: BTreeMap::new(), sent: 0 }
    }

    pub(super) fn add(&mut self, to: PeId, Packed { record, from, schema, bytes }: Packed<'_>) {
        self.change(to, |consignment, all| {
            consignment.chares.push((record, from));
            consignment.schemas.extend(schema.map(|it| (from, it)));
            if all.is_empty() { *all = bytes.into_owned() } else { all.extend_from_slice(&bytes) }
        });
    }

    /// Tells a chare's home that it is here.
    pub(super) fn tell(&mut self, home: PeId, key: Key) {
        self.change(home, |consignment, _| consignment.absent.push(key));
    }

    fn change(&mut self, to: PeId, change: impl FnOnce(&mut Consignment, &mut Vec<u8>)) {
        let (reader, sort) = (self.pe.scheduler.id(), self.sort);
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
        Parcel { purpose, load: Cargo(vec![SendBuffer::from(bytes).into_source().into()]) }
            .send(self.pe, to);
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

impl Purpose<Cargo> for Consignment {
    fn fulfil(self, pe: &Pe, Cargo(mut payloads): Cargo) {
        let source = payloads.pop().expect("it has one").into_source();
        let mut rest = source.bytes();
        attempt(pe, |restarting| {
            for (record, from) in self.chares {
                let bytes =
                    rest.split_off(..record.bytes.len as usize).expect("it has each one's bytes");
                let (schema, bytes) = (self.schemas.get(&from).cloned(), bytes.into());
                restarting.receive(pe, self.sort, Packed { record, from, schema, bytes })?;
            }
            self.absent.into_iter().for_each(|key| pe.whereabouts.note_restored(key, self.reader));
            Received.send(pe, self.reader);
            Ok(())
        });
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Received;

impl Letter for Received {
    fn open(self, pe: &Pe) {
        Services::with(|services| services.restarting.on_received(pe));
    }

    encoded_by_serde!();
}
