//! The ways to combine values in [`Cx::contribute`](crate::Cx::contribute).
//!
//! Values are combined in no promised order, so a floating-point sum can differ in its last bits
//! from run to run.

/// A way to combine values of type `T`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot reduce values of type `{T}`",
    note = "`reduce::Sum` and `reduce::Max` take primitive integers and floats"
)]
pub trait Reducer<T>: Combine<T> + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T, R: Combine<T> + Send + 'static> Reducer<T> for R {}

mod sealed {
    pub trait Combine<T> {
        /// Fails with a cause.
        fn combine(&self, total: &mut T, value: T) -> Result<(), &'static str>;
    }
}

pub(super) use sealed::Combine;

/// Adds. An integer overflow ends the job.
#[derive(Clone, Copy, Debug)]
pub struct Sum;

/// Takes the largest. Among floats, a NaN wins.
#[derive(Clone, Copy, Debug)]
pub struct Max;

pub(super) struct Barrier;

impl Combine<()> for Barrier {
    fn combine(&self, (): &mut (), (): ()) -> Result<(), &'static str> {
        Ok(())
    }
}

macro_rules! combine {
    ($reducer:ty, |$total:ident, $value:ident| $combined:expr, $($number:ty)*) => {$(
        impl Combine<$number> for $reducer {
            fn combine(&self, total: &mut $number, $value: $number) -> Result<(), &'static str> {
                let $total = *total;
                *total = $combined;
                Ok(())
            }
        }
    )*};
}

macro_rules! integers {
    ($($integer:ty)*) => {
        combine!(Sum, |a, b| a.checked_add(b).ok_or("the sum overflows")?, $($integer)*);
        combine!(Max, |a, b| a.max(b), $($integer)*);
    };
}

integers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);
combine!(Sum, |a, b| a + b, f32 f64);
// `max` would hide a NaN, and with it a simulation that has blown up.
combine!(Max, |a, b| if a.is_nan() || a > b { a } else { b }, f32 f64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nan_survives_max_from_either_side() {
        for (mut total, value) in [(f64::NAN, 1.0), (1.0, f64::NAN)] {
            Max.combine(&mut total, value).unwrap();
            assert!(total.is_nan());
        }
    }
}
