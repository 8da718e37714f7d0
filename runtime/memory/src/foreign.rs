//! [`ForeignArray`]: memory that a caller in another language has lent.

use std::ptr::NonNull;

use crate::buffer::{Buffer, BufferExt, SendBuffer, SendBufferExt};
use crate::element::{ElementType, Plain};
use crate::handles::{Sink, Source};
use crate::region::Region;
use crate::storage::{AccessMode, MemoryKind, Owner, Storage};

/// Lent bytes, which become a buffer or a region without a copy.
pub struct ForeignArray(Storage);

impl ForeignArray {
    /// Borrows `bytes` until `token` is dropped, which the last handle to them does.
    ///
    /// # Safety
    ///
    /// Until then the bytes must stay allocated and initialised. Nothing else may write them, nor read them if `mode`
    /// is `Write`.
    pub unsafe fn new(bytes: NonNull<[u8]>, mode: AccessMode, token: Box<dyn Send + Sync>) -> Self {
        let (element, owner) = (ElementType::of::<u8>(), Owner::Foreign(mode, token));
        Self(Storage {
            start: bytes.cast(),
            bytes: bytes.len(),
            element,
            location: MemoryKind::Host,
            owner,
        })
    }

    /// Whether the bytes may be written.
    pub fn is_writable(&self) -> bool {
        self.0.is_writable()
    }

    fn of<T: Plain>(mut self) -> Option<Storage> {
        if self.0.bytes == 0 {
            self.0.start = NonNull::<T>::dangling().cast();
        }
        self.0.element = ElementType::of::<T>();
        (self.0.start.cast::<T>().is_aligned() && self.0.bytes.is_multiple_of(size_of::<T>()))
            .then_some(self.0)
    }

    /// The bytes as elements to read, unless they are misaligned or end within an element.
    pub fn into_send_buffer<T: Plain>(self) -> Option<SendBuffer<T>> {
        self.of::<T>().map(|storage| SendBuffer::from_source(Source::new(storage)))
    }

    /// As [`into_send_buffer`](Self::into_send_buffer), if they may be written.
    pub fn into_buffer<T: Plain>(self) -> Option<Buffer<T>> {
        self.of::<T>()
            .filter(Storage::is_writable)
            .map(|storage| Buffer::from_sink(Sink::new(storage)))
    }

    /// As [`into_buffer`](Self::into_buffer), as a region of one axis.
    pub fn into_region<T: Plain>(self) -> Option<Region<T>> {
        let len = self.0.bytes / size_of::<T>();
        self.of::<T>().filter(Storage::is_writable).map(|storage| Region::new(storage, &[len]))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn lend(words: &mut [u32], skipped: usize, mode: AccessMode, token: &Arc<()>) -> ForeignArray {
        let bytes = NonNull::from(&mut bytemuck::cast_slice_mut(words)[skipped..]);
        // SAFETY: each test drops what it makes of the array before it uses the words again.
        unsafe { ForeignArray::new(bytes, mode, Box::new(token.clone())) }
    }

    #[test]
    fn an_array_is_used_in_place_until_its_last_part_is_gone() {
        let (mut words, token) = ([1, 2, 3], Arc::new(()));
        let mut part = lend(&mut words, 0, AccessMode::Write, &token)
            .into_region::<u32>()
            .unwrap()
            .lend(1..2)
            .unwrap();
        part[0] = 7;
        assert_eq!(Arc::strong_count(&token), 2);
        drop(part);
        assert_eq!((words, Arc::strong_count(&token)), ([1, 7, 3], 1));
    }

    #[test]
    fn a_read_only_array_is_never_written_and_a_misaligned_one_is_refused() {
        let (mut words, token) = ([1, 2, 3], Arc::new(()));
        assert!(lend(&mut words, 0, AccessMode::Read, &token).into_buffer::<u32>().is_none());
        assert!(lend(&mut words, 1, AccessMode::Read, &token).into_send_buffer::<u16>().is_none());
        assert!(
            lend(&mut words, 0, AccessMode::Read, &token).into_send_buffer::<[u32; 2]>().is_none()
        );
        let mut shared =
            lend(&mut words, 0, AccessMode::Read, &token).into_send_buffer::<u32>().unwrap();
        shared.make_mut()[0] = 9;
        assert_eq!((words, Arc::strong_count(&token)), ([1, 2, 3], 1));
    }
}
