//! One order for an array's broadcasts, on every PE.
//!
//! An element that moves, or is inserted, can then say which broadcasts it has had with one count.
//!
//! ```text
//! sender --the broadcast, with its id-------------------> every PE
//! sender --the id--> sequencer --the id and its number--> every PE
//! ```
//!
//! One PE is the array's *sequencer*. The data does not pass through it, and the sender does not
//! wait for it. A PE delivers a broadcast when it has the data, the number, and all earlier broadcasts.
//! The sequencer numbers each sender's broadcasts in the order that they were sent.

use charmeuse_net::PeId;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::trim::Trim;

/// Names a broadcast of an array, by its sender and how many that had sent to the array before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct BroadcastId {
    pub(crate) sender: PeId,
    pub(crate) serial: u64,
}

/// Numbers the broadcasts of one array, on one PE.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Sequencer {
    next_number: u64,
    /// For each sender, how many of its broadcasts have a number.
    numbered: FxHashMap<PeId, u64>,
    /// The requests that have overtaken an earlier one from their sender.
    early: FxHashSet<BroadcastId>,
}

impl Sequencer {
    /// Takes a request for a number, and returns the numbers to tell every PE.
    pub(crate) fn on_request(&mut self, mut id: BroadcastId) -> SmallVec<[(BroadcastId, u64); 1]> {
        let (numbered, mut assigned) =
            (self.numbered.entry(id.sender).or_default(), SmallVec::new());
        if id.serial != *numbered {
            self.early.insert(id);
            return assigned;
        }
        loop {
            assigned.push((id, self.next_number));
            self.next_number += 1;
            *numbered += 1;
            id.serial = *numbered;
            if self.early.is_empty() || !self.early.remove(&id) {
                return assigned;
            }
        }
    }
}

/// The broadcasts of one array that one PE has yet to deliver. `M` is their data.
#[derive(Clone)]
pub(crate) struct DeliveryQueue<M> {
    delivered: u64,
    without_number: FxHashMap<BroadcastId, M>,
    without_data: FxHashMap<BroadcastId, u64>,
    /// The broadcasts whose data and number have both come, by their numbers.
    whole: FxHashMap<u64, (BroadcastId, M)>,
}

impl<M> Default for DeliveryQueue<M> {
    fn default() -> Self {
        let (delivered, without_number, without_data, whole) = Default::default();
        Self { delivered, without_number, without_data, whole }
    }
}

impl<M> DeliveryQueue<M> {
    /// An empty queue, whose next broadcast has the number `delivered`.
    pub(crate) fn after(delivered: u64) -> Self {
        Self { delivered, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.whole.is_empty() && self.without_number.is_empty() && self.without_data.is_empty()
    }

    /// Takes a broadcast. One that the sequencer has sent may bring its `number` along.
    pub(crate) fn on_data(&mut self, id: BroadcastId, number: Option<u64>, data: M) {
        match number.or_else(|| self.without_data.remove(&id)) {
            Some(number) => _ = self.whole.insert(number, (id, data)),
            None => _ = self.without_number.insert(id, data),
        }
    }

    pub(crate) fn on_number(&mut self, id: BroadcastId, number: u64) {
        match self.without_number.remove(&id) {
            Some(data) => _ = self.whole.insert(number, (id, data)),
            None => _ = self.without_data.insert(id, number),
        }
    }

    /// The broadcast that is next, if it is here.
    pub(crate) fn peek(&self) -> Option<&M> {
        self.whole.get(&self.delivered).map(|(_, data)| data)
    }

    /// Takes the broadcast that is next, with its number.
    pub(crate) fn pop(&mut self) -> Option<(u64, BroadcastId, M)> {
        let (id, data) = self.whole.remove(&self.delivered)?;
        self.delivered += 1;
        self.whole.trim();
        self.without_number.trim();
        self.without_data.trim();
        Some((self.delivered - 1, id, data))
    }
}

#[cfg(test)]
mod tests {
    use super::super::orderings::{Model, explore};
    use super::*;

    /// A sequencer, and one PE that receives. No PE's queue depends on another's.
    #[derive(Clone, Default)]
    struct Array {
        sequencer: Sequencer,
        queue: DeliveryQueue<char>,
        numbered: Vec<BroadcastId>,
        delivered: Vec<(BroadcastId, char)>,
    }

    #[derive(Clone)]
    enum Event {
        Request(BroadcastId),
        Data(BroadcastId, char),
        Number(BroadcastId, u64),
    }

    impl Model for Array {
        type Event = Event;

        fn apply(&mut self, event: Event, pending: &mut Vec<Event>) {
            match event {
                Event::Request(id) => {
                    for (id, number) in self.sequencer.on_request(id) {
                        self.numbered.push(id);
                        pending.push(Event::Number(id, number));
                    }
                }
                Event::Data(id, data) => self.queue.on_data(id, None, data),
                Event::Number(id, number) => self.queue.on_number(id, number),
            }
            self.delivered
                .extend(std::iter::from_fn(|| self.queue.pop()).map(|(_, id, data)| (id, data)));
        }

        fn check(&self) {
            assert!(self.delivered.iter().map(|(id, _)| id).eq(&self.numbered));
            let order = String::from_iter(self.delivered.iter().map(|(_, data)| data));
            assert!(["abx", "axb", "xab"].contains(&&*order), "{order}");
        }
    }

    #[test]
    fn a_pe_delivers_all_in_the_sequencers_order_which_keeps_each_senders() {
        let events = [(1, 0, 'a'), (1, 1, 'b'), (2, 0, 'x')].map(|(sender, serial, data)| {
            let id = BroadcastId { sender: PeId(sender), serial };
            [Event::Request(id), Event::Data(id, data)]
        });
        assert!(explore(&Array::default(), events.as_flattened()) > 10_000);
    }
}
