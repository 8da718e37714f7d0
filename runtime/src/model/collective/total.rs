//! The contributions to one reduction, combined as far as a PE can.
//!
//! No `.ci` file declares a reduction's types, so only a PE that has seen a contribution can read
//! one from another process. Any other passes it on unopened.

use std::any::Any;
use std::cell::RefCell;
use std::ops::{AddAssign, SubAssign};
use std::rc::Rc;

use crossbeam_utils::CachePadded;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::reduce::{Conflict, Reducer};
use super::reduction::Notice;
use crate::buffer::{FastAny, downcast_mut};
use crate::model::call::callback::{Addressee, Callback};
use crate::model::letter::codec;
use crate::model::letter::type_hash::TypeHash;
use crate::model::letter::{Letter, wire};
use crate::model::pe::Pe;
use crate::provider::PeId;
use crate::scheduler::{Code, Site};

const DISAGREEMENT: &str =
    "contributions differ in type, reducer or callback, or in its reference number";

/// Stands for a set of members, as the sum of a hash of each.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checksum(u64);

impl Checksum {
    /// Of a member that its collection began with.
    #[inline]
    pub(crate) fn of_original(index: Code) -> Self {
        Self(index.scrambled())
    }

    /// Of the next element that `pe` inserts, which differs from an earlier one of the same index.
    pub(crate) fn of_next_insertion(pe: &Pe) -> Self {
        let serial = pe.elements_inserted.replace(pe.elements_inserted.get() + 1);
        Self(
            Code { high: Code::from(serial).scrambled(), low: pe.scheduler.id().0.into() }
                .scrambled(),
        )
    }
}

impl AddAssign for Checksum {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

impl SubAssign for Checksum {
    fn sub_assign(&mut self, other: Self) {
        self.0 = self.0.wrapping_sub(other.0);
    }
}

/// One contribution, or several.
pub(super) struct Total<T, R: Reducer<T>> {
    pub(super) value: R::Partial,
    pub(super) reducer: R,
    pub(super) callback: Callback<R::Output>,
    /// A contributor, for reports.
    pub(super) site: Site,
}

/// A total that has left its process.
#[derive(Serialize, Deserialize)]
struct Sealed {
    /// Of the [`Total`], and so of its value and reducer.
    types: TypeHash,
    callback: Addressee,
    /// A PE that can open it.
    sealer: PeId,
    value: ByteBuf,
}

type Opener = Rc<dyn Fn(&Pe, &Sealed) -> Option<Box<dyn AnyTotal>>>;

/// How to open each type of total that this PE has sealed.
#[derive(Default)]
pub(crate) struct Openers(RefCell<FxHashMap<TypeHash, Opener>>);

trait AnyTotal: FastAny + Send {
    fn absorb(&mut self, pe: &Pe, other: Box<dyn AnyTotal>);
    fn absorb_sealed(&mut self, pe: &Pe, other: &Sealed);
    fn seal(&self, pe: &Pe) -> Sealed;
    fn finish(self: Box<Self>, pe: &Pe);
    fn site(&self) -> Site;
}

#[cold]
fn fail(pe: &Pe, site: Site, cause: &str) {
    pe.scheduler.fail_at(site, format!("in a reduction, {cause}"));
}

impl<T: 'static, R: Reducer<T>> Total<T, R> {
    #[inline(always)]
    fn add(&mut self, pe: &Pe, other: Self) {
        if other.callback != self.callback {
            return fail(pe, other.site, DISAGREEMENT);
        }
        if let Err(Conflict(cause)) = self.reducer.merge(&mut self.value, other.value) {
            fail(pe, other.site, &cause);
        }
    }

    #[inline(never)]
    fn boxed(self) -> Box<dyn AnyTotal> {
        Box::new(Padded::new(self))
    }

    fn open(pe: &Pe, sealed: &Sealed, reducer: R, site: Site) -> Option<Self> {
        let value =
            (sealed.types == TypeHash::of::<Self>()).then(|| codec::from_bytes(&sealed.value));
        match value {
            Some(Ok(value)) => {
                return Some(Self { value, reducer, callback: sealed.callback.typed(), site });
            }
            Some(Err(error)) => fail(pe, site, &format!("a value cannot be read: {error}")),
            None => fail(pe, site, DISAGREEMENT),
        }
        None
    }
}

/// Totals are freed by another PE than made them, which then makes its own among that one's memory.
type Padded<T, R> = CachePadded<Total<T, R>>;

impl<T: 'static, R: Reducer<T>> AnyTotal for Padded<T, R> {
    fn absorb(&mut self, pe: &Pe, other: Box<dyn AnyTotal>) {
        let site = other.site();
        match (other as Box<dyn Any>).downcast::<Self>() {
            Ok(other) => self.add(pe, other.into_inner()),
            Err(_) => fail(pe, site, DISAGREEMENT),
        }
    }

    fn absorb_sealed(&mut self, pe: &Pe, other: &Sealed) {
        if let Some(other) = Total::open(pe, other, self.reducer, self.site) {
            self.add(pe, other);
        }
    }

    fn seal(&self, pe: &Pe) -> Sealed {
        let (types, reducer, site) = (TypeHash::of::<Total<T, R>>(), self.reducer, self.site);
        pe.openers.0.borrow_mut().entry(types).or_insert_with(|| {
            Rc::new(move |pe, sealed| Some(Total::<T, R>::open(pe, sealed, reducer, site)?.boxed()))
        });
        let value = wire::encode(&self.value).into();
        Sealed { types, callback: self.callback.addressee, sealer: pe.scheduler.id(), value }
    }

    fn finish(self: Box<Self>, pe: &Pe) {
        let Total { value, reducer, callback, site } = self.into_inner();
        match reducer.finish(value) {
            Ok(result) => callback.send(result),
            Err(Conflict(cause)) => fail(pe, site, &cause),
        }
    }

    fn site(&self) -> Site {
        self.site
    }
}

/// Any number of contributions of any type. Those that disagree end the job.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    #[serde(skip)]
    open: Option<Box<dyn AnyTotal>>,
    sealed: Vec<Sealed>,
}

impl Totals {
    pub(super) fn of<T: 'static, R: Reducer<T>>(total: Total<T, R>) -> Self {
        Self { open: Some(total.boxed()), sealed: Vec::new() }
    }

    #[inline(always)]
    pub(super) fn add<T: 'static, R: Reducer<T>>(
        &mut self,
        pe: &Pe,
        site: Site,
        new: impl FnOnce() -> Total<T, R>,
    ) {
        let Some(open) = &mut self.open else { return self.open = Some(new().boxed()) };
        match downcast_mut::<Padded<T, R>>(&mut **open) {
            Some(total) => total.add(pe, new()),
            None => fail(pe, site, DISAGREEMENT),
        }
    }

    pub(super) fn merge(&mut self, pe: &Pe, other: Self) {
        self.sealed.extend(other.sealed);
        match (&mut self.open, other.open) {
            (Some(open), Some(more)) => open.absorb(pe, more),
            (open @ None, more) => *open = more,
            (Some(_), None) => {}
        }
    }

    fn open_sealed(&mut self, pe: &Pe) {
        if let (None, Some(last)) = (&self.open, self.sealed.last())
            && let Some(opener) = { pe.openers.0.borrow().get(&last.types).cloned() }
        {
            self.open = self.sealed.pop().and_then(|last| opener(pe, &last));
        }
        if let Some(open) = &mut self.open {
            self.sealed.drain(..).for_each(|sealed| open.absorb_sealed(pe, &sealed));
        }
    }

    /// Makes this ready to be sent to `to`.
    pub(super) fn pack_for(&mut self, pe: &Pe, to: PeId) {
        self.open_sealed(pe);
        if !pe.scheduler.moves_to(to) {
            self.sealed.extend(self.open.take().map(|total| total.seal(pe)));
        }
    }

    /// Sends the result of a complete reduction to its callback.
    pub(super) fn finish(mut self, pe: &Pe) {
        self.open_sealed(pe);
        // After a failure the total lacks what could not be added.
        if pe.scheduler.process().has_ended() {
            return;
        }
        match (self.open.take(), self.sealed.last().map(|last| last.sealer)) {
            (Some(total), _) => total.finish(pe),
            (None, Some(sealer)) if sealer == pe.scheduler.id() => {
                pe.scheduler.fail("a reduction came whose type no contribution here has had");
            }
            (None, Some(sealer)) => Notice::Finish(self).send(pe, sealer),
            (None, None) => {}
        }
    }
}
