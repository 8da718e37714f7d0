//! [`Param`]: the values that can go to another PE.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A type that can be an entry's parameter, a readonly or a reduction's value.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot travel in a message",
    note = "parameters must be `Serialize + DeserializeOwned + Clone + Send + 'static`",
    note = "for a type of your own, add `#[derive(Clone, serde::Serialize, serde::Deserialize)]`"
)]
pub trait Param: Serialize + DeserializeOwned + Clone + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Clone + Send + 'static> Param for T {}
