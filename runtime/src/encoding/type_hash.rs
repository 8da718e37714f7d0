//! [`TypeHash`]: a type's name between processes.

use std::any::{TypeId, type_name};
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

/// Stands for a type in all processes of a job, as they run one executable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct TypeHash(#[serde(with = "postcard::fixint::le")] u64);

impl TypeHash {
    #[inline]
    pub(crate) fn of<T: 'static>() -> Self {
        Self(FxBuildHasher.hash_one(TypeId::of::<T>()))
    }
}

/// A short code for a type, which is enough to catch a mistake. It depends only on the type's path and size, so a
/// later build of the program finds the same in a checkpoint. An optimised build works it out as it compiles.
#[inline(always)]
pub(crate) fn type_code<T>() -> u32 {
    let (words, rest) = type_name::<T>().as_bytes().as_chunks();
    let last = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(32) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let hash =
        words.iter().fold(size_of::<T>() as u64, |hash, &it| mix(hash, u64::from_le_bytes(it)));
    (mix(mix(hash, last), 0) >> 32) as u32
}

#[cfg(test)]
mod tests {
    use super::type_code;

    #[test]
    fn codes_differ_between_types_of_one_size() {
        let mut codes = vec![
            type_code::<u64>(),
            type_code::<i64>(),
            type_code::<f64>(),
            type_code::<[u32; 2]>(),
            type_code::<[f32; 2]>(),
            type_code::<[[u16; 2]; 2]>(),
            type_code::<[[i16; 2]; 2]>(),
        ];
        codes.sort_unstable();
        codes.dedup();
        assert_eq!(codes.len(), 7);
    }
}
