//! The messages that wait for a `when`.

use charmeuse_memory::push_in_place;
use slab::Slab;

use super::lists::{Link, Lists};
use super::trigger::Key;
use crate::message::Refnum;
use crate::trim::Trim;

/// The most messages that are found by a search and not through lists. A stencil's chare has no more.
const FEW: usize = if cfg!(test) { 3 } else { 12 };

/// A buffered message that is found by a search, with its place in the order of arrival.
struct Unlisted<M> {
    key: Key,
    arrival: u64,
    message: M,
}

/// A buffered message that is found through the lists.
struct Listed<M> {
    key: Key,
    message: M,
    /// The message is listed under its trigger alone, and with its reference number if it has one.
    links: (Link, Option<Link>),
}

/// The messages `M` of one chare that no `when` has taken.
pub(super) struct BufferedMessages<M> {
    /// The oldest messages, in no order. They are searched one by one, and all came before any in `listed`.
    few: Vec<Unlisted<M>>,
    /// How many messages have ever been among those.
    arrivals: u64,
    listed: Slab<Listed<M>>,
    lists: Lists<Key, usize>,
}

impl<M> Default for BufferedMessages<M> {
    fn default() -> Self {
        Self { few: Vec::new(), arrivals: 0, listed: Slab::new(), lists: Lists::default() }
    }
}

impl<M> BufferedMessages<M> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.few.len() + self.listed.len()
    }

    /// How many messages would do for `wanted`.
    pub(super) fn count(&self, wanted: Key) -> usize {
        self.few.iter().filter(|it| it.key.is_wanted_as(wanted)).count() + self.lists.len(&wanted)
    }

    /// All messages, with those of each trigger in the order that they came.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Key, &M)> {
        let places = self.lists.iter().filter(|(key, _)| key.refnum.is_none());
        let listed = places.map(|(_, place)| (self.listed[place].key, &self.listed[place].message));
        let after = move |arrival| {
            self.few.iter().filter(|it| it.arrival > arrival).min_by_key(|it| it.arrival)
        };
        let few = std::iter::successors(after(0), move |earlier| after(earlier.arrival));
        few.map(|it| (it.key, &it.message)).chain(listed)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: Key, message: impl FnOnce() -> M) {
        if self.few.len() < FEW && self.listed.is_empty() {
            self.arrivals += 1;
            push_in_place(&mut self.few, || Unlisted {
                key,
                arrival: self.arrivals,
                message: message(),
            });
        } else {
            self.list(key.trigger, key.refnum, message());
        }
    }

    #[inline(never)]
    fn list(&mut self, trigger: u32, refnum: Option<Refnum>, message: M) {
        let key = Key { trigger, refnum };
        let place = self.listed.vacant_key();
        let any = self.lists.push(key.any(), place);
        let links = (any, key.refnum.map(|_| self.lists.push(key, place)));
        self.listed.insert(Listed { key, message, links });
    }

    /// Moves the oldest message that will do for `wanted` to the end of `taken`, and tells whether there was one.
    #[inline(always)]
    pub(super) fn take(&mut self, wanted: Key, taken: &mut Vec<M>) -> bool {
        let fitting = self.few.iter().enumerate().filter(|(_, it)| it.key.is_wanted_as(wanted));
        match fitting.min_by_key(|(_, it)| it.arrival) {
            Some((place, _)) => push_in_place(taken, || self.few.swap_remove(place).message),
            None if self.listed.is_empty() => return false,
            None => return self.take_listed(wanted.trigger, wanted.refnum, taken),
        }
        true
    }

    /// Takes the key in parts, which keeps the caller's in registers.
    #[inline(never)]
    fn take_listed(&mut self, trigger: u32, refnum: Option<Refnum>, taken: &mut Vec<M>) -> bool {
        let Some((_, place)) = self.lists.first(&Key { trigger, refnum }) else { return false };
        let Listed { message, links: (any, numbered), .. } = self.listed.remove(place);
        numbered.into_iter().chain([any]).for_each(|link| _ = self.lists.remove(link));
        self.listed.trim();
        taken.push(message);
        true
    }
}
