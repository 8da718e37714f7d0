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

use charmeuse_net::PeId;
use charmeuse_net::launch::Ending;
use serde::{Deserialize, Serialize};

use super::failures::Failures;
use super::folder::{Attempt, part_path};
use super::manifest::{ByteOrder, Contents, Manifest, SerialCounters, Serials};
use super::names::Names;
use super::part::Part;
use super::snapshot::Snapshot;
use super::{Checkpointed, Result, snapshot};
use crate::chare::entry::parking::Parking;
use crate::chare::object::external::ExternalWork;
use crate::chare::ordering::tree_query::{Query, QueryId, QueryMessage, TreeQueries};
use crate::chare::waiting::callback::Callback;
use crate::chare::waiting::quiescence::QuiescenceWaiters;
use crate::matching::PendingMessages;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::world::MAIN_PE;

pub(super) fn register(handlers: &mut Handlers) {
    handlers.add::<Request>();
    handlers.add::<Refusal>();
    handlers.add::<QueryMessage<Hold>>();
    handlers.add::<QueryMessage<Save>>();
    handlers.add::<QueryMessage<Release>>();
}

part! {
/// The part of a PE that asks for checkpoints, and takes its part in them.
pub(crate) struct Saving {
uses(scheduler: Scheduler, messenger: Messenger, pending: PendingMessages, external: ExternalWork, queries: TreeQueries, parking: Parking,
quiescence: QuiescenceWaiters, serials: SerialCounters, snapshot: Snapshot);
    /// The folders of this PE's requests that may still be on their way to PE 0.
    unconfirmed: RefCell<Vec<OsString>>,
    /// On PE 0, the request that is under way.
    request: RefCell<Option<Request>>,
    /// That request's checkpoint is on disk, though its callback has yet to be sent.
    is_written: Cell<bool>,
    attempt: RefCell<Option<Attempt>>,
}
}

impl Saving {
    /// Asks for a checkpoint, from any PE.
    pub(super) fn request(&self, folder: &Path, callback: Callback<Checkpointed>) {
        self.unconfirmed.borrow_mut().push(folder.into());
        self.messenger
            .send(MAIN_PE, Request { folder: folder.into(), callback, from: self.scheduler.me() });
    }

    /// Makes a failure of a job that is exiting with a checkpoint not yet taken.
    pub(crate) fn on_end(&self) {
        let pending = self.request.take().filter(|_| !self.is_written.get()).map(|it| it.folder);
        let Some(folder) = pending.or(self.unconfirmed.take().pop()) else { return };
        let report = format!(
            "no checkpoint was written in {}: the job exited first; a checkpoint is taken at the next \
             quiescence, so stop computing until its callback comes",
            folder.display()
        );
        match self.scheduler.process().ending() {
            Some(Ending::Exit(0) | Ending::Undelivered(_)) => {
                self.scheduler.process().end(Ending::failure(report))
            }
            Some(Ending::Exit(_)) => warn(&report),
            _ => {}
        }
    }
}

fn warn(report: &str) {
    _ = std::io::stderr().write_all(format!("charmeuse: warning: {report}\n").as_bytes());
}

#[derive(Clone, Serialize, Deserialize)]
struct Request {
    folder: OsString,
    callback: Callback<Checkpointed>,
    from: PeId,
}

impl Request {
    fn current(saving: &Saving) -> Self {
        saving.request.borrow().clone().expect("a checkpoint is under way")
    }

    fn answer(self, saving: &Saving, outcome: Result) {
        let Err(cause) = outcome else { return self.callback.send(Checkpointed::Written) };
        let report = format!("no checkpoint was written in {}: {cause}", self.folder.display());
        if self.callback.drops_value() {
            return saving.scheduler.process().end(Ending::failure(report));
        }
        warn(&report);
        self.callback.send(Checkpointed::Failed(cause));
    }
}

impl ActiveMessage for Request {
    type Handler = Saving;

    fn handle(self, saving: &Saving) {
        if saving.request.borrow().is_some() {
            let from = self.from;
            return saving.messenger.send(from, Refusal(self));
        }
        saving.request.replace(Some(self));
        saving.is_written.set(false);
        await_quiescence(saving);
    }

    encoded_by_serde!();
}

/// Returns a request that has come while another is under way.
#[derive(Serialize, Deserialize)]
struct Refusal(Request);

impl ActiveMessage for Refusal {
    type Handler = Saving;

    fn handle(self, saving: &Saving) {
        let mut folders = saving.unconfirmed.borrow_mut();
        folders.iter().rposition(|it| *it == self.0.folder).map(|place| folders.remove(place));
        drop(folders);
        self.0.answer(saving, Err("another has been asked for, and is not done".into()));
    }

    encoded_by_serde!();
}

fn await_quiescence(saving: &Saving) {
    saving.quiescence.reserve_next(TreeQueries::task(|it| it.ask_all(Hold)));
}

#[derive(Clone, Serialize, Deserialize)]
struct Hold;

impl Query for Hold {
    type Handler = Saving;

    /// Whether all are as the census found them.
    type Answer = bool;
    const IS_WORK: bool = false;

    fn ask(self, saving: &Saving, wave: QueryId) {
        saving.external.pause();
        // From a chore, so that all has run that was admitted before.
        saving.scheduler.when_idle(Saving::task(move |saving| {
            let has_rested = saving.scheduler.has_rested();
            if has_rested {
                saving.unconfirmed.take();
            }
            saving.queries.answer::<Self>(wave, has_rested);
        }));
    }

    fn merge(all: &mut bool, more: bool) {
        *all &= more;
    }

    fn conclude(self, saving: &Saving, have_rested: bool) {
        match have_rested.then(|| Save::prepare(saving)) {
            Some(Ok(save)) => saving.queries.ask_all(save),
            refusal => saving.queries.ask_all(Release(refusal.map(|it| it.map(drop)))),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Save {
    folder: OsString,
    generation: u64,
}

impl Save {
    fn prepare(saving: &Saving) -> Result<Self> {
        let attempt = Attempt::begin(Path::new(&Request::current(saving).folder))?;
        let save = Self { folder: attempt.folder.clone().into(), generation: attempt.generation };
        saving.attempt.replace(Some(attempt));
        Ok(save)
    }

    /// From a chore, so that the question has gone on to the other PEs.
    fn write_when_settled(self, saving: &Saving, wave: QueryId) {
        saving.scheduler.when_idle(Saving::task(move |saving| {
            if !saving.pending.are_settled() {
                return self.write_when_settled(saving, wave);
            }
            let id = saving.scheduler.me();
            let part =
                saving.snapshot.write(part_path(Path::new(&self.folder), self.generation, id.0));
            saving.queries.answer::<Self>(wave, vec![(id, saving.serials.get(), part)]);
        }));
    }

    fn commit(self, saving: &Saving, mut answers: <Self as Query>::Answer) -> Result {
        let attempt = saving.attempt.take().expect("it has been prepared");
        answers.sort_by_key(|(id, ..)| *id);
        let (mut parts, mut serials, mut failures) =
            (Vec::new(), Serials::default(), Failures::default());
        for (_, more, part) in answers {
            serials = serials.max(more);
            parts.extend(part.map_err(|more| failures.extend(more)));
        }
        let readonlies = saving.snapshot.readonlies(&mut failures);
        let (name, callbacks) = (
            "its own callback, or one that waits for quiescence,",
            (Request::current(saving).callback, &*saving.quiescence.callbacks.borrow()),
        );
        let callbacks = snapshot::document(name, &callbacks, &mut failures);
        let Some(callbacks) = callbacks.filter(|_| failures.is_empty()) else {
            return Err(attempt.explain(failures.into_text()));
        };
        let contents = Contents {
            generation: self.generation,
            processes: saving.scheduler.world.process_count(),
            parts,
            names: Names::of(&saving.snapshot.registry),
            serials,
            collections: saving.snapshot.collections(),
        };
        let manifest = Manifest { byte_order: ByteOrder::NATIVE, contents, callbacks, readonlies };
        attempt.commit(&manifest).map(|()| saving.is_written.set(true))
    }
}

impl Query for Save {
    type Handler = Saving;

    type Answer = Vec<(PeId, Serials, std::result::Result<Part, Failures>)>;
    const IS_WORK: bool = false;

    fn ask(self, saving: &Saving, wave: QueryId) {
        saving.parking.visit(|_, message| saving.pending.stage_offers(message));
        self.write_when_settled(saving, wave);
    }

    fn merge(all: &mut Self::Answer, more: Self::Answer) {
        all.extend(more);
    }

    fn conclude(self, saving: &Saving, all: Self::Answer) {
        saving.queries.ask_all(Release(Some(self.commit(saving, all))));
    }
}

/// With the outcome, unless it is to be tried again.
#[derive(Clone, Serialize, Deserialize)]
struct Release(Option<Result>);

impl Query for Release {
    type Handler = Saving;

    type Answer = ();
    const IS_WORK: bool = false;

    fn ask(self, saving: &Saving, wave: QueryId) {
        saving.external.resume();
        saving.queries.answer::<Self>(wave, ());
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, saving: &Saving, (): ()) {
        saving.quiescence.resume();
        let Some(outcome) = self.0 else { return await_quiescence(saving) };
        saving.scheduler.enqueue(Saving::task(move |saving| {
            saving.request.take().expect("a checkpoint is under way").answer(saving, outcome);
        }));
    }
}
