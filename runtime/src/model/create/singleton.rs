//! Creating main chares and singletons.

use serde::{Deserialize, Serialize};

use super::seeds::{Gift, Seed};
use super::{announce_construction, named_pe};
use crate::matching::Integer;
use crate::model::call::method::{Constructor, Message};
use crate::model::chare::{Args, Cx, MainChare, Seat};
use crate::model::letter::Letter;
use crate::model::letter::options::{Options, priority};
use crate::model::letter::parcel::{Parcel, Purpose};
use crate::model::letter::registry::membership::check_constructor;
use crate::model::pe::Pe;
use crate::model::place::address::{CollectionId, Key, One};
use crate::provider::PeId;
use crate::scheduler::Priority;

/// Where and how soon a singleton is constructed, for its proxy's `create_with`.
#[doc(alias = "CkEntryOptions")]
#[derive(Clone, Copy, Debug, Default)]
pub struct ChareOptions {
    pe: Option<PeId>,
    priority: Priority,
}

impl ChareOptions {
    /// On a PE that needs work, with priority 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// On this PE.
    ///
    /// # Panics
    ///
    /// If the job has no such PE.
    #[must_use]
    #[track_caller]
    pub fn on_pe(self, pe: impl Integer) -> Self {
        Self { pe: Some(named_pe(pe)), ..self }
    }

    /// With a priority, as [`Proxy::with_priority`](crate::Proxy::with_priority) gives a call.
    #[must_use]
    #[track_caller]
    pub fn priority(self, value: impl Integer) -> Self {
        Self { priority: priority(value), ..self }
    }
}

#[inline]
fn new_key(pe: &Pe) -> Key {
    let serial = pe.singletons_made.replace(pe.singletons_made.get() + 1);
    Key { collection: CollectionId::singletons(pe.scheduler.id()), index: serial.into() }
}

pub(crate) fn main_chare<M: MainChare>(pe: &Pe, args: Args) {
    let seat = Seat::new(new_key(pe), None, M::CONSTRUCTOR);
    Cx::move_in(pe, seat, |cx| M::construct(cx, args), |_| {});
}

/// Creates a singleton.
#[inline]
#[track_caller]
pub fn create_chare<K: Constructor>(options: ChareOptions, load: Message<K>) -> One {
    check_constructor::<K>();
    Pe::with(|pe| {
        let (key, priority) = (new_key(pe), options.priority);
        pe.whereabouts.expect_singleton(key);
        pe.outbox.after_creations(pe, move |pe| {
            let purpose = Sow { key, creations: pe.outbox.creations(pe), priority, gift: None };
            let seed = Parcel { purpose, load };
            match options.pe {
                Some(on) => seed.send_with(pe, on, Options { priority, ..Options::default() }),
                None => pe.seeds.add(pe, Box::new(seed)),
            }
        });
        One { job: pe.program.job, pe: options.pe.unwrap_or(pe.scheduler.id()), key }
    })
}

/// The construction of a singleton.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Sow {
    key: Key,
    /// How many of the job's creations come before it.
    creations: u64,
    priority: Priority,
    /// Present while it moves to a PE that needs work, and may move on from there.
    gift: Option<Gift>,
}

impl<K: Constructor> Purpose<Message<K>> for Sow {
    fn fulfil(mut self, pe: &Pe, load: Message<K>) {
        if let Some(gift) = self.gift.take() {
            return pe.seeds.accept(pe, gift, Box::new(Parcel { purpose: self, load }));
        }
        let creations = self.creations.max(pe.program.first_creations());
        pe.directory.creations.after(pe, creations, move |pe| {
            let seat = Seat::new(self.key, None, K::INFO);
            Cx::move_in(
                pe,
                seat,
                |cx| K::construct(cx, load.params, &load.views),
                announce_construction,
            );
        });
    }
}

impl<K: Constructor> Seed for Parcel<Sow, Message<K>> {
    fn priority(&self) -> Priority {
        self.purpose.priority
    }

    fn plant(self: Box<Self>, pe: &Pe) {
        self.purpose.fulfil(pe, self.load);
    }

    fn give(mut self: Box<Self>, pe: &Pe, to: PeId, gift: Gift) {
        self.purpose.gift = Some(gift);
        self.send(pe, to);
    }
}
