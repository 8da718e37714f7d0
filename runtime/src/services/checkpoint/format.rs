//! What all files of a checkpoint share: the version of their format, and their checks.

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};

/// The versions of the format that can be read. The last is the one that is written.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Version {
    One = 1,
    Two = 2,
}

pub(super) fn check_len(len: u64, expected: u64) -> Result {
    if len == expected { Ok(()) } else { Err(Error::WrongLength { len, expected }) }
}

pub(super) fn check_sum(bytes: &[u8], expected: u32) -> Result {
    if crc32fast::hash(bytes) == expected { Ok(()) } else { Err(Error::WrongChecksum) }
}
