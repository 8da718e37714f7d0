//! The types of index, and their packing into 128 bits.

use std::fmt::Debug;

use bytemuck::Pod;

use super::order::SortKey;
use crate::encoding::packer::{Packer, Unpacker};
use crate::encoding::{PackError, Param};
use crate::integer::Integer;
use crate::scheduler::PackedIndex;

/// A type of your own that indexes an array, as in `array [Octant] Block`.
///
/// Two indices are the same if they serialise alike, and each must serialise to 16 bytes at most.
/// Integers take a byte per 7 bits of their value.
///
/// Reducers that go by the order of the indices use the type's `Ord`. If it has none, they go field
/// by field, and by variants as they are declared, as a derived one would.
///
/// # Example
///
/// ```
/// use charmeuse::{Job, UserIndex, prelude::*};
///
/// #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
/// struct Octant {
///     level: u8,
///     path: u64,
/// }
///
/// impl UserIndex for Octant {}
///
/// struct Block;
///
/// #[chare(array(Octant))]
/// impl Block {
/// #     #[entry]
/// #     fn new(_cx: &Cx<Self>) -> Self { Block }
///     #[entry]
///     fn level(&self, cx: &Cx<Self>) -> u8 {
///         cx.index().level
///     }
/// }
///
/// let level = Job::new().pes(2).call::<Block, _>(async |_| {
///     let blocks = BlockProxy::create_empty(ArrayOptions::sparse());
///     let block = blocks.at(Octant { level: 2, path: 0o17 });
///     block.insert();
///     blocks.done_inserting();
///     block.level().await
/// });
/// assert_eq!(level, Ok(2));
/// ```
#[doc(alias = "CkArrayIndex")]
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot index an array",
    note = "add `impl charmeuse::UserIndex for {Self} {{}}`"
)]
pub trait UserIndex: Param + Debug {}

/// Any type of index.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot index an array",
    note = "add `impl charmeuse::UserIndex for {Self} {{}}`"
)]
pub trait ArrayIndex: Sized + 'static {
    /// How many dimensions the index has: 0 for a user's type.
    const RANK: u8;

    /// The index that was packed into `code`.
    fn unpack(code: PackedIndex) -> Self;
    /// The first three coordinates of a grid's index.
    #[doc(hidden)]
    fn point(code: PackedIndex) -> Option<[f64; 3]> {
        let along = |axis| if axis < Self::RANK { coordinate(code, Self::RANK, axis) } else { 0 };
        (Self::RANK > 0).then(|| [0, 1, 2].map(|axis| along(axis) as f64))
    }
    /// Describes a user's index in a checkpoint, where its code alone would hide a change of type.
    #[doc(hidden)]
    fn save(_code: PackedIndex, _packer: &mut Packer<'_>) -> Result<(), PackError> {
        Ok(())
    }
    /// Reads that description, and fails unless the index still has this code.
    #[doc(hidden)]
    fn check_saved(_code: PackedIndex, _unpacker: &mut Unpacker<'_>) -> Result<(), PackError> {
        Ok(())
    }
    /// As reports write it, in brackets.
    fn show(&self) -> String;

    #[doc(hidden)]
    #[inline]
    fn sort_key(code: PackedIndex) -> SortKey {
        SortKey::of_grid(code)
    }
}

impl ArrayIndex for usize {
    const RANK: u8 = 1;

    #[inline]
    fn unpack(code: PackedIndex) -> Self {
        code.low as usize
    }

    fn show(&self) -> String {
        format!("[{self}]")
    }
}

impl<const N: usize> ArrayIndex for [usize; N] {
    const RANK: u8 = N as u8;

    #[inline]
    fn unpack(code: PackedIndex) -> Self {
        std::array::from_fn(|axis| coordinate(code, Self::RANK, axis as u8) as usize)
    }

    fn show(&self) -> String {
        format!("{self:?}")
    }
}

#[diagnostic::do_not_recommend]
impl<I: UserIndex> ArrayIndex for I {
    const RANK: u8 = 0;

    fn save(code: PackedIndex, packer: &mut Packer<'_>) -> Result<(), PackError> {
        packer.put(&Self::unpack(code))
    }

    fn check_saved(code: PackedIndex, unpacker: &mut Unpacker<'_>) -> Result<(), PackError> {
        let index = unpacker.take::<Self>()?;
        let changed = format!(
            "the type of the index {index:?} has changed, so that it is encoded in another way"
        );
        if index.into_code() == Ok(code) { Ok(()) } else { Err(changed.into()) }
    }

    fn unpack(code: PackedIndex) -> Self {
        postcard::from_bytes(&code.bits().to_be_bytes()).expect("an index reads what it wrote")
    }

    fn show(&self) -> String {
        format!("[{self:?}]")
    }

    fn sort_key(code: PackedIndex) -> SortKey {
        SortKey::of_user(code, || Self::unpack(code))
    }
}

/// The bits of each coordinate.
#[inline]
pub(super) fn width(rank: u8) -> u32 {
    [0, 64, 64, 42, 32, 25, 21][usize::from(rank)]
}

#[inline]
pub(super) fn coordinate(code: PackedIndex, rank: u8, axis: u8) -> u64 {
    let width = width(rank);
    (code.bits() >> (width * u32::from(rank - 1 - axis))) as u64 & u64::MAX >> (64 - width)
}

/// Why a value is no index. Its text begins with the value as it was written.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum IndexError {
    #[error("{0:?}: a coordinate is from 0 to 2^{1} - 1")]
    OutOfRange(Vec<i128>, u32),
    #[error("{0}: an index must serialise to 16 bytes at most")]
    TooLong(String),
}

/// What names an element of an array that is indexed by `I`.
///
/// | array | takes | each coordinate is below |
/// |---|---|---|
/// | `[1D]`, and groups | any integer | 2^64 |
/// | `[2D]` to `[6D]` | a tuple or an array of any integers | 2^64, 2^42, 2^32, 2^25, 2^21 |
/// | `[Foo]` | a `Foo`, which is a [`UserIndex`] | |
///
/// An index that is out of range, for this table or for the array's shape, ends the job.
/// [`Cx::index`](crate::Cx::index) gives an element's index back as a `usize`, a `[usize; N]` or a
/// `Foo`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an index of type `{I}`")]
pub trait IntoIndex<I> {
    #[doc(hidden)]
    fn into_code(self) -> Result<PackedIndex, IndexError>;
}

/// The extents of an array: an integer, or a tuple or array of two to six.
#[diagnostic::on_unimplemented(message = "`{Self}` is not the shape of an array")]
pub trait Shape: IntoIndex<Self::Index> {
    /// What indexes such an array.
    type Index: ArrayIndex;
}

#[inline]
fn pack<const N: usize>(coordinates: [i128; N]) -> Result<PackedIndex, IndexError> {
    let width = width(N as u8);
    if !coordinates.iter().all(|coordinate| (0..1 << width).contains(coordinate)) {
        return Err(out_of_range(&coordinates, width));
    }
    let bits = coordinates.iter().fold(0, |bits, &coordinate| bits << width | coordinate as u128);
    Ok(PackedIndex::from_bits(bits))
}

#[cold]
fn out_of_range(coordinates: &[i128], width: u32) -> IndexError {
    IndexError::OutOfRange(coordinates.into(), width)
}

#[diagnostic::do_not_recommend]
impl<N: Integer> IntoIndex<usize> for N {
    #[inline]
    fn into_code(self) -> Result<PackedIndex, IndexError> {
        pack([self.widen()])
    }
}

#[diagnostic::do_not_recommend]
impl<N: Integer> Shape for N {
    type Index = usize;
}

macro_rules! grids {
    ($($rank:literal: ($($axis:ident $at:tt),*))*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($axis: Integer),*> IntoIndex<[usize; $rank]> for ($($axis,)*) {
            #[inline]
            fn into_code(self) -> Result<PackedIndex, IndexError> {
                pack([$(self.$at.widen()),*])
            }
        }

        #[diagnostic::do_not_recommend]
        impl<N: Integer> IntoIndex<[usize; $rank]> for [N; $rank] {
            #[inline]
            fn into_code(self) -> Result<PackedIndex, IndexError> {
                pack(self.map(|coordinate| coordinate.widen()))
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($axis: Integer),*> Shape for ($($axis,)*) {
            type Index = [usize; $rank];
        }

        #[diagnostic::do_not_recommend]
        impl<N: Integer> Shape for [N; $rank] {
            type Index = [usize; $rank];
        }
    )*};
}

grids! {
    2: (A 0, B 1)
    3: (A 0, B 1, C 2)
    4: (A 0, B 1, C 2, D 3)
    5: (A 0, B 1, C 2, D 3, E 4)
    6: (A 0, B 1, C 2, D 3, E 4, F 5)
}

#[diagnostic::do_not_recommend]
impl<I: UserIndex> IntoIndex<I> for I {
    fn into_code(self) -> Result<PackedIndex, IndexError> {
        let mut bytes = [0; 16];
        match postcard::to_slice(&self, &mut bytes) {
            Ok(_) => Ok(PackedIndex::from_bits(u128::from_be_bytes(bytes))),
            Err(_) => Err(IndexError::TooLong(self.show())),
        }
    }
}

/// How much of a [`PackedIndex`] a chare's messages carry.
pub trait Bits: Pod + Send + Into<PackedIndex> {
    /// Drops what is known to be zero.
    fn of(code: PackedIndex) -> Self;
}

impl Bits for u64 {
    #[inline]
    fn of(code: PackedIndex) -> Self {
        code.low
    }
}

impl Bits for PackedIndex {
    #[inline]
    fn of(code: PackedIndex) -> Self {
        code
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use super::*;

    fn round_trip<I: ArrayIndex>(index: impl IntoIndex<I>) -> Result<I, IndexError> {
        index.into_code().map(I::unpack)
    }

    #[test]
    fn each_rank_keeps_its_largest_coordinates_and_refuses_more() {
        fn check<const N: usize>(width: u32)
        where
            [i128; N]: IntoIndex<[usize; N]>,
        {
            for axis in 0..N {
                let with = |value| std::array::from_fn(|at| if at == axis { value } else { 1 });
                let largest: [i128; N] = with((1 << width) - 1);
                assert_eq!(round_trip(largest), Ok(largest.map(|value| value as usize)));
                assert!(round_trip(with(1 << width)).is_err() && round_trip(with(-1)).is_err());
            }
        }
        check::<2>(64);
        check::<3>(42);
        check::<4>(32);
        check::<5>(25);
        check::<6>(21);
        assert_eq!(round_trip(u64::MAX), Ok(usize::MAX));
        assert_eq!(round_trip((1_u8, 2_i64, 3)), Ok([1, 2, 3]));
    }

    #[test]
    fn a_users_index_has_sixteen_bytes() {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        struct Name(String);
        impl UserIndex for Name {}

        assert_eq!(round_trip(Name("x".repeat(15))), Ok(Name("x".repeat(15))));
        assert!(round_trip(Name("x".repeat(16))).unwrap_err().to_string().contains("16 bytes"));
    }
}
