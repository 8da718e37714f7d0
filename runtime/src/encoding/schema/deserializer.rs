//! Reading values by their schema. Each thing that a `Deserialize` asks for is checked against what
//! was saved, and fields and variants are given to it by name.
//!
//! A type's `Serialize` and `Deserialize` need not agree on names, or on whether it is a newtype:
//! `#[serde(try_from = "Raw")]` is the usual example. Such a difference is allowed where the Rust type
//! of the enclosing field has the name that it had. Anywhere else it means that the program has changed.

mod identifier;
mod mismatch;

use std::any::type_name;

use charmeuse_memory::{is_element_label, with_element_labels};
use identifier::Identifier;
use mismatch::{is_same_rust_type, is_set, mismatch, other_length};
use serde::de::value::{BorrowedStrDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, Error as _, Visitor};

use super::{Form, Part, SDAG_SCOPE, Schema, Type};
use crate::encoding::codec::{Deserializer, Error, Result};

type Name = &'static str;
type Names = &'static [&'static str];

/// Bytes that are being read, with their schema.
pub(crate) struct Input<'a, 'de> {
    bytes: &'a mut Deserializer<'de>,
    schema: &'de Schema,
    /// How many values have been passed, at all depths.
    count: &'a mut u64,
}

/// The position of every outermost value.
const ROOT: Part = Part { usage: None, varies_from: Some(0), has_other_labels: true };

#[cold]
fn damaged() -> Error {
    Error::custom("it does not fit its own description")
}

impl<'a, 'de> Input<'a, 'de> {
    pub(crate) fn new(
        bytes: &'a mut Deserializer<'de>,
        schema: &'de Schema,
        count: &'a mut u64,
    ) -> Self {
        Self { bytes, schema, count }
    }

    /// Reads the next outermost value.
    pub(crate) fn read<S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<S::Value> {
        let (_, saved) = self.enter(Some(&ROOT))?;
        with_element_labels(|| self.value(saved, false).read(seed))
    }

    /// Reads the label of the next outermost value, which has no bytes of its own.
    pub(crate) fn label(mut self) -> Result<&'de str> {
        self.enter(Some(&ROOT)).map(|(label, _)| label)
    }

    /// Begins the next value, which is in this position. Returns its label and its type.
    #[inline]
    fn enter(&mut self, part: Option<&Part>) -> Result<(&'de str, &'de Type)> {
        let part = part.ok_or_else(damaged)?;
        let usage = match part.varies_from {
            Some(first) if *self.count >= first => self.bytes.primitive()?,
            _ => part.usage.ok_or_else(damaged)?,
        };
        *self.count = self.count.wrapping_add(1);
        let usage = self.schema.usages.get(usage as usize).ok_or_else(damaged)?;
        Ok((&usage.label, self.schema.types.get(usage.type_number as usize).ok_or_else(damaged)?))
    }

    #[inline]
    fn value<'v>(&'v mut self, saved: &'de Type, may_differ_in_name: bool) -> Value<'v, 'a, 'de> {
        Value { input: self, saved, rust_name: "", may_differ_in_name }
    }
}

/// Reads one value of a checkpoint by its saved type.
struct Value<'v, 'a, 'de> {
    input: &'v mut Input<'a, 'de>,
    saved: &'de Type,
    /// The type that it is read as, if its parent shows that.
    rust_name: Name,
    /// Whether its parent's Rust type is unchanged, so that serde's names may differ from the saved ones.
    may_differ_in_name: bool,
}

impl<'v, 'a, 'de> Value<'v, 'a, 'de> {
    #[inline]
    fn read<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(Self { rust_name: type_name::<S::Value>(), ..self })
    }

    fn may_differ_in_name(&self) -> bool {
        self.may_differ_in_name || is_same_rust_type(&self.saved.rust_name, self.rust_name)
    }

    /// Goes on to the first part of an option or a newtype.
    fn inner(self, may_differ_in_name: bool) -> Result<Self> {
        let (_, saved) = self.input.enter(self.saved.parts.first())?;
        Ok(Self { input: self.input, saved, rust_name: "", may_differ_in_name })
    }

    /// Checks that the value has this form and name. `wanted` is the type that it is read as.
    #[inline]
    fn expect(self, form: Form, name: Name, wanted: Name) -> Result<Self> {
        if self.saved.form == form && self.saved.name == name {
            return Ok(self);
        }
        self.reconcile(form, name, wanted)
    }

    #[inline(never)]
    fn reconcile(self, form: Form, name: Name, wanted: Name) -> Result<Self> {
        let saved = self.saved;
        if !is_element_label(&saved.name) && !is_element_label(name) && self.may_differ_in_name() {
            if saved.form == form {
                return Ok(self);
            } else if saved.form == Form::Newtype {
                return self.inner(true)?.expect(form, name, wanted);
            }
        }
        Err(mismatch(saved, form, name, wanted))
    }

    /// Gives `visit` the fields of a struct or a tuple in order, and checks that it takes them all.
    #[inline]
    fn fields<V: Visitor<'de>>(self, may_differ_in_name: bool, visitor: V) -> Result<V::Value> {
        let Self { input, saved, .. } = self;
        let mut items = Items::fields(input, saved, may_differ_in_name);
        let value = visitor.visit_seq(&mut items);
        items.finish(value, type_name::<V::Value>())
    }

    /// Gives `visitor` the fields of a struct: in order if they are as it lists them, or else by name.
    #[inline]
    fn named_fields<V: Visitor<'de>>(
        self,
        name: Name,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value> {
        let may_differ_in_name = self.saved.name != name;
        if self.has_fields(fields) {
            return self.fields(may_differ_in_name, visitor);
        }
        Entries::fields(self.input, self.saved, Some(fields), may_differ_in_name).visit(visitor)
    }

    fn labels(&self) -> impl Iterator<Item = Option<&'de str>> + use<'de> {
        let schema = self.input.schema;
        self.saved.parts.iter().map(move |part| {
            let usage = part.usage.filter(|_| !part.has_other_labels)?;
            Some(&*schema.usages.get(usage as usize)?.label)
        })
    }

    fn has_fields(&self, fields: Names) -> bool {
        self.labels().eq(fields.iter().map(|&field| Some(field)))
    }

    /// Reads which variant an enum has. Returns its index, its name and its contents.
    fn variant(self, may_differ_in_name: bool) -> Result<(u32, &'de str, Self)> {
        let index = self.input.bytes.primitive()?;
        let place = self.saved.variants.binary_search(&index).map_err(|_| damaged())?;
        let (label, saved) = self.input.enter(self.saved.parts.get(place))?;
        Ok((index, label, Self { input: self.input, saved, rust_name: "", may_differ_in_name }))
    }

    /// Whether it is a sequence that has the same encoding as a string of bytes.
    fn is_seq_of_bytes(&self) -> bool {
        let (schema, part) = (self.input.schema, self.saved.parts.first());
        let is_byte = |usage: u32| {
            let usage = schema.usages.get(usage as usize);
            usage
                .and_then(|it| schema.types.get(it.type_number as usize))
                .is_some_and(|it| it.form == Form::U8)
        };
        self.saved.form == Form::Seq
            && part.is_some_and(|it| it.varies_from.is_none() && it.usage.is_none_or(is_byte))
    }
}

macro_rules! primitives {
    ($($method:ident => $form:ident,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.expect(Form::$form, "", type_name::<V::Value>())?.input.bytes.$method(visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Value<'_, '_, 'de> {
    type Error = Error;

    primitives! {
        deserialize_bool => Bool,
        deserialize_i8 => I8,
        deserialize_i16 => I16,
        deserialize_i32 => I32,
        deserialize_i64 => I64,
        deserialize_i128 => I128,
        deserialize_u8 => U8,
        deserialize_u16 => U16,
        deserialize_u32 => U32,
        deserialize_u64 => U64,
        deserialize_u128 => U128,
        deserialize_f32 => F32,
        deserialize_f64 => F64,
        deserialize_char => Char,
        deserialize_str => Str,
        deserialize_string => Str,
        deserialize_unit => Unit,
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.is_seq_of_bytes() {
            let bytes: &[u8] = self.input.bytes.primitive()?;
            *self.input.count = self.input.count.wrapping_add(bytes.len() as u64);
            return visitor.visit_borrowed_bytes(bytes);
        }
        self.expect(Form::Bytes, "", type_name::<V::Value>())?
            .input
            .bytes
            .deserialize_bytes(visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let value = self.expect(Form::Option, "", type_name::<V::Value>())?;
        match value.input.bytes.primitive()? {
            Some(()) => {
                let may_differ_in_name = value.may_differ_in_name();
                visitor.visit_some(value.inner(may_differ_in_name)?)
            }
            None => visitor.visit_none(),
        }
    }

    #[inline]
    fn deserialize_unit_struct<V: Visitor<'de>>(self, name: Name, visitor: V) -> Result<V::Value> {
        self.expect(Form::UnitStruct, name, type_name::<V::Value>())?;
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: Name,
        visitor: V,
    ) -> Result<V::Value> {
        if self.saved.form != Form::Newtype && !is_element_label(name) && self.may_differ_in_name()
        {
            return visitor.visit_newtype_struct(Self { may_differ_in_name: true, ..self });
        }
        let value = self.expect(Form::Newtype, name, type_name::<V::Value>())?;
        // A derived visitor also takes a newtype as a sequence, which shows the type of its field.
        if value.saved.name == name && type_name::<V>().contains("::__Visitor") {
            return value.fields(false, visitor);
        }
        visitor.visit_newtype_struct(value.inner(true)?)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let may_differ_in_name = self.may_differ_in_name();
        if self.saved.form == Form::Bytes && may_differ_in_name {
            let bytes: &[u8] = self.input.bytes.primitive()?;
            return SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor);
        }
        let Self { input, saved, .. } = self.expect(Form::Seq, "", type_name::<V::Value>())?;
        if !may_differ_in_name && is_set(type_name::<V::Value>()) && !is_set(&saved.rust_name) {
            return Err(mismatch(saved, Form::Seq, "", type_name::<V::Value>()));
        }
        let mut items = Items::elements(input, saved, may_differ_in_name)?;
        let value = visitor.visit_seq(&mut items);
        items.finish(value, type_name::<V::Value>())
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        let value = self.expect(Form::Tuple, "", type_name::<V::Value>())?;
        let may_differ_in_name = value.may_differ_in_name();
        value.fields(may_differ_in_name, visitor)
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: Name,
        _: usize,
        visitor: V,
    ) -> Result<V::Value> {
        // A newtype that has gained a field with a default is a tuple struct.
        let has_grown = self.saved.form == Form::Newtype && self.saved.name == name;
        let form = if has_grown { Form::Newtype } else { Form::TupleStruct };
        let value = self.expect(form, name, type_name::<V::Value>())?;
        let may_differ_in_name = value.saved.name != name;
        value.fields(may_differ_in_name, visitor)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let value = self.expect(Form::Map, "", type_name::<V::Value>())?;
        let may_differ_in_name = value.may_differ_in_name();
        Entries::of_map(value.input, value.saved, may_differ_in_name)?.visit(visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: Name,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value> {
        self.expect(Form::Struct, name, type_name::<V::Value>())?
            .named_fields(name, fields, visitor)
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: Name,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value> {
        let value = self.expect(Form::Enum, name, type_name::<V::Value>())?;
        let may_differ_in_name = value.saved.name != name;
        let variant =
            Variant::find(value.variant(may_differ_in_name)?, variants, name == SDAG_SCOPE)?;
        let label = variant.name;
        visitor.visit_enum(variant).map_err(|error| error.within(label))
    }

    /// Serves serde's `untagged` and `tag` attributes.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.saved.form {
            Form::Bool => self.deserialize_bool(visitor),
            Form::I8 => self.deserialize_i8(visitor),
            Form::I16 => self.deserialize_i16(visitor),
            Form::I32 => self.deserialize_i32(visitor),
            Form::I64 => self.deserialize_i64(visitor),
            Form::I128 => self.deserialize_i128(visitor),
            Form::U8 => self.deserialize_u8(visitor),
            Form::U16 => self.deserialize_u16(visitor),
            Form::U32 => self.deserialize_u32(visitor),
            Form::U64 => self.deserialize_u64(visitor),
            Form::U128 => self.deserialize_u128(visitor),
            Form::F32 => self.deserialize_f32(visitor),
            Form::F64 => self.deserialize_f64(visitor),
            Form::Char => self.deserialize_char(visitor),
            Form::Str => self.deserialize_str(visitor),
            Form::Bytes => self.deserialize_bytes(visitor),
            Form::Option => self.deserialize_option(visitor),
            Form::Unit | Form::UnitStruct => visitor.visit_unit(),
            Form::Newtype => self.inner(true)?.deserialize_any(visitor),
            Form::Seq => self.deserialize_seq(visitor),
            Form::Tuple | Form::TupleStruct => self.fields(true, visitor),
            Form::Map => self.deserialize_map(visitor),
            Form::Struct => Entries::fields(self.input, self.saved, None, true).visit(visitor),
            Form::Enum => match self.variant(true)? {
                (_, label, contents) if contents.saved.form == Form::Unit => {
                    visitor.visit_borrowed_str(label)
                }
                (_, label, Self { input, saved, .. }) => {
                    Entries::single(input, label, saved).visit(visitor)
                }
            },
        }
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The elements of a sequence, or the fields of a struct or a tuple, in their saved order.
struct Items<'v, 'a, 'de> {
    input: &'v mut Input<'a, 'de>,
    of: &'de Type,
    len: usize,
    taken: usize,
    /// The visitor has asked for more than there is.
    has_run_out: bool,
    may_differ_in_name: bool,
}

impl<'v, 'a, 'de> Items<'v, 'a, 'de> {
    #[inline]
    fn fields(input: &'v mut Input<'a, 'de>, of: &'de Type, may_differ_in_name: bool) -> Self {
        Self { input, of, len: of.parts.len(), taken: 0, has_run_out: false, may_differ_in_name }
    }

    #[inline]
    fn elements(
        input: &'v mut Input<'a, 'de>,
        of: &'de Type,
        may_differ_in_name: bool,
    ) -> Result<Self> {
        Ok(Self { len: input.bytes.primitive()?, ..Self::fields(input, of, may_differ_in_name) })
    }

    /// The visitor's result, if it has taken all of the items. `rust_name` is that result's type.
    #[inline]
    fn finish<T>(self, result: Result<T>, rust_name: Name) -> Result<T> {
        let has_other_length = match result {
            Ok(_) => self.taken < self.len,
            Err(_) => self.has_run_out && self.of.form != Form::Seq,
        };
        if has_other_length { Err(other_length(self.of, self.len, rust_name)) } else { result }
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, '_, 'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.taken == self.len {
            self.has_run_out = true;
            return Ok(None);
        }
        let place = if self.of.form == Form::Seq { 0 } else { self.taken };
        self.taken += 1;
        let (label, saved) = self.input.enter(self.of.parts.get(place))?;
        match self.input.value(saved, self.may_differ_in_name).read(seed) {
            Ok(value) => Ok(Some(value)),
            Err(error) if self.of.form == Form::TupleStruct => {
                Err(error.within(&place.to_string()))
            }
            Err(error) => Err(error.within(label)),
        }
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.input.bytes.size_hint(self.len - self.taken)
    }
}

/// The entries of a map, or the fields of a struct under their names.
struct Entries<'v, 'a, 'de> {
    items: Items<'v, 'a, 'de>,
    keys: Keys<'de>,
    /// The field whose name has been given, and whose value is next.
    field: Option<(&'de str, &'de Type)>,
}

/// Where the keys come from when a saved value is read as a map.
#[derive(Clone, Copy)]
enum Keys<'de> {
    Saved,
    /// The labels of the fields, which must be among these if the visitor lists its own.
    Labels(Option<Names>),
    /// The name of a variant, whose contents are the only value.
    Variant(&'de str),
}

impl<'v, 'a, 'de> Entries<'v, 'a, 'de> {
    fn of_map(
        input: &'v mut Input<'a, 'de>,
        of: &'de Type,
        may_differ_in_name: bool,
    ) -> Result<Self> {
        Ok(Self {
            items: Items::elements(input, of, may_differ_in_name)?,
            keys: Keys::Saved,
            field: None,
        })
    }

    fn fields(
        input: &'v mut Input<'a, 'de>,
        of: &'de Type,
        known: Option<Names>,
        may_differ_in_name: bool,
    ) -> Self {
        Self {
            items: Items::fields(input, of, may_differ_in_name),
            keys: Keys::Labels(known),
            field: None,
        }
    }

    fn single(input: &'v mut Input<'a, 'de>, name: &'de str, contents: &'de Type) -> Self {
        let items = Items { len: 1, ..Items::fields(input, contents, true) };
        Self { items, keys: Keys::Variant(name), field: None }
    }

    fn visit<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        let value = visitor.visit_map(&mut self);
        self.items.finish(value, type_name::<V::Value>())
    }

    /// Begins the next field, and returns its name.
    fn next_label(&mut self) -> Result<&'de str> {
        let Items { input, of, taken, .. } = &mut self.items;
        let (label, saved) = match self.keys {
            Keys::Variant(name) => (name, *of),
            _ => input.enter(of.parts.get(*taken - 1))?,
        };
        if matches!(self.keys, Keys::Labels(Some(known)) if !known.contains(&label)) {
            let cause =
                format!("it was saved as {}, and there is now no such field", saved.describe());
            return Err(Error::custom(cause).within(label));
        }
        self.field = Some((label, saved));
        Ok(label)
    }
}

impl<'de> de::MapAccess<'de> for Entries<'_, '_, 'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.items.taken == self.items.len {
            return Ok(None);
        }
        self.items.taken += 1;
        if let Keys::Saved = self.keys {
            let Items { input, of, may_differ_in_name, .. } = &mut self.items;
            let (_, saved) = input.enter(of.parts.first())?;
            return input.value(saved, *may_differ_in_name).read(seed).map(Some);
        }
        seed.deserialize(BorrowedStrDeserializer::new(self.next_label()?)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let Items { input, of, may_differ_in_name, .. } = &mut self.items;
        let (label, saved) = match self.keys {
            Keys::Saved => input.enter(of.parts.get(1))?,
            _ => self.field.take().ok_or_else(damaged)?,
        };
        input.value(saved, *may_differ_in_name).read(seed).map_err(|error| error.within(label))
    }

    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(&self.items)
    }
}

/// The variant that an enum was saved with.
struct Variant<'v, 'a, 'de> {
    name: Name,
    /// The variant's place in the list of the enum's variants as they are now.
    index: u32,
    contents: Value<'v, 'a, 'de>,
    needs_all_fields: bool,
}

impl<'v, 'a, 'de> Variant<'v, 'a, 'de> {
    /// Finds the saved variant among `variants`.
    fn find(
        (index, name, contents): (u32, &str, Value<'v, 'a, 'de>),
        variants: Names,
        needs_all_fields: bool,
    ) -> Result<Self> {
        let mut places = std::iter::once(index as usize).chain(0..variants.len());
        match places.find(|&place| variants.get(place) == Some(&name)) {
            Some(at) => {
                Ok(Self { name: variants[at], index: at as u32, contents, needs_all_fields })
            }
            None => Err(Error::custom(format_args!(
                "it was saved as the variant `{name}`, and there is now no such variant"
            ))),
        }
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, '_, 'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(Identifier(self.name, self.index))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, '_, 'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        self.contents.expect(Form::Unit, "", "()").map(drop)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        self.contents.read(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        let contents = self.contents.expect(Form::TupleStruct, self.name, "")?;
        let may_differ_in_name = contents.may_differ_in_name;
        contents.fields(may_differ_in_name, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value> {
        let contents = self.contents.expect(Form::Struct, self.name, "")?;
        let is_new = |&&field: &&Name| !contents.labels().any(|it| it == Some(field));
        if self.needs_all_fields
            && let Some(new) = fields.iter().find(is_new)
        {
            return Err(Error::custom(format_args!("the variable `{new}` was not saved")));
        }
        // An empty name differs from the saved one, which excuses the fields.
        let name = if contents.may_differ_in_name { "" } else { self.name };
        contents.named_fields(name, fields, visitor)
    }
}
