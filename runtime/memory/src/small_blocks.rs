//! An allocator of small blocks that one thread takes and another frees, as it does with the memory of a message.
//!
//! General allocators are slow at that: glibc's takes the lock of the allocating thread's arena, and threads that
//! exchange messages then sleep on each other's locks. Here a freed block stays with the thread that has freed it. A
//! thread with too many passes a batch to the process's depot, and one with none takes a batch from there.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::cell::RefCell;
use std::ptr::NonNull;

use parking_lot::Mutex;

use crate::size_class::SizeClass;

/// The largest block that is cached. Filling a larger one takes much longer than any allocator does.
pub(crate) const LARGEST_SMALL: usize = 8 << 10;
/// A block is whole cache lines, so two threads never write the same one.
const LINE: usize = 64;
const CLASSES: usize = Class::of(LARGEST_SMALL).0 + 1;
/// The most that a thread keeps of one class. A batch is half of that.
const THREAD_BYTES: usize = if cfg!(miri) { 2 * LARGEST_SMALL } else { 128 << 10 };
/// The most that the depot keeps of one class.
const DEPOT_BYTES: usize = 64 * THREAD_BYTES;

/// One of the sizes of block.
type Class = SizeClass<LINE>;

impl Class {
    #[inline]
    const fn of_small(layout: Layout) -> Option<Self> {
        let is_small = layout.size() <= LARGEST_SMALL && layout.align() <= LINE;
        if is_small { Some(Self::of(layout.size())) } else { None }
    }

    fn layout(self) -> Layout {
        Layout::from_size_align(self.bytes(), LINE).expect("a class is small")
    }
}

/// Free blocks of one class. Each has come from the global allocator with that class's layout.
struct FreeList {
    class: Class,
    blocks: Vec<NonNull<u8>>,
}

// SAFETY: the list owns its blocks, which hold nothing.
unsafe impl Send for FreeList {}

impl FreeList {
    const fn all() -> [Self; CLASSES] {
        let mut all = [const { Self { class: SizeClass(0), blocks: Vec::new() } }; CLASSES];
        let mut class = 0;
        while class < CLASSES {
            all[class].class = SizeClass(class);
            class += 1;
        }
        all
    }

    fn batch(&self) -> usize {
        THREAD_BYTES / 2 / self.class.bytes()
    }

    /// Takes a batch from the depot, and returns one block of it, or else a new one.
    #[cold]
    fn refill(&mut self) -> NonNull<u8> {
        let mut depot = DEPOT.lock();
        let spare = &mut depot[self.class.0].blocks;
        self.blocks.extend(spare.drain(spare.len().saturating_sub(self.batch())..));
        drop(depot);
        self.blocks.pop().unwrap_or_else(|| allocate_globally(self.class.layout()))
    }

    /// Makes room for a block: by growing, or at the limit by passing the oldest batch to the depot.
    #[cold]
    fn make_room(&mut self) {
        let batch = self.batch();
        if self.blocks.len() < 2 * batch {
            let more = self.blocks.len().max(4).min(2 * batch - self.blocks.len());
            return self.blocks.reserve_exact(more);
        }
        let mut depot = DEPOT.lock();
        let spare = &mut depot[self.class.0].blocks;
        if spare.len() * self.class.bytes() < DEPOT_BYTES {
            return spare.extend(self.blocks.drain(..batch));
        }
        drop(depot);
        drop(Self { class: self.class, blocks: self.blocks.drain(..batch).collect() });
    }
}

impl Drop for FreeList {
    fn drop(&mut self) {
        for block in &self.blocks {
            // SAFETY: the list owns the block, which has its class's layout.
            unsafe { dealloc(block.as_ptr(), self.class.layout()) }
        }
    }
}

static DEPOT: Mutex<[FreeList; CLASSES]> = Mutex::new(FreeList::all());

thread_local! {
    static CACHE: RefCell<[FreeList; CLASSES]> = const { RefCell::new(FreeList::all()) };
}

fn allocate_globally(layout: Layout) -> NonNull<u8> {
    let layout = not_empty(layout);
    // SAFETY: the layout is not empty.
    NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout))
}

fn not_empty(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size().max(1), layout.align()).unwrap_or(layout)
}

fn take(class: Class) -> NonNull<u8> {
    let cached = CACHE.try_with(|cache| {
        let list = &mut cache.borrow_mut()[class.0];
        list.blocks.pop().unwrap_or_else(|| list.refill())
    });
    cached.unwrap_or_else(|_| allocate_globally(class.layout()))
}

/// # Safety
///
/// The block must have come from [`take`] with this class, and nothing may use it again.
unsafe fn give_back(block: NonNull<u8>, class: Class) {
    let cached = CACHE.try_with(|cache| {
        let list = &mut cache.borrow_mut()[class.0];
        if list.blocks.len() == list.blocks.capacity() {
            list.make_room();
        }
        list.blocks.push(block);
    });
    if cached.is_err() {
        // SAFETY: every block of a class has its layout. The thread is ending, and its cache is gone.
        unsafe { dealloc(block.as_ptr(), class.layout()) }
    }
}

/// Whether blocks of this layout are cached.
#[inline]
pub(crate) const fn is_small(layout: Layout) -> bool {
    Class::of_small(layout).is_some()
}

/// Uninitialised memory. Unless it [is small](is_small), it comes straight from the global allocator.
#[inline]
pub(crate) fn allocate(layout: Layout) -> NonNull<u8> {
    Class::of_small(layout).map_or_else(|| allocate_globally(layout), take)
}

/// # Safety
///
/// The block must have come from [`allocate`] with this layout, and nothing may use it again.
#[inline]
pub(crate) unsafe fn free(block: NonNull<u8>, layout: Layout) {
    // SAFETY: `allocate` has made the same choice for this layout.
    unsafe {
        match Class::of_small(layout) {
            Some(class) => give_back(block, class),
            None => dealloc(block.as_ptr(), not_empty(layout)),
        }
    }
}

/// Frees the blocks that this thread and the depot keep.
pub(crate) fn trim() {
    _ = CACHE.try_with(|cache| cache.replace(FreeList::all()));
    let _spare = std::mem::replace(&mut *DEPOT.lock(), FreeList::all());
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn blocks_are_distinct_and_a_thread_keeps_few_of_those_that_it_frees() {
        let (layout, class) = (Layout::new::<[u8; 3000]>(), Class::of(3000));
        let count = (DEPOT_BYTES + 4 * THREAD_BYTES) / 3000;
        for _ in 0..2 {
            let blocks = BTreeSet::from_iter((0..count).map(|_| allocate(layout)));
            assert_eq!(blocks.len(), count);
            // SAFETY: each is freed once, with its layout.
            blocks.into_iter().for_each(|block| unsafe { free(block, layout) });
            let kept = CACHE.with_borrow(|cache| cache[class.0].blocks.len());
            assert!((1..=THREAD_BYTES / 3000).contains(&kept));
            assert!(DEPOT.lock()[class.0].blocks.len() < count - kept);
        }
        trim();
        assert!(CACHE.with_borrow(|cache| cache[class.0].blocks.is_empty()));
    }
}
