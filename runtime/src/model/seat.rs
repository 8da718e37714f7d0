//! What the runtime keeps beside each chare, and the running of its methods.

use std::any::Any;
use std::cell::Cell;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::address::{All, One};
use super::chare::{Failure, Result};
use super::pe::Pe;
use crate::buffer::Scoped;
use crate::matching::{BranchId, PostId, Posting, PrivateTags, Tag};
use crate::provider::launch::Ending;
use crate::scheduler::{MethodInfo, Site};

/// Counts a chare's contributions: the n-th belongs to its collection's n-th reduction.
enum Contributions {
    Own(Cell<u64>),
    Branch(Arc<AtomicU64>),
}

/// A nodegroup's branch has one of these on each PE of its process.
pub(super) struct Seat {
    pub(super) address: One,
    pub(super) collection: Option<All>,
    pub(super) tags: PrivateTags,
    contributions: Contributions,
    /// The running method, or else the last.
    method: Cell<&'static MethodInfo>,
    /// The chare has asked to be destroyed.
    pub(super) leaving: Cell<bool>,
}

thread_local!(static RUNNING: Scoped<Seat> = const { Scoped::new() });

impl Seat {
    pub(super) fn new(
        address: One,
        collection: Option<All>,
        constructor: &'static MethodInfo,
    ) -> Self {
        Self {
            address,
            collection,
            tags: PrivateTags::own(),
            contributions: Contributions::Own(Cell::new(0)),
            method: Cell::new(constructor),
            leaving: Cell::new(false),
        }
    }

    /// Makes this one of the seats that share `contributions` and the branch's tags.
    pub(super) fn of_branch(self, contributions: Arc<AtomicU64>) -> Self {
        let id = self.address.key.collection;
        let tags =
            PrivateTags::Branch(BranchId(u64::from(id.creator.0) << 32 | u64::from(id.serial)));
        Self { tags, contributions: Contributions::Branch(contributions), ..self }
    }

    /// Calls `work` with the seat of the chare whose method is running.
    #[track_caller]
    pub(super) fn with_running<R>(work: impl FnOnce(&Self) -> R) -> R {
        Scoped::with(&RUNNING, |seat| work(seat.expect("only a constructor or an entry can post")))
    }

    /// Runs one of the user's methods. If it fails or panics, the job ends.
    #[inline]
    pub(super) fn run<T>(
        &self,
        pe: &Pe,
        method: &'static MethodInfo,
        work: impl FnOnce() -> Result<T>,
    ) -> Option<T> {
        self.method.set(method);
        match catch_unwind(AssertUnwindSafe(|| Scoped::lend(&RUNNING, self, work))) {
            Ok(Ok(value)) => {
                if let Some(code) = pe.exit.get() {
                    pe.scheduler.process().end(Ending::Exit(code));
                }
                return Some(value);
            }
            Ok(Err(Failure(cause))) => self.fail(pe, cause),
            Err(panic) => self.fail(pe, panic_cause(&*panic)),
        }
        None
    }

    /// The running method.
    pub(super) fn site(&self) -> Site {
        self.site_of(self.method.get())
    }

    #[inline]
    pub(super) fn site_of(&self, method: &'static MethodInfo) -> Site {
        Site { method, index: self.collection.map(|_| self.address.key.index) }
    }

    #[cold]
    pub(super) fn fail(&self, pe: &Pe, cause: impl Display) {
        pe.scheduler.fail_at(self.site(), cause);
    }

    pub(super) fn next_contribution(&self) -> u64 {
        match &self.contributions {
            Contributions::Own(count) => count.replace(count.get() + 1),
            Contributions::Branch(count) => count.fetch_add(1, Ordering::Relaxed),
        }
    }

    pub(super) fn post(&self, tag: Tag, posting: Posting) -> PostId {
        Pe::with(|pe| {
            let (id, met) = pe.matcher.post(&self.tags, tag, posting);
            if let Some((waiter, posting)) = met {
                let meet = move |pe: &Pe| pe.matcher.transfers.meet(waiter, posting);
                if waiter.pe == pe.scheduler.id() {
                    meet(pe);
                } else {
                    pe.run_on(waiter.pe, meet);
                }
            }
            id
        })
    }
}

pub(super) fn panic_cause(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    match text.or_else(|| panic.downcast_ref::<&str>().copied()) {
        Some(text) => format!("panicked: {text}"),
        None => "panicked".into(),
    }
}
