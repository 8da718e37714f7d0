//! [`Holds`]: keeps calls in the chares that they have come to, so that a running job comes to rest and can be saved.
//!
//! A held call belongs to its chare. It moves and is saved with that, and [runs](crate::chare::call::held) in the order
//! of arrival once the hold is over. No call has to be held for a cut to be consistent, so any may be run early.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeBounds;

use charmeuse_memory::{Labelled, SourceSeed};
use rustc_hash::FxHashSet;

use super::any_message::AnyMessage;
use super::table::Entries;
use crate::chare::address::ids::ChareId;
use crate::chare::object::cx::AnyChare;
use crate::chare::object::record::{Attachment, ChareRecord, Gone};
use crate::encoding::PackError;
use crate::encoding::packer::{Packer, Unpacker};
use crate::encoding::type_hash::TypeHash;
use crate::message::{Options, Payload, Wire};
use crate::scheduler::{PeLocal, Priority, Scheduler, Subscription, part};

/// A PE ends its hold when it has been given this many calls, since a chare that is not held may never stop sending.
const MOST_HELD: usize = 1 << 22;

/// The held calls of a chare go along with it.
pub(crate) static HELD_CALLS: Attachment = Attachment {
    name: "calls",
    pin_reason: |_| None,
    stage: |_, _| 0,
    pack: |chare, packer| Holds::with(|it| it.pack(chare, packer)),
    unpack: |chare, unpacker| Holds::with(|it| it.unpack(chare, unpacker)),
    release: |chare, gone| Holds::with(|it| it.on_leave(chare, gone)),
};

/// A call that has found its chare, and whose entry has yet to run.
pub(crate) struct HeldCall {
    pub(crate) options: Options,
    pub(crate) message: AnyMessage,
}

part! {
    /// The part of a PE that has its chares' held calls.
    pub(crate) struct Holds {
        uses(scheduler: Scheduler, wire: Wire, entries: Entries);
        is_on: Cell<bool>,
        /// The types of chare whose calls are held, and how many calls have been since the hold began.
        types: RefCell<FxHashSet<TypeHash>>,
        pub(crate) count: Cell<usize>,
        queues: RefCell<BTreeMap<ChareId, VecDeque<HeldCall>>>,
        /// The calls that have to find their chares again: some data of theirs is in another process, or the chare is gone.
        pub(crate) to_reroute: RefCell<Vec<(ChareId, HeldCall)>>,
        /// Wakes whatever routes those calls again, and runs the held calls if the hold has ended by itself.
        pub(crate) changed: Subscription,
    }
}

impl Holds {
    pub(crate) fn begin(&self, types: FxHashSet<TypeHash>) {
        self.types.replace(types);
        self.count.set(0);
        self.is_on.set(true);
    }

    /// Holds no more calls. The caller then has those run that have been.
    pub(crate) fn end(&self) {
        self.is_on.set(false);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.get()
    }

    /// Whether a call for `chare` is to be held. An inline call has to run at once. A chare with a live async entry
    /// cannot be saved, and may need the call to finish that.
    #[cold]
    #[inline(never)]
    pub(super) fn applies_to(&self, chare: &dyn AnyChare) -> bool {
        let extras = chare.record().extras_if_any();
        self.types.borrow().contains(&chare.type_hash())
            && !ChareRecord::is_any_running()
            && extras.is_none_or(|it| it.async_entries.borrow().is_empty())
    }

    /// Holds a call, with the options that are in force.
    pub(super) fn keep(&self, chare: &ChareRecord, mut message: AnyMessage) {
        let options = self.wire.options.get();
        // Its data is fetched first, which lets later calls overtake it. Only broadcasts keep an order, and theirs is always here.
        if message.payloads().any(|(payload, _)| payload.is_offered()) {
            return self.reroute(chare.id, [HeldCall { options, message }]);
        }
        message.payloads().for_each(|(payload, declared)| payload.detach(declared.element));
        self.push(chare, HeldCall { options, message });
        self.count.update(|count| count + 1);
        if self.count.get() == MOST_HELD {
            self.changed.notify(&self.scheduler);
        }
    }

    /// Whether so many calls are held that the hold has to end.
    pub(crate) fn is_full(&self) -> bool {
        self.is_on() && self.count.get() >= MOST_HELD
    }

    fn push(&self, chare: &ChareRecord, call: HeldCall) {
        chare.attach(&HELD_CALLS);
        self.queues.borrow_mut().entry(chare.id).or_default().push_back(call);
    }

    fn reroute(&self, chare: ChareId, calls: impl IntoIterator<Item = HeldCall>) {
        self.to_reroute.borrow_mut().extend(calls.into_iter().map(|call| (chare, call)));
        self.changed.notify(&self.scheduler);
    }

    /// Whether any of a chare's held calls has a priority.
    pub(crate) fn has_priorities(&self, chare: ChareId) -> bool {
        let queues = self.queues.borrow();
        queues.get(&chare).into_iter().flatten().any(|it| it.options.priority != Priority::NORMAL)
    }

    /// The chares in a range of ids that have held calls.
    pub(crate) fn chares(&self, among: impl RangeBounds<ChareId>) -> Vec<ChareId> {
        self.queues.borrow().range(among).map(|(&id, _)| id).collect()
    }

    /// Holds no call during `work`.
    pub(crate) fn suspend(&self, work: impl FnOnce()) {
        let was_on = self.is_on.replace(false);
        work();
        self.is_on.set(was_on);
    }

    pub(crate) fn has_calls_for(&self, chare: ChareId) -> bool {
        self.queues.borrow().contains_key(&chare)
    }

    /// Takes a chare's oldest held call.
    pub(crate) fn pop(&self, chare: ChareId) -> Option<HeldCall> {
        let mut queues = self.queues.borrow_mut();
        let queue = queues.get_mut(&chare)?;
        let (call, is_last) = (queue.pop_front(), queue.is_empty());
        if is_last {
            queues.remove(&chare);
        }
        call
    }

    fn on_leave(&self, chare: &ChareRecord, gone: Gone) {
        let calls = self.queues.borrow_mut().remove(&chare.id);
        if let (Some(calls), Gone::Destroyed) = (calls, gone) {
            self.reroute(chare.id, calls.into_iter().filter(|it| !it.options.is_broadcast));
        }
    }
}

/// Packing the held calls of a chare. A checkpoint stores these bytes, so a change here needs a new version of its format.
impl Holds {
    fn pack(&self, chare: &ChareRecord, packer: &mut Packer<'_>) -> Result<(), PackError> {
        let mut queues = self.queues.borrow_mut();
        for HeldCall { options, message } in queues.get_mut(&chare.id).into_iter().flatten() {
            let (entry, info) = (self.entries.id_of(message.entry), message.entry.info);
            packer.put_fixed(&Some((
                entry,
                options.priority,
                options.refnum,
                options.is_broadcast,
            )))?;
            let mut put = || {
                self.entries.save_params(message, packer)?;
                let payloads = Vec::from_iter(message.payloads());
                let names = Vec::from_iter(payloads.iter().map(|(_, declared)| declared.name));
                packer.put_named(names.into_iter(), |packer, place| {
                    let (payload, declared) = &payloads[place];
                    packer.put(&Labelled(declared.element, Payload::clone(payload).into_source()))
                })
            };
            put().map_err(|error| error.within(format!("a call of `{}`", info.name)))?;
        }
        packer.put_fixed(&None::<()>)
    }

    fn unpack(&self, chare: &ChareRecord, unpacker: &mut Unpacker<'_>) -> Result<(), PackError> {
        while let Some((entry, priority, refnum, is_broadcast)) = unpacker.take_fixed()? {
            let entry = self.entries.get(entry).ok_or("a call that waits in it is of no entry")?;
            let mut take = || {
                let mut message = self.entries.load_params(entry, unpacker)?;
                let mut payloads = Vec::from_iter(message.payloads());
                let names = Vec::from_iter(payloads.iter().map(|(_, declared)| declared.name));
                unpacker.take_named(&names, |unpacker, place| {
                    let (payload, declared) = &mut payloads[place];
                    let seed = Labelled(declared.element, SourceSeed(declared.element));
                    unpacker.take_seed(seed).map(|source| **payload = source.into())
                })?;
                Ok::<_, PackError>(message)
            };
            let message =
                take().map_err(|it| it.within(format!("a call of `{}`", entry.info.name)))?;
            let options = Options { priority, refnum, is_broadcast, ..Options::default() };
            self.push(chare, HeldCall { options, message });
        }
        Ok(())
    }
}
