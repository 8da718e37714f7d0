//! Segments that neighbours map and that the network reaches too.
//!
//! `shm` allocates such a segment and the network registers it, so its key has a part for each. A network that cannot
//! register memory allocates the segment itself, and then serves the neighbours as well.

use std::sync::Arc;

use charmeuse_memory::SharedMemory;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{NetworkEndpoint, Transport};
use crate::endpoint::Endpoint;
use crate::error::{ProtocolError, Result};
use crate::interfaces::{SegmentId, Segments};
use crate::shm::ShmSegments;

/// The keys to one segment, for each provider that has it.
#[derive(Serialize, Deserialize)]
struct SegmentKeys {
    shm: Option<ByteBuf>,
    network: Option<ByteBuf>,
}

/// How a PE reaches a segment that it has attached to.
pub enum Attachment {
    /// The memory is mapped in this process.
    Mapped(Arc<dyn SharedMemory>),
    /// The [network](Transport::segments) puts and gets.
    Network,
    /// No provider reaches it, so its owner must be asked.
    Owner,
}

impl Transport {
    /// The network's table for one-sided access, and its endpoint.
    pub fn segments(&mut self) -> Option<(&'static dyn Segments, &mut dyn Endpoint)> {
        let network = self.network.as_mut()?;
        Some((network.tables.segments?, &mut *network.endpoint))
    }

    /// As [`Segments::allocate`].
    pub(crate) fn allocate(
        &mut self,
        serial: u64,
        words: usize,
    ) -> Option<(Arc<dyn SharedMemory>, Vec<u8>)> {
        let must_be_the_networks = |it: &NetworkEndpoint| {
            it.tables.segments.is_some() && it.tables.segment_registrations.is_none()
        };
        let local = self
            .local
            .as_mut()
            .filter(|_| !self.network.as_ref().is_some_and(must_be_the_networks));
        let (memory, shm, network) =
            match local.and_then(|it| ShmSegments.allocate(&mut **it, serial, words)) {
                Some((memory, key)) => {
                    let register = |it: &mut NetworkEndpoint| {
                        it.tables.segment_registrations?.register(
                            &mut *it.endpoint,
                            serial,
                            memory.clone(),
                        )
                    };
                    let registered = self.network.as_mut().and_then(register);
                    (memory, Some(key), registered)
                }
                None => {
                    let (table, endpoint) = self.segments()?;
                    table
                        .allocate(endpoint, serial, words)
                        .map(|(memory, key)| (memory, None, Some(key)))?
                }
            };
        let keys = SegmentKeys { shm: shm.map(Into::into), network: network.map(Into::into) };
        Some((memory, postcard::to_stdvec(&keys).expect("keys serialise")))
    }

    /// As [`Segments::attach`].
    ///
    /// # Safety
    ///
    /// As for that, with a key from [`allocate`](Self::allocate).
    pub(crate) unsafe fn attach(&mut self, segment: SegmentId, key: &[u8]) -> Result<Attachment> {
        let SegmentKeys { shm, network } =
            postcard::from_bytes(key).map_err(|_| ProtocolError::ForeignKey(segment.owner))?;
        let local = self.local.as_mut().filter(|local| local.link.reaches(segment.owner));
        let (table, endpoint, key): (&dyn Segments, &mut dyn Endpoint, _) = match local.zip(shm) {
            Some((local, key)) => (&ShmSegments, &mut **local, key),
            None => match self
                .network
                .as_mut()
                .and_then(|it| Some((it.tables.segments?, &mut *it.endpoint, network?)))
            {
                Some(route) => route,
                None => return Ok(Attachment::Owner),
            },
        };
        // SAFETY: the caller vouches for the keys, and this one is the provider's own.
        Ok(unsafe { table.attach(endpoint, segment, &key) }?
            .map_or(Attachment::Network, Attachment::Mapped))
    }

    /// As [`Segments::detach`].
    pub fn detach(&mut self, segment: SegmentId) {
        self.with_each_table(|table, endpoint| table.detach(endpoint, segment));
    }

    /// As [`Segments::release`].
    pub fn release(&mut self, serial: u64) {
        self.with_each_table(|table, endpoint| table.release(endpoint, serial));
    }

    fn with_each_table(&mut self, work: impl Fn(&dyn Segments, &mut dyn Endpoint)) {
        if let Some((table, endpoint)) = self.segments() {
            work(table, endpoint);
        }
        if let Some(local) = &mut self.local {
            work(&ShmSegments, &mut **local);
        }
    }
}
