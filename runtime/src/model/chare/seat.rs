//! What the runtime keeps beside each chare, and the running of its methods.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::{Failure, Kind, Result};
use crate::buffer::{Scoped, Task};
use crate::matching::{BranchId, PostId, Posting, PrivateTags, Tag};
use crate::model::collective::gathering::Enrolment;
use crate::model::collective::section::Memberships;
use crate::model::collective::total::Checksum;
use crate::model::letter::options::Options;
use crate::model::moving::Mobility;
use crate::model::pe::Pe;
use crate::model::place::address::{JobId, Key};
use crate::model::place::collection::Collection;
use crate::model::sdag::AnySdag;
use crate::model::waiting::task::TaskId;
use crate::provider::PeId;
use crate::scheduler::recorder::Role;
use crate::scheduler::{MethodInfo, Priority, Site};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Life {
    Staying,
    /// It has asked to move.
    Moving,
    /// A hook of its move is running.
    Packing,
    /// It has asked to be destroyed.
    Leaving,
    Gone,
}

/// What most chares never need.
#[derive(Default)]
pub(crate) struct Extras {
    pub(crate) sdag: OnceCell<Box<dyn AnySdag>>,
    /// Its live async entries.
    pub(crate) tasks: RefCell<FxHashSet<TaskId>>,
    /// The elements of its own array that it has inserted since its last contribution.
    pub(crate) offspring: Cell<Checksum>,
    /// The multicasts whose reductions it drops out of if it is destroyed.
    pub(crate) sections: RefCell<Memberships>,
    /// How many `[whenidle]` entries it has live.
    pub(crate) idlers: Cell<u32>,
    /// While it is [moving](Life::Moving).
    pub(crate) bound_for: Cell<PeId>,
    mobility: Cell<Mobility>,
}

/// There is one for each of a million elements, so it is kept small. A nodegroup's branch has one
/// on each PE of its process.
pub(crate) struct Seat {
    pub(crate) key: Key,
    pub(crate) collection: Option<Rc<Collection>>,
    pub(crate) tags: PrivateTags,
    /// The reduction that its next contribution belongs to.
    pub(crate) next_reduction: Cell<u64>,
    /// Stands for it in those.
    pub(crate) checksum: Checksum,
    /// The running method, or else the last.
    pub(crate) method: Cell<&'static MethodInfo>,
    pub(crate) life: Cell<Life>,
    extras: OnceCell<Box<Extras>>,
}

thread_local!(static RUNNING: Scoped<Seat> = const { Scoped::new() });

impl Seat {
    #[inline]
    pub(crate) fn new(
        key: Key,
        collection: Option<Rc<Collection>>,
        constructor: &'static MethodInfo,
    ) -> Self {
        Self {
            key,
            collection,
            tags: PrivateTags::own(),
            next_reduction: Cell::new(0),
            checksum: Checksum::default(),
            method: Cell::new(constructor),
            life: Cell::new(Life::Staying),
            extras: OnceCell::new(),
        }
    }

    #[inline]
    pub(crate) fn enrolled(self, Enrolment { first_reduction, checksum }: Enrolment) -> Self {
        Self { next_reduction: Cell::new(first_reduction), checksum, ..self }
    }

    /// Makes this one of the seats that share a branch's tags.
    pub(crate) fn of_branch(self) -> Self {
        let id = BranchId(bytemuck::cast(self.key.collection));
        Self { tags: PrivateTags::Branch(id), ..self }
    }

    #[inline]
    pub(crate) fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    #[inline]
    pub(crate) fn extras_if_any(&self) -> Option<&Extras> {
        self.extras.get().map(|extras| &**extras)
    }

    #[inline]
    pub(crate) fn member_of(&self) -> &Rc<Collection> {
        self.collection.as_ref().expect("a member has a collection")
    }

    pub(crate) fn mobility(&self) -> Mobility {
        self.extras_if_any().map(|extras| extras.mobility.get()).unwrap_or_default()
    }

    pub(crate) fn change_mobility(&self, change: impl FnOnce(&mut Mobility)) {
        let mut mobility = self.mobility();
        change(&mut mobility);
        self.extras().mobility.set(mobility);
    }

    /// Whether it goes on, here or elsewhere.
    #[inline]
    pub(crate) fn is_staying(&self) -> bool {
        !matches!(self.life.get(), Life::Leaving | Life::Gone)
    }

    #[inline]
    pub(crate) fn is_gone(&self) -> bool {
        self.life.get() == Life::Gone
    }

    /// Calls `work` with the seat of the chare whose method is running, if one is.
    #[inline]
    pub(crate) fn with_running<R>(work: impl FnOnce(Option<&Self>) -> R) -> R {
        Scoped::with(&RUNNING, work)
    }

    /// Runs one of the user's methods. If it fails or panics, the job ends.
    #[inline]
    pub(crate) fn run<T>(
        &self,
        pe: &Pe,
        method: &'static MethodInfo,
        work: impl FnOnce() -> Result<T>,
    ) -> Option<T> {
        self.run_as(pe, method, Role::Regular, work)
    }

    #[inline(always)]
    pub(crate) fn run_as<T>(
        &self,
        pe: &Pe,
        method: &'static MethodInfo,
        role: Role,
        work: impl FnOnce() -> Result<T>,
    ) -> Option<T> {
        self.method.set(method);
        if pe.times_methods {
            Self::start_timing(pe);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| Scoped::lend(&RUNNING, self, work)));
        if pe.times_methods {
            self.stop_timing(pe, method, role);
        }
        self.conclude(pe, outcome)
    }

    #[cold]
    fn start_timing(pe: &Pe) {
        if let Some(recorder) = pe.scheduler.recorder() {
            // Only the first method that a message runs has its arrow.
            recorder.begin(pe.options.replace(Options { sent: None, ..pe.options.get() }).sent);
        }
        if pe.meter.is_on() {
            pe.meter.start();
        }
    }

    #[cold]
    fn stop_timing(&self, pe: &Pe, method: &'static MethodInfo, role: Role) {
        if pe.meter.is_on() {
            pe.meter.stop(self);
        }
        pe.scheduler.recorder().inspect(|recorder| recorder.end_method(self.site_of(method), role));
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn conclude<T>(&self, pe: &Pe, outcome: std::thread::Result<Result<T>>) -> Option<T> {
        match outcome {
            Ok(Ok(value)) => {
                pe.end_if_asked();
                return Some(value);
            }
            Ok(Err(Failure(cause))) => self.fail(pe, cause),
            Err(panic) => self.fail(pe, panic_cause(&*panic)),
        }
        None
    }

    /// The running method.
    #[inline]
    pub(crate) fn site(&self) -> Site {
        self.site_of(self.method.get())
    }

    #[inline]
    pub(crate) fn site_of(&self, method: &'static MethodInfo) -> Site {
        Site { method, index: self.key.index }
    }

    #[cold]
    pub(crate) fn fail(&self, pe: &Pe, cause: impl Display) {
        pe.scheduler.fail_at(self.site(), cause);
    }

    /// Deals with `method` when the chare, which is of this `kind`, could not be taken for it.
    #[cold]
    pub(crate) fn put_off(&self, pe: &Pe, kind: Kind, method: &'static MethodInfo, retry: Task) {
        if kind == Kind::NodeGroup {
            // The PE that has the branch may need this core.
            std::thread::yield_now();
            // With a priority, a refused reader and a refused writer could wait for each other.
            Options { priority: Priority::NORMAL, ..pe.options.get() }.queue(pe, retry);
        } else {
            let cause = "the chare was borrowed by `cx.local`, and never given back";
            pe.scheduler.fail_at(self.site_of(method), cause);
        }
    }

    pub(super) fn post(&self, tag: Tag, posting: Posting) -> (JobId, PostId) {
        Pe::with(|pe| {
            let (id, met) = pe.matcher.post(&self.tags, self.site(), tag, posting);
            if let Some((waiter, posting)) = met {
                let meet = move |pe: &Pe| pe.matcher.transfers.meet(waiter, posting);
                if waiter.pe == pe.scheduler.id() {
                    meet(pe);
                } else {
                    pe.run_on(waiter.pe, meet);
                }
            }
            (pe.program.job, id)
        })
    }
}

pub(crate) fn panic_cause(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    match text.or_else(|| panic.downcast_ref::<&str>().copied()) {
        Some(text) => format!("panicked: {text}"),
        None => "panicked".into(),
    }
}
