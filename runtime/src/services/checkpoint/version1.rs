//! Reading version 1 of the format, where it is laid out differently from [version 2](super::version2). It has
//! no schemas, names its declarations without their paths, and keeps all timers with their PEs.

use std::time::Duration;

use charmeuse_memory::short_name;
use serde::Deserialize;
use serde_bytes::ByteBuf;

use super::contents::{self, ByteOrder, Contents, SavedCollection};
use super::names::{self, ChareName, DeclarationName, SavedSdag, kind_of};
use super::pe_image::PeImage;
use super::serials::Serials;
use super::version2::PeFile;
use crate::chare::program::registry::Registry;
use crate::chare::waiting::callback::Callback;
use crate::encoding::document::Document;

/// The body of a manifest in version 1.
#[derive(Deserialize)]
pub(super) struct Manifest {
    generation: u64,
    processes: u32,
    pe_files: Vec<PeFile>,
    names: Names,
    /// The next serial numbers of collections, singletons and multicasts.
    serials: (u32, u64, u64),
    collections: Vec<SavedCollection>,
    callbacks: ByteBuf,
    readonlies: Vec<Option<ByteBuf>>,
}

/// A program's names in version 1.
#[derive(Deserialize)]
struct Names {
    module: String,
    chares: Vec<String>,
    /// For each chare: its kind, the rank of its index and the steps of its SDAG, with spaces between.
    shapes: Vec<String>,
    entries: Vec<String>,
    readonlies: Vec<String>,
}

/// The timers of a PE in version 1, each with the time that it has left.
pub(super) type PeTimers = Vec<(Duration, Callback<()>)>;

fn bare(name: impl Into<String>) -> DeclarationName {
    DeclarationName(vec![name.into()])
}

impl From<Manifest> for contents::Manifest {
    fn from(old: Manifest) -> Self {
        let (collections, singletons, multicasts) = old.serials;
        let contents = Contents {
            generation: old.generation,
            processes: old.processes,
            pe_images: old.pe_files.into_iter().map(PeImage::from).collect(),
            names: old.names.into(),
            serials: Serials { collections, singletons, multicasts, posts: 0, timers: 0 },
            collections: old.collections,
        };
        let callbacks = Document::from_version_1(old.callbacks);
        let readonlies = old.readonlies.into_iter().map(|it| it.map(Document::from_version_1));
        Self {
            byte_order: ByteOrder::NATIVE,
            contents,
            callbacks,
            readonlies: readonlies.collect(),
            finished_reductions: Default::default(),
            requests: None,
            args: None,
        }
    }
}

impl From<Names> for names::Names {
    fn from(Names { module, chares, shapes, entries, readonlies }: Names) -> Self {
        let chare = |(name, shape): (String, String)| {
            let end = shape.match_indices(' ').nth(1).map_or(shape.len(), |(space, _)| space);
            let sdag = SavedSdag::Steps(shape.get(end + 1..).unwrap_or_default().into());
            ChareName { name: bare(name), kind: shape[..end].into(), sdag }
        };
        Self {
            module,
            chares: chares.into_iter().zip(shapes).map(chare).collect(),
            entries: entries.into_iter().map(bare).collect(),
            readonlies: readonlies.into_iter().map(bare).collect(),
        }
    }
}

/// A program's names as version 1 would have them. That listed only the chares which can be saved, so any other
/// gets an empty name, which matches none.
pub(super) fn names_of(registry: &Registry) -> names::Names {
    let chares = registry.chares.iter().map(|chare| {
        let vtable = registry.vtable(chare.chare);
        ChareName {
            name: bare(vtable.map(|_| short_name(chare.type_name)).unwrap_or_default()),
            kind: kind_of(chare),
            sdag: SavedSdag::Steps(
                vtable.and_then(|it| it.sdag).map(|it| it.steps()).unwrap_or_default(),
            ),
        }
    });
    let entries =
        registry.entries.iter().map(|it| bare(format!("{}::{}", it.info.chare, it.info.name)));
    names::Names {
        module: registry.main_module.into(),
        chares: chares.collect(),
        entries: entries.collect(),
        readonlies: registry.readonlies.iter().map(|it| bare(it.name)).collect(),
    }
}
