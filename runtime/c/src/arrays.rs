//! The arrays of one call: checking their descriptions, and knowing when the job has let go of them.

use std::any::TypeId;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use charmeuse_memory::{AccessMode, ElementType, ForeignArray, Plain};
use parking_lot::Mutex;

/// The types of `charmeuse.h`, which numbers them from 1.
const TYPES: [&ElementType; 7] = [
    ElementType::of::<u8>(),
    ElementType::of::<i32>(),
    ElementType::of::<i64>(),
    ElementType::of::<u32>(),
    ElementType::of::<u64>(),
    ElementType::of::<f32>(),
    ElementType::of::<f64>(),
];

/// Why the arrays of a call do not suit it. They are counted from 0.
#[derive(Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages explain the variants")]
pub enum ArrayError {
    #[error("the function takes {wanted} arrays, and has been given {given}")]
    Count { wanted: usize, given: usize },
    #[error("array {0} has the type {1}, which charmeuse.h does not have")]
    UnknownType(usize, c_int),
    #[error("array {0} is null, not contiguous, or longer than any memory")]
    NoMemory(usize),
    #[error("arrays {0} and {1} overlap, and one of them is writable")]
    Overlap(usize, usize),
    #[error("array {position} is of {given}, and the function takes {wanted}")]
    OtherType { position: usize, given: &'static str, wanted: &'static str },
    #[error("array {0} is read-only, and the function writes it")]
    ReadOnly(usize),
    #[error("array {0} is not aligned for {1}, or ends within one")]
    Misaligned(usize, &'static str),
    #[error("array {0} has {1} elements, and the function takes a single number")]
    NotSingle(usize, usize),
}

/// C's `charmeuse_array`.
#[repr(C)]
pub(crate) struct RawArray {
    data: *mut c_void,
    length: usize,
    kind: c_int,
    is_writable: c_int,
}

impl RawArray {
    /// The type of its elements, and its addresses.
    fn check(&self, position: usize) -> Result<(&'static ElementType, Range<usize>), ArrayError> {
        let element =
            usize::try_from(self.kind).ok().and_then(|kind| TYPES.get(kind.checked_sub(1)?));
        let element = element.ok_or(ArrayError::UnknownType(position, self.kind))?;
        let bytes = self.length.checked_mul(element.size).filter(|&it| isize::try_from(it).is_ok());
        let end = bytes
            .filter(|&it| it == 0 || !self.data.is_null())
            .and_then(|it| self.data.addr().checked_add(it));
        Ok((element, self.data.addr()..end.ok_or(ArrayError::NoMemory(position))?))
    }
}

/// One argument of a call.
pub struct LentArray {
    pub(crate) position: usize,
    element: &'static ElementType,
    memory: ForeignArray,
}

impl LentArray {
    /// Makes a buffer of `T` of it by `convert`, if it has been declared as that or as bytes.
    pub(crate) fn convert<T: Plain, B>(
        self,
        mode: AccessMode,
        convert: fn(ForeignArray) -> Option<B>,
    ) -> Result<B, ArrayError> {
        let (position, wanted) = (self.position, ElementType::of::<T>());
        if ![wanted.id, TypeId::of::<u8>()].contains(&self.element.id) {
            return Err(ArrayError::OtherType {
                position,
                given: self.element.name(),
                wanted: wanted.name(),
            });
        }
        if mode == AccessMode::Write && !self.memory.is_writable() {
            return Err(ArrayError::ReadOnly(position));
        }
        convert(self.memory).ok_or(ArrayError::Misaligned(position, wanted.name()))
    }
}

/// Knows which arrays of one call the job still has.
#[derive(Clone, Default)]
pub struct Loans(Arc<Mutex<LoanState>>);

#[derive(Default)]
struct LoanState {
    lent: Vec<usize>,
    waiter: Option<Waker>,
}

impl Loans {
    /// Lends `arrays`.
    ///
    /// # Safety
    ///
    /// Each must describe initialised memory, which nothing else uses until [`first_lent`](Self::first_lent) is `None`.
    pub(crate) unsafe fn lend(&self, arrays: &[RawArray]) -> Result<Vec<LentArray>, ArrayError> {
        let checked: Vec<_> =
            arrays.iter().enumerate().map(|(at, it)| it.check(at)).collect::<Result<_, _>>()?;
        for (first, second) in
            (0..arrays.len()).flat_map(|second| (0..second).map(move |first| (first, second)))
        {
            let (one, other) = (&checked[first].1, &checked[second].1);
            let is_written = arrays[first].is_writable != 0 || arrays[second].is_writable != 0;
            if is_written && one.start.max(other.start) < one.end.min(other.end) {
                return Err(ArrayError::Overlap(first, second));
            }
        }
        self.0.lock().lent.extend(0..arrays.len());
        let lend =
            |(position, (array, (element, addresses))): (usize, (&RawArray, (_, Range<usize>)))| {
                let start = NonNull::new(array.data.cast()).unwrap_or(NonNull::dangling());
                let bytes = NonNull::slice_from_raw_parts(start, addresses.len());
                let mode =
                    if array.is_writable == 0 { AccessMode::Read } else { AccessMode::Write };
                // SAFETY: the caller vouches for the memory until this token is dropped, and no other array conflicts with it.
                let memory = unsafe {
                    ForeignArray::new(bytes, mode, Box::new(Loan(self.clone(), position)))
                };
                LentArray { position, element, memory }
            };
        Ok(arrays.iter().zip(checked).enumerate().map(lend).collect())
    }

    /// The position of an array that the job still has, if there is one.
    pub fn first_lent(&self) -> Option<usize> {
        self.0.lock().lent.first().copied()
    }

    /// Is ready once the job has none of the arrays.
    pub fn poll_returned(&self, context: &Context<'_>) -> Poll<()> {
        let mut state = self.0.lock();
        state.waiter = (!state.lent.is_empty()).then(|| context.waker().clone());
        if state.waiter.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }
}

/// The loan of the array at one position, which ends when this is dropped.
struct Loan(Loans, usize);

impl Drop for Loan {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.lent.retain(|&position| position != self.1);
        let waiter = state.waiter.take();
        drop(state);
        waiter.into_iter().for_each(Waker::wake);
    }
}

#[cfg(test)]
mod tests {
    use charmeuse_memory::{Buffer, SendBuffer};

    use super::*;
    use crate::Arguments;

    const BYTE: c_int = 1;
    const INT64: c_int = 3;

    /// Converts arrays in four words, each given by its offset in bytes, its length, its type and whether it is writable.
    fn mistake<A: Arguments>(arrays: &[(usize, usize, c_int, bool)]) -> Option<ArrayError> {
        let (mut words, loans) = ([0_i64; 4], Loans::default());
        let start = words.as_mut_ptr();
        let raw = |&(offset, length, kind, is_writable): &(_, _, _, bool)| RawArray {
            data: start.wrapping_byte_add(offset).cast(),
            length,
            kind,
            is_writable: is_writable.into(),
        };
        // SAFETY: an array that is not refused is within the words, and is dropped before them.
        let mistake = unsafe { loans.lend(&Vec::from_iter(arrays.iter().map(raw))) }
            .and_then(A::from_arrays)
            .err();
        assert_eq!(loans.first_lent(), None);
        mistake
    }

    #[test]
    fn arrays_that_do_not_suit_the_function_are_refused() {
        use ArrayError::*;
        type Two = (SendBuffer<i64>, Buffer<i64>);
        assert_eq!(mistake::<Two>(&[(0, 2, INT64, false), (16, 16, BYTE, true)]), None);
        assert_eq!(mistake::<Two>(&[(0, 2, INT64, false), (8, 0, INT64, true)]), None);
        assert_eq!(mistake::<(i64, i64)>(&[(0, 1, INT64, false); 2]), None);
        assert_eq!(
            mistake::<Two>(&[(0, 2, INT64, false), (8, 2, INT64, true)]),
            Some(Overlap(0, 1))
        );
        assert_eq!(mistake::<Two>(&[(0, 2, INT64, false); 2]), Some(ReadOnly(1)));
        assert_eq!(mistake::<Two>(&[(0, 2, INT64, false)]), Some(Count { wanted: 2, given: 1 }));
        assert_eq!(mistake::<(i64,)>(&[(0, 1, 0, false)]), Some(UnknownType(0, 0)));
        assert_eq!(mistake::<(i64,)>(&[(0, usize::MAX, INT64, false)]), Some(NoMemory(0)));
        assert_eq!(mistake::<(i64,)>(&[(1, 8, BYTE, false)]), Some(Misaligned(0, "i64")));
        assert_eq!(mistake::<(i64,)>(&[(0, 2, INT64, false)]), Some(NotSingle(0, 2)));
        assert_eq!(
            mistake::<(f64,)>(&[(0, 1, INT64, false)]),
            Some(OtherType { position: 0, given: "i64", wanted: "f64" })
        );
    }
}
