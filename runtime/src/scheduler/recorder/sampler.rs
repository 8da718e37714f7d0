//! [`Sampler`]: the time of methods that are too short to be timed.
//!
//! Two readings of the clock take longer than a short entry does. So a thread counts milliseconds instead, and each one is charged to
//! whatever the PE is doing when it ends. That adds up to each method's time, and still shows a single long run.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::statistics::{EntryPhase, Usage};
use crate::scheduler::site::{MethodInfo, Site};

const PERIOD: Duration = Duration::from_millis(1);
/// Of two methods with the same slot, the second goes on being timed.
const SLOTS: usize = 1024;

/// How often a [`Ticker`] has ticked, and the nanoseconds from its start to the last tick.
#[derive(Default)]
struct Ticks {
    count: AtomicU64,
    nanos: AtomicU64,
}

/// The thread that counts milliseconds for a process. It starts when it is first needed.
#[derive(Default)]
pub(crate) struct Ticker {
    ticks: Arc<CachePadded<Ticks>>,
    /// The thread, unless none could be had. It ends when the channel closes.
    thread: OnceLock<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
}

impl Ticker {
    /// Tells whether it runs.
    fn start(&self) -> bool {
        let spawn = || {
            let ((stop, stopped), ticks, began) =
                (mpsc::channel(), self.ticks.clone(), Instant::now());
            let tick = move || {
                while stopped.recv_timeout(PERIOD) == Err(mpsc::RecvTimeoutError::Timeout) {
                    ticks.nanos.store(began.elapsed().as_nanos() as u64, Relaxed);
                    ticks.count.fetch_add(1, Relaxed);
                }
            };
            Some((stop, std::thread::Builder::new().name("ticker".into()).spawn(tick).ok()?))
        };
        self.thread.get_or_init(spawn).is_some()
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take().flatten() {
            drop(stop);
            _ = thread.join();
        }
    }
}

/// Tells the parts of methods apart, by addresses.
#[derive(Clone, Copy, Default, PartialEq)]
struct Key([usize; 2]);

impl Key {
    #[inline(always)]
    fn new(method: &'static MethodInfo, phase: EntryPhase) -> Self {
        let phase = match phase {
            EntryPhase::Regular => 0,
            EntryPhase::Post => 1,
            EntryPhase::Serial(name) => name.as_ptr().addr(),
        };
        Self([std::ptr::from_ref(method).addr(), phase])
    }

    #[inline(always)]
    fn slot(self) -> u16 {
        ((self.0[0] / align_of::<MethodInfo>()).wrapping_add(self.0[1]) % SLOTS) as u16
    }
}

/// What has been sampled of one part of one method.
#[derive(Default)]
struct Slot {
    key: Cell<Key>,
    method: Cell<Option<(&'static MethodInfo, EntryPhase)>>,
    /// If not, the slot only counts bytes.
    is_sampled: Cell<bool>,
    bytes: Cell<u64>,
    runs: Cell<u64>,
    time: Cell<Duration>,
    longest: Cell<(Duration, Option<Site>)>,
}

/// A run of a sampled method that has begun.
#[derive(Clone, Copy)]
pub(crate) struct SampledRun {
    /// The slot of the sampled method that has called it.
    outer: Option<u16>,
}

/// Samples one PE.
pub(super) struct Sampler {
    ticker: Arc<Ticker>,
    ticks: Arc<CachePadded<Ticks>>,
    slots: Box<[Slot; SLOTS]>,
    /// The count and the nanoseconds of the last tick that has been charged. `None` until a method is sampled.
    charged: Cell<Option<(u64, u64)>>,
    /// The slot of the innermost sampled method that is running.
    running: Cell<Option<u16>>,
    /// A timed slice is open. All within it is timed too, since its own time is what that leaves.
    is_timing: Cell<bool>,
    /// How many tasks the PE had run when it was last idle.
    idle_after: Cell<Option<u64>>,
    pub(super) idle: Cell<Duration>,
}

impl Sampler {
    pub(super) fn new(ticker: Arc<Ticker>) -> Self {
        let slots = Box::from_iter((0..SLOTS).map(|_| Slot::default()));
        let slots = Box::<[Slot]>::try_into(slots).ok().expect("there are so many");
        let (charged, running, is_timing, idle_after, idle) = Default::default();
        Self {
            ticks: ticker.ticks.clone(),
            ticker,
            slots,
            charged,
            running,
            is_timing,
            idle_after,
            idle,
        }
    }

    fn now(&self) -> (u64, u64) {
        (self.ticks.count.load(Relaxed), self.ticks.nanos.load(Relaxed))
    }

    /// Samples a method from now on, if it can.
    pub(super) fn adopt(&self, method: &'static MethodInfo, phase: EntryPhase) {
        if let Some(slot) = self.claim(method, phase).filter(|_| self.ticker.start()) {
            slot.is_sampled.set(true);
            self.charged.update(|charged| charged.or(Some(self.now())));
        }
    }

    /// Counts the size of a message for a method, and tells whether it could.
    #[inline(always)]
    pub(super) fn count_bytes(&self, to: &'static MethodInfo, bytes: usize) -> bool {
        self.claim(to, EntryPhase::Regular)
            .inspect(|it| it.bytes.update(|all| all + bytes as u64))
            .is_some()
    }

    /// A method's slot, unless another has that.
    #[inline(always)]
    fn claim(&self, method: &'static MethodInfo, phase: EntryPhase) -> Option<&Slot> {
        let key = Key::new(method, phase);
        let slot = &self.slots[usize::from(key.slot())];
        if slot.key.get() == Key::default() {
            slot.key.set(key);
            slot.method.set(Some((method, phase)));
        }
        (slot.key.get() == key).then_some(slot)
    }

    #[inline(always)]
    fn has_ticked(&self) -> bool {
        self.charged.get().is_some_and(|(count, _)| count != self.ticks.count.load(Relaxed))
    }

    /// The count and the length of the ticks that have yet to be charged.
    fn take_ticks(&self) -> (u32, Duration) {
        let now = self.now();
        let before = self.charged.replace(Some(now)).unwrap_or(now);
        ((now.0 - before.0).try_into().unwrap_or(u32::MAX), Duration::from_nanos(now.1 - before.1))
    }

    /// Charges the ticks to the running method, if there is one. `site` is that method's, where it is known.
    #[cold]
    fn charge(&self, site: Option<Site>) {
        let (count, time) = self.take_ticks();
        let Some(slot) = self.running.get().filter(|_| !self.is_timing.get()) else { return };
        let slot = &self.slots[usize::from(slot)];
        slot.time.update(|total| total + time);
        let least = PERIOD * count.saturating_sub(1);
        if least > slot.longest.get().0 {
            slot.longest.set((least, site));
        }
    }

    /// Begins a run, unless the method has to be timed.
    #[inline(always)]
    pub(super) fn begin(
        &self,
        method: &'static MethodInfo,
        phase: EntryPhase,
    ) -> Option<SampledRun> {
        let key = Key::new(method, phase);
        let slot = &self.slots[usize::from(key.slot())];
        if slot.key.get() != key || !slot.is_sampled.get() || self.is_timing.get() {
            return None;
        }
        if self.has_ticked() {
            self.charge(None);
        }
        slot.runs.update(|runs| runs + 1);
        Some(SampledRun { outer: self.running.replace(Some(key.slot())) })
    }

    #[inline(always)]
    pub(super) fn end(&self, run: SampledRun, site: impl FnOnce() -> Site) {
        if self.has_ticked() {
            self.charge(Some(site()));
        }
        self.running.set(run.outer);
    }

    /// Follows each reading of the recorder's clock, and is told whether a timed slice is open from here on.
    pub(super) fn on_timed_event(&self, is_timing: bool) {
        if self.has_ticked() {
            self.charge(None);
        }
        self.is_timing.set(is_timing);
        self.idle_after.set(None);
    }

    /// Notes a poll that has found nothing, and tells whether idleness is sampled, as it is once a method is.
    #[inline]
    pub(super) fn on_idle(&self, tasks: u64) -> bool {
        let was_idle = self.idle_after.replace(Some(tasks)) == Some(tasks);
        if self.has_ticked() {
            let (_, time) = self.take_ticks();
            self.idle.update(|idle| if was_idle { idle + time } else { idle });
        }
        self.charged.get().is_some()
    }

    /// What has been sampled of each method, with the chare of its longest run if that has been seen.
    pub(super) fn usage(
        &self,
    ) -> impl Iterator<Item = (&'static MethodInfo, EntryPhase, Usage, Option<Site>)> {
        self.slots.iter().filter_map(|slot| {
            let ((method, phase), (longest, site)) = (slot.method.get()?, slot.longest.get());
            let (runs, time) = (slot.runs.get(), slot.time.get());
            Some((
                method,
                phase,
                Usage { runs, time, longest, bytes: slot.bytes.get(), ..Usage::default() },
                site,
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    static METHOD: MethodInfo = MethodInfo {
        chare: "A",
        name: "a",
        declared: "",
        index: |_| String::new(),
        views: &[],
        posts: &[],
        is_traced: true,
    };

    #[test]
    fn each_tick_goes_to_the_innermost_method_or_to_idleness_and_none_to_a_timed_slice() {
        let thread = OnceLock::from(Some((mpsc::channel().0, std::thread::spawn(|| {}))));
        let sampler = Sampler::new(Arc::new(Ticker { ticks: Arc::default(), thread }));
        let tick = |count: u64| {
            sampler.ticks.count.fetch_add(count, Relaxed);
            sampler.ticks.nanos.fetch_add(count * 1_000_000, Relaxed);
        };
        let (site, phases) =
            (|| Site { method: &METHOD, index: 7.into() }, [EntryPhase::Regular, EntryPhase::Post]);
        assert!(sampler.begin(&METHOD, phases[0]).is_none() && !sampler.on_idle(0));
        phases.into_iter().for_each(|phase| sampler.adopt(&METHOD, phase));

        tick(1000);
        let outer = sampler.begin(&METHOD, phases[0]).unwrap();
        tick(1);
        let inner = sampler.begin(&METHOD, phases[1]).unwrap();
        tick(20);
        sampler.end(inner, site);
        sampler.on_timed_event(true);
        assert!(sampler.begin(&METHOD, phases[1]).is_none());
        tick(1000);
        sampler.on_timed_event(false);
        tick(1);
        sampler.end(outer, site);
        for (ticks, tasks) in [(1000, 1), (5, 1), (1000, 2)] {
            tick(ticks);
            assert!(sampler.on_idle(tasks));
        }

        let mut seen =
            Vec::from_iter(sampler.usage().map(|(.., it, _)| (it.runs, it.time, it.longest)));
        seen.sort();
        assert_eq!(seen, [(1, 2 * PERIOD, Duration::ZERO), (1, 20 * PERIOD, 19 * PERIOD)]);
        assert_eq!(sampler.idle.get(), 5 * PERIOD);
    }
}
