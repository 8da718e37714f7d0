//! What a visitor reads the parts of a compound value through.

use std::any::type_name;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, DeserializeSeed, Error as _, Visitor};

use super::mismatch::other_length;
use super::{Input, Name, Names, Value, damaged};
use crate::model::letter::codec::{Error, Result};
use crate::model::schema::{Form, Type};

/// The elements of a sequence, or the fields of a struct or a tuple, in their saved order.
pub(super) struct Items<'v, 'a, 'de> {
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
    pub(super) fn fields(
        input: &'v mut Input<'a, 'de>,
        of: &'de Type,
        may_differ_in_name: bool,
    ) -> Self {
        Self { input, of, len: of.parts.len(), taken: 0, has_run_out: false, may_differ_in_name }
    }

    #[inline]
    pub(super) fn elements(
        input: &'v mut Input<'a, 'de>,
        of: &'de Type,
        may_differ_in_name: bool,
    ) -> Result<Self> {
        Ok(Self { len: input.bytes.primitive()?, ..Self::fields(input, of, may_differ_in_name) })
    }

    /// The visitor's result, if it has taken all of the items. `rust_name` is that result's type.
    #[inline]
    pub(super) fn finish<T>(self, result: Result<T>, rust_name: Name) -> Result<T> {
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
pub(super) struct Entries<'v, 'a, 'de> {
    items: Items<'v, 'a, 'de>,
    keys: Keys<'de>,
    /// The field whose name has been given, and whose value is next.
    field: Option<(&'de str, &'de Type)>,
}

#[derive(Clone, Copy)]
enum Keys<'de> {
    Saved,
    /// The labels of the fields, which must be among these if the visitor lists its own.
    Labels(Option<Names>),
    /// The name of a variant, whose contents are the only value.
    Variant(&'de str),
}

impl<'v, 'a, 'de> Entries<'v, 'a, 'de> {
    pub(super) fn of_map(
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

    pub(super) fn fields(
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

    pub(super) fn single(
        input: &'v mut Input<'a, 'de>,
        name: &'de str,
        contents: &'de Type,
    ) -> Self {
        let items = Items { len: 1, ..Items::fields(input, contents, true) };
        Self { items, keys: Keys::Variant(name), field: None }
    }

    pub(super) fn visit<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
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
pub(super) struct Variant<'v, 'a, 'de> {
    pub(super) name: Name,
    /// The variant's place in the list of the enum's variants as they are now.
    index: u32,
    contents: Value<'v, 'a, 'de>,
    needs_all_fields: bool,
}

impl<'v, 'a, 'de> Variant<'v, 'a, 'de> {
    /// Finds the saved variant among `variants`.
    pub(super) fn find(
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

/// A variant's name, or its index for a hand-written `Deserialize` that asks for a number.
struct Identifier(Name, u32);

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
