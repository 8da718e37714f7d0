//! What a PE records for `+trace` and `+stats`. With neither it has no recorder.
//!
//! Events go to the job in pieces, and a PE waits for that, so memory is bounded.

mod sampler;
mod statistics;
mod timeline;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use charmeuse_net::PeId;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use sampler::Sampler;
pub(crate) use sampler::{SampledRun, Ticker};
use serde::{Deserialize, Serialize};
pub(crate) use statistics::{EntryPhase, Timing, Totals, Usage};
pub(crate) use timeline::{Category, Details, Stamp};
use timeline::{TICK, Timeline};

use super::site::{MethodInfo, Site};
use crate::world::World;

/// How much of a timeline a PE gathers before it hands that over.
const PIECE: usize = 64 << 10;
/// A method is [sampled](sampler) once so many runs have taken less than [`SHORT`] on average.
const RUNS_TO_JUDGE: u64 = 1024;
const SHORT: Duration = Duration::from_micros(1);

/// What a job has asked its PEs to record.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecordingOptions {
    pub(crate) timeline: bool,
    pub(crate) statistics: bool,
}

/// What a PE's recorder hands over to the job.
#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    Events(String),
    /// A PE's statistics, once, at its end.
    Statistics(PeId, Totals, Vec<(String, Usage)>),
}

/// What the recorders of a process share.
#[derive(Clone)]
pub(crate) struct Recording {
    pub(crate) wanted: RecordingOptions,
    /// An instant, and how old the job was then.
    pub(crate) epoch: (Instant, Duration),
    pub(crate) hand_over: Arc<dyn Fn(Record) + Send + Sync>,
    pub(crate) pending: PendingEvents,
    /// Absent in a simulation, where one thread runs all the PEs.
    pub(crate) ticker: Option<Arc<Ticker>>,
}

/// The events that a process's PEs have not handed over. Those of one that is stuck matter most.
#[derive(Clone, Default)]
pub(crate) struct PendingEvents(Arc<Mutex<Vec<Arc<Mutex<String>>>>>);

impl PendingEvents {
    pub(crate) fn take(&self) -> Vec<Record> {
        self.0.lock().iter().filter_map(|text| take(text)).collect()
    }
}

fn take(text: &Mutex<String>) -> Option<Record> {
    Some(std::mem::take(&mut *text.lock())).filter(|it| !it.is_empty()).map(Record::Events)
}

/// A run of polls that have found nothing.
struct Idleness {
    span: [Duration; 2],
    /// How many tasks the PE had run.
    tasks: u64,
}

/// What a [`Recorder`] has recorded so far.
#[derive(Default)]
struct RecorderState {
    timeline: Option<Timeline>,
    /// The last time that was given out.
    latest: Duration,
    /// The slices that have begun and not ended, each with what had been charged by then.
    open: Vec<(Duration, Duration)>,
    /// The time in entries that have ended, and in waiting for the job, which is no entry's.
    charged: Duration,
    idleness: Option<Idleness>,
    totals: Totals,
    methods: Methods,
    /// The reductions that have finished here, by their names.
    reductions: FxHashMap<String, Usage>,
}

impl RecorderState {
    fn slice(&mut self, category: Category, name: &str, span: [Duration; 2], details: &Details) {
        self.timeline.iter_mut().for_each(|it| it.slice(category, name, span, details));
    }
}

/// Records one PE's timeline and statistics.
pub(crate) struct Recorder {
    me: PeId,
    recording: Recording,
    state: RefCell<RecorderState>,
    /// Absent if there is a timeline, for which each run is timed anyway.
    sampler: Option<Sampler>,
}

/// What a PE has recorded of one part of one method.
struct MethodRecord {
    name: String,
    usage: Usage,
    /// The chare that had the longest run. Its name is made only at the end, as that can call the user's code.
    longest_in: Option<Site>,
}

/// The record of each method, by the address of its info.
type Methods = FxHashMap<(usize, EntryPhase), MethodRecord>;

fn method<'a>(
    all: &'a mut Methods,
    info: &'static MethodInfo,
    phase: EntryPhase,
) -> &'a mut MethodRecord {
    all.entry((std::ptr::from_ref(info).addr(), phase)).or_insert_with(|| {
        let MethodInfo { chare, name, .. } = info;
        let name = match phase {
            EntryPhase::Regular => format!("{chare}::{name}"),
            EntryPhase::Post => format!("{chare}::{name} (post)"),
            EntryPhase::Serial(block) => format!("{chare}::{name} {block}"),
        };
        MethodRecord { name, usage: Usage::default(), longest_in: None }
    })
}

fn add_samples(sampler: &Sampler, totals: &mut Totals, methods: &mut Methods) {
    totals.idle += sampler.idle.get();
    for (info, phase, sampled, site) in sampler.usage() {
        let MethodRecord { usage, longest_in, .. } = method(methods, info, phase);
        totals.in_entries += sampled.time;
        if sampled.longest > usage.longest {
            *longest_in = site;
        }
        *usage += sampled;
    }
}

impl Recorder {
    pub(super) fn new(world: World, recording: Recording) -> Box<Self> {
        let timeline = recording.wanted.timeline.then(|| Timeline::new(world));
        timeline.iter().for_each(|it| recording.pending.0.lock().push(it.text.clone()));
        let sampler = recording.ticker.clone().filter(|_| timeline.is_none()).map(Sampler::new);
        let state = RefCell::new(RecorderState { timeline, ..RecorderState::default() });
        Box::new(Self { me: world.me(), recording, state, sampler })
    }

    #[inline]
    pub(crate) fn wanted(&self) -> RecordingOptions {
        self.recording.wanted
    }

    fn clock(&self) -> Duration {
        let (instant, age) = self.recording.epoch;
        age + instant.elapsed()
    }

    /// Calls `work` with the time, which is later than any before, and at which the PE is not idle.
    fn record<R>(&self, work: impl FnOnce(&mut RecorderState, Duration) -> R) -> R {
        let mut state = self.state.borrow_mut();
        if let Some(Idleness { span, .. }) = state.idleness.take() {
            state.totals.idle += span[1] - span[0];
            state.latest = state.latest.max(span[1]);
            state.slice(Category::Idle, "idle", span, &Details::default());
        }
        let now = self.clock().max(state.latest + TICK);
        // Room for an arrow's end, and the end of a mark.
        state.latest = now + 2 * TICK;
        let result = work(&mut state, now);
        self.sampler.iter().for_each(|it| it.on_timed_event(!state.open.is_empty()));
        let is_full = state.timeline.as_ref().is_some_and(|it| it.text.lock().len() >= PIECE);
        if is_full {
            self.flush(&state);
            state.charged += self.clock().saturating_sub(now);
        }
        result
    }

    /// Details can be costly, or call the user's code, so they are made first and only if wanted.
    fn details(&self, make: impl FnOnce() -> Details) -> Details {
        self.wanted().timeline.then(make).unwrap_or_default()
    }

    pub(crate) fn now(&self) -> Duration {
        self.record(|_, now| now)
    }

    /// Says that the PE has nothing to do, and so has had since it last said so with as many `tasks` run.
    #[cold]
    pub(crate) fn idle(&self, tasks: u64) {
        if self.sampler.as_ref().is_some_and(|it| it.on_idle(tasks)) {
            return;
        }
        if let Some(it) = self.state.borrow_mut().idleness.as_mut().filter(|it| it.tasks == tasks) {
            return it.span[1] = self.clock().max(it.span[0]);
        }
        self.record(|state, now| state.idleness = Some(Idleness { span: [now; 2], tasks }));
    }

    /// Says that the PE has done work that is no task.
    #[cold]
    pub(super) fn busy(&self) {
        self.record(|_, _| {});
    }

    /// Begins a slice, with an arrow from its `cause`.
    #[inline(never)]
    pub(crate) fn begin(&self, cause: Option<Stamp>) {
        self.record(|state, now| {
            if let Some((timeline, cause)) = state.timeline.as_mut().zip(cause) {
                timeline.arrow(cause, now + TICK);
            }
            state.open.push((now, state.charged));
        });
    }

    /// Ends the innermost slice.
    pub(crate) fn end(&self, category: Category, name: &str, details: impl FnOnce() -> Details) {
        let details = self.details(details);
        self.record(|state, now| {
            let (began, _) = state.open.pop().expect("a slice has begun");
            state.slice(category, name, [began, now], &details);
        });
    }

    /// Begins a run of a method. `cause` takes the start of its arrow. The result is for [`end_method`](Self::end_method).
    #[inline(always)]
    pub(crate) fn begin_method(
        &self,
        method: &'static MethodInfo,
        phase: EntryPhase,
        cause: impl FnOnce() -> Option<Stamp>,
    ) -> Option<SampledRun> {
        let sampled = self.sampler.as_ref().and_then(|it| it.begin(method, phase));
        if sampled.is_none() {
            self.begin(cause());
        }
        sampled
    }

    #[inline(always)]
    pub(crate) fn end_method(
        &self,
        sampled: Option<SampledRun>,
        site: impl FnOnce() -> Site,
        phase: EntryPhase,
    ) {
        match self.sampler.as_ref().zip(sampled) {
            Some((sampler, run)) => sampler.end(run, site),
            None => self.end_timed_method(site(), phase),
        }
    }

    #[inline(never)]
    fn end_timed_method(&self, site: Site, phase: EntryPhase) {
        let details = self.details(|| Details::of_chare(site));
        self.record(|RecorderState { timeline, open, charged, totals, methods, .. }, now| {
            let (began, charged_before) = open.pop().expect("a slice has begun");
            let time = (now - began).saturating_sub(*charged - charged_before);
            let MethodRecord { name, usage, longest_in } = method(methods, site.method, phase);
            totals.in_entries += time;
            *charged += time;
            if time >= usage.longest {
                *longest_in = Some(site);
            }
            *usage += Usage { runs: 1, time, longest: time, ..Usage::default() };
            let is_short =
                usage.runs % RUNS_TO_JUDGE == 0 && usage.time.div_f64(usage.runs as f64) < SHORT;
            self.sampler.iter().filter(|_| is_short).for_each(|it| it.adopt(site.method, phase));
            if let Some(timeline) = timeline.as_mut().filter(|_| site.method.is_traced) {
                timeline.slice(Category::Entry, name, [began, now], &details);
            }
        });
    }

    /// Ends the innermost slice, in which a reduction has finished and its result has been sent.
    pub(crate) fn end_reduction(&self, name: String) {
        self.record(|state, now| {
            let (began, charged_before) = state.open.pop().expect("a slice has begun");
            let time = (now - began).saturating_sub(state.charged - charged_before);
            state.slice(Category::Reduction, &name, [began, now], &Details::default());
            *state.reductions.entry(name).or_default() +=
                Usage { runs: 1, time, longest: time, ..Usage::default() };
        });
    }

    /// Records something that takes no time, and from which an arrow can start.
    pub(crate) fn mark(
        &self,
        category: Category,
        name: &str,
        details: impl FnOnce() -> Details,
    ) -> Option<Stamp> {
        let details = self.wanted().timeline.then(details)?;
        self.record(|state, now| {
            state.slice(category, name, [now, now + 2 * TICK], &details);
            Some(Stamp::new(self.me, now + TICK))
        })
    }

    /// Records something that has gone on beside the PE's work.
    pub(crate) fn aside(
        &self,
        category: Category,
        name: &str,
        began: Duration,
        details: impl FnOnce() -> Details,
    ) {
        let details = &self.details(details);
        self.record(|state, now| {
            if let Some(timeline) = &mut state.timeline {
                timeline.aside(category, name, [began, now], details);
            }
        });
    }

    /// Counts the size of a message for a method.
    #[inline]
    pub(crate) fn count_bytes(&self, to: &'static MethodInfo, bytes: usize) {
        if !self.sampler.as_ref().is_some_and(|it| it.count_bytes(to, bytes)) {
            self.count_bytes_by_hash(to, bytes);
        }
    }

    #[inline(never)]
    fn count_bytes_by_hash(&self, to: &'static MethodInfo, bytes: usize) {
        method(&mut self.state.borrow_mut().methods, to, EntryPhase::Regular).usage.bytes +=
            bytes as u64;
    }

    /// Counts a message for a method, and returns the start of its arrow.
    pub(crate) fn send(
        &self,
        to: &'static MethodInfo,
        bytes: impl FnOnce() -> usize,
    ) -> Option<Stamp> {
        if self.wanted().statistics {
            self.count_bytes(to, bytes());
        }
        // Always from a slice of its own, as Perfetto takes the one that began last, even if it has ended.
        to.is_traced.then(|| self.mark(Category::Message, "send", Details::default))?
    }

    #[cold]
    pub(crate) fn count_post(&self, timing: Timing) {
        let totals = &mut self.state.borrow_mut().totals;
        match timing {
            Timing::Early => totals.early_posts += 1,
            Timing::Late => totals.late_posts += 1,
        }
    }

    fn flush(&self, state: &RecorderState) {
        state.timeline.iter().filter_map(|it| take(&it.text)).for_each(&*self.recording.hand_over);
    }

    /// Hands over all that is recorded, when the PE has stopped.
    pub(crate) fn finish(&self) {
        let (totals, methods, reductions) =
            self.record(|RecorderState { totals, methods, reductions, .. }, now| {
                self.sampler.iter().for_each(|it| add_samples(it, totals, methods));
                totals.life = now - self.recording.epoch.1;
                (*totals, std::mem::take(methods), std::mem::take(reductions))
            });
        self.flush(&self.state.borrow());
        if self.wanted().statistics {
            let methods = methods.into_values().map(|MethodRecord { name, usage, longest_in }| {
                (
                    name,
                    Usage {
                        longest_in: longest_in.map(|it| it.chare()).unwrap_or_default(),
                        ..usage
                    },
                )
            });
            (self.recording.hand_over)(Record::Statistics(
                self.me,
                totals,
                methods.chain(reductions).collect(),
            ));
        }
    }
}
