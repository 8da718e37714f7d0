//! Reading versions 3 and 4 of the format, where they are laid out differently from the current one. They have no names
//! for the waits of SDAG, and so list its steps. [Version 2](super::version2) has the same names.

use serde::Deserialize;

use super::contents::{self, ByteOrder, Contents, SavedCollection};
use super::names::{self, ChareName, DeclarationName, SavedSdag};
use super::pe_image::PeImage;
use super::serials::Serials;
use crate::chare::program::registry::Registry;
use crate::encoding::document::Document;

/// The body of a manifest in version 3, and its first part in version 4.
#[derive(Deserialize)]
pub(super) struct Manifest {
    byte_order: ByteOrder,
    generation: u64,
    processes: u32,
    pe_images: Vec<PeImage>,
    names: Names,
    serials: Serials,
    collections: Vec<SavedCollection>,
    callbacks: Document,
    readonlies: Vec<Option<Document>>,
}

/// A program's names in versions 2 to 4.
#[derive(Deserialize)]
pub(super) struct Names {
    module: String,
    /// Each chare's name, its kind with the rank of its index, and the steps of its SDAG.
    chares: Vec<(DeclarationName, String, String)>,
    entries: Vec<DeclarationName>,
    readonlies: Vec<DeclarationName>,
}

impl From<Manifest> for contents::Manifest {
    fn from(old: Manifest) -> Self {
        let Manifest { byte_order, generation, processes, pe_images, serials, collections, .. } =
            old;
        let names = old.names.into();
        Self {
            byte_order,
            contents: Contents { generation, processes, pe_images, names, serials, collections },
            callbacks: old.callbacks,
            readonlies: old.readonlies,
            finished_reductions: Default::default(),
            requests: None,
            args: None,
        }
    }
}

impl From<Names> for names::Names {
    fn from(Names { module, chares, entries, readonlies }: Names) -> Self {
        let chare = |(name, kind, steps)| ChareName { name, kind, sdag: SavedSdag::Steps(steps) };
        Self { module, chares: chares.into_iter().map(chare).collect(), entries, readonlies }
    }
}

/// A program's names as versions 2 to 4 would have them.
pub(super) fn names_of(registry: &Registry) -> names::Names {
    let mut names = names::Names::of(registry);
    for (name, chare) in names.chares.iter_mut().zip(&registry.chares) {
        let sdag = registry.vtable(chare.chare).and_then(|it| it.sdag);
        name.sdag = SavedSdag::Steps(sdag.map(|it| it.steps() + &it.entries()).unwrap_or_default());
    }
    names
}
