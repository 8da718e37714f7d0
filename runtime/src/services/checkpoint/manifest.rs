//! The manifest's file: a magic number, the version, the body's length and checksum, and the body. Replacing
//! this file is what replaces a checkpoint.

use super::contents::{ByteOrder, Contents, Manifest};
use super::error::Result;
use super::format::{Version, check_len, check_sum};
use super::version1;
use crate::encoding::codec;

pub(super) const MAGIC: &[u8; 8] = b"CHMSCKPT";

impl Manifest {
    pub(super) fn encode(&self) -> Vec<u8> {
        let body = codec::encode(self);
        let (len, checksum) = (body.len() as u64, crc32fast::hash(&body));
        let version = Version::Two as u32;
        [MAGIC, &version.to_le_bytes()[..], &len.to_le_bytes(), &checksum.to_le_bytes(), &body]
            .concat()
    }

    pub(super) fn decode(mut file: &[u8]) -> Result<(Self, Version)> {
        fn field<const N: usize>(file: &mut &[u8]) -> Result<[u8; N]> {
            let (field, rest) = file.split_first_chunk().ok_or("it is truncated")?;
            *file = rest;
            Ok(*field)
        }
        if !is_manifest(file) {
            return Err("it is not a checkpoint's manifest".into());
        }
        let (_, version) = (field::<8>(&mut file)?, u32::from_le_bytes(field(&mut file)?));
        let known = [Version::One, Version::Two].into_iter().find(|&it| it as u32 == version);
        let version = known.ok_or_else(|| {
            format!("it has format {version}, and this release of Charmeuse reads only 1 and 2")
        })?;
        let (len, checksum) =
            (u64::from_le_bytes(field(&mut file)?), u32::from_le_bytes(field(&mut file)?));
        check_len(file.len() as u64, len)?;
        check_sum(file, checksum)?;
        let manifest = match version {
            Version::One => postcard::from_bytes::<version1::Manifest>(file).map(Self::from),
            Version::Two => postcard::from_bytes(file),
        };
        let manifest = manifest.map_err(|error| format!("it is corrupt: {error}"))?;
        let Contents { processes, ref pe_files, .. } = manifest.contents;
        (1..=pe_files.len())
            .contains(&(processes as usize))
            .then_some((manifest, version))
            .ok_or("it lists no PEs".into())
    }

    pub(super) fn check_byte_order(&self) -> Result {
        let (saved, native) = (self.byte_order, ByteOrder::NATIVE);
        let cause =
            || format!("it was saved on a {saved:?}-endian host, and this is {native:?}-endian");
        if saved == native { Ok(()) } else { Err(cause().to_lowercase()) }
    }

    /// The manifest of a job that has one PE and nothing on it.
    #[cfg(test)]
    pub(super) fn empty(generation: u64) -> Self {
        use super::names::Names;
        use super::pe_file::PeFile;
        use crate::encoding::document::Document;

        let (module, chares, entries, readonlies, serials, collections) = Default::default();
        let (names, pe_files) =
            (Names { module, chares, entries, readonlies }, vec![PeFile::default()]);
        let contents = Contents { generation, processes: 1, pe_files, names, serials, collections };
        let callbacks = Document::of(&()).unwrap();
        Self { byte_order: ByteOrder::NATIVE, contents, callbacks, readonlies: Vec::new() }
    }
}

/// Whether `file` is a manifest, or the beginning of a truncated one.
pub(super) fn is_manifest(file: &[u8]) -> bool {
    file.starts_with(MAGIC) || MAGIC.starts_with(file)
}
