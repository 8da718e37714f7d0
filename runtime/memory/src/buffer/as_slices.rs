//! The standard traits by which buffers pass for slices and collections.

use std::slice;

use super::owned::Buffer;
use super::shared::SendBuffer;
use crate::element::Plain;

macro_rules! as_slice {
    ($($buffer:ident)*) => {$(
        impl<T: Plain> AsRef<[T]> for $buffer<T> {
            fn as_ref(&self) -> &[T] {
                self
            }
        }

        impl<'a, T: Plain> IntoIterator for &'a $buffer<T> {
            type Item = &'a T;
            type IntoIter = slice::Iter<'a, T>;

            fn into_iter(self) -> Self::IntoIter {
                self.iter()
            }
        }

        /// Collects into a `Vec` first.
        impl<T: Plain> FromIterator<T> for $buffer<T> {
            fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
                Vec::from_iter(values).into()
            }
        }
    )*};
}

as_slice!(Buffer SendBuffer);

impl<T: Plain> AsMut<[T]> for Buffer<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<'a, T: Plain> IntoIterator for &'a mut Buffer<T> {
    type Item = &'a mut T;
    type IntoIter = slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_collected_and_looped_over_up_to_their_length() {
        let mut buffer = Buffer::from_iter(1..=4_u8);
        buffer.set_len(3);
        for value in &mut buffer {
            *value *= 2;
        }
        buffer.as_mut()[0] = 0;
        assert_eq!(SendBuffer::from_iter((&buffer).into_iter().copied()).as_ref(), [0, 4, 6]);
    }
}
