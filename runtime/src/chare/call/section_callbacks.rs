//! [`SectionCallbacks`]: callbacks whose value is multicast to a section.
//!
//! ```text
//! any PE --SectionCall--> the PE that made the callback --multicast--> the members
//! ```
//!
//! A callback is `Copy`, so nothing can tell when its last copy is gone. The PE keeps each distinct list of members once,
//! until their collection is destroyed.

use std::cell::RefCell;
use std::sync::Arc;

use charmeuse_net::PeId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::multicast::{Multicasts, Section};
use crate::chare::address::ids::CollectionId;
use crate::chare::address::target::SectionId;
use crate::chare::entry::any_message::AnyMessage;
use crate::chare::ordering::outbox::Outbox;
use crate::matching::{Header, WithBody};
use crate::message::{Handlers, Messenger, Options, Stamped};
use crate::scheduler::{PackedIndex, Scheduler, part};

/// The lists of members of one collection's sections, by their hashes and the PEs that have made callbacks to them.
type MemberLists = FxHashMap<(u64, PeId), Arc<[PackedIndex]>>;

/// The members of one section, as a checkpoint stores them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedSection {
    collection: CollectionId,
    members_hash: u64,
    origin: PeId,
    members: Arc<[PackedIndex]>,
}

part! {
    /// The part of a PE that keeps the sections to which it has made callbacks, and multicasts their values.
    pub(crate) struct SectionCallbacks {
        uses(scheduler: Scheduler, messenger: Messenger, outbox: Outbox, multicasts: Multicasts);
        lists: RefCell<FxHashMap<CollectionId, MemberLists>>,
    }
}

impl SectionCallbacks {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<WithBody<SectionCall, AnyMessage>>();
    }

    pub(super) fn register_section(
        &self,
        Section { job, collection, members }: &Section,
    ) -> SectionId {
        let hash = members.iter().fold(0, |hash, it| PackedIndex::hash_pair(hash, it.scrambled()));
        let (mut lists, origin) = (self.lists.borrow_mut(), self.scheduler.me());
        let kept = lists
            .entry(*collection)
            .or_default()
            .entry((hash, origin))
            .or_insert_with(|| members.clone());
        assert!(kept == members, "two sections have the same hash of 64 bits");
        SectionId { job: *job, collection: *collection, members_hash: hash, origin }
    }

    /// Calls an entry of every member of a section.
    pub(crate) fn send(&self, section: SectionId, options: Options, mut message: AnyMessage) {
        section.job.check(&self.scheduler.world, message.entry.info.chare);
        let host = self.host(section.origin);
        let header =
            SectionCall(section, Stamped(message.options_for_send(&self.scheduler, options)));
        self.outbox.message(&*self.messenger, move |it| it.send(host, WithBody(header, message)));
    }

    /// The PE that has the lists of the callbacks that `origin` has made, in this job or before a restart.
    fn host(&self, origin: PeId) -> PeId {
        PeId(origin.0 % self.scheduler.world.pe_count())
    }

    pub(crate) fn saved(&self) -> Vec<SavedSection> {
        let mut all = Vec::new();
        for (&collection, lists) in &*self.lists.borrow() {
            all.extend(lists.iter().map(|(&(members_hash, origin), members)| SavedSection {
                collection,
                members_hash,
                origin,
                members: members.clone(),
            }));
        }
        all
    }

    /// The PE on which a saved section is to be [restored](Self::restore).
    pub(crate) fn host_of(&self, saved: &SavedSection) -> PeId {
        self.host(saved.origin)
    }

    pub(crate) fn restore(
        &self,
        SavedSection { collection, members_hash, origin, members }: SavedSection,
    ) {
        self.lists
            .borrow_mut()
            .entry(collection)
            .or_default()
            .insert((members_hash, origin), members);
    }

    pub(crate) fn forget(&self, destroyed: CollectionId) {
        self.lists.borrow_mut().remove(&destroyed);
    }
}

/// The header of a callback's value, on its way to the PE that has the section's members.
#[derive(Clone, Serialize, Deserialize)]
struct SectionCall(SectionId, Stamped);

impl Header<AnyMessage> for SectionCall {
    type Handler = SectionCallbacks;
    const IS_RELAY: bool = true;

    fn handle(self, callbacks: &SectionCallbacks, message: AnyMessage) {
        let Self(SectionId { job, collection, members_hash, origin }, Stamped(options)) = self;
        let members = callbacks
            .lists
            .borrow()
            .get(&collection)
            .and_then(|it| it.get(&(members_hash, origin)).cloned());
        let Some(members) = members else {
            let (chare, entry) = (message.entry.info.chare, message.entry.info.name);
            let cause = format!(
                "a callback to `{entry}` of a section cannot be delivered: {chare} was destroyed"
            );
            return callbacks.scheduler.fail(cause);
        };
        callbacks.multicasts.start(&Section { job, collection, members }, options, message);
    }
}
