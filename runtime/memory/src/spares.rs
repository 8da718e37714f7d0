//! The small allocations that `Vec`s and `Box`es have left on a thread, for the next ones that the runtime makes there.
//!
//! Unlike [small blocks](crate::small_blocks), these keep the layouts that the global allocator gave them, so a program can own and free them.

use std::alloc::{Layout, dealloc};
use std::cell::Cell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;

use bytemuck::Pod;

use crate::size_class::SizeClass;
use crate::small_blocks::LARGEST_SMALL;

/// The sizes by which spares are sorted. The least has room for a [`Header`].
type Class = SizeClass<{ size_of::<Header>() }>;
const CLASSES: usize = Class::of(LARGEST_SMALL).0 + 1;
/// Spares are also sorted by their alignments, of which there are so many from 1 up.
const ALIGNMENTS: usize = 5;
/// The most that a thread keeps in one list. A program uses few of the lists, and an idle PE empties them.
const MOST_BYTES: usize = if cfg!(test) { 2 * LARGEST_SMALL } else { 256 << 10 };

/// The first bytes of a spare, which need not be aligned for this.
#[derive(Clone, Copy)]
struct Header {
    next: Option<NonNull<Header>>,
    size: usize,
}

/// A stack of unused allocations from the global allocator. All have one alignment, and sizes of one class.
struct SpareList {
    top: Cell<Option<NonNull<Header>>>,
    bytes: Cell<usize>,
}

impl SpareList {
    /// Takes the top spare, with its size. The caller then owns it.
    #[inline(always)]
    fn pop(&self) -> Option<(NonNull<u8>, usize)> {
        let top = self.top.get()?;
        // SAFETY: the list owns the spare, in which `push` has written a header.
        let Header { next, size } = unsafe { top.read_unaligned() };
        self.top.set(next);
        self.bytes.update(|bytes| bytes - size);
        Some((top.cast(), size))
    }

    /// # Safety
    ///
    /// The caller gives up an allocation of this size, which is at least a header's, and of the list's alignment.
    #[inline(always)]
    unsafe fn push(&self, start: NonNull<u8>, size: usize) {
        let next = self.top.replace(Some(start.cast()));
        // SAFETY: the allocation is now the list's, and has room for a header.
        unsafe { start.cast().write_unaligned(Header { next, size }) };
        self.bytes.update(|bytes| bytes + size);
    }
}

/// One thread's lists, by the logarithms of their alignments and by their classes.
struct Spares([[SpareList; CLASSES]; ALIGNMENTS]);

impl Spares {
    #[inline(always)]
    fn list(&self, layout: Layout) -> Option<&SpareList> {
        self.0.get(layout.align().ilog2() as usize)?.get(Class::of(layout.size()).0)
    }

    fn free_all(&self) {
        for (logarithm, lists) in self.0.iter().enumerate() {
            for (start, size) in lists.iter().flat_map(|list| std::iter::from_fn(|| list.pop())) {
                // SAFETY: the spare has left the list of this alignment.
                unsafe { free(start, size, 1 << logarithm) }
            }
        }
    }
}

impl Drop for Spares {
    fn drop(&mut self) {
        self.free_all();
    }
}

thread_local! {
    static SPARES: Spares = const {
        Spares([const { [const { SpareList { top: Cell::new(None), bytes: Cell::new(0) } }; CLASSES] }; ALIGNMENTS])
    };
}

/// # Safety
///
/// The caller gives up an allocation of this size and alignment.
#[inline(never)]
unsafe fn free(start: NonNull<u8>, size: usize, align: usize) {
    // SAFETY: these are the parts of the allocation's layout.
    unsafe { dealloc(start.as_ptr(), Layout::from_size_align_unchecked(size, align)) }
}

/// Keeps an allocation, or else frees it.
///
/// # Safety
///
/// The caller gives up an allocation of the global allocator's with this layout, which is not empty.
#[inline(always)]
unsafe fn keep(start: NonNull<u8>, layout: Layout) {
    let size = layout.size();
    let kept = SPARES.try_with(
        #[inline(always)]
        |spares| {
            let fits = |it: &&SpareList| size >= size_of::<Header>() && it.bytes.get() < MOST_BYTES;
            // SAFETY: the allocation has room for a header, and the list is that of its alignment.
            spares.list(layout).filter(fits).map(|list| unsafe { list.push(start, size) })
        },
    );
    if kept != Ok(Some(())) {
        // SAFETY: no list has taken it.
        unsafe { free(start, size, layout.align()) }
    }
}

/// A spare with the alignment and the class of `layout`, and its size, if that `suits`. The caller owns it.
#[inline(always)]
fn take(layout: Layout, suits: impl FnOnce(usize) -> bool) -> Option<(NonNull<u8>, usize)> {
    let (start, size) = SPARES
        .try_with(
            #[inline(always)]
            |spares| spares.list(layout)?.pop(),
        )
        .ok()??;
    if suits(size) {
        return Some((start, size));
    }
    // It would otherwise hide those below it for ever.
    // SAFETY: the spare has left the list of this alignment.
    unsafe { free(start, size, layout.align()) };
    None
}

/// An empty vector with room for `len` elements. A small one may have a little more, so that it can serve other lengths later.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn spare_vec<T>(len: usize) -> Vec<T> {
    let Some(layout) =
        Layout::array::<T>(len).ok().filter(|it| (1..=LARGEST_SMALL).contains(&it.size()))
    else {
        return Vec::with_capacity(len);
    };
    match take(layout, |size| size >= layout.size() && size.is_multiple_of(size_of::<T>())) {
        // SAFETY: the memory is the global allocator's, with the layout of exactly so many `T`s.
        Some((start, size)) => unsafe {
            Vec::from_raw_parts(start.cast().as_ptr(), 0, size / size_of::<T>())
        },
        None => Vec::with_capacity(Class::of(layout.size()).bytes() / size_of::<T>()),
    }
}

/// A vector of as many whole elements as the bytes hold.
pub(crate) fn vec_of<T: Pod>(bytes: &[u8]) -> Vec<T> {
    let len = bytes.len() / size_of::<T>();
    let mut values = spare_vec::<T>(len);
    // SAFETY: the vector has room for so many elements, and any bytes are a `T`.
    unsafe {
        values
            .as_mut_ptr()
            .cast::<u8>()
            .copy_from_nonoverlapping(bytes.as_ptr(), len * size_of::<T>());
        values.set_len(len);
    }
    values
}

/// Drops a vector, but keeps its memory if that is small.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn recycle_vec<T>(mut values: Vec<T>) {
    values.clear();
    let layout = Layout::for_value(values.spare_capacity_mut());
    if layout.size() > 0 {
        let start = NonNull::new(ManuallyDrop::new(values).as_mut_ptr().cast());
        // SAFETY: the vector is forgotten, and this is the layout of its memory.
        unsafe { keep(start.expect("a `Vec` is never null"), layout) };
    }
}

#[inline]
pub(crate) fn spare_box<T>(value: T) -> Box<T> {
    match take(Layout::new::<T>(), |size| size == size_of::<T>()) {
        Some((start, _)) => {
            // SAFETY: the memory is the global allocator's, with the layout of a `T`.
            Box::write(unsafe { Box::<MaybeUninit<T>>::from_raw(start.cast().as_ptr()) }, value)
        }
        None => Box::new(value),
    }
}

/// Moves a value out of its box, and keeps the box's memory if that is small.
#[inline]
pub(crate) fn recycle_box<T>(boxed: Box<T>) -> T {
    if size_of::<T>() == 0 {
        return *boxed;
    }
    let place = NonNull::new(Box::into_raw(boxed)).expect("a `Box` is never null");
    // SAFETY: the box is given up, so this is the only read of its value, and its memory has the layout of a `T`.
    unsafe {
        let value = place.read();
        keep(place.cast(), Layout::new::<T>());
        value
    }
}

/// Frees what this thread keeps.
pub(crate) fn trim() {
    _ = SPARES.try_with(Spares::free_all);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept_bytes() -> usize {
        SPARES.with(|spares| spares.0.iter().flatten().map(|list| list.bytes.get()).sum())
    }

    #[test]
    fn memory_is_reused_only_for_a_layout_that_it_suits() {
        let values = vec![1_u32; 6];
        let address = values.as_ptr().addr();
        recycle_vec(values);
        let others =
            (spare_vec::<u32>(9), spare_vec::<u32>(2), spare_vec::<u8>(24), spare_vec::<()>(6));
        assert_eq!(kept_bytes(), 24, "{others:?}");
        let boxed = spare_box([2_f32; 6]);
        assert_eq!((boxed.as_ptr().addr(), recycle_box(boxed)), (address, [2.0; 6]));
        let values = spare_vec::<u32>(5);
        assert_eq!((values.as_ptr().addr(), values.capacity()), (address, 6));

        let capacities = [
            || spare_vec::<u32>(7).capacity(),
            || spare_vec::<[u32; 5]>(1).capacity(),
            || spare_box([0_u32; 5]).len(),
        ];
        for (capacity, expected) in capacities.into_iter().zip([8, 1, 5]) {
            recycle_vec(vec![1_u32; 6]);
            assert_eq!((capacity(), kept_bytes()), (expected, 0));
        }
    }

    #[test]
    fn only_so_many_small_allocations_are_kept() {
        #[repr(align(32))]
        struct Aligned(#[expect(dead_code, reason = "it gives the type a size")] u8);

        recycle_vec(vec![0_u8; LARGEST_SMALL + 1]);
        recycle_vec(vec![0_u8; 15]);
        recycle_vec(Vec::<u8>::new());
        recycle_box(Box::new(()));
        recycle_box(Box::new(Aligned(0)));
        assert_eq!(kept_bytes(), 0);
        (0..MOST_BYTES / 512)
            .for_each(|number| recycle_vec(vec![Box::new(number); 1024 / size_of::<usize>()]));
        assert_eq!(kept_bytes(), MOST_BYTES);
        trim();
        assert_eq!(kept_bytes(), 0);
    }
}
