//! Recognises the sequences whose bytes in memory are also their bytes in postcard's format, so that they are copied at once.
//!
//! serde shows a format one element at a time, which takes ten times as long. The sequences are `Vec`s, slices and [`Parcel`]s of
//! bytes and of floats. Other integers are left out, as postcard gives them a variable length.

use std::any::{TypeId, type_name};

use bytemuck::Pod;
use serde::de::Visitor;

use crate::parcel::Parcel;
use crate::spares::vec_of;

/// The length and the bytes of what `Serializer::collect_seq` has been given, if that is such a sequence.
#[inline(always)]
pub fn as_raw_numbers<I>(sequence: &I) -> Option<(usize, &[u8])> {
    cfg!(target_endian = "little").then_some(())?;
    (bytes_of::<f64, I>(sequence).or(bytes_of::<f32, I>(sequence)))
        .or(bytes_of::<u8, I>(sequence))
        .or(bytes_of::<i8, I>(sequence))
}

#[inline(always)]
fn bytes_of<T: Pod, I>(sequence: &I) -> Option<(usize, &[u8])> {
    let (id, sequence) = (typeid::of::<I>(), std::ptr::from_ref(sequence));
    // SAFETY: `I` is that type but for its lifetime, which lasts at least as long as the borrow of it.
    let values: &[T] = unsafe {
        if id == TypeId::of::<&Vec<T>>() {
            *sequence.cast::<&Vec<T>>()
        } else if id == TypeId::of::<&[T]>() {
            *sequence.cast::<&[T]>()
        } else {
            return None;
        }
    };
    Some((values.len(), bytemuck::cast_slice(values)))
}

/// Makes a sequence `S` from the bytes of its elements.
pub struct RawReader<S> {
    /// The size of one element.
    pub element_size: usize,
    /// Makes the sequence, of as many whole elements as the bytes hold.
    pub read: fn(&[u8]) -> S,
}

/// What can stand in for a visitor, if that is the one of such a sequence.
#[inline(always)]
pub fn raw_reader<'de, V: Visitor<'de>>() -> Option<RawReader<V::Value>> {
    cfg!(target_endian = "little").then_some(())?;
    let reader = (reader_of::<f64, V::Value>().or(reader_of::<f32, V::Value>()))
        .or(reader_of::<u8, V::Value>())
        .or(reader_of::<i8, V::Value>())?;
    // A program's own visitor may check or change the elements.
    let visitor = type_name::<V>();
    (visitor.starts_with("serde_core::de::impls::") || visitor.starts_with("charmeuse_memory::"))
        .then_some(reader)
}

#[inline(always)]
fn reader_of<T: Pod, S>() -> Option<RawReader<S>> {
    #[inline(always)]
    fn if_same<Known: 'static, S>(read: fn(&[u8]) -> Known) -> Option<fn(&[u8]) -> S> {
        // SAFETY: the two types are one, since the known ones have no lifetimes.
        (typeid::of::<S>() == TypeId::of::<Known>())
            .then(|| unsafe { std::mem::transmute::<fn(&[u8]) -> Known, fn(&[u8]) -> S>(read) })
    }
    let read = if_same(vec_of::<T>).or(if_same(Parcel::<T>::of_bytes))?;
    Some(RawReader { element_size: size_of::<T>(), read })
}

#[cfg(test)]
mod tests {
    use serde::de::value::Error;
    use serde::{Deserialize, Deserializer};

    use super::*;

    /// Reads a sequence from these bytes if it has a raw reader, and otherwise fails.
    struct RawOnly<'a>(&'a [u8]);

    impl<'de> Deserializer<'de> for RawOnly<'_> {
        type Error = Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            raw_reader::<V>().map(|it| (it.read)(self.0)).ok_or(serde::de::Error::custom("not raw"))
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct seq tuple
            tuple_struct map struct enum identifier ignored_any
        }
    }

    #[test]
    fn only_bytes_and_floats_are_raw() {
        let floats = vec![1.5_f64, -2.0];
        let sequence = &floats;
        let (len, bytes) = as_raw_numbers(&sequence).unwrap();
        assert_eq!([&[len as u8], bytes].concat(), postcard::to_stdvec(&floats).unwrap());
        assert_eq!(as_raw_numbers(&&[1_u8, 2][..]), Some((2, &[1, 2][..])));
        assert!(
            as_raw_numbers(&&vec![1_u64]).is_none() && as_raw_numbers(&floats.iter()).is_none()
        );

        let misaligned = [&[0], bytes].concat();
        assert_eq!(Vec::<f64>::deserialize(RawOnly(&misaligned[1..])).unwrap(), floats);
        assert_eq!(*Parcel::<f64>::deserialize(RawOnly(&misaligned[1..])).unwrap(), floats);
        assert!(Vec::<u64>::deserialize(RawOnly(bytes)).is_err());
    }
}
