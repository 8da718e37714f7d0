//! The simulated network: for each PE, the events on their way to it, ordered by their times.
//!
//! An event is a closure, which a poll of its PE runs under the network's lock. Dropping a program's buffer
//! can send, so buffers are dropped only after that lock is gone.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU32;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use charmeuse_memory::{Buffer, SendBuffer, SharedWords};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::rng::{SimRng, SimTime};
use crate::endpoint::{Activity, Endpoint};
use crate::error::{Error, Result};
use crate::interfaces::{Frame, OfferId, OperationId, Reception};
use crate::reorder::Reorderer;
use crate::topology::PeId;

/// How reports name this network.
pub const DESCRIPTION: &str = "the simulated network";

/// A hook that sees each frame as it is sent, with its destination, and may change it.
pub type Tap = Box<dyn FnMut(&mut Frame, PeId) + Send>;

/// Something that happens at a PE at a later simulated time.
type SimEvent = Box<dyn FnOnce(&mut SimNetwork) -> Result<()> + Send>;

/// A tagged message, and the PE that waits for it to be taken, unless it is a copy.
pub(super) type TaggedMessage = (SendBuffer<u8>, Option<PeId>);

/// One PE's part of the network.
#[derive(Default)]
pub(super) struct PeState {
    typical_delay: SimTime,
    /// The events to come, by their time, and then in the order that they were made.
    pending: BTreeMap<(SimTime, u64), SimEvent>,
    /// The sources that the current poll is done with.
    pub(super) spent: Vec<SendBuffer<u8>>,

    pub(super) frames: VecDeque<Frame>,
    pub(super) reorderer: Reorderer,

    pub(super) offers: BTreeMap<OfferId, SendBuffer<u8>>,
    pub(super) fetches: BTreeMap<OfferId, Buffer<u8>>,
    pub(super) fetched: VecDeque<(OfferId, Buffer<u8>)>,
    pub(super) offers_taken: u64,

    /// When the last tagged message for each PE and tag arrives, as far as that is still to come.
    pub(super) arrivals: BTreeMap<(PeId, u64), SimTime>,
    /// How many more tagged messages go before past times are dropped from `arrivals`.
    pub(super) sends_until_sweep: usize,
    /// The unmatched messages and posts, by their tags and then in the order that they came.
    pub(super) messages: BTreeMap<(u64, u64), TaggedMessage>,
    pub(super) posts: BTreeMap<(u64, u64), (OperationId, Buffer<u8>)>,
    /// The key of each of `posts`, by which it is cancelled.
    pub(super) post_keys: FxHashMap<OperationId, (u64, u64)>,
    pub(super) received: VecDeque<Reception>,
    pub(super) tagged_taken: u64,

    pub(super) segments: BTreeMap<u64, SharedWords>,
    pub(super) finished: VecDeque<(OperationId, Option<Buffer<u8>>)>,
}

/// All of a simulated network's state, which its endpoints share under one lock.
pub struct SimNetwork {
    /// The simulated clock.
    pub now: SimTime,
    /// The hook that each unordered frame passes first.
    pub tap: Option<Tap>,
    /// One unordered frame in this many is lost, on average.
    pub loss: Option<NonZeroU32>,
    /// The frames lost, by sender and receiver.
    pub lost: BTreeMap<(PeId, PeId), u64>,
    /// The PEs that have had a new first event since the clock's owner last emptied this.
    pub with_new_events: Option<Vec<PeId>>,
    pub(super) rng: SimRng,
    pes: Vec<PeState>,
    serial: u64,
}

impl SimNetwork {
    /// An idle network between `pes` PEs, which loses nothing.
    pub fn new(pes: u32, mut rng: SimRng) -> Self {
        let idle = |_| PeState { typical_delay: rng.typical_delay(), ..PeState::default() };
        let pes = (0..pes).map(idle).collect();
        let (now, tap, loss, lost, with_new_events, serial) = Default::default();
        Self { now, tap, loss, lost, with_new_events, rng, pes, serial }
    }

    pub(super) fn pe(&mut self, pe: PeId) -> &mut PeState {
        &mut self.pes[pe.0 as usize]
    }

    /// A number that is higher than all before it.
    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// When a poll by `pe` will next find something.
    pub fn next_event(&self, pe: PeId) -> Option<SimTime> {
        self.pes[pe.0 as usize].pending.keys().next().map(|&(time, _)| time)
    }

    /// Has `event` happen at the PE `at`, after a random delay.
    pub(super) fn later(
        &mut self,
        at: PeId,
        event: impl FnOnce(&mut Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.after(SimTime(0), at, Box::new(event)).map(drop)
    }

    /// As [`later`](Self::later), but after any event that is due at `earliest`. Returns when it is due.
    pub(super) fn after(
        &mut self,
        earliest: SimTime,
        at: PeId,
        event: SimEvent,
    ) -> Result<SimTime> {
        let serial = self.next_serial();
        let pe = self.pes.get_mut(at.0 as usize).ok_or(Error::Unreachable(at))?;
        let due = (earliest.max(self.now + self.rng.delay(pe.typical_delay)), serial);
        if pe.pending.keys().next().is_none_or(|first| due < *first) {
            self.with_new_events.iter_mut().for_each(|with_new_events| with_new_events.push(at));
        }
        pe.pending.insert(due, event);
        Ok(due.0)
    }
}

/// One PE's handle to the shared network. Each poll moves the clock by `tick`.
pub(crate) struct SimEndpoint {
    pub(super) network: Arc<Mutex<SimNetwork>>,
    pub(super) me: PeId,
    pub(super) tick: SimTime,
}

impl SimEndpoint {
    /// How many fetches wait for an offer that has not arrived.
    pub(crate) fn awaited_offers(&self) -> usize {
        self.network.lock().pe(self.me).fetches.len()
    }
}

impl Endpoint for SimEndpoint {
    fn poll(&mut self, _: Activity) -> Result<Activity> {
        let mut network = self.network.lock();
        network.now = network.now + self.tick;
        let (now, mut activity) = (network.now, Activity::Idle);
        while let Some(due) =
            network.pe(self.me).pending.first_entry().filter(|it| it.key().0 <= now)
        {
            activity = Activity::Busy;
            due.remove()(&mut network)?;
        }
        let _spent = std::mem::take(&mut network.pe(self.me).spent);
        drop(network);
        Ok(activity)
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        Ok(None)
    }

    fn route(&mut self, _: PeId) -> Result<String> {
        Ok(DESCRIPTION.into())
    }

    fn drain(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn disconnect(&mut self) -> Result<bool> {
        let mut network = self.network.lock();
        let undelivered = std::mem::take(network.pe(self.me));
        network.pe(self.me).typical_delay = undelivered.typical_delay;
        drop(network);
        Ok(true)
    }
}
