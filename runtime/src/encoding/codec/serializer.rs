//! Writing postcard's format, with this module's error type.

use std::any::type_name;
use std::fmt::Display;

use charmeuse_memory::{PackContext, as_raw_numbers};
use postcard::ser_flavors::Flavor;
use serde::{Serialize, ser};

use super::{Error, Result};

/// Postcard's serializer, but for its error type. One that `IS_PACKING` tells the `PackContext` what owns each part.
pub(crate) struct Serializer<F: Flavor, const IS_PACKING: bool = false>(postcard::Serializer<F>);

impl<F: Flavor, const IS_PACKING: bool> Serializer<F, IS_PACKING> {
    #[inline(always)]
    pub(crate) fn new(output: F) -> Self {
        Self(postcard::Serializer { output })
    }

    /// Writes a value, or a part of one. A type with no destructor owns no buffer.
    #[inline(always)]
    pub(super) fn part<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        if const { IS_PACKING && std::mem::needs_drop::<T>() } {
            PackContext::within_type(type_name::<T>(), || value.serialize(self))
        } else {
            value.serialize(self)
        }
    }
}

/// Methods that postcard does all of, as they call no other `Serialize`.
macro_rules! primitives {
    ($($method:ident($($name:ident: $type:ty),*);)*) => {$(
        #[inline]
        fn $method(self, $($name: $type),*) -> Result<()> {
            Ok(self.0.$method($($name),*)?)
        }
    )*};
}

/// Methods that begin a compound value, of which postcard writes the length or the variant.
macro_rules! beginnings {
    ($($method:ident($($name:ident: $type:ty),*);)*) => {$(
        #[inline]
        fn $method(self, $($name: $type),*) -> Result<Self> {
            self.0.$method($($name),*)?;
            Ok(self)
        }
    )*};
}

type Name = &'static str;

impl<F: Flavor, const IS_PACKING: bool> ser::Serializer for &mut Serializer<F, IS_PACKING> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    primitives! {
        serialize_bool(value: bool);
        serialize_i8(value: i8);
        serialize_i16(value: i16);
        serialize_i32(value: i32);
        serialize_i64(value: i64);
        serialize_i128(value: i128);
        serialize_u8(value: u8);
        serialize_u16(value: u16);
        serialize_u32(value: u32);
        serialize_u64(value: u64);
        serialize_u128(value: u128);
        serialize_f32(value: f32);
        serialize_f64(value: f64);
        serialize_char(value: char);
        serialize_str(value: &str);
        serialize_bytes(value: &[u8]);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name);
    }

    beginnings! {
        serialize_seq(len: Option<usize>);
        serialize_tuple(len: usize);
        serialize_tuple_struct(name: Name, len: usize);
        serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize);
        serialize_map(len: Option<usize>);
        serialize_struct(name: Name, len: usize);
        serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize);
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        self.0.serialize_some(&())?;
        self.part(value)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Result<()> {
        self.part(value)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<()> {
        self.0.serialize_unit_variant(name, index, variant)?;
        self.part(value)
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, sequence: I) -> Result<()> {
        if let Some((len, bytes)) = as_raw_numbers(&sequence) {
            self.0.serialize_seq(Some(len))?;
            return Ok(self.0.output.try_extend(bytes)?);
        }
        let mut elements = sequence.into_iter();
        let (fewest, most) = elements.size_hint();
        self.0.serialize_seq(most.filter(|&most| most == fewest))?;
        elements.try_for_each(|element| self.part(&element))
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<()> {
        Ok(self.0.collect_str(value)?)
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The parts of every compound value follow each other, with no names and nothing between them.
macro_rules! compounds {
    ($($trait:ident: $($method:ident($($key:ty)?)),+;)*) => {$(
        impl<F: Flavor, const IS_PACKING: bool> ser::$trait for &mut Serializer<F, IS_PACKING> {
            type Ok = ();
            type Error = Error;

            $(
                #[inline]
                fn $method<T: Serialize + ?Sized>(&mut self, $(_: $key,)? value: &T) -> Result<()> {
                    self.part(value)
                }
            )+

            #[inline]
            fn end(self) -> Result<()> {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key(), serialize_value();
    SerializeStruct: serialize_field(Name);
    SerializeStructVariant: serialize_field(Name);
}
