//! The file that says what a checkpoint holds. Replacing it is what replaces a checkpoint.

use serde::{Deserialize, Serialize};

use super::names::Names;
use super::part::Part;
use super::{Result, version1};
use crate::chare::address::ids::CollectionId;
use crate::chare::address::layout::Layout;
use crate::chare::call::multicast::Multicasts;
use crate::chare::lifecycle::collections::Collections;
use crate::chare::lifecycle::singletons::Singletons;
use crate::chare::waiting::timers::Timers;
use crate::encoding::codec;
use crate::encoding::document::Document;
use crate::matching::Matcher;
use crate::scheduler::part;

pub(super) const MAGIC: &[u8; 8] = b"CHMSCKPT";

/// The versions of the format that can be read. The last is the one that is written.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Version {
    One = 1,
    Two = 2,
}

/// The order of the bytes in the elements of buffers, which are stored as they are in memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    pub(super) const NATIVE: Self =
        if cfg!(target_endian = "big") { Self::Big } else { Self::Little };
}

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) byte_order: ByteOrder,
    pub(super) contents: Contents,
    /// These have addresses in them, and so are read once the contents are known.
    pub(super) callbacks: Document,
    pub(super) readonlies: Vec<Option<Document>>,
}

/// What every PE of a restart needs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Contents {
    pub(super) generation: u64,
    pub(super) processes: u32,
    /// One for each PE.
    pub(super) parts: Vec<Part>,
    pub(super) names: Names,
    pub(super) serials: Serials,
    /// An array comes after the one that it is bound to.
    pub(super) collections: Vec<SavedCollection>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedCollection {
    pub(super) id: CollectionId,
    /// Its place among the [names](Names) of the types.
    pub(super) chare: usize,
    pub(super) layout: Layout,
    pub(super) map: Option<CollectionId>,
    pub(super) anchor: Option<CollectionId>,
    pub(super) began_full: bool,
    pub(super) is_done_inserting: bool,
}

/// How many of each thing that PEs number any of them has made, so that no number is given twice.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Serials {
    pub(super) collections: u32,
    pub(super) singletons: u64,
    pub(super) multicasts: u64,
    pub(super) posts: u64,
    pub(super) timers: u64,
}

impl Serials {
    pub(super) fn max(self, other: Self) -> Self {
        Self {
            collections: self.collections.max(other.collections),
            singletons: self.singletons.max(other.singletons),
            multicasts: self.multicasts.max(other.multicasts),
            posts: self.posts.max(other.posts),
            timers: self.timers.max(other.timers),
        }
    }
}

part! {
/// The part of a PE that reads and sets the counts which a checkpoint keeps as [`Serials`].
pub(crate) struct SerialCounters {
uses(matcher: Matcher, timers: Timers, multicasts: Multicasts, singletons: Singletons, collections: Collections);
}
}

impl SerialCounters {
    pub(super) fn get(&self) -> Serials {
        Serials {
            collections: self.collections.created.get(),
            singletons: self.singletons.created.get(),
            multicasts: self.multicasts.sent.get(),
            posts: self.matcher.posts_made.get(),
            timers: self.timers.made.get(),
        }
    }

    pub(super) fn set(&self, serials: Serials) {
        self.collections.created.set(serials.collections);
        self.singletons.created.set(serials.singletons);
        self.multicasts.sent.set(serials.multicasts);
        self.matcher.posts_made.set(serials.posts);
        self.timers.made.set(serials.timers);
    }
}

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
        super::part::check_len(file.len() as u64, len)?;
        super::part::check_sum(file, checksum)?;
        let manifest = match version {
            Version::One => postcard::from_bytes::<version1::Manifest>(file).map(Self::from),
            Version::Two => postcard::from_bytes(file),
        };
        let manifest = manifest.map_err(|error| format!("it is corrupt: {error}"))?;
        let Contents { processes, ref parts, .. } = manifest.contents;
        (1..=parts.len())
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

    /// That of a job of one PE which has nothing in it.
    #[cfg(test)]
    pub(super) fn empty(generation: u64) -> Self {
        let (module, chares, entries, readonlies, serials, collections) = Default::default();
        let (names, parts) = (Names { module, chares, entries, readonlies }, vec![Part::default()]);
        let contents = Contents { generation, processes: 1, parts, names, serials, collections };
        let callbacks = Document::of(&()).unwrap();
        Self { byte_order: ByteOrder::NATIVE, contents, callbacks, readonlies: Vec::new() }
    }
}

/// Whether it is one, or what is left of one.
pub(super) fn is_manifest(file: &[u8]) -> bool {
    file.starts_with(MAGIC) || MAGIC.starts_with(file)
}
