//! Reading postcard's format, with this module's error type.

use charmeuse_memory::{RawReader, raw_reader};
use postcard::de_flavors::Slice;
use serde::Deserialize;
use serde::de::value::U32Deserializer;
use serde::de::{self, DeserializeSeed, Visitor};

use super::{Error, Result};

/// Postcard's deserializer, but for its error type.
pub(crate) struct Deserializer<'de> {
    postcard: postcard::Deserializer<'de, Slice<'de>>,
    /// The length of the whole input. A sequence that claims to be longer gives no size hint, so
    /// that a damaged length reserves no memory.
    input_len: usize,
}

impl<'de> Deserializer<'de> {
    #[inline(always)]
    pub(crate) fn from_bytes(bytes: &'de [u8]) -> Self {
        Self { postcard: postcard::Deserializer::from_bytes(bytes), input_len: bytes.len() }
    }

    /// Returns the bytes that have not been read.
    #[inline(always)]
    pub(crate) fn finalize(self) -> Result<&'de [u8]> {
        Ok(self.postcard.finalize()?)
    }

    /// The size hint for a sequence that claims this many more elements.
    #[inline]
    pub(crate) fn size_hint(&self, left: usize) -> Option<usize> {
        (left <= self.input_len).then_some(left)
    }

    #[inline]
    fn take(&mut self, len: usize) -> Result<&'de [u8]> {
        let empty = postcard::Deserializer::from_bytes(&[]);
        let rest = std::mem::replace(&mut self.postcard, empty).finalize()?;
        let (taken, rest) =
            rest.split_at_checked(len).ok_or(postcard::Error::DeserializeUnexpectedEnd)?;
        self.postcard = postcard::Deserializer::from_bytes(rest);
        Ok(taken)
    }

    /// Has postcard read a value whose `Deserialize` is serde's own.
    #[inline(always)]
    pub(crate) fn primitive<T: Deserialize<'de>>(&mut self) -> Result<T> {
        Ok(T::deserialize(&mut self.postcard)?)
    }
}

macro_rules! primitives {
    ($($method:ident => $visit:ident,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.primitive()?)
        }
    )*};
}

type Name = &'static str;
type NameList = &'static [&'static str];

impl<'de> de::Deserializer<'de> for &mut Deserializer<'de> {
    type Error = Error;

    primitives! {
        deserialize_bool => visit_bool,
        deserialize_i8 => visit_i8,
        deserialize_i16 => visit_i16,
        deserialize_i32 => visit_i32,
        deserialize_i64 => visit_i64,
        deserialize_i128 => visit_i128,
        deserialize_u8 => visit_u8,
        deserialize_u16 => visit_u16,
        deserialize_u32 => visit_u32,
        deserialize_u64 => visit_u64,
        deserialize_u128 => visit_u128,
        deserialize_f32 => visit_f32,
        deserialize_f64 => visit_f64,
        deserialize_char => visit_char,
        deserialize_str => visit_borrowed_str,
        deserialize_string => visit_borrowed_str,
        deserialize_bytes => visit_borrowed_bytes,
        deserialize_byte_buf => visit_borrowed_bytes,
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(de::Error::custom(
            "its `Deserialize` needs a format that describes itself, as serde's `untagged`, `tag` \
             and `flatten` do",
        ))
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.primitive()? {
            Some(()) => visitor.visit_some(self),
            None => visitor.visit_none(),
        }
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: Name, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: Name, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let left: usize = self.primitive()?;
        if let Some(RawReader { element_size, read }) = raw_reader::<V>() {
            return self.take(left.saturating_mul(element_size)).map(read);
        }
        visitor.visit_seq(Items { deserializer: self, left })
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(Items { deserializer: self, left: len })
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: Name,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let left = self.primitive()?;
        visitor.visit_map(Items { deserializer: self, left })
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: Name,
        fields: NameList,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: Name,
        _: NameList,
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_enum(self)
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The elements of a sequence, or the entries of a map, that have yet to be read.
struct Items<'a, 'de> {
    deserializer: &'a mut Deserializer<'de>,
    left: usize,
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        Ok(Some(seed.deserialize(&mut *self.deserializer)?))
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.deserializer.size_hint(self.left)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.deserializer)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(self)
    }
}

impl<'de> de::EnumAccess<'de> for &mut Deserializer<'de> {
    type Error = Error;
    type Variant = Self;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(U32Deserializer::<Error>::new(self.primitive()?))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Deserializer<'de> {
    type Error = Error;

    #[inline]
    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    #[inline]
    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_tuple(self, len, visitor)
    }

    #[inline]
    fn struct_variant<V: Visitor<'de>>(self, fields: NameList, visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_tuple(self, fields.len(), visitor)
    }
}
