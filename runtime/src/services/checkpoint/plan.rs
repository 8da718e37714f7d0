//! [`RestartPlan`]: how a checkpoint's contents fit the job that restarts from it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use charmeuse_memory::UnpackContext;
use charmeuse_net::PeId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::contents::{Contents, FinishedReductions, SavedCollection};
use super::error::{Error, Result};
use super::format::Version;
use super::names::{Names, Resolved, ResolvedChare, ResolvedNames};
use super::paths::FileKind;
use super::pe_image::{PeImageReader, check_file};
use super::{version1, version4};
use crate::chare::address::layout::Layout;
use crate::chare::address::rebase::Rebase;
use crate::chare::address::target::UNKNOWN_PE;
use crate::chare::lifecycle::array_options::CollectionSpec;
use crate::chare::migration::migratable::{Restart, RestartCause};
use crate::chare::migration::vtable::MigratableVTable;
use crate::chare::object::traits::{Args, Kind};
use crate::chare::program::registry::{DeclaredChare, Registry};
use crate::chare::sdag::translation::Translation;
use crate::chare::waiting::callback::Callback;
use crate::encoding::PackError;
use crate::encoding::document::Document;
use crate::protocol::recovery::Part;
use crate::world::World;

/// What the main PE tells the others of the checkpoint that they restart from.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RestartInfo {
    /// The checkpoint's folder, unless each process has its share of the files from its keeper.
    pub(super) folder: Option<OsString>,
    pub(super) cause: RestartCause,
    pub(super) version: Version,
    pub(super) contents: Contents,
    pub(super) finished_reductions: FinishedReductions,
    pub(super) args: Args,
}

/// A checkpoint's contents, with its names, addresses and layouts resolved for this job.
pub(super) struct RestartPlan {
    registry: Arc<Registry>,
    pub(super) info: RestartInfo,
    pub(super) restart: Restart,
    chares: Vec<Resolved<ResolvedChare>>,
    pub(super) readonlies: Vec<Resolved<Option<usize>>>,
    rebase: Arc<Rebase>,
    /// The files that this process has from its keeper.
    given: BTreeMap<Part, PathBuf>,
}

impl RestartPlan {
    pub(super) fn new(
        info: RestartInfo,
        given: BTreeMap<Part, PathBuf>,
        registry: Arc<Registry>,
        world: &World,
    ) -> Result<Self> {
        let (contents, is_version_1) = (&info.contents, info.version == Version::One);
        let new = match info.version {
            Version::One => version1::names_of(&registry),
            Version::Two | Version::Three | Version::Four => version4::names_of(&registry),
            Version::Five | Version::Six => Names::of(&registry),
        };
        let ResolvedNames { chares, entries, readonlies } =
            contents.names.resolve(&new, &registry)?;
        let (job, pes, old_pe_count) = (world.job(), world.pe_count(), contents.pe_images.len());
        let layout = |saved: &SavedCollection| {
            let layout = match registry.chares[resolved(&chares, saved.chare)?.declared].kind {
                Kind::Group => Layout::of_group(world),
                Kind::NodeGroup => Layout::of_node_group(world),
                _ => saved.layout.rescaled(old_pe_count as u32, pes),
            };
            Ok((saved.id, layout))
        };
        let layouts = contents.collections.iter().map(layout).collect::<Result<_>>()?;
        let entries = entries.into_iter().map(|it| it.map_err(|error| error.to_string())).collect();
        let rebase = Rebase { job, pes, layouts, entries, is_version_1 }.into();
        let old_process_count = contents.processes as usize;
        let restart =
            Restart { cause: info.cause, args: info.args.clone(), old_pe_count, old_process_count };
        Ok(Self { registry, info, restart, chares, readonlies, rebase, given })
    }

    /// The declaration of the type that has this place among the saved names.
    pub(super) fn declared(&self, chare: usize) -> Result<&DeclaredChare> {
        Ok(&self.registry.chares[resolved(&self.chares, chare)?.declared])
    }

    pub(super) fn vtable(&self, chare: usize) -> Result<&MigratableVTable> {
        Ok(&self.registry.migratable[resolved(&self.chares, chare)?.vtable.clone()?])
    }

    /// How to read the SDAG state of the type that has this place among the saved names, if the checkpoint has outlines.
    pub(super) fn sdag(&self, chare: usize) -> Option<&Translation> {
        resolved(&self.chares, chare).ok()?.sdag.as_ref()
    }

    pub(super) fn spec(&self, saved: &SavedCollection) -> Result<CollectionSpec> {
        let &DeclaredChare { kind, chare, .. } = self.declared(saved.chare)?;
        let (layout, map, anchor) = (self.rebase.layouts[&saved.id], saved.map, saved.anchor);
        Ok(CollectionSpec { layout, kind, chare, map, anchor })
    }

    /// The kind of the checkpoint's files, and how many PEs' images each has.
    fn files(&self) -> (FileKind, u32) {
        let Restart { old_pe_count, old_process_count, .. } = self.restart;
        match self.info.version {
            Version::One | Version::Two => (FileKind::Pe, 1),
            Version::Three | Version::Four | Version::Five | Version::Six => {
                (FileKind::Process, (old_pe_count / old_process_count) as u32)
            }
        }
    }

    /// The path of the file that has an old PE's image.
    pub(super) fn path(&self, from: u32) -> PathBuf {
        let (kind, each) = self.files();
        match &self.info.folder {
            Some(folder) => {
                kind.path(Path::new(folder), self.info.contents.generation, from / each)
            }
            None => self.given[&Part::Process(from / each)].clone(),
        }
    }

    /// Checks the length of the file that has an old PE's image.
    fn check_file_of(&self, from: u32) -> Result {
        let each = self.files().1;
        let images = &self.info.contents.pe_images[(from - from % each) as usize..];
        check_file(&self.path(from), &images[..each as usize])
    }

    /// Checks that every file is there, and as long as it was.
    pub(super) fn check_files(&self) -> Result {
        let mut firsts = (0..self.restart.old_pe_count as u32).step_by(self.files().1 as usize);
        firsts.try_for_each(|from| self.check_file_of(from))
    }

    pub(super) fn open(&self, from: u32) -> Result<PeImageReader> {
        self.check_file_of(from)?;
        self.info.contents.pe_images[from as usize].open(self.path(from), from, self.info.version)
    }

    /// The old PEs whose images a PE reads. Keepers know which files that takes, from `CutId::read_by`.
    pub(super) fn pe_images(&self, reader: PeId) -> impl Iterator<Item = u32> {
        let (old, new) = (self.restart.old_pe_count as u64, u64::from(self.rebase.pes));
        (0..old as u32).filter(move |&it| u64::from(it) * new / old == reader.0.into())
    }

    pub(super) fn has_same_pes(&self) -> bool {
        self.restart.old_pe_count == self.rebase.pes as usize
    }

    /// The PEs that a saved branch goes to: each whose branch begins as a copy of it, or the one that absorbs
    /// it.
    pub(super) fn destinations(&self, kind: Kind, branch: u32, world: &World) -> Vec<PeId> {
        let Restart { old_pe_count, old_process_count, .. } = self.restart;
        let (old, new, step) = match kind {
            Kind::NodeGroup => (old_process_count, world.process_count(), world.pes_per_process()),
            _ => (old_pe_count, world.pe_count(), 1),
        };
        (branch % new..new).step_by(old).map(|branch| PeId(branch * step)).collect()
    }

    /// Has `work` deserialise something that was saved, with its addresses mapped to this job's.
    pub(super) fn reading<T>(
        &self,
        work: impl FnOnce() -> Result<T, PackError>,
    ) -> Result<T, PackError> {
        self.rebase.apply(|| match self.info.version {
            Version::One => UnpackContext::run_version_1(work),
            _ => UnpackContext::run([], work),
        })
    }

    pub(super) fn value<T: DeserializeOwned>(&self, saved: &Document) -> Result<T, PackError> {
        self.reading(|| saved.read())
    }

    /// Has a callback for a branch that has been absorbed go to the branch that has absorbed it.
    pub(super) fn redirect(&self, callback: &mut Callback<()>) {
        let Some(to) = callback.chare_mut() else { return };
        let Some(layout) = self.rebase.layouts.get(&to.chare.collection) else { return };
        // Only a group or a nodegroup has fewer indices than it had.
        if !layout.indices.contains(to.chare.index) && layout.indices.grid.len > 0 {
            to.chare.index.low %= layout.indices.grid.len;
            to.hint = self.rebase.home(to.chare).unwrap_or(UNKNOWN_PE);
        }
    }
}

fn resolved(chares: &[Resolved<ResolvedChare>], chare: usize) -> Result<&ResolvedChare> {
    Ok(chares.get(chare).ok_or(Error::UntypedChare)?.as_ref().map_err(Clone::clone)?)
}
