//! Broadcasts that are kept for elements which are on their way to a PE.
//!
//! Every PE has an array's broadcasts in one order. An element that leaves after the first `b`, and
//! comes to a PE that has had `c`, lacks those between. Its old PE keeps them, and sends each as a
//! call. After a [fence](crate::model::collective::fence), an element that is being inserted gets
//! what it lacks from the PE where it is constructed.
//!
//! A replayed call names its element's checksum, so a later element of the same index ignores it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use super::arrival::Traveller;
use crate::model::call::any_call::{AnyCall, Role};
use crate::model::call::any_message::AnyMessage;
use crate::model::collective::total::Checksum;
use crate::model::letter::Letter;
use crate::model::letter::options::Options;
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::provider::PeId;
use crate::scheduler::Priority;

/// A broadcast that has been delivered on this PE.
#[derive(Clone)]
pub(crate) struct Kept {
    pub(crate) number: u64,
    pub(crate) sender: PeId,
    pub(crate) options: Options,
    pub(crate) message: AnyMessage,
}

/// The broadcasts of one array that one PE keeps.
#[derive(Default)]
pub(crate) struct Replays {
    /// How many moves and fences need the broadcasts from each number on.
    wanted: BTreeMap<u64, usize>,
    /// The numbers of the fences that have not ended.
    fences: BTreeSet<u64>,
    kept: VecDeque<Kept>,
}

impl Replays {
    pub(super) fn keep_from(&mut self, first: u64) {
        *self.wanted.entry(first).or_default() += 1;
    }

    pub(crate) fn is_keeping(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub(crate) fn keep(&mut self, broadcast: Kept) {
        self.kept.push_back(broadcast);
    }

    /// Undoes a [`keep_from`](Self::keep_from), and returns what nobody needs any more.
    fn let_go(&mut self, first: u64) -> impl Sized + use<> {
        match self.wanted.get_mut(&first) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.wanted.remove(&first),
        }
        let oldest = self.wanted.keys().next().copied().unwrap_or(u64::MAX);
        let unwanted = self.kept.partition_point(|it| it.number < oldest);
        Vec::from_iter(self.kept.drain(..unwanted))
    }

    pub(crate) fn begin_fence(&mut self, number: u64) {
        self.fences.insert(number);
        self.keep_from(number);
    }

    /// Returns the broadcasts that nobody needs any more.
    pub(crate) fn end_fence(&mut self, number: u64) -> impl Sized + use<> {
        self.fences.remove(&number);
        self.let_go(number)
    }

    fn between(&self, numbers: Range<u64>) -> impl Iterator<Item = &Kept> {
        let first = self.kept.partition_point(|it| it.number < numbers.start);
        self.kept.range(first..).take_while(move |it| it.number < numbers.end)
    }

    /// The broadcasts that follow a fence which a PE had not reached when it had `received` so many.
    pub(crate) fn behind_fence(&self, received: u64) -> impl Iterator<Item = &Kept> {
        let fence = self.fences.range(received..).next();
        fence.into_iter().flat_map(|&fence| self.between(fence..u64::MAX))
    }
}

/// Sends an element the broadcasts that it lacks of the first `count`, once this PE has had those.
pub(super) fn replay(pe: &Pe, traveller: &Traveller, count: u64) {
    let (key, checksum, had) = (traveller.key, traveller.standing.checksum(), traveller.broadcasts);
    pe.directory.collection(key.collection).broadcasts.after(pe, count, move |pe| {
        let array = pe.directory.collection(key.collection);
        let missed = Vec::from_iter(array.replays.borrow().between(had..count).cloned());
        missed.into_iter().for_each(|it| pass_on(pe, key, checksum, it.options, it.message));
        let _dropped_outside_the_borrow = array.replays.borrow_mut().let_go(had);
    });
}

/// Gives an element that has just been constructed a broadcast, ahead of any later one.
pub(crate) fn catch_up(pe: &Pe, key: Key, checksum: Checksum, Kept { options, message, .. }: Kept) {
    if options.priority != Priority::NORMAL {
        pass_on(pe, key, checksum, options, message);
    } else if !pe.scheduler.process().has_ended() {
        let call = AnyCall::with_role(key, message, Role::Replay(checksum));
        Options { is_broadcast: true, ..options }.apply(pe, || call.open(pe));
    }
}

/// Has one member's call of a broadcast find it, unless it has been destroyed.
pub(crate) fn pass_on(
    pe: &Pe,
    key: Key,
    checksum: Checksum,
    options: Options,
    message: AnyMessage,
) {
    let call = AnyCall::with_role(key, message, Role::Replay(checksum));
    call.send_with(pe, pe.scheduler.id(), Options { is_broadcast: true, ..options });
}
