//! Messages and the `when`s that want them, which find each other in constant time.
//!
//! No demand that waits can be met from the messages that wait. So an arrival meets one at most,
//! and only one that lacked it. Equal demands queue together. Those for several messages watch one
//! key that they lack, and are looked at again only when a message comes for that.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use slab::Slab;
use smallvec::{SmallVec, smallvec};

use super::lists::{Link, Lists};
use crate::model::letter::options::Refnum;

/// What a message is, or what is wanted. To want no reference number is to take any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Key {
    pub(super) trigger: u32,
    pub(super) refnum: Option<Refnum>,
}

impl Key {
    /// The keys that a message can be wanted under, the more particular first.
    #[inline]
    fn wanted_as(self) -> impl Iterator<Item = Self> {
        self.refnum.map(|_| self).into_iter().chain([Self { refnum: None, ..self }])
    }
}

/// The messages that one `when` wants, all or none.
pub(super) type Demand = SmallVec<[Key; 1]>;
pub(super) type Supply<M> = SmallVec<[M; 1]>;

#[derive(Serialize, Deserialize)]
struct Stored<M> {
    key: Key,
    message: M,
    links: SmallVec<[Link; 2]>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Mailboxes<M, W> {
    messages: Slab<Stored<M>>,
    supplies: Lists<Key, usize>,
    waiters: Lists<Demand, W>,
    /// For each demand of several messages, one of its waiters, under a key that it lacks.
    watchers: Lists<Key, Link>,
    watches: FxHashMap<Demand, Link>,
}

impl<M, W> Default for Mailboxes<M, W> {
    fn default() -> Self {
        let (messages, supplies, waiters, watchers, watches) = Default::default();
        Self { messages, supplies, waiters, watchers, watches }
    }
}

impl<M, W: Copy> Mailboxes<M, W> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.messages.len()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        self.messages.iter().map(|(_, stored)| stored.key)
    }

    /// The keys of `demand` that there are too few messages for, those with numbers first.
    fn lacking<'a>(&'a self, demand: &'a [Key]) -> impl Iterator<Item = Key> {
        let wanted =
            |key: Key| demand.iter().filter(|other| other.wanted_as().any(|it| it == key)).count();
        numbered_first(demand)
            .map(|(_, key)| key)
            .filter(move |&key| self.supplies.len(&key) < wanted(key))
    }

    /// What the waiter at `link` still needs.
    pub(super) fn lacked_by(&self, link: Link) -> impl Iterator<Item = Key> {
        self.lacking(self.waiters.key(link))
    }

    #[inline]
    fn pop(&mut self, key: Key) -> Option<M> {
        let stored = self.messages.remove(self.supplies.first(&key)?.1);
        stored.links.into_iter().for_each(|link| _ = self.supplies.remove(link));
        Some(stored.message)
    }

    /// The oldest messages that meet `demand`, in its order, if all are there.
    #[inline]
    pub(super) fn take(&mut self, demand: &[Key]) -> Option<Supply<M>> {
        if let [key] = *demand {
            return self.pop(key).map(|message| [message].into());
        }
        if self.lacking(demand).next().is_some() {
            return None;
        }
        let mut taken: Vec<_> =
            numbered_first(demand).map(|(place, key)| (place, self.pop(key))).collect();
        taken.sort_by_key(|(place, _)| *place);
        taken.into_iter().map(|(_, message)| message).collect()
    }

    /// Queues a demand that [`take`](Self::take) has refused, until it is [cancelled](Self::cancel).
    #[inline]
    pub(super) fn wait(&mut self, demand: Demand, waiter: W) -> Link {
        let is_compound = demand.len() > 1;
        let link = self.waiters.push(demand, waiter);
        if is_compound && !self.watches.contains_key(self.waiters.key(link)) {
            self.watch(self.waiters.key(link).clone());
        }
        link
    }

    #[inline]
    pub(super) fn cancel(&mut self, link: Link) {
        let demand = self.waiters.remove(link);
        if demand.len() > 1 {
            self.watch(demand);
        }
    }

    /// Brings a demand's watch up to date.
    fn watch(&mut self, demand: Demand) {
        self.watches.remove(&demand).into_iter().for_each(|watch| _ = self.watchers.remove(watch));
        if let Some((waiter, _)) = self.waiters.first(&demand) {
            let key = self.lacking(&demand).next().expect("a waiting demand lacks something");
            self.watches.insert(demand, self.watchers.push(key, waiter));
        }
    }

    /// Keeps `message`, unless it completes a demand. The caller then cancels that waiter.
    #[inline]
    pub(super) fn put(&mut self, key: Key, message: M) -> Option<(W, Supply<M>)> {
        if let Some((_, waiter)) =
            key.wanted_as().find_map(|key| self.waiters.first(&smallvec![key]))
        {
            return Some((waiter, [message].into()));
        }
        let place = self.messages.vacant_key();
        let links = key.wanted_as().map(|key| self.supplies.push(key, place)).collect();
        self.messages.insert(Stored { key, message, links });
        if self.watchers.is_empty() { None } else { self.serve_watchers(key) }
    }

    fn serve_watchers(&mut self, arrival: Key) -> Option<(W, Supply<M>)> {
        for key in arrival.wanted_as() {
            for _ in 0..self.watchers.len(&key) {
                let demand = self.waiters.key(self.watchers.first(&key)?.1).clone();
                match self.take(&demand) {
                    Some(messages) => return Some((self.waiters.first(&demand)?.1, messages)),
                    None => self.watch(demand),
                }
            }
        }
        None
    }
}

/// With their places. A key that takes any message must not take one that another key names.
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
            let fits = |&&(key, time): &&(Key, usize)| {
                key.wanted_as().any(|it| it == wanted) && !found.contains(&time)
            };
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
            let (mut messages, mut waiting) = (Vec::new(), Vec::<(usize, Vec<Key>, Link)>::new());
            for (now, event) in events.into_iter().enumerate() {
                let met = match event {
                    Event::Put(key) => {
                        messages.push((key, now));
                        mail.put(key, now).map(|(waiter, supply)| {
                            let (_, demand, link) = waiting.remove(waiting.iter().position(|it| it.0 == waiter).unwrap());
                            assert!(waiting.iter().all(|other| other.1 != demand || other.0 > waiter));
                            mail.cancel(link);
                            (demand, supply)
                        })
                    }
                    Event::Want(demand) => {
                        let supply = mail.take(&demand);
                        if supply.is_none() {
                            waiting.push((now, demand.clone(), mail.wait(demand[..].into(), now)));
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
                    prop_assert_eq!(Some(supply.to_vec()), search(&messages, &demand));
                    messages.retain(|(_, time)| !supply.contains(time));
                }
                prop_assert_eq!(mail.len(), messages.len());
                prop_assert!(waiting.iter().all(|(_, demand, _)| search(&messages, demand).is_none()));
                prop_assert!(mail.watches.len() <= waiting.len());
            }
        }
    }
}
