//! [`Batches`]: chares on their way from the PE that has read them from a file to the PE that they restart on.
//!
//! ```text
//! reader --RestartBatch--> any PE --BatchReceived--> reader
//! ```

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::pe_image::{LoadedChare, SavedChare};
use super::restore::Restorer;
use crate::chare::address::ids::ChareId;
use crate::chare::call::section_callbacks::{SavedSection, SectionCallbacks};
use crate::chare::location::Locations;
use crate::chare::migration::messages::PackedChares;
use crate::chare::reduction::unfinished::{SavedSubtotal, UnfinishedReductions};
use crate::encoding::schema::Schema;
use crate::matching::{Header, WithBody};
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::location::Location;
use crate::scheduler::{Scheduler, part};

/// A batch is sent when it has this many bytes, or this many chares.
const MOST_BYTES: u64 = 1 << 20;
const MOST_CHARES: usize = 1 << 10;

pub(super) fn register(handlers: &mut Handlers) {
    handlers.add::<WithBody<RestartBatch, PackedChares>>();
    handlers.add::<BatchReceived>();
}

/// What a chare is to the PE that it is sent to.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Role {
    Branch,
    Element,
}

/// The header of a batch of chares for one PE. Its body has the bytes of each.
#[derive(Clone, Serialize, Deserialize)]
struct RestartBatch {
    reader: PeId,
    /// The chares, each with the PE that saved it, and the sum of their lengths.
    chares: Vec<(Role, SavedChare, u32)>,
    len: u64,
    /// The schemas of those PEs' files.
    schemas: BTreeMap<u32, Arc<Schema>>,
    /// The subtotals of the reductions whose root is the receiver.
    subtotals: Vec<SavedSubtotal>,
    /// The sections of callbacks that the receiver is to have.
    sections: Vec<SavedSection>,
    /// The chares whose home is the receiver, and that stay with the reader.
    elsewhere: Vec<ChareId>,
}

part! {
    /// The part of a PE that sends and receives the chares of a restart.
    pub(crate) struct Batches {
        uses(scheduler: Scheduler, messenger: Messenger, locations: Locations, restorer: Restorer, unfinished: UnfinishedReductions, section_callbacks: SectionCallbacks);
        /// The batches that are being put together, by their receivers.
        open: RefCell<BTreeMap<PeId, WithBody<RestartBatch, PackedChares>>>,
        unreceived: Cell<usize>,
        on_received: Cell<Option<Task>>,
    }
}

impl Batches {
    pub(super) fn add(&self, to: PeId, role: Role, loaded: LoadedChare) {
        let LoadedChare { saved, from, schema, bytes } = loaded;
        self.change(to, |WithBody(batch, body)| {
            batch.chares.push((role, saved, from));
            batch.len += saved.bytes.len;
            batch.schemas.extend(schema.map(|it| (from, it)));
            body.0.push(bytes);
        });
    }

    pub(super) fn add_section(&self, section: SavedSection) {
        self.change(self.section_callbacks.host_of(&section), |WithBody(batch, _)| {
            batch.sections.push(section)
        });
    }

    pub(super) fn add_subtotal(&self, subtotal: SavedSubtotal) {
        self.change(self.unfinished.root_of(&subtotal), |WithBody(batch, _)| {
            batch.subtotals.push(subtotal)
        });
    }

    /// Tells a chare's home, which may be this PE, that the chare is here.
    pub(super) fn announce(&self, home: PeId, id: ChareId) {
        if home == self.scheduler.me() {
            return self.restorer.enrol(id);
        }
        self.change(home, |WithBody(batch, _)| batch.elsewhere.push(id));
    }

    fn change(&self, to: PeId, change: impl FnOnce(&mut WithBody<RestartBatch, PackedChares>)) {
        let mut open = self.open.borrow_mut();
        let message = open.entry(to).or_insert_with(|| {
            let (reader, (chares, len, schemas, subtotals, sections, elsewhere, body)) =
                (self.scheduler.me(), Default::default());
            WithBody(
                RestartBatch { reader, chares, len, schemas, subtotals, sections, elsewhere },
                body,
            )
        });
        change(message);
        let RestartBatch { chares, len, elsewhere, .. } = &message.0;
        if *len >= MOST_BYTES || chares.len() + elsewhere.len() >= MOST_CHARES {
            open.remove_entry(&to).into_iter().for_each(|full| self.send(full));
        }
    }

    fn send(&self, (to, message): (PeId, WithBody<RestartBatch, PackedChares>)) {
        self.unreceived.update(|count| count + 1);
        self.messenger.send(to, message);
    }

    /// Sends the last batches, and runs `then` once all have been received.
    pub(super) fn flush(&self, then: Task) {
        self.open.take().into_iter().for_each(|last| self.send(last));
        if self.unreceived.get() == 0 { then.run() } else { self.on_received.set(Some(then)) }
    }
}

impl Header<PackedChares> for RestartBatch {
    type Handler = Batches;

    fn handle(self, it: &Batches, PackedChares(all): PackedChares) {
        for ((role, saved, from), bytes) in self.chares.into_iter().zip(all) {
            let loaded =
                LoadedChare { saved, from, schema: self.schemas.get(&from).cloned(), bytes };
            if let Role::Branch = role {
                it.restorer.keep_branch(loaded);
                continue;
            }
            it.restorer.enrol(saved.chare_id);
            if !it.restorer.check(it.restorer.restore(&loaded)) {
                return;
            }
        }
        self.sections.into_iter().for_each(|section| it.section_callbacks.restore(section));
        for subtotal in self.subtotals {
            let finished = it.restorer.plan().info.finished_reductions.get(&subtotal.collection());
            it.unfinished.restore(subtotal, finished.copied().unwrap_or(0));
        }
        for id in self.elsewhere {
            it.locations.set(id, Location::On(self.reader));
            it.restorer.enrol(id);
        }
        it.messenger.send(self.reader, BatchReceived);
    }
}

/// Tells the PE that has sent a [`RestartBatch`] that it has been dealt with.
#[derive(Serialize, Deserialize)]
struct BatchReceived;

impl ActiveMessage for BatchReceived {
    type Handler = Batches;

    fn handle(self, batches: &Batches) {
        batches.unreceived.update(|count| count - 1);
        batches.on_received.take().into_iter().for_each(|then| batches.flush(then));
    }

    encoded_by_serde!();
}
