//! Borrowed elements on a device, for kernels.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::ptr::NonNull;

use crate::device::{Backend, NativeMemory, Queue, SubBuffer};
use crate::element::Plain;
use crate::storage::{MemoryKind, Storage};

/// Elements on a device, side by side, that a kernel may read.
///
/// Launching one is the program's own `unsafe` call to the driver. It is sound if the kernel stays
/// within the elements, and is queued on [`queue`](Self::queue) while the view lives. It need not
/// have finished by the view's end.
pub struct DeviceView<'a, T> {
    storage: &'a Storage,
    bytes: Range<usize>,
    queue: &'a Queue,
    /// What kernels name in place of the whole allocation, on another queue than its home.
    sub_buffer: Option<&'a SubBuffer>,
    writes: bool,
    element: PhantomData<&'a [T]>,
}

/// Elements on a device that a kernel may write too. It derefs to a [`DeviceView`].
pub struct DeviceViewMut<'a, T>(DeviceView<'a, T>, PhantomData<&'a mut [T]>);

impl<'a, T: Plain> DeviceView<'a, T> {
    /// # Safety
    ///
    /// The bytes must be within the storage, which is on a device, and nothing on the host may write
    /// them during `'a`.
    #[inline]
    pub(crate) unsafe fn new(storage: &'a Storage, bytes: Range<usize>, queue: &'a Queue) -> Self {
        Self { storage, bytes, queue, sub_buffer: None, writes: false, element: PhantomData }
    }

    /// Has kernels use a sub-buffer, which must be the one for these bytes.
    #[cfg(feature = "fields")]
    #[inline]
    pub(crate) fn through(self, sub_buffer: Option<&'a SubBuffer>) -> Self {
        Self { sub_buffer, ..self }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / size_of::<T>()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where to launch kernels that use it.
    pub fn queue(&self) -> &'a Queue {
        self.queue
    }

    /// The driver's handle. Ask for it right before each launch: with OpenCL, this call is what puts the
    /// kernel after other queues' work on neighbouring elements.
    pub fn native(&self) -> NativeMemory {
        let MemoryKind::Device(allocation, at) = &self.storage.location else {
            unreachable!("see `new`")
        };
        let elements = (at + self.bytes.start..at + self.bytes.end, size_of::<T>());
        allocation.for_kernel(self.queue, self.sub_buffer, elements, self.writes)
    }

    /// The elements, if the device is the [host](Backend::Host).
    pub fn as_slice(&self) -> Option<&[T]> {
        // SAFETY: by `new`'s contract nothing on the host writes them, and the host device never runs ahead.
        self.on_host_device().map(|bytes| bytemuck::cast_slice(unsafe { bytes.as_ref() }))
    }

    fn on_host_device(&self) -> Option<NonNull<[u8]>> {
        (self.storage.location.home_queue()?.device().backend() == Backend::Host).then(|| {
            // SAFETY: that device's memory is initialised host memory, and the bytes are within it.
            let start = unsafe { self.storage.raw_start().add(self.bytes.start) };
            NonNull::slice_from_raw_parts(start, self.bytes.len())
        })
    }
}

impl<'a, T: Plain> DeviceViewMut<'a, T> {
    /// # Safety
    ///
    /// As for [`DeviceView::new`], and nothing on the host may read them either.
    #[inline]
    pub(crate) unsafe fn new(storage: &'a Storage, bytes: Range<usize>, queue: &'a Queue) -> Self {
        // SAFETY: this function's contract includes that of `DeviceView::new`.
        let view = unsafe { DeviceView::new(storage, bytes, queue) };
        Self(DeviceView { writes: true, ..view }, PhantomData)
    }

    /// As [`DeviceView::through`].
    #[cfg(feature = "fields")]
    #[inline]
    pub(crate) fn through(self, sub_buffer: Option<&'a SubBuffer>) -> Self {
        Self(self.0.through(sub_buffer), PhantomData)
    }

    /// The elements, if the device is the [host](Backend::Host).
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        // SAFETY: by `new`'s contract nothing else uses the elements, and `self` stays borrowed.
        self.on_host_device().map(|mut bytes| bytemuck::cast_slice_mut(unsafe { bytes.as_mut() }))
    }
}

impl<'a, T> Deref for DeviceViewMut<'a, T> {
    type Target = DeviceView<'a, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: Plain> fmt::Debug for DeviceView<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceView({} elements on {})", self.len(), self.queue.device())
    }
}

impl<T: Plain> fmt::Debug for DeviceViewMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceViewMut({} elements on {})", self.len(), self.queue.device())
    }
}
