//! The host as a device. It has memory of its own, so that a program copies what it would on a GPU.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::driver::*;

/// The loader of the host device, which has nothing to load.
pub(super) const LOADER: Loader = Loader {
    count: || Ok(1),
    open: |_| Ok((Arc::new(HostDriver { opened: Instant::now() }), "the CPU".into())),
};

/// The host as an open device. Work is done as it is queued, so a queue has no state, and an event is
/// just the nanoseconds since `opened`.
struct HostDriver {
    opened: Instant,
}

fn start(address: CopyAddress) -> *mut u8 {
    match address {
        CopyAddress::Host(start) => start.as_ptr(),
        CopyAddress::Device(memory, at) => memory.0.cast::<u8>().wrapping_add(at),
    }
}

impl Driver for HostDriver {
    fn allocate(&self, bytes: usize) -> BackendResult<RawMemory> {
        self.pin(bytes).map(|(memory, _)| memory)
    }

    unsafe fn free(&self, memory: RawMemory, bytes: usize) {
        // SAFETY: `pin` has allocated the memory with this layout.
        unsafe { dealloc(memory.0.cast(), Layout::from_size_align_unchecked(bytes, ALIGN)) }
    }

    fn native_memory(&self, _: RawMemory, _: usize, _: usize) -> NativeMemory {
        NativeMemory::Host
    }

    fn pin(&self, bytes: usize) -> BackendResult<(RawMemory, NonNull<u8>)> {
        let layout = Layout::from_size_align(bytes, ALIGN).ok().filter(|_| bytes > 0);
        // SAFETY: the layout is not empty. The memory is zeroed because views read it as a slice.
        let start = layout.and_then(|layout| NonNull::new(unsafe { alloc_zeroed(layout) }));
        let start = start.ok_or(BackendError::OutOfMemory)?;
        Ok((RawMemory(start.as_ptr().cast()), start))
    }

    unsafe fn unpin(&self, memory: RawMemory, _: NonNull<u8>, bytes: usize) {
        // SAFETY: this device's pinned memory is allocated as its device memory is.
        unsafe { self.free(memory, bytes) }
    }

    fn new_queue(&self) -> BackendResult<RawQueue> {
        Ok(RawQueue(ptr::null_mut()))
    }

    unsafe fn drop_queue(&self, _: RawQueue) {}

    fn native_queue(&self, _: RawQueue) -> NativeQueue {
        NativeQueue::Host
    }

    unsafe fn copy(&self, _: RawQueue, ends: [CopyAddress; 2], bytes: usize) -> BackendResult<()> {
        // SAFETY: by `Driver`'s contract the two ends are in bounds and apart.
        unsafe { ptr::copy_nonoverlapping(start(ends[0]), start(ends[1]), bytes) };
        Ok(())
    }

    unsafe fn finish(&self, _: RawQueue) -> BackendResult<()> {
        Ok(())
    }

    unsafe fn track(&self, _: RawQueue, _: RawEvent) -> BackendResult<()> {
        Ok(())
    }

    unsafe fn record(&self, _: RawQueue, _: Timing) -> BackendResult<RawEvent> {
        Ok(RawEvent(ptr::without_provenance_mut(self.opened.elapsed().as_nanos() as usize)))
    }

    unsafe fn drop_event(&self, _: RawEvent) {}

    unsafe fn follow(&self, _: RawQueue, _: RawEvent) -> BackendResult<()> {
        Ok(())
    }

    unsafe fn has_happened(&self, _: RawQueue, _: RawEvent) -> BackendResult<bool> {
        Ok(true)
    }

    unsafe fn wait(&self, _: RawQueue, _: RawEvent) -> BackendResult<()> {
        Ok(())
    }

    unsafe fn between(&self, first: RawEvent, second: RawEvent) -> BackendResult<Duration> {
        Ok(Duration::from_nanos(second.0.addr().wrapping_sub(first.0.addr()) as u64))
    }
}
