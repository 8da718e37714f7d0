//! Postcard's format, with errors that keep the text that a user's `Serialize` or `Deserialize` gave.
//!
//! Postcard's own error type discards that text, and serde has no way to change a format's error
//! type from outside. So [`Serializer`] and [`Deserializer`] leave every primitive to postcard, and
//! only walk the compound types themselves. The bytes are exactly postcard's.

mod deserializer;
mod serializer;

use std::fmt::Display;

pub(crate) use deserializer::Deserializer;
use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};
pub(crate) use serializer::Serializer;

/// Why a value could not be written or read. It is boxed, so that a `Result` stays in registers.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct Error(Box<Cause>);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Format(postcard::Error),
    #[error("{0}")]
    Custom(String),
    #[error("its `Deserialize` does not read exactly what its `Serialize` writes")]
    Asymmetric,
    /// With the names of the fields and variants that lead to the value, the innermost first.
    #[error("in `{}`: {}", Vec::from_iter(.0.iter().rev().map(String::as_str)).join("."), .1)]
    Within(Vec<String>, Error),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// The error for a value that was read from more or fewer bytes than were written for it.
    #[cold]
    pub(crate) fn asymmetric() -> Self {
        Self(Box::new(Cause::Asymmetric))
    }

    /// Adds that the value is part of the field or variant with this name, unless that is empty.
    #[cold]
    pub(crate) fn within(mut self, name: &str) -> Self {
        match &mut *self.0 {
            _ if name.is_empty() => {}
            Cause::Within(path, _) => path.push(name.into()),
            _ => return Self(Box::new(Cause::Within(vec![name.into()], self))),
        }
        self
    }
}

impl From<postcard::Error> for Error {
    #[cold]
    fn from(error: postcard::Error) -> Self {
        Self(Box::new(Cause::Format(error)))
    }
}

impl serde::ser::Error for Error {
    #[cold]
    fn custom<T: Display>(text: T) -> Self {
        Self(Box::new(Cause::Custom(text.to_string())))
    }
}

impl serde::de::Error for Error {
    #[cold]
    fn custom<T: Display>(text: T) -> Self {
        serde::ser::Error::custom(text)
    }

    /// Only a checkpoint gives a struct its fields by name.
    #[cold]
    fn missing_field(field: &'static str) -> Self {
        Self::custom(format_args!(
            "the field `{field}` was not saved, and has no `#[serde(default)]`"
        ))
    }
}

/// Writes a value to `output`, which is not finalised.
#[inline(always)]
pub(crate) fn write(value: &(impl Serialize + ?Sized), output: impl Flavor) -> Result<()> {
    value.serialize(&mut Serializer::new(output))
}

/// Writes a value of a chare that is being packed, and tells the [`PackContext`](crate::buffer::PackContext) what owns each part.
pub(crate) fn write_packed<T: Serialize + ?Sized>(value: &T, output: impl Flavor) -> Result<()> {
    Serializer::<_, true>::for_packing(output).part(value)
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::num::NonZeroU8;

    use proptest::prelude::*;

    use super::*;
    use crate::model::letter::wire::try_encode;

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
            let bytes = serde_bytes::ByteBuf::from(bytes);
            let value = nest((signed, unsigned, flag, letter, text, bytes, floats));
            let written = try_encode(&value).unwrap();
            prop_assert_eq!(&written, &postcard::to_stdvec(&value).unwrap());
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
    fn bytes_that_are_left_over_are_an_error() {
        assert!(from_bytes::<u8>(&[1, 2]).unwrap_err().to_string().contains("exactly"));
    }
}
