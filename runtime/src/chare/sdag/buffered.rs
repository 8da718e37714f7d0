//! The messages that wait for a `when`.

use slab::Slab;

use super::lists::{Link, Lists};
use super::trigger::Key;
use crate::trim::Trim;

/// The most messages that are found by a search and not through lists. A stencil's chare has no more.
const FEW: usize = if cfg!(test) { 3 } else { 12 };

/// A buffered message that is found through the lists.
struct Listed<M> {
    key: Key,
    message: M,
    /// The message is listed under its trigger alone, and with its reference number if it has one.
    links: (Link, Option<Link>),
}

/// The messages `M` of one chare that no `when` has taken.
pub(super) struct BufferedMessages<M> {
    /// The oldest messages, in order. They are searched one by one, and all came before any in `listed`.
    few: Vec<(Key, M)>,
    listed: Slab<Listed<M>>,
    lists: Lists<Key, usize>,
}

impl<M> Default for BufferedMessages<M> {
    fn default() -> Self {
        Self { few: Vec::new(), listed: Slab::new(), lists: Lists::default() }
    }
}

impl<M> BufferedMessages<M> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.few.len() + self.listed.len()
    }

    /// How many messages would do for `wanted`.
    pub(super) fn count(&self, wanted: Key) -> usize {
        self.few.iter().filter(|(key, _)| key.is_wanted_as(wanted)).count()
            + self.lists.len(&wanted)
    }

    /// All messages, with those of each trigger in the order that they came.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Key, &M)> {
        let places = self.lists.iter().filter(|(key, _)| key.refnum.is_none());
        let listed = places.map(|(_, place)| (self.listed[place].key, &self.listed[place].message));
        self.few.iter().map(|(key, message)| (*key, message)).chain(listed)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: Key, message: M) {
        if self.few.len() < FEW && self.listed.is_empty() {
            self.few.push((key, message));
        } else {
            self.list(key, message);
        }
    }

    #[inline(never)]
    fn list(&mut self, key: Key, message: M) {
        let place = self.listed.vacant_key();
        let any = self.lists.push(key.any(), place);
        let links = (any, key.refnum.map(|_| self.lists.push(key, place)));
        self.listed.insert(Listed { key, message, links });
    }

    /// Takes the oldest message that will do for `wanted`.
    #[inline(always)]
    pub(super) fn take(&mut self, wanted: Key) -> Option<M> {
        match self.few.iter().position(|(key, _)| key.is_wanted_as(wanted)) {
            Some(place) if place + 1 == self.few.len() => self.few.pop().map(|(_, it)| it),
            Some(place) => Some(self.few.remove(place).1),
            None if self.listed.is_empty() => None,
            None => self.take_listed(wanted),
        }
    }

    #[inline(never)]
    fn take_listed(&mut self, wanted: Key) -> Option<M> {
        let Listed { message, links: (any, numbered), .. } =
            self.listed.remove(self.lists.first(&wanted)?.1);
        numbered.into_iter().chain([any]).for_each(|link| _ = self.lists.remove(link));
        self.listed.trim();
        Some(message)
    }
}
