//! [`RestartPlan`]: how a checkpoint's contents fit the job that restarts from it, and the unpacking of them on
//! one PE.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use charmeuse_memory::UnpackContext;
use charmeuse_net::PeId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::contents::{Contents, SavedCollection};
use super::error::{Error, Result, in_file};
use super::folder::pe_file_path;
use super::format::Version;
use super::names::{self, Names, Resolved, ResolvedChare, ResolvedNames};
use super::pe_file::{LoadedChare, PeFileIndex, PeFileReader};
use super::serials::SerialCounters;
use super::version1;
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::address::layout::Layout;
use crate::chare::address::rebase::Rebase;
use crate::chare::address::target::UNKNOWN_PE;
use crate::chare::entry::parking::Parking;
use crate::chare::lifecycle::array_options::CollectionSpec;
use crate::chare::lifecycle::collections::Collections;
use crate::chare::migration::arrival::Arrivals;
use crate::chare::migration::migratable::Restart;
use crate::chare::migration::pack::ChareCodec;
use crate::chare::migration::vtable::{Hook, MigratableVTable};
use crate::chare::object::cx::AnyChare;
use crate::chare::object::directory::Directory;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::traits::{Args, Kind};
use crate::chare::program::registry::{DeclaredChare, Registry};
use crate::chare::readonly::Readonlies;
use crate::chare::reduction::collection::{ContributorState, Reductions, checksum_of_original};
use crate::chare::reduction::section::Sections;
use crate::chare::sdag::driver::SdagDriver;
use crate::chare::waiting::callback::Callback;
use crate::chare::waiting::timers::{SavedTimer, Timers};
use crate::encoding::PackError;
use crate::encoding::document::Document;
use crate::encoding::packer::{Encoding, Unpacker};
use crate::scheduler::{PeLocal, Scheduler, part};

/// What the main PE tells the others of the checkpoint that they restart from.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RestartInfo {
    pub(super) folder: OsString,
    pub(super) version: Version,
    pub(super) contents: Contents,
    pub(super) args: Args,
}

/// A branch of a group or a nodegroup that has been unpacked, and has had no hook yet.
pub(super) struct RestoredBranch {
    own: Rc<dyn AnyChare>,
    /// The branches that this one is to absorb, in their order.
    others: Vec<Rc<dyn AnyChare>>,
    chare: usize,
    id: CollectionId,
    spec: CollectionSpec,
    /// For a nodegroup, the count of contributions that its PEs share.
    contributions: Arc<AtomicU64>,
}

part! {
    /// The part of a PE that puts what a checkpoint holds back in place.
    pub(crate) struct Restorer {
        uses(
            scheduler: Scheduler, readonlies: Readonlies, directory: Directory, parking: Parking,
            timers: Timers, reductions: Reductions, sections: Sections, sdag: SdagDriver,
            codec: ChareCodec, arrivals: Arrivals, collections: Collections,
            serials: SerialCounters,
        ) given(registry: Arc<Registry>);
    }
}

/// A checkpoint's contents, with its names, addresses and layouts resolved for this job.
pub(super) struct RestartPlan {
    restorer: Rc<Restorer>,
    folder: PathBuf,
    version: Version,
    pub(super) contents: Contents,
    pub(super) restart: Restart,
    chares: Vec<Resolved<ResolvedChare>>,
    readonlies: Vec<Resolved<Option<usize>>>,
    rebase: Arc<Rebase>,
}

impl RestartPlan {
    /// Makes the plan, and opens the checkpoint's arrays and groups on this PE, with no members.
    pub(super) fn new(
        restorer: &Rc<Restorer>,
        RestartInfo { folder, version, contents, args }: RestartInfo,
    ) -> Result<Self> {
        let (registry, is_version_1) = (&restorer.registry, version == Version::One);
        let new = if is_version_1 { version1::names_of(registry) } else { Names::of(registry) };
        let ResolvedNames { chares, entries, readonlies } =
            contents.names.resolve(&new, registry)?;
        let (world, old) = (&restorer.scheduler.world, contents.pe_files.len());
        let restart =
            Restart { args, old_pe_count: old, old_process_count: contents.processes as usize };
        let (job, pes, layouts) = (world.job(), world.pe_count(), Default::default());
        let entries = entries.into_iter().map(|it| it.map_err(|error| error.to_string())).collect();
        let rebase = Rebase { job, pes, layouts, entries, is_version_1 }.into();
        let mut plan = Self {
            restorer: restorer.clone(),
            folder: folder.into(),
            version,
            contents,
            restart,
            chares,
            readonlies,
            rebase,
        };
        restorer.serials.set(plan.contents.serials);
        for saved in &plan.contents.collections {
            let kind = plan.declared(saved.chare)?.kind;
            Arc::make_mut(&mut plan.rebase).layouts.insert(
                saved.id,
                match kind {
                    Kind::Group => Layout::of_group(world),
                    Kind::NodeGroup => Layout::of_node_group(world),
                    _ => saved.layout.rescaled(old as u32, world.pe_count()),
                },
            );
            if kind != Kind::NodeGroup {
                restorer.collections.open(saved.id, plan.spec(saved)?, saved.began_full, None)?;
            }
        }
        Ok(plan)
    }

    fn resolved(&self, chare: usize) -> Result<&ResolvedChare> {
        let resolved = self.chares.get(chare).ok_or(Error::UntypedChare)?;
        Ok(resolved.as_ref().map_err(Clone::clone)?)
    }

    pub(super) fn declared(&self, chare: usize) -> Result<&DeclaredChare> {
        Ok(&self.restorer.registry.chares[self.resolved(chare)?.declared])
    }

    pub(super) fn vtable(&self, chare: usize) -> Result<&MigratableVTable> {
        Ok(&self.restorer.registry.migratable[self.resolved(chare)?.vtable.clone()?])
    }

    fn spec(&self, saved: &SavedCollection) -> Result<CollectionSpec> {
        let &DeclaredChare { kind, chare, .. } = self.declared(saved.chare)?;
        Ok(CollectionSpec {
            layout: self.rebase.layouts[&saved.id],
            kind,
            chare,
            map: saved.map,
            anchor: saved.anchor,
        })
    }

    pub(super) fn path(&self, pe: u32) -> PathBuf {
        pe_file_path(Path::new(&self.folder), self.contents.generation, pe)
    }

    /// Opens the file of an old PE.
    pub(super) fn open(&self, from: u32) -> Result<PeFileReader> {
        self.contents.pe_files[from as usize].open(self.path(from), from, self.version)
    }

    /// The old PEs whose files this PE reads.
    pub(super) fn pe_files(&self) -> impl Iterator<Item = u32> {
        let (old, new, me) = (
            self.contents.pe_files.len() as u64,
            u64::from(self.rebase.pes),
            self.restorer.scheduler.me(),
        );
        (0..old as u32).filter(move |&it| u64::from(it) * new / old == me.0.into())
    }

    pub(super) fn has_same_pes(&self) -> bool {
        self.contents.pe_files.len() == self.rebase.pes as usize
    }

    /// The PEs that a saved branch goes to: each whose branch begins as a copy of it, or the one that absorbs
    /// it.
    pub(super) fn destinations(
        &self,
        kind: Kind,
        chare_id: ChareId,
    ) -> impl Iterator<Item = PeId> + use<> {
        let (world, Restart { old_pe_count, old_process_count, .. }) =
            (&self.restorer.scheduler.world, &self.restart);
        let (old, new, step) = match kind {
            Kind::NodeGroup => (*old_process_count, world.process_count(), world.pes_per_process()),
            _ => (*old_pe_count, world.pe_count(), 1),
        };
        (chare_id.index.low as u32 % new..new).step_by(old).map(move |branch| PeId(branch * step))
    }

    /// Has `work` deserialise something that was saved, with its addresses mapped to this job's.
    fn reading<T>(&self, work: impl FnOnce() -> Result<T, PackError>) -> Result<T, PackError> {
        self.rebase.apply(|| match self.version {
            Version::One => UnpackContext::run_version_1(work),
            Version::Two => UnpackContext::run([], work),
        })
    }

    pub(super) fn value<T: DeserializeOwned>(&self, saved: &Document) -> Result<T> {
        self.reading(|| saved.read()).map_err(Error::Value)
    }

    /// Sets the saved readonlies that the program still has.
    pub(super) fn restore_readonlies(&self, values: &[Option<Document>]) -> Result {
        for (place, value) in self.readonlies.iter().zip(values) {
            let Some(value) = value else { continue };
            let Some(place) = place.clone()? else { continue };
            let (registry, codec) =
                (&self.restorer.registry, &self.restorer.registry.readonlies[place]);
            self.reading(|| self.restorer.readonlies.store.restore(codec, value)).map_err(
                |source| {
                    let path = names::path(registry, codec.module, codec.name);
                    Error::Unreadable { subject: format!("the readonly `{path}`"), source }
                },
            )?;
        }
        Ok(())
    }

    /// Restores what no chare owned on the old PEs whose branches come to this one: their timers, and
    /// the destroyed members of sections.
    pub(super) fn restore_unowned(&self) -> Result {
        let olds = self.restorer.scheduler.me().0..self.contents.pe_files.len() as u32;
        for from in olds.step_by(self.rebase.pes as usize) {
            let PeFileIndex { timers, dropouts, .. } = self.open(from)?.into_index();
            let restored = match self.version {
                Version::One => self.value::<version1::Timers>(&timers).map(|all| {
                    all.into_iter()
                        .for_each(|(delay, to)| _ = self.restorer.timers.set(None, delay, to));
                }),
                Version::Two => self.value::<Vec<SavedTimer>>(&timers).map(|all| {
                    all.into_iter().for_each(|timer| self.restorer.timers.restore(timer))
                }),
            };
            restored.map_err(|cause| {
                in_file(&self.path(from))(Error::Unreadable {
                    subject: "a timer".into(),
                    source: cause.to_string().into(),
                })
            })?;
            if let Some(dropouts) = dropouts {
                self.restorer
                    .sections
                    .restore(self.value(&dropouts).map_err(in_file(&self.path(from)))?);
            }
        }
        Ok(())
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

    fn unpack(&self, record: ChareRecord, loaded: &LoadedChare<'_>) -> Result<Rc<dyn AnyChare>> {
        let LoadedChare { saved: saved_chare, from, schema, bytes } = loaded;
        let (vtable, site) = (self.vtable(saved_chare.chare)?, record.site());
        // An index whose type has changed cannot be shown.
        let mut shows_index = true;
        let unpack = |reader: &mut Unpacker<'_>| {
            if reader.is_described() {
                let checked = (vtable.check_index)(saved_chare.chare_id.index, reader);
                shows_index = checked.is_ok();
                checked.map_err(|error| error.within("its index"))?;
            }
            self.restorer.codec.unpack(vtable, record, reader)
        };
        let chare =
            self.reading(|| Unpacker::all_in(Encoding::saved(schema.as_deref()), bytes, unpack));
        chare.or_else(|source| {
            let path =
                names::chare_path(&self.restorer.registry, self.declared(saved_chare.chare)?);
            let index = if shows_index { (site.method.index)(site.index) } else { String::new() };
            Err(in_file(&self.path(*from))(Error::Unreadable { subject: path + &index, source }))
        })
    }

    /// Unpacks a chare outside its collection and the directory, where no message can reach it.
    fn unpack_apart(&self, loaded: &LoadedChare<'_>) -> Result<Rc<dyn AnyChare>> {
        let info = self.vtable(loaded.saved.chare)?.info;
        self.unpack(ChareRecord::new(loaded.saved.chare_id, None, info), loaded)
    }

    /// Fails if a chare cannot be unpacked. The chare is dropped again, as it would be after a move.
    pub(super) fn check_unpacks(&self, loaded: &LoadedChare<'_>) -> Result {
        let (chare, messages) =
            (self.unpack_apart(loaded)?, self.restorer.parking.of(loaded.saved.chare_id));
        self.restorer.codec.discard(self.vtable(loaded.saved.chare)?, &*chare, &messages);
        Ok(())
    }

    /// Unpacks a chare as `chare_id`, and puts it in the directory. Its reductions begin anew, from number 0.
    pub(super) fn restore(
        &self,
        chare_id: ChareId,
        loaded: &LoadedChare<'_>,
    ) -> Result<Rc<dyn AnyChare>> {
        let vtable = self.vtable(loaded.saved.chare)?;
        let collection = vtable
            .kind
            .is_collection()
            .then(|| self.restorer.directory.collection(chare_id.collection));
        let is_member = collection.is_some();
        let mut record = ChareRecord::new(chare_id, collection, vtable.info);
        if is_member {
            record = ContributorState::new(0, checksum_of_original(chare_id.index)).apply(record);
        }
        if vtable.kind == Kind::NodeGroup {
            record = record.of_branch();
        }
        self.unpack(record, loaded).inspect(|chare| self.restorer.arrivals.install(chare))
    }

    /// Makes a restored chare a member of its collection's reductions. This PE is its home.
    pub(super) fn enrol(&self, chare_id: ChareId) {
        if !chare_id.collection.is_singletons() {
            let Restorer { directory, reductions, .. } = &*self.restorer;
            reductions.enrol_at_home(
                &directory.collection(chare_id.collection),
                checksum_of_original(chare_id.index),
            );
        }
    }

    /// Unpacks the saved branches that have come to this PE or process. It takes over the first, and absorbs
    /// the rest.
    pub(super) fn read_branch(
        &self,
        saved: &SavedCollection,
        branches: &[LoadedChare<'_>],
    ) -> Result<RestoredBranch> {
        let vtable = self.vtable(saved.chare)?;
        let (id, spec, contributions) = (saved.id, self.spec(saved)?, Arc::<AtomicU64>::default());
        let chare_id = match vtable.kind {
            Kind::NodeGroup => {
                self.restorer
                    .collections
                    .open_branch(id, spec, contributions.clone(), vtable.info)
                    .id
            }
            _ => ChareId {
                collection: saved.id,
                index: u64::from(self.restorer.scheduler.me().0).into(),
            },
        };
        self.enrol(chare_id);
        let mut chares = Vec::new();
        for loaded @ LoadedChare { saved: saved_chare, from, .. } in branches {
            let waiting = || {
                (
                    self.restorer.sdag.unclaimed(),
                    self.restorer.parking.of(chare_id).len()
                        + self.restorer.parking.of(saved_chare.chare_id).len(),
                )
            };
            let before = waiting();
            chares.push(match chares.is_empty() {
                true => self.restore(chare_id, loaded)?,
                false => self.unpack_apart(loaded)?,
            });
            if saved_chare.chare_id != chare_id && waiting() != before {
                let cause = Error::BranchHasMessages(vtable.info.chare);
                return Err(in_file(&self.path(*from))(cause));
            }
        }
        Ok(RestoredBranch {
            own: chares.remove(0),
            others: chares,
            chare: saved.chare,
            id,
            spec,
            contributions,
        })
    }

    /// Runs a branch's hooks, and gives the other PEs of the process their shares of a nodegroup's.
    pub(super) fn start_branch(&self, branch: RestoredBranch) -> Result {
        let RestoredBranch { own, others, chare, id, spec, contributions } = branch;
        let (vtable, process) = (self.vtable(chare)?, self.restorer.scheduler.process());
        for other in others {
            (vtable.absorb)(&*own, &*other);
            self.restorer.codec.discard(vtable, &*other, &[]);
        }
        (vtable.run_hook)(&*own, Hook::Restarted(&self.restart));
        let shared = vtable.share.filter(|_| vtable.kind == Kind::NodeGroup);
        for (share, neighbour) in
            shared.into_iter().flat_map(|it| process.pes().skip(1).map(move |pe| (it, pe)))
        {
            let (share, contributions, info) = (share(&*own), contributions.clone(), vtable.info);
            // The task goes through the mailbox, so that it runs before the neighbour takes the next stage.
            let insert = Restorer::task(move |it| {
                it.directory.insert(share(it.collections.open_branch(
                    id,
                    spec,
                    contributions,
                    info,
                )))
            });
            self.restorer.scheduler.run_next_on(PeId(neighbour), insert);
        }
        Ok(())
    }
}
