//! Restarting from a checkpoint.
//!
//! PE 0 restores the readonlies and the main chares, in place of their constructors. The restart
//! counts as the job's first creation, so no PE delivers a message before the last of five waves. All
//! is read in the first two, so that a checkpoint which is damaged, or does not fit the program, is
//! refused before any hook runs.
//!
//! 1. Each PE reads the branches in its share of the files, and sends them to their heirs.
//! 2. It unpacks its branches, and reads the other chares. On as many PEs as before they stay, and
//!    otherwise each element goes to its home. If only a user's map knows that, it is just tried out.
//! 3. The main chares have had their hooks, and each PE gets the readonlies that those have set.
//! 4. The branches have their hooks. They include the maps, whose elements now go to their homes.
//! 5. The other chares have their hooks, and the job goes on.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use charmeuse_net::launch::Ending;
use serde::{Deserialize, Serialize};

use super::consignment::{Consignment, Outgoing, Received, Sort};
use super::folder::manifest_path;
use super::manifest::Manifest;
use super::part::{Packed, Record};
use super::plan::{Branch, Brief, Plan, Restorer};
use super::{Checkpointed, Result, about};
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
use crate::matching::WithBody;
use crate::message::{Handlers, Messenger};
use crate::protocol::creation::Creation;
use crate::protocol::location::Location;
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::world::MAIN_PE;

pub(super) fn register(handlers: &mut Handlers) {
    handlers.add::<QueryMessage<Stage>>();
    handlers.add::<WithBody<Consignment, PackedChares>>();
    handlers.add::<Received>();
}

/// The checkpoint's own, and those that waited for quiescence.
type Callbacks = (Callback<Checkpointed>, Vec<Callback<()>>);

part! {
/// The part of a PE that takes it through the stages of a restart.
pub(crate) struct Restarting {
uses(scheduler: Scheduler, pub(super) messenger: Messenger, external: ExternalWork, directory: Directory, queries: TreeQueries, creations: Creations,
locations: Locations, timers: Timers, quiescence: QuiescenceWaiters, reductions: Reductions, departures: Departures, startup: Startup,
restorer: Restorer) given(folder: Option<PathBuf>);
/// On the main PE: the creation that stands for the restart, and what runs when the job goes on.
creation: Cell<Option<Creation>>,
on_resumed: Cell<Option<Task>>,
    plan: RefCell<Option<Rc<Plan>>>,
    packed_branches: RefCell<BTreeMap<CollectionId, Vec<Packed<'static>>>>,
    /// The chares that have yet to have their hooks.
    mains: RefCell<Vec<ChareId>>,
    branches: RefCell<Vec<Branch>>,
    others: RefCell<Vec<ChareId>>,
    /// The elements that stay here, whose homes only a user's map knows.
    unannounced: RefCell<Vec<Record>>,
    /// The old PEs whose files have elements that have been tried out, and not restored.
    unplaced: RefCell<BTreeSet<u32>>,
    callbacks: Cell<Option<Callbacks>>,
    /// The wave that is answered once so many consignments have been received.
    unanswered: Cell<Option<QueryId>>,
    unreceived: Cell<usize>,
}
}

impl Restarting {
    /// Whether a user's map says where a chare's home is.
    fn is_mapped(&self, key: ChareId) -> bool {
        !key.collection.is_singletons()
            && self.directory.collection(key.collection).descriptor().map.is_some()
    }

    fn home_of(&self, plan: &Plan, key: ChareId, chare: usize) -> Result<PeId> {
        self.directory.home(key).or_else(|cause| {
            let info = plan.vtable(chare)?.info;
            Err(format!("{}{} has no place: {cause}", info.chare, (info.index)(key.index)))
        })
    }

    /// Does a part of the restart, or ends the job.
    pub(super) fn attempt(&self, work: impl FnOnce() -> Result) {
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
    pub(super) fn note_elsewhere(&self, key: ChareId, host: PeId) {
        self.locations.set(key, Location::On(host));
        self.plan().enrol(key);
    }

    fn restore_main(&self, folder: &Path, args: Args) -> Result {
        let folder = std::path::absolute(folder).map_err(about(folder))?;
        let path = manifest_path(&folder);
        let file = std::fs::read(&path).map_err(about(&path))?;
        let (manifest, version) = Manifest::decode(&file).map_err(about(&path))?;
        manifest.check_byte_order().map_err(about(&path))?;
        let Manifest { contents, callbacks, readonlies, .. } = manifest;
        let brief = Brief { folder: folder.into(), version, contents, args };
        let plan = self.make_plan(brief.clone()).map_err(about(&path))?;
        (0..).zip(&plan.contents.parts).try_for_each(|(pe, part)| part.check(&plan.path(pe)))?;

        plan.restore_readonlies(&readonlies).map_err(about(&path))?;
        self.callbacks.set(Some(plan.value(&callbacks).map_err(about(&path))?));
        let is_main = |record: &Record| Ok(plan.vtable(record.chare)?.kind == Kind::Main);
        plan.open(0)?.read(is_main, |packed| {
            let key = packed.record.key;
            plan.restore(key, &packed).map(|_| self.mains.borrow_mut().push(key))
        })?;
        self.creation.set(Some(self.creations.create()));
        self.scheduler
            .enqueue(TreeQueries::task(|it| it.ask_all(Stage::Branches(Box::new(brief)))));
        Ok(())
    }

    /// Also pauses the PE, so that no timer fires before the job goes on.
    fn make_plan(&self, brief: Brief) -> Result<Rc<Plan>> {
        self.external.pause();
        Plan::new(&self.restorer, brief)
            .map(Rc::new)
            .inspect(|plan| _ = self.plan.replace(Some(plan.clone())))
    }

    fn plan(&self) -> Rc<Plan> {
        self.plan.borrow().clone().expect("the first wave has brought it")
    }

    fn send_branches(&self, brief: Brief) -> Result {
        let plan =
            if self.scheduler.me() == MAIN_PE { self.plan() } else { self.make_plan(brief)? };
        let mut outgoing = Outgoing::new(&self.messenger, Sort::Branches);
        let kind = |record: &Record| plan.vtable(record.chare).map(|it| it.kind);
        for from in plan.parts() {
            let is_branch =
                |record: &Record| Ok(matches!(kind(record)?, Kind::Group | Kind::NodeGroup));
            plan.open(from)?.read(is_branch, |packed| {
                let heirs = plan.heirs(kind(&packed.record)?, packed.record.key);
                heirs.for_each(|heir| outgoing.add(heir, packed.clone()));
                Ok(())
            })?;
        }
        self.unreceived.set(outgoing.finish());
        plan.restore_unowned()
    }

    fn read_others(&self) -> Result {
        let (plan, mut outgoing) = (self.plan(), Outgoing::new(&self.messenger, Sort::Elements));
        let mut packed_branches = self.packed_branches.take();
        for saved in &plan.contents.collections {
            let Some(mut branches) = packed_branches.remove(&saved.id) else { continue };
            branches.sort_by_key(|it| it.record.key.index);
            let branch = plan.read_branch(saved, &branches)?;
            self.branches.borrow_mut().push(branch);
        }
        let is_other = |record: &Record| {
            Ok(matches!(plan.vtable(record.chare)?.kind, Kind::Array | Kind::Singleton))
        };
        for from in plan.parts() {
            plan.open(from)?.read(is_other, |packed| {
                if !self.is_mapped(packed.record.key) {
                    self.place(&plan, packed, &mut outgoing)
                } else if plan.has_same_pes() {
                    self.unannounced.borrow_mut().push(packed.record);
                    self.restore(&plan, &packed)
                } else {
                    self.unplaced.borrow_mut().insert(from);
                    plan.try_out(&packed)
                }
            })?;
        }
        self.unreceived.set(outgoing.finish());
        Ok(())
    }

    /// Restores an element or a singleton here, or sends it to its home.
    fn place(&self, plan: &Plan, packed: Packed<'_>, outgoing: &mut Outgoing<'_>) -> Result {
        let (Record { key, chare, .. }, me) = (packed.record, self.scheduler.me());
        let home = self.home_of(plan, key, chare).map_err(about(&plan.path(packed.from)))?;
        if home != me && !key.collection.is_singletons() && !plan.has_same_pes() {
            outgoing.add(home, packed);
            return Ok(());
        }
        if home == me {
            plan.enrol(key)
        } else {
            outgoing.tell(home, key)
        }
        self.restore(plan, &packed)
    }

    fn restore(&self, plan: &Plan, packed: &Packed<'_>) -> Result {
        let key = packed.record.key;
        plan.restore(key, packed).map(|_| self.others.borrow_mut().push(key))
    }

    fn run_main_hooks(&self) -> Result {
        let (plan, mains) = (self.plan(), self.mains.take());
        let hooks = || self.departures.run_hooks(&mains, Hook::Restarted(&plan.restart));
        self.startup
            .run_as_main(hooks)
            .map(|outcome| self.queries.ask_all(Stage::Readonlies(outcome)))
    }

    fn start_branches(&self) -> Result {
        let (plan, mut outgoing) = (self.plan(), Outgoing::new(&self.messenger, Sort::Elements));
        self.branches.take().into_iter().try_for_each(|branch| plan.start_branch(branch))?;
        for Record { key, chare, .. } in self.unannounced.take() {
            let home = self.home_of(&plan, key, chare)?;
            if home == self.scheduler.me() { plan.enrol(key) } else { outgoing.tell(home, key) }
        }
        let is_unplaced = |record: &Record| {
            Ok(plan.vtable(record.chare)?.kind == Kind::Array && self.is_mapped(record.key))
        };
        for from in self.unplaced.take() {
            plan.open(from)?.read(is_unplaced, |it| self.place(&plan, it, &mut outgoing))?;
        }
        self.unreceived.set(outgoing.finish());
        Ok(())
    }

    fn go_on(&self, creation: &Creation) -> Result {
        let plan = self.plan.take().expect("the first wave has brought it");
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

    pub(super) fn receive(&self, sort: Sort, packed: Packed<'_>) -> Result {
        if let Sort::Elements = sort {
            self.plan().enrol(packed.record.key);
            return self.restore(&self.plan(), &packed);
        }
        let Packed { record, from, schema, bytes } = packed;
        let packed = Packed { record, from, schema, bytes: bytes.into_owned().into() };
        self.packed_branches
            .borrow_mut()
            .entry(packed.record.key.collection)
            .or_default()
            .push(packed);
        Ok(())
    }

    pub(super) fn on_received(&self) {
        self.unreceived.update(|count| count - 1);
        self.answer_if_received();
    }

    fn answer_if_received(&self) {
        if let Some(wave) = self.unanswered.get().filter(|_| self.unreceived.get() == 0) {
            self.unanswered.set(None);
            self.queries.answer::<Stage>(wave, ());
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
enum Stage {
    Branches(Box<Brief>),
    Others,
    Readonlies(MainOutcome),
    BranchHooks,
    Hooks(Creation),
}

impl Query for Stage {
    type Handler = Restarting;

    type Answer = ();

    fn ask(self, restarting: &Restarting, id: QueryId) {
        let work = move |it: &Restarting| {
            match self {
                Self::Branches(brief) => it.send_branches(*brief),
                Self::Others => it.read_others(),
                Self::Readonlies(outcome) => {
                    // What the other hooks create waits until the job goes on.
                    it.creations.follow(&outcome.first_creations);
                    it.startup.adopt(&outcome)
                }
                Self::BranchHooks => it.start_branches(),
                Self::Hooks(creation) => it.go_on(&creation),
            }?;
            it.unanswered.set(Some(id));
            it.answer_if_received();
            Ok(())
        };
        // Not at once, so that the question goes on to the other PEs first.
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
