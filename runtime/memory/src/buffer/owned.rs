//! [`Buffer`]: memory to receive into.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use serde::de::DeserializeSeed;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::markers::{Memory, OnHost};
use crate::element::{ElementType, Plain};
use crate::handles::{Sink, Source};
use crate::labelled::Labelled;
use crate::packing::{PackContext, SinkSeed, UnpackContext};
use crate::pool::InitialBytes;
use crate::storage::Storage;

/// What a post does with a message that is too long for it.
#[derive(Clone, Copy, PartialEq)]
#[repr(usize)]
pub enum OverflowPolicy {
    /// Ends the job.
    Refuse,
    /// Takes as much of the message as fits.
    Truncate,
}

/// Owned memory that a `nocopypost` parameter is received into. It derefs to a slice.
///
/// Posting moves the buffer into the runtime, and the regular entry gets it back, filled. It comes
/// from a `Vec` without a copy, from the PE's pool ([`zeroed`](Self::zeroed)), or from a
/// [`Region`](crate::Region).
///
/// ```
/// # use charmeuse_memory::Buffer;
/// let mut buffer = Buffer::from(vec![1, 2, 3]);
/// buffer[0] = 7;
/// assert_eq!(Vec::from(buffer), [7, 2, 3]);
/// ```
///
/// A [`DeviceBuffer`](crate::DeviceBuffer) is one whose memory may be on a device.
pub struct Buffer<T, M = OnHost> {
    pub(crate) sink: Sink,
    pub(crate) overflow: OverflowPolicy,
    element: PhantomData<(T, M)>,
}

/// The runtime's access to the untyped handle in a [`Buffer`]. Programs cannot name this trait.
#[doc(hidden)]
pub trait BufferExt {
    /// Wraps a sink of this buffer's elements, or any sink if those are bytes.
    fn from_sink(sink: Sink) -> Self;
    fn into_sink(self) -> Sink;
    fn sink(&self) -> &Sink;
    fn sink_mut(&mut self) -> &mut Sink;
    fn overflow_policy(&self) -> OverflowPolicy;
}

impl<T, M> BufferExt for Buffer<T, M> {
    #[inline]
    fn from_sink(sink: Sink) -> Self {
        debug_assert!(sink.element().size == size_of::<T>() || size_of::<T>() == 1);
        Self { sink, overflow: OverflowPolicy::Refuse, element: PhantomData }
    }

    #[inline]
    fn into_sink(self) -> Sink {
        self.sink
    }

    #[inline]
    fn sink(&self) -> &Sink {
        &self.sink
    }

    #[inline]
    fn sink_mut(&mut self) -> &mut Sink {
        &mut self.sink
    }

    #[inline]
    fn overflow_policy(&self) -> OverflowPolicy {
        self.overflow
    }
}

impl<T: Plain, M: Memory> Buffer<T, M> {
    /// The number of elements in use: in a regular entry, the number received.
    pub fn len(&self) -> usize {
        self.sink.byte_len() / size_of::<T>()
    }

    /// Whether no elements are in use.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many elements a post of this buffer can take: the length that it was made with.
    pub fn capacity(&self) -> usize {
        self.sink.byte_capacity() / size_of::<T>()
    }

    /// Changes the length. Elements beyond it keep their values.
    ///
    /// # Panics
    ///
    /// If `len` is more than the [capacity](Self::capacity).
    #[track_caller]
    pub fn set_len(&mut self, len: usize) {
        let capacity = self.capacity();
        assert!(len <= capacity, "a buffer of capacity {capacity} cannot have length {len}");
        self.sink.set_byte_len(len * size_of::<T>());
    }

    /// Lets the next post of this buffer take the beginning of a message that is too long for it.
    /// Otherwise such a message ends the job.
    #[must_use]
    pub fn truncating(self) -> Self {
        Self { overflow: OverflowPolicy::Truncate, ..self }
    }
}

impl<T: Plain> Buffer<T> {
    /// Makes a buffer of `len` zeros.
    ///
    /// On a PE, a buffer of 4 KiB or more comes from the PE's pool, and goes back there when it is
    /// dropped. A smaller one comes from a cache of the thread's.
    ///
    /// The pool's buffers are aligned to at least 4 KiB. Each is registered with the network once,
    /// when the network first uses it. A pool keeps at most 128 MiB or 256 blocks idle. A buffer
    /// that outlives its job keeps its memory.
    #[track_caller]
    pub fn zeroed(len: usize) -> Self {
        Self::from_sink(Sink::new(Storage::of_len::<T>(len, InitialBytes::Zeros)))
    }

    /// Where the first element lives. For a strided part of a region that is in the region, whereas
    /// the slice is a packed copy.
    pub fn address(&self) -> usize {
        self.sink.address()
    }
}

impl<T: Plain> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(self.sink.bytes())
    }
}

impl<T: Plain> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.sink.bytes_mut())
    }
}

/// Takes over the vector's elements, but not its spare capacity.
impl<T: Plain> From<Vec<T>> for Buffer<T> {
    fn from(values: Vec<T>) -> Self {
        Self::from_sink(Sink::new(Storage::from_vec(values)))
    }
}

/// Copies only if the buffer did not come from a `Vec`.
impl<T: Plain> From<Buffer<T>> for Vec<T> {
    fn from(buffer: Buffer<T>) -> Self {
        buffer.sink.into_vec()
    }
}

/// Copies the elements in use.
impl<T: Plain> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        let copy = Source::copy_of(ElementType::of::<T>(), self.sink.bytes()).into_sink();
        Self::from_sink(copy.ok().expect("a new copy is not shared"))
    }
}

/// An empty buffer.
impl<T: Plain> Default for Buffer<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

/// The elements in use, as a `SendBuffer` has them. With a chare that moves or is saved, it also
/// keeps its capacity, and whether it is [truncating](Buffer::truncating).
impl<T: Plain> Serialize for Buffer<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let memory = Labelled(ElementType::of::<T>(), &self.sink);
        match PackContext::with(|it| it.is_some()) {
            true => (self.overflow == OverflowPolicy::Truncate, memory).serialize(serializer),
            false => memory.serialize(serializer),
        }
    }
}

impl<'de, T: Plain> Deserialize<'de> for Buffer<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (is_truncating, MemoryOnly::<T>(buffer)) = match UnpackContext::has_overflow_policy() {
            true => Deserialize::deserialize(deserializer)?,
            false => (false, Deserialize::deserialize(deserializer)?),
        };
        Ok(if is_truncating { buffer.truncating() } else { buffer })
    }
}

/// A buffer that is deserialised without its overflow policy.
struct MemoryOnly<T>(Buffer<T>);

impl<'de, T: Plain> Deserialize<'de> for MemoryOnly<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let element = ElementType::of::<T>();
        let sink = Labelled(element, SinkSeed(element)).deserialize(deserializer)?;
        Ok(Self(Buffer::from_sink(sink)))
    }
}

impl<T: Plain + fmt::Debug> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::region::Region;

    #[test]
    fn a_vec_goes_in_and_out_without_a_copy() {
        let values = vec![1_u16, 2, 3];
        let address = values.as_ptr();
        let mut buffer = Buffer::from(values);
        buffer.set_len(2);
        assert_eq!((buffer.as_ptr(), buffer.len(), buffer.capacity()), (address, 2, 3));
        let values = Vec::from(buffer);
        assert_eq!((values.as_ptr(), &values[..]), (address, &[1, 2][..]));
    }

    /// A provider is given a buffer of any type as bytes, and may return another.
    #[test]
    fn bytes_from_a_provider_are_never_read_as_misaligned_or_partial_elements() {
        let mut region = Region::<u8>::zeroed([32]);
        let aligned = region.as_slice().unwrap().as_ptr().align_offset(8);
        for part in [aligned + 1..aligned + 9, aligned..aligned + 9] {
            let Buffer { sink, overflow, .. } = region.lend(part).unwrap();
            let swapped = Buffer::<u64> { sink, overflow, element: PhantomData };
            let read = std::panic::AssertUnwindSafe(|| swapped[0]);
            assert!(std::panic::catch_unwind(read).is_err());
        }
        let as_bytes = Buffer::<u8>::from_sink(Buffer::from(vec![u64::MAX]).sink);
        assert_eq!(Vec::from(as_bytes), [255; 8]);
    }

    #[test]
    #[should_panic = "a buffer of capacity 0 cannot have length 1"]
    fn spare_capacity_of_a_vec_is_out_of_reach() {
        Buffer::from(Vec::<u8>::with_capacity(8)).set_len(1);
    }

    #[test]
    #[should_panic = "larger than the address space"]
    fn a_size_that_overflows_is_refused() {
        Buffer::<u64>::zeroed(usize::MAX / 4);
    }
}
