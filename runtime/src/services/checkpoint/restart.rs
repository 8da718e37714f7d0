//! Restarting from a checkpoint.
//!
//! PE 0 restores the readonlies and the main chares, in place of their constructors. The restart
//! counts as the job's first creation, so no PE delivers a message before the last of three waves:
//!
//! 1. Each PE reads the branches in its share of the files, and sends them to their heirs.
//! 2. It restores its branches, which include the maps. Then it reads the other chares. On as many PEs
//!    as before they stay, and otherwise each element goes to its home.
//! 3. Those have their hooks, and the job goes on.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::consignment::{Consignment, Outgoing, Received, Sort};
use super::folder::manifest_path;
use super::manifest::Manifest;
use super::part::Record;
use super::plan::{Brief, Packed, Plan};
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
    branches: RefCell<BTreeMap<CollectionId, Vec<Packed>>>,
    /// The chares that have yet to have their hook.
    restored: RefCell<Vec<Key>>,
    timers: RefCell<Vec<(Duration, Callback<()>)>>,
    callbacks: Cell<Option<Callbacks>>,
    /// The wave that is answered once so many consignments have been received.
    unanswered: Cell<Option<WaveId>>,
    unreceived: Cell<usize>,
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
        let Manifest { contents, callbacks, readonlies } =
            Manifest::decode(&file).map_err(about(&path))?;
        let brief = Brief { folder: folder.into(), contents, args };
        let plan = Rc::new(Plan::new(pe, brief.clone()).map_err(about(&path))?);
        self.plan.replace(Some(plan.clone()));
        (0..).zip(&plan.contents.parts).try_for_each(|(pe, part)| part.check(&plan.path(pe)))?;

        for (place, bytes) in plan.readonlies.iter().zip(readonlies) {
            if let Some((place, bytes)) = place.zip(bytes) {
                let load =
                    || pe.program.readonlies.load(&pe.program.registry.readonlies[place], &bytes);
                plan.reading(load).map_err(about(&path))?;
            }
        }
        self.callbacks.set(Some(plan.value(&callbacks).map_err(about(&path))?));
        let mut mains = Vec::new();
        let is_main = |record: &Record| Ok(plan.portable(pe, record.chare)?.kind == Kind::Main);
        plan.contents.parts[0].read(
            &plan.path(0),
            is_main,
            |Record { chare, key, .. }, bytes| {
                plan.restore(pe, chare, key, &bytes).map(|_| mains.push(key))
            },
        )?;
        pe.outbox.creation(pe, |_, _| {});
        departure::run_hooks(pe, &mains, Hook::Restarted(&plan.restart));
        pe.scheduler.enqueue(Pe::task(|pe| wave::start(pe, Stage::Branches(Box::new(brief)))));
        Ok(())
    }

    fn plan(&self) -> Rc<Plan> {
        self.plan.borrow().clone().expect("the first wave has brought it")
    }

    fn send_branches(&self, pe: &Pe, brief: Brief) -> Result {
        if pe.scheduler.id() != PeId::ROOT {
            self.plan.replace(Some(Rc::new(Plan::new(pe, brief)?)));
        }
        let (plan, mut outgoing) = (self.plan(), Outgoing::new(pe, Sort::Branches));
        let kind = |record: &Record| plan.portable(pe, record.chare).map(|it| it.kind);
        for (from, part) in plan.parts(pe) {
            let is_branch =
                |record: &Record| Ok(matches!(kind(record)?, Kind::Group | Kind::NodeGroup));
            let timers = part.read(&plan.path(from), is_branch, |record, bytes| {
                for heir in plan.heirs(pe, kind(&record)?, record.key) {
                    outgoing.add(heir, Packed { record, from, bytes: bytes.clone() });
                }
                Ok(())
            })?;
            let timers: Vec<(Duration, Callback<()>)> =
                plan.value(&timers).map_err(about(&plan.path(from)))?;
            self.timers.borrow_mut().extend(timers);
        }
        self.unreceived.set(outgoing.finish());
        Ok(())
    }

    fn restore_others(&self, pe: &Pe) -> Result {
        let (plan, mut outgoing, me) =
            (self.plan(), Outgoing::new(pe, Sort::Elements), pe.scheduler.id());
        let mut branches = self.branches.take();
        for saved in &plan.contents.collections {
            let Some(mut branches) = branches.remove(&saved.id) else { continue };
            branches.sort_by_key(|it| it.record.key.index);
            plan.restore_branch(pe, saved, &branches)?;
        }
        let portable = |record: &Record| plan.portable(pe, record.chare);
        for (from, part) in plan.parts(pe) {
            let is_other = |record: &Record| {
                Ok(matches!(portable(record)?.kind, Kind::Array | Kind::Singleton))
            };
            part.read(&plan.path(from), is_other, |record @ Record { key, chare, .. }, bytes| {
                let portable = portable(&record)?;
                let name =
                    || format!("{}{}", portable.info.chare, (portable.info.index)(key.index));
                let home =
                    home(pe, key).map_err(|cause| format!("{} has no place: {cause}", name()))?;
                if home != me && portable.kind == Kind::Array && !plan.has_same_pes() {
                    outgoing.add(home, Packed { record, from, bytes });
                    return Ok(());
                }
                if home != me {
                    outgoing.tell(home, key);
                }
                plan.restore(pe, chare, key, &bytes).map(|_| self.restored.borrow_mut().push(key))
            })?;
        }
        self.unreceived.set(outgoing.finish());
        Ok(())
    }

    fn go_on(&self, pe: &Pe) -> Result {
        let plan = self.plan.take().expect("the first wave has brought it");
        pe.directory.creations.advance(pe);
        for saved in &plan.contents.collections {
            let collection = pe.directory.collection(saved.id);
            let is_neighbour = plan.portable(pe, saved.chare)?.kind == Kind::NodeGroup
                && pe.scheduler.id() != pe.scheduler.process().first_pe();
            match saved.is_done_inserting {
                _ if is_neighbour => {}
                true => reduction::allow(pe, &collection),
                false => reduction::advance(pe, &collection),
            }
        }
        for (delay, callback) in self.timers.take() {
            // A branch that has been absorbed has no home.
            if callback.chare().is_none_or(|key| home(pe, key).is_ok()) {
                pe.alarms.set(pe, delay, callback);
            }
        }
        departure::run_hooks(pe, &self.restored.take(), Hook::Restarted(&plan.restart));
        Ok(())
    }

    pub(super) fn receive(
        &self,
        pe: &Pe,
        sort: Sort,
        record: Record,
        from: u32,
        bytes: &[u8],
    ) -> Result {
        let Record { chare, key, .. } = record;
        if let Sort::Branches = sort {
            let packed = Packed { record, from, bytes: bytes.into() };
            self.branches.borrow_mut().entry(key.collection).or_default().push(packed);
            return Ok(());
        }
        let plan = self.plan();
        plan.restore(pe, chare, key, bytes).map_err(about(&plan.path(from)))?;
        self.restored.borrow_mut().push(key);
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
    Hooks,
}

impl Question for Stage {
    type Answer = ();
    const IS_WORK: bool = true;

    fn ask(self, pe: &Pe, wave: WaveId) {
        let work = move |pe: &Pe, it: &Restarting| {
            match self {
                Self::Branches(brief) => it.send_branches(pe, *brief),
                Self::Others => it.restore_others(pe),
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
            Self::Others => wave::start(pe, Self::Hooks),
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
