//! What is on its way through the simulated network.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU32;
use std::ops::Add;

use super::{SimRng, segments, tags};
use crate::sequence::Sequences;
use crate::{Activity, Error, Frame, OfferId, PeId, Result};
use charmeuse_memory::{Buffer, SendBuffer};

/// Simulated nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SimTime(pub u64);

impl Add for SimTime {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Sees each frame as it is sent, with its destination, and may change it.
pub type Tap = Box<dyn FnMut(&mut Frame, PeId) + Send>;

/// What the network does to frames besides delaying them.
#[derive(Default)]
pub struct Faults {
    /// One in this many is lost, on average.
    pub loss: Option<NonZeroU32>,
    pub tap: Option<Tap>,
}

pub(super) enum Event {
    Frame(Frame),
    OrderedFrame(u64, Frame),
    Offer(OfferId, SendBuffer<u8>),
    /// The source is read only now, as late as a real network could.
    Copy(OfferId, SendBuffer<u8>, Buffer<u8>),
    Taken(SendBuffer<u8>),
    Tagged(tags::Event),
    Access(segments::Event),
}

/// One PE's part of the network.
#[derive(Default)]
pub(super) struct Node {
    pace: SimTime,
    /// By their time, and then in the order that they were made.
    coming: BTreeMap<(SimTime, u64), Event>,
    pub(super) frames: VecDeque<Frame>,
    pub(super) sequences: Sequences,
    offers: BTreeMap<OfferId, SendBuffer<u8>>,
    pub(super) fetches: BTreeMap<OfferId, Buffer<u8>>,
    pub(super) fetched: VecDeque<(OfferId, Buffer<u8>)>,
    pub(super) offers_taken: u64,
    pub(super) tags: tags::Node,
    pub(super) segments: segments::Node,
}

pub struct SimNetwork {
    pub now: SimTime,
    /// The frames lost, by sender and receiver.
    pub lost: BTreeMap<(PeId, PeId), u64>,
    /// The PEs that have had a new first event since the clock's owner last emptied this.
    pub with_new_events: Option<Vec<PeId>>,
    nodes: Vec<Node>,
    events: u64,
    chance: SimRng,
    faults: Faults,
}

impl SimNetwork {
    pub fn new(pes: u32, mut chance: SimRng, faults: Faults) -> Self {
        let nodes =
            (0..pes).map(|_| Node { pace: chance.typical_delay(), ..Node::default() }).collect();
        Self {
            now: SimTime(0),
            lost: BTreeMap::new(),
            with_new_events: None,
            nodes,
            events: 0,
            chance,
            faults,
        }
    }

    pub(super) fn node(&mut self, pe: PeId) -> &mut Node {
        &mut self.nodes[pe.0 as usize]
    }

    /// When a poll by `pe` will next find something.
    pub fn next_event(&self, pe: PeId) -> Option<SimTime> {
        self.nodes[pe.0 as usize].coming.keys().next().map(|&(time, _)| time)
    }

    pub(super) fn dispatch(&mut self, to: PeId, event: Event) -> Result<()> {
        self.dispatch_after(SimTime(0), to, event).map(drop)
    }

    /// Returns when the event is due, which is after any that is due at `earliest`.
    pub(super) fn dispatch_after(
        &mut self,
        earliest: SimTime,
        to: PeId,
        event: Event,
    ) -> Result<SimTime> {
        let node = self.nodes.get_mut(to.0 as usize);
        let node = node.ok_or_else(|| Error::new(format!("there is no {to} to reach")))?;
        self.events += 1;
        let due = (earliest.max(self.now + self.chance.delay(node.pace)), self.events);
        if node.coming.keys().next().is_none_or(|first| due < *first) {
            self.with_new_events.iter_mut().for_each(|with_new_events| with_new_events.push(to));
        }
        node.coming.insert(due, event);
        Ok(due.0)
    }

    pub(super) fn send(&mut self, mut frame: Frame, to: PeId) -> Result<()> {
        self.faults.tap.iter_mut().for_each(|tap| tap(&mut frame, to));
        if self.faults.loss.is_some_and(|one_in| self.chance.below(one_in.get()) == 0) {
            *self.lost.entry((frame.from, to)).or_default() += 1;
            return Ok(());
        }
        self.dispatch(to, Event::Frame(frame))
    }

    pub(super) fn send_ordered(&mut self, frame: Frame, to: PeId) -> Result<()> {
        let number = self.node(frame.from).sequences.number(to);
        self.dispatch(to, Event::OrderedFrame(number, frame))
    }

    pub(super) fn offer(&mut self, id: OfferId, to: PeId, source: SendBuffer<u8>) -> Result<()> {
        self.dispatch(to, Event::Offer(id, source))
    }

    pub(super) fn fetch(&mut self, me: PeId, id: OfferId, sink: Buffer<u8>) -> Result<()> {
        self.node(me).fetches.insert(id, sink);
        self.match_up(me, id)
    }

    fn match_up(&mut self, me: PeId, id: OfferId) -> Result<()> {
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
        while let Some(due) = self.node(me).coming.first_entry().filter(|it| it.key().0 <= now) {
            activity = Activity::Busy;
            let event = due.remove();
            let node = self.node(me);
            match event {
                Event::Frame(frame) => node.frames.push_back(frame),
                Event::OrderedFrame(number, frame) => node.sequences.arrived(number, frame),
                Event::Offer(id, source) => {
                    node.offers.insert(id, source);
                    self.match_up(me, id)?;
                }
                Event::Copy(_, source, sink) if source.len() != sink.len() => {
                    let (offered, announced) = (source.len(), sink.len());
                    return Err(Error::new(format!(
                        "{offered} bytes came where {announced} were announced"
                    )));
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
                Event::Tagged(event) => taken.extend(tags::happen(self, me, event)?),
                Event::Access(event) => taken.extend(segments::happen(self, me, event)?),
            }
        }
        Ok(activity)
    }

    /// Gives up all that is meant for `me`, for the caller to drop.
    pub(super) fn close(&mut self, me: PeId) -> Node {
        let pace = self.node(me).pace;
        std::mem::replace(self.node(me), Node { pace, ..Node::default() })
    }
}
