//! Pieces of a source or a sink, for a transfer that goes in chunks. A piece keeps the whole in use.

use std::ops::Range;

use crate::handles::{Sink, Source};
use crate::storage::{AccessMode, LoanToken, Storage};

impl Source {
    /// A source of some of these bytes, or `None` if they are out of bounds or misaligned.
    pub fn part(&self, range: Range<usize>) -> Option<Self> {
        let is_inside = range.start <= range.end && range.end <= self.byte_len();
        (is_inside && range.start.is_multiple_of(self.storage.element.align)).then(|| {
            let token = LoanToken::new(&self.storage, AccessMode::Read, None);
            // SAFETY: the token is one more handle to the storage, so it can have no `Sink` meanwhile.
            Self::new(unsafe { Storage::loan(token, range, None) })
        })
    }
}

/// A sink that is handed out in consecutive chunks, and joined again when they are all dropped.
pub struct SinkChunks {
    whole: Source,
    /// Where the next chunk begins, or `None` once all have been handed out.
    next: Option<usize>,
}

impl SinkChunks {
    /// Takes over a sink, whose length is what will be handed out.
    pub fn new(sink: Sink) -> Self {
        Self { whole: sink.into(), next: Some(0) }
    }

    /// The next chunk, of up to `most` bytes, and its range. `most` is a multiple of the elements'
    /// alignment, or all that is left. An empty sink has one chunk too.
    pub fn take(&mut self, most: usize) -> Option<(Range<usize>, Sink)> {
        let (start, len) = (self.next?, self.whole.byte_len());
        let end = len.min(start.saturating_add(most));
        self.next = (end < len).then_some(end);
        let token = LoanToken::new(&self.whole.storage, AccessMode::Write, None);
        // SAFETY: each byte is handed out once, and the whole is unused until all chunks are gone.
        Some((start..end, Sink::new(unsafe { Storage::loan(token, start..end, None) })))
    }

    /// The whole sink, or `None` if a chunk is still alive.
    pub fn join(self) -> Option<Sink> {
        self.whole.into_sink().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buffer::Buffer;

    #[test]
    fn the_whole_returns_only_after_its_parts() {
        let parts = || SinkChunks::new(Buffer::from(vec![0_u8; 5]).sink);
        let mut all = parts();
        while let Some((range, mut part)) = all.take(2) {
            part.bytes_mut().fill(range.start as u8);
        }
        assert_eq!(all.join().unwrap().bytes(), [0, 0, 2, 2, 4]);
        let mut some = parts();
        let _out = some.take(2);
        assert!(some.join().is_none());
    }

    #[test]
    fn a_part_of_a_source_is_in_bounds_and_aligned() {
        let source = Source::from(Buffer::from(vec![1_u16, 2, 3]).sink);
        assert_eq!(source.part(2..4).unwrap().bytes(), 2_u16.to_ne_bytes());
        assert!(source.part(2..8).or(source.part(1..3)).is_none());
    }
}
