//! [`Timers`]: the program's timers on one PE.
//!
//! A timer that an array's element or a singleton has set is *owned* by that chare, and moves or is
//! saved with it. Its id is unique in the job, and stays the same wherever it goes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use charmeuse_net::{PeId, ProcessId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::callback::Callback;
use super::reply::Reply;
use crate::chare::address::ids::ChareId;
use crate::chare::address::target::JobId;
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::Directory;
use crate::chare::object::external::ExternalWork;
use crate::chare::object::traits::{Chare, Kind};
use crate::encoding::PackError;
use crate::encoding::packer::{Packer, Unpacker};
use crate::integer::next_serial;
use crate::scheduler::{PeLocal, Scheduler, TimerId, part};
use crate::trim::Trim;
use crate::world::MAIN_PE;

/// Longer delays are cut to this, which an `Instant` can always hold.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Names a timer of the program's, by the PE that has set it and how many that had set before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ProgramTimerId(PeId, u64);

/// When a timer fires: by the PE's clock and by the real one, which a simulated clock can run ahead of.
#[derive(Clone, Copy)]
struct Deadline {
    on_pe: Instant,
    real: Instant,
}

impl Deadline {
    fn after(scheduler: &Scheduler, delay: Duration) -> Self {
        let delay = delay.min(CENTURY);
        Self { on_pe: scheduler.now() + delay, real: Instant::now() + delay }
    }
}

/// An instant as nanoseconds from one that all PEs of an operating-system process share. The bytes
/// have a fixed length, so that a simulation does not depend on the real time.
#[derive(Serialize, Deserialize)]
struct SharedInstant(#[serde(with = "postcard::fixint::le")] i64);

impl SharedInstant {
    fn origin() -> Instant {
        static ORIGIN: OnceLock<Instant> = OnceLock::new();
        *ORIGIN.get_or_init(Instant::now)
    }

    fn of(instant: Instant) -> Self {
        let (after, before) = (instant - Self::origin(), Self::origin() - instant);
        Self(after.as_nanos() as i64 - before.as_nanos() as i64)
    }

    fn instant(self) -> Instant {
        let distance = Duration::from_nanos(self.0.unsigned_abs());
        if self.0 < 0 { Self::origin() - distance } else { Self::origin() + distance }
    }
}

/// A timer of the program's that has yet to fire.
struct PendingTimer {
    deadline: Deadline,
    callback: Callback<()>,
    owner: Option<ChareId>,
    task: TimerId,
}

/// A timer that has left its PE. Checkpoints hold it, so it must stay as it is.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedTimer {
    id: ProgramTimerId,
    left: Duration,
    callback: Callback<()>,
}

part! {
    /// The part of a PE that has the program's timers.
    pub(crate) struct Timers {
        uses(scheduler: Scheduler, directory: Directory);
        all: RefCell<FxHashMap<ProgramTimerId, PendingTimer>>,
        by_owner: RefCell<BTreeSet<(ChareId, ProgramTimerId)>>,
        /// How many timers this PE has set. A restart goes on from that.
        pub(crate) made: Cell<u64>,
    }
}

impl Timers {
    pub(crate) fn set(
        &self,
        owner: Option<ChareId>,
        delay: Duration,
        callback: Callback<()>,
    ) -> ProgramTimerId {
        let id = ProgramTimerId(self.scheduler.me(), next_serial(&self.made));
        self.start(id, owner, Deadline::after(&self.scheduler, delay), callback);
        id
    }

    fn start(
        &self,
        id: ProgramTimerId,
        owner: Option<ChareId>,
        deadline: Deadline,
        callback: Callback<()>,
    ) {
        let fire = move |this: &Self| {
            if let Some(PendingTimer { deadline, callback, .. }) = this.remove(id) {
                std::thread::sleep(deadline.real.saturating_duration_since(Instant::now()));
                callback.send(());
            }
        };
        let admit = ExternalWork::task(move |it| it.admit(move || Self::with(fire)));
        let task = self.scheduler.set_timer(deadline.on_pe, admit);
        self.all.borrow_mut().insert(id, PendingTimer { deadline, callback, owner, task });
        self.by_owner.borrow_mut().extend(owner.map(|owner| (owner, id)));
    }

    fn remove(&self, id: ProgramTimerId) -> Option<PendingTimer> {
        let timer = self.all.borrow_mut().remove(&id)?;
        if let Some(owner) = timer.owner {
            self.by_owner.borrow_mut().remove(&(owner, id));
        }
        Some(timer)
    }

    /// Stops a timer, and returns whether it was waiting on this PE.
    pub(crate) fn cancel(&self, id: ProgramTimerId) -> bool {
        self.remove(id).map(|timer| self.scheduler.cancel_timer(timer.task)).is_some()
    }

    fn owned_by(&self, owner: ChareId) -> Vec<ProgramTimerId> {
        let by_owner = self.by_owner.borrow();
        let later = by_owner.range((owner, ProgramTimerId(MAIN_PE, 0))..);
        later.take_while(|it| it.0 == owner).map(|it| it.1).collect()
    }

    /// The timers with these ids, in the order that they fire.
    fn saved(&self, mut ids: Vec<ProgramTimerId>) -> impl Iterator<Item = (SavedTimer, Deadline)> {
        let all = self.all.borrow();
        ids.sort_unstable_by_key(|id| all[id].task);
        ids.into_iter().map(move |id| {
            let PendingTimer { deadline, callback, .. } = all[&id];
            let left = deadline.on_pe.saturating_duration_since(self.scheduler.now());
            (SavedTimer { id, left, callback }, deadline)
        })
    }

    /// Writes the timers of a chare that is being packed.
    pub(crate) fn pack(&self, owner: ChareId, packer: &mut Packer<'_>) -> Result<(), PackError> {
        let ids = self.owned_by(owner);
        packer.put_fixed(&ids.len())?;
        self.saved(ids).try_for_each(|(timer, Deadline { on_pe, real })| {
            packer.put(&timer)?;
            let deadline = (self.scheduler.process().id, [on_pe, real].map(SharedInstant::of));
            if packer.is_described() { Ok(()) } else { packer.put_fixed(&deadline) }
        })
    }

    /// Starts the timers of a chare that is being unpacked. Where the old PE had the same clock, the
    /// time on the way counts.
    pub(crate) fn unpack(
        &self,
        owner: ChareId,
        unpacker: &mut Unpacker<'_>,
    ) -> Result<(), PackError> {
        for _ in 0..unpacker.take_fixed::<usize>()? {
            let SavedTimer { id, left, callback } = unpacker.take()?;
            let (mut deadline, process) =
                (Deadline::after(&self.scheduler, left), self.scheduler.process());
            if !unpacker.is_described() {
                let (from, instants): (ProcessId, [SharedInstant; 2]) = unpacker.take_fixed()?;
                if from == process.id || process.is_simulated() {
                    let [on_pe, real] = instants.map(SharedInstant::instant);
                    deadline = Deadline { on_pe, real };
                }
            }
            // A timer that is due stays here, or a chare that keeps moving could put it off for ever.
            let owner = (deadline.on_pe > self.scheduler.now()).then_some(owner);
            self.start(id, owner, deadline, callback);
        }
        Ok(())
    }

    /// Stops the timers of a chare that has been packed.
    pub(crate) fn discard(&self, owner: ChareId) {
        self.owned_by(owner).into_iter().for_each(|id| _ = self.cancel(id));
    }

    /// The timers that no chare here owns, for a checkpoint.
    pub(crate) fn unowned(&self) -> Vec<SavedTimer> {
        let is_unowned =
            |timer: &PendingTimer| timer.owner.and_then(|it| self.directory.get(it)).is_none();
        let ids =
            self.all.borrow().iter().filter(|(_, it)| is_unowned(it)).map(|(&id, _)| id).collect();
        self.saved(ids).map(|(timer, _)| timer).collect()
    }

    /// Starts a timer again that no chare owned when it was saved.
    pub(crate) fn restore(&self, SavedTimer { id, left, callback }: SavedTimer) {
        self.start(id, None, Deadline::after(&self.scheduler, left), callback);
    }

    pub(crate) fn change_callbacks(&self, change: impl Fn(&mut Callback<()>)) {
        self.all.borrow_mut().values_mut().for_each(|timer| change(&mut timer.callback));
    }

    pub(crate) fn trim(&self) {
        self.all.borrow_mut().trim();
    }
}

/// A timer, for [`Cx::cancel_timer`]. Dropping it leaves the timer running. The chare that has set
/// the timer can keep this in its state, and use it after a move or a restart.
///
/// [`Cx::after`] sets a timer, which fires once. For a periodic one, set it again in its callback.
///
/// # Example
///
/// ```
/// use charmeuse::{Callback, Job};
/// use std::time::Duration;
///
/// let was_in_time = Job::new().pes(1).call::<(), _>(async |cx| {
///     let deadline = cx.after(Duration::from_secs(3600), Callback::exit(1));
///     cx.sleep(Duration::from_millis(1)).await;
///     cx.cancel_timer(deadline)
/// });
/// assert_eq!(was_in_time, Ok(true));
/// ```
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timer(JobId, ProgramTimerId);

impl<C: Chare> Cx<C> {
    /// Sends `callback` once `delay` has passed and this chare's PE is between two entries. If the
    /// chare moves, the timer goes along.
    ///
    /// Quiescence does not wait for a timer, but a job that has one is not stalled.
    #[doc(alias = "CcdCallFnAfter")]
    pub fn after(&self, delay: Duration, callback: Callback<()>) -> Timer {
        // A branch never leaves its PE, so its timers are the PE's.
        let owner = (!matches!(C::KIND, Kind::Group | Kind::NodeGroup)).then_some(self.record.id);
        Timers::with(|timers| {
            Timer(JobId::of(&timers.scheduler.world), timers.set(owner, delay, callback))
        })
    }

    /// Stops a timer. False if it has fired or was cancelled before, or is on another PE.
    pub fn cancel_timer(&self, timer: Timer) -> bool {
        let Timer(job, id) = timer;
        Timers::with(|timers| job == JobId::of(&timers.scheduler.world) && timers.cancel(id))
    }

    /// As [`after`](Self::after), for a `[threaded]` entry to await.
    pub fn sleep(&self, delay: Duration) -> Reply<()> {
        let (callback, reply) = Callback::future();
        self.after(delay, callback);
        reply
    }
}
