//! What a PE records for `+trace` and `+stats`. With neither it has no recorder.
//!
//! A PE hands its [timeline] over in pieces, to the [backlog] of its process. It waits if that is full, so memory is bounded.

mod backlog;
mod json;
mod sampler;
mod statistics;
mod timeline;

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use backlog::{Backlog, Order, Record};
use charmeuse_net::{PeId, Stopwatch};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use sampler::Sampler;
pub(crate) use sampler::{SampledRun, Ticker};
use serde::{Deserialize, Serialize};
pub(crate) use statistics::{EntryPhase, Timing, Totals, Usage};
pub(crate) use timeline::{Category, Details, LazyText, Stamp};
use timeline::{Nanos, Slice, Span, TICK, Timeline, Track};

use super::site::{MethodInfo, Site};
use crate::world::World;

/// A method is [sampled](sampler) once so many runs have taken less than [`SHORT`] on average.
const RUNS_TO_JUDGE: u64 = 1024;
const SHORT: Duration = Duration::from_micros(1);

/// What a job has asked its PEs to record.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecordingOptions {
    pub(crate) timeline: bool,
    pub(crate) statistics: bool,
}

/// What the recorders of a process share.
#[derive(Clone)]
pub(crate) struct Recording {
    pub(crate) wanted: RecordingOptions,
    /// An instant, and how old the job was then.
    pub(crate) epoch: (Instant, Duration),
    pub(crate) backlog: Arc<Backlog>,
    /// A PE calls this when it has added to the backlog.
    pub(crate) on_added: Arc<dyn Fn(&Backlog) + Send + Sync>,
    /// Absent in a simulation, where one thread runs all the PEs.
    pub(crate) ticker: Option<Arc<Ticker>>,
}

/// A run of polls that have found nothing.
struct Idleness {
    span: [Nanos; 2],
    /// How many tasks the PE had run.
    tasks: u64,
}

/// A slice that has begun and not ended.
struct OpenSlice {
    began: Nanos,
    cause: Option<Stamp>,
    /// What had been [charged](RecorderState::charged) as it began.
    charged: Nanos,
}

/// What a [`Recorder`] has recorded so far, but for its timeline.
struct RecorderState {
    stopwatch: Stopwatch,
    /// The job's age when the stopwatch started.
    age: Nanos,
    /// The last time that was given out.
    latest: Nanos,
    open: Vec<OpenSlice>,
    /// The time in entries that have ended, and in waiting for the backlog, which is no entry's.
    charged: Nanos,
    idleness: Option<Idleness>,
    totals: Totals,
    methods: Methods,
    /// The reductions that have finished here, by their names.
    reductions: FxHashMap<String, Usage>,
}

impl RecorderState {
    #[inline(always)]
    fn clock(&mut self) -> Nanos {
        self.age + self.stopwatch.nanos()
    }

    /// Ends the innermost slice, and returns it with the time in it that nothing has been charged for.
    #[inline(always)]
    fn close(&mut self, ended: Nanos) -> (Span, Nanos) {
        let OpenSlice { began, cause, charged } = self.open.pop().expect("a slice has begun");
        (Span { began, ended, cause }, (ended - began).saturating_sub(self.charged - charged))
    }
}

/// Records one PE's timeline and statistics.
pub(crate) struct Recorder {
    me: PeId,
    recording: Recording,
    state: RefCell<RecorderState>,
    timeline: Option<Arc<Mutex<Timeline>>>,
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
    let new = || MethodRecord { name: phase.name(info), usage: Usage::default(), longest_in: None };
    all.entry((std::ptr::from_ref(info).addr(), phase)).or_insert_with(new)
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
        let timeline =
            recording.wanted.timeline.then(|| Arc::new(Mutex::new(Timeline::new(world))));
        timeline.iter().for_each(|it| recording.backlog.watch(it.clone()));
        let sampler = recording.ticker.clone().filter(|_| timeline.is_none()).map(Sampler::new);
        let (stopwatch, age) =
            (Stopwatch::new(recording.epoch.0), recording.epoch.1.as_nanos() as Nanos);
        let (latest, open, charged, idleness, totals, methods, reductions) = Default::default();
        let state = RecorderState {
            stopwatch,
            age,
            latest,
            open,
            charged,
            idleness,
            totals,
            methods,
            reductions,
        };
        Box::new(Self { me: world.me(), recording, state: state.into(), timeline, sampler })
    }

    #[inline]
    pub(crate) fn wanted(&self) -> RecordingOptions {
        self.recording.wanted
    }

    /// Calls `work` with the time, which is later than any before, and at which the PE is not idle.
    #[inline(always)]
    fn record<R>(&self, work: impl FnOnce(&mut RecorderState, Nanos) -> R) -> R {
        let state = &mut *self.state.borrow_mut();
        if state.idleness.is_some() {
            self.end_idleness(state);
        }
        let now = state.clock().max(state.latest + TICK);
        // Room for an arrow's end, and the end of a mark.
        state.latest = now + 2 * TICK;
        let result = work(state, now);
        if let Some(sampler) = &self.sampler {
            sampler.on_timed_event(!state.open.is_empty());
        }
        result
    }

    #[inline(never)]
    fn end_idleness(&self, state: &mut RecorderState) {
        let Some(Idleness { span, .. }) = state.idleness.take() else { return };
        state.totals.idle += Duration::from_nanos(span[1] - span[0]);
        state.latest = state.latest.max(span[1]);
        self.add(state, |timeline| timeline.idle.push(span));
    }

    /// Adds an event to the timeline, if there is one.
    #[inline(always)]
    fn add(&self, state: &mut RecorderState, add: impl FnOnce(&mut Timeline)) {
        let Some(mut timeline) = self.timeline.as_ref().map(|it| it.lock()) else { return };
        add(&mut timeline);
        if timeline.is_full() {
            drop(timeline);
            self.hand_over(state);
        }
    }

    #[cold]
    fn hand_over(&self, state: &mut RecorderState) {
        let (Recording { backlog, on_added, .. }, began) = (&self.recording, state.clock());
        let piece = self.timeline.as_ref().and_then(|it| it.lock().take());
        piece.into_iter().for_each(|piece| backlog.push(piece));
        on_added(backlog);
        state.charged += state.clock().saturating_sub(began);
    }

    fn add_slice(&self, state: &mut RecorderState, slice: Slice) {
        self.add(state, |timeline| timeline.slices.push(slice));
    }

    /// Details can be costly, so they are made first and only if wanted.
    fn details(&self, make: impl FnOnce() -> Details) -> Details {
        self.wanted().timeline.then(make).unwrap_or_default()
    }

    pub(crate) fn now(&self) -> Nanos {
        self.record(|_, now| now)
    }

    /// Says that the PE has nothing to do, and so has had since it last said so with as many `tasks` run.
    #[cold]
    pub(crate) fn idle(&self, tasks: u64) {
        if self.sampler.as_ref().is_some_and(|it| it.on_idle(tasks)) {
            return;
        }
        let mut state = self.state.borrow_mut();
        if let Some(Idleness { span: [began, _], .. }) =
            state.idleness.take_if(|it| it.tasks == tasks)
        {
            state.idleness = Some(Idleness { span: [began, state.clock().max(began)], tasks });
            return;
        }
        drop(state);
        self.record(|state, now| state.idleness = Some(Idleness { span: [now; 2], tasks }));
    }

    /// Says that the PE has done work that is no task.
    #[cold]
    pub(super) fn busy(&self) {
        self.now();
    }

    /// Begins a slice, with an arrow from its `cause`.
    #[inline(never)]
    pub(crate) fn begin(&self, cause: Option<Stamp>) {
        self.record(|state, began| {
            state.open.push(OpenSlice { began, cause, charged: state.charged })
        });
    }

    /// Ends the innermost slice.
    pub(crate) fn end(
        &self,
        category: Category,
        name: impl Into<Cow<'static, str>>,
        details: impl FnOnce() -> Details,
    ) {
        let (name, details) = (name.into(), self.details(details));
        self.record(|state, now| {
            let (span, _) = state.close(now);
            self.add_slice(state, Slice { category, name, span, details, track: Track::Pe });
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
        self.record(|state, now| {
            let (span, time) = state.close(now);
            if self.wanted().statistics {
                self.count_run(state, site, phase, time);
            }
            match phase {
                _ if !site.method.is_traced => {}
                EntryPhase::Regular => self.add(state, |it| it.runs.push((site, span))),
                _ => self.add(state, |it| it.phases.push((site, span, phase))),
            }
        });
    }

    #[inline(never)]
    fn count_run(&self, state: &mut RecorderState, site: Site, phase: EntryPhase, nanos: Nanos) {
        let time = Duration::from_nanos(nanos);
        state.totals.in_entries += time;
        state.charged += nanos;
        let MethodRecord { usage, longest_in, .. } = method(&mut state.methods, site.method, phase);
        if time >= usage.longest {
            *longest_in = Some(site);
        }
        *usage += Usage { runs: 1, time, longest: time, ..Usage::default() };
        let is_short =
            usage.runs % RUNS_TO_JUDGE == 0 && usage.time.div_f64(usage.runs as f64) < SHORT;
        self.sampler.iter().filter(|_| is_short).for_each(|it| it.adopt(site.method, phase));
    }

    /// Ends the innermost slice, in which a reduction has finished and its result has been sent.
    pub(crate) fn end_reduction(&self, name: String) {
        self.record(|state, now| {
            let ((span, time), details) = (state.close(now), Details::default());
            let time = Duration::from_nanos(time);
            *state.reductions.entry(name.clone()).or_default() +=
                Usage { runs: 1, time, longest: time, ..Usage::default() };
            let (category, name) = (Category::Reduction, name.into());
            self.add_slice(state, Slice { category, name, span, details, track: Track::Pe });
        });
    }

    /// Records something that takes no time, and from which an arrow can start.
    pub(crate) fn mark(
        &self,
        category: Category,
        name: &'static str,
        details: impl FnOnce() -> Details,
    ) -> Option<Stamp> {
        let (name, details) = (name.into(), self.wanted().timeline.then(details)?);
        self.record(|state, now| {
            let span = Span::of_mark(now);
            self.add_slice(state, Slice { category, name, span, details, track: Track::Pe });
            Some(Stamp::new(self.me, now + TICK))
        })
    }

    /// Records something that has gone on beside the PE's work.
    pub(crate) fn aside(
        &self,
        category: Category,
        name: &'static str,
        began: Nanos,
        details: impl FnOnce() -> Details,
    ) {
        let (name, details) = (name.into(), self.details(details));
        self.record(|state, now| {
            let span = Span::new(began, now);
            self.add_slice(state, Slice { category, name, span, details, track: Track::Own });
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
    #[inline]
    pub(crate) fn send(
        &self,
        to: &'static MethodInfo,
        bytes: impl FnOnce() -> usize,
    ) -> Option<Stamp> {
        if self.wanted().statistics {
            self.count_bytes(to, bytes());
        }
        (self.wanted().timeline && to.is_traced).then(|| self.mark_send())
    }

    /// Each arrow starts from a slice of its own, as Perfetto takes the one that began last, even if it has ended.
    #[inline(never)]
    fn mark_send(&self) -> Stamp {
        self.record(|state, now| {
            self.add(state, |timeline| timeline.sends.push(now));
            Stamp::new(self.me, now + TICK)
        })
    }

    #[cold]
    pub(crate) fn count_post(&self, timing: Timing) {
        let totals = &mut self.state.borrow_mut().totals;
        match timing {
            Timing::Early => totals.early_posts += 1,
            Timing::Late => totals.late_posts += 1,
        }
    }

    /// Hands over all that is recorded, when the PE has stopped.
    pub(crate) fn finish(&self) {
        let (totals, methods, reductions) =
            self.record(|RecorderState { totals, methods, reductions, age, .. }, now| {
                self.sampler.iter().for_each(|it| add_samples(it, totals, methods));
                totals.life = Duration::from_nanos(now - *age);
                (*totals, std::mem::take(methods), std::mem::take(reductions))
            });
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
            self.recording.backlog.push_record(Record::Statistics(
                self.me,
                totals,
                methods.chain(reductions).collect(),
            ));
        }
        self.hand_over(&mut self.state.borrow_mut());
    }
}
