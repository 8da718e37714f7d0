//! Queues by key, from which any value can be removed in constant time.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use slab::Slab;

/// Names a value while it is listed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Link(u32);

#[derive(Serialize, Deserialize)]
struct Node<K, V> {
    key: K,
    value: V,
    before: Option<Link>,
    after: Option<Link>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Ends {
    first: Link,
    last: Link,
    len: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Lists<K: Eq + Hash, V> {
    nodes: Slab<Node<K, V>>,
    /// Only of lists that are not empty.
    ends: FxHashMap<K, Ends>,
}

impl<K: Eq + Hash, V> Default for Lists<K, V> {
    fn default() -> Self {
        Self { nodes: Slab::new(), ends: FxHashMap::default() }
    }
}

impl<K: Clone + Eq + Hash, V: Copy> Lists<K, V> {
    #[inline]
    pub(super) fn push(&mut self, key: K, value: V) -> Link {
        let link = Link(self.nodes.vacant_key().try_into().expect("under 2^32 wait in one chare"));
        let before = match self.ends.entry(key.clone()) {
            Entry::Vacant(room) => {
                room.insert(Ends { first: link, last: link, len: 1 });
                None
            }
            Entry::Occupied(ends) => {
                let ends = ends.into_mut();
                self.nodes[ends.last.0 as usize].after = Some(link);
                ends.len += 1;
                Some(std::mem::replace(&mut ends.last, link))
            }
        };
        self.nodes.insert(Node { key, value, before, after: None });
        link
    }

    #[inline]
    pub(super) fn remove(&mut self, link: Link) -> K {
        let Node { key, before, after, .. } = self.nodes.remove(link.0 as usize);
        if before.is_none() && after.is_none() {
            self.ends.remove(&key);
            return key;
        }
        let ends = self.ends.get_mut(&key).expect("a node is in a list");
        ends.len -= 1;
        match before {
            Some(before) => self.nodes[before.0 as usize].after = after,
            None => ends.first = after.unwrap_or(ends.first),
        }
        match after {
            Some(after) => self.nodes[after.0 as usize].before = before,
            None => ends.last = before.unwrap_or(ends.last),
        }
        key
    }

    #[inline]
    pub(super) fn first(&self, key: &K) -> Option<(Link, V)> {
        let first = self.ends.get(key)?.first;
        Some((first, self.nodes[first.0 as usize].value))
    }

    #[inline]
    pub(super) fn len(&self, key: &K) -> usize {
        self.ends.get(key).map_or(0, |ends| ends.len)
    }

    pub(super) fn key(&self, link: Link) -> &K {
        &self.nodes[link.0 as usize].key
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }
}
