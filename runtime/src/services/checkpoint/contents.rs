//! What a manifest says: where the rest of the checkpoint is, and what it holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::names::Names;
use super::pe_image::PeImage;
use super::serials::Serials;
use crate::chare::address::ids::CollectionId;
use crate::chare::address::layout::Layout;
use crate::chare::object::traits::Args;
use crate::encoding::document::Document;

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

/// The body of a checkpoint's manifest.
#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) byte_order: ByteOrder,
    pub(super) contents: Contents,
    /// The callbacks and the readonlies have addresses in them, so they are read only once the contents are
    /// known.
    pub(super) callbacks: Document,
    pub(super) readonlies: Vec<Option<Document>>,
    /// This follows the rest, from version 4 of the format on.
    #[serde(skip)]
    pub(super) finished_reductions: FinishedReductions,
    /// The program's requests for cuts that were waiting for their turn, if any were. This comes next.
    #[serde(skip)]
    pub(super) requests: Option<Document>,
    /// The arguments that the main chare was constructed with, if every checkpoint since has had them. They come last,
    /// from version 6 on.
    #[serde(skip)]
    pub(super) args: Option<Args>,
}

/// How many reductions each collection had finished, in a cut of a running job. Its members may be ahead of that.
pub(super) type FinishedReductions = BTreeMap<CollectionId, u64>;

/// The part of a manifest that every PE of a restart needs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Contents {
    pub(super) generation: u64,
    pub(super) processes: u32,
    /// The image of each PE that was saved.
    pub(super) pe_images: Vec<PeImage>,
    pub(super) names: Names,
    pub(super) serials: Serials,
    /// The arrays, groups and nodegroups. An array comes after the one that it is bound to.
    pub(super) collections: Vec<SavedCollection>,
}

/// A collection as a manifest lists it, without its members.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedCollection {
    pub(super) id: CollectionId,
    /// The place of its members' type among the [names](Names).
    pub(super) chare: usize,
    pub(super) layout: Layout,
    pub(super) map: Option<CollectionId>,
    pub(super) anchor: Option<CollectionId>,
    pub(super) began_full: bool,
    pub(super) is_done_inserting: bool,
}
