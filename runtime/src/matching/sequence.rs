//! [`ReorderBuffer`]: puts numbered messages, which may overtake each other, back in order.

use rustc_hash::FxHashMap;

/// The number of a message in its sequence. It wraps, long after any earlier message of that number has been
/// taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct SequenceNumber(u32);

impl SequenceNumber {
    /// Returns this number, and advances to the next.
    #[inline]
    pub(crate) fn take(&mut self) -> Self {
        std::mem::replace(self, Self(self.0.wrapping_add(1)))
    }

    /// Advances to the next number, and returns that.
    pub(crate) fn advance(&mut self) -> Self {
        self.take();
        *self
    }
}

/// The values of one sequence that have come before their predecessors.
pub(crate) struct ReorderBuffer<T> {
    due: SequenceNumber,
    early: FxHashMap<SequenceNumber, T>,
}

impl<T> Default for ReorderBuffer<T> {
    fn default() -> Self {
        Self { due: SequenceNumber::default(), early: FxHashMap::default() }
    }
}

impl<T> ReorderBuffer<T> {
    /// Keeps a value that is early. One that is due is returned, and the caller then takes the
    /// [`next`](Self::next) ones.
    #[inline]
    pub(crate) fn admit(&mut self, sequence_number: SequenceNumber, value: T) -> Option<T> {
        if sequence_number != self.due {
            self.early.insert(sequence_number, value);
            return None;
        }
        self.due.take();
        Some(value)
    }

    /// Takes an early value that has become due.
    #[inline]
    pub(crate) fn next(&mut self) -> Option<T> {
        if self.early.is_empty() {
            return None;
        }
        self.early.remove(&self.due).inspect(|_| _ = self.due.take())
    }

    pub(crate) fn early(&self) -> impl Iterator<Item = &T> {
        self.early.values()
    }

    /// Whether a value of this number has been taken already.
    #[inline]
    pub(crate) fn is_past(&self, sequence_number: SequenceNumber) -> bool {
        sequence_number.0.wrapping_sub(self.due.0).cast_signed() < 0
    }

    /// Whether `sequence_number` is due and no later value has come, so that it may be [skipped](Self::skip).
    #[inline]
    pub(super) fn is_only_next(&self, sequence_number: SequenceNumber) -> bool {
        sequence_number == self.due && self.early.is_empty()
    }

    /// Counts the value that is due as taken.
    #[inline]
    pub(super) fn skip(&mut self) {
        self.due.take();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_is_restored_across_the_wrap() {
        let mut reorder =
            ReorderBuffer { due: SequenceNumber(u32::MAX), ..ReorderBuffer::default() };
        let admitted = [1, 0, u32::MAX].map(|number| reorder.admit(SequenceNumber(number), number));
        assert_eq!(admitted, [None, None, Some(u32::MAX)]);
        assert_eq!([reorder.next(), reorder.next(), reorder.next()], [Some(0), Some(1), None]);
        assert_eq!(
            [u32::MAX, 1, 2, 3].map(|it| reorder.is_past(SequenceNumber(it))),
            [true, true, false, false]
        );
    }
}
