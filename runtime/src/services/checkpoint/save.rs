//! Taking a checkpoint. At a quiescence, PE 0 sends three waves:
//!
//! 1. Each PE pauses. If a timer or another thread has woken one since the census, it is tried again at
//!    the next quiescence.
//! 2. Each PE writes its part. Then PE 0 writes the manifest.
//! 3. They go on.
//!
//! A job that ends before this is done fails. The PE that has asked answers for that until the first wave
//! shows that PE 0 has the request, and PE 0 does from when it has it.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::failures::Failures;
use super::folder::{Attempt, part_path};
use super::manifest::{ByteOrder, Contents, Manifest, Serials};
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
    registry.letter::<Refusal>();
    registry.letter::<Wave<Hold>>();
    registry.letter::<Wave<Save>>();
    registry.letter::<Wave<Release>>();
}

/// One PE's state.
#[derive(Default)]
pub(crate) struct Saving {
    /// The folders of this PE's requests that may still be on their way to PE 0.
    unconfirmed: RefCell<Vec<OsString>>,
    /// On PE 0, the request that is under way.
    request: RefCell<Option<Request>>,
    /// That request's checkpoint is on disk, though its callback has yet to be sent.
    is_written: Cell<bool>,
    attempt: RefCell<Option<Attempt>>,
}

impl Saving {
    /// Makes a failure of a job that is exiting with a checkpoint not yet taken.
    pub(crate) fn on_end(&self, pe: &Pe) {
        let pending = self.request.take().filter(|_| !self.is_written.get()).map(|it| it.folder);
        let Some(folder) = pending.or(self.unconfirmed.take().pop()) else { return };
        let report = format!(
            "no checkpoint was written in {}: the job exited first; a checkpoint is taken at the next \
             quiescence, so stop computing until its callback comes",
            folder.display()
        );
        match pe.scheduler.process().ending() {
            Some(Ending::Exit(0) | Ending::Undelivered(_)) => {
                pe.scheduler.process().end(Ending::failure(report))
            }
            Some(Ending::Exit(_)) => warn(&report),
            _ => {}
        }
    }
}

fn with<R>(work: impl FnOnce(&Saving) -> R) -> R {
    Services::with(|services| work(&services.saving))
}

fn warn(report: &str) {
    _ = std::io::stderr().write_all(format!("charmeuse: warning: {report}\n").as_bytes());
}

/// Asks for a checkpoint, from any PE.
pub(super) fn request(pe: &Pe, folder: &Path, callback: Callback<Checkpointed>) {
    with(|it| it.unconfirmed.borrow_mut().push(folder.into()));
    Request { folder: folder.into(), callback, from: pe.scheduler.id() }
        .send(pe, crate::provider::ROOT_PE);
}

#[derive(Clone, Serialize, Deserialize)]
struct Request {
    folder: OsString,
    callback: Callback<Checkpointed>,
    from: PeId,
}

impl Request {
    fn current() -> Self {
        with(|it| it.request.borrow().clone()).expect("a checkpoint is under way")
    }

    fn answer(self, pe: &Pe, outcome: Result) {
        let Err(cause) = outcome else { return self.callback.send(Checkpointed::Written) };
        let report = format!("no checkpoint was written in {}: {cause}", self.folder.display());
        if self.callback.drops_value() {
            return pe.scheduler.process().end(Ending::failure(report));
        }
        warn(&report);
        self.callback.send(Checkpointed::Failed(cause));
    }
}

impl Letter for Request {
    fn open(self, pe: &Pe) {
        if with(|it| it.request.borrow().is_some()) {
            let from = self.from;
            return Refusal(self).send(pe, from);
        }
        with(|it| (it.request.replace(Some(self)), it.is_written.set(false)));
        await_quiescence(pe);
    }

    encoded_by_serde!();
}

/// Returns a request that has come while another is under way.
#[derive(Serialize, Deserialize)]
struct Refusal(Request);

impl Letter for Refusal {
    fn open(self, pe: &Pe) {
        with(|it| {
            let folders = &mut *it.unconfirmed.borrow_mut();
            folders.iter().rposition(|it| *it == self.0.folder).map(|place| folders.remove(place))
        });
        self.0.answer(pe, Err("another has been asked for, and is not done".into()));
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
            let has_rested = pe.scheduler.has_rested();
            if has_rested {
                with(|it| it.unconfirmed.take());
            }
            wave::answer::<Self>(pe, wave, has_rested);
        }));
    }

    fn merge(all: &mut bool, more: bool) {
        *all &= more;
    }

    fn conclude(self, pe: &Pe, have_rested: bool) {
        match have_rested.then(Save::prepare) {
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
    fn prepare() -> Result<Self> {
        let attempt = Attempt::begin(Path::new(&Request::current().folder))?;
        let save = Self { folder: attempt.folder.clone().into(), generation: attempt.generation };
        with(|it| it.attempt.replace(Some(attempt)));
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
        let attempt = with(|it| it.attempt.take()).expect("it has been prepared");
        answers.sort_by_key(|(id, ..)| *id);
        let (mut parts, mut serials, mut failures) =
            (Vec::new(), Serials::default(), Failures::default());
        for (_, more, part) in answers {
            serials = serials.max(more);
            parts.extend(part.map_err(|more| failures.extend(more)));
        }
        let readonlies = snapshot::readonlies(pe, &mut failures);
        let (name, callbacks) = (
            "its own callback, or one that waits for quiescence,",
            (Request::current().callback, &*pe.watch.callbacks.borrow()),
        );
        let callbacks = snapshot::document(name, &callbacks, &mut failures);
        let Some(callbacks) = callbacks.filter(|_| failures.is_empty()) else {
            return Err(attempt.explain(failures.into_text()));
        };
        let contents = Contents {
            generation: self.generation,
            processes: pe.topology().processes,
            parts,
            names: Names::of(&pe.program.registry),
            serials,
            collections: snapshot::collections(pe),
        };
        let manifest = Manifest { byte_order: ByteOrder::NATIVE, contents, callbacks, readonlies };
        attempt.commit(&manifest).map(|()| with(|it| it.is_written.set(true)))
    }
}

impl Question for Save {
    type Answer = Vec<(PeId, Serials, std::result::Result<Part, Failures>)>;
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
        pe.scheduler.enqueue(Pe::task(move |pe| {
            with(|it| it.request.take()).expect("a checkpoint is under way").answer(pe, outcome);
        }));
    }
}
