//! The provider's tables, on top of one worker and its lanes.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Address;
use super::context::Context;
use super::lanes::{Inlets, Outlet};
use super::operation::{Arrival, Header, Rendezvous, Work};
use super::worker::{Endpoint, Worker};
use crate::buffer::{Registrar, Sink, Source};
use crate::provider::sleep::Waker;
use crate::provider::{
    self, Activity, Closing, FetchId, Frame, Frames, OfferId, PeId, Result, Transfers,
};

/// While frames come by lanes and UCX has nothing to do, this many idle polls in a row leave it
/// alone: its progress takes as long as a frame's crossing.
const SKIPPED_POLLS: u32 = 15;

/// Another process's PE, once something has been sent to it. A job has the square of its PEs in
/// pairs, so they are not connected in advance.
struct Peer {
    outlet: Option<Outlet>,
    endpoint: Endpoint,
}

impl Peer {
    /// Tells it to look at its lane from `me`. Being an active message, this also wakes it.
    #[cold]
    fn knock(&self, worker: &mut Worker, me: PeId) {
        worker.send(&self.endpoint, Work::Knock(Header::new(me, 0)));
    }
}

pub(super) struct Link {
    context: Arc<Context>,
    me: PeId,
    addresses: Arc<[Address]>,
    // Fields drop in this order, and outlets must go before the worker.
    peers: Vec<Peer>,
    worker: Worker,
    inlets: Option<Inlets>,
    /// Each PE's place in `peers`.
    places: FxHashMap<PeId, usize>,
    waker: Waker,
    armed: bool,
    skips_left: u32,
    lanes_first: bool,
    closing: Option<Closing>,
    offers_made: u64,
    offers_taken: u64,
    /// Offers that wait for their fetch, and fetches that wait for their offer.
    offers: FxHashMap<OfferId, Rendezvous>,
    fetches: FxHashMap<OfferId, (FetchId, Sink)>,
    frames: VecDeque<Vec<u8>>,
    fetched: VecDeque<(FetchId, Sink)>,
}

// SAFETY: the worker's thread mode is "serialized", and all that the pointers in here reach is used
// only through `&mut self`, or is made for sharing.
unsafe impl Send for Link {}

impl Link {
    /// A link for PE `me` of `pes`, and its address.
    pub(super) fn new(context: &Arc<Context>, me: PeId, pes: u32) -> Result<(Self, Address)> {
        let worker = Worker::new(context)?;
        let (inlets, segment) = Inlets::allocate(context, pes).unzip();
        let address = Address { worker: worker.address()?, segment };
        let link = Self {
            context: context.clone(),
            me,
            addresses: Arc::default(),
            peers: Vec::new(),
            worker,
            inlets,
            places: FxHashMap::default(),
            waker: Waker::default(),
            armed: false,
            skips_left: 0,
            lanes_first: true,
            closing: None,
            offers_made: 0,
            offers_taken: 0,
            offers: FxHashMap::default(),
            fetches: FxHashMap::default(),
            frames: VecDeque::new(),
            fetched: VecDeque::new(),
        };
        Ok((link, address))
    }

    /// Opens the link to the PEs whose addresses these are.
    pub(super) fn knowing(mut self, addresses: Arc<[Address]>) -> Self {
        self.worker.expose();
        Self { addresses, ..self }
    }

    #[inline]
    fn place_of(&mut self, id: PeId) -> Result<usize> {
        match self.places.get(&id) {
            Some(&place) => Ok(place),
            None => self.connect(id),
        }
    }

    #[cold]
    fn connect(&mut self, id: PeId) -> Result<usize> {
        let (address, place) = (&self.addresses[id.0 as usize], self.peers.len());
        let endpoint = self.worker.connect(id, &address.worker)?;
        // SAFETY: a peer is connected once, and `close` drops its outlet before its endpoint.
        let outlet = address.segment.as_ref().and_then(|segment| unsafe {
            Outlet::attach(&self.context, endpoint.raw(), segment, self.me)
        });
        let peer = Peer { outlet, endpoint };
        if peer.outlet.is_some() {
            peer.knock(&mut self.worker, self.me);
        }
        self.peers.push(peer);
        self.places.insert(id, place);
        Ok(place)
    }

    #[inline]
    fn progress(&mut self) -> Result<Activity> {
        let mut activity = self.worker.progress();
        while self.worker.has_events() {
            activity = Activity::Busy;
            if let Some(arrival) = self.worker.next_arrival()? {
                self.accept(arrival)?;
            }
        }
        Ok(activity)
    }

    fn accept(&mut self, arrival: Arrival) -> Result<()> {
        match arrival {
            Arrival::LongFrame(data) | Arrival::Offer(_, data) if self.closing.is_some() => {
                self.worker.decline(data);
            }
            _ if self.closing.is_some() => {}
            Arrival::Frame(frame) => self.frames.push_back(frame),
            Arrival::Fetched(id, sink) => self.fetched.push_back((id, sink)),
            Arrival::OfferTaken => self.offers_taken += 1,
            Arrival::Knock(header) => {
                self.inlets.iter_mut().for_each(|inlets| inlets.open(header.sender()))
            }
            Arrival::LongFrame(data) => {
                let room = vec![0; data.bytes];
                self.worker.receive(data, Work::ReceiveFrame(room))?;
            }
            Arrival::Offer(header, data) => {
                let offer = OfferId { from: header.sender(), serial: header.serial() };
                match self.fetches.remove(&offer) {
                    Some((id, sink)) => self.worker.receive(data, Work::Fetch(id, sink))?,
                    None => _ = self.offers.insert(offer, data),
                }
            }
        }
        Ok(())
    }
}

impl Frames for Link {
    fn send(&mut self, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        let place = self.place_of(to)?;
        let peer = &mut self.peers[place];
        let written =
            peer.outlet.as_mut().and_then(|outlet| outlet.write(head, tail).then_some(outlet));
        match written.map(|outlet| self.waker.sent(place, outlet.sleep())) {
            Some(true) => peer.knock(&mut self.worker, self.me),
            Some(false) => {}
            None => {
                head.extend_from_slice(tail);
                self.worker.send(&peer.endpoint, Work::SendFrame(std::mem::take(head)));
            }
        }
        Ok(())
    }

    fn poll(&mut self, caller: Activity) -> Result<Activity> {
        self.waker.settle(
            |place| self.peers[place].outlet.as_ref().expect("it was written to").sleep(),
            |place| self.peers[place].knock(&mut self.worker, self.me),
        );
        if let (true, Some(inlets)) = (std::mem::take(&mut self.armed), &self.inlets) {
            inlets.sleep().end();
            self.skips_left = 0;
        }
        let lanes_suffice = self.inlets.as_ref().is_some_and(Inlets::any_open)
            && self.worker.is_idle()
            && self.fetches.is_empty();
        if caller == Activity::Idle && lanes_suffice && self.skips_left > 0 {
            self.skips_left -= 1;
            return Ok(Activity::Idle);
        }
        let activity = self.progress()?;
        self.skips_left = if activity == Activity::Idle { SKIPPED_POLLS } else { 0 };
        Ok(activity)
    }

    fn receive(&mut self, frame: &mut Frame) -> bool {
        // The two ways take turns, so that a flood on one cannot starve the other.
        self.lanes_first = !self.lanes_first || self.frames.is_empty();
        let mut from_lanes = || self.inlets.as_mut().is_some_and(|inlets| inlets.read(frame));
        if self.lanes_first && from_lanes() {
            return true;
        }
        self.frames.pop_front().map(|head| *frame = Frame { head, tail: Vec::new() }).is_some()
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        self.armed = true;
        if let Some(inlets) = &self.inlets {
            inlets.sleep().begin();
            if inlets.has_frame() {
                return Ok(None);
            }
        }
        self.worker.arm()
    }
}

impl Transfers for Link {
    fn offer(&mut self, to: PeId, source: Source) -> Result<OfferId> {
        let (place, serial) = (self.place_of(to)?, self.offers_made);
        self.offers_made += 1;
        self.worker
            .send(&self.peers[place].endpoint, Work::Offer(Header::new(self.me, serial), source));
        Ok(OfferId { from: self.me, serial })
    }

    fn fetch(&mut self, offer: OfferId, sink: Sink, id: FetchId) -> Result<()> {
        match self.offers.remove(&offer) {
            Some(data) => self.worker.receive(data, Work::Fetch(id, sink))?,
            None => _ = self.fetches.insert(offer, (id, sink)),
        }
        Ok(())
    }

    fn next_fetched(&mut self) -> Option<(FetchId, Sink)> {
        self.fetched.pop_front()
    }

    fn offers_taken(&self) -> u64 {
        self.offers_taken
    }
}

impl provider::Link for Link {
    fn registrar(&self) -> Box<dyn Registrar> {
        Box::new(self.context.clone())
    }

    fn close(&mut self, step: Closing) -> Result<bool> {
        match (self.closing.replace(step), step) {
            (None, Closing::Drain) => {
                for (_, data) in self.offers.drain() {
                    self.worker.decline(data);
                }
                self.worker.flush();
            }
            (Some(Closing::Drain), Closing::Disconnect) => {
                let endpoints: Vec<_> = self.peers.drain(..).map(|peer| peer.endpoint).collect();
                self.worker.disconnect(endpoints);
            }
            _ => {}
        }
        while self.progress()? == Activity::Busy {}
        Ok(self.worker.is_idle())
    }
}
