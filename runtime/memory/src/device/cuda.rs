//! The CUDA back end, on NVIDIA's driver API through `cudarc`.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::result::{self, DriverError, ctx, device, event, primary_ctx, stream};
use cudarc::driver::sys::{self, CUresult};

use super::driver::CopyAddress::{Device, Host};
use super::driver::*;

impl From<DriverError> for BackendError {
    fn from(error: DriverError) -> Self {
        match (error.0, error.error_string()) {
            (CUresult::CUDA_ERROR_OUT_OF_MEMORY, _) => Self::OutOfMemory,
            (code, Ok(text)) => Self::Other(format!("{} ({code:?})", text.to_string_lossy())),
            (code, Err(_)) => Self::Other(format!("{code:?}")),
        }
    }
}

/// The loader of `libcuda`.
pub(super) const LOADER: Loader = Loader { count, open };

/// Tells a driver that is not installed from one that is installed and broken.
fn why_unloadable() -> BackendError {
    // SAFETY: a library of that name is NVIDIA's.
    let error = unsafe { libloading::Library::new("libcuda.so.1") }.err();
    let cause = error.as_ref().and_then(std::error::Error::source).map(ToString::to_string);
    // Only the loader's text, from glibc or from musl, tells that it has found no file.
    match cause.filter(|cause| {
        !cause.contains("libcuda.so.1: cannot open") && !cause.contains("libcuda.so.1: No such")
    }) {
        Some(cause) => BackendError::Other(format!("libcuda.so.1 cannot be loaded: {cause}")),
        None => BackendError::Absent("libcuda.so.1 is missing; install NVIDIA's driver".into()),
    }
}

fn count() -> BackendResult<usize> {
    // SAFETY: a library of that name is NVIDIA's. Without one, any other call would panic.
    if !unsafe { sys::is_culib_present() } {
        return Err(why_unloadable());
    }
    match result::init() {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => return Ok(0),
        Err(DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY)) => {
            return Err(BackendError::Absent(
                "libcuda is the toolkit's stub; install NVIDIA's driver".into(),
            ));
        }
        outcome => outcome?,
    }
    Ok(device::get_count()? as usize)
}

fn open(number: usize) -> BackendResult<OpenDriver> {
    let device = device::get(number as i32)?;
    let name = device::get_name(device)?;
    // SAFETY: the device exists. CUDA's runtime and libraries use this context too.
    let context = unsafe { primary_ctx::retain(device) }?;
    Ok((Arc::new(Cuda { device, context }), name))
}

/// An open CUDA device, with its primary context.
struct Cuda {
    device: sys::CUdevice,
    context: sys::CUcontext,
}

// SAFETY: CUDA lets any number of threads use one context at once.
unsafe impl Send for Cuda {}
// SAFETY: as for `Send`.
unsafe impl Sync for Cuda {}

impl Cuda {
    /// Calls `work` with the context current. It stays so, for UCX and for the program's kernels.
    fn with<T>(&self, work: impl FnOnce() -> Result<T, DriverError>) -> BackendResult<T> {
        Ok(self.make_current().and_then(|()| work())?)
    }

    /// Calls `work` as [`with`](Self::with) does, unless the event is [`HAPPENED`].
    fn with_event(
        &self,
        event: RawEvent,
        work: impl FnOnce(sys::CUevent) -> Result<(), DriverError>,
    ) -> Result<(), DriverError> {
        if event.0 == HAPPENED.0 {
            return Ok(());
        }
        self.make_current().and_then(|()| work(event.0.cast()))
    }

    fn make_current(&self) -> Result<(), DriverError> {
        // SAFETY: `open` has retained the context, and only dropping `self` releases it.
        unsafe { ctx::set_current(self.context) }
    }
}

/// Stands for an event on a stream that had no work left. A real event passes through the GPU, which triples
/// the time of a short transfer between two processes that share one.
const HAPPENED: RawEvent = RawEvent(ptr::null_mut());

/// Whether a query of a stream or an event has found its work done.
fn is_ready(query: Result<(), DriverError>) -> Result<bool, DriverError> {
    match query {
        Err(DriverError(CUresult::CUDA_ERROR_NOT_READY)) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

fn address(memory: RawMemory, at: usize) -> sys::CUdeviceptr {
    (memory.0.addr() + at) as sys::CUdeviceptr
}

impl Driver for Cuda {
    fn allocate(&self, bytes: usize) -> BackendResult<RawMemory> {
        // SAFETY: the host never reads this memory in place, so it need not be initialised.
        // The call is the synchronous one because UCX cannot share memory from a stream's pool.
        let address = self.with(|| unsafe { result::malloc_sync(bytes) })?;
        Ok(RawMemory(ptr::without_provenance_mut(address as usize)))
    }

    unsafe fn free(&self, memory: RawMemory, _: usize) {
        // SAFETY: by `Driver`'s contract the memory is this device's, and no work uses it.
        _ = self.with(|| unsafe { result::free_sync(address(memory, 0)) });
    }

    fn native_memory(&self, memory: RawMemory, index: usize, size: usize) -> NativeMemory {
        NativeMemory::Cuda { address: address(memory, index * size) }
    }

    fn pin(&self, bytes: usize) -> BackendResult<(RawMemory, NonNull<u8>)> {
        // SAFETY: `PinnedBlock::take` initialises the memory. It is not write-combined, which is slow to read.
        let pin = || unsafe { result::malloc_host(bytes, sys::CU_MEMHOSTALLOC_PORTABLE) };
        let start = self.with(pin)?;
        Ok((RawMemory(start), NonNull::new(start.cast()).ok_or(BackendError::OutOfMemory)?))
    }

    unsafe fn unpin(&self, memory: RawMemory, _: NonNull<u8>, _: usize) {
        // SAFETY: by `Driver`'s contract the memory is this device's, and no work uses it.
        _ = self.with(|| unsafe { result::free_host(memory.0) });
    }

    fn new_queue(&self) -> BackendResult<RawQueue> {
        self.with(|| stream::create(stream::StreamKind::NonBlocking)).map(|it| RawQueue(it.cast()))
    }

    unsafe fn drop_queue(&self, queue: RawQueue) {
        // SAFETY: by `Driver`'s contract the queue is live.
        _ = self.with(|| unsafe { stream::destroy(queue.0.cast()) });
    }

    fn native_queue(&self, queue: RawQueue) -> NativeQueue {
        // This makes the context current. If it fails, so will the program's own call, which says why.
        _ = self.with(|| Ok(()));
        NativeQueue::Cuda { context: self.context.cast::<c_void>(), stream: queue.0 }
    }

    unsafe fn copy(
        &self,
        queue: RawQueue,
        ends: [CopyAddress; 2],
        bytes: usize,
    ) -> BackendResult<()> {
        let stream = queue.0.cast();
        // SAFETY: by `Driver`'s contract the handles are live, and the ends in bounds and apart.
        let copy = || unsafe {
            match ends {
                [Host(from), Device(to, at)] => {
                    sys::cuMemcpyHtoDAsync_v2(address(to, at), from.as_ptr().cast(), bytes, stream)
                }
                [Device(from, at), Host(to)] => {
                    sys::cuMemcpyDtoHAsync_v2(to.as_ptr().cast(), address(from, at), bytes, stream)
                }
                [Device(from, from_at), Device(to, at)] => {
                    let (to, from) = (address(to, at), address(from, from_at));
                    sys::cuMemcpyDtoDAsync_v2(to, from, bytes, stream)
                }
                [Host(_), Host(_)] => unreachable!("one end is on the device"),
            }
        };
        self.with(|| copy().result())
    }

    unsafe fn finish(&self, queue: RawQueue) -> BackendResult<()> {
        // SAFETY: by `Driver`'s contract the handles are live and this device's.
        self.with(|| unsafe { stream::synchronize(queue.0.cast()) })
    }

    unsafe fn track(&self, _: RawQueue, _: RawEvent) -> BackendResult<()> {
        Ok(())
    }

    unsafe fn record(&self, queue: RawQueue, timing: Timing) -> BackendResult<RawEvent> {
        let stream = queue.0.cast();
        self.with(|| {
            let flags = match timing {
                Timing::Timed => sys::CUevent_flags::CU_EVENT_DEFAULT,
                // SAFETY: by `Driver`'s contract the queue is live.
                Timing::Untimed if is_ready(unsafe { sys::cuStreamQuery(stream) }.result())? => {
                    return Ok(HAPPENED);
                }
                Timing::Untimed => sys::CUevent_flags::CU_EVENT_DISABLE_TIMING,
            };
            let made = event::create(flags)?;
            // SAFETY: the event is new, and by `Driver`'s contract the queue is live.
            unsafe { event::record(made, stream).inspect_err(|_| _ = event::destroy(made)) }?;
            Ok(RawEvent(made.cast()))
        })
    }

    unsafe fn drop_event(&self, event: RawEvent) {
        // SAFETY: by `Driver`'s contract the event is live. CUDA keeps one that is still pending.
        _ = self.with_event(event, |event| unsafe { event::destroy(event) });
    }

    unsafe fn follow(&self, queue: RawQueue, event: RawEvent) -> BackendResult<()> {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: by `Driver`'s contract the handles are live and this device's.
        Ok(self.with_event(event, |event| unsafe {
            stream::wait_event(queue.0.cast(), event, flags)
        })?)
    }

    unsafe fn has_happened(&self, _: RawQueue, event: RawEvent) -> BackendResult<bool> {
        // SAFETY: by `Driver`'s contract the handles are live and this device's.
        Ok(is_ready(self.with_event(event, |event| unsafe { event::query(event) }))?)
    }

    unsafe fn wait(&self, _: RawQueue, event: RawEvent) -> BackendResult<()> {
        // SAFETY: by `Driver`'s contract the handles are live and this device's.
        Ok(self.with_event(event, |event| unsafe { event::synchronize(event) })?)
    }

    unsafe fn between(&self, first: RawEvent, second: RawEvent) -> BackendResult<Duration> {
        // SAFETY: by `Driver`'s contract the handles are live and this device's.
        let millis = self.with(|| unsafe { event::elapsed(first.0.cast(), second.0.cast()) })?;
        Ok(Duration::try_from_secs_f32(millis / 1e3).unwrap_or_default())
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // SAFETY: `open` retained the context once, and all that was made in it holds the `Device`.
        _ = unsafe { primary_ctx::release(self.device) };
    }
}
