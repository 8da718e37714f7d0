//! [`Document`]: one value with its own schema.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::PackError;
use super::packer::{Encoding, Packer, Unpacker};
use super::schema::{Schema, SchemaBuilder};

/// One value's bytes, with the schema that describes them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Document {
    /// `None` for a value from version 1 of the checkpoint format, which had no schemas.
    pub(crate) schema: Option<Schema>,
    pub(crate) bytes: ByteBuf,
}

impl Document {
    pub(crate) fn of(value: &impl Serialize) -> Result<Self, PackError> {
        let mut schema = SchemaBuilder::default();
        let mut packer = Packer::described(&mut schema, Vec::new(), None)?;
        packer.put(value)?;
        let bytes = packer.bytes.into();
        Ok(Self { schema: Some(schema.finish()), bytes })
    }

    pub(crate) fn from_version_1(bytes: ByteBuf) -> Self {
        Self { schema: None, bytes }
    }

    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T, PackError> {
        Unpacker::all_in(Encoding::saved(self.schema.as_ref()), &self.bytes, Unpacker::take)
    }
}
