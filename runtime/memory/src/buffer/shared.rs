//! [`SendBuffer`]: memory to send from.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::DeserializeSeed;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::markers::{Memory, OnHost};
use super::owned::{Buffer, BufferExt};
use crate::element::{ElementType, Plain};
use crate::handles::Source;
use crate::labelled::Labelled;
use crate::packing::SourceSeed;

/// Shared, read-only memory that a `nocopy` or `nocopypost` parameter is sent from. It derefs to a
/// slice, and clones share the memory.
///
/// A `Vec` or a [`Buffer`] becomes one without a copy, a borrowed slice is copied, and a
/// [`Region`](crate::Region) lends parts of itself as these. A sender has three choices:
///
/// | it passes | and then |
/// |---|---|
/// | `buffer` | the memory is freed once the data has been taken |
/// | `&buffer` | it keeps the buffer. [`make_mut`](Self::make_mut) writes in place if the send is over, and otherwise copies first |
/// | `buffer.when_sent(callback)` | it [gets the buffer back](Self::when_sent) when the send is over |
///
/// A [`DeviceSendBuffer`](crate::DeviceSendBuffer) is one whose memory may be on a device.
///
/// # Example
///
/// ```
/// # use charmeuse_memory::SendBuffer;
/// let mut mine = SendBuffer::from(vec![1, 2]);
/// // A send of `&mine` holds such a clone until it is over.
/// let in_flight = mine.clone();
/// mine.make_mut()[0] = 7;
/// assert_eq!((mine[0], in_flight[0]), (7, 1));
///
/// // Once nothing shares the memory, it is written in place.
/// let address = mine.address();
/// mine.make_mut()[1] = 8;
/// assert_eq!(mine.address(), address);
/// ```
#[doc(alias = "CkSendBuffer")]
#[derive(Clone)]
pub struct SendBuffer<T, M = OnHost> {
    pub(crate) source: Source,
    element: PhantomData<(T, M)>,
}

/// The runtime's access to the untyped handle in a [`SendBuffer`]. Programs cannot name this trait.
#[doc(hidden)]
pub trait SendBufferExt {
    fn from_source(source: Source) -> Self;
    fn into_source(self) -> Source;
    fn source(&self) -> &Source;
}

impl<T, M> SendBufferExt for SendBuffer<T, M> {
    #[inline]
    fn from_source(source: Source) -> Self {
        Self { source, element: PhantomData }
    }

    #[inline]
    fn into_source(self) -> Source {
        self.source
    }

    #[inline]
    fn source(&self) -> &Source {
        &self.source
    }
}

/// The argument of [`SendBuffer::when_sent`]: a `Callback` whose entry takes the buffer `B`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a callback that takes `{B}`",
    note = "declare the callback's entry with one parameter, of the buffer's type"
)]
pub trait SourceCallback<B> {
    /// The buffer together with the callback, which is a `WhenSent`.
    type WhenSent;

    #[doc(hidden)]
    fn pair_with(self, buffer: B) -> Self::WhenSent;
}

impl<T: Plain, M: Memory> SendBuffer<T, M> {
    /// Asks for the buffer back through a source callback, a `Callback<Self>`. Pass the result as a
    /// `nocopy`, `nocopypost` or `nocopydevice` argument. In a `.ci` file, the callback's entry has
    /// a parameter `SendBuffer<T> buffer`.
    ///
    /// The callback is sent once, when the receiver's buffer has been filled, however short the
    /// data is. For a `nocopy` parameter it is sent when the entry has returned, or in SDAG when
    /// the variable has been dropped. In a broadcast it waits for every receiver.
    pub fn when_sent<C: SourceCallback<Self>>(self, callback: C) -> C::WhenSent {
        callback.pair_with(self)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.source.byte_len() / size_of::<T>()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T: Plain> SendBuffer<T> {
    /// The elements, for writing. If a send or a clone still shares them, or they are a read-only
    /// part of a region, this handle first moves to a copy of its own.
    pub fn make_mut(&mut self) -> &mut [T] {
        if !self.source.is_exclusive() {
            *self = Self::from(&**self);
        }
        bytemuck::cast_slice_mut(self.source.bytes_mut().expect("a new copy is not shared"))
    }

    /// Where the first element lives, as [`Buffer::address`] has it.
    pub fn address(&self) -> usize {
        self.source.address()
    }
}

impl<T: Plain> Deref for SendBuffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(self.source.bytes())
    }
}

impl<T: Plain, M: Memory> From<Buffer<T, M>> for SendBuffer<T, M> {
    fn from(buffer: Buffer<T, M>) -> Self {
        Self::from_source(buffer.sink.into())
    }
}

impl<T: Plain> From<Vec<T>> for SendBuffer<T> {
    fn from(values: Vec<T>) -> Self {
        Buffer::from(values).into()
    }
}

/// Shares the memory.
impl<T: Plain, M: Memory> From<&Self> for SendBuffer<T, M> {
    fn from(buffer: &Self) -> Self {
        buffer.clone()
    }
}

/// Copies the elements.
impl<T: Plain> From<&[T]> for SendBuffer<T> {
    fn from(values: &[T]) -> Self {
        Self::from_source(Source::copy_of(ElementType::of::<T>(), bytemuck::cast_slice(values)))
    }
}

/// Copies the elements.
impl<T: Plain> From<&Vec<T>> for SendBuffer<T> {
    fn from(values: &Vec<T>) -> Self {
        values.as_slice().into()
    }
}

/// Copies the elements.
impl<T: Plain, const N: usize> From<&[T; N]> for SendBuffer<T> {
    fn from(values: &[T; N]) -> Self {
        values.as_slice().into()
    }
}

/// Fails, and returns the handle, while the memory is shared or if it is a read-only part of a region.
impl<T: Plain, M: Memory> TryFrom<SendBuffer<T, M>> for Buffer<T, M> {
    type Error = SendBuffer<T, M>;

    fn try_from(buffer: SendBuffer<T, M>) -> Result<Self, SendBuffer<T, M>> {
        buffer.source.into_own_sink().map(Self::from_sink).map_err(SendBuffer::from_source)
    }
}

/// An empty buffer.
impl<T: Plain> Default for SendBuffer<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T: Plain + fmt::Debug> fmt::Debug for SendBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// Serialised as raw bytes, so that it can be an ordinary parameter, such as a source callback's.
impl<T: Plain> Serialize for SendBuffer<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Labelled(ElementType::of::<T>(), &self.source).serialize(serializer)
    }
}

impl<'de, T: Plain> Deserialize<'de> for SendBuffer<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let element = ElementType::of::<T>();
        Labelled(element, SourceSeed(element)).deserialize(deserializer).map(Self::from_source)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn only_the_last_handle_may_write() {
        let mut first = SendBuffer::from(vec![1_u32]);
        let address = first.address();
        let second = Buffer::try_from(first.clone()).unwrap_err();
        drop(second);
        first.make_mut()[0] = 2;
        let buffer = Buffer::try_from(first).unwrap();
        assert_eq!((buffer.address(), buffer[0]), (address, 2));
    }

    #[test]
    fn a_release_hook_runs_once_after_the_last_clone_and_returns_sole_ownership() {
        let (hook, returned) = mpsc::channel();
        let source = SendBuffer::from(vec![5_u8]).source;
        let hooked = source.with_release_hook(move |source| hook.send(source).unwrap());
        let clone = hooked.clone();
        drop(hooked);
        assert!(returned.try_recv().is_err());
        drop(clone);
        assert_eq!(returned.try_recv().unwrap().bytes_mut(), Some(&mut [5][..]));
    }

    #[test]
    fn serialises_as_whole_elements() {
        let bytes = postcard::to_stdvec(&SendBuffer::from(vec![1_u16, 2, 3])).unwrap();
        assert_eq!(*postcard::from_bytes::<SendBuffer<u16>>(&bytes).unwrap(), [1, 2, 3]);
        assert!(postcard::from_bytes::<SendBuffer<u32>>(&bytes).is_err());
        let buffer: Buffer<u16> = postcard::from_bytes(&bytes).unwrap();
        assert_eq!(postcard::to_stdvec(&buffer).unwrap(), bytes);
    }
}
