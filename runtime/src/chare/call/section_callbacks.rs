//! [`SectionCallbacks`]: callbacks whose value is multicast to a section.
//!
//! ```text
//! any PE --ToKeeper--> the PE that made the callback --multicast--> the members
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
use crate::chare::address::target::KeptSection;
use crate::chare::entry::any_message::AnyMessage;
use crate::chare::ordering::outbox::Outbox;
use crate::matching::{Header, WithBody};
use crate::message::{Handlers, Messenger, Options, Stamped};
use crate::scheduler::{PackedIndex, Scheduler, part};

/// The lists of members that a PE keeps, by their collections and their hashes. A checkpoint stores this.
pub(crate) type MemberLists = FxHashMap<CollectionId, FxHashMap<u64, Arc<[PackedIndex]>>>;

part! {
    /// The part of a PE that keeps the sections to which it has made callbacks, and multicasts their values.
    pub(crate) struct SectionCallbacks {
        uses(scheduler: Scheduler, messenger: Messenger, outbox: Outbox, multicasts: Multicasts);
        pub(crate) lists: RefCell<MemberLists>,
    }
}

impl SectionCallbacks {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<WithBody<ToKeeper, AnyMessage>>();
    }

    pub(super) fn keep(&self, Section { job, collection, members }: &Section) -> KeptSection {
        let hash = members.iter().fold(0, |hash, it| PackedIndex::hash_pair(hash, it.scrambled()));
        let mut lists = self.lists.borrow_mut();
        let kept =
            lists.entry(*collection).or_default().entry(hash).or_insert_with(|| members.clone());
        assert!(kept == members, "two sections have the same hash of 64 bits");
        KeptSection {
            job: *job,
            collection: *collection,
            members: hash,
            keeper: self.scheduler.me(),
        }
    }

    /// Calls an entry of every member of a section.
    pub(crate) fn send(&self, section: KeptSection, options: Options, mut message: AnyMessage) {
        let world = &self.scheduler.world;
        section.job.check(world, message.entry.info.chare);
        let keeper = PeId(section.keeper.0 % world.pe_count());
        let header = ToKeeper(section, Stamped(message.options_for_send(&self.scheduler, options)));
        self.outbox.message(&*self.messenger, move |it| it.send(keeper, WithBody(header, message)));
    }

    /// Adds the lists that a PE has saved in a checkpoint.
    pub(crate) fn restore(&self, saved: MemberLists) {
        for (collection, lists) in saved {
            self.lists.borrow_mut().entry(collection).or_default().extend(lists);
        }
    }

    pub(crate) fn forget(&self, destroyed: CollectionId) {
        self.lists.borrow_mut().remove(&destroyed);
    }
}

/// The header of a callback's value, on its way to the PE that has the section's members.
#[derive(Clone, Serialize, Deserialize)]
struct ToKeeper(KeptSection, Stamped);

impl Header<AnyMessage> for ToKeeper {
    type Handler = SectionCallbacks;
    const IS_RELAY: bool = true;

    fn handle(self, callbacks: &SectionCallbacks, message: AnyMessage) {
        let Self(KeptSection { job, collection, members, .. }, Stamped(options)) = self;
        let members =
            callbacks.lists.borrow().get(&collection).and_then(|it| it.get(&members).cloned());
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
