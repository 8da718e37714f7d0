//! Where a chare's own value lives, and who may have it.
//!
//! Whoever uses an ordinary chare takes it out, so a second user finds nothing. A nodegroup's branch
//! is behind a lock, which only its process's first PE takes for writing, and never waits for.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{ArcRwLockReadGuard, ArcRwLockWriteGuard, RawRwLock, RwLock};

use super::{Chare, Kind};
use crate::model::pe::Pe;

/// How a method has its chare.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Shared,
    Exclusive,
}

/// The chare whose entry is being called.
#[expect(missing_docs, reason = "these are the two kinds of reference")]
pub enum This<'a, C> {
    Shared(&'a C),
    Exclusive(&'a mut C),
}

impl<'a, C> This<'a, C> {
    /// For an entry that takes `&self`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn shared(self) -> &'a C {
        match self {
            Self::Shared(chare) => chare,
            Self::Exclusive(chare) => chare,
        }
    }

    /// For an entry that takes `&mut self`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn exclusive(self) -> &'a mut C {
        match self {
            Self::Shared(_) => unreachable!("an entry that changes its chare is not shared"),
            Self::Exclusive(chare) => chare,
        }
    }
}

/// A nodegroup's branch.
pub(crate) struct SharedBranch<C> {
    lock: Arc<RwLock<C>>,
    /// An exclusive entry has been put off, so shared ones should be too.
    is_wanted: Arc<AtomicBool>,
}

impl<C> SharedBranch<C> {
    pub(crate) fn new(branch: C) -> Self {
        Self { lock: Arc::new(RwLock::new(branch)), is_wanted: Arc::default() }
    }

    fn id(&self) -> LockId {
        LockId(Arc::as_ptr(&self.lock).addr())
    }

    fn take(&self, pe: &Pe, access: Access) -> Option<Taken<C>> {
        match access {
            Access::Shared if self.is_wanted.load(Relaxed) => None,
            Access::Shared => self.lock.try_read_recursive_arc().map(Taken::Read),
            Access::Exclusive if pe.writing.get().is_some() => None,
            Access::Exclusive => {
                let guard = self.lock.try_write_arc();
                self.is_wanted.store(guard.is_none(), Relaxed);
                pe.writing.set(guard.is_some().then(|| self.id()));
                guard.map(Taken::Written)
            }
        }
    }
}

impl<C> Clone for SharedBranch<C> {
    fn clone(&self) -> Self {
        Self { lock: self.lock.clone(), is_wanted: self.is_wanted.clone() }
    }
}

/// Names a branch's lock.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct LockId(usize);

pub(crate) enum Lodging<C> {
    /// Empty while the chare is in use, or being constructed.
    Own(Cell<Option<Box<C>>>),
    Branch(Box<SharedBranch<C>>),
}

/// A chare that is out of its lodging, and must be [put back](Lodging::put_back).
pub(crate) enum Taken<C> {
    Own(Box<C>),
    Read(ArcRwLockReadGuard<RawRwLock, C>),
    Written(ArcRwLockWriteGuard<RawRwLock, C>),
}

impl<C> Taken<C> {
    #[inline]
    pub(crate) fn get(&self) -> &C {
        match self {
            Self::Own(chare) => chare,
            Self::Read(chare) => chare,
            Self::Written(chare) => chare,
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn this(&mut self) -> This<'_, C> {
        match self {
            Self::Own(chare) => This::Exclusive(chare),
            Self::Read(chare) => This::Shared(chare),
            Self::Written(chare) => This::Exclusive(chare),
        }
    }
}

impl<C: Chare> Lodging<C> {
    pub(crate) fn vacant() -> Self {
        Self::Own(Cell::new(None))
    }

    /// The chare, for an entry, unless it is in use.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn take(&self, pe: &Pe, access: Access) -> Option<Taken<C>> {
        match self {
            Self::Own(chare) => chare.take().map(Taken::Own),
            Self::Branch(branch) if const { matches!(C::KIND, Kind::NodeGroup) } => {
                branch.take(pe, access)
            }
            Self::Branch(_) => unreachable!("only a nodegroup has shared branches"),
        }
    }

    /// The chare, for another's method, unless one further up this stack has it. That method cannot
    /// be put off, so it waits for a branch. No deadlock can come of it, as the one PE that writes
    /// never finds another writing.
    pub(crate) fn borrow(&self, pe: &Pe) -> Option<Taken<C>> {
        match self {
            Self::Own(chare) => chare.take().map(Taken::Own),
            Self::Branch(branch) if pe.writing.get() == Some(branch.id()) => None,
            Self::Branch(branch) => Some(Taken::Read(branch.lock.read_arc_recursive())),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn put_back(&self, pe: &Pe, taken: Taken<C>) {
        match (self, taken) {
            // The place is empty, so there is nothing to drop.
            (Self::Own(place), Taken::Own(chare)) => std::mem::forget(place.replace(Some(chare))),
            (_, Taken::Written(_)) => pe.writing.set(None),
            _ => {}
        }
    }

    /// Takes the chare for good, unless it is in use or shared.
    pub(crate) fn empty(&self) -> Option<C> {
        match self {
            Self::Own(chare) => chare.take().map(|chare| *chare),
            Self::Branch(_) => None,
        }
    }

    /// Whether an ordinary chare is in, and so not in use.
    pub(crate) fn is_idle(&self) -> bool {
        let Self::Own(place) = self else { return false };
        let chare = place.take();
        let is_in = chare.is_some();
        place.set(chare);
        is_in
    }
}
