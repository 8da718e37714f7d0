//! [`ChareRecord`]: what the runtime keeps beside each chare.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use charmeuse_memory::{FastAny, Scoped, Task};
use charmeuse_net::PeId;
use rustc_hash::FxHashSet;

use super::collection::Collection;
use super::population::BalancingState;
use super::section_handle::Memberships;
use crate::chare::address::ids::ChareId;
use crate::encoding::PackError;
use crate::encoding::packer::{Packer, Unpacker};
use crate::matching::{BranchId, PrivateTags};
use crate::message::Refnum;
use crate::protocol::reduction::Checksum;
use crate::scheduler::{MethodInfo, Site};

/// Where a chare is in its life. The functions run once the method that has asked for the change has returned.
pub(crate) enum Life {
    Active,
    /// The chare has asked to move.
    Migrating(fn(&ChareRecord)),
    /// A hook of its migration is running.
    InHook,
    /// The chare has asked to be destroyed.
    Destroying(fn(&ChareRecord)),
    /// The chare has been destroyed, or has left this PE.
    Gone,
}

/// Names a live async entry on its PE.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct AsyncEntryId(pub(crate) u64);

/// A `when` that waits in a chare's SDAG, or a message that waits for one, for a stall report.
pub(crate) struct SdagWait {
    pub(crate) trigger: &'static MethodInfo,
    pub(crate) refnum: Option<Refnum>,
    pub(crate) waiter: SdagWaiter,
}

/// What waits in an [`SdagWait`].
pub(crate) enum SdagWaiter {
    /// A message, with the first SDAG entry that has a `when` for it.
    Message { taker: Option<&'static MethodInfo> },
    /// A `when` that an async entry awaits.
    Async(Site),
    /// A `when` of an SDAG entry.
    Script(SdagPosition),
}

/// Where an SDAG entry waits.
#[derive(Clone)]
pub(crate) struct SdagPosition {
    pub(crate) entry: &'static MethodInfo,
    /// The file and line of the `when`, and its step in the script.
    pub(crate) declared: &'static str,
    pub(crate) step: u32,
    /// The loops around the `when` that count in integers, outermost first.
    pub(crate) loops: Vec<LoopVariable>,
    /// The turn of the innermost `forall` around the `when`.
    pub(crate) turn: Option<ForallTurn>,
}

/// The counter of a `for` or a `while` in SDAG, as a stall report shows it.
#[derive(Clone)]
pub(crate) struct LoopVariable {
    pub(crate) name: &'static str,
    /// The first step of its loop.
    pub(crate) step: u32,
    pub(crate) descends: bool,
    pub(crate) value: i64,
}

/// One turn of a `forall` that has not ended.
#[derive(Clone, Copy)]
pub(crate) struct ForallTurn {
    /// The name and the value of the index.
    pub(crate) name: &'static str,
    pub(crate) index: Option<i64>,
    /// How many turns have not ended, and how many there were. A move loses the latter.
    pub(crate) left: usize,
    pub(crate) all: Option<usize>,
}

/// The SDAG entries that have started in one chare.
#[derive(Default)]
pub(crate) struct SdagHistory {
    pub(crate) started: Vec<&'static MethodInfo>,
    /// Others may have run too, such as before the chare moved.
    pub(crate) has_gaps: bool,
}

/// The SDAG state of a chare of any type. The record only stores it.
pub(crate) trait AnySdag: FastAny {
    fn visit(&self, record: &ChareRecord, visit: &mut dyn FnMut(SdagWait));

    fn history(&self) -> SdagHistory;

    /// Drops the state of a destroyed chare. A message in it would be lost, so that ends the job.
    fn retire(&self, record: &ChareRecord);
}

/// A kind of state that a service keeps for a chare, such as the ends of its channels, and that moves or is saved with it.
///
/// The chare's own value may have handles to that state. They are serialised before [`pack`](Self::pack) is called, and
/// deserialised before [`unpack`](Self::unpack) is, and they [can ask](ChareRecord::with_in_serde) whose value that is.
pub(crate) struct Attachment {
    /// Names the kind in a checkpoint.
    pub(crate) name: &'static str,
    /// Why the chare cannot move or be saved now, as in "it has a channel open".
    pub(crate) pin_reason: fn(&ChareRecord) -> Option<&'static str>,
    /// Begins to fetch the payloads that are still in other processes. For each batch of them it makes a task with the given
    /// function, and queues that when the batch is here. It returns the number of batches.
    pub(crate) stage: fn(&ChareRecord, &dyn Fn() -> Task) -> usize,
    pub(crate) pack: fn(&ChareRecord, &mut Packer<'_>) -> Result<(), PackError>,
    pub(crate) unpack: fn(&ChareRecord, &mut Unpacker<'_>) -> Result<(), PackError>,
    /// Frees the state when the chare is gone from this PE.
    pub(crate) release: fn(&ChareRecord, Gone),
}

/// Why a chare is no longer on its PE.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Gone {
    Destroyed,
    Moved,
}

/// The state that most chares never need.
#[derive(Default)]
pub(crate) struct Extras {
    pub(crate) sdag: OnceCell<Box<dyn AnySdag>>,
    pub(crate) async_entries: RefCell<FxHashSet<AsyncEntryId>>,
    /// The elements of its own array that it has inserted since its last contribution.
    pub(crate) offspring: Cell<Checksum>,
    /// The multicasts whose reductions it drops out of if it is destroyed.
    pub(crate) sections: RefCell<Memberships>,
    /// How many `[whenidle]` entries it has live.
    pub(crate) idle_entries: Cell<u32>,
    /// The PE that it has asked to move to.
    pub(crate) destination: Cell<PeId>,
    balancing: Cell<BalancingState>,
    attachments: RefCell<Vec<&'static Attachment>>,
}

/// The runtime's record of one chare. A nodegroup's branch has one on each PE of its process.
///
/// There is one for each of a million elements, so it is kept small.
pub(crate) struct ChareRecord {
    pub(crate) id: ChareId,
    pub(crate) collection: Option<Rc<Collection>>,
    pub(crate) tags: PrivateTags,
    /// The reduction that its next contribution belongs to.
    pub(crate) next_reduction: Cell<u64>,
    /// Stands for it in reductions, and tells it from an earlier or later element of its index.
    pub(crate) checksum: Checksum,
    /// The running method, or else the last.
    pub(crate) method: Cell<&'static MethodInfo>,
    pub(crate) life: Cell<&'static Life>,
    extras: OnceCell<Box<Extras>>,
}

thread_local! {
    static RUNNING: Scoped<ChareRecord> = const { Scoped::new() };
    static IN_SERDE: Scoped<ChareRecord> = const { Scoped::new() };
}

impl ChareRecord {
    #[inline]
    pub(crate) fn new(
        id: ChareId,
        collection: Option<Rc<Collection>>,
        constructor: &'static MethodInfo,
    ) -> Self {
        Self {
            id,
            collection,
            tags: PrivateTags::own(),
            next_reduction: Cell::new(0),
            checksum: Checksum::default(),
            method: Cell::new(constructor),
            life: Cell::new(&Life::Active),
            extras: OnceCell::new(),
        }
    }

    /// Makes this one of the records that share a nodegroup branch's tags.
    pub(crate) fn of_branch(self) -> Self {
        Self { tags: PrivateTags::Branch(BranchId(bytemuck::cast(self.id.collection))), ..self }
    }

    #[inline]
    pub(crate) fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    #[inline]
    pub(crate) fn extras_if_any(&self) -> Option<&Extras> {
        self.extras.get().map(|extras| &**extras)
    }

    /// The chare's SDAG state, which is allocated at its first use.
    pub(crate) fn sdag(&self) -> Option<&dyn AnySdag> {
        self.extras_if_any()?.sdag.get().map(|sdag| &**sdag)
    }

    /// The collection of a chare that is known to be a member of one.
    #[inline]
    pub(crate) fn member_of(&self) -> &Rc<Collection> {
        self.collection.as_ref().expect("a member has a collection")
    }

    pub(crate) fn balancing(&self) -> BalancingState {
        self.extras_if_any().map(|extras| extras.balancing.get()).unwrap_or_default()
    }

    pub(crate) fn update_balancing(&self, change: impl FnOnce(&mut BalancingState)) {
        let mut state = self.balancing();
        change(&mut state);
        self.extras().balancing.set(state);
    }

    /// Notes that a service has state of this kind for the chare.
    pub(crate) fn attach(&self, kind: &'static Attachment) {
        let mut all = self.extras().attachments.borrow_mut();
        if !all.iter().any(|&it| std::ptr::eq(it, kind)) {
            all.push(kind);
        }
    }

    pub(crate) fn attachments(&self) -> Vec<&'static Attachment> {
        self.extras_if_any().map(|extras| extras.attachments.borrow().clone()).unwrap_or_default()
    }

    /// Frees what services have kept for a chare that is destroyed or has moved.
    pub(crate) fn release_attachments(&self, gone: Gone) {
        let all = self.extras_if_any().map(|extras| extras.attachments.take());
        all.into_iter().flatten().for_each(|kind| (kind.release)(self, gone));
    }

    /// Makes this the chare whose value is being serialised or deserialised, during `work`.
    pub(crate) fn as_in_serde<R>(&self, work: impl FnOnce() -> R) -> R {
        Scoped::lend(&IN_SERDE, self, work)
    }

    /// Calls `work` with the record of the chare whose value is being serialised or deserialised, if one's is.
    pub(crate) fn with_in_serde<R>(work: impl FnOnce(Option<&Self>) -> R) -> R {
        Scoped::with(&IN_SERDE, work)
    }

    /// Whether it goes on, here or elsewhere.
    #[inline]
    pub(crate) fn is_alive(&self) -> bool {
        !matches!(self.life.get(), Life::Destroying(_) | Life::Gone)
    }

    #[inline]
    pub(crate) fn is_gone(&self) -> bool {
        matches!(self.life.get(), Life::Gone)
    }

    /// Makes this the running chare during `work`.
    #[inline(always)]
    pub(super) fn as_running<R>(&self, work: impl FnOnce() -> R) -> R {
        Scoped::lend(&RUNNING, self, work)
    }

    /// Calls `work` with the record of the chare whose method is running, if one is.
    #[inline]
    pub(crate) fn with_running<R>(work: impl FnOnce(Option<&Self>) -> R) -> R {
        Scoped::with(&RUNNING, work)
    }

    /// The address of the word in which this thread has the running chare's record, or null.
    pub(crate) fn address_of_running() -> usize {
        const { assert!(size_of::<Scoped<Self>>() == size_of::<usize>()) };
        RUNNING.with(|running| std::ptr::from_ref(running).expose_provenance())
    }

    /// Whether any chare's method is running.
    #[inline]
    pub(crate) fn is_any_running() -> bool {
        Self::with_running(|record| record.is_some())
    }

    /// The chare with its running method.
    #[inline]
    pub(crate) fn site(&self) -> Site {
        self.site_of(self.method.get())
    }

    #[inline]
    pub(crate) fn site_of(&self, method: &'static MethodInfo) -> Site {
        Site { method, index: self.id.index }
    }
}
