//! Reading values by their schema. Each thing that a `Deserialize` asks for is checked against what
//! was saved, and fields and variants are given to it by name.
//!
//! A type's `Serialize` and `Deserialize` need not agree on names, or on whether it is a newtype:
//! `#[serde(try_from = "Raw")]` is the usual example. Such a difference is allowed where the Rust type
//! of the enclosing field has the name that it had. Anywhere else it means that the program has changed.

mod identifier;
mod mismatch;

use std::any::type_name;
use std::rc::Rc;

use charmeuse_memory::{is_element_label, with_element_labels};
use identifier::Identifier;
use mismatch::{is_same_rust_type, is_set, mismatch, other_length};
use rustc_hash::FxHashMap;
use serde::de::value::{BorrowedStrDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, Error as _, IntoDeserializer, Visitor};

use super::{Form, Part, SDAG_SCOPE, Schema, Type};
use crate::encoding::codec::{Deserializer, Error, Result};

type Name = &'static str;
type NameList = &'static [&'static str];

/// The new number of each variant of a chare's enum of SDAG variables, by its saved one. Their names would not do, as those
/// of loops and overloads depend on what else the chare has.
pub(crate) type ScopeVariants = Rc<FxHashMap<u32, u32>>;

/// Bytes that are being read, with their schema.
pub(crate) struct Input<'de> {
    pub(crate) bytes: Deserializer<'de>,
    pub(crate) schema: &'de Schema,
    /// How many values have been passed, at all depths.
    pub(crate) count: u64,
    pub(crate) scope_variants: Option<ScopeVariants>,
}

impl Input<'_> {
    /// The place among an enum's `variants` of one that was saved with this index and label.
    fn find_variant(
        &self,
        name: Name,
        variants: NameList,
        index: u32,
        label: &str,
    ) -> Result<usize> {
        let mut places = std::iter::once(index as usize).chain(0..variants.len());
        let found = match &self.scope_variants {
            Some(renumbered) if name == SDAG_SCOPE => renumbered.get(&index).map(|&it| it as usize),
            _ => places.find(|&place| variants.get(place) == Some(&label)),
        };
        found.ok_or_else(|| {
            Error::custom(format!(
                "it was saved as the variant `{label}`, and there is now no such variant"
            ))
        })
    }
}

/// The position of every outermost value.
const ROOT: Part = Part { usage: None, varies_from: Some(0), has_other_labels: true };

#[cold]
fn damaged() -> Error {
    Error::custom("it does not fit its own description")
}

impl<'de> Input<'de> {
    /// Reads the next outermost value.
    pub(crate) fn read<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let (_, value) = self.enter(Some(&ROOT), false)?;
        with_element_labels(|| value.read(seed))
    }

    /// Reads the label of the next outermost value, which has no bytes of its own.
    pub(crate) fn label(&mut self) -> Result<&'de str> {
        self.enter(Some(&ROOT), false).map(|(label, _)| label)
    }

    /// Begins the next value, which is in this position. Returns its label and its reader.
    #[inline]
    fn enter(
        &mut self,
        part: Option<&Part>,
        may_differ_in_name: bool,
    ) -> Result<(&'de str, ValueReader<'_, 'de>)> {
        let part = part.ok_or_else(damaged)?;
        let usage = match part.varies_from {
            Some(first) if self.count >= first => self.bytes.primitive()?,
            _ => part.usage.ok_or_else(damaged)?,
        };
        self.count = self.count.wrapping_add(1);
        let (label, saved) = self.schema.usage(usage).ok_or_else(damaged)?;
        Ok((label, ValueReader { input: self, saved, rust_name: "", may_differ_in_name }))
    }
}

/// Reads one value of a checkpoint by its saved type.
struct ValueReader<'v, 'de> {
    input: &'v mut Input<'de>,
    saved: &'de Type,
    /// The type that it is read as, if its parent shows that.
    rust_name: Name,
    /// Whether its parent's Rust type is unchanged, so that serde's names may differ from the saved ones.
    may_differ_in_name: bool,
}

impl<'v, 'de> ValueReader<'v, 'de> {
    #[inline]
    fn read<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(Self { rust_name: type_name::<S::Value>(), ..self })
    }

    fn may_differ_in_name(&self) -> bool {
        self.may_differ_in_name || is_same_rust_type(&self.saved.rust_name, self.rust_name)
    }

    /// Goes on to the first part of an option or a newtype.
    fn inner(self, may_differ_in_name: bool) -> Result<Self> {
        Ok(self.input.enter(self.saved.parts.first(), may_differ_in_name)?.1)
    }

    /// Checks that the value has the form and the name that the visitor `V` asks for.
    #[inline]
    fn expect<V: Visitor<'de>>(self, form: Form, name: Name) -> Result<Self> {
        self.expect_as(form, name, type_name::<V::Value>())
    }

    /// As [`expect`](Self::expect). `wanted` is the type that the value is read as.
    #[inline]
    fn expect_as(self, form: Form, name: &str, wanted: Name) -> Result<Self> {
        if self.saved.form == form && self.saved.name == name {
            return Ok(self);
        }
        self.reconcile(form, name, wanted)
    }

    #[inline(never)]
    fn reconcile(self, form: Form, name: &str, wanted: Name) -> Result<Self> {
        let saved = self.saved;
        if !is_element_label(&saved.name) && !is_element_label(name) && self.may_differ_in_name() {
            if saved.form == form {
                return Ok(self);
            } else if saved.form == Form::Newtype {
                return self.inner(true)?.expect_as(form, name, wanted);
            }
        }
        Err(mismatch(saved, form, name, wanted))
    }

    /// The value's elements, entries or fields.
    #[inline]
    fn items(self, may_differ_in_name: bool) -> Result<SavedItems<'v, 'de>> {
        let Self { input, saved: of, .. } = self;
        let has_len = matches!(of.form, Form::Seq | Form::Map);
        let len = if has_len { input.bytes.primitive()? } else { of.parts.len() };
        Ok(SavedItems { input, of, len, taken: 0, has_run_out: false, may_differ_in_name })
    }

    /// Gives `visitor` the elements of a sequence, or the fields of a struct or a tuple, in their saved order.
    #[inline]
    fn in_order<V: Visitor<'de>>(self, may_differ_in_name: bool, visitor: V) -> Result<V::Value> {
        let mut items = self.items(may_differ_in_name)?;
        let value = visitor.visit_seq(&mut items);
        items.finish(value)
    }

    /// Gives `visitor` the entries of a map, or the fields of a struct under their names, which must be `known` if
    /// the visitor lists its own.
    fn by_key<V: Visitor<'de>>(
        self,
        known: Option<NameList>,
        may_differ_in_name: bool,
        visitor: V,
    ) -> Result<V::Value> {
        let mut entries = KeyedItems { items: self.items(may_differ_in_name)?, known, field: None };
        let value = visitor.visit_map(&mut entries);
        entries.items.finish(value)
    }

    /// Gives `visitor` the fields of a struct: in order if they are as it lists them, or else by name.
    #[inline]
    fn named_fields<V: Visitor<'de>>(
        self,
        name: &str,
        fields: NameList,
        visitor: V,
    ) -> Result<V::Value> {
        let may_differ_in_name = self.saved.name != name;
        if self.labels().eq(fields.iter().map(|&field| Some(field))) {
            return self.in_order(may_differ_in_name, visitor);
        }
        self.by_key(Some(fields), may_differ_in_name, visitor)
    }

    /// The label of each field, unless that varies.
    fn labels(&self) -> impl Iterator<Item = Option<&'de str>> + use<'de> {
        let schema = self.input.schema;
        let label =
            |part: &Part| Some(schema.usage(part.usage.filter(|_| !part.has_other_labels)?)?.0);
        self.saved.parts.iter().map(label)
    }

    /// Reads which variant an enum has. Returns its index, its name and its contents.
    fn variant(self, may_differ_in_name: bool) -> Result<(u32, &'de str, Self)> {
        let index = self.input.bytes.primitive()?;
        let place = self.saved.variants.binary_search(&index).map_err(|_| damaged())?;
        let (label, contents) =
            self.input.enter(self.saved.parts.get(place), may_differ_in_name)?;
        Ok((index, label, contents))
    }

    /// Whether it is a sequence that has the same encoding as a string of bytes.
    fn is_seq_of_bytes(&self) -> bool {
        let is_byte =
            |usage| self.input.schema.usage(usage).is_some_and(|it| it.1.form == Form::U8);
        let has_bytes = |it: &Part| it.varies_from.is_none() && it.usage.is_none_or(is_byte);
        self.saved.form == Form::Seq && self.saved.parts.first().is_some_and(has_bytes)
    }

    /// Gives `visitor` a value that is not one of the `primitives!`, in the form that it was saved in.
    fn any_compound<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        use de::Deserializer as _;
        match self.saved.form {
            Form::Bytes => self.deserialize_bytes(visitor),
            Form::Option => self.deserialize_option(visitor),
            Form::Newtype => self.inner(true)?.deserialize_any(visitor),
            Form::Seq => self.deserialize_seq(visitor),
            Form::Tuple | Form::TupleStruct => self.in_order(true, visitor),
            Form::Map => self.deserialize_map(visitor),
            Form::Struct => self.by_key(None, true, visitor),
            Form::Enum => match self.variant(true)? {
                (_, label, contents) if contents.saved.form == Form::Unit => {
                    visitor.visit_borrowed_str(label)
                }
                (_, label, contents) => {
                    let entry = std::iter::once((BorrowedStrDeserializer::new(label), contents));
                    MapDeserializer::new(entry)
                        .deserialize_any(visitor)
                        .map_err(|it| it.within(label))
                }
            },
            _ => visitor.visit_unit(),
        }
    }
}

impl<'de> IntoDeserializer<'de, Error> for ValueReader<'_, 'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// The methods for the forms that postcard reads by itself, and `deserialize_any`, which serves serde's `untagged`
/// and `tag` attributes.
macro_rules! primitives {
    ($($method:ident => $form:ident,)*) => {
        $(
            #[inline]
            fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
                self.expect::<V>(Form::$form, "")?.input.bytes.$method(visitor)
            }
        )*

        fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            match self.saved.form {
                $(Form::$form => self.$method(visitor),)*
                _ => self.any_compound(visitor),
            }
        }
    };
}

impl<'de> de::Deserializer<'de> for ValueReader<'_, 'de> {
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
        deserialize_unit => Unit,
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.is_seq_of_bytes() {
            let bytes: &[u8] = self.input.bytes.primitive()?;
            self.input.count = self.input.count.wrapping_add(bytes.len() as u64);
            return visitor.visit_borrowed_bytes(bytes);
        }
        self.expect::<V>(Form::Bytes, "")?.input.bytes.deserialize_bytes(visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let value = self.expect::<V>(Form::Option, "")?;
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
        self.expect::<V>(Form::UnitStruct, name)?;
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
        let value = self.expect::<V>(Form::Newtype, name)?;
        // A derived visitor also takes a newtype as a sequence, which shows the type of its field.
        if value.saved.name == name && type_name::<V>().contains("::__Visitor") {
            return value.in_order(false, visitor);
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
        let (value, wanted) = (self.expect::<V>(Form::Seq, "")?, type_name::<V::Value>());
        if !may_differ_in_name && is_set(wanted) && !is_set(&value.saved.rust_name) {
            return Err(mismatch(value.saved, Form::Seq, "", wanted));
        }
        value.in_order(may_differ_in_name, visitor)
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        let value = self.expect::<V>(Form::Tuple, "")?;
        let may_differ_in_name = value.may_differ_in_name();
        value.in_order(may_differ_in_name, visitor)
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
        let value = self.expect::<V>(form, name)?;
        let may_differ_in_name = value.saved.name != name;
        value.in_order(may_differ_in_name, visitor)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let value = self.expect::<V>(Form::Map, "")?;
        let may_differ_in_name = value.may_differ_in_name();
        value.by_key(None, may_differ_in_name, visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: Name,
        fields: NameList,
        visitor: V,
    ) -> Result<V::Value> {
        self.expect::<V>(Form::Struct, name)?.named_fields(name, fields, visitor)
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: Name,
        variants: NameList,
        visitor: V,
    ) -> Result<V::Value> {
        let value = self.expect::<V>(Form::Enum, name)?;
        let may_differ_in_name = value.saved.name != name;
        let (index, label, contents) = value.variant(may_differ_in_name)?;
        let at = contents.input.find_variant(name, variants, index, label)?;
        let identifier = Identifier(variants[at], at as u32);
        let variant = Variant { identifier, label, contents, needs_all_fields: name == SDAG_SCOPE };
        visitor.visit_enum(variant).map_err(|error| error.within(label))
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The elements of a sequence, or the fields of a struct or a tuple, in their saved order.
struct SavedItems<'v, 'de> {
    input: &'v mut Input<'de>,
    of: &'de Type,
    len: usize,
    taken: usize,
    /// The visitor has asked for more than there is.
    has_run_out: bool,
    may_differ_in_name: bool,
}

impl SavedItems<'_, '_> {
    /// The visitor's result, if it has taken all of the items.
    #[inline]
    fn finish<T>(self, result: Result<T>) -> Result<T> {
        let has_other_length = match result {
            Ok(_) => self.taken < self.len,
            Err(_) => self.has_run_out && self.of.form != Form::Seq,
        };
        if has_other_length {
            Err(other_length(self.of, self.len, type_name::<T>()))
        } else {
            result
        }
    }
}

impl<'de> de::SeqAccess<'de> for SavedItems<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.taken == self.len {
            self.has_run_out = true;
            return Ok(None);
        }
        let place = if self.of.form == Form::Seq { 0 } else { self.taken };
        self.taken += 1;
        let (label, value) = self.input.enter(self.of.parts.get(place), self.may_differ_in_name)?;
        match value.read(seed) {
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
struct KeyedItems<'v, 'de> {
    items: SavedItems<'v, 'de>,
    /// The fields that the struct has in this program, if the visitor lists them.
    known: Option<NameList>,
    /// The field whose name has been given, and whose value is next.
    field: Option<(&'de str, &'de Type)>,
}

impl<'de> de::MapAccess<'de> for KeyedItems<'_, 'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let SavedItems { input, of, len, taken, may_differ_in_name, .. } = &mut self.items;
        if taken == len {
            return Ok(None);
        }
        *taken += 1;
        if of.form == Form::Map {
            return input.enter(of.parts.first(), *may_differ_in_name)?.1.read(seed).map(Some);
        }
        let (label, ValueReader { saved, .. }) = input.enter(of.parts.get(*taken - 1), false)?;
        if self.known.is_some_and(|known| !known.contains(&label)) {
            let cause =
                format!("it was saved as {}, and there is now no such field", saved.describe());
            return Err(Error::custom(cause).within(label));
        }
        self.field = Some((label, saved));
        seed.deserialize(BorrowedStrDeserializer::new(label)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let SavedItems { ref mut input, of, may_differ_in_name, .. } = self.items;
        let (label, value) = match self.field.take() {
            Some((label, saved)) => {
                (label, ValueReader { input, saved, rust_name: "", may_differ_in_name })
            }
            None if of.form == Form::Map => input.enter(of.parts.get(1), may_differ_in_name)?,
            None => return Err(damaged()),
        };
        value.read(seed).map_err(|error| error.within(label))
    }

    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(&self.items)
    }
}

/// The variant that an enum was saved with.
struct Variant<'v, 'de> {
    identifier: Identifier,
    /// The name that it was saved under. Only a scope of SDAG may have another now.
    label: &'de str,
    contents: ValueReader<'v, 'de>,
    needs_all_fields: bool,
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(self.identifier)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        self.contents.expect_as(Form::Unit, "", "()").map(drop)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        self.contents.read(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        let contents = self.contents.expect_as(Form::TupleStruct, self.identifier.0, "")?;
        let may_differ_in_name = contents.may_differ_in_name;
        contents.in_order(may_differ_in_name, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: NameList, visitor: V) -> Result<V::Value> {
        let contents = self.contents.expect_as(Form::Struct, self.label, "")?;
        let is_new = |&&field: &&Name| !contents.labels().any(|it| it == Some(field));
        if self.needs_all_fields
            && let Some(new) = fields.iter().find(is_new)
        {
            return Err(Error::custom(format_args!("the variable `{new}` was not saved")));
        }
        // An empty name differs from the saved one, which excuses the fields.
        let name = if contents.may_differ_in_name { "" } else { self.label };
        contents.named_fields(name, fields, visitor)
    }
}
