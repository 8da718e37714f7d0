//! The operations of a back end.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::time::Duration;

/// Why an operation has failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("it is out of memory")]
    OutOfMemory,
    /// The host has no such driver or device. Only this lets another back end stand in.
    #[error("{0}")]
    Absent(String),
    #[error("{0}")]
    #[cfg_attr(not(any(feature = "cuda", feature = "opencl")), expect(dead_code))]
    Other(String),
}

pub(super) type Outcome<T> = Result<T, Fault>;

macro_rules! handles {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy)]
        #[cfg_attr(not(any(feature = "cuda", feature = "opencl")), allow(dead_code))]
        pub struct $name(pub(super) *mut c_void);

        // SAFETY: a driver takes its handles from any thread.
        unsafe impl Send for $name {}
        // SAFETY: as above.
        unsafe impl Sync for $name {}
    )*};
}

handles!(RawMemory, RawQueue, RawEvent);

/// One end of a copy.
#[derive(Clone, Copy)]
pub enum CopyAddress {
    Host(NonNull<u8>),
    /// So many bytes into an allocation.
    Device(RawMemory, usize),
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
    /// A `cl_mem`, and how many elements of it come before the first.
    OpenCl { buffer: *mut c_void, offset: usize },
    /// The host's, which a view gives as a slice.
    Host,
}

/// A back end's library.
pub(super) trait Loader {
    fn count(&self) -> Outcome<usize>;

    /// `number` is less than the count.
    fn open(&self, number: usize) -> Outcome<Box<dyn Driver>>;
}

/// An open device. A queue does its work in order. When [`finish`](Self::finish) or
/// [`wait`](Self::wait) returns, even with an error, that work touches no memory any more.
///
/// # Safety
///
/// The callers of the `unsafe` methods must pass handles that this device has made and not released.
pub(super) trait Driver: Send + Sync {
    fn name(&self) -> String;

    /// `bytes` is not zero.
    fn allocate(&self, bytes: usize) -> Outcome<RawMemory>;
    /// No work may still use it.
    unsafe fn free(&self, memory: RawMemory, bytes: usize);
    /// Where it lies, if it shares an address space with the host.
    fn address(&self, memory: RawMemory) -> Option<NonNull<u8>>;
    /// Its `index`-th element of `size` bytes.
    fn native_memory(&self, memory: RawMemory, index: usize, size: usize) -> NativeMemory;

    /// Host memory, not initialised, that copies reach without the CPU.
    fn pin(&self, bytes: usize) -> Outcome<(RawMemory, NonNull<u8>)>;
    /// No work may still use it.
    unsafe fn unpin(&self, memory: RawMemory, start: NonNull<u8>, bytes: usize);

    fn new_queue(&self) -> Outcome<RawQueue>;
    unsafe fn drop_queue(&self, queue: RawQueue);
    /// Also makes the thread ready to use the handles.
    fn native_queue(&self, queue: RawQueue) -> NativeQueue;
    /// Queues a copy of some bytes, with one end at least on the device. The ends must be in bounds
    /// and apart. Until it is done, the host may write neither and may not read `to`.
    unsafe fn copy(
        &self,
        queue: RawQueue,
        from: CopyAddress,
        to: CopyAddress,
        bytes: usize,
    ) -> Outcome<()>;
    unsafe fn finish(&self, queue: RawQueue) -> Outcome<()>;
    /// Has the queue fail if the command of this event does. A back end whose queues fail by themselves
    /// does nothing. The event must be alive, and the caller keeps its own reference to it.
    unsafe fn track(&self, queue: RawQueue, event: RawEvent) -> Outcome<()>;

    /// An event that happens when the work queued so far is done.
    unsafe fn record(&self, queue: RawQueue) -> Outcome<RawEvent>;
    unsafe fn drop_event(&self, event: RawEvent);
    /// Has the queue's later work wait for the event.
    unsafe fn follow(&self, queue: RawQueue, event: RawEvent) -> Outcome<()>;
    /// `queue` is the one that the event was recorded on, as it is for `wait`.
    unsafe fn has_happened(&self, queue: RawQueue, event: RawEvent) -> Outcome<bool>;
    unsafe fn wait(&self, queue: RawQueue, event: RawEvent) -> Outcome<()>;
    /// The time between two events that have happened.
    unsafe fn between(&self, first: RawEvent, second: RawEvent) -> Outcome<Duration>;
}
