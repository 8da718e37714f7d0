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
use crate::message::Refnum;
use crate::trim::Trim;

/// The messages that a `when` with several triggers wants, all or none.
type Demand = SmallVec<[Key; 2]>;

/// Names a waiter until it is [cancelled](Mailboxes::cancel).
#[derive(Clone, Copy, Debug)]
pub(super) enum WaiterId {
    /// The waiter wants one message, and has the place that is kept for the first such waiter.
    Lone,
    /// The waiter wants one message, and is in a list.
    Single(Link),
    /// The waiter wants several messages at once, and has the place that is kept for the first such waiter.
    LoneCompound,
    /// The waiter wants several messages at once, and is in a list.
    Compound(Link),
}

/// What became of a message.
pub(super) enum Put<M, W> {
    Kept,
    /// The message is all that this waiter wants.
    Wanted(W, M),
    /// The message was kept, and now this waiter can [take](Mailboxes::take_present) all of its demand.
    Completes(W, Demand),
}

/// One chare's messages `M` that wait for a `when`, and its waiters `W` that wait for a message.
pub(super) struct Mailboxes<M, W> {
    messages: BufferedMessages<M>,
    /// A waiter for one message, which came when there was no other such.
    lone: Option<(Key, W)>,
    singles: Lists<Key, W>,
    /// A waiter for several messages, which came when there was no other such. It needs no watch, as each message is shown to it.
    lone_compound: Option<(Demand, W)>,
    compounds: Lists<Demand, W>,
    /// For each compound demand, one of its waiters, under a key that it lacks.
    watchers: Lists<Key, Link>,
    watches: FxHashMap<Demand, Link>,
}

impl<M, W> Default for Mailboxes<M, W> {
    fn default() -> Self {
        let (messages, lone, singles, lone_compound, compounds, watchers, watches) =
            Default::default();
        Self { messages, lone, singles, lone_compound, compounds, watchers, watches }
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
        let lone = self.lone_compound.iter().map(|(demand, waiter)| (demand, *waiter));
        singles.chain(lone.chain(compounds).map(|(demand, waiter)| (&**demand, waiter)))
    }

    /// Whether there are too few messages for one of the keys of `demand`.
    fn lacks(&self, demand: &[Key], key: Key) -> bool {
        self.messages.count(key) < demand.iter().filter(|other| other.is_wanted_as(key)).count()
    }

    /// The keys of `demand` that there are too few messages for, those with numbers first.
    fn lacking<'a>(&'a self, demand: &'a [Key]) -> impl Iterator<Item = Key> {
        numbered_first(demand).map(|(_, key)| key).filter(|&key| self.lacks(demand, key))
    }

    /// What a waiter still needs.
    pub(super) fn lacked_by(&self, waiter_id: WaiterId) -> impl Iterator<Item = Key> {
        self.lacking(match waiter_id {
            WaiterId::Lone => std::slice::from_ref(&self.lone.as_ref().expect("it waits").0),
            WaiterId::Single(link) => std::slice::from_ref(self.singles.key(link)),
            WaiterId::LoneCompound => &self.lone_compound.as_ref().expect("it waits").0,
            WaiterId::Compound(link) => self.compounds.key(link),
        })
    }

    /// Appends the oldest message that `key` asks for, and tells whether there was one.
    #[inline(always)]
    pub(super) fn take_one(&mut self, key: Key, taken: &mut Vec<M>) -> bool {
        self.messages.take(key, taken)
    }

    fn can_meet(&self, demand: &[Key]) -> bool {
        self.len() >= demand.len() && !demand.iter().any(|&key| self.lacks(demand, key))
    }

    /// Appends the oldest messages that meet `demand`, in its order, and tells whether all were there. If not, it takes none.
    #[inline]
    pub(super) fn take(&mut self, demand: &[Key], taken: &mut Vec<M>) -> bool {
        match *demand {
            [key] => self.take_one(key, taken),
            _ => self.can_meet(demand).then(|| self.take_present(demand, taken)).is_some(),
        }
    }

    /// As [`take`](Self::take), for a demand that can be met.
    pub(super) fn take_present(&mut self, demand: &[Key], taken: &mut Vec<M>) {
        let start = taken.len();
        for (place, key) in numbered_first(demand) {
            assert!(self.take_one(key, taken), "the demand can be met");
            // The numbered ones are in order among themselves, and the others go between them.
            if key.refnum.is_none() {
                taken[start + place..].rotate_right(1);
            }
        }
    }

    /// Queues a demand for one message that is not there.
    #[inline(always)]
    pub(super) fn wait_for_one(&mut self, key: Key, waiter: W) -> WaiterId {
        if self.lone.is_none() && self.singles.is_empty() {
            self.lone = Some((key, waiter));
            return WaiterId::Lone;
        }
        self.list_single(key.trigger, key.refnum, waiter)
    }

    /// Takes the key in parts, which keeps the caller's in registers.
    #[inline(never)]
    fn list_single(&mut self, trigger: u32, refnum: Option<Refnum>, waiter: W) -> WaiterId {
        WaiterId::Single(self.singles.push(Key { trigger, refnum }, waiter))
    }

    /// Queues a demand that cannot be met now.
    pub(super) fn wait(&mut self, demand: &[Key], waiter: W) -> WaiterId {
        if let [key] = *demand {
            return self.wait_for_one(key, waiter);
        }
        if self.lone_compound.is_none() && self.compounds.is_empty() {
            self.lone_compound = Some((Demand::from_slice(demand), waiter));
            return WaiterId::LoneCompound;
        }
        let link = self.compounds.push(demand.into(), waiter);
        if !self.watches.contains_key(demand) {
            self.watch(demand.into());
        }
        WaiterId::Compound(link)
    }

    #[inline(always)]
    pub(super) fn cancel(&mut self, waiter_id: WaiterId) {
        match waiter_id {
            WaiterId::Lone => self.lone = None,
            WaiterId::Single(link) => _ = self.singles.remove(link),
            WaiterId::LoneCompound => self.lone_compound = None,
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
        let single = match self.singles.is_empty() {
            true => self.lone_for(key),
            false => self.first_single(key).or_else(|| self.first_single(key.any())),
        };
        if let Some(waiter) = single {
            return Put::Wanted(waiter, message);
        }
        self.messages.push(key, || message);
        if let Some((demand, waiter)) =
            self.lone_compound.as_ref().filter(|it| self.can_meet(&it.0))
        {
            return Put::Completes(*waiter, Demand::from_slice(demand));
        }
        if self.watchers.is_empty() {
            return Put::Kept;
        }
        let completed =
            numbered.into_iter().chain([key.any()]).find_map(|key| self.look_again(key));
        completed.map_or(Put::Kept, |(waiter, demand)| Put::Completes(waiter, demand))
    }

    /// The waiter for a message, if that is the only one that wants a single message.
    #[inline(always)]
    pub(super) fn lone_for(&self, key: Key) -> Option<W> {
        let (wanted, waiter) = self.lone?;
        (key.is_wanted_as(wanted) && self.singles.is_empty()).then_some(waiter)
    }

    /// Whether it is plain that no waiter wants a message.
    #[inline(always)]
    pub(super) fn has_no_use_for(&self, key: Key) -> bool {
        let has_others =
            !self.singles.is_empty() || self.lone_compound.is_some() || !self.watchers.is_empty();
        !has_others && self.lone.is_none_or(|(wanted, _)| !key.is_wanted_as(wanted))
    }

    /// Takes in a message that no waiter [has a use for](Self::has_no_use_for).
    #[inline(always)]
    pub(super) fn keep(&mut self, key: Key, message: impl FnOnce() -> M) {
        self.messages.push(key, message);
    }

    fn first_single(&self, wanted: Key) -> Option<W> {
        let lone = self.lone.filter(|(key, _)| *key == wanted);
        lone.map(|(_, waiter)| waiter).or_else(|| Some(self.singles.first(&wanted)?.1))
    }

    /// The first demand that watches `key` and lacks nothing now.
    fn look_again(&mut self, key: Key) -> Option<(W, Demand)> {
        for _ in 0..self.watchers.len(&key) {
            let demand = self.compounds.key(self.watchers.first(&key)?.1).clone();
            if self.can_meet(&demand) {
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

    fn taken(mail: &mut Mailboxes<usize, usize>, demand: &[Key]) -> Option<Vec<usize>> {
        let mut messages = Vec::new();
        mail.take(demand, &mut messages).then_some(messages)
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
                        let (is_useless, lone) = (mail.has_no_use_for(key), mail.lone_for(key));
                        let put = mail.put(key, now);
                        prop_assert!(!is_useless || matches!(put, Put::Kept));
                        prop_assert!(lone.is_none_or(|lone| matches!(put, Put::Wanted(it, _) if it == lone)));
                        let served = match put {
                            Put::Kept => None,
                            Put::Wanted(waiter, message) => Some((waiter, vec![message])),
                            Put::Completes(waiter, demand) => Some((waiter, taken(&mut mail, &demand).unwrap())),
                        };
                        served.map(|(waiter, supply)| {
                            let (_, demand, link) = waiting.remove(waiting.iter().position(|it| it.0 == waiter).unwrap());
                            assert!(waiting.iter().all(|other| other.1 != demand || other.0 > waiter));
                            mail.cancel(link);
                            (demand, supply)
                        })
                    }
                    Event::Want(demand) => {
                        let supply = taken(&mut mail, &demand);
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
