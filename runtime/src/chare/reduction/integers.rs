//! Integer sums and products, which note their [overflows](super::overflow) on the way.

use super::overflow::{Overflow, OverflowCursor};
use super::reduce::{Product, Sum};
use super::reducer::{Combine, Combined};

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Combine<$integer> for Sum {
            #[inline]
            fn combine(self, total: &mut $integer, value: $integer, at: &mut OverflowCursor<'_>) -> Combined {
                let (sum, has_wrapped) = total.overflowing_add(value);
                if has_wrapped {
                    at.overflows.add(at.position, Overflow::Wrapped(if value > 0 { 1 } else { -1 }));
                }
                *total = sum;
                at.position += 1;
                Ok(())
            }
        }

        impl Combine<$integer> for Product {
            #[inline]
            fn combine(self, total: &mut $integer, value: $integer, at: &mut OverflowCursor<'_>) -> Combined {
                let (product, has_wrapped) = total.overflowing_mul(value);
                if has_wrapped {
                    let magnitude = total.abs_diff(0).checked_mul(value.abs_diff(0));
                    let is_negated = magnitude == Some(<$integer>::MIN.abs_diff(0));
                    at.overflows.add(at.position, if is_negated { Overflow::Negated } else { Overflow::TooLarge });
                    // A stored 0 is always a true one.
                    *total = if is_negated { product } else { 1 };
                } else {
                    *total = product;
                    if product == 0 {
                        at.overflows.clear(at.position);
                    }
                }
                at.position += 1;
                Ok(())
            }
        }
    )*};
}

integers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::reduce::{Ordered, Reducer};
    use super::*;

    /// Reduces `values` in the grouping that `choices` give.
    fn reduce<T: Clone, R: Reducer<T>>(
        reducer: R,
        values: &[T],
        choices: &[usize],
    ) -> Option<R::Output> {
        let start = |(at, value): (u64, &T)| reducer.start::<usize>(value.clone(), at.into());
        let mut parts = Vec::from_iter((0..).zip(values).map(start));
        for pair in choices.chunks(2).take(values.len() - 1) {
            let more = parts.swap_remove(pair[0] % parts.len());
            let into = pair[1] % parts.len();
            assert!(reducer.merge(&mut parts[into], more).is_ok());
        }
        reducer.finish(parts.pop().unwrap()).ok()
    }

    fn awkward() -> impl Strategy<Value = i8> {
        prop_oneof![
            prop::sample::select(&[-128, -64, -2, -1, -1, 0, 1, 1, 2, 64, 127]),
            any::<i8>()
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn only_the_final_result_can_overflow(
            rows in prop::collection::vec([awkward(), awkward()], 1..7),
            choices in prop::collection::vec(0..60_usize, 12),
        ) {
            let column = |at: usize| rows.iter().map(move |row| i64::from(row[at]));
            let sums = [0, 1].map(|at| i8::try_from(column(at).sum::<i64>()).ok());
            let products = [0, 1].map(|at| i8::try_from(column(at).product::<i64>()).ok());
            let both = |[a, b]: [Option<i8>; 2]| Some([a?, b?]);
            prop_assert_eq!(reduce(Sum, &rows, &choices), both(sums));
            prop_assert_eq!(reduce(Product, &rows, &choices), both(products));
            prop_assert_eq!(reduce(Ordered(Product), &rows, &choices), both(products));

            let pairs = Vec::from_iter(rows.iter().map(|&[a, b]| (a, b)));
            prop_assert_eq!(reduce((Sum, Product), &pairs, &choices), sums[0].zip(products[1]));

            let bytes = Vec::from_iter(rows.iter().map(|row| row[0].unsigned_abs()));
            let wide = || bytes.iter().map(|&byte| u64::from(byte));
            prop_assert_eq!(reduce(Sum, &bytes, &choices), wide().sum::<u64>().try_into().ok());
            prop_assert_eq!(reduce(Product, &bytes, &choices), wide().product::<u64>().try_into().ok());
        }
    }
}
