//! [`Queues`]: a first-in, first-out queue for each key that has values.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use super::numbered;
use super::numbered::NumberedMap;

/// A queue of `T` for each key `K`.
pub(super) struct Queues<K, T> {
    /// A value that came when there was no other. A chare with one post at a time never hashes.
    lone: Option<(K, T)>,
    /// For each key its first value and the rest, so that a key used once allocates nothing.
    others: NumberedMap<K, (T, VecDeque<T>)>,
}

impl<K, T> Default for Queues<K, T> {
    fn default() -> Self {
        Self { lone: None, others: NumberedMap::default() }
    }
}

impl<K, T> Queues<K, T> {
    pub(super) fn iter(&self) -> impl Iterator<Item = (&K, &T)> {
        let others = self.others.iter().flat_map(|(key, (first, rest))| {
            std::iter::once(first).chain(rest).map(move |value| (key, value))
        });
        self.lone.iter().map(|(key, value)| (key, value)).chain(others)
    }

    #[cfg(test)]
    pub(super) fn hashed_keys(&self) -> usize {
        self.others.len()
    }
}

impl<K: Copy + Eq + Hash, T> Queues<K, T> {
    #[inline]
    pub(super) fn push(&mut self, key: K, value: T) {
        if self.lone.is_none() && self.others.is_empty() {
            self.lone = Some((key, value));
        } else {
            self.push_other(key, value);
        }
    }

    fn push_other(&mut self, key: K, value: T) {
        match self.others.entry(key) {
            Entry::Occupied(queue) => queue.into_mut().1.push_back(value),
            Entry::Vacant(room) => _ = room.insert((value, VecDeque::new())),
        }
    }

    /// The oldest value on `key`.
    #[inline]
    pub(super) fn first(&self, key: K) -> Option<&T> {
        match &self.lone {
            Some((lone, value)) if *lone == key => Some(value),
            _ if self.others.is_empty() => None,
            _ => self.others.get(&key).map(|(first, _)| first),
        }
    }

    /// The oldest value on `key` that is wanted.
    #[inline]
    pub(super) fn take(&mut self, key: K, wanted: impl Fn(&T) -> bool) -> Option<T> {
        match self.lone.take_if(|lone| lone.0 == key && wanted(&lone.1)) {
            Some((_, value)) => Some(value),
            None if self.others.is_empty() => None,
            None => self.take_other(key, wanted),
        }
    }

    fn take_other(&mut self, key: K, wanted: impl Fn(&T) -> bool) -> Option<T> {
        let (first, rest) = self.others.get_mut(&key)?;
        if !wanted(first) {
            return rest.remove(rest.iter().position(wanted)?);
        }
        match rest.pop_front() {
            Some(second) => Some(std::mem::replace(first, second)),
            None => numbered::remove(&mut self.others, &key).map(|(first, _)| first),
        }
    }
}
