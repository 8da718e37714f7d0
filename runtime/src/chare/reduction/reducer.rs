//! The traits behind the reducers of [`reduce`](super::reduce).

use super::overflow::{Overflow, OverflowCursor, Overflows};
use crate::chare::address::index::ArrayIndex;
use crate::encoding::Param;
use crate::scheduler::PackedIndex;

/// A way to reduce values of type `T`. [`With`](super::reduce::With) makes one of your own.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot reduce values of type `{T}`",
    note = "the documentation of `charmeuse::reduce` lists what each reducer takes",
    note = "`Sum` adds a type of your own that has `Add`, given `impl reduce::Summable for` that type"
)]
pub trait Reducer<T>: Copy + Send + 'static {
    /// What the callback gets.
    type Output: Param;
    #[doc(hidden)]
    type Partial: Param;

    #[doc(hidden)]
    fn start<I: ArrayIndex>(self, value: T, member: PackedIndex) -> Self::Partial;
    #[doc(hidden)]
    fn merge(self, total: &mut Self::Partial, more: Self::Partial) -> Combined;
    #[doc(hidden)]
    fn finish(self, total: Self::Partial) -> Result<Self::Output, Conflict>;
}

/// Why two values cannot be combined.
pub struct Conflict(pub(crate) String);

pub(crate) type Combined = Result<(), Conflict>;

/// A reducer that makes one `T` of two.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot combine values of type `{T}`",
    note = "the documentation of `charmeuse::reduce` lists what each reducer takes",
    note = "`Sum` adds a type of your own that has `Add`, given `impl reduce::Summable for` that type"
)]
pub trait Combine<T>: Copy + Send + 'static {
    /// Adds `value` to `total`.
    fn combine(self, total: &mut T, value: T, at: &mut OverflowCursor<'_>) -> Combined;
}

/// The reducer that [`fields!`](super::reduce::fields) makes.
#[derive(Clone, Copy)]
pub struct Fields<F>(pub(super) F);

/// Makes the reducer of `fields!`, and gives its closure a signature.
pub fn by_fields<T, F: Fn(&mut T, T, &mut OverflowCursor<'_>) -> Combined>(each: F) -> Fields<F> {
    Fields(each)
}

impl Overflows {
    /// Combines two values whose overflows are both in here.
    #[inline]
    pub(super) fn combine<T>(
        &mut self,
        reducer: impl Combine<T>,
        total: &mut T,
        value: T,
    ) -> Combined {
        reducer.combine(total, value, &mut OverflowCursor { overflows: self, position: 0 })
    }

    /// Fails unless the final result is the true one.
    pub(super) fn check(self) -> Combined {
        match self.first() {
            None => Ok(()),
            Some(Overflow::Wrapped(_)) => Err(Conflict("the sum overflows".into())),
            Some(_) => Err(Conflict("the product overflows".into())),
        }
    }
}
