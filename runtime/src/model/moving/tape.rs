//! Values one after another in postcard's format, as a chare is packed.

use serde::{Deserialize, Serialize};

/// So much gathers before it is passed on.
const SPILL: usize = 1 << 16;

/// Takes bytes, and tells whether it could.
pub(crate) type Spill<'a> = &'a mut dyn FnMut(&[u8]) -> bool;

/// Where they are written: to memory, or through it to `spill`.
#[derive(Default)]
pub(crate) struct Tape<'a> {
    pub(crate) bytes: Vec<u8>,
    pub(crate) spill: Option<Spill<'a>>,
}

impl Tape<'_> {
    pub(crate) fn put(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), String> {
        let written = postcard::serialize_with_flavor(value, &mut *self);
        written.map_err(|error| format!("it cannot be serialised: {error}"))
    }

    /// Passes on all that has gathered, and then `more` without copying it.
    #[cold]
    fn flush(&mut self, more: &[u8]) -> postcard::Result<()> {
        let spill = self.spill.as_mut().expect("only such a tape is flushed");
        let is_taken = spill(&self.bytes) && spill(more);
        self.bytes.clear();
        if is_taken { Ok(()) } else { Err(postcard::Error::SerializeBufferFull) }
    }
}

impl postcard::ser_flavors::Flavor for &mut Tape<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        if self.bytes.len() + bytes.len() >= SPILL && self.spill.is_some() {
            return self.flush(bytes);
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

pub(crate) type Deserializer<'a> = postcard::Deserializer<'a, postcard::de_flavors::Slice<'a>>;

/// The values that have yet to be read.
pub(crate) struct Reader<'a>(Deserializer<'a>);

impl<'a> Reader<'a> {
    /// Has `read` read all of `bytes`.
    pub(crate) fn all<T>(
        bytes: &'a [u8],
        read: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<T, String> {
        let mut reader = Self(Deserializer::from_bytes(bytes));
        let value = read(&mut reader)?;
        match reader.0.finalize() {
            Ok([]) => Ok(value),
            _ => Err("it reads fewer bytes than it has written".into()),
        }
    }

    pub(crate) fn take<T: Deserialize<'a>>(&mut self) -> Result<T, String> {
        self.take_by(|deserializer| T::deserialize(deserializer))
    }

    pub(crate) fn take_by<T>(
        &mut self,
        read: impl FnOnce(&mut Deserializer<'a>) -> postcard::Result<T>,
    ) -> Result<T, String> {
        read(&mut self.0).map_err(|error| format!("it cannot be deserialised: {error}"))
    }
}
