//! [`Backlog`]: a queue from whose middle a value can be removed in logarithmic time, and which pays for that only
//! once one is.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::trim::Trim;

/// A first-in, first-out queue of `T`, in which an `I` names a value to remove.
pub(super) struct Backlog<T, I> {
    /// The values that a removal has looked through. They are older than all in `recent`.
    indexed: Option<Box<Indexed<T, I>>>,
    recent: VecDeque<T>,
}

/// Values by their places in a queue, and those places by the values' ids.
struct Indexed<T, I> {
    values: BTreeMap<u64, (I, T)>,
    places: BTreeSet<(I, u64)>,
}

impl<T, I> Default for Backlog<T, I> {
    fn default() -> Self {
        Self { indexed: None, recent: VecDeque::new() }
    }
}

impl<T, I> Backlog<T, I> {
    /// The values, oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        let indexed = self.indexed.iter().flat_map(|it| it.values.values());
        indexed.map(|(_, value)| value).chain(&self.recent)
    }
}

impl<T, I: Copy + Ord> Backlog<T, I> {
    pub(super) fn push(&mut self, value: T) {
        self.recent.push_back(value);
    }

    /// Removes the oldest value.
    pub(super) fn pop(&mut self) -> Option<T> {
        if let Some(indexed) = &mut self.indexed
            && let Some((place, (id, value))) = indexed.values.pop_first()
        {
            indexed.places.remove(&(id, place));
            return Some(value);
        }
        // Tables are within chares, where no PE's periodic trimming reaches them.
        self.recent.trim();
        self.recent.pop_front()
    }

    /// Removes the value to which `id_of` gives this id.
    pub(super) fn remove(&mut self, id: I, id_of: impl Fn(&T) -> I) -> Option<T> {
        let empty = || Box::new(Indexed { values: BTreeMap::new(), places: BTreeSet::new() });
        let Indexed { values, places } = &mut **self.indexed.get_or_insert_with(empty);
        let next = values.last_key_value().map_or(0, |(last, _)| last + 1);
        for (place, value) in (next..).zip(std::mem::take(&mut self.recent)) {
            places.insert((id_of(&value), place));
            values.insert(place, (id_of(&value), value));
        }
        let (_, place) = places.extract_if((id, 0)..=(id, u64::MAX), |_| true).next()?;
        values.remove(&place).map(|(_, value)| value)
    }
}
