//! The simulated network: for each PE, the events on their way to it, ordered by their times.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU32;

use charmeuse_memory::{Buffer, SendBuffer};

use super::rng::{SimRng, SimTime};
use super::segments::{AccessEvent, Allocations};
use super::tags::{TagEvent, Tags};
use crate::endpoint::Activity;
use crate::error::{Error, Result};
use crate::interfaces::{Frame, OfferId};
use crate::reorder::Reorderer;
use crate::topology::PeId;

/// A hook that sees each frame as it is sent, with its destination, and may change it.
pub type Tap = Box<dyn FnMut(&mut Frame, PeId) + Send>;

/// What the network does to frames besides delaying them.
#[derive(Default)]
pub struct Faults {
    /// One frame in this many is lost, on average.
    pub loss: Option<NonZeroU32>,
    /// The hook that each frame passes first.
    pub tap: Option<Tap>,
}

/// Something that happens at a PE at a later simulated time.
pub(super) enum Event {
    Frame(Frame),
    OrderedFrame(u64, Frame),
    Offer(OfferId, SendBuffer<u8>),
    /// An offer's data moves. The source is read only now, as late as a real network could read it.
    Copy(OfferId, SendBuffer<u8>, Buffer<u8>),
    Taken(SendBuffer<u8>),
    Tagged(TagEvent),
    Access(AccessEvent),
}

/// One PE's part of the network.
#[derive(Default)]
pub(super) struct Node {
    typical_delay: SimTime,
    /// The events to come, by their time, and then in the order that they were made.
    pending: BTreeMap<(SimTime, u64), Event>,
    pub(super) frames: VecDeque<Frame>,
    pub(super) reorderer: Reorderer,
    offers: BTreeMap<OfferId, SendBuffer<u8>>,
    pub(super) fetches: BTreeMap<OfferId, Buffer<u8>>,
    pub(super) fetched: VecDeque<(OfferId, Buffer<u8>)>,
    pub(super) offers_taken: u64,
    pub(super) tags: Tags,
    pub(super) segments: Allocations,
}

/// All of a simulated network's state, which its endpoints share under one lock.
pub struct SimNetwork {
    /// The simulated clock.
    pub now: SimTime,
    /// The frames lost, by sender and receiver.
    pub lost: BTreeMap<(PeId, PeId), u64>,
    /// The PEs that have had a new first event since the clock's owner last emptied this.
    pub with_new_events: Option<Vec<PeId>>,
    nodes: Vec<Node>,
    events: u64,
    rng: SimRng,
    faults: Faults,
}

impl SimNetwork {
    /// An idle network between `pes` PEs.
    pub fn new(pes: u32, mut rng: SimRng, faults: Faults) -> Self {
        let nodes = (0..pes)
            .map(|_| Node { typical_delay: rng.typical_delay(), ..Node::default() })
            .collect();
        let (now, lost, with_new_events, events) = Default::default();
        Self { now, lost, with_new_events, nodes, events, rng, faults }
    }

    pub(super) fn node(&mut self, pe: PeId) -> &mut Node {
        &mut self.nodes[pe.0 as usize]
    }

    /// When a poll by `pe` will next find something.
    pub fn next_event(&self, pe: PeId) -> Option<SimTime> {
        self.nodes[pe.0 as usize].pending.keys().next().map(|&(time, _)| time)
    }

    pub(super) fn dispatch(&mut self, to: PeId, event: Event) -> Result<()> {
        self.dispatch_after(SimTime(0), to, event).map(drop)
    }

    /// Schedules an event after any that is due at `earliest`, and returns when it is due.
    pub(super) fn dispatch_after(
        &mut self,
        earliest: SimTime,
        to: PeId,
        event: Event,
    ) -> Result<SimTime> {
        let node = self.nodes.get_mut(to.0 as usize);
        let node = node.ok_or_else(|| Error::Unreachable(to))?;
        self.events += 1;
        let due = (earliest.max(self.now + self.rng.delay(node.typical_delay)), self.events);
        if node.pending.keys().next().is_none_or(|first| due < *first) {
            self.with_new_events.iter_mut().for_each(|with_new_events| with_new_events.push(to));
        }
        node.pending.insert(due, event);
        Ok(due.0)
    }

    pub(super) fn send(&mut self, mut frame: Frame, to: PeId) -> Result<()> {
        self.faults.tap.iter_mut().for_each(|tap| tap(&mut frame, to));
        if self.faults.loss.is_some_and(|one_in| self.rng.below(one_in.get()) == 0) {
            *self.lost.entry((frame.from, to)).or_default() += 1;
            return Ok(());
        }
        self.dispatch(to, Event::Frame(frame))
    }

    pub(super) fn send_ordered(&mut self, frame: Frame, to: PeId) -> Result<()> {
        let number = self.node(frame.from).reorderer.number(to);
        self.dispatch(to, Event::OrderedFrame(number, frame))
    }

    pub(super) fn offer(&mut self, id: OfferId, to: PeId, source: SendBuffer<u8>) -> Result<()> {
        self.dispatch(to, Event::Offer(id, source))
    }

    pub(super) fn fetch(&mut self, me: PeId, id: OfferId, sink: Buffer<u8>) -> Result<()> {
        self.node(me).fetches.insert(id, sink);
        self.start_copy_if_matched(me, id)
    }

    fn start_copy_if_matched(&mut self, me: PeId, id: OfferId) -> Result<()> {
        let Node { offers, fetches, .. } = self.node(me);
        if !offers.contains_key(&id) || !fetches.contains_key(&id) {
            return Ok(());
        }
        let (source, sink) = offers.remove(&id).zip(fetches.remove(&id)).expect("seen above");
        self.dispatch(me, Event::Copy(id, source, sink))
    }

    /// Acts on the events that are due at `me`. Sources that it is done with go to `taken`.
    pub(super) fn poll(&mut self, me: PeId, taken: &mut Vec<SendBuffer<u8>>) -> Result<Activity> {
        let (now, mut activity) = (self.now, Activity::Idle);
        while let Some(due) = self.node(me).pending.first_entry().filter(|it| it.key().0 <= now) {
            activity = Activity::Busy;
            let event = due.remove();
            let node = self.node(me);
            match event {
                Event::Frame(frame) => node.frames.push_back(frame),
                Event::OrderedFrame(number, frame) => node.reorderer.arrived(number, frame),
                Event::Offer(id, source) => {
                    node.offers.insert(id, source);
                    self.start_copy_if_matched(me, id)?;
                }
                Event::Copy(_, source, sink) if source.len() != sink.len() => {
                    let (offered, announced) = (source.len(), sink.len());
                    return Err(Error::LengthMismatch { offered, announced });
                }
                Event::Copy(id, source, mut sink) => {
                    sink.copy_from_slice(&source);
                    node.fetched.push_back((id, sink));
                    self.dispatch(id.from, Event::Taken(source))?;
                }
                Event::Taken(source) => {
                    node.offers_taken += 1;
                    taken.push(source);
                }
                Event::Tagged(event) => {
                    let next = node.tags.handle(me, event, taken);
                    next.map_or(Ok(()), |(to, event)| self.dispatch(to, Event::Tagged(event)))?;
                }
                Event::Access(event) => {
                    let next = node.segments.handle(event, taken)?;
                    next.map_or(Ok(()), |(to, event)| self.dispatch(to, Event::Access(event)))?;
                }
            }
        }
        Ok(activity)
    }

    /// Removes all that is meant for `me`, for the caller to drop outside the lock.
    pub(super) fn close(&mut self, me: PeId) -> Node {
        let typical_delay = self.node(me).typical_delay;
        std::mem::replace(self.node(me), Node { typical_delay, ..Node::default() })
    }
}
