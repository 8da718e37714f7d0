//! The `sim` provider: a network in one process's memory, whose every choice comes from a seed.
//!
//! Messages and offers take random times on a simulated clock, so they overtake each other. Nothing
//! is copied into a message for speed, and a source is held until it has been received.

mod chance;
mod network;
mod segments;
mod tags;

use std::os::fd::BorrowedFd;
use std::sync::Arc;

pub use chance::SimRng;
pub use network::{Faults, SimNetwork, SimTime, Tap};
use parking_lot::Mutex;

use super::{
    Activity, Endpoint, Flags, Frame, Messages, OfferId, Opening, PeId, Provider, Result, Segments,
    Table, Tagged, Transfers,
};
use charmeuse_memory::{Buffer, SendBuffer, downcast_ref};

pub const NAME: &str = "sim";

/// Outside a job nothing else moves the clock, so each poll does, by this much.
const TICK: SimTime = SimTime(5_000);

pub(super) struct Sim;

impl Provider for Sim {
    fn name(&self) -> &'static str {
        NAME
    }

    fn probe(&self) -> Result<String> {
        Ok("a simulated network".into())
    }

    fn tables(&self) -> Vec<Table> {
        vec![
            Table::new::<dyn Messages>(&Unordered, Flags::NONE),
            Table::new::<dyn Messages>(&Ordered, Flags::ORDERED),
            Table::new::<dyn Transfers>(&Sim, Flags::NONE),
            Table::new::<dyn Tagged>(&Sim, Flags::NONE),
            Table::new::<dyn Segments>(&Sim, Flags::NONE),
        ]
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        opening
            .require_one_process("the provider `sim` simulates its processes; use `+sim SEED`")?;
        let network = SimNetwork::new(opening.0.pe_count, SimRng::new(0), Faults::default());
        let network = Arc::new(Mutex::new(network));
        let open = |me| Box::new(Station { network: network.clone(), me, tick: TICK }) as _;
        Ok(opening.pes().map(open).collect())
    }
}

/// An endpoint of a network whose clock the caller moves.
pub fn endpoint(network: &Arc<Mutex<SimNetwork>>, me: PeId) -> Box<dyn Endpoint> {
    Box::new(Station { network: network.clone(), me, tick: SimTime(0) })
}

/// How many fetches wait for an offer that has not arrived, if `endpoint` is this provider's.
pub(super) fn awaited_offers(endpoint: &dyn Endpoint) -> Option<usize> {
    let Station { network, me, .. } = downcast_ref(endpoint)?;
    Some(network.lock().node(*me).fetches.len())
}

struct Station {
    network: Arc<Mutex<SimNetwork>>,
    me: PeId,
    tick: SimTime,
}

fn with_network<R>(at: &mut dyn Endpoint, work: impl FnOnce(&mut SimNetwork, PeId) -> R) -> R {
    let station = at.state::<Station>();
    work(&mut station.network.lock(), station.me)
}

impl Endpoint for Station {
    fn poll(&mut self, _: Activity) -> Result<Activity> {
        // Dropping a source can send, so it is done after the lock is gone.
        let mut taken = Vec::new();
        let mut network = self.network.lock();
        network.now = network.now + self.tick;
        network.poll(self.me, &mut taken)
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        Ok(None)
    }

    fn route(&mut self, _: PeId) -> Result<String> {
        Ok("the simulated network".into())
    }

    fn drain(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn disconnect(&mut self) -> Result<bool> {
        let undelivered = self.network.lock().close(self.me);
        drop(undelivered);
        Ok(true)
    }
}

struct Unordered;

impl Messages for Unordered {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        with_network(at, |network, me| network.send(Frame::new(me, [head, tail].concat()), to))
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        let next = with_network(at, |network, me| network.node(me).frames.pop_front());
        next.map(|next| *frame = next).is_some()
    }
}

struct Ordered;

impl Messages for Ordered {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        let bytes = [head, tail].concat();
        with_network(at, |network, me| network.send_ordered(Frame::new(me, bytes), to))
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        with_network(at, |network, me| network.node(me).sequences.receive(frame))
    }
}

impl Transfers for Sim {
    fn longest_inline(&self) -> usize {
        0
    }

    fn offer(
        &self,
        at: &mut dyn Endpoint,
        to: PeId,
        serial: u64,
        source: SendBuffer<u8>,
    ) -> Result<()> {
        with_network(at, |network, from| network.offer(OfferId { from, serial }, to, source))
    }

    fn fetch(&self, at: &mut dyn Endpoint, offer: OfferId, sink: Buffer<u8>) -> Result<()> {
        with_network(at, |network, me| network.fetch(me, offer, sink))
    }

    fn fetched(&self, at: &mut dyn Endpoint) -> Option<(OfferId, Buffer<u8>)> {
        with_network(at, |network, me| network.node(me).fetched.pop_front())
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        with_network(at, |network, me| network.node(me).offers_taken)
    }
}
