//! Queues by key, from which any value can be removed in constant time.

use std::hash::Hash;

use slab::Slab;

use crate::matching::numbered;
use crate::matching::numbered::NumberedMap;
use crate::trim::Trim;

/// Names a value while it is listed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Link(u32);

/// A value in a doubly linked list, with the key of that list.
struct Node<K, V> {
    key: K,
    value: V,
    before: Option<Link>,
    after: Option<Link>,
}

/// The first and last nodes of a list that is not empty.
#[derive(Clone, Copy)]
struct Ends {
    first: Link,
    last: Link,
    len: usize,
}

/// How many lists are found by a search and not by a hash. Most chares have no more.
const FEW: usize = 4;

/// One first-in, first-out list for each key, from which any value can be removed in constant time.
pub(super) struct Lists<K: Eq + Hash, V> {
    nodes: Slab<Node<K, V>>,
    /// Each list that is not empty is in one of these.
    few: Vec<(K, Ends)>,
    many: NumberedMap<K, Ends>,
}

impl<K: Eq + Hash, V> Default for Lists<K, V> {
    fn default() -> Self {
        Self { nodes: Slab::new(), few: Vec::new(), many: NumberedMap::default() }
    }
}

impl<K: Clone + Eq + Hash, V: Copy> Lists<K, V> {
    #[inline(always)]
    fn ends(&self, key: &K) -> Option<&Ends> {
        match self.few.iter().find(|(other, _)| other == key) {
            Some((_, ends)) => Some(ends),
            None if self.many.is_empty() => None,
            None => self.many.get(key),
        }
    }

    #[inline(always)]
    fn ends_mut(&mut self, key: &K) -> Option<&mut Ends> {
        match self.few.iter_mut().find(|(other, _)| other == key) {
            Some((_, ends)) => Some(ends),
            None if self.many.is_empty() => None,
            None => self.many.get_mut(key),
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: K, value: V) -> Link {
        let link = Link(self.nodes.vacant_key().try_into().expect("under 2^32 wait in one chare"));
        let before = self.ends_mut(&key).map(|ends| {
            ends.len += 1;
            std::mem::replace(&mut ends.last, link)
        });
        let alone = Ends { first: link, last: link, len: 1 };
        match before {
            Some(before) => self.nodes[before.0 as usize].after = Some(link),
            None if self.few.len() < FEW => self.few.push((key.clone(), alone)),
            None => _ = self.many.insert(key.clone(), alone),
        }
        self.nodes.insert(Node { key, value, before, after: None });
        link
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, link: Link) -> K {
        let Node { key, before, after, .. } = self.nodes.remove(link.0 as usize);
        if before.is_none() && after.is_none() {
            match self.few.iter().position(|(_, ends)| ends.first == link) {
                Some(place) => _ = self.few.swap_remove(place),
                None => _ = numbered::remove(&mut self.many, &key),
            }
            self.nodes.trim();
            return key;
        }
        if let Some(before) = before {
            self.nodes[before.0 as usize].after = after;
        }
        if let Some(after) = after {
            self.nodes[after.0 as usize].before = before;
        }
        let ends = self.ends_mut(&key).expect("a node is in a list");
        ends.len -= 1;
        match (before, after) {
            (None, Some(after)) => ends.first = after,
            (Some(before), None) => ends.last = before,
            _ => {}
        }
        key
    }

    #[inline(always)]
    pub(super) fn first(&self, key: &K) -> Option<(Link, V)> {
        let first = self.ends(key)?.first;
        Some((first, self.nodes[first.0 as usize].value))
    }

    fn walk(&self, ends: &Ends) -> impl Iterator<Item = (&K, V)> + use<'_, K, V> {
        let node = |link: Link| &self.nodes[link.0 as usize];
        let nodes = std::iter::successors(Some(node(ends.first)), move |it| it.after.map(node));
        nodes.map(|node| (&node.key, node.value))
    }

    /// One list, in its order.
    pub(super) fn list(&self, key: &K) -> impl Iterator<Item = (&K, V)> {
        self.ends(key).into_iter().flat_map(|ends| self.walk(ends))
    }

    /// One list after another.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&K, V)> {
        let lists = self.few.iter().map(|(_, ends)| ends).chain(self.many.values());
        lists.flat_map(|ends| self.walk(ends))
    }

    pub(super) fn len(&self, key: &K) -> usize {
        self.ends(key).map_or(0, |ends| ends.len)
    }

    pub(super) fn key(&self, link: Link) -> &K {
        &self.nodes[link.0 as usize].key
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }
}
