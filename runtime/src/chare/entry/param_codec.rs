//! [`ParamCodec`]: packs the marshalled parameters of a message that waits in a chare which moves or is saved.

use charmeuse_memory::downcast_ref;

use super::any_message::{AnyArguments, Arguments, ITS_OWN};
use super::method::{Entry, Payloads};
use crate::encoding::PackError;
use crate::encoding::packer::{Packer, Unpacker};

/// The functions that pack and unpack the parameters of one entry. They are long, so they are compiled only for the
/// entries of `Migratable` chares.
pub(crate) struct ParamCodec {
    pub(super) save: fn(&dyn AnyArguments, &mut Packer<'_>) -> Result<(), PackError>,
    /// Gives arguments whose buffers are empty.
    pub(super) load: fn(&mut Unpacker<'_>) -> Result<Box<dyn AnyArguments>, PackError>,
}

impl ParamCodec {
    pub(crate) fn of<E: Entry>() -> Self {
        Self {
            save: |arguments, packer| {
                let arguments = downcast_ref::<Arguments<E::Params, E::Views, E::Posts>>(arguments);
                E::save(&arguments.expect(ITS_OWN).params, packer)
            },
            load: |unpacker| {
                let (views, posts) = (E::Views::empty(), E::Posts::empty());
                Ok(Box::new(Arguments { params: E::load(unpacker)?, views, posts }))
            },
        }
    }
}
