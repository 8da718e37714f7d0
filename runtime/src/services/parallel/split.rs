//! [`Split`]: what a parallel loop can run over.

use std::ops::Range;

/// A sequence that can be cut in two.
///
/// | a loop over | has the items |
/// |---|---|
/// | `0..n` | `usize` |
/// | `&values[..]`, `&mut values[..]` | `&T`, `&mut T` |
/// | [`chunks_mut(&mut values, n)`](chunks_mut) | `&mut [T]` |
/// | `(a, b)`, of equal lengths | pairs of their items |
pub trait Split: Sized + Send {
    /// What the loop's body is given.
    type Item;

    /// How many items there are.
    fn item_count(&self) -> usize;

    /// The first `count` items, and the rest.
    fn cut(self, count: usize) -> (Self, Self);

    /// The items, in order.
    fn items(self) -> impl Iterator<Item = Self::Item>;
}

impl Split for Range<usize> {
    type Item = usize;

    fn item_count(&self) -> usize {
        self.len()
    }

    fn cut(self, count: usize) -> (Self, Self) {
        (self.start..self.start + count, self.start + count..self.end)
    }

    fn items(self) -> impl Iterator<Item = usize> {
        self
    }
}

impl<'a, T: Sync> Split for &'a [T] {
    type Item = &'a T;

    fn item_count(&self) -> usize {
        self.len()
    }

    fn cut(self, count: usize) -> (Self, Self) {
        self.split_at(count)
    }

    fn items(self) -> impl Iterator<Item = &'a T> {
        self.iter()
    }
}

impl<'a, T: Send> Split for &'a mut [T] {
    type Item = &'a mut T;

    fn item_count(&self) -> usize {
        self.len()
    }

    fn cut(self, count: usize) -> (Self, Self) {
        self.split_at_mut(count)
    }

    fn items(self) -> impl Iterator<Item = &'a mut T> {
        self.iter_mut()
    }
}

/// A slice in chunks, such as the rows of a grid.
#[derive(Debug)]
pub struct ChunksMut<'a, T> {
    values: &'a mut [T],
    length: usize,
}

/// The chunks of `values` that have this `length`. The last may be shorter.
///
/// # Panics
///
/// If `length` is 0.
#[track_caller]
pub fn chunks_mut<T>(values: &mut [T], length: usize) -> ChunksMut<'_, T> {
    assert!(length > 0, "a chunk cannot be empty");
    ChunksMut { values, length }
}

impl<'a, T: Send> Split for ChunksMut<'a, T> {
    type Item = &'a mut [T];

    fn item_count(&self) -> usize {
        self.values.len().div_ceil(self.length)
    }

    fn cut(self, count: usize) -> (Self, Self) {
        let Self { values, length } = self;
        let (first, rest) = values.split_at_mut(values.len().min(count * length));
        (Self { values: first, length }, Self { values: rest, length })
    }

    fn items(self) -> impl Iterator<Item = &'a mut [T]> {
        self.values.chunks_mut(self.length)
    }
}

impl<A: Split, B: Split> Split for (A, B) {
    type Item = (A::Item, B::Item);

    fn item_count(&self) -> usize {
        let (a, b) = (self.0.item_count(), self.1.item_count());
        assert!(a == b, "a parallel loop cannot pair {a} items with {b}");
        a
    }

    fn cut(self, count: usize) -> (Self, Self) {
        let (a, b) = (self.0.cut(count), self.1.cut(count));
        ((a.0, b.0), (a.1, b.1))
    }

    fn items(self) -> impl Iterator<Item = Self::Item> {
        self.0.items().zip(self.1.items())
    }
}
