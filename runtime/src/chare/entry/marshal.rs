//! What a proxy does to its arguments before it sends them: it takes them by value, and checks their lengths.

use charmeuse_memory::{Parcel, spare_vec};

use crate::message::Length;

/// An argument for a parameter of type `T`: a `T`, which moves, or a borrow, which is copied.
#[diagnostic::on_unimplemented(
    message = "this parameter is declared as `{T}`, but `{Self}` was given",
    label = "expected `{T}` or a reference to one"
)]
pub trait Arg<T> {
    #[doc(hidden)]
    fn into_owned(self) -> T;
}

#[diagnostic::do_not_recommend]
impl<T> Arg<T> for T {
    #[inline]
    fn into_owned(self) -> T {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<T: Clone> Arg<T> for &T {
    fn into_owned(self) -> T {
        self.clone()
    }
}

#[diagnostic::do_not_recommend]
impl Arg<String> for &str {
    fn into_owned(self) -> String {
        String::from_utf8(spare_vec(self.len())).expect("it is empty") + self
    }
}

#[diagnostic::do_not_recommend]
impl<T: Clone> Arg<Vec<T>> for &[T] {
    fn into_owned(self) -> Vec<T> {
        let mut values = spare_vec(self.len());
        values.extend_from_slice(self);
        values
    }
}

/// Copies an array parameter.
#[inline]
#[track_caller]
pub fn array<T: Clone>(name: &str, values: &[T], declared: Option<Length>) -> Parcel<T> {
    Parcel::copy_of(&values[..Length::within(declared, name, values.len())])
}

/// The length parameter of an array that a callback brings.
pub fn count<N: TryFrom<usize>>(len: usize) -> N {
    let name = std::any::type_name::<N>();
    N::try_from(len)
        .unwrap_or_else(|_| panic!("{len} elements are too many for a length of type {name}"))
}
