//! Where a chare's own value lives, and who may have it.
//!
//! Whoever uses an ordinary chare takes it out, so a second user finds nothing. A nodegroup's branch
//! is behind a lock, which only its process's first PE takes for writing, and never waits for.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{ArcRwLockReadGuard, ArcRwLockWriteGuard, RawRwLock, RwLock};

use super::traits::{Chare, Kind};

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

/// A nodegroup's branch, which the PEs of its process share.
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

    fn take(&self, access: Access) -> Option<ChareGuard<C>> {
        match access {
            Access::Shared if self.is_wanted.load(Relaxed) => None,
            Access::Shared => self.lock.try_read_recursive_arc().map(ChareGuard::Read),
            Access::Exclusive if WRITING.get().is_some() => None,
            Access::Exclusive => {
                let guard = self.lock.try_write_arc();
                self.is_wanted.store(guard.is_none(), Relaxed);
                WRITING.set(guard.is_some().then(|| self.id()));
                guard.map(ChareGuard::Written)
            }
        }
    }
}

impl<C> Clone for SharedBranch<C> {
    fn clone(&self) -> Self {
        Self { lock: self.lock.clone(), is_wanted: self.is_wanted.clone() }
    }
}

thread_local! {
    /// The branch that an entry on this thread has exclusively.
    static WRITING: Cell<Option<LockId>> = const { Cell::new(None) };
}

/// Names a branch's lock.
#[derive(Clone, Copy, PartialEq)]
struct LockId(usize);

/// Holds a chare's own value between its methods.
pub(crate) enum ChareCell<C> {
    /// The place is empty while the chare is in use, or being constructed.
    Own(Cell<Option<Box<C>>>),
    Branch(Box<SharedBranch<C>>),
}

/// A chare that is out of its cell, and must be [put back](ChareCell::put_back).
pub(crate) enum ChareGuard<C> {
    Own(Box<C>),
    Read(ArcRwLockReadGuard<RawRwLock, C>),
    Written(ArcRwLockWriteGuard<RawRwLock, C>),
}

impl<C> ChareGuard<C> {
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

impl<C: Chare> ChareCell<C> {
    pub(crate) fn vacant() -> Self {
        Self::Own(Cell::new(None))
    }

    /// The chare, for an entry, unless it is in use.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn take(&self, access: Access) -> Option<ChareGuard<C>> {
        match self {
            Self::Own(chare) => chare.take().map(ChareGuard::Own),
            Self::Branch(branch) if const { matches!(C::KIND, Kind::NodeGroup) } => {
                branch.take(access)
            }
            Self::Branch(_) => unreachable!("only a nodegroup has shared branches"),
        }
    }

    /// The chare, for another's method, unless one further up this stack has it. That method cannot
    /// be put off, so it waits for a branch. No deadlock can come of it, as the one PE that writes
    /// never finds another writing.
    pub(crate) fn borrow(&self) -> Option<ChareGuard<C>> {
        match self {
            Self::Own(chare) => chare.take().map(ChareGuard::Own),
            Self::Branch(branch) if WRITING.get() == Some(branch.id()) => None,
            Self::Branch(branch) => Some(ChareGuard::Read(branch.lock.read_arc_recursive())),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn put_back(&self, taken: ChareGuard<C>) {
        match (self, taken) {
            // The place is empty, so there is nothing to drop.
            (Self::Own(place), ChareGuard::Own(chare)) => {
                std::mem::forget(place.replace(Some(chare)))
            }
            (_, ChareGuard::Written(_)) => WRITING.set(None),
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
