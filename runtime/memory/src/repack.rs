//! Lets a small `Vec`, `String` or `Box` go to another thread without its allocation.
//!
//! The receiver's code frees such a parameter, and that is [slow](crate::small_blocks) for memory which another thread has
//! allocated. So its contents travel in a small block, and the receiver gets them in memory of its own.

use std::marker::PhantomData;

use crate::packed_vec::{PackedVec, ToThread};
use crate::parcel::Parcel;
use crate::pooled::PooledBox;
use crate::small_blocks::LARGEST_SMALL;
use crate::spares::{recycle_box, recycle_vec, spare_box};

/// A type that owns one allocation.
pub trait Repack: Sized {
    /// What travels.
    type Packed;

    /// Prepares the value for its journey.
    fn pack(self, to: ToThread) -> Self::Packed;

    /// The value again, on the thread that it was packed for.
    fn unpack(packed: Self::Packed) -> Self;
}

/// A type whose memory can serve the next message.
pub trait Recycle {
    /// Drops the value, but keeps its memory for the next that is unpacked on this thread.
    fn recycle(self);
}

impl<T> Repack for Parcel<T> {
    type Packed = PackedVec<T>;

    #[inline(always)]
    fn pack(self, to: ToThread) -> PackedVec<T> {
        self.into_vec().pack(to)
    }

    #[inline(always)]
    fn unpack(packed: PackedVec<T>) -> Self {
        packed.into_vec().into()
    }
}

impl<T> Repack for Vec<T> {
    type Packed = PackedVec<T>;

    #[inline(always)]
    fn pack(self, to: ToThread) -> PackedVec<T> {
        PackedVec::new(self, to)
    }

    #[inline(always)]
    fn unpack(packed: PackedVec<T>) -> Self {
        packed.into_vec()
    }
}

impl<T> Recycle for Vec<T> {
    #[inline]
    fn recycle(self) {
        recycle_vec(self);
    }
}

/// The bytes of a `String`.
pub struct PackedString(PackedVec<u8>);

impl Repack for String {
    type Packed = PackedString;

    #[inline]
    fn pack(self, to: ToThread) -> PackedString {
        PackedString(self.into_bytes().pack(to))
    }

    #[inline]
    fn unpack(packed: PackedString) -> Self {
        // SAFETY: only `pack` makes one, from a string, and nothing changes it.
        unsafe { Self::from_utf8_unchecked(packed.0.into_vec()) }
    }
}

impl Recycle for String {
    #[inline]
    fn recycle(self) {
        recycle_vec(self.into_bytes());
    }
}

/// The value of a `Box`.
pub enum PackedBox<T> {
    Kept(Box<T>),
    Moved(PooledBox<T>),
}

impl<T> PackedBox<T> {
    /// The functions that move the value pass it by way of the stack, so a large one must not even be compiled into their callers.
    const IS_SMALL: bool = size_of::<T>() <= LARGEST_SMALL;
    const MOVE_OUT: fn(Box<T>) -> Self = if Self::IS_SMALL {
        |boxed| Self::Moved(PooledBox::new(recycle_box(boxed)).leaving())
    } else {
        Self::Kept
    };
    const MOVE_IN: fn(PooledBox<T>) -> Box<T> = if Self::IS_SMALL {
        |moved| spare_box(moved.into_inner())
    } else {
        |_| unreachable!("it is kept")
    };
}

impl<T> Repack for Box<T> {
    type Packed = PackedBox<T>;

    #[inline]
    fn pack(self, to: ToThread) -> PackedBox<T> {
        if to == ToThread::Same { PackedBox::Kept(self) } else { PackedBox::MOVE_OUT(self) }
    }

    #[inline]
    fn unpack(packed: PackedBox<T>) -> Self {
        match packed {
            PackedBox::Kept(boxed) => boxed,
            PackedBox::Moved(moved) => PackedBox::MOVE_IN(moved),
        }
    }
}

/// Gives generated code the methods of `Repack` for a type that it knows only by name. For a type without them, a call
/// finds those of [`RepackFallback`] instead.
pub struct Repacker<T>(PhantomData<T>);

impl<T> Repacker<T> {
    /// The repacker for the type of `value`.
    #[inline(always)]
    pub fn of(_value: &T) -> Self {
        Self(PhantomData)
    }
}

impl<T: Repack> Repacker<T> {
    /// Packs a value, and returns what unpacks it.
    #[inline(always)]
    pub fn pack(self, value: T, to: ToThread) -> impl FnOnce() -> T {
        let packed = value.pack(to);
        move || T::unpack(packed)
    }
}

/// What a [`Repacker`] does with any other type: it moves it.
#[expect(missing_docs, reason = "see `Repacker`")]
pub trait RepackFallback<T>: Sized {
    #[inline(always)]
    fn pack(self, value: T, _to: ToThread) -> impl FnOnce() -> T {
        move || value
    }
}

impl<T> RepackFallback<T> for Repacker<T> {}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends a value to another thread, and tells whether its memory has gone along.
    macro_rules! keeps_its_memory {
        ($value:expr, $to:expr) => {{
            let value = $value;
            let (address, expected) = (value.as_ptr().addr(), value.clone());
            let unpack = Repacker::of(&value).pack(value, $to);
            let arrived = std::thread::spawn(unpack).join().unwrap();
            assert_eq!(arrived, expected);
            arrived.as_ptr().addr() == address
        }};
    }

    #[test]
    fn a_box_that_is_larger_than_the_stack_stays_off_it() {
        let boxed: Box<[u8; 32 << 20]> = vec![0; 32 << 20].try_into().unwrap();
        let boxed = Repacker::of(&boxed).pack(boxed, ToThread::Another)();
        assert_eq!(boxed[1 << 20], 0);
    }

    #[test]
    fn only_a_small_allocation_stays_behind() {
        for (to, is_kept) in [(ToThread::Same, true), (ToThread::Another, false)] {
            assert_eq!(keeps_its_memory!(vec![1.5; 25], to), is_kept);
            assert_eq!(keeps_its_memory!("é".repeat(9), to), is_kept);
            assert_eq!(keeps_its_memory!(Box::new([String::from("a")]), to), is_kept);
            assert!(keeps_its_memory!(vec![1_u8; LARGEST_SMALL + 1], to));
            assert!(keeps_its_memory!(Box::new([1_u8; LARGEST_SMALL + 1]), to));
            assert!(keeps_its_memory!(Box::<str>::from("unsized"), to));
        }
    }
}
