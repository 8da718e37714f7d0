//! [`Integer`]: lets a tag, an index or a priority be written in any integer type.

/// Any primitive integer.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an integer")]
pub trait Integer: Copy + sealed::Widen {}

mod sealed {
    pub trait Widen {
        /// The value, or the largest `i128` if it is larger.
        fn widen(self) -> i128;
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Integer for $integer {}

        impl sealed::Widen for $integer {
            #[inline]
            fn widen(self) -> i128 {
                self.try_into().unwrap_or(i128::MAX)
            }
        }
    )*};
}

integers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

/// The bits of an integer, signed or not. `what` names it in the panic if it has too many.
#[inline]
#[track_caller]
pub(crate) fn in_64_bits(value: impl Integer, what: &str) -> u64 {
    let value = value.widen();
    let fits = (i64::MIN.into()..=u64::MAX.into()).contains(&value);
    assert!(fits, "{what} has 64 bits, too few for {value}");
    value as u64
}

/// The next serial number, from a count of those that have been given out.
#[inline]
pub(crate) fn next_serial(count: &std::cell::Cell<u64>) -> u64 {
    count.replace(count.get() + 1)
}
