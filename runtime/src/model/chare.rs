//! The traits that generated code implements for a user's chare type.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::address::{All, One};
use super::cx::Cx;
use super::registry::Registry;
use crate::scheduler::MethodInfo;

/// A type that a `.ci` file declares as a chare of any kind. [`include_ci!`](crate::include_ci)
/// implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a chare",
    note = "a chare is declared in a `.ci` file, and its type has the same name in the module that calls `include_ci!`"
)]
pub trait Chare: Sized + 'static {
    /// Its name in the `.ci` file.
    const NAME: &'static str;
    #[doc(hidden)]
    const KIND: Kind;
    /// A proxy for one such chare.
    type Proxy: From<One>;
    /// What a PE holds: the chare, or for a nodegroup a share in it.
    #[doc(hidden)]
    type State: 'static;
}

/// How a chare is declared.
#[derive(Clone, Copy, PartialEq)]
#[expect(missing_docs, reason = "these are the `.ci` keywords")]
pub enum Kind {
    Main,
    Singleton,
    Array,
    Group,
    NodeGroup,
}

/// An element of an array, or a branch of a group or nodegroup.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not part of an array, group or nodegroup",
    note = "only members of a collection have an index, a collection and reductions"
)]
pub trait Member: Chare {
    /// A proxy for the whole collection.
    type Collection: From<All>;
}

/// A chare declared with the keyword `chare`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not declared with `chare`",
    note = "the main chare and members of collections live until the job ends"
)]
pub trait Singleton: Chare {}

/// A chare declared with the keyword `mainchare`: where a job starts.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a main chare",
    note = "a job starts from the type that its `.ci` file declares with `mainchare`"
)]
pub trait MainChare: Chare<State = Self> {
    #[doc(hidden)]
    const CONSTRUCTOR: &'static MethodInfo;
    #[doc(hidden)]
    fn register(registry: &mut Registry);
    #[doc(hidden)]
    fn construct(cx: &Cx<Self>, args: Args) -> Result<Self>;
}

/// The command line after the program's name, without the runtime's flags. It derefs to a slice.
#[doc(alias = "CkArgMsg")]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Args(pub(crate) Vec<String>);

impl std::ops::Deref for Args {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

/// The message of an `Err` that a constructor or entry returned.
pub struct Failure(pub(crate) String);

impl Failure {
    /// `{:#}` makes `anyhow` and its like show their causes.
    #[cold]
    fn new(error: impl Display) -> Self {
        Self(format!("{error:#}"))
    }
}

/// What a user's method came to.
pub type Result<T> = std::result::Result<T, Failure>;

/// What an entry may return: `()`, or `Result<(), E>` for any `E: Display`. An `Err` ends the job
/// with its message.
#[diagnostic::on_unimplemented(
    message = "an entry cannot return `{Self}`",
    label = "nobody waits for this value",
    note = "an entry returns nothing, or `Result<(), E>` where `E: Display`; send results through a proxy or a callback"
)]
pub trait Outcome {
    #[doc(hidden)]
    fn into_result(self) -> Result<()>;
}

#[diagnostic::do_not_recommend]
impl Outcome for () {
    #[inline]
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<E: Display> Outcome for std::result::Result<(), E> {
    #[inline]
    fn into_result(self) -> Result<()> {
        self.map_err(Failure::new)
    }
}

/// What the constructor of `C` may return: `C`, or `Result<C, E>` for any `E: Display`. An `Err`
/// ends the job with its message.
#[diagnostic::on_unimplemented(
    message = "the constructor of `{C}` cannot return `{Self}`",
    note = "a constructor returns `Self`, or `Result<Self, E>` where `E: Display`"
)]
pub trait Constructed<C> {
    #[doc(hidden)]
    fn into_result(self) -> Result<C>;
}

#[diagnostic::do_not_recommend]
impl<C> Constructed<C> for C {
    #[inline]
    fn into_result(self) -> Result<C> {
        Ok(self)
    }
}

#[diagnostic::do_not_recommend]
impl<C, E: Display> Constructed<C> for std::result::Result<C, E> {
    #[inline]
    fn into_result(self) -> Result<C> {
        self.map_err(Failure::new)
    }
}
