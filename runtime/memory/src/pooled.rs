//! [`PooledBox`] and [`PooledArc`]: a `Box` and an `Arc` in [small blocks](crate::small_blocks), for values that other threads drop.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering, fence};

use crate::prefetch::{BlockUse, Leaving, prefetch_to_write};
use crate::small_blocks;

/// The only pointer to a value.
pub struct PooledBox<T>(NonNull<T>, PhantomData<T>);

// SAFETY: it owns its value as a `Box` does, and any thread may free a small block.
unsafe impl<T> Send for PooledBox<T> where Box<T>: Send {}

impl<T> PooledBox<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        let place = small_blocks::allocate(Layout::new::<T>()).cast();
        // SAFETY: the block is new, and has the layout of a `T`.
        unsafe { place.write(value) };
        Self(place, PhantomData)
    }

    #[inline]
    pub(crate) fn leaving(self) -> Self {
        Leaving::note(self.0.as_ptr(), size_of::<T>(), BlockUse::TakeOver);
        self
    }

    #[inline]
    pub(crate) fn into_inner(self) -> T {
        let place = ManuallyDrop::new(self).0;
        // SAFETY: the box is forgotten, so its value is moved out once and its block is freed once.
        unsafe {
            let value = place.read();
            small_blocks::free(place.cast(), Layout::new::<T>());
            value
        }
    }
}

impl<T> Drop for PooledBox<T> {
    #[inline]
    fn drop(&mut self) {
        /// Frees the block, even if the value's destructor panics.
        struct Emptied<T>(NonNull<MaybeUninit<T>>);

        impl<T> Drop for Emptied<T> {
            #[inline]
            fn drop(&mut self) {
                // SAFETY: `new` has allocated the block with this layout, and its value is gone.
                unsafe { small_blocks::free(self.0.cast(), Layout::new::<T>()) }
            }
        }

        let _block = Emptied::<T>(self.0.cast());
        // SAFETY: the box owns the value, and is not used again.
        unsafe { self.0.drop_in_place() }
    }
}

/// A value, and how many [`PooledArc`]s point to it.
struct Counted<T> {
    count: AtomicUsize,
    value: T,
}

/// A shared pointer to a value. There are no weak pointers, so the only owner needs no locked instruction to know that it is.
pub(crate) struct PooledArc<T>(NonNull<Counted<T>>, PhantomData<Counted<T>>);

// SAFETY: as for `Arc`, any thread with a pointer may read the value, or drop it.
unsafe impl<T: Send + Sync> Send for PooledArc<T> {}
// SAFETY: as for `Send`, since a reference can be cloned into a pointer.
unsafe impl<T: Send + Sync> Sync for PooledArc<T> {}

impl<T> PooledArc<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        let counted = PooledBox::new(Counted { count: AtomicUsize::new(1), value });
        Self(ManuallyDrop::new(counted).0, PhantomData)
    }

    #[inline]
    fn count(&self) -> &AtomicUsize {
        // SAFETY: this pointer keeps the block alive.
        unsafe { &(*self.0.as_ptr()).count }
    }

    #[inline]
    pub(crate) fn note_leaving(&self) {
        Leaving::note(self.0.as_ptr(), size_of::<Counted<T>>(), BlockUse::TakeOver);
    }

    /// Whether there is no other pointer. If so, all uses of the others happened before this call.
    #[inline]
    pub(crate) fn is_unique(&self) -> bool {
        self.count().load(Ordering::Acquire) == 1
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        // SAFETY: there is no other pointer, and none can be made while this one is borrowed.
        self.is_unique().then(|| unsafe { &mut (*self.0.as_ptr()).value })
    }

    /// The value, if this was its last pointer.
    pub(crate) fn into_inner(self) -> Option<T> {
        // SAFETY: the pointer is forgotten.
        unsafe { ManuallyDrop::new(self).release() }.map(|last| last.into_inner().value)
    }

    /// Gives up this pointer's share, and returns the block if that was the last.
    ///
    /// # Safety
    ///
    /// The pointer must not be used or dropped afterwards.
    #[inline]
    unsafe fn release(&mut self) -> Option<PooledBox<Counted<T>>> {
        // The only owner needs no locked instruction, which would wait for all of this core's stores. The prefetch keeps
        // a shared count's cache line from being fetched twice.
        prefetch_to_write(self.count());
        if !self.is_unique() {
            (self.count().fetch_sub(1, Ordering::Release) == 1).then_some(())?;
            fence(Ordering::Acquire);
        }
        Some(PooledBox(self.0, PhantomData))
    }
}

impl<T> From<T> for PooledArc<T> {
    #[inline]
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T> Clone for PooledArc<T> {
    #[inline]
    fn clone(&self) -> Self {
        // Only forgotten clones can count so high, and a count that wrapped would free a value in use.
        if self.count().fetch_add(1, Ordering::Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
        Self(self.0, PhantomData)
    }
}

impl<T> Deref for PooledArc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this pointer keeps the value alive, and it is written only through an exclusive borrow of the only pointer.
        unsafe { &(*self.0.as_ptr()).value }
    }
}

impl<T> Drop for PooledArc<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the pointer's last use.
        drop(unsafe { self.release() });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_boxed_value_of_any_layout_is_dropped_once() {
        fn check<T: Copy + PartialEq>(value: T) {
            let witness = Arc::new(());
            drop(PooledBox::new((value, witness.clone())));
            let moved = PooledBox::new((value, witness.clone())).into_inner();
            assert!(moved.0 == value && PooledBox::new(value).into_inner() == value);
            assert_eq!(Arc::strong_count(&witness), 2);
        }
        #[derive(Clone, Copy, PartialEq)]
        #[repr(align(128))]
        struct Aligned;

        check(());
        check([7_u8; 200]);
        check([7_u8; 9000]);
        check(Aligned);
    }

    #[test]
    fn one_of_the_threads_that_share_a_value_gets_it() {
        for _ in 0..if cfg!(miri) { 5 } else { 200 } {
            let mut first = PooledArc::new(vec![1]);
            first.get_mut().unwrap().push(2);
            let mut second = first.clone();
            assert!(second.get_mut().is_none());
            let other = std::thread::spawn(move || (second.len(), second.into_inner()).1);
            let got = [first.into_inner(), other.join().unwrap()];
            assert_eq!(Vec::from_iter(got.into_iter().flatten()), [[1, 2]]);
        }
    }
}
