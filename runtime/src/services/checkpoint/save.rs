//! Taking a checkpoint. At a quiescence, PE 0 sends three waves:
//!
//! 1. Each PE pauses. If a timer or another thread has woken one since the census, it is tried again at
//!    the next quiescence.
//! 2. Each PE writes its part. Then PE 0 writes the manifest.
//! 3. They go on.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::folder::{Attempt, part_path};
use super::manifest::{Contents, Manifest, Serials};
use super::names::Names;
use super::part::Part;
use super::{Checkpointed, Result, snapshot};
use crate::model::call::callback::Callback;
use crate::model::collective::wave::{self, Question, Wave, WaveId};
use crate::model::letter::registry::Registry;
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;
use crate::model::stall::quiescence;
use crate::provider::PeId;
use crate::provider::launch::Ending;
use crate::services::Services;

pub(super) fn register(registry: &mut Registry) {
    registry.letter::<Request>();
    registry.letter::<Wave<Hold>>();
    registry.letter::<Wave<Save>>();
    registry.letter::<Wave<Release>>();
}

/// PE 0's state.
#[derive(Default)]
pub(crate) struct Saving {
    request: RefCell<Option<Request>>,
    /// With the callbacks that a restart is to send.
    attempt: RefCell<Option<(Attempt, ByteBuf)>>,
}

fn with<R>(work: impl FnOnce(&Saving) -> R) -> R {
    Services::with(|services| work(&services.saving))
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) folder: OsString,
    pub(super) callback: Callback<Checkpointed>,
}

impl Request {
    fn current() -> Self {
        with(|it| it.request.borrow().clone()).expect("a checkpoint is under way")
    }

    fn answer(self, pe: &Pe, outcome: Result) {
        let Err(cause) = outcome else { return self.callback.send(Checkpointed::Written) };
        let report = format!("no checkpoint was written in {}: {cause}", self.folder.display());
        if self.callback.is_exit() {
            return pe.scheduler.process().end(Ending::failure(report));
        }
        _ = std::io::stderr().write_all(format!("charmeuse: warning: {report}\n").as_bytes());
        self.callback.send(Checkpointed::Failed(cause));
    }
}

impl Letter for Request {
    fn open(self, pe: &Pe) {
        if with(|it| it.request.borrow().is_some()) {
            return self.answer(pe, Err("another has been asked for, and is not done".into()));
        }
        with(|it| it.request.replace(Some(self)));
        await_quiescence(pe);
    }

    encoded_by_serde!();
}

fn await_quiescence(pe: &Pe) {
    quiescence::use_next(pe, |pe| wave::start(pe, Hold));
}

#[derive(Clone, Serialize, Deserialize)]
struct Hold;

impl Question for Hold {
    /// Whether all are as the census found them.
    type Answer = bool;
    const IS_WORK: bool = false;

    fn ask(self, pe: &Pe, wave: WaveId) {
        pe.pause.begin();
        // From a chore, so that all has run that was admitted before.
        pe.scheduler.when_idle(Pe::task(move |pe| {
            wave::answer::<Self>(pe, wave, pe.scheduler.has_rested())
        }));
    }

    fn merge(all: &mut bool, more: bool) {
        *all &= more;
    }

    fn conclude(self, pe: &Pe, have_rested: bool) {
        match have_rested.then(|| Save::prepare(pe)) {
            Some(Ok(save)) => wave::start(pe, save),
            refusal => wave::start(pe, Release(refusal.map(|it| it.map(drop)))),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Save {
    folder: OsString,
    generation: u64,
}

impl Save {
    fn prepare(pe: &Pe) -> Result<Self> {
        let Request { folder, callback } = Request::current();
        let callbacks = (callback, &*pe.watch.callbacks.borrow());
        let callbacks =
            snapshot::bytes_of("its own callback, or one that waits for quiescence,", &callbacks)?;
        let attempt = Attempt::begin(Path::new(&folder))?;
        let save = Self { folder: attempt.folder.clone().into(), generation: attempt.generation };
        with(|it| it.attempt.replace(Some((attempt, callbacks))));
        Ok(save)
    }

    /// From a chore, so that the question has gone on to the other PEs.
    fn write_when_settled(self, pe: &Pe, wave: WaveId) {
        pe.scheduler.when_idle(Pe::task(move |pe| {
            if !pe.matcher.transfers.are_settled() {
                return self.write_when_settled(pe, wave);
            }
            let id = pe.scheduler.id();
            let part =
                snapshot::write(pe, part_path(Path::new(&self.folder), self.generation, id.0));
            wave::answer::<Self>(pe, wave, vec![(id, Serials::of(pe), part)]);
        }));
    }

    fn commit(self, pe: &Pe, mut answers: <Self as Question>::Answer) -> Result {
        let (attempt, callbacks) = with(|it| it.attempt.take()).expect("it has been prepared");
        answers.sort_by_key(|(id, ..)| *id);
        let contents = Contents {
            generation: self.generation,
            processes: pe.topology().processes,
            serials: answers
                .iter()
                .fold(Serials::default(), |all, (_, serials, _)| all.max(*serials)),
            parts: answers.into_iter().map(|(.., part)| part).collect::<Result<_>>()?,
            names: Names::of(&pe.program.registry),
            collections: snapshot::collections(pe)?,
        };
        attempt.commit(&Manifest { contents, callbacks, readonlies: snapshot::readonlies(pe)? })
    }
}

impl Question for Save {
    type Answer = Vec<(PeId, Serials, Result<Part>)>;
    const IS_WORK: bool = false;

    fn ask(self, pe: &Pe, wave: WaveId) {
        pe.parked.visit(|_, message| pe.matcher.transfers.stage_offers(message));
        self.write_when_settled(pe, wave);
    }

    fn merge(all: &mut Self::Answer, more: Self::Answer) {
        all.extend(more);
    }

    fn conclude(self, pe: &Pe, all: Self::Answer) {
        wave::start(pe, Release(Some(self.commit(pe, all))));
    }
}

/// With the outcome, unless it is to be tried again.
#[derive(Clone, Serialize, Deserialize)]
struct Release(Option<Result>);

impl Question for Release {
    type Answer = ();
    const IS_WORK: bool = false;

    fn ask(self, pe: &Pe, wave: WaveId) {
        pe.pause.end(pe);
        wave::answer::<Self>(pe, wave, ());
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, pe: &Pe, (): ()) {
        quiescence::go_on(pe);
        let Some(outcome) = self.0 else { return await_quiescence(pe) };
        let request = with(|it| it.request.take()).expect("a checkpoint is under way");
        pe.scheduler.enqueue(Pe::task(move |pe| request.answer(pe, outcome)));
    }
}
