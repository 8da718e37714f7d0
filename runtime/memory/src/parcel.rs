//! [`Parcel`]: the elements of an array in a message, in memory that its thread reuses.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;

use bytemuck::Pod;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::spares::{recycle_vec, spare_vec, vec_of};

/// A `Vec` whose memory comes from its thread's spares, and goes back there. It derefs to a slice, and serialises as a `Vec`.
pub struct Parcel<T>(ManuallyDrop<Vec<T>>);

impl<T> Parcel<T> {
    /// A parcel of clones.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn copy_of(values: &[T]) -> Self
    where
        T: Clone,
    {
        let mut copy = spare_vec(values.len());
        // SAFETY: a spare vector is empty and has room. Knowing that keeps it in registers.
        unsafe { std::hint::assert_unchecked(copy.is_empty() && copy.capacity() >= values.len()) };
        copy.extend_from_slice(values);
        copy.into()
    }

    /// A parcel of as many whole elements as the bytes hold.
    pub(crate) fn of_bytes(bytes: &[u8]) -> Self
    where
        T: Pod,
    {
        vec_of(bytes).into()
    }

    /// The elements.
    #[inline(always)]
    pub fn into_vec(self) -> Vec<T> {
        // SAFETY: the parcel is forgotten.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }
    }
}

impl<T> From<Vec<T>> for Parcel<T> {
    #[inline]
    fn from(values: Vec<T>) -> Self {
        Self(ManuallyDrop::new(values))
    }
}

impl<T> Deref for Parcel<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> Drop for Parcel<T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: these are the parts of a vector that is not used again.
        unsafe { recycle_parts(self.0.as_mut_ptr(), self.0.len(), self.0.capacity()) }
    }
}

/// Takes a vector in parts. A call that had a parcel's address, even on the path of a panic, would keep the parcel out of registers.
///
/// # Safety
///
/// As `Vec::from_raw_parts`.
#[inline(never)]
unsafe fn recycle_parts<T>(start: *mut T, len: usize, capacity: usize) {
    // SAFETY: the caller vouches for the parts.
    recycle_vec(unsafe { Vec::from_raw_parts(start, len, capacity) });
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
        // A corrupt length must not take all memory.
        let mut values =
            spare_vec(sequence.size_hint().unwrap_or(0).min((1 << 20) / size_of::<T>().max(1)));
        while let Some(value) = sequence.next_element()? {
            values.push(value);
        }
        Ok(values.into())
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use serde::de::DeserializeOwned;
    use serde::de::value::{Error, SeqDeserializer};

    use super::*;
    use crate::packed_vec::{PackedVec, ToThread};
    use crate::small_blocks::LARGEST_SMALL;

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
            let all: [Parcel<T>; 3] = [copy.clone(), copy, read];
            assert!(all.iter().all(|it| postcard::to_stdvec(it).unwrap() == bytes));
            let packed = all.map(|it| PackedVec::new(it.into_vec(), ToThread::Another));
            drop([ToThread::Same, ToThread::Another].map(|to| PackedVec::new(values.clone(), to)));
            let unpacked =
                std::thread::scope(|it| it.spawn(|| packed.map(PackedVec::into_vec)).join());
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
