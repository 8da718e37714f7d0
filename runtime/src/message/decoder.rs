//! Reading a frame.

use bytemuck::Pod;
use charmeuse_memory::{ElementType, Source, Task};
use charmeuse_net::{Frame, OfferId, PeId};
use serde::Deserialize;

use super::format::{DESCRIBED, DecodeResult, HandlerId, LENT, PayloadData, PayloadHeader};
use super::options::{Options, Stamped};
use super::payload::{Offer, OfferKind, Payload};
use super::wire::Wire;
use crate::encoding::codec;
use crate::scheduler::{FrameCost, PeLocal, Scheduler, TrafficClass};

/// The rest of a frame being read.
pub struct Decoder<'a> {
    wire: &'a Wire,
    bytes: &'a [u8],
    tail: &'a mut Vec<u8>,
    options: Option<Options>,
    from: PeId,
    /// The message is a [system message](super::ActiveMessage::IS_SYSTEM).
    pub(super) is_system: bool,
    /// The frame's whole length, and the offers and loans read from it so far.
    len: usize,
    offers: usize,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(wire: &'a Wire, frame: &'a mut Frame) -> Self {
        let Frame { from, head: bytes, tail, .. } = frame;
        let len = bytes.len() + tail.len();
        Self { wire, bytes, tail, options: None, from: *from, is_system: false, len, offers: 0 }
    }

    /// Reads up to the message's values, and returns the number of its handler.
    #[inline]
    pub(super) fn header(&mut self) -> DecodeResult<HandlerId> {
        match self.plain()? {
            HandlerId::OPTIONS => {
                self.options = Some(self.value::<Stamped>()?.0);
                self.plain()
            }
            id => Ok(id),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn value<T: Deserialize<'a>>(&mut self) -> DecodeResult<T> {
        let (value, rest) = codec::take_from_bytes(self.bytes)?;
        self.bytes = rest;
        Ok(value)
    }

    /// Reads what [`Encoder::value_before`](super::Encoder::value_before) wrote, with the same count.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn value_before<T: Deserialize<'a>>(&mut self, payloads: usize) -> DecodeResult<T> {
        if payloads == 0 {
            return self.value();
        }
        let (written, available): (usize, _) = (self.plain()?, self.bytes.len());
        let value = self.value()?;
        if available - self.bytes.len() != written {
            return Err(codec::Error::asymmetric().into());
        }
        Ok(value)
    }

    #[inline]
    fn take(&mut self, len: usize) -> DecodeResult<&'a [u8]> {
        Ok(self.bytes.split_off(..len).ok_or(postcard::Error::DeserializeUnexpectedEnd)?)
    }

    #[inline]
    pub(crate) fn plain<T: Pod>(&mut self) -> DecodeResult<T> {
        self.take(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn payload(&mut self, element: &'static ElementType) -> DecodeResult<Payload> {
        let payload = match self.plain()? {
            DESCRIBED => self.described(element)?,
            LENT => self.borrowed(element)?.into(),
            len if self.bytes.is_empty() && len as usize == self.tail.len() => {
                Payload::adopt(element, std::mem::take(self.tail))
            }
            len => Payload::copy_of(element, self.take(len as usize)?),
        };
        if !payload.byte_len().is_multiple_of(element.size) {
            return Err(postcard::Error::DeserializeBadEncoding.into());
        }
        Ok(payload)
    }

    /// If the rest is a header and an inline payload, and it is due at once, counts the frame as
    /// received and returns the two. That spares making a [`Payload`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn borrow_prompt<H: Pod>(&self) -> Option<(H, &[u8])> {
        let (header, rest) = self.bytes.split_at_checked(size_of::<H>())?;
        let (len, rest) = rest.split_first_chunk()?;
        let (len, data) =
            (u32::from_ne_bytes(*len), if rest.is_empty() { &self.tail[..] } else { rest });
        let is_whole = len < LENT
            && len as usize == rest.len() + self.tail.len()
            && len as usize == data.len();
        let is_due = self.options.is_none() && !self.wire.scheduler.has_priorities();
        (is_whole && is_due && self.count_arrival(true, true))
            .then(|| (bytemuck::pod_read_unaligned(header), data))
    }

    fn borrowed(&mut self, element: &'static ElementType) -> DecodeResult<Source> {
        let source = self.wire.lending.borrow(self.from, self.plain()?, element);
        self.offers += 1;
        Ok(source.ok_or(postcard::Error::DeserializeBadEncoding)?)
    }

    fn described(&mut self, element: &'static ElementType) -> DecodeResult<Payload> {
        let (receipt, data): PayloadHeader<'_> = self.value()?;
        Ok(match data {
            PayloadData::Inline(bytes) => {
                self.wire.with_receipt(Source::copy_of(element, bytes), receipt).into()
            }
            PayloadData::Shared => {
                let source = self.wire.shared_payloads.borrow_mut().pop_front();
                source.ok_or(postcard::Error::DeserializeBadEncoding)?.into()
            }
            PayloadData::Offered { serial, bytes } => {
                self.offers += 1;
                let kind = OfferKind::Rendezvous(OfferId { from: self.from, serial });
                Offer { kind, bytes, receipt }.into()
            }
            PayloadData::Pulled { bytes, is_direct } => {
                let held = receipt.ok_or(postcard::Error::DeserializeBadEncoding)?;
                Offer { kind: OfferKind::Chunked { held, is_direct }, bytes, receipt }.into()
            }
        })
    }

    /// Fails on left-overs, which mean that a type's `Deserialize` does not mirror its `Serialize`.
    #[inline]
    pub(crate) fn end(&self) -> DecodeResult<()> {
        if !self.bytes.is_empty() || !self.tail.is_empty() {
            return Err(codec::Error::asymmetric().into());
        }
        Ok(())
    }

    /// Handles a frame that is no active message's.
    #[inline(never)]
    pub(super) fn receive_control(&mut self, id: HandlerId) {
        let (scheduler, from) = (&self.wire.scheduler, self.from);
        scheduler.count_received();
        if id != HandlerId::RECEIPT {
            return scheduler.fail("a message came for no entry of this program");
        }
        match self.plain().and_then(|slot| self.end().map(|()| slot)) {
            Ok(slot) => self.wire.lending.on_receipt(from, slot),
            Err(error) => scheduler.fail(format!("cannot read a receipt from {from}: {error}")),
        }
    }

    /// Counts the frame as received, and tells whether its message is to be handled now. If not, it must be
    /// [queued](Self::queue).
    #[inline]
    pub(super) fn count_arrival(&self, is_work: bool, is_paced: bool) -> bool {
        let scheduler = &self.wire.scheduler;
        if is_work {
            scheduler.count_received()
        } else {
            scheduler.count_as_monitoring()
        }
        if scheduler.world.is_local(self.from) {
            // It has had its turn in the queue.
            return true;
        }
        let has_to_queue = is_work && !self.is_system && scheduler.has_priorities();
        let is_due = self.options.is_none() && !has_to_queue;
        if is_due && is_paced {
            self.count_dequeued();
        }
        is_due
    }

    #[inline]
    fn count_dequeued(&self) {
        let cost =
            self.cost(if self.is_system { TrafficClass::System } else { TrafficClass::Prompt });
        self.wire.scheduler.with_network(|network| network.dequeued(cost));
    }

    /// Runs `work` now, under the frame's options.
    pub(super) fn with_options(&self, work: impl FnOnce()) {
        self.wire.with_options(self.options.unwrap_or_default(), work);
    }

    /// Has `handle` run in its turn, under the frame's options. Only then does its sender get credit.
    pub(super) fn queue(&self, handle: Task, is_paced: bool) {
        let options = self.options.unwrap_or_default();
        let cost = is_paced.then(|| self.cost(options.traffic_class()));
        let dequeue = Scheduler::task(move |scheduler| {
            scheduler.with_network(|network| cost.map_or(Ok(()), |it| network.dequeued(it)));
            handle.run();
        });
        self.wire.queue(options, dequeue);
    }

    #[inline]
    fn cost(&self, class: TrafficClass) -> FrameCost {
        FrameCost { from: self.from, class, bytes: self.len, offers: self.offers }
    }
}
