//! [`Param`]: the values that can go to another PE.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A type that can be an entry's parameter, a readonly or a reduction's value.
///
/// # Within a process
///
/// Arguments move, and are not serialised. An ordinary call to one chare allocates nothing, even
/// with array parameters of up to 8 KiB, unless their elements own memory.
///
/// Freeing memory that another thread has allocated is slow. So if a parameter is itself a `Box`, a
/// `String` or a `Vec` of elements that own no memory, and has up to 8 KiB, it reaches another
/// thread in memory of that thread's. A `Vec` inside another type keeps its memory.
///
/// # Between processes
///
/// Arguments are serialised in the format of [postcard](https://docs.rs/postcard), which does not
/// describe itself. Types that need `deserialize_any`, such as untagged enums, therefore do not
/// work. An `Instant` cannot be sent either; use a [`WallTime`](crate::WallTime).
///
/// # Trait objects
///
/// A boxed trait object can be a parameter, or part of a chare that moves or is saved. Mark the
/// trait and its impls with `#[typetag::serde]`, from the crate [typetag](https://docs.rs/typetag).
/// A parameter must also be `Clone`, which [dyn-clone](https://docs.rs/dyn-clone) provides. A
/// checkpoint identifies each impl by the name of its type.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot travel in a message",
    note = "parameters must be `Serialize + DeserializeOwned + Clone + Send + 'static`",
    note = "for a type of your own, add `#[derive(Clone, serde::Serialize, serde::Deserialize)]`"
)]
pub trait Param: Serialize + DeserializeOwned + Clone + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Clone + Send + 'static> Param for T {}
