//! [`Restarting`]: the protocol of a restart from a checkpoint.
//!
//! The main PE restores the readonlies and the main chares, in place of their constructors. It then takes all
//! PEs through five [stages](RestartStage), each of which is a query:
//!
//! ```text
//! main PE --stage--> every PE --batches of chares--> any PE
//! main PE <--answer-- every PE                       once all its batches have been received
//! ```
//!
//! The restart counts as the job's first creation, which the last stage constructs, so no PE delivers a message
//! before that. All is read in the first two stages, so a checkpoint that is damaged, or does not fit the program, is
//! refused before any hook runs. Every member is enrolled at its home before the last stage allows reductions.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::Checkpointed;
use super::batch::{Batches, Role};
use super::contents::Manifest;
use super::cut::Cuts;
use super::error::{Error, Result, in_file};
use super::keeper_link::KeeperLink;
use super::paths::manifest_path;
use super::pe_image::{LoadedChare, SavedChare};
use super::plan::RestartInfo;
use super::requests::Request;
use super::restore::Restorer;
use super::settings::CheckpointSettings;
use super::snapshot::Snapshot;
use crate::chare::address::ids::ChareId;
use crate::chare::call::held::HeldCalls;
use crate::chare::migration::departure::Departures;
use crate::chare::migration::migratable::RestartCause;
use crate::chare::migration::vtable::Hook;
use crate::chare::object::directory::Directory;
use crate::chare::object::external::ExternalWork;
use crate::chare::object::traits::{Args, Kind};
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::tree_query::{Query, QueryId, QueryMessage, TreeQueries};
use crate::chare::program::start::{MainOutcome, Startup};
use crate::chare::waiting::callback::Callback;
use crate::chare::waiting::quiescence::QuiescenceWaiters;
use crate::message::Handlers;
use crate::protocol::creation::Creation;
use crate::protocol::recovery::{Occasion, Part};
use crate::scheduler::{PeLocal, Scheduler, Site, part};
use crate::world::MAIN_PE;

pub(super) fn register(handlers: &mut Handlers) {
    handlers.add::<QueryMessage<RestartStage>>();
}

/// The checkpoint's own callback, and those that were waiting for quiescence when it was taken.
type Callbacks = (Callback<Checkpointed>, Vec<Callback<()>>);

/// Where the checkpoint of a restart is.
enum Source<'a> {
    /// The manifest of a resilient job's cut.
    Memory(PathBuf),
    /// The folder of `+restart`.
    RestartFolder(&'a Path),
    /// The folder of `+checkpoint`. The user may not know that it has a checkpoint, and no constructor will read the
    /// arguments, so going on from another job's would give that job's results for this one's.
    CheckpointFolder(&'a Path),
}

part! {
    /// The part of a PE that takes it through the stages of a restart.
    pub(crate) struct Restarting {
        uses(
            scheduler: Scheduler, external: ExternalWork, directory: Directory, queries: TreeQueries,
            creations: Creations, quiescence: QuiescenceWaiters, departures: Departures,
            startup: Startup, restorer: Restorer, batches: Batches, held: HeldCalls, cuts: Cuts,
            snapshot: Snapshot,
        ) given(settings: CheckpointSettings, keeper: Option<Arc<KeeperLink>>);
        /// On the main PE: the main chares, the creation that stands for the restart, and what runs when the job
        /// goes on.
        mains: Cell<Vec<ChareId>>,
        creation: Cell<Option<Creation>>,
        on_resumed: Cell<Option<Task>>,
        /// The elements that stay here, and whose homes cannot be told until a user's map has been restarted.
        unannounced: RefCell<Vec<SavedChare>>,
        /// The old PEs whose images have elements that have been checked, and wait for a user's map to place
        /// them.
        unplaced: RefCell<BTreeSet<u32>>,
    }
}

impl Restarting {
    /// Begins the restart on the main PE, and tells whether there is one. `on_resumed` runs when the job goes on.
    pub(crate) fn start(&self, args: &Args, on_resumed: Task) -> bool {
        let Some(source) = self.source() else {
            self.snapshot.first_args.replace(Some(args.clone()));
            return false;
        };
        self.restorer.check(self.restore_main(source, args, on_resumed));
        self.startup.start(None);
        true
    }

    fn source(&self) -> Option<Source<'_>> {
        let CheckpointSettings { restart, folder, .. } = &self.settings;
        // A manifest that cannot even be looked for is reported, as starting afresh would overwrite it.
        let has_manifest =
            |folder: &&Path| !matches!(std::fs::exists(manifest_path(folder)), Ok(false));
        let in_memory =
            self.keeper.as_ref().and_then(|it| it.given_paths().remove(&Part::Manifest));
        in_memory
            .map(Source::Memory)
            .or_else(|| restart.as_deref().map(Source::RestartFolder))
            .or_else(|| folder.as_deref().filter(has_manifest).map(Source::CheckpointFolder))
    }

    fn restore_main(&self, source: Source<'_>, args: &Args, on_resumed: Task) -> Result {
        let (path, folder) = match source {
            Source::Memory(ref manifest) => (manifest.clone(), None),
            Source::RestartFolder(folder) | Source::CheckpointFolder(folder) => {
                let folder = std::path::absolute(folder).map_err(in_file(folder))?;
                (manifest_path(&folder), Some(folder))
            }
        };
        let file = std::fs::read(&path).map_err(in_file(&path))?;
        let (manifest, version) = Manifest::decode(&file).map_err(in_file(&path))?;
        manifest.check_byte_order().map_err(in_file(&path))?;
        if let Source::CheckpointFolder(folder) = source {
            manifest.check_args(args).map_err(in_file(folder))?;
            let line = format!("charmeuse: going on from the checkpoint in {}\n", folder.display());
            _ = std::io::stderr().write_all(line.as_bytes());
        }
        let Manifest { contents, callbacks, readonlies, finished_reductions, requests, .. } =
            manifest;
        self.snapshot.first_args.replace(manifest.args);
        let cause = match self.keeper.as_ref().map(|keeper| keeper.occasion) {
            None | Some(Occasion::Beginning) => RestartCause::Checkpoint,
            Some(Occasion::Loss) => RestartCause::Loss,
            Some(Occasion::Resize) => RestartCause::Resize,
        };
        let info = RestartInfo {
            folder: folder.map(Into::into),
            cause,
            version,
            contents,
            finished_reductions,
            args: args.clone(),
        };
        self.begin(info.clone()).map_err(in_file(&path))?;
        let plan = self.restorer.plan();
        if info.folder.is_some() {
            plan.check_files()?;
        }

        self.restorer.restore_readonlies(&readonlies).map_err(in_file(&path))?;
        let (callback, subscribers): Callbacks = plan.value(&callbacks).map_err(in_file(&path))?;
        let requests = requests
            .map(|it| plan.value::<Vec<Request>>(&it))
            .transpose()
            .map_err(in_file(&path))?;
        self.on_resumed.set(Some(Self::task(move |it| {
            on_resumed.run();
            requests.into_iter().flatten().for_each(|request| it.cuts.request(request));
            subscribers.into_iter().for_each(|subscriber| it.quiescence.subscribe(subscriber));
            callback.send(Checkpointed::Restarted);
        })));
        self.read([0], |kind, _| kind == Kind::Main, |it| self.restorer.restore(&it))?;
        self.mains.set(self.restorer.restored.take());
        self.creation.set(Some(self.creations.create()));
        let stage = RestartStage::Branches(Box::new(info));
        self.scheduler.enqueue(TreeQueries::task(|it| it.ask_all(stage)));
        Ok(())
    }

    /// Makes the plan, and pauses the PE so that no timer fires before the job goes on.
    fn begin(&self, info: RestartInfo) -> Result {
        self.external.pause();
        self.restorer.begin(info)
    }

    /// Gives `take` each chare in the images of these old PEs that is `wanted`, by its kind and its id.
    fn read(
        &self,
        pe_images: impl IntoIterator<Item = u32>,
        wanted: impl Fn(Kind, ChareId) -> bool,
        take: impl Fn(LoadedChare) -> Result,
    ) -> Result {
        let plan = self.restorer.plan();
        let wanted =
            |saved: &SavedChare| Ok(wanted(plan.vtable(saved.chare)?.kind, saved.chare_id));
        pe_images.into_iter().try_for_each(|from| plan.open(from)?.read(wanted, &take))
    }

    fn send_branches(&self, info: RestartInfo) -> Result {
        let world = &self.scheduler.world;
        if world.me() != MAIN_PE {
            self.begin(info)?;
        }
        let plan = self.restorer.plan();
        let is_branch = |kind, _| matches!(kind, Kind::Group | Kind::NodeGroup);
        self.read(plan.pe_images(world.me()), is_branch, |loaded| {
            let SavedChare { chare, chare_id, .. } = loaded.saved;
            let all = plan.destinations(plan.vtable(chare)?.kind, chare_id.index.low as u32, world);
            all.into_iter().for_each(|to| self.batches.add(to, Role::Branch, loaded.clone()));
            Ok(())
        })?;
        self.restorer.restore_unowned()
    }

    fn read_others(&self) -> Result {
        self.restorer.restore_branches()?;
        let plan = self.restorer.plan();
        self.restorer.sections_read.take().into_iter().for_each(|it| self.batches.add_section(it));
        for subtotal in self.restorer.subtotals.take() {
            let kind = self.directory.collection(subtotal.collection()).descriptor().kind;
            if kind != Kind::Array && !plan.has_same_pes() {
                return Err(Error::BranchesInReduction(plan.restart.old_pe_count));
            }
            self.batches.add_subtotal(subtotal);
        }
        let is_other = |kind, _| matches!(kind, Kind::Array | Kind::Singleton);
        self.read(plan.pe_images(self.scheduler.me()), is_other, |loaded| {
            if !self.is_mapped(loaded.saved.chare_id) {
                self.place(loaded)
            } else if plan.has_same_pes() {
                self.unannounced.borrow_mut().push(loaded.saved);
                self.restorer.restore(&loaded)
            } else {
                self.unplaced.borrow_mut().insert(loaded.from);
                self.restorer.check_unpacks(&loaded)
            }
        })
    }

    /// Whether a user's map says where a chare's home is.
    fn is_mapped(&self, ChareId { collection, .. }: ChareId) -> bool {
        !collection.is_singletons()
            && self.directory.collection(collection).descriptor().map.is_some()
    }

    fn home_of(&self, SavedChare { chare, chare_id, .. }: SavedChare) -> Result<PeId> {
        let site = Site { method: self.restorer.plan().vtable(chare)?.info, index: chare_id.index };
        self.directory.home(chare_id).map_err(|source| Error::NoHome(site.chare(), source))
    }

    /// Restores an element or a singleton here, or sends it to its home.
    fn place(&self, loaded: LoadedChare) -> Result {
        let (plan, id) = (self.restorer.plan(), loaded.saved.chare_id);
        let home = self.home_of(loaded.saved).map_err(|it| in_file(&plan.path(loaded.from))(it))?;
        if home != self.scheduler.me() && !id.collection.is_singletons() && !plan.has_same_pes() {
            self.batches.add(home, Role::Element, loaded);
            return Ok(());
        }
        self.batches.announce(home, id);
        self.restorer.restore(&loaded)
    }

    fn run_hooks(&self, chares: &[ChareId]) {
        self.departures.run_hooks(chares, Hook::Restarted(&self.restorer.plan().restart));
    }

    fn start_branches(&self) -> Result {
        self.restorer.start_branches()?;
        for saved in self.unannounced.take() {
            self.batches.announce(self.home_of(saved)?, saved.chare_id);
        }
        let is_unplaced = |kind, id| kind == Kind::Array && self.is_mapped(id);
        self.read(self.unplaced.take(), is_unplaced, |loaded| self.place(loaded))
    }

    /// Does this PE's share of a stage.
    fn take(&self, stage: RestartStage) -> Result {
        match stage {
            RestartStage::Branches(info) => self.send_branches(*info)?,
            RestartStage::Others => self.read_others()?,
            RestartStage::Readonlies(outcome) => {
                // Whatever the other hooks create must be constructed after the restart's own creation.
                self.creations.follow(&outcome.first_creations);
                self.startup.adopt(&outcome)?;
            }
            RestartStage::BranchHooks => self.start_branches()?,
            RestartStage::Hooks(creation) => {
                self.creations.construct(&creation);
                self.restorer.finish()?;
                self.run_hooks(&self.restorer.restored.take());
                self.held.release_all();
                self.external.resume();
            }
        }
        Ok(())
    }

    /// On the main PE, begins what follows a stage that all PEs have taken.
    fn follow(&self, stage: RestartStage) -> Result {
        self.queries.ask_all(match stage {
            RestartStage::Branches(_) => RestartStage::Others,
            RestartStage::Others => {
                let outcome = self.startup.run_as_main(|| self.run_hooks(&self.mains.take()));
                RestartStage::Readonlies(outcome?)
            }
            RestartStage::Readonlies(_) => RestartStage::BranchHooks,
            RestartStage::BranchHooks => {
                RestartStage::Hooks(self.creation.take().expect("the main PE has made it"))
            }
            RestartStage::Hooks(_) => {
                self.on_resumed.take().into_iter().for_each(Task::run);
                return Ok(());
            }
        });
        Ok(())
    }
}

/// The stages of a restart, in their order.
#[derive(Clone, Serialize, Deserialize)]
enum RestartStage {
    /// Each PE reads the branches in its share of the images, and sends each to the PEs that take it over.
    Branches(Box<RestartInfo>),
    /// Each PE unpacks its branches, and reads the other chares. On as many PEs as before those stay, and otherwise
    /// each element goes to its home. If only a user's map knows that, the element is just checked.
    Others,
    /// The main chares have had their hooks, and each PE gets the readonlies that those have set.
    Readonlies(MainOutcome),
    /// The branches have their hooks. They include the maps, whose elements then go to their homes.
    BranchHooks,
    /// The other chares have their hooks, and the job goes on.
    Hooks(Creation),
}

impl Query for RestartStage {
    type Handler = Restarting;

    type Answer = ();

    fn ask(self, restarting: &Restarting, id: QueryId) {
        // The stage is postponed, so that the query goes on to the other PEs first.
        restarting.scheduler.postpone(Restarting::task(move |it| {
            if it.restorer.check(it.take(self)) {
                it.batches.flush(TreeQueries::task(move |it| it.answer::<Self>(id, ())));
            }
        }));
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, it: &Restarting, (): ()) {
        it.restorer.check(it.follow(self));
    }
}
