//! [`Saving`]: the protocol of taking a checkpoint. The main PE runs it at a quiescence.
//!
//! ```text
//! any PE --Request--> main PE             which answers `Refused` while it has another
//! main PE <--PauseAll--> every PE         if one has woken since the detection round, the next quiescence is tried
//! main PE <--RemoveFiles--> every process if killed jobs have left any
//! main PE <--WriteFiles--> every PE       and then the main PE writes the manifest
//! main PE <--RemoveFiles--> every process the checkpoint before, or after a failure the new files
//! main PE <--ResumeAll--> every PE        and then the callback is sent
//! ```
//!
//! A job that ends before this is done fails. The requester checks that until `PauseAll` shows that the main PE has the
//! request, and the main PE does from when it has it.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::path::Path;

use charmeuse_net::PeId;
use charmeuse_net::launch::Ending;
use serde::{Deserialize, Serialize};

use super::Checkpointed;
use super::error::{Error, Result};
use super::failures::Failures;
use super::folder::{Attempt, Folder};
use super::obstacles::Moment;
use super::paths::FileKind;
use super::pe_image::{PeImage, PeImageWriter};
use super::removal::Removal;
use super::serials::{SerialCounters, Serials};
use super::settings::CheckpointSettings;
use super::snapshot::Snapshot;
use crate::chare::migration::migratable::Migratable;
use crate::chare::object::cx::Cx;
use crate::chare::object::external::ExternalWork;
use crate::chare::ordering::tree_query::{Query, QueryId, QueryMessage, TreeQueries};
use crate::chare::waiting::callback::Callback;
use crate::chare::waiting::quiescence::QuiescenceWaiters;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::world::{MAIN_PE, Reach, SpanningTree};

pub(super) fn register(handlers: &mut Handlers) {
    handlers.add::<RequestMessage>();
    handlers.add::<QueryMessage<PauseAll>>();
    handlers.add::<QueryMessage<RemoveFiles>>();
    handlers.add::<QueryMessage<WriteFiles>>();
    handlers.add::<QueryMessage<ResumeAll>>();
}

part! {
    /// The part of a PE that asks for checkpoints, and follows the protocol that takes them.
    pub(crate) struct Saving {
        uses(
            scheduler: Scheduler, messenger: Messenger,
            external: ExternalWork, queries: TreeQueries,
            quiescence: QuiescenceWaiters, serials: SerialCounters, snapshot: Snapshot,
        ) given(settings: CheckpointSettings);
        /// The folders of this PE's requests that may still be on their way to the main PE.
        unconfirmed: RefCell<Vec<OsString>>,
        /// On the main PE, the request that is under way.
        request: RefCell<Option<CheckpointRequest>>,
        /// That request's checkpoint is on disk, though its callback has yet to be sent.
        is_written: Cell<bool>,
        attempt: RefCell<Option<Attempt>>,

        /// What the main PE does when the removal that is under way has ended.
        after_removal: Cell<Option<AfterRemoval>>,
        /// The outcome of that request while the PEs resume. There is none if it is to be tried again.
        outcome: Cell<Option<Result>>,
    }
}

/// The step that follows a removal. Its folder stays locked until then.
enum AfterRemoval {
    Write(Folder),
    Resume(Attempt, Result),
}

impl Saving {
    fn current(&self) -> CheckpointRequest {
        self.request.borrow().clone().expect("a checkpoint is under way")
    }

    /// Whether the program waits for a checkpoint at a quiescence. Only the main PE knows.
    pub(super) fn is_requested(&self) -> bool {
        self.request.borrow().is_some()
    }

    fn await_quiescence(&self) {
        self.quiescence.reserve_next(TreeQueries::task(|it| it.ask_all(PauseAll)));
    }

    fn answer(&self, CheckpointRequest { folder, callback }: CheckpointRequest, outcome: Result) {
        let Err(cause) = outcome else { return callback.send(Checkpointed::Written) };
        self.report_failure(callback, Path::new(&folder), cause.to_string());
    }

    /// Tells the program that its checkpoint has failed, or ends the job if no code of its would hear.
    pub(super) fn report_failure(
        &self,
        callback: Callback<Checkpointed>,
        folder: &Path,
        cause: String,
    ) {
        let report = not_written(folder, &cause);
        if callback.drops_value() {
            return self.scheduler.process().end(Ending::failure(report));
        }
        warn(&report);
        callback.send(Checkpointed::Failed(cause));
    }

    /// Has the processes share out a removal, and then takes the next step.
    fn remove(&self, removal: Removal, next: AfterRemoval) {
        self.after_removal.set(Some(next));
        if removal.has_files() {
            let tree = SpanningTree::from_here(&self.scheduler.world, Reach::Processes);
            self.queries.ask(tree, RemoveFiles(removal));
        } else {
            RemoveFiles(removal).conclude(self, ());
        }
    }

    fn write_files(&self, folder: Folder) {
        match Attempt::begin(folder) {
            Ok(attempt) => {
                let (folder, generation) = (attempt.folder.path.clone().into(), attempt.generation);
                self.attempt.replace(Some(attempt));
                self.queries.ask_all(WriteFiles { folder, generation });
            }
            Err(cause) => self.resume_all(Some(Err(cause))),
        }
    }

    fn resume_all(&self, outcome: Option<Result>) {
        self.outcome.set(outcome);
        self.queries.ask_all(ResumeAll);
    }

    /// Turns the job's exit into a failure, if a checkpoint has been asked for and not taken.
    pub(crate) fn on_end(&self) {
        let pending = self.request.take().filter(|_| !self.is_written.get()).map(|it| it.folder);
        let Some(folder) = pending.or(self.unconfirmed.take().pop()) else { return };
        let advice = "a checkpoint is taken at the next quiescence, so stop computing until its callback comes";
        self.report_exit(Path::new(&folder), advice);
    }

    /// Reports that the job has ended before a checkpoint that the program has asked for was written.
    pub(super) fn report_exit(&self, folder: &Path, advice: &str) {
        let report = not_written(folder, format_args!("the job exited first; {advice}"));
        match self.scheduler.process().ending() {
            Some(Ending::Exit(0) | Ending::Undelivered(_)) => {
                self.scheduler.process().end(Ending::failure(report))
            }
            Some(Ending::Exit(_)) => warn(&report),
            _ => {}
        }
    }
}

/// The report of a checkpoint that has failed.
pub(super) fn not_written(folder: &Path, cause: impl Display) -> String {
    format!("no checkpoint was written in {}: {cause}", folder.display())
}

/// Prints a warning about saving the job.
pub(crate) fn warn(report: &str) {
    _ = std::io::stderr().write_all(format!("charmeuse: warning: {report}\n").as_bytes());
}

/// The arguments of [`Cx::checkpoint`].
#[derive(Clone, Serialize, Deserialize)]
struct CheckpointRequest {
    folder: OsString,
    callback: Callback<Checkpointed>,
}

/// A PE's request to the main PE, which gives it back if another is under way.
#[derive(Serialize, Deserialize)]
enum RequestMessage {
    Request(PeId, CheckpointRequest),
    Refused(CheckpointRequest),
}

impl ActiveMessage for RequestMessage {
    type Handler = Saving;

    fn handle(self, saving: &Saving) {
        match self {
            Self::Request(from, request) if saving.request.borrow().is_some() => {
                saving.messenger.send(from, Self::Refused(request))
            }
            Self::Request(_, request) => {
                saving.request.replace(Some(request));
                saving.is_written.set(false);
                saving.await_quiescence();
            }
            Self::Refused(request) => {
                let mut folders = saving.unconfirmed.borrow_mut();
                folders.iter().rposition(|it| *it == request.folder).map(|at| folders.remove(at));
                drop(folders);
                saving.answer(request, Err(Error::UnderWay));
            }
        }
    }

    encoded_by_serde!();
}

/// Has each PE hold back its timers and the work of other threads.
#[derive(Clone, Serialize, Deserialize)]
struct PauseAll;

impl Query for PauseAll {
    type Handler = Saving;

    /// Whether every PE has stayed idle since the detection round that found quiescence.
    type Answer = bool;
    const IS_WORK: bool = false;

    fn ask(self, saving: &Saving, query: QueryId) {
        saving.external.pause();
        // The answer comes from an idle task, so that all has run that was admitted before the pause.
        saving.scheduler.when_idle(Saving::task(move |saving| {
            let has_rested = saving.scheduler.has_rested();
            if has_rested {
                saving.unconfirmed.take();
            }
            saving.queries.answer::<Self>(query, has_rested);
        }));
    }

    fn merge(all: &mut bool, more: bool) {
        *all &= more;
    }

    fn conclude(self, saving: &Saving, have_rested: bool) {
        match have_rested
            .then(|| Folder::open(Path::new(&saving.current().folder), saving.settings.locking))
        {
            Some(Ok(folder)) => {
                saving.remove(folder.discard_leftovers(), AfterRemoval::Write(folder))
            }
            refusal => saving.resume_all(refusal.map(|it| it.map(drop))),
        }
    }
}

/// Has one PE of each process delete that process's share of some files.
#[derive(Clone, Serialize, Deserialize)]
struct RemoveFiles(Removal);

impl Query for RemoveFiles {
    type Handler = Saving;

    type Answer = ();
    const IS_WORK: bool = false;

    fn ask(self, saving: &Saving, query: QueryId) {
        // The files go in an idle task, so that the query has gone on to the other processes first.
        saving.scheduler.when_idle(Saving::task(move |saving| {
            let world = &saving.scheduler.world;
            self.0.remove_share(world.process().0, world.process_count());
            saving.queries.answer::<Self>(query, ());
        }));
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, saving: &Saving, (): ()) {
        self.0.finish();
        match saving.after_removal.take().expect("a removal is under way") {
            AfterRemoval::Write(folder) => saving.write_files(folder),
            AfterRemoval::Resume(attempt, outcome) => {
                drop(attempt);
                saving.resume_all(Some(outcome));
            }
        }
    }
}

/// Has each PE write its image, in its process's file of one generation.
#[derive(Clone, Serialize, Deserialize)]
struct WriteFiles {
    folder: OsString,
    generation: u64,
}

impl WriteFiles {
    fn write(self, saving: &Saving, query: QueryId) {
        let (id, process) = (saving.scheduler.me(), saving.scheduler.world.process());
        let path = FileKind::Process.path(Path::new(&self.folder), self.generation, process.0);
        let writer = PeImageWriter::to_file(&path);
        let pe_image = saving.snapshot.pack(Moment::Quiescence, writer).and_then(|packed| {
            let mut failures = Failures::default();
            failures.note("the files", packed.write(&path).0).ok_or(failures)
        });
        saving.queries.answer::<Self>(query, vec![(id, saving.serials.get(), pe_image)]);
    }

    fn commit(
        self,
        saving: &Saving,
        attempt: &mut Attempt,
        mut answers: <Self as Query>::Answer,
    ) -> Result {
        answers.sort_by_key(|(id, ..)| *id);
        let (mut pe_images, mut serials, mut failures) =
            (Vec::new(), Serials::default(), Failures::default());
        for (_, more, pe_image) in answers {
            serials = serials.max(more);
            pe_images.extend(pe_image.map_err(|more| failures.extend(more)));
        }
        let manifest = saving.snapshot.manifest(saving.current().callback, serials, failures);
        let mut manifest = manifest.map_err(|failures| attempt.explain(Error::OnPes(failures)))?;
        (manifest.contents.generation, manifest.contents.pe_images) = (self.generation, pe_images);
        attempt.commit(&manifest).map(|()| saving.is_written.set(true))
    }
}

impl Query for WriteFiles {
    type Handler = Saving;

    type Answer = Vec<(PeId, Serials, Result<PeImage, Failures>)>;
    const IS_WORK: bool = false;

    fn ask(self, saving: &Saving, query: QueryId) {
        // The image is written from an idle task, so that the query has gone on to the other PEs first.
        saving.snapshot.settle(Saving::task(move |saving| self.write(saving, query)));
    }

    fn merge(all: &mut Self::Answer, more: Self::Answer) {
        all.extend(more);
    }

    fn conclude(self, saving: &Saving, all: Self::Answer) {
        let mut attempt = saving.attempt.take().expect("it has begun");
        let outcome = self.commit(saving, &mut attempt, all);
        saving.remove(attempt.discard_unused(), AfterRemoval::Resume(attempt, outcome));
    }
}

/// Ends the pause of each PE.
#[derive(Clone, Serialize, Deserialize)]
struct ResumeAll;

impl Query for ResumeAll {
    type Handler = Saving;

    type Answer = ();
    const IS_WORK: bool = false;

    fn ask(self, saving: &Saving, query: QueryId) {
        saving.external.resume();
        saving.queries.answer::<Self>(query, ());
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, saving: &Saving, (): ()) {
        saving.quiescence.resume();

        saving.scheduler.enqueue(Saving::task(|saving| match saving.outcome.take() {
            Some(outcome) => {
                saving.answer(saving.request.take().expect("it is under way"), outcome)
            }
            None => saving.await_quiescence(),
        }));
    }
}

impl<C: Migratable> Cx<C> {
    /// Saves the whole job in `folder` at the next quiescence, for
    /// [`+restart`](crate::Job::restart). Every chare must be [`Migratable`], and all processes
    /// must see the folder. `callback` is told the outcome; [`Checkpointed`] has an example.
    ///
    /// This writes straight to the disk, so unlike [`checkpoint_now`](Self::checkpoint_now) it
    /// needs no extra memory. But a job that keeps computing never becomes quiescent, so stop
    /// computing until the callback comes. A job that exits before then fails.
    ///
    /// # What is saved
    ///
    /// A checkpoint holds the readonlies, timers and quiescence callbacks, and every chare with all
    /// that would go along if it [moved](Migratable). Proxies, sections, callbacks,
    /// [`Timer`](crate::Timer)s and [`Posted`](crate::Posted)s in a chare's state still work after
    /// a restart, even inside an [`AnyValue`](crate::AnyValue). An array with no elements is saved
    /// whatever their type is.
    ///
    /// The following cannot be saved. The failure lists each type of chare that has one of them.
    ///
    /// - A chare that is not `Migratable`, whose `Serialize` fails, or that is pinned by anything
    ///   but `at_sync`.
    /// - A post on a shared tag, or a message that waits for a post in a nodegroup.
    /// - A message for an element that does not exist, or a channel whose other end is not open.
    /// - A reduction that is under way. `checkpoint_now` can save any but a nodegroup's.
    /// - A channel's message of over 8 KiB that waits for a receive, unless it was sent with `()`
    ///   as its completion.
    /// - A [`GlobalPtr`](crate::rma::GlobalPtr), a device buffer, or a [`Callback::future`].
    /// - A sent buffer whose callback has yet to fire, unless `checkpoint_now` can complete the
    ///   send by a copy.
    #[doc(alias = "CkStartCheckpoint")]
    pub fn checkpoint(&self, folder: impl AsRef<Path>, callback: Callback<Checkpointed>) {
        let request = CheckpointRequest { folder: folder.as_ref().into(), callback };
        Saving::with(|it| {
            it.unconfirmed.borrow_mut().push(request.folder.clone());
            it.messenger.send(MAIN_PE, RequestMessage::Request(it.scheduler.me(), request));
        });
    }
}
