//! Values one after another in postcard's format, as a chare is packed. For a checkpoint they are
//! also described by a [`Schema`].

use std::marker::PhantomData;

use serde::de::{DeserializeOwned, DeserializeSeed};
use serde::{Deserialize, Serialize};

use super::PackError;
use super::codec::{self, Deserializer};
use super::schema::{self, Input, Schema, SchemaBuilder, ScopeVariants};

type Result<T = ()> = std::result::Result<T, PackError>;

/// A packer that writes to a file gathers so many bytes before it passes them on.
const SPILL: usize = 1 << 16;

/// Takes the bytes that have gathered.
pub(crate) type Spill<'a> = &'a mut dyn FnMut(&[u8]);

/// Where a chare's values are written: to memory, or through it to a file.
#[derive(Default)]
pub struct Packer<'a> {
    pub(crate) bytes: Vec<u8>,
    spill: Option<Spill<'a>>,
    schema: Option<&'a mut SchemaBuilder>,
}

impl<'a> Packer<'a> {
    /// A packer that describes its values in `schema`. It reuses the memory of `bytes`, which is empty.
    pub(crate) fn described(
        schema: &'a mut SchemaBuilder,
        mut bytes: Vec<u8>,
        spill: Option<Spill<'a>>,
    ) -> Result<Self> {
        bytes.reserve(if spill.is_some() { SPILL } else { 0 });
        let count = schema.count();
        let mut packer = Self { bytes, spill, schema: Some(schema) };
        packer.put_fixed(&count).map(|()| packer)
    }

    /// A packer that passes its bytes on, but for the last few.
    pub(crate) fn spilling(spill: Spill<'a>) -> Self {
        Self { bytes: Vec::with_capacity(SPILL), spill: Some(spill), schema: None }
    }

    pub(crate) fn is_described(&self) -> bool {
        self.schema.is_some()
    }

    /// Writes a value whose type a later build of the program may change.
    pub(crate) fn put(&mut self, value: &(impl Serialize + ?Sized)) -> Result {
        self.put_labelled("", value)
    }

    fn put_labelled(&mut self, label: &'static str, value: &(impl Serialize + ?Sized)) -> Result {
        let written = match self.schema.take() {
            Some(schema) => {
                let written = schema::write(label, value, schema, &mut *self);
                self.schema = Some(schema);
                written
            }
            None => codec::write_packed(value, &mut *self),
        };
        written.map_err(PackError::Unwritable)
    }

    /// Writes a value whose type is part of the checkpoint format, and so needs no description.
    pub(crate) fn put_fixed(&mut self, value: &impl Serialize) -> Result {
        codec::write(value, &mut *self).map_err(PackError::Unwritable)
    }

    /// Has `put` write something for each of `names`, which it is given the place of.
    pub(crate) fn put_named(
        &mut self,
        names: impl ExactSizeIterator<Item = &'static str>,
        mut put: impl FnMut(&mut Self, usize) -> Result,
    ) -> Result {
        if self.is_described() {
            self.put_fixed(&names.len())?;
        }
        names.enumerate().try_for_each(|(place, name)| {
            self.put_labelled(name, &())?;
            put(self, place)
        })
    }

    /// Writes the marshalled parameters of a message.
    pub fn put_parameters(&mut self, all: &[(&'static str, &dyn SavedParameter)]) -> Result {
        self.put_named(all.iter().map(|(name, _)| *name), |packer, place| all[place].1.put(packer))
    }

    /// Makes room: by passing on all that has gathered and then `more`, or else by growing.
    #[cold]
    fn overflow(&mut self, more: &[u8]) {
        let Some(spill) = &mut self.spill else { return self.bytes.extend_from_slice(more) };
        spill(&self.bytes);
        spill(more);
        self.bytes.clear();
    }
}

impl postcard::ser_flavors::Flavor for &mut Packer<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        if bytes.len() > self.bytes.capacity() - self.bytes.len() {
            self.overflow(bytes);
        } else {
            self.bytes.extend_from_slice(bytes);
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// How the bytes that an [`Unpacker`] has were written.
#[derive(Clone, Copy)]
pub(crate) enum Encoding<'a> {
    /// By this executable, for a move.
    Plain,
    /// For version 1 of the checkpoint format.
    Version1,
    Described(&'a Schema),
}

impl<'a> Encoding<'a> {
    /// That of a checkpoint's bytes.
    pub(crate) fn saved(schema: Option<&'a Schema>) -> Self {
        schema.map_or(Self::Version1, Self::Described)
    }
}

/// The values of a chare that have yet to be read.
pub struct Unpacker<'a> {
    input: Input<'a>,
    encoding: Encoding<'a>,
}

impl<'a> Unpacker<'a> {
    /// Has `read` read all that a plain packer has written.
    pub(crate) fn all<T>(bytes: &'a [u8], read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        Self::all_in(Encoding::Plain, bytes, read)
    }

    /// Has `read` read all of `bytes`.
    pub(crate) fn all_in<T>(
        encoding: Encoding<'a>,
        bytes: &'a [u8],
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (bytes, schema) = (Deserializer::from_bytes(bytes), Schema::EMPTY);
        let mut unpacker =
            Self { input: Input { bytes, schema, count: 0, scope_variants: None }, encoding };
        if let Encoding::Described(schema) = encoding {
            (unpacker.input.schema, unpacker.input.count) = (schema, unpacker.take_fixed()?);
        }
        let value = read(&mut unpacker)?;
        match unpacker.input.bytes.finalize() {
            Ok([]) => Ok(value),
            _ => Err(PackError::LeftOver),
        }
    }

    /// Whether all has been read.
    pub(crate) fn is_at_end(&mut self) -> bool {
        let all = std::mem::replace(&mut self.input.bytes, Deserializer::from_bytes(&[]));
        let rest = all.finalize().unwrap_or_default();
        self.input.bytes = Deserializer::from_bytes(rest);
        rest.is_empty()
    }

    pub(crate) fn is_version_1(&self) -> bool {
        matches!(self.encoding, Encoding::Version1)
    }

    pub(crate) fn is_described(&self) -> bool {
        matches!(self.encoding, Encoding::Described(_))
    }

    /// Reads what [`Packer::put`] has written.
    pub(crate) fn take<T: Deserialize<'a>>(&mut self) -> Result<T> {
        self.take_seed(PhantomData)
    }

    pub(crate) fn take_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        match self.is_described() {
            true => self.input.read(seed).map_err(PackError::Changed),
            false => seed.deserialize(&mut self.input.bytes).map_err(PackError::Unreadable),
        }
    }

    /// Has `read` read SDAG variables, whose scopes are numbered by `variants`, or else are found by name.
    pub(crate) fn with_scope_variants<T>(
        &mut self,
        variants: Option<ScopeVariants>,
        read: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.input.scope_variants = variants;
        let value = read(self);
        self.input.scope_variants = None;
        value
    }

    /// Reads what [`Packer::put_fixed`] has written.
    pub(crate) fn take_fixed<T: Deserialize<'a>>(&mut self) -> Result<T> {
        T::deserialize(&mut self.input.bytes).map_err(PackError::Unreadable)
    }

    /// Has `take` read what [`Packer::put_named`] has written for the parameters with these `names`, in the
    /// saved order. It is given the place of each among `names`.
    pub(crate) fn take_named(
        &mut self,
        names: &[&str],
        mut take: impl FnMut(&mut Self, usize) -> Result,
    ) -> Result {
        if !self.is_described() {
            return (0..names.len()).try_for_each(|place| take(self, place));
        }
        let mut missing = Vec::from_iter(0..names.len());
        for _ in 0..self.take_fixed::<usize>()? {
            let name = self.input.label().map_err(PackError::Unreadable)?;
            let found = missing.iter().position(|&place| names[place] == name);
            let place = missing.remove(found.ok_or_else(|| PackError::ParameterGone(name.into()))?);
            take(self, place)
                .map_err(|error| error.within(format_args!("the parameter `{name}`")))?;
        }
        missing.first().map_or(Ok(()), |&it| Err(PackError::ParameterNotSaved(names[it].into())))
    }

    /// Reads the marshalled parameters of a message. If this succeeds, each of them is `Some`.
    pub fn take_parameters(&mut self, all: &mut [(&str, &mut dyn MissingParameter)]) -> Result {
        let names = Vec::from_iter(all.iter().map(|(name, _)| *name));
        self.take_named(&names, |unpacker, place| all[place].1.take_from(unpacker))
    }
}

/// A parameter of any type, for [`Packer::put_parameters`].
pub trait SavedParameter {
    /// Writes it.
    fn put(&self, packer: &mut Packer<'_>) -> Result;
}

impl<T: Serialize> SavedParameter for T {
    fn put(&self, packer: &mut Packer<'_>) -> Result {
        packer.put(self)
    }
}

/// Room for a parameter of any type, for [`Unpacker::take_parameters`].
pub trait MissingParameter {
    /// Reads it.
    fn take_from(&mut self, unpacker: &mut Unpacker<'_>) -> Result;
}

impl<T: DeserializeOwned> MissingParameter for Option<T> {
    fn take_from(&mut self, unpacker: &mut Unpacker<'_>) -> Result {
        unpacker.take().map(|value| *self = Some(value))
    }
}
