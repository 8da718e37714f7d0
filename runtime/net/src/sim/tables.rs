//! The provider's tables. Each operation locks the whole network.
//!
//! ```text
//! transfer:  the offer arrives ─► once it is fetched, the data is copied ─► the sender drops its source
//! tagged:    messages arrive and are matched in order ─► each post finishes ─► the sender drops its source
//! segment:   a put or a get reaches the owner's memory, in any order ─► it finishes at the requester
//! ```
//!
//! Each step is an event of its own. A source is read only in the step that copies it, which is as late as
//! a real network could read it. No process maps another's memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use charmeuse_memory::{Buffer, SendBuffer, SharedMemory, SharedWords, WordAccess};
use parking_lot::{MappedMutexGuard, MutexGuard};

use super::network::{PeState, SimEndpoint, SimNetwork, TaggedMessage};
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::interfaces::*;
use crate::private_interfaces::Diagnostics;
use crate::table::{Flags, Table};
use crate::topology::PeId;

pub(super) fn all() -> Vec<Table> {
    vec![
        Table::new::<dyn Messages>(&SimTables, Flags::NONE),
        Table::new::<dyn Messages>(&SimOrdered, Flags::ORDERED),
        Table::new::<dyn Transfers>(&SimTables, Flags::NONE),
        Table::new::<dyn Tagged>(&SimTables, Flags::NONE),
        Table::new::<dyn Segments>(&SimTables, Flags::NONE),
        Table::new::<dyn Diagnostics>(&SimTables, Flags::NONE),
    ]
}

/// Locks an endpoint's network, and also returns the endpoint's PE.
fn lock(at: &mut dyn Endpoint) -> (MutexGuard<'_, SimNetwork>, PeId) {
    let endpoint = at.state::<SimEndpoint>();
    (endpoint.network.lock(), endpoint.me)
}

/// Locks an endpoint's network, for the state of its own PE.
fn own(at: &mut dyn Endpoint) -> MappedMutexGuard<'_, PeState> {
    let (network, me) = lock(at);
    MutexGuard::map(network, |network| network.pe(me))
}

/// The tables that promise no order. Their frames overtake each other, and can be lost or changed.
struct SimTables;

impl Messages for SimTables {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        let (mut network, me) = lock(at);
        let mut frame = Frame::new(me, [head, tail].concat());
        network.tap.iter_mut().for_each(|tap| tap(&mut frame, to));
        if network.loss.is_some_and(|one_in| network.rng.below(one_in.get()) == 0) {
            *network.lost.entry((frame.from, to)).or_default() += 1;
            return Ok(());
        }
        network.later(to, move |network| {
            network.pe(to).frames.push_back(frame);
            Ok(())
        })
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        own(at).frames.pop_front().map(|next| *frame = next).is_some()
    }
}

/// The table whose frames are numbered, and wait at the receiver for those before them.
struct SimOrdered;

impl Messages for SimOrdered {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        let (mut network, me) = lock(at);
        let frame = Frame::new(me, [head, tail].concat());
        let number = network.pe(me).reorderer.number(to);
        network.later(to, move |network| {
            network.pe(to).reorderer.arrived(me, number, frame);
            Ok(())
        })
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        own(at).reorderer.receive(frame)
    }
}

impl SimNetwork {
    /// Starts the copy of an offer to `me`, if it has both arrived and been fetched.
    fn match_offer(&mut self, me: PeId, id: OfferId) -> Result<()> {
        let PeState { offers, fetches, .. } = self.pe(me);
        if !offers.contains_key(&id) || !fetches.contains_key(&id) {
            return Ok(());
        }
        let (source, mut sink) = offers.remove(&id).zip(fetches.remove(&id)).expect("seen above");
        self.later(me, move |network| {
            if source.len() != sink.len() {
                return Err(Error::LengthMismatch { offered: source.len(), announced: sink.len() });
            }
            sink.copy_from_slice(&source);
            network.pe(me).fetched.push_back((id, sink));
            network.release(id.from, source, |sender| sender.offers_taken += 1)
        })
    }

    /// Has `sender` drop its source, and `note` that.
    fn release(
        &mut self,
        sender: PeId,
        source: SendBuffer<u8>,
        note: impl FnOnce(&mut PeState) + Send + 'static,
    ) -> Result<()> {
        self.later(sender, move |network| {
            note(network.pe(sender));
            network.pe(sender).spent.push(source);
            Ok(())
        })
    }

    fn send_tagged(&mut self, me: PeId, to: PeId, tag: u64, message: TaggedMessage) -> Result<()> {
        let (now, pe) = (self.now, self.pe(me));
        pe.sends_until_sweep = pe.sends_until_sweep.checked_sub(1).unwrap_or_else(|| {
            pe.arrivals.retain(|_, time| *time > now);
            pe.arrivals.len()
        });
        let earliest = pe.arrivals.get(&(to, tag)).copied().unwrap_or_default();
        let arrive = move |network: &mut Self| {
            if let Some(post) = take_oldest(&mut network.pe(to).posts, tag) {
                network.pe(to).post_keys.remove(&post.0);
                return network.finish_post(to, post, Some(message));
            }
            let serial = network.next_serial();
            network.pe(to).messages.insert((tag, serial), message);
            Ok(())
        };
        let due = self.after(earliest, to, Box::new(arrive))?;
        self.pe(me).arrivals.insert((to, tag), due);
        Ok(())
    }

    /// Finishes a post of `me`. One without a message has been cancelled.
    fn finish_post(
        &mut self,
        me: PeId,
        (id, mut sink): (OperationId, Buffer<u8>),
        message: Option<TaggedMessage>,
    ) -> Result<()> {
        self.later(me, move |network| {
            let data = message.as_ref().map(|(data, _)| &data[..]);
            data.inspect(|data| _ = sink.get_mut(..data.len()).map(|it| it.copy_from_slice(data)));
            network.pe(me).received.push_back(Reception { id, sink, sent: data.map(<[u8]>::len) });
            let Some((source, Some(sender))) = message else { return Ok(()) };
            network.release(sender, source, |sender| sender.tagged_taken += 1)
        })
    }

    /// Makes an access of the PE `from` to a segment, at its owner.
    fn access(&mut self, from: PeId, segment: SegmentId, mut access: WordAccess<'_>) -> Result<()> {
        let words = self.pe(segment.owner).segments.get(&segment.serial);
        words.and_then(|it| it.access(&mut access)).map(drop).ok_or(Error::OutsideSegment { from })
    }
}

fn take_oldest<T>(unmatched: &mut BTreeMap<(u64, u64), T>, tag: u64) -> Option<T> {
    unmatched.extract_if((tag, 0)..=(tag, u64::MAX), |_, _| true).next().map(|(_, it)| it)
}

impl Transfers for SimTables {
    fn longest_inline(&self) -> usize {
        0
    }

    fn offer(
        &self,
        at: &mut dyn Endpoint,
        to: PeId,
        serial: u64,
        data: SendBuffer<u8>,
    ) -> Result<()> {
        let (mut network, from) = lock(at);
        network.later(to, move |network| {
            network.pe(to).offers.insert(OfferId { from, serial }, data);
            network.match_offer(to, OfferId { from, serial })
        })
    }

    fn fetch(&self, at: &mut dyn Endpoint, offer: OfferId, sink: Buffer<u8>) -> Result<()> {
        let (mut network, me) = lock(at);
        network.pe(me).fetches.insert(offer, sink);
        network.match_offer(me, offer)
    }

    fn fetched(&self, at: &mut dyn Endpoint) -> Option<(OfferId, Buffer<u8>)> {
        own(at).fetched.pop_front()
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        own(at).offers_taken
    }
}

impl Diagnostics for SimTables {
    fn awaited_offers(&self, at: &mut dyn Endpoint) -> usize {
        at.state::<SimEndpoint>().awaited_offers()
    }

    /// The simulated network moves data by itself.
    fn is_moving_data(&self, _: &mut dyn Endpoint) -> bool {
        false
    }
}

impl Tagged for SimTables {
    fn send_copy(&self, at: &mut dyn Endpoint, to: PeId, tag: u64, bytes: &[u8]) -> Result<()> {
        let (copy, (mut network, me)) = (bytes.into(), lock(at));
        network.send_tagged(me, to, tag, (copy, None))
    }

    fn send(&self, at: &mut dyn Endpoint, to: PeId, tag: u64, data: SendBuffer<u8>) -> Result<()> {
        let (mut network, me) = lock(at);
        network.send_tagged(me, to, tag, (data, Some(me)))
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        own(at).tagged_taken
    }

    fn post(
        &self,
        at: &mut dyn Endpoint,
        tag: u64,
        sink: Buffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        let (mut network, me) = lock(at);
        if let Some(message) = take_oldest(&mut network.pe(me).messages, tag) {
            return network.finish_post(me, (id, sink), Some(message));
        }
        let serial = network.next_serial();
        network.pe(me).post_keys.insert(id, (tag, serial));
        network.pe(me).posts.insert((tag, serial), (id, sink));
        Ok(())
    }

    fn cancel(&self, at: &mut dyn Endpoint, id: OperationId) -> Result<()> {
        let (mut network, me) = lock(at);
        let pe = network.pe(me);
        let post = pe.post_keys.remove(&id).and_then(|key| pe.posts.remove(&key));
        post.map_or(Ok(()), |post| network.finish_post(me, post, None))
    }

    fn received(&self, at: &mut dyn Endpoint) -> Option<Reception> {
        own(at).received.pop_front()
    }

    fn unexpected(&self, at: &mut dyn Endpoint) -> Vec<(u64, usize)> {
        own(at).messages.iter().map(|(&(tag, _), (data, _))| (tag, data.len())).collect()
    }

    fn unexpected_count(&self, at: &mut dyn Endpoint) -> usize {
        own(at).messages.len()
    }
}

impl Segments for SimTables {
    fn allocate(
        &self,
        at: &mut dyn Endpoint,
        serial: u64,
        words: usize,
    ) -> Option<(Arc<dyn SharedMemory>, Vec<u8>)> {
        let memory = SharedWords::on_heap(words);
        own(at).segments.insert(serial, memory.clone().into());
        Some((memory, Vec::new()))
    }

    fn release(&self, at: &mut dyn Endpoint, serial: u64) {
        own(at).segments.remove(&serial);
    }

    unsafe fn attach(
        &self,
        _: &mut dyn Endpoint,
        _: SegmentId,
        _: &[u8],
    ) -> Result<Option<Arc<dyn SharedMemory>>> {
        Ok(None)
    }

    fn detach(&self, _: &mut dyn Endpoint, _: SegmentId) {}

    fn put(
        &self,
        endpoint: &mut dyn Endpoint,
        segment: SegmentId,
        at: usize,
        source: SendBuffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        let (mut network, me) = lock(endpoint);
        network.later(segment.owner, move |network| {
            network.access(me, segment, WordAccess::Write(at, &source))?;
            network.release(me, source, move |sender| sender.finished.push_back((id, None)))
        })
    }

    fn get(
        &self,
        endpoint: &mut dyn Endpoint,
        segment: SegmentId,
        at: usize,
        mut sink: Buffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        let (mut network, me) = lock(endpoint);
        network.later(segment.owner, move |network| {
            network.access(me, segment, WordAccess::Read(at, &mut sink))?;
            network.later(me, move |network| {
                network.pe(me).finished.push_back((id, Some(sink)));
                Ok(())
            })
        })
    }

    fn finished(&self, at: &mut dyn Endpoint) -> Option<(OperationId, Option<Buffer<u8>>)> {
        own(at).finished.pop_front()
    }
}
