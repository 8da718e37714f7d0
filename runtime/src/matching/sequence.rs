//! [`ReorderBuffer`]: puts numbered messages, which may overtake each other, back in order.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::trim::Trim;

/// The number of a message in its sequence. It wraps, long after any earlier message of that number has been
/// taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[derive(serde::Serialize, serde::Deserialize)]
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
        Self::starting_at(SequenceNumber::default())
    }
}

impl<T> ReorderBuffer<T> {
    pub(super) fn starting_at(due: SequenceNumber) -> Self {
        Self { due, early: FxHashMap::default() }
    }

    pub(super) fn due(&self) -> SequenceNumber {
        self.due
    }

    /// Keeps a value that is early. One that is due is returned, and the caller then takes the
    /// [`next`](Self::next) ones.
    ///
    /// # Errors
    ///
    /// If the number has been admitted before, the value is returned.
    #[inline]
    pub(crate) fn admit(&mut self, number: SequenceNumber, value: T) -> Result<Option<T>, T> {
        if number == self.due {
            self.due.take();
            return Ok(Some(value));
        }
        let is_past = number.0.wrapping_sub(self.due.0).cast_signed() < 0;
        match self.early.entry(number) {
            Entry::Vacant(room) if !is_past => _ = room.insert(value),
            _ => return Err(value),
        }
        Ok(None)
    }

    /// Takes an early value that has become due.
    #[inline]
    pub(crate) fn next(&mut self) -> Option<T> {
        if self.early.is_empty() {
            return None;
        }
        self.early.trim();
        self.early.remove(&self.due).inspect(|_| _ = self.due.take())
    }

    pub(super) fn early(&self) -> impl Iterator<Item = (SequenceNumber, &T)> {
        self.early.iter().map(|(&number, value)| (number, value))
    }

    pub(super) fn early_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.early.values_mut()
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
        assert_eq!(admitted, [Ok(None), Ok(None), Ok(Some(u32::MAX))]);
        assert_eq!(reorder.admit(SequenceNumber(1), 7), Err(7));
        assert_eq!([reorder.next(), reorder.next(), reorder.next()], [Some(0), Some(1), None]);
        assert_eq!(
            [u32::MAX, 1, 2, 3].map(|it| reorder.admit(SequenceNumber(it), it).is_err()),
            [true, true, false, false]
        );
    }
}
