//! Creating main chares and singletons.

use serde::{Deserialize, Serialize};

use super::seeds::{Fate, Gift};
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
    pub fn with_priority(self, value: impl Integer) -> Self {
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
            let birth = Birth { key, creations: pe.outbox.creations(pe), priority };
            match options.pe {
                Some(on) => Parcel { purpose: Sow { birth, gift: None }, load }.send_with(
                    pe,
                    on,
                    Options { priority, ..Options::default() },
                ),
                None => pe.seeds.add(pe, priority, birth.seed(load)),
            }
        });
        One { job: pe.program.job, pe: options.pe.unwrap_or(pe.scheduler.id()), key }
    })
}

/// What a singleton's construction needs beside its arguments.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Birth {
    key: Key,
    /// How many of the job's creations come before it.
    creations: u64,
    priority: Priority,
}

impl Birth {
    #[inline(always)]
    fn seed<K: Constructor>(self, load: Message<K>) -> impl FnOnce(&Pe, Fate) + Send + 'static {
        move |pe, fate| match fate {
            Fate::Planted => self.plant(pe, load),
            Fate::Given(to, gift) => self.give(pe, to, gift, load),
        }
    }

    #[inline]
    fn plant<K: Constructor>(self, pe: &Pe, load: Message<K>) {
        let creations = self.creations.max(pe.program.first_creations());
        pe.directory.creations.after(pe, creations, move |pe| {
            let construct = |cx: &_| K::construct(cx, load.params, &load.views);
            Cx::move_in(pe, Seat::new(self.key, None, K::INFO), construct, announce_construction);
        });
    }

    #[cold]
    fn give<K: Constructor>(self, pe: &Pe, to: PeId, gift: Gift, load: Message<K>) {
        Parcel { purpose: Sow { birth: self, gift: Some(gift) }, load }.send(pe, to);
    }
}

/// The construction of a singleton, on another PE.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Sow {
    birth: Birth,
    /// Present if it goes to a PE that needs work, and may move on from there.
    gift: Option<Gift>,
}

impl<K: Constructor> Purpose<Message<K>> for Sow {
    fn fulfil(self, pe: &Pe, load: Message<K>) {
        if !self.birth.key.collection.is_singletons() {
            return pe.scheduler.fail("a singleton came with the address of an element");
        }
        match self.gift {
            Some(gift) => pe.seeds.accept(pe, gift, self.birth.priority, self.birth.seed(load)),
            None => self.birth.plant(pe, load),
        }
    }
}
