//! [`Length`]: how much of an array parameter a message takes.

use std::ops::{Add, Div, Mul, Rem, Sub};

use crate::integer::Integer;

/// The value of an array parameter's length expression, or what has gone wrong in it.
#[derive(Clone, Copy)]
pub struct Length(Result<i128, &'static str>);

impl Length {
    /// A literal or a parameter.
    #[inline]
    pub fn of(value: impl Integer) -> Self {
        Self(Ok(value.widen()))
    }

    /// How many of the `given` elements of parameter `name` to send.
    #[inline]
    #[track_caller]
    pub(crate) fn within(declared: Option<Self>, name: &str, given: usize) -> usize {
        let Some(Self(value)) = declared else { return given };
        let value = match value {
            Ok(value) => value,
            Err(fault) => panic!("the length of `{name}` {fault}"),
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
                Self(self.0.and_then(|left| {
                    let right = other.0?;
                    // Of these operations, only a division can fail for a right operand of 0.
                    left.$checked(right).ok_or(if right == 0 { "divides by zero" } else { "overflows" })
                }))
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

#[cfg(test)]
mod tests {
    use super::Length;

    #[test]
    fn an_overflow_is_told_from_a_division_by_zero() {
        let [zero, huge] = [0, i128::MAX].map(Length::of);
        assert_eq!((huge % zero + huge).0, Err("divides by zero"));
        assert_eq!((huge + huge * huge).0, Err("overflows"));
    }
}
