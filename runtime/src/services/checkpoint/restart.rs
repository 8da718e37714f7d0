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

use serde::{Deserialize, Serialize};

use super::consignment::{Consignment, Outgoing, Received, Sort};
use super::folder::manifest_path;
use super::manifest::Manifest;
use super::part::{Packed, Record};
use super::plan::{Branch, Brief, Plan};
use super::{Checkpointed, Result, about};
use crate::model::call::callback::Callback;
use crate::model::chare::{Args, Kind};
use crate::model::collective::reduction;
use crate::model::collective::wave::{self, Question, Wave, WaveId};
use crate::model::letter::parcel::Parcel;
use crate::model::letter::registry::Registry;
use crate::model::moving::portable::Hook;
use crate::model::moving::{Cargo, departure};
use crate::model::pe::Pe;
use crate::model::place::address::{CollectionId, Key};
use crate::model::place::whereabouts::home;
use crate::model::service::Origin;
use crate::model::stall::quiescence;
use crate::model::start::MainOutcome;
use crate::provider::PeId;
use crate::provider::launch::Ending;
use crate::services::Services;

pub(super) fn register(registry: &mut Registry) {
    registry.letter::<Wave<Stage>>();
    registry.letter::<Parcel<Consignment, Cargo>>();
    registry.letter::<Received>();
}

/// The checkpoint's own, and those that waited for quiescence.
type Callbacks = (Callback<Checkpointed>, Vec<Callback<()>>);

/// One PE's state.
#[derive(Default)]
pub(crate) struct Restarting {
    folder: Option<PathBuf>,
    plan: RefCell<Option<Rc<Plan>>>,
    packed_branches: RefCell<BTreeMap<CollectionId, Vec<Packed<'static>>>>,
    /// The chares that have yet to have their hooks.
    mains: RefCell<Vec<Key>>,
    branches: RefCell<Vec<Branch>>,
    others: RefCell<Vec<Key>>,
    /// The elements that stay here, whose homes only a user's map knows.
    unannounced: RefCell<Vec<Record>>,
    /// The old PEs whose files have elements that have been tried out, and not restored.
    unplaced: RefCell<BTreeSet<u32>>,
    callbacks: Cell<Option<Callbacks>>,
    /// The wave that is answered once so many consignments have been received.
    unanswered: Cell<Option<WaveId>>,
    unreceived: Cell<usize>,
}

/// Whether a user's map says where a chare's home is.
fn is_mapped(pe: &Pe, key: Key) -> bool {
    !key.collection.is_singletons()
        && pe.directory.collection(key.collection).charter().map.is_some()
}

fn home_of(pe: &Pe, plan: &Plan, key: Key, chare: usize) -> Result<PeId> {
    home(pe, key).or_else(|cause| {
        let info = plan.portable(pe, chare)?.info;
        Err(format!("{}{} has no place: {cause}", info.chare, (info.index)(key.index)))
    })
}

/// Does a part of the restart, or ends the job.
pub(super) fn attempt(pe: &Pe, work: impl FnOnce(&Restarting) -> Result) {
    if let Err(cause) = Services::with(|services| work(&services.restarting)) {
        pe.scheduler.process().end(Ending::failure(format!("cannot restart: {cause}")));
    }
}

impl Restarting {
    pub(crate) fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, ..Self::default() }
    }

    /// Begins the restart on PE 0, if there is to be one.
    pub(crate) fn start(&self, pe: &Pe, args: &Args) -> Origin {
        let Some(folder) = &self.folder else { return Origin::Constructors };
        attempt(pe, |it| it.restore_main(pe, folder, args.clone()));
        Origin::Checkpoint
    }

    fn restore_main(&self, pe: &Pe, folder: &Path, args: Args) -> Result {
        let folder = std::path::absolute(folder).map_err(about(folder))?;
        let path = manifest_path(&folder);
        let file = std::fs::read(&path).map_err(about(&path))?;
        let (manifest, version) = Manifest::decode(&file).map_err(about(&path))?;
        manifest.check_byte_order().map_err(about(&path))?;
        let Manifest { contents, callbacks, readonlies, .. } = manifest;
        let brief = Brief { folder: folder.into(), version, contents, args };
        let plan = self.make_plan(pe, brief.clone()).map_err(about(&path))?;
        (0..).zip(&plan.contents.parts).try_for_each(|(pe, part)| part.check(&plan.path(pe)))?;

        plan.restore_readonlies(pe, &readonlies).map_err(about(&path))?;
        self.callbacks.set(Some(plan.value(&callbacks).map_err(about(&path))?));
        let is_main = |record: &Record| Ok(plan.portable(pe, record.chare)?.kind == Kind::Main);
        plan.open(0)?.read(is_main, |packed| {
            let key = packed.record.key;
            plan.restore(pe, key, &packed).map(|_| self.mains.borrow_mut().push(key))
        })?;
        pe.outbox.creation(pe, |_, _| {});
        pe.scheduler.enqueue(Pe::task(|pe| wave::start(pe, Stage::Branches(Box::new(brief)))));
        Ok(())
    }

    /// Also pauses the PE, so that no timer fires before the job goes on.
    fn make_plan(&self, pe: &Pe, brief: Brief) -> Result<Rc<Plan>> {
        pe.pause.begin();
        Plan::new(pe, brief).map(Rc::new).inspect(|plan| _ = self.plan.replace(Some(plan.clone())))
    }

    fn plan(&self) -> Rc<Plan> {
        self.plan.borrow().clone().expect("the first wave has brought it")
    }

    fn send_branches(&self, pe: &Pe, brief: Brief) -> Result {
        let plan = if pe.scheduler.id() == crate::provider::ROOT_PE {
            self.plan()
        } else {
            self.make_plan(pe, brief)?
        };
        let mut outgoing = Outgoing::new(pe, Sort::Branches);
        let kind = |record: &Record| plan.portable(pe, record.chare).map(|it| it.kind);
        for from in plan.parts(pe) {
            let is_branch =
                |record: &Record| Ok(matches!(kind(record)?, Kind::Group | Kind::NodeGroup));
            plan.open(from)?.read(is_branch, |packed| {
                let heirs = plan.heirs(pe, kind(&packed.record)?, packed.record.key);
                heirs.for_each(|heir| outgoing.add(heir, packed.clone()));
                Ok(())
            })?;
        }
        self.unreceived.set(outgoing.finish());
        plan.restore_unowned(pe)
    }

    fn read_others(&self, pe: &Pe) -> Result {
        let (plan, mut outgoing) = (self.plan(), Outgoing::new(pe, Sort::Elements));
        let mut packed_branches = self.packed_branches.take();
        for saved in &plan.contents.collections {
            let Some(mut branches) = packed_branches.remove(&saved.id) else { continue };
            branches.sort_by_key(|it| it.record.key.index);
            let branch = plan.read_branch(pe, saved, &branches)?;
            self.branches.borrow_mut().push(branch);
        }
        let is_other = |record: &Record| {
            Ok(matches!(plan.portable(pe, record.chare)?.kind, Kind::Array | Kind::Singleton))
        };
        for from in plan.parts(pe) {
            plan.open(from)?.read(is_other, |packed| {
                if !is_mapped(pe, packed.record.key) {
                    self.place(pe, &plan, packed, &mut outgoing)
                } else if plan.has_same_pes() {
                    self.unannounced.borrow_mut().push(packed.record);
                    self.restore(pe, &plan, &packed)
                } else {
                    self.unplaced.borrow_mut().insert(from);
                    plan.try_out(pe, &packed)
                }
            })?;
        }
        self.unreceived.set(outgoing.finish());
        Ok(())
    }

    /// Restores an element or a singleton here, or sends it to its home.
    fn place(
        &self,
        pe: &Pe,
        plan: &Plan,
        packed: Packed<'_>,
        outgoing: &mut Outgoing<'_>,
    ) -> Result {
        let (Record { key, chare, .. }, me) = (packed.record, pe.scheduler.id());
        let home = home_of(pe, plan, key, chare).map_err(about(&plan.path(packed.from)))?;
        if home != me && !key.collection.is_singletons() && !plan.has_same_pes() {
            outgoing.add(home, packed);
            return Ok(());
        }
        if home != me {
            outgoing.tell(home, key);
        }
        self.restore(pe, plan, &packed)
    }

    fn restore(&self, pe: &Pe, plan: &Plan, packed: &Packed<'_>) -> Result {
        let key = packed.record.key;
        plan.restore(pe, key, packed).map(|_| self.others.borrow_mut().push(key))
    }

    fn run_main_hooks(&self, pe: &Pe) -> Result {
        let (plan, mains) = (self.plan(), self.mains.take());
        let hooks = || departure::run_hooks(pe, &mains, Hook::Restarted(&plan.restart));
        MainOutcome::of(pe, hooks).map(|outcome| wave::start(pe, Stage::Readonlies(outcome)))
    }

    fn start_branches(&self, pe: &Pe) -> Result {
        let (plan, mut outgoing) = (self.plan(), Outgoing::new(pe, Sort::Elements));
        self.branches.take().into_iter().try_for_each(|branch| plan.start_branch(pe, branch))?;
        for Record { key, chare, .. } in self.unannounced.take() {
            let home = home_of(pe, &plan, key, chare)?;
            if home != pe.scheduler.id() {
                outgoing.tell(home, key);
            }
        }
        let is_unplaced = |record: &Record| {
            Ok(plan.portable(pe, record.chare)?.kind == Kind::Array && is_mapped(pe, record.key))
        };
        for from in self.unplaced.take() {
            plan.open(from)?.read(is_unplaced, |it| self.place(pe, &plan, it, &mut outgoing))?;
        }
        self.unreceived.set(outgoing.finish());
        Ok(())
    }

    fn go_on(&self, pe: &Pe) -> Result {
        let plan = self.plan.take().expect("the first wave has brought it");
        pe.directory.creations.advance(pe);
        for saved in &plan.contents.collections {
            let collection = pe.directory.collection(saved.id);
            let is_neighbour = plan.declared(pe, saved.chare)?.kind == Kind::NodeGroup
                && pe.scheduler.id() != pe.scheduler.process().first_pe();
            match saved.is_done_inserting {
                _ if is_neighbour => {}
                true => reduction::allow(pe, &collection),
                false => reduction::advance(pe, &collection),
            }
        }
        pe.alarms.change_callbacks(|callback| plan.redirect(callback));
        departure::run_hooks(pe, &self.others.take(), Hook::Restarted(&plan.restart));
        pe.pause.end(pe);
        Ok(())
    }

    pub(super) fn receive(&self, pe: &Pe, sort: Sort, packed: Packed<'_>) -> Result {
        if let Sort::Elements = sort {
            return self.restore(pe, &self.plan(), &packed);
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

    pub(super) fn on_received(&self, pe: &Pe) {
        self.unreceived.update(|count| count - 1);
        self.answer_if_received(pe);
    }

    fn answer_if_received(&self, pe: &Pe) {
        if let Some(wave) = self.unanswered.get().filter(|_| self.unreceived.get() == 0) {
            self.unanswered.set(None);
            wave::answer::<Stage>(pe, wave, ());
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
enum Stage {
    Branches(Box<Brief>),
    Others,
    Readonlies(MainOutcome),
    BranchHooks,
    Hooks,
}

impl Question for Stage {
    type Answer = ();
    const IS_WORK: bool = true;

    fn ask(self, pe: &Pe, wave: WaveId) {
        let work = move |pe: &Pe, it: &Restarting| {
            match self {
                Self::Branches(brief) => it.send_branches(pe, *brief),
                Self::Others => it.read_others(pe),
                Self::Readonlies(outcome) => outcome.adopt(pe),
                Self::BranchHooks => it.start_branches(pe),
                Self::Hooks => it.go_on(pe),
            }?;
            it.unanswered.set(Some(wave));
            it.answer_if_received(pe);
            Ok(())
        };
        // Not at once, so that the question goes on to the other PEs first.
        pe.scheduler.postpone(Pe::task(move |pe| attempt(pe, |it| work(pe, it))));
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, pe: &Pe, (): ()) {
        match self {
            Self::Branches(_) => wave::start(pe, Self::Others),
            Self::Others => attempt(pe, |it| it.run_main_hooks(pe)),
            Self::Readonlies(_) => wave::start(pe, Self::BranchHooks),
            Self::BranchHooks => wave::start(pe, Self::Hooks),
            Self::Hooks => Services::with(|services| {
                let (callback, subscribers) =
                    services.restarting.callbacks.take().expect("PE 0 has read them");
                services.balancing.start_period(pe);
                subscribers.into_iter().for_each(|it| quiescence::subscribe(pe, it));
                callback.send(Checkpointed::Restarted);
            }),
        }
    }
}
