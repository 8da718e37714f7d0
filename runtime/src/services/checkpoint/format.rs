//! What all files of a checkpoint share: the version of their format, and their checks.

use std::io::Read;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};

/// The versions of the format that can be read. The last is the one that is written.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(super) enum Version {
    One = 1,
    Two = 2,
    Three = 3,
    /// A chare may end with its attachments, and an index ends with the sections of callbacks.
    Four = 4,
    /// The names have the outlines of SDAG, and a chare's SDAG state begins with what it refers to.
    Five = 5,
    /// The manifest ends with the job's arguments.
    Six = 6,
}

pub(super) fn check_len(len: u64, expected: u64) -> Result {
    if len == expected { Ok(()) } else { Err(Error::WrongLength { len, expected }) }
}

/// The length and the checksum of some bytes of a file.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) len: u64,
    pub(super) checksum: u32,
}

impl Extent {
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self { len: bytes.len() as u64, checksum: crc32fast::hash(bytes) }
    }

    pub(super) fn check(self, bytes: &[u8]) -> Result {
        check_len(bytes.len() as u64, self.len)?;
        if crc32fast::hash(bytes) == self.checksum { Ok(()) } else { Err(Error::WrongChecksum) }
    }

    /// Reads the bytes, and checks them. The caller has checked the length against the file's.
    pub(super) fn read(self, file: &mut impl Read) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len as usize];
        file.read_exact(&mut bytes)?;
        self.check(&bytes).map(|()| bytes)
    }
}
