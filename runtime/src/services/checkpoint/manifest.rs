//! The manifest's file: a magic number, the version, the body's length and checksum, and the body. Replacing
//! this file is what replaces a checkpoint.

use super::contents::{ByteOrder, Manifest};
use super::error::{Error, Result};
use super::format::{Extent, Version};
use super::{version1, version2, version4};
use crate::chare::object::traits::Args;
use crate::encoding::codec;

const MAGIC: &[u8; 8] = b"CHMSCKPT";

impl Manifest {
    pub(super) fn encode(&self) -> Vec<u8> {
        let body = codec::encode(&(self, &self.finished_reductions, &self.requests, &self.args));
        let (Extent { len, checksum }, version) = (Extent::of(&body), Version::Six as u32);
        [MAGIC, &version.to_le_bytes()[..], &len.to_le_bytes(), &checksum.to_le_bytes(), &body]
            .concat()
    }

    pub(super) fn decode(mut file: &[u8]) -> Result<(Self, Version)> {
        fn field<const N: usize>(file: &mut &[u8]) -> Result<[u8; N]> {
            let (field, rest) = file.split_first_chunk().ok_or(Error::Truncated)?;
            *file = rest;
            Ok(*field)
        }
        if !is_manifest(file) {
            return Err(Error::NotAManifest);
        }
        let (_, version) = (field::<8>(&mut file)?, u32::from_le_bytes(field(&mut file)?));
        let known = [
            Version::One,
            Version::Two,
            Version::Three,
            Version::Four,
            Version::Five,
            Version::Six,
        ];
        let known = known.into_iter().find(|&it| it as u32 == version);
        let version = known.ok_or(Error::UnknownVersion(version))?;
        let len = u64::from_le_bytes(field(&mut file)?);
        Extent { len, checksum: u32::from_le_bytes(field(&mut file)?) }.check(file)?;
        let manifest: Self = match version {
            Version::One => postcard::from_bytes::<version1::Manifest>(file)?.into(),
            Version::Two => postcard::from_bytes::<version2::Manifest>(file)?.into(),
            Version::Three => postcard::from_bytes::<version4::Manifest>(file)?.into(),
            Version::Four => {
                let (old, finished_reductions, requests) = postcard::from_bytes(file)?;
                Self { finished_reductions, requests, ..version4::Manifest::into(old) }
            }
            Version::Five => {
                let (manifest, finished_reductions, requests) = postcard::from_bytes(file)?;
                Self { finished_reductions, requests, ..manifest }
            }
            Version::Six => {
                let (manifest, finished_reductions, requests, args) = postcard::from_bytes(file)?;
                Self { finished_reductions, requests, args, ..manifest }
            }
        };
        let (processes, pes) = (manifest.contents.processes, manifest.contents.pe_images.len());
        if pes > 0 && pes.is_multiple_of(processes as usize) {
            Ok((manifest, version))
        } else {
            Err(Error::UnevenPes)
        }
    }

    pub(super) fn check_byte_order(&self) -> Result {
        let name = |order| if order == ByteOrder::Big { "big" } else { "little" };
        let (saved, native) = (name(self.byte_order), name(ByteOrder::NATIVE));
        if saved == native { Ok(()) } else { Err(Error::ByteOrder { saved, native }) }
    }

    /// Refuses a checkpoint that is known to be of a job that began with other arguments than `these`.
    pub(super) fn check_args(&self, these: &Args) -> Result {
        match &self.args {
            Some(saved) if saved != these => {
                Err(Error::OtherArgs { saved: saved.to_vec(), these: these.to_vec() })
            }
            _ => Ok(()),
        }
    }

    /// The manifest of a job that has one PE and nothing on it.
    #[cfg(test)]
    pub(super) fn empty(generation: u64) -> Self {
        use super::contents::Contents;
        use super::names::Names;
        use super::pe_image::PeImage;
        use crate::encoding::document::Document;

        let (module, chares, entries, readonlies, serials, collections) = Default::default();
        let (names, pe_images) =
            (Names { module, chares, entries, readonlies }, vec![PeImage::default()]);
        let contents =
            Contents { generation, processes: 1, pe_images, names, serials, collections };
        let callbacks = Document::of(&()).unwrap();
        Self {
            byte_order: ByteOrder::NATIVE,
            contents,
            callbacks,
            readonlies: Vec::new(),
            finished_reductions: Default::default(),
            requests: None,
            args: None,
        }
    }
}

/// Whether `file` is a manifest, or the beginning of a truncated one.
pub(super) fn is_manifest(file: &[u8]) -> bool {
    file.starts_with(MAGIC) || MAGIC.starts_with(file)
}
