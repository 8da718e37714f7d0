//! What all files of a checkpoint share: the version of their format, and their checks.

use serde::{Deserialize, Serialize};

use super::error::Result;

/// The versions of the format that can be read. The last is the one that is written.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Version {
    One = 1,
    Two = 2,
}

pub(super) fn check_len(len: u64, expected: u64) -> Result {
    let fault = if len < expected { "truncated" } else { "corrupt" };
    (len == expected)
        .then_some(())
        .ok_or_else(|| format!("it is {fault}: there are {len} bytes for {expected}"))
}

pub(super) fn check_sum(bytes: &[u8], expected: u32) -> Result {
    (crc32fast::hash(bytes) == expected)
        .then_some(())
        .ok_or_else(|| "it is corrupt: a checksum is wrong".into())
}
