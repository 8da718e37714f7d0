//! [`Length`]: how much of an array parameter a message takes.

use std::ops::{Add, Div, Mul, Rem, Sub};

use crate::integer::Integer;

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
    pub(crate) fn within(declared: Option<Self>, name: &str, given: usize) -> usize {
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
