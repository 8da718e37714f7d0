//! Reading version 2 of the format, where it is laid out differently from the current one. Each PE has a file of
//! its own, with its chares in one piece and then their index.

use serde::Deserialize;

use super::contents::{self, ByteOrder, Contents, SavedCollection};
use super::format::Extent;
use super::pe_image::PeImage;
use super::serials::Serials;
use super::version4::Names;
use crate::encoding::document::Document;

/// What a manifest says of one PE's file, in versions 1 and 2.
#[derive(Deserialize)]
pub(super) struct PeFile {
    chares_len: u64,
    index: Extent,
}

impl From<PeFile> for PeImage {
    fn from(PeFile { chares_len, index }: PeFile) -> Self {
        Self { chares_len, index_at: chares_len, index }
    }
}

/// The body of a manifest in version 2.
#[derive(Deserialize)]
pub(super) struct Manifest {
    byte_order: ByteOrder,
    generation: u64,
    processes: u32,
    pe_files: Vec<PeFile>,
    names: Names,
    serials: Serials,
    collections: Vec<SavedCollection>,
    callbacks: Document,
    readonlies: Vec<Option<Document>>,
}

impl From<Manifest> for contents::Manifest {
    fn from(old: Manifest) -> Self {
        let Manifest { byte_order, generation, processes, serials, collections, .. } = old;
        let names = old.names.into();
        let pe_images = old.pe_files.into_iter().map(PeImage::from).collect();
        let contents = Contents { generation, processes, pe_images, names, serials, collections };
        Self {
            byte_order,
            contents,
            callbacks: old.callbacks,
            readonlies: old.readonlies,
            finished_reductions: Default::default(),
            requests: None,
            args: None,
        }
    }
}
