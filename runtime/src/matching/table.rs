//! [`MatchTable`]: posts and matches, queued by key until they pair off. Posted parameters, channels and ranks all meet
//! their buffers in one.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use super::backlog::Backlog;
use super::numbered::{self, NumberedMap};

/// The n-th post on a key meets the n-th match on it. Only keys on which something waits take room.
///
/// `I` names a post that is cancelled.
pub(crate) struct MatchTable<K, P, M, I = ()> {
    /// No key is in both.
    posts: Queues<K, P, I>,
    matches: Queues<K, M>,
}

impl<K, P, M, I> Default for MatchTable<K, P, M, I> {
    fn default() -> Self {
        Self { posts: Queues::default(), matches: Queues::default() }
    }
}

impl<K: Copy + Eq + Hash, P, M, I: Copy + Ord> MatchTable<K, P, M, I> {
    #[inline]
    pub(super) fn add_post(&mut self, key: K, post: P) -> Option<(P, M)> {
        if let Some(waiting) = self.matches.take(key) {
            return Some((post, waiting));
        }
        self.posts.push(key, post);
        None
    }

    #[inline]
    pub(super) fn add_match(&mut self, key: K, waiter: M) -> Option<(P, M)> {
        if let Some(waiting) = self.posts.take(key) {
            return Some((waiting, waiter));
        }
        self.matches.push(key, waiter);
        None
    }

    /// Removes the oldest post on `key`.
    #[inline]
    pub(super) fn take_post(&mut self, key: K) -> Option<P> {
        self.posts.take(key)
    }

    /// Removes the oldest match on `key`.
    pub(super) fn take_match(&mut self, key: K) -> Option<M> {
        self.matches.take(key)
    }

    /// Removes the post on `key` to which `id_of` gives this id.
    pub(super) fn cancel_post(&mut self, key: K, id: I, id_of: impl Fn(&P) -> I) -> Option<P> {
        self.posts.remove(key, id, id_of)
    }

    /// The post that a match on `key` would meet.
    pub(super) fn first_post(&self, key: K) -> Option<&P> {
        self.posts.first(key)
    }

    /// The match that a post on `key` would meet.
    pub(super) fn first_match(&self, key: K) -> Option<&M> {
        self.matches.first(key)
    }

    pub(super) fn posts(&self) -> impl Iterator<Item = (&K, &P)> {
        self.posts.iter()
    }

    pub(super) fn matches(&self) -> impl Iterator<Item = &M> {
        self.matches.iter().map(|(_, waiter)| waiter)
    }

    pub(super) fn has_matches(&self) -> bool {
        !self.matches.is_empty()
    }

    /// Drops all posts.
    pub(super) fn clear_posts(&mut self) {
        self.posts = Queues::default();
    }
}

/// A first-in, first-out queue of `T` for each key `K` that has values.
pub(crate) struct Queues<K, T, I = ()> {
    /// A value that came when there was no other. A chare with one post at a time never hashes.
    lone: Option<(K, T)>,
    /// For each key its first value and the rest, so that a key used once allocates nothing.
    others: NumberedMap<K, (T, Backlog<T, I>)>,
}

impl<K, T, I> Default for Queues<K, T, I> {
    fn default() -> Self {
        Self { lone: None, others: NumberedMap::default() }
    }
}

impl<K, T, I> Queues<K, T, I> {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &T)> {
        let others = self.others.iter().flat_map(|(key, (first, rest))| {
            std::iter::once(first).chain(rest.iter()).map(move |value| (key, value))
        });
        self.lone.iter().map(|(key, value)| (key, value)).chain(others)
    }
}

impl<K: Copy + Eq + Hash, T, I: Copy + Ord> Queues<K, T, I> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.lone.is_none() && self.others.is_empty()
    }

    #[inline]
    pub(crate) fn push(&mut self, key: K, value: T) {
        if self.is_empty() {
            self.lone = Some((key, value));
        } else {
            self.push_other(key, value);
        }
    }

    fn push_other(&mut self, key: K, value: T) {
        match self.others.entry(key) {
            Entry::Occupied(queue) => queue.into_mut().1.push(value),
            Entry::Vacant(room) => _ = room.insert((value, Backlog::default())),
        }
    }

    /// The oldest value on `key`.
    #[inline]
    pub(crate) fn first(&self, key: K) -> Option<&T> {
        match &self.lone {
            Some((lone, value)) if *lone == key => Some(value),
            _ if self.others.is_empty() => None,
            _ => self.others.get(&key).map(|(first, _)| first),
        }
    }

    /// Removes the oldest value on `key`.
    #[inline]
    pub(crate) fn take(&mut self, key: K) -> Option<T> {
        match &self.lone {
            Some((lone, _)) if *lone == key => self.lone.take().map(|(_, value)| value),
            _ if self.others.is_empty() => None,
            _ => self.take_other(key),
        }
    }

    /// Removes the value on `key` to which `id_of` gives this id.
    pub(crate) fn remove(&mut self, key: K, id: I, id_of: impl Fn(&T) -> I) -> Option<T> {
        if id_of(self.first(key)?) == id {
            return self.take(key);
        }
        let (first, rest) = self.others.get_mut(&key)?;
        if id_of(first) == id { self.take_other(key) } else { rest.remove(id, id_of) }
    }

    fn take_other(&mut self, key: K) -> Option<T> {
        let (first, rest) = self.others.get_mut(&key)?;
        match rest.pop() {
            Some(second) => Some(std::mem::replace(first, second)),
            None => numbered::remove(&mut self.others, &key).map(|(first, _)| first),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Side {
        Post,
        Match,
    }

    #[derive(Clone, Copy, Debug)]
    enum Event {
        Add(Side),
        /// Cancels the post made this many steps ago, if there was one.
        Cancel(usize),
    }

    /// Everything that waits, oldest first: side, key, and the step that added it.
    #[derive(Default)]
    struct Model(Vec<(Side, u8, usize)>);

    impl Model {
        fn take(&mut self, wanted: impl Fn(&(Side, u8, usize)) -> bool) -> Option<usize> {
            self.0.iter().position(wanted).map(|position| self.0.remove(position).2)
        }

        fn add(&mut self, side: Side, key: u8, step: usize) -> Option<usize> {
            let partner = self.take(|other| other.0 != side && other.1 == key);
            self.0.extend(partner.is_none().then_some((side, key, step)));
            partner
        }
    }

    fn event() -> impl Strategy<Value = Event> {
        let sides = prop_oneof![Just(Side::Post), Just(Side::Match)];
        prop_oneof![2 => sides.prop_map(Event::Add), 1 => (1..12_usize).prop_map(Event::Cancel)]
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn behaves_as_one_list_searched_from_the_front(
            steps in prop::collection::vec((event(), 0..3_u8), 0..200),
        ) {
            let (mut table, mut model) = (MatchTable::default(), Model::default());
            for (now, (step, key)) in steps.into_iter().enumerate() {
                match step {
                    Event::Add(Side::Post) => prop_assert_eq!(
                        table.add_post(key, now),
                        model.add(Side::Post, key, now).map(|waiter| (now, waiter))
                    ),
                    Event::Add(Side::Match) => prop_assert_eq!(
                        table.add_match(key, now),
                        model.add(Side::Match, key, now).map(|post| (post, now))
                    ),
                    Event::Cancel(ago) => {
                        let then = now.wrapping_sub(ago);
                        prop_assert_eq!(
                            table.cancel_post(key, then, |&post| post),
                            model.take(|&waiting| waiting == (Side::Post, key, then))
                        );
                    }
                }
                let keys = (0..3).filter(|&key| model.0.iter().any(|waiting| waiting.1 == key));
                prop_assert!(table.posts.others.len() + table.matches.others.len() <= keys.count());
                let has_match = model.0.iter().any(|waiting| waiting.0 == Side::Match);
                prop_assert_eq!(table.has_matches(), has_match);
                let posts = model.0.iter().filter(|waiting| waiting.0 == Side::Post);
                let on_key = table.posts().filter(|it| *it.0 == key).map(|it| *it.1);
                prop_assert!(on_key.eq(posts.clone().filter(|it| it.1 == key).map(|it| it.2)));
                prop_assert_eq!(table.posts().count(), posts.count());
            }
        }
    }
}
