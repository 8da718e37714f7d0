//! Writing values in postcard's format while their schema is recorded.

use std::any::type_name;

use charmeuse_memory::with_element_labels;
use postcard::ser_flavors::Flavor;
use serde::ser::{self, Error as _};
use serde::{Serialize, Serializer as _};

use super::Form;
use super::builder::{Head, PartId, SchemaBuilder, TypeNumber, ValueOrigin};
use crate::encoding::codec::{Error, Result, Serializer};

type Name = &'static str;

/// Writes an outermost value to `output` under `label`, and adds its types to `schema`.
pub(crate) fn write<T: Serialize + ?Sized>(
    label: Name,
    value: &T,
    schema: &mut SchemaBuilder,
    output: impl Flavor,
) -> Result<()> {
    let mut writer = Writer { schema, output: Serializer::new(output) };
    with_element_labels(|| writer.write(SchemaBuilder::ROOT, Some(label), value))
}

/// Encodes values, and tells a [`SchemaBuilder`] their types.
struct Writer<'s, F: Flavor> {
    schema: &'s mut SchemaBuilder,
    output: Serializer<F>,
}

impl<F: Flavor> Writer<'_, F> {
    #[inline(always)]
    fn write<T: Serialize + ?Sized>(
        &mut self,
        part: PartId,
        label: Option<Name>,
        value: &T,
    ) -> Result<()> {
        let at = ValueOrigin { part, label, rust_name: type_name::<T>() };
        value.serialize(ValueWriter { writer: self, at })
    }

    /// Takes a [`ValueOrigin`] and a [`Head`] in pieces, so that the usual path never builds them.
    #[cold]
    #[inline(never)]
    fn enter_unusual(
        &mut self,
        (part, label): (PartId, Option<Name>),
        rust_name: Name,
        form: Form,
        (name, len): (Name, usize),
    ) -> Result<TypeNumber> {
        let (number, usage) =
            self.schema.enter(ValueOrigin { part, label, rust_name }, Head { form, name, len });
        usage.map_or(Ok(()), |usage| self.output.serialize_u32(usage))?;
        Ok(number)
    }
}

/// The serializer of one value.
struct ValueWriter<'a, 's, F: Flavor> {
    writer: &'a mut Writer<'s, F>,
    at: ValueOrigin,
}

impl<'a, 's, F: Flavor> ValueWriter<'a, 's, F> {
    #[inline(always)]
    fn enter(&mut self, head: Head) -> Result<TypeNumber> {
        if let Some(number) = self.writer.schema.enter_usual(self.at, head) {
            return Ok(number);
        }
        let (ValueOrigin { part, label, rust_name }, Head { form, name, len }) = (self.at, head);
        self.writer.enter_unusual((part, label), rust_name, form, (name, len))
    }

    #[inline]
    fn fields(mut self, form: Form, name: Name, len: usize) -> Result<FieldsWriter<'a, 's, F>> {
        let of = self.enter(Head { form, name, len })?;
        Ok(FieldsWriter { writer: self.writer, of, count: 0 })
    }

    /// Writes which variant an enum has, and returns the serializer of that variant's contents.
    fn variant(mut self, name: Name, index: u32, variant: Name) -> Result<Self> {
        let of = self.enter(Head { form: Form::Enum, name, len: 0 })?;
        self.writer.output.serialize_u32(index)?;
        let part = self.writer.schema.variant(of, index);
        Ok(Self { at: ValueOrigin { part, label: Some(variant), ..self.at }, ..self })
    }
}

macro_rules! primitives {
    ($($method:ident($type:ty) => $form:ident,)*) => {$(
        #[inline]
        fn $method(mut self, value: $type) -> Result<()> {
            self.enter(Head::of(Form::$form))?;
            self.writer.output.$method(value)
        }
    )*};
}

impl<'a, 's, F: Flavor> ser::Serializer for ValueWriter<'a, 's, F> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = ItemsWriter<'a, 's, F>;
    type SerializeMap = ItemsWriter<'a, 's, F>;
    type SerializeTuple = FieldsWriter<'a, 's, F>;
    type SerializeTupleStruct = FieldsWriter<'a, 's, F>;
    type SerializeTupleVariant = FieldsWriter<'a, 's, F>;
    type SerializeStruct = FieldsWriter<'a, 's, F>;
    type SerializeStructVariant = FieldsWriter<'a, 's, F>;

    primitives! {
        serialize_bool(bool) => Bool,
        serialize_i8(i8) => I8,
        serialize_i16(i16) => I16,
        serialize_i32(i32) => I32,
        serialize_i64(i64) => I64,
        serialize_i128(i128) => I128,
        serialize_u8(u8) => U8,
        serialize_u16(u16) => U16,
        serialize_u32(u32) => U32,
        serialize_u64(u64) => U64,
        serialize_u128(u128) => U128,
        serialize_f32(f32) => F32,
        serialize_f64(f64) => F64,
        serialize_char(char) => Char,
        serialize_str(&str) => Str,
        serialize_bytes(&[u8]) => Bytes,
    }

    #[inline]
    fn serialize_none(mut self) -> Result<()> {
        self.enter(Head::of(Form::Option))?;
        self.writer.output.serialize_none()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(mut self, value: &T) -> Result<()> {
        let of = self.enter(Head::of(Form::Option))?;
        self.writer.output.serialize_some(&())?;
        let part = self.writer.schema.part(of, 0);
        self.writer.write(part, None, value)
    }

    #[inline]
    fn serialize_unit(mut self) -> Result<()> {
        self.enter(Head::of(Form::Unit)).map(drop)
    }

    #[inline]
    fn serialize_unit_struct(mut self, name: Name) -> Result<()> {
        self.enter(Head { form: Form::UnitStruct, name, len: 0 }).map(drop)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Result<()> {
        self.fields(Form::Newtype, name, 1)?.next(None, value)
    }

    #[inline]
    fn serialize_seq(mut self, len: Option<usize>) -> Result<ItemsWriter<'a, 's, F>> {
        let of = self.enter(Head::of(Form::Seq))?;
        self.writer.output.serialize_seq(len)?;
        Ok(ItemsWriter { parts: [self.writer.schema.part(of, 0); 2], writer: self.writer })
    }

    #[inline]
    fn serialize_map(mut self, len: Option<usize>) -> Result<ItemsWriter<'a, 's, F>> {
        let of = self.enter(Head::of(Form::Map))?;
        self.writer.output.serialize_map(len)?;
        Ok(ItemsWriter {
            parts: [0, 1].map(|it| self.writer.schema.part(of, it)),
            writer: self.writer,
        })
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<FieldsWriter<'a, 's, F>> {
        self.fields(Form::Tuple, "", len)
    }

    #[inline]
    fn serialize_tuple_struct(self, name: Name, len: usize) -> Result<FieldsWriter<'a, 's, F>> {
        self.fields(Form::TupleStruct, name, len)
    }

    #[inline]
    fn serialize_struct(self, name: Name, len: usize) -> Result<FieldsWriter<'a, 's, F>> {
        self.fields(Form::Struct, name, len)
    }

    #[inline]
    fn serialize_unit_variant(self, name: Name, index: u32, variant: Name) -> Result<()> {
        self.variant(name, index, variant)?.serialize_unit()
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<()> {
        let ValueWriter { writer, at } = self.variant(name, index, variant)?;
        writer.write(at.part, at.label, value)
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<FieldsWriter<'a, 's, F>> {
        self.variant(name, index, variant)?.fields(Form::TupleStruct, variant, len)
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<FieldsWriter<'a, 's, F>> {
        self.variant(name, index, variant)?.fields(Form::Struct, variant, len)
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The elements of a sequence, or the keys and the values of a map.
struct ItemsWriter<'a, 's, F: Flavor> {
    writer: &'a mut Writer<'s, F>,
    parts: [PartId; 2],
}

impl<F: Flavor> ser::SerializeSeq for ItemsWriter<'_, '_, F> {
    type Ok = ();
    type Error = Error;

    #[inline]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.writer.write(self.parts[0], None, value)
    }

    #[inline]
    fn end(self) -> Result<()> {
        Ok(())
    }
}

impl<F: Flavor> ser::SerializeMap for ItemsWriter<'_, '_, F> {
    type Ok = ();
    type Error = Error;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.writer.write(self.parts[0], None, key)
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.writer.write(self.parts[1], None, value)
    }

    #[inline]
    fn end(self) -> Result<()> {
        Ok(())
    }
}

/// The fields of a struct, a tuple or a variant.
struct FieldsWriter<'a, 's, F: Flavor> {
    writer: &'a mut Writer<'s, F>,
    of: TypeNumber,
    count: usize,
}

impl<F: Flavor> FieldsWriter<'_, '_, F> {
    #[inline]
    fn next<T: Serialize + ?Sized>(&mut self, label: Option<Name>, value: &T) -> Result<()> {
        let part = self.writer.schema.part(self.of, self.count);
        self.count += 1;
        self.writer.write(part, label, value)
    }
}

macro_rules! fields {
    ($($trait:ident: $method:ident($($label:ident)?);)*) => {$(
        impl<F: Flavor> ser::$trait for FieldsWriter<'_, '_, F> {
            type Ok = ();
            type Error = Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($label: Name,)? value: &T) -> Result<()> {
                self.next(None$(.or(Some($label)))?, value)
            }

            #[inline]
            fn end(self) -> Result<()> {
                match self.writer.schema.end_fields(self.of, self.count) {
                    true => Ok(()),
                    false => Err(Error::custom("a `Serialize` does not declare all that it writes")),
                }
            }
        }
    )*};
}

fields! {
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeStruct: serialize_field(label);
    SerializeStructVariant: serialize_field(label);
}
