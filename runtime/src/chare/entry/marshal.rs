//! What a proxy does to its arguments before it sends them.

use std::ops::{Add, Div, Mul, Rem, Sub};

use charmeuse_memory::{DeviceSendBuffer, ElementType, Plain, SendBuffer, SendBufferExt};

use crate::integer::Integer;
use crate::message::Payload;
use crate::scheduler::{PeLocal, Scheduler};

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
        self.into()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Clone> Arg<Vec<T>> for &[T] {
    fn into_owned(self) -> Vec<T> {
        self.into()
    }
}

/// The value of an array parameter's length expression; `None` after an overflow or a division by zero.
#[derive(Clone, Copy)]
pub struct Length(Option<i128>);

impl Length {
    /// A literal or a parameter.
    #[inline]
    pub fn of(value: impl Integer) -> Self {
        Self(Some(value.widen()))
    }

    /// How many of the `given` elements of parameter `name` to send.
    #[inline]
    #[track_caller]
    fn within(declared: Option<Self>, name: &str, given: usize) -> usize {
        let Some(Self(value)) = declared else { return given };
        let Some(value) = value else {
            panic!("the length of `{name}` overflows or divides by zero")
        };
        match usize::try_from(value) {
            Ok(len) if len <= given => len,
            _ => panic!("the length of `{name}` comes to {value}, but {given} elements were given"),
        }
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $checked:ident,)*) => {$(
        impl $operator for Length {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                Self(self.0.zip(other.0).and_then(|(left, right)| left.$checked(right)))
            }
        }
    )*};
}

operators! {
    Add add checked_add,
    Sub sub checked_sub,
    Mul mul checked_mul,
    Div div checked_div,
    Rem rem checked_rem,
}

/// Copies an array parameter.
#[inline]
#[track_caller]
pub fn array<T: Clone>(name: &str, values: &[T], declared: Option<Length>) -> Vec<T> {
    values[..Length::within(declared, name, values.len())].to_vec()
}

/// Takes over a `nocopy` or `nocopypost` parameter.
#[inline]
#[track_caller]
pub fn payload<T: Plain>(name: &str, buffer: SendBuffer<T>, declared: Option<Length>) -> Payload {
    let len = Length::within(declared, name, buffer.len());
    let mut source = buffer.into_source();
    source.truncate(len * size_of::<T>());
    // A simulation holds every buffer until it is received.
    let may_copy = || Scheduler::try_with(|it| it.is_none_or(|it| !it.process().is_simulated()));
    Payload::new(ElementType::of::<T>(), source, may_copy)
}

/// Takes over a `nocopydevice` parameter.
#[track_caller]
pub fn device_payload<T: Plain>(
    name: &str,
    buffer: DeviceSendBuffer<T>,
    declared: Option<Length>,
) -> Payload {
    let len = Length::within(declared, name, buffer.len());
    let mut source = buffer.into_source();
    source.truncate(len * size_of::<T>());
    source.into()
}

/// The length parameter of an array that a callback brings.
pub fn count<N: TryFrom<usize>>(len: usize) -> N {
    let name = std::any::type_name::<N>();
    N::try_from(len)
        .unwrap_or_else(|_| panic!("{len} elements are too many for a length of type {name}"))
}
