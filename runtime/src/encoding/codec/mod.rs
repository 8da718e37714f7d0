//! Postcard's format, with errors that keep the text that a user's `Serialize` or `Deserialize` gave.
//!
//! Postcard's own error type discards that text, and serde has no way to change a format's error
//! type from outside. So [`Serializer`] and [`Deserializer`] leave every primitive to postcard, and
//! only walk the compound types themselves. The bytes are exactly postcard's.

mod deserializer;
mod error;
mod serializer;

pub(crate) use deserializer::Deserializer;
pub(crate) use error::{Error, Result};
use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};
pub(crate) use serializer::Serializer;

/// Writes a value to `output`, which is not finalised.
#[inline(always)]
pub(crate) fn write(value: &(impl Serialize + ?Sized), output: impl Flavor) -> Result<()> {
    value.serialize(&mut Serializer::<_, false>::new(output))
}

/// Writes a value of a chare that is being packed, and tells the `PackContext` what owns each part.
pub(crate) fn write_packed<T: Serialize + ?Sized>(value: &T, output: impl Flavor) -> Result<()> {
    Serializer::<_, true>::new(output).part(value)
}

/// Reads a value from the start of `bytes`, and returns the rest with it.
#[inline(always)]
pub(crate) fn take_from_bytes<'de, T: Deserialize<'de>>(
    bytes: &'de [u8],
) -> Result<(T, &'de [u8])> {
    let mut deserializer = Deserializer::from_bytes(bytes);
    Ok((T::deserialize(&mut deserializer)?, deserializer.finalize()?))
}

/// Reads a value that must take all of `bytes`.
pub(crate) fn from_bytes<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T> {
    match take_from_bytes(bytes)? {
        (value, []) => Ok(value),
        _ => Err(Error::asymmetric()),
    }
}

/// Lets postcard append to a vector in place.
struct Appender<'a>(&'a mut Vec<u8>);

impl Flavor for Appender<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            // Most integers, for which a call to `memcpy` costs more than the rest.
            &[byte] => self.0.push(byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[inline]
pub(crate) fn append<T: Serialize>(bytes: &mut Vec<u8>, value: &T) {
    if let Err(error) = write(value, Appender(bytes)) {
        refuse(std::any::type_name::<T>(), error);
    }
}

#[cold]
fn refuse(type_name: &str, error: Error) -> ! {
    panic!("cannot serialise {type_name} for another process: {error}")
}

/// A value's encoding by itself. This panics if the value cannot be serialised.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(&mut bytes, value);
    bytes
}

/// As [`encode`], for a value whose failure the caller reports.
pub(crate) fn try_encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    write(value, Appender(&mut bytes)).map(|()| bytes)
}

/// Counts the bytes that postcard writes.
struct Counter<'a>(&'a mut usize);

impl Flavor for Counter<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        *self.0 += bytes.len();
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// The length of a value's encoding, or 0 if it cannot be serialised.
#[inline]
pub(crate) fn encoded_len(value: &impl Serialize) -> usize {
    let mut len = 0;
    write(value, Counter(&mut len)).map_or(0, |()| len)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::num::NonZeroU8;

    use proptest::prelude::*;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Newtype<T>(T);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Pair<T>(Unit, T);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Unit;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Variant<T> {
        Unit,
        Newtype(T),
        Tuple((), T),
        Struct { field: T },
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Nested<T> {
        map: BTreeMap<u8, Vec<Option<Newtype<Pair<T>>>>>,
    }

    /// Puts a value inside each of serde's compound types.
    fn nest<T: Clone>(value: T) -> [Variant<Nested<T>>; 4] {
        let one =
            || Nested { map: [(3, vec![None, Some(Newtype(Pair(Unit, value.clone())))])].into() };
        let with_field = Variant::Struct { field: one() };
        [Variant::Unit, Variant::Newtype(one()), Variant::Tuple((), one()), with_field]
    }

    proptest! {
        #![proptest_config(crate::seeded(100))]

        #[test]
        fn the_bytes_are_postcards(
            signed: (i8, i16, i32, i64, i128),
            unsigned: (u8, u16, u32, u64, u128),
            (flag, letter, text, bytes) in any::<(bool, char, String, Vec<u8>)>(),
            floats in (-1e9_f32..1e9, -1e99_f64..1e99),
        ) {
            let floats = (floats, vec![floats.0; bytes.len()], vec![floats.1; bytes.len()]);
            let bytes = (bytes.clone(), serde_bytes::ByteBuf::from(bytes));
            let value = nest((signed, unsigned, flag, letter, text, bytes, floats));
            let written = try_encode(&value).unwrap();
            prop_assert_eq!(&written, &postcard::to_stdvec(&value).unwrap());
            prop_assert_eq!(encoded_len(&value), written.len());
            prop_assert_eq!(value, from_bytes::<[_; 4]>(&written).unwrap());
        }
    }

    #[test]
    fn a_users_text_survives_at_any_depth() {
        #[derive(Clone)]
        struct Unwritable;
        impl Serialize for Unwritable {
            fn serialize<S: serde::Serializer>(
                &self,
                _: S,
            ) -> std::result::Result<S::Ok, S::Error> {
                Err(serde::ser::Error::custom("the mesh is open"))
            }
        }
        for (unwritable, zero) in nest(Unwritable).iter().zip(nest(0_u8)).skip(1) {
            assert_eq!(try_encode(unwritable).unwrap_err().to_string(), "the mesh is open");
            let error = from_bytes::<Variant<Nested<NonZeroU8>>>(&try_encode(&zero).unwrap());
            assert!(error.unwrap_err().to_string().ends_with("expected a nonzero u8"));
        }
    }

    #[test]
    fn a_sequence_of_floats_that_is_cut_short_is_an_error() {
        let bytes = encode(&vec![1.0_f64; 3]);
        assert!(from_bytes::<Vec<f64>>(&bytes[..bytes.len() - 1]).is_err());
        assert!(from_bytes::<Vec<f64>>(&encode(&usize::MAX)).is_err());
    }

    #[test]
    fn a_programs_own_visitor_sees_each_float() {
        struct Doubling;
        impl<'de> serde::de::Visitor<'de> for Doubling {
            type Value = Vec<f64>;
            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("floats")
            }
            fn visit_seq<A: serde::de::SeqAccess<'de>>(
                self,
                mut all: A,
            ) -> std::result::Result<Vec<f64>, A::Error> {
                std::iter::from_fn(|| all.next_element::<f64>().transpose())
                    .map(|it| Ok(it? * 2.0))
                    .collect()
            }
        }
        let bytes = encode(&vec![1.0_f64, 2.0]);
        let read =
            serde::Deserializer::deserialize_seq(&mut Deserializer::from_bytes(&bytes), Doubling);
        assert_eq!(read.unwrap(), [2.0, 4.0]);
    }

    #[test]
    fn bytes_that_are_left_over_are_an_error() {
        assert!(from_bytes::<u8>(&[1, 2]).unwrap_err().to_string().contains("exactly"));
    }
}
