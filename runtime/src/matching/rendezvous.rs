//! The rendezvous receives that a PE has under way, and those that wait their turn.
//!
//! Only offers that have met a post, or that a message needs before it can run, come here. Each
//! finishes whatever the program does, so the limits cannot deadlock.

use std::collections::VecDeque;

use charmeuse_memory::{ElementType, Sink};
use charmeuse_net::{Error, OfferId, PeId, ProtocolError, Result};
use rustc_hash::FxHashMap;

use super::device_copy::AfterTransfer;
use crate::scheduler::Network;
use crate::trim::Trim;

const MOST_IN_FLIGHT: usize = 32;
/// No more fetches start while this much of the runtime's own memory is being filled.
const MOST_STAGED_BYTES: usize = 16 << 20;

/// Where an offer goes.
pub(super) enum FetchTarget {
    Posted(Sink),
    /// The runtime's own memory, which is taken only when the fetch starts.
    Staging(&'static ElementType),
}

/// A rendezvous receive that has yet to start.
pub(super) struct QueuedFetch {
    pub(super) offer: OfferId,
    pub(super) bytes: usize,
    pub(super) target: FetchTarget,
    pub(super) then: AfterTransfer,
}

/// A rendezvous receive that the provider has been given.
struct StartedFetch {
    /// The sink's address and length, by which it is known again.
    sink: (usize, usize),
    staged_bytes: usize,
    then: AfterTransfer,
}

/// One PE's rendezvous receives.
#[derive(Default)]
pub(super) struct RendezvousReceives {
    queued: VecDeque<QueuedFetch>,
    started: FxHashMap<OfferId, StartedFetch>,
    staged_bytes: usize,
}

impl RendezvousReceives {
    /// How many have been given to the provider.
    pub(super) fn started(&self) -> usize {
        self.started.len()
    }

    pub(super) fn add(&mut self, receive: QueuedFetch, network: &mut Network) -> Result<()> {
        self.queued.push_back(receive);
        self.start_more(network)
    }

    /// Returns what is to follow a fetch that has completed.
    pub(super) fn complete(
        &mut self,
        offer: OfferId,
        sink: &Sink,
        network: &mut Network,
    ) -> Result<AfterTransfer> {
        let started = self.started.remove(&offer);
        let started = (started.filter(|started| started.sink == (sink.address(), sink.byte_len())))
            .ok_or(ProtocolError::ForeignBuffer)?;
        self.staged_bytes -= started.staged_bytes;
        self.start_more(network).map(|()| started.then)
    }

    fn start_more(&mut self, network: &mut Network) -> Result<()> {
        while self.started.len() < MOST_IN_FLIGHT
            && self.staged_bytes < MOST_STAGED_BYTES
            && let Some(QueuedFetch { offer, bytes, target, then }) = self.queued.pop_front()
        {
            let (mut sink, staged_bytes) = match target {
                FetchTarget::Posted(sink) => (sink, 0),
                FetchTarget::Staging(element) => {
                    (staging_buffer(element, bytes, offer.from)?, bytes)
                }
            };
            sink.set_byte_len(bytes);
            self.staged_bytes += staged_bytes;
            let started = StartedFetch { sink: (sink.address(), bytes), staged_bytes, then };
            if self.started.insert(offer, started).is_some() {
                return Err(ProtocolError::RepeatedOffer(offer.from).into());
            }
            network.fetch(offer, sink)?;
        }
        self.queued.trim();
        // So that senders wait, and the queue stays short.
        network.withhold_credit(!self.queued.is_empty())
    }
}

/// The runtime's own memory for an offer. The length is the sender's word, so a failure to allocate it is an error
/// and not an abort.
pub(super) fn staging_buffer(
    element: &'static ElementType,
    bytes: usize,
    from: PeId,
) -> Result<Sink> {
    if bytes > MOST_STAGED_BYTES && Vec::<u8>::new().try_reserve_exact(bytes).is_err() {
        return Err(Error::OutOfMemory { bytes, from });
    }
    Ok(Sink::scratch(element, bytes))
}
