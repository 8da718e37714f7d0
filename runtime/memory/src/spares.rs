//! The last few small allocations that `Vec`s and `Box`es have left on a thread, for the next ones that the runtime makes there.

use std::alloc::{Layout, dealloc};
use std::cell::RefCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;

use bytemuck::Pod;

use crate::small_blocks::LARGEST_SMALL;

/// How many allocations a thread keeps: enough for the parameters of a message or two.
const MOST: usize = 8;

/// Unused memory from the global allocator, with its layout, which is not empty.
struct Spare(NonNull<u8>, Layout);

impl Drop for Spare {
    fn drop(&mut self) {
        // SAFETY: the spare owns the memory, which has this layout.
        unsafe { dealloc(self.0.as_ptr(), self.1) }
    }
}

thread_local! {
    /// Roughly in the order that they came.
    static SPARES: RefCell<Vec<Spare>> = const { RefCell::new(Vec::new()) };
}

#[inline]
fn keep(spare: Spare) {
    _ = SPARES.try_with(|spares| {
        let mut spares = spares.borrow_mut();
        if spares.len() == MOST {
            free_first(&mut spares);
        }
        spares.push(spare);
    });
}

#[cold]
fn free_first(spares: &mut Vec<Spare>) {
    spares.remove(0);
}

/// The last spare whose layout `suits`. The caller owns its memory.
#[inline]
fn take(suits: impl Fn(Layout) -> bool) -> Option<(NonNull<u8>, Layout)> {
    let taken = SPARES.try_with(|spares| {
        let mut spares = spares.borrow_mut();
        let place = spares.iter().rposition(|spare| suits(spare.1))?;
        Some(ManuallyDrop::new(spares.swap_remove(place)))
    });
    taken.ok()?.map(|spare| (spare.0, spare.1))
}

/// An empty vector with room for `len` elements, and for at most twice as many.
#[inline]
pub fn spare_vec<T>(len: usize) -> Vec<T> {
    let suits = |layout: Layout| {
        let (capacity, is_whole) =
            (layout.size() / size_of::<T>(), layout.size().is_multiple_of(size_of::<T>()));
        layout.align() == align_of::<T>() && is_whole && len <= capacity && capacity <= 2 * len
    };
    match (size_of::<T>() > 0).then(|| take(suits)).flatten() {
        // SAFETY: the memory is the global allocator's, with the layout of exactly so many `T`s.
        Some((start, layout)) => unsafe {
            Vec::from_raw_parts(start.cast().as_ptr(), 0, layout.size() / size_of::<T>())
        },
        None => Vec::with_capacity(len),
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
    if (1..=LARGEST_SMALL).contains(&layout.size()) {
        let start = NonNull::new(ManuallyDrop::new(values).as_mut_ptr().cast());
        keep(Spare(start.expect("a `Vec` is never null"), layout));
    }
}

#[inline]
pub(crate) fn spare_box<T>(value: T) -> Box<T> {
    match take(|layout| layout == Layout::new::<T>()) {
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
    if !(1..=LARGEST_SMALL).contains(&size_of::<T>()) {
        return *boxed;
    }
    let place = NonNull::new(Box::into_raw(boxed)).expect("a `Box` is never null");
    // SAFETY: the box is given up, so this is the only read of its value.
    let value = unsafe { place.read() };
    keep(Spare(place.cast(), Layout::new::<T>()));
    value
}

/// Frees what this thread keeps.
pub(crate) fn trim() {
    _ = SPARES.try_with(RefCell::take);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_reused_only_for_a_layout_that_it_suits() {
        let values = vec![1_u32; 6];
        let address = values.as_ptr().addr();
        recycle_vec(values);
        let unsuited = (spare_vec::<u32>(7), spare_vec::<u32>(2), spare_vec::<u8>(24));
        let others = (spare_vec::<[u32; 4]>(1), spare_vec::<()>(6), spare_box([0_u32; 5]));
        assert_eq!(SPARES.with_borrow(Vec::len), 1, "{unsuited:?} {others:?}");
        let boxed = spare_box([2_f32; 6]);
        assert_eq!((boxed.as_ptr().addr(), recycle_box(boxed)), (address, [2.0; 6]));
        let values = spare_vec::<[u32; 2]>(2);
        assert_eq!((values.as_ptr().addr(), values.capacity()), (address, 3));
    }

    #[test]
    fn few_and_small_allocations_are_kept() {
        recycle_vec(vec![0_u8; LARGEST_SMALL + 1]);
        recycle_vec(Vec::<u8>::new());
        recycle_box(Box::new(()));
        assert_eq!(SPARES.with_borrow(Vec::len), 0);
        (1..20).for_each(|len| recycle_vec(vec![len.to_string(); len]));
        assert_eq!(SPARES.with_borrow(Vec::len), MOST);
    }
}
