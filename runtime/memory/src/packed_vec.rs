//! [`PackedVec`]: a `Vec` in a queued message, which leaves a small allocation with the thread that has made it.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit, needs_drop};
use std::ptr::NonNull;

use crate::prefetch::{BlockUse, Leaving};
use crate::small_blocks::{self, LARGEST_SMALL};
use crate::spares::{recycle_vec, spare_vec};

/// The thread that a value is going to.
#[derive(Clone, Copy, PartialEq)]
pub enum ToThread {
    /// The one that has it.
    Same,
    /// Any other of the process.
    Another,
}

type Word = MaybeUninit<*mut u8>;
/// A message with this much room for elements still fits two cache lines, which another PE reads together.
type Room = [Word; 4];

/// In place of a number of elements, says that they are still in their vector.
const KEPT: usize = usize::MAX;

/// The elements of a `Vec`. They are still in that, or within this value, or in a [small block](small_blocks).
///
/// It is whole words and no enum, so that the compiler keeps it in registers. A copy by way of the stack would wait for the stores that have
/// just made it, for a third of a message's time.
pub struct PackedVec<T> {
    /// How many elements have been moved out of their vector, or [`KEPT`].
    moved: usize,
    /// The vector's pointer, length and capacity; or the elements, if they [fit](Self::fits_room); or else the pointer to their block.
    room: Room,
    elements: PhantomData<Vec<T>>,
}

// SAFETY: it owns its elements as a `Vec` does. The bound names `Vec<T>`, since a template may know that to be `Send` and nothing of `T`.
unsafe impl<T> Send for PackedVec<T> where Vec<T>: Send {}

impl<T> PackedVec<T> {
    /// The greatest capacity of a vector whose elements are moved out, so that its allocation stays with its thread.
    const MOST_MOVED: usize = match LARGEST_SMALL.checked_div(size_of::<T>()) {
        Some(most) if !needs_drop::<T>() && small_blocks::is_small(Layout::new::<T>()) => most,
        _ => 0,
    };

    #[inline(always)]
    fn layout(len: usize) -> Layout {
        Layout::array::<T>(len).expect("the elements are few")
    }

    /// The room's alignment does not matter, since elements are only copied in and out as bytes.
    #[inline(always)]
    fn fits_room(layout: Layout) -> bool {
        layout.size() <= size_of::<Room>()
    }

    #[inline(always)]
    pub(crate) fn new(values: Vec<T>, to: ToThread) -> Self {
        let mut values = ManuallyDrop::new(values);
        let (start, len, capacity) = (values.as_mut_ptr(), values.len(), values.capacity());
        let (moved, [a, b, c, d]) = if to == ToThread::Another
            && (1..=Self::MOST_MOVED).contains(&capacity)
        {
            // SAFETY: these are the parts of a vector that is forgotten, and that is small.
            (len, unsafe { Self::move_out(start, len, capacity) })
        } else {
            let [len, capacity] = [len, capacity].map(std::ptr::without_provenance_mut);
            (KEPT, [Word::new(start.cast()), Word::new(len), Word::new(capacity), Word::uninit()])
        };
        Self { moved, room: [a, b, c, d], elements: PhantomData }
    }

    /// # Safety
    ///
    /// The caller gives up a vector with these parts, whose capacity is at most [`Self::MOST_MOVED`].
    #[inline(never)]
    unsafe fn move_out(start: *mut T, len: usize, capacity: usize) -> Room {
        let (layout, mut room) = (Self::layout(len), [Word::uninit(); 4]);
        let target = if Self::fits_room(layout) {
            room.as_mut_ptr().cast()
        } else {
            let block = small_blocks::allocate(layout).as_ptr();
            Leaving::note(block, layout.size(), BlockUse::TakeOver);
            *room[0].write(block)
        };
        // SAFETY: the target has room for the elements, which need no dropping. The vector is then empty.
        unsafe {
            target.copy_from_nonoverlapping(start.cast(), layout.size());
            recycle_vec(Vec::from_raw_parts(start, 0, capacity));
        }
        room
    }

    /// The elements, in the vector that they came in or else in one of this thread's.
    #[inline(always)]
    pub(crate) fn into_vec(self) -> Vec<T> {
        let Self { moved, room: [a, b, c, d], .. } = *ManuallyDrop::new(self);
        // SAFETY: `new` has stored what `moved` says, and the value is forgotten.
        unsafe {
            if moved == KEPT {
                return Vec::from_raw_parts(
                    a.assume_init().cast(),
                    b.assume_init().addr(),
                    c.assume_init().addr(),
                );
            }
            let (start, capacity) = Self::move_in(moved, a, b, c, d);
            Vec::from_raw_parts(start, moved, capacity)
        }
    }

    /// Moves the elements to a vector, and returns its pointer and capacity. All of that passes in registers.
    ///
    /// # Safety
    ///
    /// The caller gives up what [`move_out`](Self::move_out) has returned for so many elements.
    #[inline(never)]
    unsafe fn move_in(len: usize, a: Word, b: Word, c: Word, d: Word) -> (*mut T, usize) {
        let (layout, mut values) = (Self::layout(len), ManuallyDrop::new(spare_vec::<T>(len)));
        let target = values.as_mut_ptr().cast::<u8>();
        // SAFETY: the vector has room for the elements. If they did not fit the room, they are in a block with this layout.
        unsafe {
            if Self::fits_room(layout) {
                target.copy_from_nonoverlapping([a, b, c, d].as_ptr().cast(), layout.size());
            } else {
                target.copy_from_nonoverlapping(a.assume_init(), layout.size());
                small_blocks::free(NonNull::new_unchecked(a.assume_init()), layout);
            }
        }
        (target.cast(), values.capacity())
    }
}

impl<T> Drop for PackedVec<T> {
    #[inline(always)]
    fn drop(&mut self) {
        /// Takes the value in parts, so that the caller can keep it in registers.
        ///
        /// # Safety
        ///
        /// The arguments must be the fields of a `PackedVec<T>` that is not used again.
        #[inline(never)]
        unsafe fn drop_parts<T>(moved: usize, a: Word, b: Word, c: Word, d: Word) {
            drop(PackedVec::<T> { moved, room: [a, b, c, d], elements: PhantomData }.into_vec());
        }
        let [a, b, c, d] = self.room;
        // SAFETY: these are the parts of a value that is not used again.
        unsafe { drop_parts::<T>(self.moved, a, b, c, d) }
    }
}
