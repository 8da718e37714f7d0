//! Each PE's pool of aligned blocks of memory, which are reused and keep their registration with the network.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::Arc;

use rustix::mm::{Advice, madvise};

use crate::heap::{HeapExtent, SharedHeap};
use crate::idle_blocks::{IdleBlocks, Reusable, size_class};
use crate::pages::PageSizes;
use crate::registration::{Budget, LazyRegistration, LimitedRegistrar, Registrar};
use crate::scoped::Scoped;
use crate::small_blocks;

/// The smallest pooled block. Networks copy smaller ones anyway, so those are not registered.
pub(crate) const SMALLEST_POOLED: usize = 4 << 10;
/// The largest block in the shared heap. Larger ones are seldom kept, and mapping costs more than a copy.
const LARGEST_IN_HEAP: usize = 32 << 20;
/// The most that one pool keeps idle. The blocks that have been idle longest are freed first.
const IDLE_BYTES: usize = 128 << 20;
const IDLE_BLOCKS: usize = 256;

/// Memory from the global allocator, whose calls UCX watches to keep its own caches right. A small one comes by way of a cache.
struct GlobalAllocation(NonNull<u8>, Layout);

impl GlobalAllocation {
    fn new(bytes: usize, align: usize) -> Self {
        let layout = Layout::from_size_align(bytes, align)
            .expect("the buffer is larger than the address space");
        Self(small_blocks::allocate(layout), layout)
    }

    /// Allocates a pool's block, in huge pages if it fills one.
    fn in_pages(bytes: usize, pages: PageSizes) -> Self {
        let allocation = Self::new(bytes, pages.alignment(bytes));
        if bytes >= pages.huge && !cfg!(miri) {
            // SAFETY: the range is the new allocation, and this advice changes no contents. It may be ignored,
            // and has to come before the pages are touched.
            _ = unsafe { madvise(allocation.0.as_ptr().cast(), bytes, Advice::LinuxHugepage) };
        }
        allocation
    }
}

impl Drop for GlobalAllocation {
    fn drop(&mut self) {
        // SAFETY: `new` has allocated the memory with this layout.
        unsafe { small_blocks::free(self.0, self.1) }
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
    registration: Option<Box<LazyRegistration>>,
    backing: Backing,
}

// SAFETY: a block owns its memory as a `Box<[u8]>` does, and only hands out a raw pointer.
unsafe impl Send for HostBlock {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostBlock {}

impl HostBlock {
    /// Initialises new memory. Writing all of the block takes its page faults now, and not in the first transfer.
    ///
    /// # Safety
    ///
    /// `backing` must have `bytes` bytes.
    unsafe fn new(backing: Backing, bytes: usize, contents: InitialBytes<'_>) -> Self {
        assert!(contents.fit_in(bytes));
        let block = Self { registration: None, backing };
        // SAFETY: the block is new and has `bytes` bytes, in which the contents fit, as asserted above.
        unsafe {
            let copied = contents.copy_to(block.start());
            block.start().add(copied).write_bytes(0, bytes - copied);
        }
        block
    }

    /// Allocates a block that belongs to no pool.
    fn unpooled(bytes: usize, align: usize, contents: InitialBytes<'_>) -> Self {
        // SAFETY: the allocation has that size.
        unsafe { Self::new(Backing::Global(GlobalAllocation::new(bytes, align)), bytes, contents) }
    }

    /// Allocates a block for a pool, from `heap` if that has room.
    fn pooled(
        bytes: usize,
        pages: PageSizes,
        contents: InitialBytes<'_>,
        heap: Option<&Arc<SharedHeap>>,
    ) -> Self {
        let backing = match heap.and_then(|heap| heap.allocate(bytes)) {
            Some(extent) => Backing::Heap(extent),
            None => Backing::Global(GlobalAllocation::in_pages(bytes, pages)),
        };
        // SAFETY: either allocation has that size.
        unsafe { Self::new(backing, bytes, contents) }
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        match &self.backing {
            Backing::Heap(extent) => extent.start(),
            Backing::Global(allocation) => allocation.0,
        }
    }

    /// Registers the block with its pool's network, if it has one and has not done so yet.
    #[inline]
    pub(crate) fn register(&self) {
        if let Some(registration) = &self.registration {
            // SAFETY: the registration is this block's, which drops it before it frees the memory.
            unsafe { registration.ensure(self.start()) }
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
    fn suit_heap(self, size: usize, pages: PageSizes) -> bool {
        let is_sent_whole = matches!(self, Self::Zeros | Self::Copy(_));
        size <= LARGEST_IN_HEAP && (is_sent_whole || size < pages.huge)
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

/// Allocates at least `bytes` bytes, from this thread's pool if it has one. `align` is at most 4,096.
pub(crate) fn allocate(bytes: usize, align: usize, contents: InitialBytes<'_>) -> PoolBlock {
    Scoped::with(&CURRENT, |pool| match pool {
        Some(pool) if bytes >= SMALLEST_POOLED => pool.take(bytes, contents),
        _ => Reusable::new(HostBlock::unpooled(bytes, align, contents), bytes, None),
    })
}

thread_local!(static CURRENT: Scoped<BufferPool> = const { Scoped::new() });

/// One PE's pool of blocks. A block returns to it from whichever thread drops the block.
pub struct BufferPool {
    idle: Arc<IdleBlocks<HostBlock>>,
    registrar: Option<Arc<LimitedRegistrar>>,
    heap: Option<Arc<SharedHeap>>,
    pages: PageSizes,
}

impl BufferPool {
    /// An empty pool, whose blocks `heap` provides where they suit it. `registrar` registers a block when
    /// [`Source::register`](crate::Source::register) is first called for it, within one budget for all the
    /// pools of the process.
    pub fn new(registrar: Option<Box<dyn Registrar>>, heap: Option<Arc<SharedHeap>>) -> Arc<Self> {
        Self::with_budget(registrar, Budget::of_process(), heap)
    }

    fn with_budget(
        registrar: Option<Box<dyn Registrar>>,
        budget: Arc<Budget>,
        heap: Option<Arc<SharedHeap>>,
    ) -> Arc<Self> {
        let registrar = registrar.map(|registrar| Arc::new(LimitedRegistrar { registrar, budget }));
        let idle = IdleBlocks::new(IDLE_BYTES, IDLE_BLOCKS);
        Arc::new(Self { idle, registrar, heap, pages: PageSizes::of_system() })
    }

    /// Runs `work` with this as the thread's source of buffers.
    pub fn scope<R>(&self, work: impl FnOnce() -> R) -> R {
        Scoped::lend(&CURRENT, self, work)
    }

    fn take(&self, bytes: usize, contents: InitialBytes<'_>) -> PoolBlock {
        let size = size_class(bytes).expect("the buffer is larger than the address space");
        let heap = self.heap.as_ref().filter(|_| contents.suit_heap(size, self.pages));
        let suits = |it: &HostBlock| heap.is_some() || matches!(it.backing, Backing::Global(_));
        let Some(idle) = self.idle.take(size, suits) else {
            let mut block = HostBlock::pooled(size, self.pages, contents, heap);
            block.registration =
                self.registrar.as_ref().map(|it| Box::new(LazyRegistration::new(it, size)));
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
}

#[cfg(test)]
mod tests;
