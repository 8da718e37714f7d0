//! The host as a device. It has memory of its own, so that a program copies what it would on a GPU.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};

use super::driver::{Driver, Fault, Loader, Outcome, RawEvent, RawMemory, RawQueue};
use super::{ALIGN, CopyAddress, NativeMemory, NativeQueue};

pub(super) struct Library;

impl Loader for Library {
    fn count(&self) -> Outcome<usize> {
        Ok(1)
    }

    fn open(&self, _: usize) -> Outcome<Box<dyn Driver>> {
        Ok(Box::new(Host { opened: Instant::now() }))
    }
}

/// Work is done as it is queued, so a queue is nothing, and an event is its nanoseconds since this.
struct Host {
    opened: Instant,
}

fn start(spot: CopyAddress) -> *mut u8 {
    match spot {
        CopyAddress::Host(start) => start.as_ptr(),
        CopyAddress::Device(memory, at) => memory.0.cast::<u8>().wrapping_add(at),
    }
}

impl Driver for Host {
    fn name(&self) -> String {
        "the CPU".into()
    }

    fn allocate(&self, bytes: usize) -> Outcome<RawMemory> {
        self.pin(bytes).map(|(memory, _)| memory)
    }

    unsafe fn free(&self, memory: RawMemory, bytes: usize) {
        // SAFETY: `pin` has allocated it with this layout.
        unsafe { dealloc(memory.0.cast(), Layout::from_size_align_unchecked(bytes, ALIGN)) }
    }

    fn address(&self, memory: RawMemory) -> Option<NonNull<u8>> {
        NonNull::new(memory.0.cast())
    }

    fn native_memory(&self, _: RawMemory, _: usize, _: usize) -> NativeMemory {
        NativeMemory::Host
    }

    fn pin(&self, bytes: usize) -> Outcome<(RawMemory, NonNull<u8>)> {
        let layout = Layout::from_size_align(bytes, ALIGN).ok().filter(|_| bytes > 0);
        // SAFETY: the layout is not empty. The memory is zeroed because views read it as a slice.
        let start = layout.and_then(|layout| NonNull::new(unsafe { alloc_zeroed(layout) }));
        start.map(|start| (RawMemory(start.as_ptr().cast()), start)).ok_or(Fault::OutOfMemory)
    }

    unsafe fn unpin(&self, memory: RawMemory, _: NonNull<u8>, bytes: usize) {
        // SAFETY: the two kinds of memory are one.
        unsafe { self.free(memory, bytes) }
    }

    fn new_queue(&self) -> Outcome<RawQueue> {
        Ok(RawQueue(ptr::null_mut()))
    }

    unsafe fn drop_queue(&self, _: RawQueue) {}

    fn native_queue(&self, _: RawQueue) -> NativeQueue {
        NativeQueue::Host
    }

    unsafe fn copy(
        &self,
        _: RawQueue,
        from: CopyAddress,
        to: CopyAddress,
        bytes: usize,
    ) -> Outcome<()> {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(start(from), start(to), bytes) };
        Ok(())
    }

    unsafe fn finish(&self, _: RawQueue) -> Outcome<()> {
        Ok(())
    }

    unsafe fn track(&self, _: RawQueue, _: RawEvent) -> Outcome<()> {
        Ok(())
    }

    unsafe fn record(&self, _: RawQueue) -> Outcome<RawEvent> {
        Ok(RawEvent(ptr::without_provenance_mut(self.opened.elapsed().as_nanos() as usize)))
    }

    unsafe fn drop_event(&self, _: RawEvent) {}

    unsafe fn follow(&self, _: RawQueue, _: RawEvent) -> Outcome<()> {
        Ok(())
    }

    unsafe fn has_happened(&self, _: RawQueue, _: RawEvent) -> Outcome<bool> {
        Ok(true)
    }

    unsafe fn wait(&self, _: RawQueue, _: RawEvent) -> Outcome<()> {
        Ok(())
    }

    unsafe fn between(&self, first: RawEvent, second: RawEvent) -> Outcome<Duration> {
        Ok(Duration::from_nanos(second.0.addr().wrapping_sub(first.0.addr()) as u64))
    }
}
