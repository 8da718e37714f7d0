//! Writing a frame.

use bytemuck::Pod;
use charmeuse_memory::Source;
use charmeuse_net::PeId;
use serde::Serialize;

use super::format::{DESCRIBED, HandlerId, LENT, PayloadData, PayloadHeader};
use super::lending::SHORTEST_LENT;
use super::options::{Options, Stamped};
use super::payload::{Payload, Receipt};
use super::wire::Wire;
use crate::encoding::codec::append;
use crate::scheduler::TrafficClass;

/// From here on, a payload that ends a frame is not copied into it.
const SHORTEST_TAIL: usize = 512;

/// A frame being written.
pub struct Encoder<'a> {
    wire: &'a Wire,
    pub(super) to: PeId,
    bytes: Vec<u8>,
    /// The last payload, if it is bulky. Only payloads can follow a payload.
    tail: &'a [u8],
}

impl<'a> Encoder<'a> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn new(wire: &'a Wire, to: PeId) -> Self {
        Self { wire, to, bytes: wire.scheduler.spare_frame.take(), tail: &[] }
    }

    pub(super) fn options(&mut self, options: &Options) {
        self.plain(&HandlerId::OPTIONS);
        self.value(&Stamped(*options));
    }

    /// Sends the frame to another process.
    #[inline]
    pub(super) fn transmit(&mut self, class: Option<TrafficClass>) {
        self.wire.scheduler.transmit(self.to, class, &mut self.bytes, self.tail);
    }

    pub(super) fn to_vec(&self) -> Vec<u8> {
        [&self.bytes, self.tail].concat()
    }

    #[inline]
    pub(crate) fn value<T: Serialize>(&mut self, value: &T) {
        append(&mut self.bytes, value);
    }

    /// Writes a value that may run a user's `Serialize`, and that so many payloads follow. If there
    /// are any, its length goes first.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn value_before<T: Serialize>(&mut self, value: &T, payloads: usize) {
        if payloads == 0 {
            return self.value(value);
        }
        self.plain(&0_usize);
        let start = self.bytes.len();
        self.value(value);
        let written = (self.bytes.len() - start).to_ne_bytes();
        self.bytes[start - written.len()..start].copy_from_slice(&written);
    }

    #[inline]
    pub(crate) fn plain(&mut self, value: &impl Pod) {
        self.bytes.extend_from_slice(bytemuck::bytes_of(value));
    }

    #[inline]
    pub(crate) fn payload(&mut self, payload: &'a Payload) {
        self.payload_lent_from(SHORTEST_LENT, payload);
    }

    /// Writes a payload whose sender has been promised that a short one is done with at once.
    #[inline]
    pub(crate) fn buffered_payload(&mut self, payload: &'a Payload) {
        self.payload_lent_from(SHORTEST_LENT.max(self.wire.longest_copied() + 1), payload);
    }

    #[inline]
    fn payload_lent_from(&mut self, shortest: usize, payload: &'a Payload) {
        self.bytes.extend_from_slice(std::mem::take(&mut self.tail));
        match payload.source() {
            Some(source) if self.wire.scheduler.world.is_local(self.to) => self.share(source),
            Some(source) if source.byte_len() >= shortest && self.lend(source) => {}
            Some(source)
                if source.has_release_hook() || source.byte_len() > self.longest_inline() =>
            {
                self.describe(source)
            }
            _ => {
                self.plain(&(payload.byte_len() as u32));
                match payload.bytes() {
                    bulky if bulky.len() >= SHORTEST_TAIL => self.tail = bulky,
                    bytes => self.bytes.extend_from_slice(bytes),
                }
            }
        }
    }

    /// Writes a payload that may be on a device, or bound for one.
    pub(crate) fn device_payload(&mut self, payload: &'a Payload) {
        let (scheduler, longest) = (&self.wire.scheduler, self.wire.longest_copied());
        let is_pulled =
            |source: &&Source| source.home_queue().is_some() || source.byte_len() > longest;
        match payload.source().filter(is_pulled) {
            Some(source) if !scheduler.world.is_local(self.to) => {
                let is_direct =
                    source.home_queue().is_none() || scheduler.network_reaches(source.backend());
                let data = PayloadData::Pulled { bytes: source.byte_len(), is_direct };
                self.described(Some(self.wire.lending.hold(self.to, source)), data);
            }
            _ => self.buffered_payload(payload),
        }
    }

    /// Writes a payload that is on the host, or on a device that the network reaches.
    pub(crate) fn reachable_payload(&mut self, payload: &'a Payload) {
        match payload.source().filter(|source| source.home_queue().is_some()) {
            Some(source) => self.described(None, self.offer(source)),
            None => self.payload(payload),
        }
    }

    #[cold]
    fn share(&mut self, source: &Source) {
        self.wire.shared_payloads.borrow_mut().push_back(source.clone());
        self.described(None, PayloadData::Shared);
    }

    /// Lends a payload to the receiver's process, and tells whether it could.
    fn lend(&mut self, source: &Source) -> bool {
        let Some(lent) = self.wire.lending.lend(self.to, source) else { return false };
        self.plain(&LENT);
        self.plain(&lent);
        self.wire.scheduler.network().attach_loan();
        true
    }

    /// Whatever the provider says, an inline length has 32 bits.
    #[inline]
    fn longest_inline(&self) -> usize {
        self.wire.scheduler.longest_inline().min(LENT as usize - 1)
    }

    fn describe(&mut self, source: &Source) {
        let is_short = source.byte_len() <= self.longest_inline();
        let data = if is_short { PayloadData::Inline(source.bytes()) } else { self.offer(source) };
        self.described(
            source.has_release_hook().then(|| self.wire.lending.hold(self.to, source)),
            data,
        );
    }

    fn described(&mut self, receipt: Option<Receipt>, data: PayloadData<'_>) {
        self.bytes.extend_from_slice(std::mem::take(&mut self.tail));
        self.plain(&DESCRIBED);
        self.value::<PayloadHeader<'_>>(&(receipt, data));
    }

    fn offer(&self, source: &Source) -> PayloadData<'static> {
        let serial = self.wire.scheduler.network().attach_offer(source.clone());
        PayloadData::Offered { serial, bytes: source.byte_len() }
    }
}
