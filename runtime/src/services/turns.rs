//! [`Turns`]: numbered values that come in any order, and are taken in theirs.

use rustc_hash::FxHashMap;

/// A place in a sequence. It wraps, long after any earlier value of its number has been taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Turn(u32);

impl Turn {
    /// Moves on, and returns the place that it was at.
    #[inline]
    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self(self.0.wrapping_add(1)))
    }
}

pub(super) struct Turns<T> {
    due: Turn,
    early: FxHashMap<Turn, T>,
}

impl<T> Default for Turns<T> {
    fn default() -> Self {
        Self { due: Turn::default(), early: FxHashMap::default() }
    }
}

impl<T> Turns<T> {
    /// Returns the value if it is due, and then the caller takes the [`next`](Self::next) ones.
    #[inline]
    pub(super) fn admit(&mut self, turn: Turn, value: T) -> Option<T> {
        if turn != self.due {
            self.early.insert(turn, value);
            return None;
        }
        self.due.take();
        Some(value)
    }

    /// An early value whose turn has come.
    #[inline]
    pub(super) fn next(&mut self) -> Option<T> {
        if self.early.is_empty() {
            return None;
        }
        self.early.remove(&self.due).inspect(|_| _ = self.due.take())
    }

    #[inline]
    pub(super) fn any_early(&self) -> bool {
        !self.early.is_empty()
    }

    pub(super) fn early(&self) -> impl Iterator<Item = &T> {
        self.early.values()
    }

    /// Whether a value of this turn has been taken already.
    #[inline]
    pub(super) fn is_past(&self, turn: Turn) -> bool {
        turn.0.wrapping_sub(self.due.0).cast_signed() < 0
    }

    /// Passes over `turn`, if it is due and no later value has come.
    #[inline]
    pub(super) fn skip(&mut self, turn: Turn) -> bool {
        let is_next = turn == self.due && !self.any_early();
        self.due.0 = self.due.0.wrapping_add(is_next.into());
        is_next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_is_restored_across_the_wrap() {
        let mut turns = Turns { due: Turn(u32::MAX), ..Turns::default() };
        let admitted = [1, 0, u32::MAX].map(|number| turns.admit(Turn(number), number));
        assert_eq!(admitted, [None, None, Some(u32::MAX)]);
        assert_eq!([turns.next(), turns.next(), turns.next()], [Some(0), Some(1), None]);
        assert_eq!(
            [u32::MAX, 1, 2, 3].map(|it| turns.is_past(Turn(it))),
            [true, true, false, false]
        );
    }
}
