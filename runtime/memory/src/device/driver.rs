//! The operations that a back end implements, and the raw handles that they work on.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

/// Why an operation of a back end has failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum BackendError {
    #[error("it is out of memory")]
    OutOfMemory,
    /// The host has no such driver or device. Only this lets another back end stand in.
    #[error("{0}")]
    Absent(String),
    #[error("{0}")]
    #[cfg_attr(not(any(feature = "cuda", feature = "opencl")), expect(dead_code))]
    Other(String),
}

pub(super) type BackendResult<T> = Result<T, BackendError>;

/// The alignment of pinned memory and of the host device's, which suits any element of a buffer.
pub(super) const ALIGN: usize = crate::element::LARGEST_ALIGNMENT;

macro_rules! handles {
    ($($name:ident),*) => {$(
        /// A driver's handle for one of its objects.
        #[derive(Clone, Copy)]
        #[cfg_attr(not(any(feature = "cuda", feature = "opencl")), allow(dead_code))]
        pub(crate) struct $name(pub(super) *mut c_void);

        // SAFETY: only a driver follows the pointer, and drivers take their handles from any thread.
        unsafe impl Send for $name {}
        // SAFETY: as for `Send`.
        unsafe impl Sync for $name {}
    )*};
}

handles!(RawMemory, RawQueue, RawEvent);

/// One end of a copy.
#[derive(Clone, Copy)]
pub(super) enum CopyAddress {
    Host(NonNull<u8>),
    /// An allocation, and an offset into it in bytes.
    Device(RawMemory, usize),
}

/// Whether an event notes when it happens, which makes it slower.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timing {
    Timed,
    Untimed,
}

/// A queue as its driver knows it, for launching kernels. The handles stay the queue's, and are
/// valid while it or a clone lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "see the variants")]
pub enum NativeQueue {
    /// A `CUcontext`, which is the device's primary one, and a `CUstream`.
    Cuda { context: *mut c_void, stream: *mut c_void },
    /// A `cl_context`, a `cl_device_id` and a `cl_command_queue`, which runs in order.
    OpenCl { context: *mut c_void, device: *mut c_void, queue: *mut c_void },
    /// The host's, where all work is done within the call that asks for it.
    Host,
}

/// Device memory as its driver knows it, for a kernel's argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "see the variants")]
pub enum NativeMemory {
    /// The `CUdeviceptr` of the first element.
    Cuda { address: u64 },
    /// A `cl_mem`, and how many elements of it come before the first. It may be a sub-buffer, which is valid
    /// only while the view lives.
    OpenCl { buffer: *mut c_void, offset: usize },
    /// The host's, which a view gives as a slice.
    Host,
}

/// An open device, and its name.
pub(super) type OpenDriver = (Arc<dyn Driver>, String);

/// A back end's library, which counts and opens devices.
pub(super) struct Loader {
    pub(super) count: fn() -> BackendResult<usize>,
    /// Opens the device with this number, which is less than the count.
    pub(super) open: fn(usize) -> BackendResult<OpenDriver>,
}

/// An open device. A queue does its work in order. When [`finish`](Self::finish) or
/// [`wait`](Self::wait) returns, even with an error, that work touches no memory any more.
///
/// # Safety
///
/// The callers of the `unsafe` methods must pass handles that this device has made and not released.
pub(super) trait Driver: Send + Sync {
    /// Allocates device memory. `bytes` is not zero. If the memory has an address, that is its handle.
    fn allocate(&self, bytes: usize) -> BackendResult<RawMemory>;
    /// Frees device memory, which no work may still use.
    unsafe fn free(&self, memory: RawMemory, bytes: usize);
    /// The driver's name for the memory's `index`-th element of `size` bytes.
    fn native_memory(&self, memory: RawMemory, index: usize, size: usize) -> NativeMemory;
    /// `None` if queues may use different bytes of one allocation at the same time, with no more ado.
    fn sub_buffers(&self) -> Option<&dyn SubBuffers> {
        None
    }

    /// Allocates uninitialised host memory that the device's copies reach without the CPU.
    fn pin(&self, bytes: usize) -> BackendResult<(RawMemory, NonNull<u8>)>;
    /// Frees pinned memory, which no work may still use.
    unsafe fn unpin(&self, memory: RawMemory, start: NonNull<u8>, bytes: usize);

    fn new_queue(&self) -> BackendResult<RawQueue>;
    unsafe fn drop_queue(&self, queue: RawQueue);
    /// The driver's handles for a queue. This also makes the calling thread ready to use them.
    fn native_queue(&self, queue: RawQueue) -> NativeQueue;
    /// Queues a copy from the first end to the second, of which one at least is on the device. The ends must be in
    /// bounds and apart. Until it is done, the host may write neither and may not read the second.
    unsafe fn copy(
        &self,
        queue: RawQueue,
        ends: [CopyAddress; 2],
        bytes: usize,
    ) -> BackendResult<()>;
    unsafe fn finish(&self, queue: RawQueue) -> BackendResult<()>;
    /// Has the queue fail if the command of this event does. A back end whose queues fail by themselves
    /// does nothing. The event must be alive, and the caller keeps its own reference to it.
    unsafe fn track(&self, queue: RawQueue, event: RawEvent) -> BackendResult<()>;

    /// An event that happens when the work queued so far is done.
    unsafe fn record(&self, queue: RawQueue, timing: Timing) -> BackendResult<RawEvent>;
    unsafe fn drop_event(&self, event: RawEvent);
    /// Has the queue's later work wait for the event.
    unsafe fn follow(&self, queue: RawQueue, event: RawEvent) -> BackendResult<()>;
    /// Polls an event. Here and in `wait`, `queue` is the one that the event was recorded on.
    unsafe fn has_happened(&self, queue: RawQueue, event: RawEvent) -> BackendResult<bool>;
    unsafe fn wait(&self, queue: RawQueue, event: RawEvent) -> BackendResult<()>;
    /// The time between two timed events that have happened.
    unsafe fn between(&self, first: RawEvent, second: RawEvent) -> BackendResult<Duration>;
}

/// The further operations of a device on which concurrent queues must use separate memory objects. A
/// sub-buffer's handle serves in copies and kernels as an allocation's does.
pub(super) trait SubBuffers {
    /// The power of two of which a sub-buffer's first byte must be a multiple.
    fn alignment(&self) -> usize;
    /// Makes a sub-buffer of a live allocation. `bytes` must be within that, aligned and not empty.
    unsafe fn sub_buffer(&self, memory: RawMemory, bytes: Range<usize>)
    -> BackendResult<RawMemory>;
    /// Gives up a live sub-buffer, which queued work may still use.
    unsafe fn release(&self, sub_buffer: RawMemory);
}
