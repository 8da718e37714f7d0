//! The file that says what a checkpoint holds. Replacing it is what replaces a checkpoint.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Result;
use super::names::Names;
use super::part::Part;
use crate::model::letter::wire;
use crate::model::pe::Pe;
use crate::model::place::address::CollectionId;
use crate::model::place::layout::Layout;

pub(super) const MAGIC: &[u8; 8] = b"CHMSCKPT";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) contents: Contents,
    /// These have addresses in them, and so are read once the contents are known.
    pub(super) callbacks: ByteBuf,
    pub(super) readonlies: Vec<Option<ByteBuf>>,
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
    collections: u32,
    singletons: u64,
    multicasts: u64,
}

impl Serials {
    pub(super) fn of(pe: &Pe) -> Self {
        let (collections, singletons) = (pe.collections_made.get(), pe.singletons_made.get());
        Self { collections, singletons, multicasts: pe.sections.sent.get() }
    }

    pub(super) fn max(self, other: Self) -> Self {
        Self {
            collections: self.collections.max(other.collections),
            singletons: self.singletons.max(other.singletons),
            multicasts: self.multicasts.max(other.multicasts),
        }
    }

    pub(super) fn give_to(self, pe: &Pe) {
        pe.collections_made.set(self.collections);
        pe.singletons_made.set(self.singletons);
        pe.sections.sent.set(self.multicasts);
    }
}

impl Manifest {
    pub(super) fn encode(&self) -> Vec<u8> {
        let body = wire::encode(self);
        let (len, checksum) = (body.len() as u64, crc32fast::hash(&body));
        [MAGIC, &VERSION.to_le_bytes()[..], &len.to_le_bytes(), &checksum.to_le_bytes(), &body]
            .concat()
    }

    pub(super) fn decode(mut file: &[u8]) -> Result<Self> {
        fn field<const N: usize>(file: &mut &[u8]) -> Result<[u8; N]> {
            let (field, rest) = file.split_first_chunk().ok_or("it is truncated")?;
            *file = rest;
            Ok(*field)
        }
        if !is_manifest(file) {
            return Err("it is not a checkpoint's manifest".into());
        }
        let (_, version) = (field::<8>(&mut file)?, u32::from_le_bytes(field(&mut file)?));
        if version != VERSION {
            return Err(format!(
                "it has format {version}, and this release of Charmeuse reads only {VERSION}"
            ));
        }
        let (len, checksum) =
            (u64::from_le_bytes(field(&mut file)?), u32::from_le_bytes(field(&mut file)?));
        super::part::check_len(file.len() as u64, len)?;
        super::part::check_sum(file, checksum)?;
        let manifest = postcard::from_bytes::<Self>(file)
            .map_err(|error| format!("it is corrupt: {error}"))?;
        let Contents { processes, ref parts, .. } = manifest.contents;
        (1..=parts.len())
            .contains(&(processes as usize))
            .then_some(manifest)
            .ok_or("it lists no PEs".into())
    }
}

/// Whether it is one, or what is left of one.
pub(super) fn is_manifest(file: &[u8]) -> bool {
    file.starts_with(MAGIC) || MAGIC.starts_with(file)
}
