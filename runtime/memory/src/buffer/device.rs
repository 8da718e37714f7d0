//! [`DeviceBuffer`] and [`DeviceSendBuffer`]: buffers whose memory may be on a device.

use std::borrow::Cow;
use std::fmt;

use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::markers::Anywhere;
use super::owned::{Buffer, BufferExt};
use super::shared::{SendBuffer, SendBufferExt};
use crate::device::{DeviceError, Queue};
use crate::device_copy::DeviceCopy;
use crate::element::{ElementType, Plain};
use crate::handles::{Sink, Source};
use crate::storage::Storage;
use crate::view::{DeviceView, DeviceViewMut};

/// Owned memory that a `nocopydevice` parameter is received into, on a device or on the host.
///
/// It comes from [`Queue::zeroed`], [`Queue::upload`], `Field::lend` or [`Buffer::anywhere`], and
/// is posted as any [`Buffer`] is. It does not deref to a slice, since the host may be unable to
/// read it. Use `as_device`, `as_host` or `download` instead.
///
/// ```
/// # use charmeuse_memory::device::{Backend, Device};
/// let queue = Device::open(Backend::Host, 0)?.new_queue()?;
/// let buffer = queue.upload(&[1, 2, 3])?;
/// assert_eq!((buffer.as_host(), buffer.download()?), (None, vec![1, 2, 3]));
/// # Ok::<(), charmeuse_memory::device::DeviceError>(())
/// ```
#[doc(alias = "CkDeviceBufferPost")]
pub type DeviceBuffer<T> = Buffer<T, Anywhere>;

/// Shared, read-only memory that a `nocopydevice` parameter is sent from, on a device or on the host.
///
/// It comes from a [`DeviceBuffer`], `Field::share` or
/// [`SendBuffer::anywhere`]. It is read after the work that its home queue has at the send.
#[doc(alias = "CkDeviceBuffer")]
pub type DeviceSendBuffer<T> = SendBuffer<T, Anywhere>;

impl Queue {
    /// `len` zeros on the device, with this queue as their home. This blocks until the queue's earlier
    /// work is done.
    ///
    /// # Errors
    ///
    /// If the device has no room, or fails.
    pub fn zeroed<T: Plain>(&self, len: usize) -> Result<DeviceBuffer<T>, DeviceError> {
        let bytes = len.saturating_mul(size_of::<T>());
        let storage = Storage::on_device(self, ElementType::of::<T>(), bytes)?;
        // SAFETY: the storage is new, so nothing else uses it.
        unsafe { storage.repeat(&vec![0; size_of::<T>()]) }?;
        Ok(Buffer::from_sink(Sink::new(storage)))
    }

    /// A copy of `values` on the device. It blocks as [`zeroed`](Self::zeroed) does.
    ///
    /// # Errors
    ///
    /// If the device has no room, or fails.
    pub fn upload<T: Plain>(&self, values: &[T]) -> Result<DeviceBuffer<T>, DeviceError> {
        let storage = Storage::on_device(self, ElementType::of::<T>(), size_of_val(values))?;
        // SAFETY: the storage is new, so nothing else uses it.
        unsafe { storage.write(0, bytemuck::cast_slice(values)) }?;
        Ok(Buffer::from_sink(Sink::new(storage)))
    }
}

impl Source {
    fn as_host<T: Plain>(&self) -> Option<&[T]> {
        self.home_queue().is_none().then(|| bytemuck::cast_slice(self.bytes()))
    }

    fn view<T: Plain>(&self) -> Option<DeviceView<'_, T>> {
        // SAFETY: only a `Sink` writes, and `self` is borrowed, so no write can begin during the view.
        Some(unsafe { DeviceView::new(&self.storage, 0..self.byte_len(), self.home_queue()?) })
    }

    fn download<T: Plain>(&self) -> Result<Cow<'_, [T]>, DeviceError> {
        if let Some(values) = self.as_host() {
            return Ok(values.into());
        }
        let mut values = bytemuck::zeroed_vec(self.byte_len() / size_of::<T>());
        // SAFETY: only a `Sink` writes, and `self` is borrowed, so no write can begin during the copy.
        unsafe { self.storage.read(0, bytemuck::cast_slice_mut(&mut values)) }?;
        Ok(values.into())
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>, name: &str, len: usize) -> fmt::Result {
        match self.home_queue() {
            Some(home) => write!(f, "{name}({len} elements on {})", home.device()),
            None => write!(f, "{name}({len} elements on the host)"),
        }
    }
}

impl<T: Plain> Buffer<T> {
    /// Turns the buffer into a [`DeviceBuffer`], without a copy.
    pub fn anywhere(self) -> DeviceBuffer<T> {
        let mut buffer = Buffer::from_sink(self.sink);
        buffer.overflow = self.overflow;
        buffer
    }
}

impl<T: Plain> SendBuffer<T> {
    /// Turns the buffer into a [`DeviceSendBuffer`], without a copy.
    pub fn anywhere(self) -> DeviceSendBuffer<T> {
        SendBuffer::from_source(self.source)
    }
}

impl<T: Plain> DeviceBuffer<T> {
    /// The elements in use, if they are on the host.
    pub fn as_host(&self) -> Option<&[T]> {
        self.sink.0.as_host()
    }

    /// The elements in use, for writing, if they are on the host.
    pub fn as_host_mut(&mut self) -> Option<&mut [T]> {
        self.sink.home_queue().is_none().then(|| bytemuck::cast_slice_mut(self.sink.bytes_mut()))
    }

    /// The elements in use, if they are on a device.
    pub fn as_device(&self) -> Option<DeviceView<'_, T>> {
        self.sink.0.view()
    }

    /// The elements in use, for writing, if they are on a device.
    pub fn as_device_mut(&mut self) -> Option<DeviceViewMut<'_, T>> {
        let Sink(only) = &self.sink;
        // SAFETY: a sink is its storage's only handle, and the view borrows it exclusively.
        Some(unsafe { DeviceViewMut::new(&only.storage, 0..only.byte_len(), only.home_queue()?) })
    }

    /// A copy of the elements in use, from either side. On a device, this blocks until the home
    /// queue's work is done.
    ///
    /// # Errors
    ///
    /// If the device fails.
    pub fn download(&self) -> Result<Vec<T>, DeviceError> {
        self.sink.0.download().map(Cow::into_owned)
    }

    fn try_clone(&self) -> Result<Self, DeviceError> {
        let Sink(only) = &self.sink;
        let Some(home) = only.home_queue() else {
            return Ok(Buffer::from(self.download()?).anywhere());
        };
        let copy = Sink::new(Storage::on_device(home, self.sink.element(), only.byte_len())?);
        // The second handle is gone again before this returns, and only reads.
        DeviceCopy::start(only.clone(), copy)?.finish().map(Buffer::from_sink)
    }
}

impl<T: Plain> DeviceSendBuffer<T> {
    /// The elements, if they are on the host.
    pub fn as_host(&self) -> Option<&[T]> {
        self.source.as_host()
    }

    /// The elements, if they are on a device.
    pub fn as_device(&self) -> Option<DeviceView<'_, T>> {
        self.source.view()
    }

    /// As [`DeviceBuffer::download`].
    ///
    /// # Errors
    ///
    /// If the device fails.
    pub fn download(&self) -> Result<Vec<T>, DeviceError> {
        self.source.download().map(Cow::into_owned)
    }
}

/// Copies the elements in use, on their own side. Panics if the device has no room, or fails.
impl<T: Plain> Clone for DeviceBuffer<T> {
    fn clone(&self) -> Self {
        self.try_clone().unwrap_or_else(|error| panic!("cannot clone a buffer: {error}"))
    }
}

/// Serialised as a [`Buffer`] is, so it is deserialised on the host.
impl<T: Plain> Serialize for DeviceBuffer<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut copy = Buffer::from(self.download().map_err(S::Error::custom)?);
        copy.overflow = self.overflow;
        copy.serialize(serializer)
    }
}

/// Serialised as a [`SendBuffer`] is, so it is deserialised on the host.
impl<T: Plain> Serialize for DeviceSendBuffer<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        SendBuffer::from(self.download().map_err(S::Error::custom)?).serialize(serializer)
    }
}

impl<'de, T: Plain> Deserialize<'de> for DeviceBuffer<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Buffer::<T>::deserialize(deserializer).map(Buffer::anywhere)
    }
}

impl<'de, T: Plain> Deserialize<'de> for DeviceSendBuffer<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        SendBuffer::<T>::deserialize(deserializer).map(SendBuffer::anywhere)
    }
}

impl<T: Plain> fmt::Debug for DeviceBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sink.0.describe(f, "DeviceBuffer", self.len())
    }
}

impl<T: Plain> fmt::Debug for DeviceSendBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.describe(f, "DeviceSendBuffer", self.len())
    }
}
