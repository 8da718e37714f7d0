//! What a user's method may return.

use std::fmt::Display;

/// The message of an `Err` that a constructor or entry returned.
pub struct Failure(pub(crate) Box<str>);

impl<E: Display> From<E> for Failure {
    /// `{:#}` makes `anyhow` and its like show their causes.
    #[cold]
    fn from(error: E) -> Self {
        Self(format!("{error:#}").into())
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
        self.map_err(Failure::from)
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
        self.map_err(Failure::from)
    }
}

/// What an entry that is declared to return `T` may return: `T`, or `Result<T, E>` for any
/// `E: Display`. An `Err` ends the job with its message.
#[diagnostic::on_unimplemented(
    message = "this entry is declared to return `{T}`, not `{Self}`",
    note = "it may also return `Result<{T}, E>` where `E: Display`"
)]
pub trait Returned<T> {
    #[doc(hidden)]
    fn into_result(self) -> Result<T>;
}

#[diagnostic::do_not_recommend]
impl<T> Returned<T> for T {
    #[inline]
    fn into_result(self) -> Result<T> {
        Ok(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T, E: Display> Returned<T> for std::result::Result<T, E> {
    #[inline]
    fn into_result(self) -> Result<T> {
        self.map_err(Failure::from)
    }
}
