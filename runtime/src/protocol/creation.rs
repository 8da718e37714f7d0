//! The order in which a PE constructs collections.
//!
//! A collection's constructor may use the local branch of any collection that its creator's PE had
//! created or constructed. So each creation names those, and a PE puts it off until it has constructed
//! them. No PE numbers all creations, and two that know nothing of each other come in any order.
//!
//! ```text
//! creator --Creation { id, after }--> every PE: construct once all of `after` are constructed
//! ```
//!
//! `after` is a [`Frontier`], which names only the latest creations, as those imply their own. Broadcasts,
//! insertions and migrations carry one too. If many PEs create at once it grows wide. The last of those PEs
//! then sends a creation of nothing, which follows them all and takes their place.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use charmeuse_net::PeId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::trim::Trim;

/// A frontier that names more creations than this is joined into one.
const WIDEST: usize = 8;

/// Names a creation, by its creator and how many that has sent with this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct CreationId {
    pub(crate) creator: PeId,
    pub(crate) number: u64,
}

/// Some creations, which stand for all that they come after too.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Frontier(Option<Arc<[CreationId]>>);

impl Frontier {
    #[inline]
    fn ids(&self) -> &[CreationId] {
        self.0.as_deref().unwrap_or_default()
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Adds the creations of `other`.
    pub(crate) fn merge(&mut self, other: &Self) {
        if !self.includes(other) {
            let mut ids = [self.ids(), other.ids()].concat();
            ids.sort_unstable_by_key(|id| (id.creator, std::cmp::Reverse(id.number)));
            ids.dedup_by_key(|id| id.creator);
            self.0 = Some(ids.into());
        }
    }

    /// Whether it names each creation of `other`, or a later one of the same PE.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        other.ids().iter().all(|id| {
            let same = self.ids().binary_search_by_key(&id.creator, |own| own.creator);
            same.is_ok_and(|at| self.ids()[at].number >= id.number)
        })
    }
}

/// The place of one collection's creation in the order.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Creation {
    pub(crate) id: CreationId,
    pub(crate) after: Frontier,
}

/// One creator's creations whose elements are not known to exist on every PE.
#[derive(Clone, Default)]
struct Incomplete {
    numbers: BTreeSet<u64>,
    /// For a creation of another PE's, the number of the last of this creator's that it comes after.
    followers: BTreeMap<CreationId, u64>,
}

impl Incomplete {
    /// The number of the last creation of `creator`, whose record this is, that `frontier` is known to come after.
    fn reach(&self, creator: PeId, frontier: &Frontier) -> Option<u64> {
        let of = |&id: &CreationId| match id.creator == creator {
            true => Some(id.number),
            false => self.followers.get(&id).copied(),
        };
        frontier.ids().iter().filter_map(of).max()
    }
}

/// The creations that one PE has sent and constructed. `T` is what waits for one.
#[derive(Clone)]
pub(crate) struct CreationOrder<T> {
    me: PeId,
    sent: u64,
    /// For each creator, how many of its creations have been constructed here.
    constructed: FxHashMap<PeId, u64>,
    /// The latest creations that this PE knows of, and the same as a frontier unless they have changed.
    latest: BTreeMap<PeId, u64>,
    frontier: Option<Frontier>,
    /// Some of the latest have yet to be constructed here.
    is_behind: bool,
    waiting: FxHashMap<CreationId, Vec<T>>,
    incomplete: BTreeMap<PeId, Incomplete>,
}

impl<T> CreationOrder<T> {
    pub(crate) fn new(me: PeId) -> Self {
        let (sent, constructed, latest, frontier, waiting, incomplete) = Default::default();
        Self { me, sent, constructed, latest, frontier, is_behind: false, waiting, incomplete }
    }

    /// The creations that come before whatever this PE sends next.
    #[inline]
    pub(crate) fn frontier(&mut self) -> Frontier {
        let ids = self.latest.iter().map(|(&creator, &number)| CreationId { creator, number });
        let new = || Frontier((ids.len() > 0).then(|| ids.collect()));
        self.frontier.get_or_insert_with(new).clone()
    }

    /// As [`frontier`](Self::frontier), for what stays on this PE. It is empty unless there is something to wait for.
    #[inline(always)]
    pub(crate) fn local_frontier(&mut self) -> Frontier {
        if self.is_behind { self.frontier() } else { Frontier::default() }
    }

    fn check_if_behind(&mut self) {
        let frontier = self.frontier();
        self.is_behind = self.missing(&frontier).is_some();
    }

    /// Begins a creation by this PE, which the caller sends to every PE.
    pub(crate) fn create(&mut self) -> Creation {
        let after = self.frontier();
        self.sent += 1;
        (self.latest, self.frontier, self.is_behind) = ([(self.me, self.sent)].into(), None, true);
        Creation { id: CreationId { creator: self.me, number: self.sent }, after }
    }

    /// Has what this PE sends from now on come after `frontier` too.
    pub(crate) fn follow(&mut self, frontier: &Frontier) {
        frontier.ids().iter().for_each(|&id| self.note(id));
        self.check_if_behind();
    }

    fn note(&mut self, CreationId { creator, number }: CreationId) {
        let latest = self.latest.entry(creator).or_default();
        (*latest, self.frontier) = (number.max(*latest), None);
    }

    #[inline]
    pub(crate) fn is_constructed(&self, id: CreationId) -> bool {
        self.constructed.get(&id.creator).unwrap_or(&0) >= &id.number
    }

    /// A creation of `frontier` that has yet to be constructed here.
    #[inline]
    pub(crate) fn missing(&self, frontier: &Frontier) -> Option<CreationId> {
        frontier.ids().iter().copied().find(|&id| !self.is_constructed(id))
    }

    /// Keeps `waiter` until a creation that is missing has been constructed.
    pub(crate) fn wait_for(&mut self, id: CreationId, waiter: T) {
        self.waiting.entry(id).or_default().push(waiter);
    }

    /// Counts a creation, none of whose predecessors is missing, as constructed. Returns what has waited for it.
    pub(crate) fn construct(&mut self, Creation { id, after }: &Creation) -> Vec<T> {
        self.constructed.insert(id.creator, id.number);
        if id.creator != self.me {
            for earlier in after.ids() {
                if self.latest.get(&earlier.creator).is_some_and(|&number| number <= earlier.number)
                {
                    self.latest.remove(&earlier.creator);
                }
            }
            self.note(*id);
        }
        for (&creator, incomplete) in self.incomplete.iter_mut().filter(|it| *it.0 != id.creator) {
            let reach = incomplete.reach(creator, after);
            incomplete.followers.extend(reach.map(|number| (*id, number)));
        }
        self.check_if_behind();
        self.waiting.trim();
        self.waiting.remove(id).unwrap_or_default()
    }

    /// Whether this PE should send a creation of nothing, to narrow every PE's frontier.
    pub(crate) fn should_join(&self) -> bool {
        self.latest.len() > WIDEST && self.latest.keys().next_back() == Some(&self.me)
    }

    /// Says that the creation which was constructed last still lacks elements on other PEs.
    pub(crate) fn set_incomplete(&mut self, id: CreationId) {
        self.incomplete.entry(id.creator).or_default().numbers.insert(id.number);
    }

    pub(crate) fn set_complete(&mut self, id: CreationId) {
        if let Some(incomplete) = self.incomplete.get_mut(&id.creator) {
            incomplete.numbers.remove(&id.number);
            if incomplete.numbers.is_empty() {
                self.incomplete.remove(&id.creator);
            }
        }
    }

    /// An incomplete creation that `frontier`, which has none missing, comes after. It is the last such of its
    /// creator's, as those mostly become complete in order.
    #[inline]
    pub(crate) fn incomplete_before(&self, frontier: &Frontier) -> Option<CreationId> {
        self.incomplete.iter().find_map(|(&creator, incomplete)| {
            let &number =
                incomplete.numbers.range(..=incomplete.reach(creator, frontier)?).next_back()?;
            Some(CreationId { creator, number })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::orderings::{Model, explore};
    use super::*;

    /// Three PEs, of which the first two create.
    #[derive(Clone)]
    struct Job {
        orders: [CreationOrder<Creation>; 3],
        constructed: [Vec<CreationId>; 3],
        /// For each creation, all that its creator had created or constructed.
        promised: FxHashMap<CreationId, Vec<CreationId>>,
    }

    #[derive(Clone)]
    enum Event {
        Create(usize),
        Arrive(usize, Creation),
    }

    impl Model for Job {
        type Event = Event;

        fn apply(&mut self, event: Event, pending: &mut Vec<Event>) {
            match event {
                Event::Create(pe) => {
                    let creation = self.orders[pe].create();
                    let created =
                        self.promised.keys().filter(|id| id.creator == creation.id.creator);
                    let earlier = created.chain(&self.constructed[pe]).copied().collect();
                    self.promised.insert(creation.id, earlier);
                    pending.extend((1..3).map(|to| Event::Arrive(to, creation.clone())));
                }
                Event::Arrive(pe, creation) => match self.orders[pe].missing(&creation.after) {
                    Some(missing) => self.orders[pe].wait_for(missing, creation),
                    None => {
                        assert!(
                            self.promised[&creation.id]
                                .iter()
                                .all(|id| self.constructed[pe].contains(id))
                        );
                        self.constructed[pe].push(creation.id);
                        for waiter in self.orders[pe].construct(&creation) {
                            self.apply(Event::Arrive(pe, waiter), pending);
                        }
                    }
                },
            }
        }

        fn check(&self) {
            assert!(self.constructed[1..].iter().all(|all| all.len() == 3));
        }
    }

    #[test]
    fn a_collection_is_constructed_after_all_that_its_creator_knew() {
        let orders = [0, 1, 2].map(|pe| CreationOrder::new(PeId(pe)));
        let job = Job { orders, constructed: Default::default(), promised: FxHashMap::default() };
        assert!(explore(&job, &[Event::Create(0), Event::Create(0), Event::Create(1)]) > 10_000);
    }

    fn construct_everywhere(orders: &mut [CreationOrder<()>], creation: &Creation) {
        orders.iter_mut().for_each(|order| _ = order.construct(creation));
    }

    #[test]
    fn one_pe_joins_the_creations_that_many_have_made_at_once() {
        let mut orders = Vec::from_iter((0..20).map(|pe| CreationOrder::new(PeId(pe))));
        for creation in Vec::from_iter(orders.iter_mut().map(CreationOrder::create)) {
            construct_everywhere(&mut orders, &creation);
        }
        assert_eq!(Vec::from_iter((0..20).filter(|&pe| orders[pe].should_join())), [19]);
        let join = orders[19].create();
        construct_everywhere(&mut orders, &join);
        assert!(orders.iter_mut().all(|order| order.frontier().ids() == [join.id]));
    }

    #[test]
    fn only_what_follows_an_incomplete_creation_waits_for_it() {
        let mut orders = [0, 1, 2].map(|pe| CreationOrder::new(PeId(pe)));
        let (bound, concurrent) = (orders[0].create(), orders[1].create());
        let unaware = orders[1].frontier();
        construct_everywhere(&mut orders, &bound);
        orders[2].set_incomplete(bound.id);
        construct_everywhere(&mut orders, &concurrent);
        let later = orders[1].create();
        construct_everywhere(&mut orders, &later);
        let aware = orders[1].frontier();
        assert_eq!(
            [&unaware, &aware].map(|it| orders[2].incomplete_before(it)),
            [None, Some(bound.id)]
        );
        orders[2].set_complete(bound.id);
        assert_eq!(orders[2].incomplete_before(&aware), None);
    }
}
