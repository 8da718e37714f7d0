//! [`Restarting`]: the protocol of a restart from a checkpoint.
//!
//! The main PE restores the readonlies and the main chares, in place of their constructors. It then takes all
//! PEs through five [stages](RestartStage), each of which is a query:
//!
//! ```text
//! main PE --stage--> every PE --RestartBatch--> any PE
//! main PE <--answer-- every PE <--BatchReceived--          once all its batches have been received
//! ```
//!
//! The restart counts as the job's first creation, which the last stage constructs, so no PE delivers a message
//! before that. All is read in the first two stages, so a checkpoint that is damaged, or does not fit the program, is
//! refused before any hook runs. Every member is enrolled at its home before the last stage allows reductions.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use charmeuse_net::launch::Ending;
use serde::{Deserialize, Serialize};

use super::Checkpointed;
use super::batch::{BatchKind, BatchSender, RestartBatch};
use super::contents::Manifest;
use super::error::{Error, Result, in_file};
use super::folder::manifest_path;
use super::pe_file::{LoadedChare, SavedChare};
use super::plan::{RestartInfo, RestartPlan, RestoredBranch, Restorer};
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::location::Locations;
use crate::chare::migration::departure::Departures;
use crate::chare::migration::messages::PackedChares;
use crate::chare::migration::vtable::Hook;
use crate::chare::object::directory::Directory;
use crate::chare::object::external::ExternalWork;
use crate::chare::object::traits::{Args, Kind};
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::tree_query::{Query, QueryId, QueryMessage, TreeQueries};
use crate::chare::program::start::{MainOutcome, Startup};
use crate::chare::reduction::collection::Reductions;
use crate::chare::waiting::callback::Callback;
use crate::chare::waiting::quiescence::QuiescenceWaiters;
use crate::chare::waiting::timers::Timers;
use crate::matching::{Header, WithBody};
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::creation::Creation;
use crate::protocol::location::Location;
use crate::scheduler::{PeLocal, Scheduler, Site, part};
use crate::world::MAIN_PE;

pub(super) fn register(handlers: &mut Handlers) {
    handlers.add::<QueryMessage<RestartStage>>();
    handlers.add::<WithBody<RestartBatch, PackedChares>>();
    handlers.add::<BatchReceived>();
}

/// The checkpoint's own callback, and those that were waiting for quiescence when it was taken.
type Callbacks = (Callback<Checkpointed>, Vec<Callback<()>>);

part! {
    /// The part of a PE that takes it through the stages of a restart.
    pub(crate) struct Restarting {
        uses(
            scheduler: Scheduler, messenger: Messenger, external: ExternalWork,
            directory: Directory, queries: TreeQueries, creations: Creations, locations: Locations,
            timers: Timers, quiescence: QuiescenceWaiters, reductions: Reductions,
            departures: Departures, startup: Startup, restorer: Restorer,
        ) given(folder: Option<PathBuf>);
        /// On the main PE: the creation that stands for the restart, and what runs when the job goes on.
        creation: Cell<Option<Creation>>,
        on_resumed: Cell<Option<Task>>,
        plan: RefCell<Option<Rc<RestartPlan>>>,
        loaded_branches: RefCell<BTreeMap<CollectionId, Vec<LoadedChare<'static>>>>,
        /// The main chares, the branches and the other chares here that have yet to have their hooks.
        mains: RefCell<Vec<ChareId>>,
        branches: RefCell<Vec<RestoredBranch>>,
        others: RefCell<Vec<ChareId>>,
        /// The elements that stay here, and whose homes cannot be told until a user's map has been restarted.
        unannounced: RefCell<Vec<SavedChare>>,
        /// The old PEs whose files have elements that have been checked, and wait for a user's map to place
        /// them.
        unplaced: RefCell<BTreeSet<u32>>,
        callbacks: Cell<Option<Callbacks>>,
        /// The stage that this PE answers once its `unreceived` batches have been received.
        unanswered: Cell<Option<QueryId>>,
        unreceived: Cell<usize>,
    }
}

impl Restarting {
    /// Whether a user's map says where a chare's home is.
    fn is_mapped(&self, chare_id: ChareId) -> bool {
        !chare_id.collection.is_singletons()
            && self.directory.collection(chare_id.collection).descriptor().map.is_some()
    }

    fn home_of(&self, plan: &RestartPlan, chare_id: ChareId, chare: usize) -> Result<PeId> {
        self.directory.home(chare_id).or_else(|source| {
            let info = plan.vtable(chare)?.info;
            Err(Error::NoHome {
                chare: Site { method: info, index: chare_id.index }.chare(),
                source,
            })
        })
    }

    /// Does a part of the restart, or ends the job.
    fn attempt(&self, work: impl FnOnce() -> Result) {
        if let Err(cause) = work() {
            self.scheduler.process().end(Ending::failure(format!("cannot restart: {cause}")));
        }
    }

    /// Begins the restart on the main PE, and tells whether there is one. `on_resumed` runs when the job goes on.
    pub(crate) fn start(&self, args: &Args, on_resumed: Task) -> bool {
        let Some(folder) = &self.folder else { return false };
        self.on_resumed.set(Some(on_resumed));
        self.attempt(|| self.restore_main(folder, args.clone()));
        self.startup.start(None);
        true
    }

    /// Notes, at its home, a chare that has been restored on another PE.
    fn note_elsewhere(&self, chare_id: ChareId, host: PeId) {
        self.locations.set(chare_id, Location::On(host));
        self.plan().enrol(chare_id);
    }

    fn restore_main(&self, folder: &Path, args: Args) -> Result {
        let folder = std::path::absolute(folder).map_err(in_file(folder))?;
        let path = manifest_path(&folder);
        let file = std::fs::read(&path).map_err(in_file(&path))?;
        let (manifest, version) = Manifest::decode(&file).map_err(in_file(&path))?;
        manifest.check_byte_order().map_err(in_file(&path))?;
        let Manifest { contents, callbacks, readonlies, .. } = manifest;
        let info = RestartInfo { folder: folder.into(), version, contents, args };
        let plan = self.make_plan(info.clone()).map_err(in_file(&path))?;
        (0..).zip(&plan.contents.pe_files).try_for_each(|(pe, file)| file.check(&plan.path(pe)))?;

        plan.restore_readonlies(&readonlies).map_err(in_file(&path))?;
        self.callbacks.set(Some(plan.value(&callbacks).map_err(in_file(&path))?));
        let is_main = |saved: &SavedChare| Ok(plan.vtable(saved.chare)?.kind == Kind::Main);
        plan.open(0)?.read(is_main, |loaded| {
            let chare_id = loaded.saved.chare_id;
            plan.restore(chare_id, &loaded).map(|_| self.mains.borrow_mut().push(chare_id))
        })?;
        self.creation.set(Some(self.creations.create()));
        self.scheduler
            .enqueue(TreeQueries::task(|it| it.ask_all(RestartStage::Branches(Box::new(info)))));
        Ok(())
    }

    /// Makes the plan, and pauses the PE so that no timer fires before the job goes on.
    fn make_plan(&self, info: RestartInfo) -> Result<Rc<RestartPlan>> {
        self.external.pause();
        RestartPlan::new(&self.restorer, info)
            .map(Rc::new)
            .inspect(|plan| _ = self.plan.replace(Some(plan.clone())))
    }

    fn batch_sender(&self, kind: BatchKind) -> BatchSender {
        let send = |to, batch, bytes| Messenger::with(|it| it.send(to, WithBody(batch, bytes)));
        BatchSender::new(self.scheduler.me(), send, kind)
    }

    fn plan(&self) -> Rc<RestartPlan> {
        self.plan.borrow().clone().expect("the first stage has brought it")
    }

    fn send_branches(&self, info: RestartInfo) -> Result {
        let plan = if self.scheduler.me() == MAIN_PE { self.plan() } else { self.make_plan(info)? };
        let mut batches = self.batch_sender(BatchKind::Branches);
        let kind = |saved: &SavedChare| plan.vtable(saved.chare).map(|it| it.kind);
        for from in plan.pe_files() {
            let is_branch =
                |saved: &SavedChare| Ok(matches!(kind(saved)?, Kind::Group | Kind::NodeGroup));
            plan.open(from)?.read(is_branch, |loaded| {
                let destinations = plan.destinations(kind(&loaded.saved)?, loaded.saved.chare_id);
                destinations.for_each(|to| batches.add(to, loaded.clone()));
                Ok(())
            })?;
        }
        self.unreceived.set(batches.finish());
        plan.restore_unowned()
    }

    fn read_others(&self) -> Result {
        let (plan, mut batches) = (self.plan(), self.batch_sender(BatchKind::Elements));
        let mut loaded_branches = self.loaded_branches.take();
        for saved in &plan.contents.collections {
            let Some(mut branches) = loaded_branches.remove(&saved.id) else { continue };
            branches.sort_by_key(|it| it.saved.chare_id.index);
            let branch = plan.read_branch(saved, &branches)?;
            self.branches.borrow_mut().push(branch);
        }
        let is_other = |saved: &SavedChare| {
            Ok(matches!(plan.vtable(saved.chare)?.kind, Kind::Array | Kind::Singleton))
        };
        for from in plan.pe_files() {
            plan.open(from)?.read(is_other, |loaded| {
                if !self.is_mapped(loaded.saved.chare_id) {
                    self.place(&plan, loaded, &mut batches)
                } else if plan.has_same_pes() {
                    self.unannounced.borrow_mut().push(loaded.saved);
                    self.restore(&plan, &loaded)
                } else {
                    self.unplaced.borrow_mut().insert(from);
                    plan.check_unpacks(&loaded)
                }
            })?;
        }
        self.unreceived.set(batches.finish());
        Ok(())
    }

    /// Restores an element or a singleton here, or sends it to its home.
    fn place(
        &self,
        plan: &RestartPlan,
        loaded: LoadedChare<'_>,
        batches: &mut BatchSender,
    ) -> Result {
        let (SavedChare { chare_id, chare, .. }, me) = (loaded.saved, self.scheduler.me());
        let home = self.home_of(plan, chare_id, chare).map_err(in_file(&plan.path(loaded.from)))?;
        if home != me && !chare_id.collection.is_singletons() && !plan.has_same_pes() {
            batches.add(home, loaded);
            return Ok(());
        }
        if home == me {
            plan.enrol(chare_id)
        } else {
            batches.notify_home(home, chare_id)
        }
        self.restore(plan, &loaded)
    }

    fn restore(&self, plan: &RestartPlan, loaded: &LoadedChare<'_>) -> Result {
        let chare_id = loaded.saved.chare_id;
        plan.restore(chare_id, loaded).map(|_| self.others.borrow_mut().push(chare_id))
    }

    fn run_main_hooks(&self) -> Result {
        let (plan, mains) = (self.plan(), self.mains.take());
        let hooks = || self.departures.run_hooks(&mains, Hook::Restarted(&plan.restart));
        self.startup
            .run_as_main(hooks)
            .map_err(|cause| Error::Value(cause.to_string().into()))
            .map(|outcome| self.queries.ask_all(RestartStage::Readonlies(outcome)))
    }

    fn start_branches(&self) -> Result {
        let (plan, mut batches) = (self.plan(), self.batch_sender(BatchKind::Elements));
        self.branches.take().into_iter().try_for_each(|branch| plan.start_branch(branch))?;
        for SavedChare { chare_id, chare, .. } in self.unannounced.take() {
            let home = self.home_of(&plan, chare_id, chare)?;
            if home == self.scheduler.me() {
                plan.enrol(chare_id)
            } else {
                batches.notify_home(home, chare_id)
            }
        }
        let is_unplaced = |saved: &SavedChare| {
            Ok(plan.vtable(saved.chare)?.kind == Kind::Array && self.is_mapped(saved.chare_id))
        };
        for from in self.unplaced.take() {
            plan.open(from)?.read(is_unplaced, |it| self.place(&plan, it, &mut batches))?;
        }
        self.unreceived.set(batches.finish());
        Ok(())
    }

    fn resume(&self, creation: &Creation) -> Result {
        let plan = self.plan.take().expect("the first stage has brought it");
        self.creations.construct(creation);
        for saved in &plan.contents.collections {
            let collection = self.directory.collection(saved.id);
            let is_neighbour = plan.declared(saved.chare)?.kind == Kind::NodeGroup
                && self.scheduler.me() != self.scheduler.world.first_local_pe();
            match saved.is_done_inserting {
                _ if is_neighbour => {}
                true => self.reductions.allow(&collection),
                false => self.reductions.advance(&collection),
            }
        }
        self.timers.change_callbacks(|callback| plan.redirect(callback));
        self.departures.run_hooks(&self.others.take(), Hook::Restarted(&plan.restart));
        self.external.resume();
        Ok(())
    }

    fn receive(&self, kind: BatchKind, loaded: LoadedChare<'_>) -> Result {
        if let BatchKind::Elements = kind {
            self.plan().enrol(loaded.saved.chare_id);
            return self.restore(&self.plan(), &loaded);
        }
        let LoadedChare { saved, from, schema, bytes } = loaded;
        let loaded = LoadedChare { saved, from, schema, bytes: bytes.into_owned().into() };
        self.loaded_branches
            .borrow_mut()
            .entry(loaded.saved.chare_id.collection)
            .or_default()
            .push(loaded);
        Ok(())
    }

    fn on_received(&self) {
        self.unreceived.update(|count| count - 1);
        self.answer_if_received();
    }

    fn answer_if_received(&self) {
        if let Some(query) = self.unanswered.get().filter(|_| self.unreceived.get() == 0) {
            self.unanswered.set(None);
            self.queries.answer::<RestartStage>(query, ());
        }
    }
}

/// The stages of a restart, in their order.
#[derive(Clone, Serialize, Deserialize)]
enum RestartStage {
    /// Each PE reads the branches in its share of the files, and sends each to the PEs that take it over.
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
        let work = move |it: &Restarting| {
            match self {
                Self::Branches(info) => it.send_branches(*info),
                Self::Others => it.read_others(),
                Self::Readonlies(outcome) => {
                    // Whatever the other hooks create must be constructed after the restart's own creation.
                    it.creations.follow(&outcome.first_creations);
                    it.startup
                        .adopt(&outcome)
                        .map_err(|cause| Error::Value(cause.to_string().into()))
                }
                Self::BranchHooks => it.start_branches(),
                Self::Hooks(creation) => it.resume(&creation),
            }?;
            it.unanswered.set(Some(id));
            it.answer_if_received();
            Ok(())
        };
        // The stage is postponed, so that the query goes on to the other PEs first.
        restarting.scheduler.postpone(Restarting::task(move |it| it.attempt(|| work(it))));
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, it: &Restarting, (): ()) {
        match self {
            Self::Branches(_) => it.queries.ask_all(Self::Others),
            Self::Others => it.attempt(|| it.run_main_hooks()),
            Self::Readonlies(_) => it.queries.ask_all(Self::BranchHooks),
            Self::BranchHooks => it
                .queries
                .ask_all(Self::Hooks(it.creation.take().expect("the main PE has made it"))),
            Self::Hooks(_) => {
                let (callback, subscribers) =
                    it.callbacks.take().expect("the main PE has read them");
                it.on_resumed.take().into_iter().for_each(Task::run);
                subscribers.into_iter().for_each(|subscriber| it.quiescence.subscribe(subscriber));
                callback.send(Checkpointed::Restarted);
            }
        }
    }
}

impl Header<PackedChares> for RestartBatch {
    type Handler = Restarting;

    fn handle(self, restarting: &Restarting, PackedChares(mut payloads): PackedChares) {
        let source = payloads.pop().expect("it has one").into_source();
        let mut rest = source.bytes();
        restarting.attempt(|| {
            for (saved, from) in self.chares {
                let bytes =
                    rest.split_off(..saved.bytes.len as usize).expect("it has each one's bytes");
                let (schema, bytes) = (self.schemas.get(&from).cloned(), bytes.into());
                restarting.receive(self.kind, LoadedChare { saved, from, schema, bytes })?;
            }
            self.elsewhere
                .into_iter()
                .for_each(|chare_id| restarting.note_elsewhere(chare_id, self.reader));
            restarting.messenger.send(self.reader, BatchReceived);
            Ok(())
        });
    }
}

/// Tells the PE that has sent a [`RestartBatch`] that it has been dealt with.
#[derive(Serialize, Deserialize)]
struct BatchReceived;

impl ActiveMessage for BatchReceived {
    type Handler = Restarting;

    fn handle(self, restarting: &Restarting) {
        restarting.on_received();
    }

    encoded_by_serde!();
}
