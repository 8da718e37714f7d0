//! [`CutSteps`]: one PE's share of a [cut](super::cut). The main PE asks all PEs for these [steps](Step), in this order:
//!
//! ```text
//! Hold     calls stay in the chares that they come to, until the job comes to rest as at a quiescence
//! Pause    if a PE has woken since, the job has to come to rest again
//! Settle   the data of waiting messages is fetched, and what cannot be saved is found
//! Detach   only if senders wait for their buffers: those are copied, and the job has to come to rest again
//! Pack     each PE copies its image into memory
//! Resume   the held calls run, and the job goes on
//! Write    each PE's disk thread writes its image, to the folder or to a file in memory
//! HandOver each process gives that file in memory to its keeper
//! ```
//!
//! At rest no message is on its way: each call is in a chare, and each contribution in a subtotal. So the images are consistent.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::contents::FinishedReductions;
use super::failures::Failures;
use super::keeper_link::{KeeperLink, ToKeeper};
use super::obstacles::{Moment, Obstacles};
use super::paths::FileKind;
use super::pe_image::{PackedImage, PeImage, PeImageWriter};
use super::serials::{SerialCounters, Serials};
use super::snapshot::Snapshot;
use crate::chare::call::held::HeldCalls;
use crate::chare::entry::holds::Holds;
use crate::chare::entry::parking::Parking;
use crate::chare::object::external::ExternalWork;
use crate::chare::object::traits::Kind;
use crate::chare::ordering::tree_query::{Query, QueryId, TreeQueries};
use crate::chare::program::registry::Registry;
use crate::chare::reduction::unfinished::{SubtotalCopy, UnfinishedReductions};
use crate::protocol::recovery::Part;
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::services::files::Disk;

/// The steps of an attempt, as in the module's list.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Step {
    Hold {
        with_groups: bool,
    },
    /// The job has not come to rest in time, so its pinned chares are looked for.
    Survey,
    Pause,
    Settle,
    Detach,
    Pack,
    Resume,
    Write {
        folder: OsString,
        generation: u64,
    },
    WriteInMemory,
    /// The number is the cut's among those that the keepers have been given.
    HandOver(u64),
    /// The images are dropped, since another PE could not pack its own, or the folder has failed.
    Discard,
}

/// What some PEs have found in a step. Each step uses only some of the fields.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Findings {
    pub(super) has_woken: bool,
    pub(super) has_held_calls: bool,
    pub(super) has_awaited_payloads: bool,
    pub(super) has_unmigratable: bool,
    pub(super) failures: Failures,
    pub(super) subtotals: Vec<SubtotalCopy>,
    pub(super) serials: Serials,
    pub(super) finished_reductions: FinishedReductions,
    pub(super) images: Vec<(PeId, PeImage)>,
}

/// What the main PE does with the findings of a step.
type Continuation = Box<dyn FnOnce(Findings)>;

part! {
    /// The part of a PE that takes the steps of a cut.
    pub(crate) struct CutSteps {
        uses(
            scheduler: Scheduler, external: ExternalWork, queries: TreeQueries, parking: Parking, holds: Holds,
            held: HeldCalls, unfinished: UnfinishedReductions, disk: Disk, serials: SerialCounters,
            obstacles: Obstacles, snapshot: Snapshot,
        ) given(registry: Arc<Registry>, keeper: Option<Arc<KeeperLink>>);
        image: RefCell<Option<PackedImage>>,
        /// The memory of the last image, which a resilient job keeps for the next. Filling new pages takes several times as long.
        memory: Cell<Vec<u8>>,
        /// The folders of this PE's requests for cuts that may still be on their way to the main PE.
        pub(super) unconfirmed: RefCell<Vec<PathBuf>>,
        continuation: Cell<Option<Continuation>>,
    }
}

impl CutSteps {
    /// Has all PEs take a step, and then calls `then`. No other step may be under way.
    pub(super) fn ask_all(&self, step: Step, then: impl FnOnce(Findings) + 'static) {
        self.continuation.set(Some(Box::new(then)));
        self.queries.ask_all(step);
    }

    fn answer(&self, query: QueryId, findings: Findings) {
        self.queries.answer::<Step>(query, findings);
    }

    fn survey(&self, failures: Failures) -> Findings {
        Findings {
            has_held_calls: self.holds.count.get() > 0,
            has_unmigratable: self.obstacles.has_unmigratable(),
            failures,
            ..Findings::default()
        }
    }

    fn take_step(&self, step: Step, query: QueryId) {
        match step {
            Step::Hold { with_groups } => {
                self.external.pause();
                let is_held =
                    |kind| kind != Kind::NodeGroup && (with_groups || kind != Kind::Group);
                let types = self.registry.migratable.iter().filter(|it| is_held(it.kind));
                self.holds.begin(types.map(|it| it.chare).collect());
            }
            Step::Survey => return self.answer(query, self.survey(self.obstacles.pins())),
            Step::Pause => unreachable!("`ask` takes this step itself"),
            Step::Settle => {
                return self.snapshot.settle(Self::task(move |this| {
                    let (has_awaited_payloads, failures) =
                        (this.parking.has_awaited_payloads(), this.obstacles.all(Moment::Cut));
                    this.answer(
                        query,
                        Findings {
                            has_awaited_payloads,
                            subtotals: this.unfinished.copy(),
                            ..this.survey(failures)
                        },
                    );
                }));
            }
            Step::Detach => self.parking.detach_payloads(),
            Step::Pack => {
                return self
                    .snapshot
                    .when_settled(Vec::new(), Self::task(move |this| this.pack(query)));
            }
            Step::Resume => {
                // The answer goes first, since the held calls may take long.
                self.answer(query, Findings::default());

                self.external.resume();
                return self.held.release_all();
            }
            Step::Write { folder, generation } => {
                let process = self.scheduler.world.process().0;
                let path = FileKind::Process.path(Path::new(&folder), generation, process);
                return self.write(Ok(path), query);
            }
            Step::WriteInMemory => {
                return self.write(self.keeper().images().map(|file| file.path()), query);
            }
            Step::HandOver(serial) => {
                if let Some(file) = self.keeper().take_images() {
                    let part = Part::Process(self.scheduler.world.process().0);
                    self.keeper().tell(ToKeeper::Packed { serial, part, file });
                }
            }
            Step::Discard => {
                drop((self.image.take(), self.keeper.as_ref().map(|it| it.take_images())))
            }
        }
        self.answer(query, Findings::default());
    }

    fn pack(&self, query: QueryId) {
        let writer = PeImageWriter::to_memory(self.memory.take());
        let (image, failures) = match self.snapshot.pack(Moment::Cut, writer) {
            Ok(image) => (Some(image), Failures::default()),
            Err(failures) => (None, failures),
        };
        self.image.replace(image);
        let (serials, finished_reductions) =
            (self.serials.get(), self.unfinished.finished().into_iter().collect());
        self.answer(
            query,
            Findings { failures, serials, finished_reductions, ..Findings::default() },
        );
    }

    fn keeper(&self) -> &KeeperLink {
        self.keeper.as_ref().expect("only a resilient job has cuts in memory")
    }

    fn write(&self, path: io::Result<PathBuf>, query: QueryId) {
        let (image, me) = (self.image.take().expect("it has been packed"), self.scheduler.me());
        let keeps_memory = self.keeper.is_some();
        let write = move || {
            let (written, memory) =
                path.map_or_else(|cause| (Err(cause.into()), Vec::new()), |it| image.write(&it));
            let mut failures = Failures::default();
            let images = Vec::from_iter(failures.note("the files", written).map(|it| (me, it)));
            (Findings { images, failures, ..Findings::default() }, keeps_memory.then_some(memory))
        };
        self.disk.run(write, move |(findings, memory)| {
            Self::with(|this| {
                this.memory.set(memory.unwrap_or_default());
                this.answer(query, findings);
            })
        });
    }
}

impl Query for Step {
    type Handler = CutSteps;
    type Answer = Findings;
    /// `Pause` must not count as activity for quiescence detection. The other steps are queued as tasks, which do count.
    const IS_WORK: bool = false;

    fn ask(self, steps: &CutSteps, query: QueryId) {
        let Self::Pause = self else {
            return steps
                .scheduler
                .enqueue_system(CutSteps::task(move |it| it.take_step(self, query)));
        };
        steps.external.pause();
        steps.scheduler.when_idle(CutSteps::task(move |it| {
            let has_woken = !it.scheduler.has_rested();
            if !has_woken {
                it.unconfirmed.take();
            }
            it.answer(query, Findings { has_woken, ..Findings::default() });
        }));
    }

    fn merge(all: &mut Findings, more: Findings) {
        all.has_woken |= more.has_woken;
        all.has_held_calls |= more.has_held_calls;
        all.has_awaited_payloads |= more.has_awaited_payloads;
        all.has_unmigratable |= more.has_unmigratable;
        all.failures.extend(more.failures);
        all.serials = all.serials.max(more.serials);
        all.finished_reductions.extend(more.finished_reductions);
        all.images.extend(more.images);
        all.subtotals.extend(more.subtotals);
    }

    fn conclude(self, steps: &CutSteps, found: Findings) {
        steps.scheduler.enqueue_system(CutSteps::task(|it| {
            it.continuation.take().expect("it has asked for the step")(found)
        }));
    }
}
