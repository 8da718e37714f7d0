//! The Rust types that a function can take its arrays as.

use charmeuse_memory::{AccessMode, Buffer, ForeignArray, Plain, Region, SendBuffer};

use crate::arrays::{ArrayError, LentArray};

/// One array of a call from C: a [`SendBuffer`] to read, a [`Buffer`] or a [`Region`] to write, or a single number.
pub trait Argument: Sized + 'static {
    #[doc(hidden)]
    fn from_array(array: LentArray) -> Result<Self, ArrayError>;
}

impl<T: Plain> Argument for SendBuffer<T> {
    fn from_array(array: LentArray) -> Result<Self, ArrayError> {
        array.convert::<T, _>(AccessMode::Read, ForeignArray::into_send_buffer)
    }
}

impl<T: Plain> Argument for Buffer<T> {
    fn from_array(array: LentArray) -> Result<Self, ArrayError> {
        array.convert::<T, _>(AccessMode::Write, ForeignArray::into_buffer)
    }
}

impl<T: Plain> Argument for Region<T> {
    fn from_array(array: LentArray) -> Result<Self, ArrayError> {
        array.convert::<T, _>(AccessMode::Write, ForeignArray::into_region)
    }
}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl Argument for $number {
            fn from_array(array: LentArray) -> Result<Self, ArrayError> {
                let position = array.position;
                match SendBuffer::<Self>::from_array(array)?[..] {
                    [only] => Ok(only),
                    ref all => Err(ArrayError::NotSingle(position, all.len())),
                }
            }
        }
    )*};
}
numbers!(u8 i32 i64 u32 u64 f32 f64);

/// All the arrays of a call from C: a tuple of up to twelve [`Argument`]s.
pub trait Arguments: Sized + 'static {
    #[doc(hidden)]
    fn from_arrays(arrays: Vec<LentArray>) -> Result<Self, ArrayError>;
}

/// Implements [`Arguments`] for the tuples of each length, up to as many members as are named.
macro_rules! tuples {
    ($($member:ident $array:ident)*) => {
        impl<$($member: Argument),*> Arguments for ($($member,)*) {
            fn from_arrays(arrays: Vec<LentArray>) -> Result<Self, ArrayError> {
                const WANTED: usize = <[&str]>::len(&[$(stringify!($array)),*]);
                let miscounted = ArrayError::Count { wanted: WANTED, given: arrays.len() };
                let [$($array),*] = <[_; WANTED]>::try_from(arrays).or(Err(miscounted))?;
                Ok(($($member::from_array($array)?,)*))
            }
        }
        tuples!(@fewer $($member $array)*);
    };
    (@fewer $($first:ident $its:ident $($others:ident)*)?) => { $(tuples!($($others)*);)? };
}
tuples!(A a B b C c D d E e F f G g H h I i J j K k L l);
