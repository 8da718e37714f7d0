//! [`Identifier`]: how a saved variant's name is given to a visitor.

use serde::de::{self, Visitor};

use crate::encoding::codec::{Error, Result};

/// A variant's name, and its index in this program for a hand-written `Deserialize` that asks for a number.
#[derive(Clone, Copy)]
pub(super) struct Identifier(pub(super) &'static str, pub(super) u32);

macro_rules! numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.visit_u32(self.1)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Identifier {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_borrowed_str(self.0)
    }

    numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    numbers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);

    serde::forward_to_deserialize_any! {
        bool f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct seq tuple
        tuple_struct map struct enum identifier ignored_any
    }
}
