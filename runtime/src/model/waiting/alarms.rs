//! [`Alarms`]: the program's timers on one PE.
//!
//! A timer that an array's element or a singleton has set is *owned* by that chare, and moves or is
//! saved with it. Its id is unique in the job, and stays the same wherever it goes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::model::call::callback::Callback;
use crate::model::moving::tape::{Reader, Tape};
use crate::model::pe::Pe;
use crate::model::place::address::{CollectionId, Key};
use crate::provider::{PeId, ProcessId};
use crate::scheduler::{Code, TimerId};

/// Longer delays are cut to this, which an `Instant` can always hold.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The PE that has set a timer, and how many that had set before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct AlarmId(PeId, u64);

/// When a timer fires: by the PE's clock and by the real one, which a simulated clock can run ahead of.
#[derive(Clone, Copy)]
struct Deadline {
    on_pe: Instant,
    real: Instant,
}

impl Deadline {
    fn after(pe: &Pe, delay: Duration) -> Self {
        let delay = delay.min(CENTURY);
        Self { on_pe: pe.scheduler.now() + delay, real: Instant::now() + delay }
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

struct Alarm {
    deadline: Deadline,
    callback: Callback<()>,
    owner: Option<Key>,
    task: TimerId,
}

/// A timer that has left its PE. Checkpoints hold it, so it must stay as it is.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedTimer {
    id: AlarmId,
    left: Duration,
    callback: Callback<()>,
}

#[derive(Default)]
pub(crate) struct Alarms {
    all: RefCell<FxHashMap<AlarmId, Alarm>>,
    by_owner: RefCell<BTreeSet<(CollectionId, Code, AlarmId)>>,
    /// How many timers this PE has set.
    pub(crate) made: Cell<u64>,
}

impl Alarms {
    pub(crate) fn set(
        &self,
        pe: &Pe,
        owner: Option<Key>,
        delay: Duration,
        callback: Callback<()>,
    ) -> AlarmId {
        let id = AlarmId(pe.scheduler.id(), self.made.replace(self.made.get() + 1));
        self.start(pe, id, owner, Deadline::after(pe, delay), callback);
        id
    }

    fn start(
        &self,
        pe: &Pe,
        id: AlarmId,
        owner: Option<Key>,
        deadline: Deadline,
        callback: Callback<()>,
    ) {
        let ring = move |pe: &Pe| {
            if let Some(Alarm { deadline, callback, .. }) = pe.alarms.remove(id) {
                std::thread::sleep(deadline.real.saturating_duration_since(Instant::now()));
                callback.send(());
            }
        };
        let task =
            pe.scheduler.set_timer(deadline.on_pe, Pe::task(move |pe| pe.pause.admit(pe, ring)));
        self.all.borrow_mut().insert(id, Alarm { deadline, callback, owner, task });
        self.by_owner.borrow_mut().extend(owner.map(|key| (key.collection, key.index, id)));
    }

    fn remove(&self, id: AlarmId) -> Option<Alarm> {
        let alarm = self.all.borrow_mut().remove(&id)?;
        alarm
            .owner
            .inspect(|key| _ = self.by_owner.borrow_mut().remove(&(key.collection, key.index, id)));
        Some(alarm)
    }

    /// Stops a timer, and returns whether it was waiting on this PE.
    pub(crate) fn cancel(&self, pe: &Pe, id: AlarmId) -> bool {
        self.remove(id).map(|alarm| pe.scheduler.cancel_timer(alarm.task)).is_some()
    }

    fn owned_by(&self, Key { collection, index }: Key) -> Vec<AlarmId> {
        let (by_owner, first) =
            (self.by_owner.borrow(), (collection, index, AlarmId(crate::provider::ROOT_PE, 0)));
        let owned = by_owner.range(first..).take_while(|it| (it.0, it.1) == (collection, index));
        owned.map(|&(.., id)| id).collect()
    }

    /// The timers with these ids, in the order that they fire.
    fn saved(
        &self,
        pe: &Pe,
        mut ids: Vec<AlarmId>,
    ) -> impl Iterator<Item = (SavedTimer, Deadline)> {
        let all = self.all.borrow();
        ids.sort_unstable_by_key(|id| all[id].task);
        ids.into_iter().map(move |id| {
            let Alarm { deadline, callback, .. } = all[&id];
            let left = deadline.on_pe.saturating_duration_since(pe.scheduler.now());
            (SavedTimer { id, left, callback }, deadline)
        })
    }

    /// Writes the timers of a chare that is being packed.
    pub(crate) fn pack(&self, pe: &Pe, owner: Key, tape: &mut Tape<'_>) -> Result<(), String> {
        let ids = self.owned_by(owner);
        tape.put_fixed(&ids.len())?;
        self.saved(pe, ids).try_for_each(|(timer, Deadline { on_pe, real })| {
            tape.put(&timer)?;
            let deadline = (pe.scheduler.process().id, [on_pe, real].map(SharedInstant::of));
            if tape.is_described() { Ok(()) } else { tape.put_fixed(&deadline) }
        })
    }

    /// Starts the timers of a chare that is being unpacked. Where the old PE had the same clock, the
    /// time on the way counts.
    pub(crate) fn unpack(
        &self,
        pe: &Pe,
        owner: Key,
        reader: &mut Reader<'_>,
    ) -> Result<(), String> {
        for _ in 0..reader.take_fixed::<usize>()? {
            let SavedTimer { id, left, callback } = reader.take()?;
            let (mut deadline, process) = (Deadline::after(pe, left), pe.scheduler.process());
            if !reader.is_described() {
                let (from, instants): (ProcessId, [SharedInstant; 2]) = reader.take_fixed()?;
                if from == process.id || process.is_simulated() {
                    let [on_pe, real] = instants.map(SharedInstant::instant);
                    deadline = Deadline { on_pe, real };
                }
            }
            // A timer that is due stays here, or a chare that keeps moving could put it off for ever.
            let owner = (deadline.on_pe > pe.scheduler.now()).then_some(owner);
            self.start(pe, id, owner, deadline, callback);
        }
        Ok(())
    }

    /// Stops the timers of a chare that has been packed.
    pub(crate) fn discard(&self, pe: &Pe, owner: Key) {
        self.owned_by(owner).into_iter().for_each(|id| _ = self.cancel(pe, id));
    }

    /// The timers that no chare here owns, for a checkpoint.
    pub(crate) fn unowned(&self, pe: &Pe) -> Vec<SavedTimer> {
        let is_unowned = |alarm: &Alarm| alarm.owner.and_then(|it| pe.directory.get(it)).is_none();
        let ids =
            self.all.borrow().iter().filter(|(_, it)| is_unowned(it)).map(|(&id, _)| id).collect();
        self.saved(pe, ids).map(|(timer, _)| timer).collect()
    }

    /// Starts one of those again.
    pub(crate) fn restore(&self, pe: &Pe, SavedTimer { id, left, callback }: SavedTimer) {
        self.start(pe, id, None, Deadline::after(pe, left), callback);
    }

    pub(crate) fn change_callbacks(&self, change: impl Fn(&mut Callback<()>)) {
        self.all.borrow_mut().values_mut().for_each(|alarm| change(&mut alarm.callback));
    }
}
