//! The ways to combine values in [`Cx::contribute`](crate::Cx::contribute).
//!
//! | reducer | takes | gives |
//! |---|---|---|
//! | [`Sum`], [`Product`], [`Min`], [`Max`] | integers and floats | the same |
//! | [`And`], [`Or`], [`Xor`] | `bool`, and integers bit by bit | the same |
//! | [`Sum`] | a type of your own that is [`Summable`] | the same |
//! | any of those | a `Vec`, array or tuple of what it takes | the same, element by element |
//! | a tuple of reducers | a tuple of what they take | the same |
//! | [`fields!`] | a struct | the same, field by field |
//! | [`With`] | anything, for a function of your own | the same |
//! | [`Ordered`] | what the reducer in it takes | the same bits on any number of PEs |
//! | [`Concat`] | a `Vec` | all their elements, in the order of the members' indices |
//! | [`Set`] | anything | a `Vec` of the contributions, in that order |
//!
//! Without `Ordered`, values are combined in no promised order, so a floating-point sum can differ
//! in its last bits from run to run. An integer sum or product is exact in any order: only a result
//! that does not fit its type ends the job.
//!
//! Vectors that are combined element by element must have the same length. A tuple can have up to
//! six reducers. Each closure in a `With`, and each use of `fields!`, is a reducer of its own; to
//! contribute with it from several places, put it in a function.
//!
//! # Example
//!
//! ```
//! use charmeuse::reduce::{Max, Sum};
//! use charmeuse::{Job, prelude::*};
//!
//! struct Particle;
//!
//! #[chare(array)]
//! impl Particle {
//! #     #[entry]
//! #     fn new(_cx: &Cx<Self>) -> Self { Particle }
//!     #[entry]
//!     fn measure(&self, cx: &Cx<Self>, totals: Callback<(u32, f64)>) {
//!         let (mass, speed) = (5, cx.index() as f64);
//!         cx.contribute((mass, speed), (Sum, Max), totals);
//!     }
//! }
//!
//! let totals = Job::new().pes(2).call::<Particle, _>(async |_| {
//!     Callback::ask(|totals| ParticleProxy::create(4).measure(totals)).await
//! });
//! assert_eq!(totals, Ok((20, 3.0)));
//! ```

use std::fmt::Display;
use std::ops::Add;

pub use super::ordered::Ordered;
use super::overflow::{OverflowCursor, Overflows};
pub use super::reducer::Reducer;
use super::reducer::{Combine, Combined, Conflict, Fields};
#[doc(inline)]
pub use crate::__fields as fields;
use crate::chare::address::index::ArrayIndex;
use crate::chare::address::order::SortKey;
use crate::chare::object::outcome::{Failure, Outcome};
use crate::encoding::Param;
use crate::scheduler::PackedIndex;

#[cold]
fn conflict(cause: impl Display) -> Conflict {
    Conflict(cause.to_string())
}

/// Adds. An integer sum that does not fit its type ends the job.
#[derive(Clone, Copy, Debug)]
pub struct Sum;

/// Lets [`Sum`] add a type of your own by its `+`, alone or in a `Vec`, an array or a tuple. Write
/// `impl reduce::Summable for Force {}`.
pub trait Summable: Add<Output = Self> + Clone {}

#[diagnostic::do_not_recommend]
impl<T: Summable> Combine<T> for Sum {
    #[inline]
    fn combine(self, total: &mut T, value: T, _: &mut OverflowCursor<'_>) -> Combined {
        *total = total.clone() + value;
        Ok(())
    }
}

/// Multiplies. An integer product that does not fit its type ends the job.
#[derive(Clone, Copy, Debug)]
pub struct Product;

/// Takes the smallest. Among floats, a NaN wins, and -0 is less than 0.
#[derive(Clone, Copy, Debug)]
pub struct Min;

/// Takes the largest. Among floats, a NaN wins, and 0 is more than -0.
#[derive(Clone, Copy, Debug)]
pub struct Max;

/// True, or a set bit, where all are.
#[derive(Clone, Copy, Debug)]
pub struct And;

/// True, or a set bit, where any is.
#[derive(Clone, Copy, Debug)]
pub struct Or;

/// True, or a set bit, where an odd number are.
#[derive(Clone, Copy, Debug)]
pub struct Xor;

/// Combines with a function, as in `With(|total: &mut Best, other: Best| ...)`.
///
/// It must give the same result in any order and grouping, or with [`Ordered`] just in any
/// grouping. It may return a `Result`, whose `Err` ends the job. It can capture nothing, since any
/// PE may run it, and all contributions must name the same one: two closures are two reducers.
#[doc(alias = "addReducer")]
#[derive(Clone, Copy, Debug)]
pub struct With<F>(pub F);

/// Joins vectors.
#[derive(Clone, Copy, Debug)]
pub struct Concat;

/// Collects the contributions as they are.
#[derive(Clone, Copy, Debug)]
pub struct Set;

/// The reducer of a reduction that carries no value.
#[derive(Clone, Copy)]
pub(crate) struct Barrier;

impl Combine<()> for Barrier {
    fn combine(self, (): &mut (), (): (), _: &mut OverflowCursor<'_>) -> Combined {
        Ok(())
    }
}

impl<T, O: Outcome, F: Fn(&mut T, T) -> O + Copy + Send + 'static> Combine<T> for With<F> {
    fn combine(self, total: &mut T, value: T, _: &mut OverflowCursor<'_>) -> Combined {
        const { assert!(size_of::<F>() == 0, "a reducer's function cannot capture anything") };
        self.0(total, value).into_result().map_err(|Failure(cause)| Conflict(cause.into()))
    }
}

impl<T, F> Combine<T> for Fields<F>
where
    F: Fn(&mut T, T, &mut OverflowCursor<'_>) -> Combined + Copy + Send + 'static,
{
    fn combine(self, total: &mut T, value: T, at: &mut OverflowCursor<'_>) -> Combined {
        const { assert!(size_of::<F>() == 0, "a reducer's function cannot capture anything") };
        self.0(total, value, at)
    }
}

/// A reducer for a struct, from one for each of its fields.
///
/// ```
/// use charmeuse::reduce::{self, Max, Reducer, Sum};
/// # use charmeuse::{Job, prelude::*};
///
/// #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// struct Totals {
///     mass: f64,
///     speed: f64,
/// }
///
/// fn reducer() -> impl Reducer<Totals, Output = Totals> {
///     reduce::fields!(Totals { mass: Sum, speed: Max })
/// }
///
/// # struct Particle;
/// # #[chare(array)]
/// # impl Particle {
/// # #[entry]
/// # fn new(cx: &Cx<Self>, done: Callback<Totals>) -> Self {
/// // In each of four elements:
/// cx.contribute(Totals { mass: 0.5, speed: cx.index() as f64 }, reducer(), done);
/// # Particle } }
/// # let totals = Job::new().pes(2).call::<Particle, _>(async |_| {
/// #     Callback::ask(|done| ParticleProxy::create(4, done)).await
/// # }).unwrap();
///
/// // Where `done` arrives:
/// assert_eq!((totals.mass, totals.speed), (2.0, 3.0));
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! __fields {
    ($($name:ident)::+ { $($field:ident: $reducer:expr),* $(,)? }) => {
        $crate::__private::by_fields(|total: &mut $($name)::+, $($name)::+ { $($field),* }, at| {
            $($crate::__private::Combine::combine($reducer, &mut total.$field, $field, at)?;)*
            ::core::result::Result::Ok(())
        })
    };
}

macro_rules! scalars {
    ($types:tt $($reducer:ident: |$total:ident, $value:ident| $combined:expr,)*) => {
        $(scalars!(@one $reducer, $total, $value, $combined, $types);)*
    };
    (@one $reducer:ty, $total:ident, $value:ident, $combined:expr, [$($scalar:ty)*]) => {$(
        impl Combine<$scalar> for $reducer {
            #[inline]
            fn combine(self, total: &mut $scalar, $value: $scalar, _: &mut OverflowCursor<'_>) -> Combined {
                let $total = *total;
                *total = $combined;
                Ok(())
            }
        }
    )*};
}

scalars! {
    [u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize]
    Min: |a, b| a.min(b),
    Max: |a, b| a.max(b),
}

scalars! {
    [bool u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize]
    And: |a, b| a & b,
    Or: |a, b| a | b,
    Xor: |a, b| a ^ b,
}

// `min` and `max` would hide a NaN, and with it a simulation that has blown up.
scalars! {
    [f32 f64]
    Sum: |a, b| a + b,
    Product: |a, b| a * b,
    Min: |a, b| if a.is_nan() || (!b.is_nan() && a.total_cmp(&b).is_lt()) { a } else { b },
    Max: |a, b| if a.is_nan() || (!b.is_nan() && a.total_cmp(&b).is_gt()) { a } else { b },
}

/// Makes a reducer of what can combine.
macro_rules! reducer {
    ([$($generic:ident)*] $reducer:ty) => {
        #[diagnostic::do_not_recommend]
        impl<T: Param, $($generic),*> Reducer<T> for $reducer
        where
            Self: Combine<T>,
        {
            type Output = T;
            // The value is last, so that a `Deserialize` which reads too little is seen to.
            type Partial = (Overflows, T);

            #[inline]
            fn start<I: ArrayIndex>(self, value: T, _: PackedIndex) -> Self::Partial {
                (Overflows::default(), value)
            }

            #[inline]
            fn merge(self, (overflows, total): &mut Self::Partial, more: Self::Partial) -> Combined {
                overflows.merge(more.0);
                overflows.combine(self, total, more.1)
            }

            fn finish(self, (overflows, total): Self::Partial) -> Result<T, Conflict> {
                overflows.check().map(|()| total)
            }
        }
    };
}

macro_rules! tuples {
    ($(($($value:ident $reducer:ident $at:tt),*))*) => {$(
        impl<$($value, $reducer: Combine<$value>),*> Combine<($($value,)*)> for ($($reducer,)*) {
            fn combine(self, total: &mut ($($value,)*), value: ($($value,)*), at: &mut OverflowCursor<'_>) -> Combined {
                $(self.$at.combine(&mut total.$at, value.$at, at)?;)*
                Ok(())
            }
        }

        reducer!([$($reducer)*] ($($reducer,)*));
        tuples!(@each ($($value $at),*) Sum Product Min Max And Or Xor);
    )*};
    (@each $fields:tt $($reducer:ty)*) => { $(tuples!(@one $fields $reducer);)* };
    (@one ($($value:ident $at:tt),*) $reducer:ty) => {
        impl<$($value),*> Combine<($($value,)*)> for $reducer
        where
            $(Self: Combine<$value>,)*
        {
            fn combine(self, total: &mut ($($value,)*), value: ($($value,)*), at: &mut OverflowCursor<'_>) -> Combined {
                $(Combine::<$value>::combine(self, &mut total.$at, value.$at, at)?;)*
                Ok(())
            }
        }
    };
}

tuples! {
    (A P 0, B Q 1)
    (A P 0, B Q 1, C R 2)
    (A P 0, B Q 1, C R 2, D S 3)
    (A P 0, B Q 1, C R 2, D S 3, E U 4)
    (A P 0, B Q 1, C R 2, D S 3, E U 4, F V 5)
}

fn each<T>(
    reducer: impl Combine<T>,
    totals: &mut [T],
    values: impl IntoIterator<Item = T>,
    at: &mut OverflowCursor<'_>,
) -> Combined {
    totals.iter_mut().zip(values).try_for_each(|(total, value)| reducer.combine(total, value, at))
}

macro_rules! sequences {
    ($($reducer:ty)*) => {$(
        impl<T> Combine<Vec<T>> for $reducer
        where
            Self: Combine<T>,
        {
            fn combine(self, total: &mut Vec<T>, value: Vec<T>, at: &mut OverflowCursor<'_>) -> Combined {
                let (left, right) = (total.len(), value.len());
                if left != right {
                    return Err(conflict(format!("contributions differ in length: {left} and {right}")));
                }
                each(self, total, value, at)
            }
        }

        impl<T, const N: usize> Combine<[T; N]> for $reducer
        where
            Self: Combine<T>,
        {
            fn combine(self, total: &mut [T; N], value: [T; N], at: &mut OverflowCursor<'_>) -> Combined {
                each(self, total, value, at)
            }
        }

        reducer!([] $reducer);
    )*};
}

sequences!(Sum Product Min Max And Or Xor);
reducer!([] Barrier);
reducer!([F] With<F>);
reducer!([F] Fields<F>);

impl<T: Param> Reducer<T> for Set {
    type Output = Vec<T>;
    type Partial = Vec<(SortKey, T)>;

    fn start<I: ArrayIndex>(self, value: T, member: PackedIndex) -> Self::Partial {
        vec![(I::sort_key(member), value)]
    }

    fn merge(self, total: &mut Self::Partial, more: Self::Partial) -> Combined {
        total.extend(more);
        Ok(())
    }

    fn finish(self, mut total: Self::Partial) -> Result<Vec<T>, Conflict> {
        SortKey::sort(&mut total);
        Ok(total.into_iter().map(|(_, value)| value).collect())
    }
}

impl<T: Param> Reducer<Vec<T>> for Concat {
    type Output = Vec<T>;
    type Partial = Vec<(SortKey, Vec<T>)>;

    fn start<I: ArrayIndex>(self, value: Vec<T>, member: PackedIndex) -> Self::Partial {
        Set.start::<I>(value, member)
    }

    fn merge(self, total: &mut Self::Partial, more: Self::Partial) -> Combined {
        Set.merge(total, more)
    }

    fn finish(self, total: Self::Partial) -> Result<Vec<T>, Conflict> {
        Ok(Set.finish(total)?.into_iter().flatten().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn combined<T>(reducer: impl Combine<T>, mut total: T, value: T) -> Result<T, String> {
        let mut overflows = Overflows::default();
        let combined = overflows.combine(reducer, &mut total, value).and(overflows.check());
        combined.map(|()| total).map_err(|Conflict(cause)| cause)
    }

    #[test]
    fn extremes_of_floats_do_not_depend_on_the_order() {
        let bits = |value: Result<f64, _>| value.unwrap().to_bits();
        for (a, b) in [(f64::NAN, 1.0), (1.0, f64::NAN), (-f64::NAN, 1.0), (1.0, -f64::NAN)] {
            assert!(combined(Max, a, b).unwrap().is_nan() && combined(Min, a, b).unwrap().is_nan());
        }
        for (a, b) in [(0.0, -0.0), (-0.0, 0.0)] {
            assert_eq!((bits(combined(Max, a, b)), bits(combined(Min, a, b))), (0, 1 << 63));
        }
    }

    #[test]
    fn what_cannot_be_combined_says_why() {
        assert_eq!(combined(Product, (1, 16_u8), (1, 16)).unwrap_err(), "the product overflows");
        let lengths = combined(Sum, vec![1], vec![1, 2]).unwrap_err();
        assert_eq!(lengths, "contributions differ in length: 1 and 2");
        assert_eq!(combined(With(|_: &mut u8, _| Err("no")), 1, 2).unwrap_err(), "no");
    }
}
