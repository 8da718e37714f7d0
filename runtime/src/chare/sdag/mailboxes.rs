//! Messages and the `when`s that want them, which find each other in constant time.
//!
//! No demand that waits can be met from the messages that wait. So an arrival meets one at most,
//! and only one that lacked it. Equal demands queue together. Those for several messages watch one
//! key that they lack, and are looked at again only when a message comes for that.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::buffered::BufferedMessages;
use super::lists::{Link, Lists};
use super::trigger::Key;
use crate::trim::Trim;

/// The messages that a `when` with several triggers wants, all or none.
type Demand = Box<[Key]>;

/// Names a waiter until it is [cancelled](Mailboxes::cancel).
#[derive(Clone, Copy, Debug)]
pub(super) enum WaiterId {
    /// The waiter wants one message, and has the place that is kept for the first such waiter.
    Lone,
    /// The waiter wants one message, and is in a list.
    Single(Link),
    /// The waiter wants several messages at once.
    Compound(Link),
}

/// What became of a message.
pub(super) enum Put<M, W> {
    Kept,
    /// The message is all that this waiter wants.
    Wanted(W, M),
    /// The message was kept, and now this waiter can [take](Mailboxes::take) all of its demand.
    Completes(W, Demand),
}

/// One chare's messages `M` that wait for a `when`, and its waiters `W` that wait for a message.
pub(super) struct Mailboxes<M, W> {
    messages: BufferedMessages<M>,
    /// A waiter for one message, which came when there was no other such.
    lone: Option<(Key, W)>,
    singles: Lists<Key, W>,
    compounds: Lists<Demand, W>,
    /// For each compound demand, one of its waiters, under a key that it lacks.
    watchers: Lists<Key, Link>,
    watches: FxHashMap<Demand, Link>,
}

impl<M, W> Default for Mailboxes<M, W> {
    fn default() -> Self {
        let (messages, lone, singles, compounds, watchers, watches) = Default::default();
        Self { messages, lone, singles, compounds, watchers, watches }
    }
}

impl<M, W: Copy> Mailboxes<M, W> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.messages.len()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        self.messages.iter().map(|(key, _)| key)
    }

    /// All messages, with those of each trigger in the order that they came.
    pub(super) fn messages(&self) -> impl Iterator<Item = (Key, &M)> {
        self.messages.iter()
    }

    /// All waiters, with those that want the same message in the order that they would get it.
    pub(super) fn waiters(&self) -> impl Iterator<Item = (&[Key], W)> {
        let singles =
            self.lone.iter().map(|(key, waiter)| (key, *waiter)).chain(self.singles.iter());
        let singles = singles.map(|(key, waiter)| (std::slice::from_ref(key), waiter));
        let demands = self.watchers.iter().map(|(_, link)| self.compounds.key(link));
        let compounds = demands.flat_map(|demand| self.compounds.list(demand));
        singles.chain(compounds.map(|(demand, waiter)| (&**demand, waiter)))
    }

    /// The keys of `demand` that there are too few messages for, those with numbers first.
    fn lacking<'a>(&'a self, demand: &'a [Key]) -> impl Iterator<Item = Key> {
        let wanted = |key: Key| demand.iter().filter(|other| other.is_wanted_as(key)).count();
        numbered_first(demand)
            .map(|(_, key)| key)
            .filter(move |&key| self.messages.count(key) < wanted(key))
    }

    /// What a waiter still needs.
    pub(super) fn lacked_by(&self, waiter_id: WaiterId) -> impl Iterator<Item = Key> {
        self.lacking(match waiter_id {
            WaiterId::Lone => std::slice::from_ref(&self.lone.as_ref().expect("it waits").0),
            WaiterId::Single(link) => std::slice::from_ref(self.singles.key(link)),
            WaiterId::Compound(link) => self.compounds.key(link),
        })
    }

    /// The oldest message that `key` asks for.
    #[inline(always)]
    pub(super) fn take_one(&mut self, key: Key) -> Option<M> {
        self.messages.take(key)
    }

    /// The oldest messages that meet `demand`, in its order, if all are there.
    pub(super) fn take(&mut self, demand: &[Key]) -> Option<impl Iterator<Item = M> + use<M, W>> {
        if self.lacking(demand).next().is_some() {
            return None;
        }
        let mut taken: SmallVec<[_; 2]> = demand.iter().map(|_| None).collect();
        numbered_first(demand).for_each(|(place, key)| taken[place] = self.take_one(key));
        Some(taken.into_iter().flatten())
    }

    /// Queues a demand that cannot be met now.
    #[inline(always)]
    pub(super) fn wait(&mut self, demand: &[Key], waiter: W) -> WaiterId {
        if let ([key], None, true) = (demand, &self.lone, self.singles.is_empty()) {
            self.lone = Some((*key, waiter));
            return WaiterId::Lone;
        }
        self.wait_listed(demand, waiter)
    }

    #[inline(never)]
    fn wait_listed(&mut self, demand: &[Key], waiter: W) -> WaiterId {
        if let [key] = *demand {
            return WaiterId::Single(self.singles.push(key, waiter));
        }
        let link = self.compounds.push(demand.into(), waiter);
        if !self.watches.contains_key(demand) {
            self.watch(demand.into());
        }
        WaiterId::Compound(link)
    }

    #[inline]
    pub(super) fn cancel(&mut self, waiter_id: WaiterId) {
        match waiter_id {
            WaiterId::Lone => self.lone = None,
            WaiterId::Single(link) => _ = self.singles.remove(link),
            WaiterId::Compound(link) => {
                let demand = self.compounds.remove(link);
                self.watch(demand);
                self.watches.trim();
            }
        }
    }

    /// Brings a demand's watch up to date.
    fn watch(&mut self, demand: Demand) {
        if let Some(watch) = self.watches.remove(&demand) {
            self.watchers.remove(watch);
        }
        if let Some((waiter, _)) = self.compounds.first(&demand) {
            let key = self.lacking(&demand).next().expect("a waiting demand lacks something");
            self.watches.insert(demand, self.watchers.push(key, waiter));
        }
    }

    /// Takes a message in. If the result names a waiter, the caller gives it its messages and then cancels it.
    #[inline(always)]
    pub(super) fn put(&mut self, key: Key, message: M) -> Put<M, W> {
        let numbered = key.refnum.map(|_| key);
        let single = match self.lone {
            Some((wanted, waiter)) if self.singles.is_empty() => {
                key.is_wanted_as(wanted).then_some(waiter)
            }
            _ => self.first_single(key).or_else(|| self.first_single(key.any())),
        };
        if let Some(waiter) = single {
            return Put::Wanted(waiter, message);
        }
        self.messages.push(key, message);
        if self.watchers.is_empty() {
            return Put::Kept;
        }
        let completed =
            numbered.into_iter().chain([key.any()]).find_map(|key| self.look_again(key));
        completed.map_or(Put::Kept, |(waiter, demand)| Put::Completes(waiter, demand))
    }

    fn first_single(&self, wanted: Key) -> Option<W> {
        let lone = self.lone.filter(|(key, _)| *key == wanted);
        lone.map(|(_, waiter)| waiter).or_else(|| Some(self.singles.first(&wanted)?.1))
    }

    /// The first demand that watches `key` and lacks nothing now.
    fn look_again(&mut self, key: Key) -> Option<(W, Demand)> {
        for _ in 0..self.watchers.len(&key) {
            let demand = self.compounds.key(self.watchers.first(&key)?.1).clone();
            if self.lacking(&demand).next().is_none() {
                return Some((self.compounds.first(&demand)?.1, demand));
            }
            self.watch(demand);
        }
        None
    }
}

/// A demand's keys with their places, in the order that they take messages. A key that takes any message comes
/// last, lest it take one that another key names.
fn numbered_first(demand: &[Key]) -> impl Iterator<Item = (usize, Key)> {
    let keys = |numbered| {
        (0..).zip(demand.iter().copied()).filter(move |(_, key)| key.refnum.is_some() == numbered)
    };
    keys(true).chain(keys(false))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::message::Refnum;

    #[derive(Clone, Debug)]
    enum Event {
        Put(Key),
        Want(Vec<Key>),
        Cancel(usize),
    }

    fn event() -> impl Strategy<Value = Event> {
        let key = || {
            (0..2_u32, prop::option::of(0..3_i64))
                .prop_map(|(trigger, number)| Key { trigger, refnum: number.map(Refnum) })
        };
        prop_oneof![
            5 => key().prop_map(Event::Put),
            3 => prop::collection::vec(key(), 1..4).prop_map(Event::Want),
            1 => any::<usize>().prop_map(Event::Cancel),
        ]
    }

    /// The messages, each a key and the time that it came, that a search of a list gives `demand`.
    fn search(messages: &[(Key, usize)], demand: &[Key]) -> Option<Vec<usize>> {
        let mut found = vec![usize::MAX; demand.len()];
        for (place, wanted) in numbered_first(demand) {
            let fits =
                |&&(key, time): &&(Key, usize)| key.is_wanted_as(wanted) && !found.contains(&time);
            found[place] = messages.iter().find(fits)?.1;
        }
        Some(found)
    }

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn gives_the_oldest_messages_and_leaves_no_demand_that_could_be_met(
            events in prop::collection::vec(event(), 0..80),
        ) {
            let mut mail = Mailboxes::<usize, usize>::default();
            let (mut messages, mut waiting) = (Vec::new(), Vec::<(usize, Vec<Key>, WaiterId)>::new());
            for (now, event) in events.into_iter().enumerate() {
                let met = match event {
                    Event::Put(key) => {
                        messages.push((key, now));
                        let served = match mail.put(key, now) {
                            Put::Kept => None,
                            Put::Wanted(waiter, message) => Some((waiter, vec![message])),
                            Put::Completes(waiter, demand) => Some((waiter, mail.take(&demand).unwrap().collect())),
                        };
                        served.map(|(waiter, supply)| {
                            let (_, demand, link) = waiting.remove(waiting.iter().position(|it| it.0 == waiter).unwrap());
                            assert!(waiting.iter().all(|other| other.1 != demand || other.0 > waiter));
                            mail.cancel(link);
                            (demand, supply)
                        })
                    }
                    Event::Want(demand) => {
                        let supply = mail.take(&demand).map(Vec::from_iter);
                        if supply.is_none() {
                            waiting.push((now, demand.clone(), mail.wait(&demand, now)));
                        }
                        supply.map(|supply| (demand, supply))
                    }
                    Event::Cancel(_) if waiting.is_empty() => None,
                    Event::Cancel(which) => {
                        mail.cancel(waiting.remove(which % waiting.len()).2);
                        None
                    }
                };
                if let Some((demand, supply)) = met {
                    prop_assert_eq!(Some(supply.clone()), search(&messages, &demand));
                    messages.retain(|(_, time)| !supply.contains(time));
                }
                prop_assert_eq!(mail.len(), messages.len());
                prop_assert!(waiting.iter().all(|(_, demand, _)| search(&messages, demand).is_none()));
                prop_assert!(mail.watches.len() <= waiting.len());
            }
        }
    }
}
