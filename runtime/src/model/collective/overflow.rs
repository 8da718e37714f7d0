//! Integer sums and products whose partial results do not fit their type.
//!
//! Which partial results exist depends on where the members are, so only the final result may
//! decide whether a reduction overflows. Values keep their type on the way. What does not fit is
//! noted beside them, which costs nothing until it happens.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};

use super::reduce::{Combine, Combined, Conflict, Product, Sum};

/// How the true value of one integer differs from the stored one.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Overflow {
    /// A sum has wrapped around this many times, upwards or, if negative, downwards.
    Wrapped(i64),
    /// A product has the opposite sign. It is stored as the type's minimum, whose negation does
    /// not fit, and a later factor of -1 may bring it back.
    Negated,
    /// A product is out of range, and only a factor of 0 can bring it back.
    TooLarge,
}

/// The overflows in a partial result, by the positions of its integers.
#[derive(Clone, Default, Serialize, Deserialize)]
#[expect(clippy::box_collection, reason = "a partial result almost never has any")]
pub struct Overflows(Option<Box<BTreeMap<usize, Overflow>>>);

impl Overflows {
    #[cold]
    fn add(&mut self, position: usize, new: Overflow) {
        let mut old = match self.0.get_or_insert_default().entry(position) {
            Entry::Vacant(place) => {
                place.insert(new);
                return;
            }
            Entry::Occupied(old) => old,
        };
        match (*old.get(), new) {
            (Overflow::Wrapped(a), Overflow::Wrapped(b)) if a + b != 0 => {
                old.insert(Overflow::Wrapped(a + b))
            }
            (Overflow::TooLarge, _) | (_, Overflow::TooLarge) => old.insert(Overflow::TooLarge),
            _ => old.remove(),
        };
    }

    /// Takes over the overflows of a partial result that is about to be combined with this one's.
    #[inline]
    pub(super) fn merge(&mut self, other: Self) {
        if let Some(others) = other.0 {
            self.add_all(*others);
        }
    }

    #[cold]
    fn add_all(&mut self, others: BTreeMap<usize, Overflow>) {
        others.into_iter().for_each(|(position, overflow)| self.add(position, overflow));
    }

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
        match self.0.and_then(|all| all.into_values().next()) {
            None => Ok(()),
            Some(Overflow::Wrapped(_)) => Err(Conflict("the sum overflows".into())),
            Some(_) => Err(Conflict("the product overflows".into())),
        }
    }
}

/// Numbers the integers of a value as they are added or multiplied. All contributions to a
/// reduction have one shape, so the numbers agree.
pub struct OverflowCursor<'a> {
    overflows: &'a mut Overflows,
    position: usize,
}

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
                    if let (0, Some(all)) = (product, &mut at.overflows.0) {
                        all.remove(&at.position);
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
