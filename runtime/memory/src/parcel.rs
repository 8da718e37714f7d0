//! [`Parcel`]: the elements of an array in a message, which need no allocation if they are few.

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::{MaybeUninit, needs_drop};
use std::ops::Deref;
use std::ptr::NonNull;

use bytemuck::Pod;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::small_blocks::{self, LARGEST_SMALL};
use crate::spares::{recycle_vec, spare_vec, vec_of};

/// The room for elements within a parcel. A message with that much still fits two cache lines, which another PE reads together.
type Room = [u64; 4];

/// Owned elements, which any thread can drop cheaply if they are few. It derefs to a slice, and serialises as a `Vec`.
pub struct Parcel<T>(Place<T>);

/// Where a parcel's elements are. Those that need dropping are always in a `Vec`.
enum Place<T> {
    /// The first `len` elements are initialised. They may have cells.
    Inline {
        len: u32,
        room: UnsafeCell<MaybeUninit<Room>>,
    },
    /// The first `len` elements are initialised, in a small block with the layout of `capacity` elements.
    Block {
        len: u32,
        capacity: u32,
        start: NonNull<T>,
    },
    Vec(Vec<T>),
}

// SAFETY: a parcel owns its elements as a `Vec` does. The bound names `Vec<T>`, since a template may know that
// to be `Send` and nothing of `T`.
unsafe impl<T> Send for Parcel<T> where Vec<T>: Send {}
// SAFETY: a shared parcel gives only shared references to its elements.
unsafe impl<T: Sync> Sync for Parcel<T> {}

impl<T> Parcel<T> {
    /// The most elements that are not kept in a `Vec`.
    const MOST_SMALL: usize = match LARGEST_SMALL.checked_div(size_of::<T>()) {
        Some(most) if !needs_drop::<T>() && small_blocks::is_small(Layout::new::<T>()) => most,
        _ => 0,
    };

    /// An empty parcel, unless so many elements belong in a `Vec`.
    #[inline(always)]
    fn small(capacity: usize) -> Option<Self> {
        if Self::MOST_SMALL == 0 || capacity > Self::MOST_SMALL {
            return None;
        }
        let layout = Self::layout(capacity);
        Some(Self(if layout.size() <= size_of::<Room>() && layout.align() <= align_of::<Room>() {
            Place::Inline { len: 0, room: UnsafeCell::new(MaybeUninit::uninit()) }
        } else {
            let start = small_blocks::allocate(layout).cast();
            Place::Block { len: 0, capacity: capacity as u32, start }
        }))
    }

    #[inline(always)]
    fn layout(capacity: usize) -> Layout {
        Layout::array::<T>(capacity).expect("the elements are few")
    }

    /// The length and the address of the elements of a [small](Self::small) parcel.
    #[inline(always)]
    fn small_parts(&mut self) -> (&mut u32, *mut T) {
        match &mut self.0 {
            Place::Inline { len, room } => (len, room.get().cast()),
            Place::Block { len, start, .. } => (len, start.as_ptr()),
            Place::Vec(_) => unreachable!("the parcel is small"),
        }
    }

    /// A parcel of clones.
    #[inline]
    pub fn copy_of(values: &[T]) -> Self
    where
        T: Clone,
    {
        let Some(mut parcel) = Self::small(values.len()) else { return values.to_vec().into() };
        let (len, start) = parcel.small_parts();
        // SAFETY: the parcel is new, and has room for so many.
        let room = unsafe { std::slice::from_raw_parts_mut(start.cast(), values.len()) };
        write_clones(room, values);
        *len = values.len() as u32;
        parcel
    }

    /// A parcel of as many whole elements as the bytes hold.
    pub(crate) fn of_bytes(bytes: &[u8]) -> Self
    where
        T: Pod,
    {
        let count = bytes.len() / size_of::<T>();
        let Some(mut parcel) = Self::small(count) else { return vec_of(bytes).into() };
        let (len, start) = parcel.small_parts();
        // SAFETY: the parcel is new and has room for so many, and any bytes are a `T`.
        unsafe {
            start.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), count * size_of::<T>())
        };
        *len = count as u32;
        parcel
    }

    /// A parcel that leaves the vector's memory to this thread, if that is small.
    #[inline]
    pub(crate) fn for_another_thread(mut values: Vec<T>) -> Self {
        let is_small = values.capacity() <= Self::MOST_SMALL;
        let Some(mut parcel) = is_small.then(|| Self::small(values.len())).flatten() else {
            return values.into();
        };
        let (len, start) = parcel.small_parts();
        *len = values.len() as u32;
        // SAFETY: the parcel is new and has room for the elements, which the vector gives up.
        unsafe {
            start.copy_from_nonoverlapping(values.as_ptr(), values.len());
            values.set_len(0);
        }
        recycle_vec(values);
        parcel
    }

    /// The elements, in the vector that they came in or else in one of this thread's.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn into_vec(mut self) -> Vec<T> {
        if let Place::Vec(values) = &mut self.0 {
            return std::mem::take(values);
        }
        let is_inline = matches!(self.0, Place::Inline { .. });
        let (&mut len, start) = self.small_parts();
        let copy = |capacity| {
            let mut values = spare_vec::<T>(capacity);
            // SAFETY: both have room for so many, of which `len` are elements. The parcel does not drop them, as they need no dropping.
            unsafe {
                values.as_mut_ptr().copy_from_nonoverlapping(start, capacity);
                values.set_len(len as usize);
            }
            values
        };
        // A copy of a fixed length is a few instructions, and any other is a call.
        if is_inline { copy(size_of::<Room>() / size_of::<T>().max(1)) } else { copy(len as usize) }
    }
}

/// Fills `room`. In a function of its own the two slices are known to be apart, and the loop can become a `memcpy`.
#[inline]
fn write_clones<T: Clone>(room: &mut [MaybeUninit<T>], values: &[T]) {
    room.iter_mut().zip(values).for_each(|(place, value)| _ = place.write(value.clone()));
}

impl<T> From<Vec<T>> for Parcel<T> {
    #[inline]
    fn from(values: Vec<T>) -> Self {
        Self(Place::Vec(values))
    }
}

impl<T> Deref for Parcel<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let (start, len) = match &self.0 {
            Place::Inline { len, room } => (room.get().cast_const().cast(), len),
            Place::Block { len, start, .. } => (start.as_ptr().cast_const(), len),
            Place::Vec(values) => return values,
        };
        // SAFETY: so many elements are initialised there, and `small` has seen to their alignment.
        unsafe { std::slice::from_raw_parts(start, *len as usize) }
    }
}

impl<T> Drop for Parcel<T> {
    #[inline]
    fn drop(&mut self) {
        match &mut self.0 {
            Place::Inline { .. } => {}
            // SAFETY: `small` has allocated the block with this layout.
            &mut Place::Block { capacity, start, .. } => unsafe {
                small_blocks::free(start.cast(), Self::layout(capacity as usize))
            },
            Place::Vec(values) => recycle_out_of_line(std::mem::take(values)),
        }
    }
}

/// Keeps a parcel's destructor short.
#[inline(never)]
fn recycle_out_of_line<T>(values: Vec<T>) {
    recycle_vec(values);
}

impl<T: Clone> Clone for Parcel<T> {
    fn clone(&self) -> Self {
        Self::copy_of(self)
    }
}

impl<T: Serialize> Serialize for Parcel<T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&**self)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Parcel<T> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ParcelVisitor(PhantomData))
    }
}

/// Reads a sequence into a [`Parcel`].
struct ParcelVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ParcelVisitor<T> {
    type Value = Parcel<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sequence")
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Parcel<T>, A::Error> {
        let expected = sequence.size_hint().unwrap_or(0);
        let mut values = match Parcel::<T>::small(expected) {
            Some(mut parcel) => {
                let (len, start) = parcel.small_parts();
                let mut count = 0;
                // The hint may be wrong either way.
                let surplus = loop {
                    match sequence.next_element()? {
                        // SAFETY: the parcel has room for `expected` elements.
                        Some(value) if count < expected => unsafe { start.add(count).write(value) },
                        other => break other,
                    }
                    count += 1;
                };
                *len = count as u32;
                let Some(surplus) = surplus else { return Ok(parcel) };
                let mut values = parcel.into_vec();
                values.push(surplus);
                values
            }
            // A corrupt length must not take all memory.
            None => Vec::with_capacity(expected.min((1 << 20) / size_of::<T>().max(1))),
        };
        while let Some(value) = sequence.next_element()? {
            values.push(value);
        }
        Ok(values.into())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fmt::Debug;

    use serde::de::DeserializeOwned;
    use serde::de::value::{Error, SeqDeserializer};

    use super::*;

    fn check<T: Clone + Debug + PartialEq + Send + Serialize + DeserializeOwned>(
        make: fn(u8) -> T,
    ) {
        let most = LARGEST_SMALL / size_of::<T>().max(8);
        let longer = if cfg!(miri) { &[][..] } else { &[most, most + 1, LARGEST_SMALL + 1] };
        for &len in [0, 1, 4, 5, 32, 33].iter().chain(longer) {
            let values = Vec::from_iter((0..len).map(|it| make(it as u8)));
            let bytes = postcard::to_stdvec(&values).unwrap();
            let copy = Parcel::copy_of(&values);
            let read = postcard::from_bytes(&bytes).unwrap();
            let all = [copy.clone(), copy, Parcel::for_another_thread(values.clone()), read];
            assert!(all.iter().all(|it| postcard::to_stdvec(it).unwrap() == bytes));
            let unpacked = std::thread::scope(|it| it.spawn(|| all.map(Parcel::into_vec)).join());
            assert!(unpacked.unwrap().iter().all(|it| *it == values));
        }
    }

    #[test]
    fn any_elements_come_out_as_they_went_in_and_serialise_as_a_vec() {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[repr(align(128))]
        struct Aligned(u8);

        check(|it| it);
        check(f64::from);
        check(u128::from);
        check(|it| (it, [u16::from(it); 2]));
        check(|_| ());
        check(|it| it.to_string());
        check(Aligned);
    }

    #[test]
    fn an_element_may_be_a_cell() {
        let parcel = Parcel::copy_of(&[Cell::new(1)]);
        parcel[0].set(2);
        assert_eq!(parcel.into_vec(), [Cell::new(2)]);
    }

    #[test]
    fn a_wrong_hint_of_the_length_does_no_harm() {
        struct Hinted(std::ops::Range<u32>, usize);
        impl Iterator for Hinted {
            type Item = u32;
            fn next(&mut self) -> Option<u32> {
                self.0.next()
            }
            fn size_hint(&self) -> (usize, Option<usize>) {
                (self.1, Some(self.1))
            }
        }
        for hint in [0, 3, 19, 20, 21, usize::MAX] {
            let read =
                Parcel::<u32>::deserialize(SeqDeserializer::<_, Error>::new(Hinted(0..20, hint)));
            assert_eq!(read.unwrap().into_vec(), Vec::from_iter(0..20));
        }
    }
}
