//! Each PE's pool of page-aligned memory, registered with the network once and then reused.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use super::Scoped;
use super::heap::{Extent, SharedHeap};

pub(super) const PAGE: usize = 4 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// Smaller blocks come from the global allocator: the network copies them anyway.
const SMALLEST_POOLED: usize = PAGE;
/// Larger blocks are not in the heap: they are seldom kept, and mapping pages costs more than a copy.
const LARGEST_IN_HEAP: usize = 32 << 20;
/// What one pool keeps idle. The blocks that have been idle longest go first.
const IDLE_BYTES: usize = 128 << 20;
const IDLE_BLOCKS: usize = 256;
/// What one pool has registered at once, idle or in use. Registering pins memory, of which a host
/// allows only so much, so further blocks go without.
const REGISTERED_BYTES: usize = 1 << 30;
const REGISTERED_BLOCKS: usize = 1024;

/// A network that moves registered memory faster than other memory.
pub trait Registrar: Send + Sync {
    /// Registers the memory, if it can, until the result is dropped. Unregistered memory works too.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated until then.
    unsafe fn register(&self, start: NonNull<u8>, bytes: usize) -> Option<Box<dyn Send + Sync>>;
}

/// What a pool has registered.
#[derive(Default)]
struct Registered {
    blocks: usize,
    bytes: usize,
}

struct Registration {
    _handle: Box<dyn Send + Sync>,
    _quota: Quota,
}

/// A block's part of what may be registered. No lock is held for it, as a registrar may use the pool.
struct Quota {
    bytes: usize,
    total: Arc<Mutex<Registered>>,
}

impl Quota {
    fn take(from: &Arc<Mutex<Registered>>, bytes: usize) -> Option<Self> {
        let mut total = from.lock();
        (total.blocks < REGISTERED_BLOCKS && bytes <= REGISTERED_BYTES - total.bytes).then(|| {
            total.blocks += 1;
            total.bytes += bytes;
            Self { bytes, total: from.clone() }
        })
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        let mut total = self.total.lock();
        total.blocks -= 1;
        total.bytes -= self.bytes;
    }
}

/// Initialised memory from the heap, or else from the global allocator, whose calls UCX watches to
/// keep its own caches right.
struct Allocation {
    start: NonNull<u8>,
    layout: Layout,
    registration: Option<Registration>,
    extent: Option<Extent>,
}

// SAFETY: it owns its memory as a `Box<[u8]>` does, and only hands out a raw pointer.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    fn new(bytes: usize, align: usize, contents: Contents<'_>) -> Self {
        let layout = Layout::from_size_align(bytes.max(1), align)
            .expect("the buffer is larger than the address space");
        // SAFETY: the layout is not empty.
        let start =
            NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout));
        // SAFETY: all of this stays within the new block, and initialises it. The advice may be
        // ignored, and has to come before the pages are touched.
        unsafe {
            if align == HUGE_PAGE {
                _ = rustix::mm::madvise(
                    start.as_ptr().cast(),
                    bytes,
                    rustix::mm::Advice::LinuxHugepage,
                );
            }
            contents.initialise(start, bytes);
        }
        Self { start, layout, registration: None, extent: None }
    }

    fn in_heap(heap: &Arc<SharedHeap>, bytes: usize, contents: Contents<'_>) -> Option<Self> {
        let (layout, extent) = (Layout::from_size_align(bytes, PAGE).ok()?, heap.allocate(bytes)?);
        // SAFETY: the extent is new, and has room. Writing it all takes the page faults now, and not in
        // the first transfer.
        unsafe { contents.initialise(extent.start(), bytes) };
        Some(Self { start: extent.start(), layout, registration: None, extent: Some(extent) })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.registration = None;
        if self.extent.is_none() {
            // SAFETY: allocated in `new` with this layout.
            unsafe { dealloc(self.start.as_ptr(), self.layout) }
        }
    }
}

/// What a new block must hold.
#[derive(Clone, Copy)]
pub(super) enum Contents<'a> {
    Zeros,
    /// Zeros that are computed on, and of which only parts are sent.
    Grid,
    /// At its start.
    Copy(&'a [u8]),
    /// Initialised, but about to be overwritten.
    Any,
}

impl Contents<'_> {
    /// The heap has no huge pages, so of the blocks that could have them it takes only those that are
    /// likely to be sent whole.
    fn suit_heap(self, size: usize) -> bool {
        match self {
            Self::Zeros | Self::Copy(_) => size <= LARGEST_IN_HEAP,
            Self::Grid | Self::Any => size < HUGE_PAGE,
        }
    }

    /// # Safety
    ///
    /// `bytes` bytes from `start` must be the caller's own, and enough for a copy.
    unsafe fn initialise(self, start: NonNull<u8>, bytes: usize) {
        let copied = if let Self::Copy(source) = self { source.len() } else { 0 };
        // SAFETY: the caller's promise.
        unsafe {
            start.add(copied).write_bytes(0, bytes - copied);
            self.copy_to(start);
        }
    }

    /// # Safety
    ///
    /// `start` must be the caller's own, with room for a copy.
    unsafe fn copy_to(self, start: NonNull<u8>) {
        if let Self::Copy(source) = self {
            // SAFETY: the caller's promise.
            unsafe { start.as_ptr().copy_from_nonoverlapping(source.as_ptr(), source.len()) }
        }
    }
}

/// Memory that goes back to its pool when dropped, or is freed if the pool is gone.
pub(super) struct Block {
    allocation: Option<Allocation>,
    home: Weak<BufferPool>,
}

impl Block {
    /// At least `bytes` bytes, from this thread's pool if it has one. `align` is at most a page.
    pub(super) fn new(bytes: usize, align: usize, contents: Contents<'_>) -> Self {
        assert!(!matches!(contents, Contents::Copy(source) if source.len() > bytes));
        Scoped::with(&CURRENT, |pool| match pool {
            Some(pool) if bytes >= SMALLEST_POOLED => pool.take(bytes, contents),
            _ => Self {
                allocation: Some(Allocation::new(bytes, align, contents)),
                home: Weak::new(),
            },
        })
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        self.allocation.as_ref().expect("taken only by `drop`").start
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let (Some(pool), Some(allocation)) = (self.home.upgrade(), self.allocation.take()) {
            pool.put_back(allocation);
        }
    }
}

thread_local!(static CURRENT: Scoped<Arc<BufferPool>> = const { Scoped::new() });

/// Idle blocks. The lock is for blocks that other threads drop.
pub struct BufferPool {
    idle: Mutex<Idle>,
    registrar: Option<Box<dyn Registrar>>,
    registered: Arc<Mutex<Registered>>,
    heap: Option<Arc<SharedHeap>>,
}

#[derive(Default)]
struct Idle {
    /// Oldest first.
    blocks: VecDeque<Allocation>,
    bytes: usize,
}

impl BufferPool {
    pub fn new(registrar: Option<Box<dyn Registrar>>, heap: Option<Arc<SharedHeap>>) -> Arc<Self> {
        Arc::new(Self { idle: Mutex::default(), registrar, registered: Arc::default(), heap })
    }

    /// Runs `work` with this as the thread's source of buffers.
    pub fn scope<R>(self: &Arc<Self>, work: impl FnOnce() -> R) -> R {
        Scoped::lend(&CURRENT, self, work)
    }

    fn take(self: &Arc<Self>, bytes: usize, contents: Contents<'_>) -> Block {
        let size = size_class(bytes);
        let heap = self.heap.as_ref().filter(|_| contents.suit_heap(size));
        let allocation = match self.reuse(size, heap.is_some()) {
            Some(allocation) => {
                // SAFETY: an idle block has no other user, and has room for `bytes`.
                unsafe {
                    if let Contents::Zeros | Contents::Grid = contents {
                        allocation.start.write_bytes(0, bytes);
                    }
                    contents.copy_to(allocation.start);
                }
                allocation
            }
            None => self.allocate(heap, size, contents),
        };
        Block { allocation: Some(allocation), home: Arc::downgrade(self) }
    }

    fn reuse(&self, size: usize, may_be_in_heap: bool) -> Option<Allocation> {
        let mut idle = self.idle.lock();
        let newest = (idle.blocks.iter())
            .rposition(|it| it.layout.size() == size && (may_be_in_heap || it.extent.is_none()))?;
        idle.bytes -= size;
        idle.blocks.remove(newest)
    }

    fn allocate(
        &self,
        heap: Option<&Arc<SharedHeap>>,
        size: usize,
        contents: Contents<'_>,
    ) -> Allocation {
        let align = if size >= HUGE_PAGE { HUGE_PAGE } else { PAGE };
        let mut block = (heap.and_then(|heap| Allocation::in_heap(heap, size, contents)))
            .unwrap_or_else(|| Allocation::new(size, align, contents));
        let Some(registrar) = &self.registrar else { return block };
        block.registration = Quota::take(&self.registered, size).and_then(|_quota| {
            // SAFETY: an `Allocation` drops its registration before it frees its memory.
            let _handle = unsafe { registrar.register(block.start, size) }?;
            Some(Registration { _handle, _quota })
        });
        block
    }

    fn put_back(&self, allocation: Allocation) {
        if allocation.layout.size() > IDLE_BYTES {
            return;
        }
        let mut idle = self.idle.lock();
        idle.bytes += allocation.layout.size();
        idle.blocks.push_back(allocation);
        while idle.bytes > IDLE_BYTES || idle.blocks.len() > IDLE_BLOCKS {
            let oldest = idle.blocks.pop_front().expect("over the limit, so not empty");
            idle.bytes -= oldest.layout.size();
            MutexGuard::unlocked(&mut idle, || drop(oldest));
        }
    }
}

/// Rounds up to one of eight sizes per doubling, and to whole pages.
fn size_class(bytes: usize) -> usize {
    let step = PAGE.max((1 << bytes.ilog2()) / 8);
    bytes.checked_next_multiple_of(step).expect("the buffer is larger than the address space")
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::Buffer;

    #[derive(Clone, Default)]
    struct Counter {
        /// One clone per live registration.
        live: Arc<()>,
        made: Arc<AtomicUsize>,
    }

    impl Registrar for Counter {
        unsafe fn register(&self, _: NonNull<u8>, _: usize) -> Option<Box<dyn Send + Sync>> {
            self.made.fetch_add(1, Relaxed);
            Some(Box::new(self.live.clone()))
        }
    }

    /// Runs `work` with a pool. Returns its result, and the registrations made and still live.
    fn counted<R>(work: impl FnOnce() -> R) -> (R, usize, usize) {
        let counter = Counter::default();
        let (made, live) = (counter.made.clone(), Arc::downgrade(&counter.live));
        BufferPool::new(Some(Box::new(counter)), None)
            .scope(|| (work(), made.load(Relaxed), live.strong_count() - 1))
    }

    #[test]
    fn fresh_buffers_reuse_one_registration_and_are_zeroed() {
        let ((), made, live) = counted(|| {
            for _ in 0..100_000 {
                let mut buffer = Buffer::<u8>::zeroed(SMALLEST_POOLED);
                assert_eq!((buffer[0], buffer[SMALLEST_POOLED - 1]), (0, 0));
                (buffer[0], buffer[SMALLEST_POOLED - 1]) = (1, 1);
            }
        });
        assert_eq!((made, live), (1, 1));
    }

    #[test]
    fn idle_blocks_are_bounded_in_count_and_bytes() {
        let burst = |count, bytes| {
            counted(|| drop(Vec::from_iter((0..count).map(|_| Buffer::<u8>::zeroed(bytes))))).2
        };
        assert_eq!(burst(1000, SMALLEST_POOLED), IDLE_BLOCKS);
        assert_eq!(burst(3, IDLE_BYTES / 2), 2);
        assert_eq!(burst(1, IDLE_BYTES + 1), 0);
    }

    #[test]
    fn registrations_are_bounded_and_their_places_are_used_again() {
        let burst = || {
            let zeroed = |_| Buffer::<u8>::zeroed(SMALLEST_POOLED);
            drop(Vec::from_iter((0..2 * REGISTERED_BLOCKS).map(zeroed)));
        };
        assert_eq!(counted(burst).1, REGISTERED_BLOCKS);
        assert_eq!(counted(|| [burst(), burst()]).1, 2 * REGISTERED_BLOCKS);
    }

    #[test]
    fn a_registrar_that_panics_leaves_the_pool_usable() {
        struct Bomb;
        impl Drop for Bomb {
            fn drop(&mut self) {
                panic!("in unregistering");
            }
        }
        struct Failing(AtomicUsize);
        impl Registrar for Failing {
            unsafe fn register(&self, _: NonNull<u8>, _: usize) -> Option<Box<dyn Send + Sync>> {
                assert!(self.0.fetch_add(1, Relaxed) > 0, "in registering");
                Some(Box::new(Bomb))
            }
        }
        let pool = BufferPool::new(Some(Box::new(Failing(0.into()))), None);
        let zeroed = || pool.scope(|| Buffer::<u8>::zeroed(SMALLEST_POOLED));
        assert!(catch_unwind(AssertUnwindSafe(zeroed)).is_err());
        let (buffer, registered) = (zeroed(), pool.registered.clone());
        assert_eq!(registered.lock().blocks, 1);
        drop(pool);
        assert!(catch_unwind(AssertUnwindSafe(|| drop(buffer))).is_err());
        assert_eq!(registered.lock().blocks, 0);
    }

    #[test]
    fn a_registrar_may_use_the_pool() {
        /// Takes a small buffer for each large one, and returns it with that.
        struct Keeper;
        impl Registrar for Keeper {
            unsafe fn register(&self, _: NonNull<u8>, len: usize) -> Option<Box<dyn Send + Sync>> {
                (len > SMALLEST_POOLED)
                    .then(|| Box::new(Buffer::<u8>::zeroed(SMALLEST_POOLED)) as _)
            }
        }
        let pool = BufferPool::new(Some(Box::new(Keeper)), None);
        let large = |_| Buffer::<u8>::zeroed(2 * SMALLEST_POOLED);
        drop(pool.scope(|| Vec::from_iter((0..IDLE_BLOCKS + 1).map(large))));
        let idle = pool.idle.lock();
        assert_eq!(idle.blocks.len(), IDLE_BLOCKS);
        assert!(idle.blocks.iter().any(|it| it.layout.size() == SMALLEST_POOLED));
    }

    #[test]
    fn a_buffer_outlives_its_pool() {
        let (mut buffer, made, _) = counted(|| Buffer::<u64>::zeroed(5000));
        buffer.fill(3);
        assert_eq!((made, buffer.iter().sum::<u64>()), (1, 15_000));
    }

    #[test]
    fn over_aligned_elements_are_aligned_at_every_size() {
        #[derive(Clone, Copy)]
        #[repr(C, align(4096))]
        struct Page([u8; PAGE]);
        // SAFETY: bytes, with no padding.
        unsafe impl bytemuck::Zeroable for Page {}
        // SAFETY: as above.
        unsafe impl bytemuck::Pod for Page {}

        BufferPool::new(None, None).scope(|| {
            for len in [0, 1, 2, 600] {
                assert_eq!(Buffer::<Page>::zeroed(len).as_ptr().addr() % PAGE, 0);
            }
        });
    }
}
