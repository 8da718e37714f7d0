//! The traits by which a type that cannot be sent is reported at the user's own line, and not in generated code.

use charmeuse_memory::Plain;

use super::registry::Registry;
use crate::encoding::Param;

/// Every type implements this, provided that `T` can be a parameter. An `…Entries` trait has it as a supertrait.
#[diagnostic::on_unimplemented(
    message = "`{T}` cannot travel in a message",
    label = "an entry of `{Self}` takes it",
    note = "parameters must be `Serialize + DeserializeOwned + Clone + Send + 'static`",
    note = "for a type of your own, add `#[derive(Clone, serde::Serialize, serde::Deserialize)]`"
)]
pub trait Sends<T> {}

#[diagnostic::do_not_recommend]
impl<C, T: Param> Sends<T> for C {}

/// As [`Sends`], for the elements of a buffer.
#[diagnostic::on_unimplemented(
    message = "`{T}` is not plain data, so a buffer cannot hold it",
    label = "an entry of `{Self}` takes a buffer of it",
    note = "use integers, floats, arrays of them, or a `#[repr(C)]` struct that derives `bytemuck::Pod`",
    note = "other types travel as ordinary parameters, without `nocopy` or `nocopypost`"
)]
pub trait SendsPlain<T> {}

#[diagnostic::do_not_recommend]
impl<C, T: Plain> SendsPlain<T> for C {}

/// What generated code calls in place of a chare's registration, if one of that chare's types cannot be sent. The
/// program then does not compile anyway.
#[expect(missing_docs, reason = "see the trait")]
pub trait UnmetAssumption {
    fn add_chare(&self, _: &mut Registry) {}
}

impl<T> UnmetAssumption for T {}
