//! Each PE's pool of page-aligned memory, registered with the network once and then reused.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::mm::{Advice, madvise};

use crate::element::PAGE;
use crate::heap::{HeapExtent, SharedHeap};
use crate::idle_blocks::{IdleBlocks, Reusable, size_class};
use crate::scoped::Scoped;

const HUGE_PAGE: usize = 2 << 20;
/// The smallest pooled block. Smaller ones come from the global allocator, as networks copy them anyway.
const SMALLEST_POOLED: usize = PAGE;
/// The largest block in the shared heap. Larger ones are seldom kept, and mapping costs more than a copy.
const LARGEST_IN_HEAP: usize = 32 << 20;
/// The most that one pool keeps idle. The blocks that have been idle longest are freed first.
const IDLE_BYTES: usize = 128 << 20;
const IDLE_BLOCKS: usize = 256;
/// The most that one pool has registered, idle or in use. Registering pins memory, of which a host
/// allows only so much, so further blocks stay unregistered.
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

/// The totals of what a pool has registered.
#[derive(Default)]
struct Registered {
    blocks: usize,
    bytes: usize,
}

/// One block's registration with the network, and its share of the limits on those. Dropping it ends both.
struct Registration {
    /// What the registrar has returned, whose destructor deregisters the memory. That destructor may use the
    /// pool, so it must not run under one of the pool's locks.
    _handle: Box<dyn Send + Sync>,
    // Fields drop in this order, even on a panic, so the share is free only once the memory is deregistered.
    _quota: Quota,
}

/// One block's share of the limits on registered memory. Dropping it frees the share.
struct Quota {
    bytes: usize,
    total: Arc<Mutex<Registered>>,
}

impl Quota {
    /// Takes a share of the limits, if there is room.
    fn reserve(from: &Arc<Mutex<Registered>>, bytes: usize) -> Option<Self> {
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

/// Memory from the global allocator, whose calls UCX watches to keep its own caches right.
struct GlobalAllocation(NonNull<u8>, Layout);

impl GlobalAllocation {
    fn new(bytes: usize, align: usize) -> Self {
        let layout = Layout::from_size_align(bytes.max(1), align)
            .expect("the buffer is larger than the address space");
        // SAFETY: the layout is not empty.
        let start =
            NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout));
        if align == HUGE_PAGE && !cfg!(miri) {
            // SAFETY: the range is the new allocation, and this advice changes no contents. It may be ignored,
            // and has to come before the pages are touched.
            _ = unsafe { madvise(start.as_ptr().cast(), bytes, Advice::LinuxHugepage) };
        }
        Self(start, layout)
    }
}

impl Drop for GlobalAllocation {
    fn drop(&mut self) {
        // SAFETY: `new` has allocated the memory with this layout.
        unsafe { dealloc(self.0.as_ptr(), self.1) }
    }
}

/// Where a block's memory has come from.
enum Backing {
    Heap(HeapExtent),
    Global(GlobalAllocation),
}

/// Initialised memory on the host.
pub(crate) struct HostBlock {
    // Fields drop in this order, even on a panic, so the registration ends before the memory is freed.
    registration: Option<Registration>,
    backing: Backing,
}

// SAFETY: a block owns its memory as a `Box<[u8]>` does, and only hands out a raw pointer.
unsafe impl Send for HostBlock {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostBlock {}

impl HostBlock {
    /// Allocates from `heap` if that has room. Writing all of the block takes its page faults now, and not in
    /// the first transfer.
    fn new(
        bytes: usize,
        align: usize,
        contents: InitialBytes<'_>,
        heap: Option<&Arc<SharedHeap>>,
    ) -> Self {
        assert!(contents.fit_in(bytes));
        let in_heap = heap.and_then(|heap| heap.allocate(bytes)).map(Backing::Heap);
        let backing =
            in_heap.unwrap_or_else(|| Backing::Global(GlobalAllocation::new(bytes, align)));
        let block = Self { registration: None, backing };
        // SAFETY: the block is new and has `bytes` bytes, in which the contents fit, as asserted above.
        unsafe {
            let copied = contents.copy_to(block.start());
            block.start().add(copied).write_bytes(0, bytes - copied);
        }
        block
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        match &self.backing {
            Backing::Heap(extent) => extent.start(),
            Backing::Global(allocation) => allocation.0,
        }
    }
}

/// What a new block must hold.
#[derive(Clone, Copy)]
pub(crate) enum InitialBytes<'a> {
    Zeros,
    /// Zeros for a region. A program computes in a region and sends only parts of it, so huge pages serve a
    /// large one better than the shared heap does.
    Grid,
    /// These bytes, at the start of the block.
    Copy(&'a [u8]),
    /// Any initialised bytes, which are about to be overwritten.
    Any,
}

impl InitialBytes<'_> {
    /// Whether a block belongs in the shared heap. That has no huge pages, so of the blocks that could
    /// have them it takes only those that are likely to be sent whole.
    fn suit_heap(self, size: usize) -> bool {
        match self {
            Self::Zeros | Self::Copy(_) => size <= LARGEST_IN_HEAP,
            Self::Grid | Self::Any => size < HUGE_PAGE,
        }
    }

    fn fit_in(self, bytes: usize) -> bool {
        !matches!(self, Self::Copy(source) if source.len() > bytes)
    }

    /// Writes what `Copy` holds, and returns its length.
    ///
    /// # Safety
    ///
    /// The caller must own the memory at `start`, which must have room for that.
    unsafe fn copy_to(self, start: NonNull<u8>) -> usize {
        let Self::Copy(source) = self else { return 0 };
        // SAFETY: the caller owns the target, so it is apart from the borrowed source.
        unsafe { start.as_ptr().copy_from_nonoverlapping(source.as_ptr(), source.len()) };
        source.len()
    }
}

/// Memory that goes back to its pool when dropped, or is freed if the pool is gone.
pub(crate) type PoolBlock = Reusable<HostBlock>;

/// Allocates at least `bytes` bytes, from this thread's pool if it has one. `align` is at most a page.
pub(crate) fn allocate(bytes: usize, align: usize, contents: InitialBytes<'_>) -> PoolBlock {
    Scoped::with(&CURRENT, |pool| match pool {
        Some(pool) if bytes >= SMALLEST_POOLED => pool.take(bytes, contents),
        _ => Reusable::new(HostBlock::new(bytes, align, contents, None), bytes, None),
    })
}

thread_local!(static CURRENT: Scoped<BufferPool> = const { Scoped::new() });

/// One PE's pool of blocks. A block returns to it from whichever thread drops the block.
pub struct BufferPool {
    idle: Arc<IdleBlocks<HostBlock>>,
    registrar: Option<Box<dyn Registrar>>,
    registered: Arc<Mutex<Registered>>,
    heap: Option<Arc<SharedHeap>>,
}

impl BufferPool {
    /// An empty pool, whose blocks `registrar` registers and, where they suit it, `heap` provides.
    pub fn new(registrar: Option<Box<dyn Registrar>>, heap: Option<Arc<SharedHeap>>) -> Arc<Self> {
        let idle = IdleBlocks::new(IDLE_BYTES, IDLE_BLOCKS);
        Arc::new(Self { idle, registrar, registered: Arc::default(), heap })
    }

    /// Runs `work` with this as the thread's source of buffers.
    pub fn scope<R>(&self, work: impl FnOnce() -> R) -> R {
        Scoped::lend(&CURRENT, self, work)
    }

    fn take(&self, bytes: usize, contents: InitialBytes<'_>) -> PoolBlock {
        let size = size_class(bytes).expect("the buffer is larger than the address space");
        let heap = self.heap.as_ref().filter(|_| contents.suit_heap(size));
        let suits = |it: &HostBlock| heap.is_some() || matches!(it.backing, Backing::Global(_));
        let Some(idle) = self.idle.take(size, suits) else {
            let align = if size >= HUGE_PAGE { HUGE_PAGE } else { PAGE };
            let mut block = HostBlock::new(size, align, contents, heap);
            self.register(&mut block, size);
            return Reusable::new(block, size, Some(&self.idle));
        };
        assert!(contents.fit_in(bytes));
        // SAFETY: an idle block has no other user, and has room for `bytes`, in which the contents fit.
        unsafe {
            if let InitialBytes::Zeros | InitialBytes::Grid = contents {
                idle.start().write_bytes(0, bytes);
            }
            contents.copy_to(idle.start());
        }
        Reusable::new(idle, size, Some(&self.idle))
    }

    /// Registers a new block, if the network and the limits allow that.
    fn register(&self, block: &mut HostBlock, bytes: usize) -> Option<()> {
        let registrar = self.registrar.as_ref()?;
        let _quota = Quota::reserve(&self.registered, bytes)?;
        // SAFETY: a `HostBlock` drops its registration before it frees its memory.
        let _handle = unsafe { registrar.register(block.start(), bytes) }?;
        block.registration = Some(Registration { _handle, _quota });
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::buffer::Buffer;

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
            for _ in 0..if cfg!(miri) { 100 } else { 100_000 } {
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
    fn a_block_counts_as_registered_until_it_is_deregistered() {
        struct Witness(Arc<Mutex<Registered>>);
        impl Drop for Witness {
            fn drop(&mut self) {
                assert_eq!(self.0.lock().blocks, 1);
            }
        }
        let total = Arc::default();
        let _quota = Quota::reserve(&total, PAGE).unwrap();
        drop(Registration { _handle: Box::new(Witness(total.clone())), _quota });
        assert_eq!(total.lock().blocks, 0);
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
        assert_eq!(pool.idle.sizes().len(), IDLE_BLOCKS);
        assert!(pool.idle.sizes().contains(&SMALLEST_POOLED));
    }

    #[test]
    fn a_buffer_outlives_its_pool() {
        let (mut buffer, made, _) = counted(|| Buffer::<u64>::zeroed(5000));
        buffer.fill(3);
        assert_eq!((made, buffer.iter().sum::<u64>()), (1, 15_000));
    }

    #[test]
    fn over_aligned_elements_are_aligned_at_every_size() {
        #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C, align(4096))]
        struct Page([u8; PAGE]);

        BufferPool::new(None, None).scope(|| {
            for len in [0, 1, 2, 600] {
                assert_eq!(Buffer::<Page>::zeroed(len).as_ptr().addr() % PAGE, 0);
            }
        });
    }
}
