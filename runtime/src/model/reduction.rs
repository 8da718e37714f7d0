//! Gathering contributions up a tree: members to their PE, PEs to their process's leader, and
//! leaders to the first.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use super::address::{All, CollectionId};
use super::callback::{Addressee, Callback};
use super::method::Param;
use super::pe::Pe;
use super::reduce::Reducer;
use super::seat::Seat;
use super::tree::Gathering;
use super::wire::{self, Decoder, Encoder, Letter};

use crate::provider::PeId;
use crate::scheduler::Site;

const DISAGREEMENT: &str = "contributions differ in type, reducer or callback";

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct ReductionId {
    collection: CollectionId,
    number: u64,
}

/// What all contributions to a reduction must agree on.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Terms {
    /// A hash of the value's and the reducer's types.
    types: u64,
    callback: Addressee,
}

/// The running total of one reduction on one PE.
struct Total<T, R> {
    value: T,
    reducer: R,
    callback: Callback<T>,
}

impl<T: Param, R: Reducer<T>> Total<T, R> {
    fn terms(&self) -> Terms {
        let types = FxBuildHasher.hash_one(TypeId::of::<Self>());
        Terms { types, callback: self.callback.addressee }
    }
}

/// A [`Total`] of any type.
trait AnyTotal: Any {
    fn absorb(&mut self, partial: Partial) -> Result<(), &'static str>;
    /// Sends the total to `parent`, or else to the callback.
    fn pass_on(self: Box<Self>, pe: &Pe, id: ReductionId, parent: Option<PeId>);
}

impl<T: Param, R: Reducer<T>> AnyTotal for Total<T, R> {
    fn absorb(&mut self, partial: Partial) -> Result<(), &'static str> {
        if partial.terms != self.terms() {
            return Err(DISAGREEMENT);
        }
        let value = match partial.value {
            Value::Moved(value) => value.downcast().ok().map(|value| *value),
            Value::Encoded(bytes) => postcard::from_bytes(&bytes).ok(),
        };
        self.reducer.combine(&mut self.value, value.ok_or(DISAGREEMENT)?)
    }

    fn pass_on(self: Box<Self>, pe: &Pe, id: ReductionId, parent: Option<PeId>) {
        let Some(parent) = parent else { return self.callback.send(self.value) };
        let terms = self.terms();
        let value = if pe.scheduler.is_near(parent) {
            Value::Moved(Box::new(self.value))
        } else {
            Value::Encoded(wire::encode(&self.value))
        };
        Partial { id, terms, value }.send(pe, parent);
    }
}

enum Value {
    Moved(Box<dyn Any + Send>),
    Encoded(Vec<u8>),
}

/// The total of a subtree. It has no type, as it may come before any member here has contributed.
pub(super) struct Partial {
    id: ReductionId,
    terms: Terms,
    value: Value,
}

impl Letter for Partial {
    fn open(self, pe: &Pe) {
        let id = self.id;
        pe.reductions.update(pe, id, |progress| progress.partials.push(self));
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        let Value::Encoded(bytes) = &self.value else { unreachable!("encoded for a far parent") };
        frame.value(&(self.id, self.terms, serde_bytes::Bytes::new(bytes)));
    }

    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        let (id, terms, bytes): (_, _, &[u8]) = frame.value()?;
        Ok(Self { id, terms, value: Value::Encoded(bytes.into()) })
    }
}

/// A PE's part in a reduction, known from its first member's contribution on.
struct Duty {
    total: Box<dyn AnyTotal>,
    /// The first contributor, for reports.
    site: Site,
    missing_members: u64,
    children: usize,
    parent: Option<PeId>,
}

impl Duty {
    fn new(pe: &Pe, all: All, site: Site, total: Box<dyn AnyTotal>) -> Self {
        let (me, process, topology) = (pe.scheduler.id(), pe.scheduler.process().id, pe.topology());
        let (leader, indices) = (all.leader(topology, process), all.indices_on(me));
        let (parent, children) = if me == leader {
            let Gathering { parent, children } = Gathering::of(process, all.processes(topology));
            let neighbours = all.holders_in(topology, process).len() - 1;
            (parent.map(|parent| all.leader(topology, parent)), children + neighbours)
        } else {
            (Some(leader), 0)
        };
        Self { total, site, missing_members: indices.end - indices.start - 1, children, parent }
    }
}

#[derive(Default)]
struct Progress {
    duty: Option<Duty>,
    partials: Vec<Partial>,
}

/// The reductions under way on a PE.
#[derive(Default)]
pub(super) struct Reductions(RefCell<FxHashMap<ReductionId, Progress>>);

impl Reductions {
    /// The reductions that will never finish, for dropping.
    pub(super) fn take_leftovers(&self) -> impl Sized + use<> {
        self.0.take()
    }

    /// Changes a reduction, and passes it on if that completes it.
    #[inline]
    fn update(&self, pe: &Pe, id: ReductionId, change: impl FnOnce(&mut Progress)) {
        let mut reductions = self.0.borrow_mut();
        let progress = reductions.entry(id).or_default();
        change(progress);
        let arrived = progress.partials.len();
        let complete = |duty: &mut Duty| duty.missing_members == 0 && duty.children == arrived;
        let Some(mut duty) = progress.duty.take_if(complete) else { return };
        let partials = std::mem::take(&mut progress.partials);
        reductions.remove(&id);
        drop(reductions);
        match partials.into_iter().try_for_each(|partial| duty.total.absorb(partial)) {
            Ok(()) => duty.total.pass_on(pe, id, duty.parent),
            Err(cause) => fail(pe, duty.site, id, cause),
        }
    }
}

#[cold]
fn fail(pe: &Pe, site: Site, id: ReductionId, cause: &str) {
    pe.scheduler.fail_at(site, format!("in the collection's reduction {}, {cause}", id.number));
}

pub(super) fn contribute<T: Param, R: Reducer<T>>(
    pe: &Pe,
    seat: &Seat,
    value: T,
    reducer: R,
    callback: Callback<T>,
) {
    let (all, site) = (seat.collection.expect("a member has a collection"), seat.site());
    let id = ReductionId { collection: all.id, number: seat.next_contribution() };
    let total = Total { value, reducer, callback };
    if seat.address.pe == pe.scheduler.id() {
        add(pe, all, id, site, total);
    } else {
        // A nodegroup's entry, away from the PE that stands for its branch.
        pe.run_on(seat.address.pe, move |pe| add(pe, all, id, site, total));
    }
}

fn add<T: Param, R: Reducer<T>>(pe: &Pe, all: All, id: ReductionId, site: Site, new: Total<T, R>) {
    pe.reductions.update(pe, id, |progress| {
        let Some(duty) = &mut progress.duty else {
            return progress.duty = Some(Duty::new(pe, all, site, Box::new(new)));
        };
        let combined = match (&mut *duty.total as &mut dyn Any).downcast_mut::<Total<T, R>>() {
            Some(total) if total.callback == new.callback => {
                total.reducer.combine(&mut total.value, new.value)
            }
            _ => Err(DISAGREEMENT),
        };
        match combined {
            Ok(()) => duty.missing_members -= 1,
            Err(cause) => fail(pe, site, id, cause),
        }
    });
}
