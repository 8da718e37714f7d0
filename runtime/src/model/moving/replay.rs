//! The broadcasts that pass a moving element by.
//!
//! Every PE has an array's broadcasts in one order. An element that leaves after the first `b`, and comes
//! to a PE that has had `c`, lacks those between. Its old PE keeps them, and sends each as a call.

use std::collections::{BTreeMap, VecDeque};

use super::arrival::Traveller;
use crate::model::call::any_call::AnyCall;
use crate::model::call::any_message::AnyMessage;
use crate::model::letter::Letter;
use crate::model::letter::options::Options;
use crate::model::pe::Pe;
use crate::model::place::address::Key;

#[derive(Default)]
pub(crate) struct Replays {
    /// How many elements on their way have had each number of broadcasts.
    wanted: BTreeMap<u64, usize>,
    kept: VecDeque<(u64, Options, AnyMessage)>,
}

impl Replays {
    pub(super) fn keep_from(&mut self, first: u64) {
        *self.wanted.entry(first).or_default() += 1;
    }

    pub(crate) fn is_keeping(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub(crate) fn keep(&mut self, number: u64, options: Options, message: AnyMessage) {
        self.kept.push_back((number, options, message));
    }

    /// Undoes a [`keep_from`](Self::keep_from), and returns what nobody needs any more.
    fn let_go(&mut self, first: u64) -> impl Sized + use<> {
        match self.wanted.get_mut(&first) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.wanted.remove(&first),
        }
        let oldest = self.wanted.keys().next().copied().unwrap_or(u64::MAX);
        let unwanted = self.kept.partition_point(|(number, ..)| *number < oldest);
        Vec::from_iter(self.kept.drain(..unwanted))
    }
}

/// Sends an element the broadcasts that it lacks of the first `count`, once this PE has had those.
pub(super) fn replay(pe: &Pe, &Traveller { key, broadcasts, .. }: &Traveller, count: u64) {
    pe.directory.collection(key.collection).broadcasts.after(pe, count, move |pe| {
        let array = pe.directory.collection(key.collection);
        let replays = array.replays.borrow();
        let missed =
            replays.kept.iter().filter(|(number, ..)| (broadcasts..count).contains(number));
        let missed =
            Vec::from_iter(missed.map(|(_, options, message)| (*options, message.clone())));
        drop(replays);
        missed.into_iter().for_each(|(options, message)| pass_on(pe, key, options, message));
        let _dropped_outside_the_borrow = array.replays.borrow_mut().let_go(broadcasts);
    });
}

/// Has one member's call of a broadcast find it, unless it has been destroyed.
pub(crate) fn pass_on(pe: &Pe, key: Key, options: Options, message: AnyMessage) {
    let options = Options { is_broadcast: true, ..options };
    AnyCall { key, message }.send_with(pe, pe.scheduler.id(), options);
}
