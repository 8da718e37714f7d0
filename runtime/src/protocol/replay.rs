//! The broadcasts that a PE keeps for elements which are on their way to a PE.
//!
//! Every PE delivers an array's broadcasts [in one order](super::broadcast). An element that leaves after
//! the first `b`, and comes to a PE that has delivered `c`, lacks those between:
//!
//! ```text
//! old PE --the element, b--> new PE, which waits until it has delivered b
//! old PE <-------c---------- new PE
//! old PE --broadcasts b..c, as calls--> the element
//! ```
//!
//! A *fence* is the place of a `done_inserting` in that order. Until it ends, every PE keeps the broadcasts
//! that follow it, for the elements whose insertion was still on its way.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use crate::trim::Trim;

/// The delivered broadcasts of one array that one PE may have to deliver again.
#[derive(Clone)]
pub(crate) struct ReplayLog<M> {
    /// How many migrations and fences need the broadcasts from each number on.
    readers: BTreeMap<u64, usize>,
    /// The numbers of the fences that have not ended.
    fences: BTreeSet<u64>,
    kept: VecDeque<(u64, M)>,
}

impl<M> Default for ReplayLog<M> {
    fn default() -> Self {
        Self { readers: BTreeMap::new(), fences: BTreeSet::new(), kept: VecDeque::new() }
    }
}

impl<M> ReplayLog<M> {
    /// Keeps the broadcasts from number `first` on, until they are [released](Self::release).
    pub(crate) fn keep_from(&mut self, first: u64) {
        *self.readers.entry(first).or_default() += 1;
    }

    /// Whether broadcasts have to be [recorded](Self::record).
    pub(crate) fn is_recording(&self) -> bool {
        !self.readers.is_empty()
    }

    /// Whether a migration or a fence may still need one of the first `count` broadcasts.
    pub(crate) fn is_read_before(&self, count: u64) -> bool {
        self.readers.range(..count).next().is_some()
    }

    pub(crate) fn record(&mut self, number: u64, broadcast: M) {
        self.kept.push_back((number, broadcast));
    }

    /// Undoes a [`keep_from`](Self::keep_from), and returns the broadcasts that nobody needs any more.
    pub(crate) fn release(&mut self, first: u64) -> Vec<(u64, M)> {
        match self.readers.get_mut(&first) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.readers.remove(&first),
        }
        let oldest = self.readers.keys().next().copied().unwrap_or(u64::MAX);
        let unwanted = self.kept.partition_point(|(number, _)| *number < oldest);
        let unwanted = self.kept.drain(..unwanted).collect();
        self.kept.trim();
        unwanted
    }

    pub(crate) fn begin_fence(&mut self, number: u64) {
        self.fences.insert(number);
        self.keep_from(number);
    }

    /// Returns the broadcasts that nobody needs any more.
    pub(crate) fn end_fence(&mut self, number: u64) -> Vec<(u64, M)> {
        self.fences.remove(&number);
        self.release(number)
    }

    pub(crate) fn between(&self, numbers: Range<u64>) -> impl Iterator<Item = &(u64, M)> {
        let first = self.kept.partition_point(|(number, _)| *number < numbers.start);
        self.kept.range(first..).take_while(move |(number, _)| *number < numbers.end)
    }

    /// The broadcasts that follow a fence which a PE had not reached when it had `delivered` so many.
    pub(crate) fn behind_fence(&self, delivered: u64) -> impl Iterator<Item = &(u64, M)> {
        let fence = self.fences.range(delivered..).next();
        fence.into_iter().flat_map(|&fence| self.between(fence..u64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::super::orderings::{Model, explore};
    use super::*;

    const BROADCASTS: u64 = 4;

    /// An element that moves from PE 0 to PE 1 while both deliver broadcasts.
    #[derive(Clone, Default)]
    struct Migration {
        log: ReplayLog<u64>,
        delivered: [u64; 2],
        is_on: [bool; 2],
        /// A step that waits for more broadcasts.
        waiting: Option<Event>,
        received: Vec<u64>,
    }

    #[derive(Clone)]
    enum Event {
        Deliver(usize),
        Leave,
        Arrive { had: u64 },
        Landed { had: u64, count: u64 },
    }

    impl Model for Migration {
        type Event = Event;

        fn apply(&mut self, event: Event, pending: &mut Vec<Event>) {
            match event {
                Event::Deliver(pe) => {
                    let number = self.delivered[pe];
                    self.delivered[pe] += 1;
                    self.received.extend(self.is_on[pe].then_some(number));
                    if pe == 0 && self.log.is_recording() {
                        self.log.record(number, number);
                    }
                    pending.extend((number + 1 < BROADCASTS).then_some(event));
                    self.waiting.take().into_iter().for_each(|step| self.apply(step, pending));
                }
                Event::Leave => {
                    self.is_on[0] = false;
                    self.log.keep_from(self.delivered[0]);
                    pending.push(Event::Arrive { had: self.delivered[0] });
                }
                Event::Arrive { had } if self.delivered[1] >= had => {
                    self.is_on[1] = true;
                    pending.push(Event::Landed { had, count: self.delivered[1] });
                }
                Event::Landed { had, count } if self.delivered[0] >= count => {
                    self.received.extend(self.log.between(had..count).map(|(_, it)| it));
                    self.log.release(had);
                }
                Event::Arrive { .. } | Event::Landed { .. } => self.waiting = Some(event),
            }
        }

        fn check(&self) {
            let mut received = self.received.clone();
            received.sort_unstable();
            assert!(received.into_iter().eq(0..BROADCASTS));
            assert!(self.log.kept.is_empty() && !self.log.is_recording());
        }
    }

    #[test]
    fn an_element_that_moves_gets_each_broadcast_once() {
        let start = Migration { is_on: [true, false], ..Migration::default() };
        assert!(explore(&start, &[Event::Deliver(0), Event::Deliver(1), Event::Leave]) > 1000);
    }

    #[test]
    fn only_an_insertion_from_before_a_fence_gets_what_follows_that() {
        let mut log = ReplayLog::default();
        log.begin_fence(3);
        log.record(4, 'a');
        assert_eq!([3, 4].map(|delivered| log.behind_fence(delivered).count()), [1, 0]);
        assert_eq!(log.end_fence(3), [(4, 'a')]);
    }
}
