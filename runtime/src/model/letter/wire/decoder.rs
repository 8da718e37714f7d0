//! Reading a frame.

use bytemuck::Pod;
use serde::Deserialize;

use super::{DESCRIBED, Data, Described, LENT, LENT_AND_WATCHED, Result};
use crate::buffer::{ElementType, Source, Task};
use crate::matching::{Carried, Offer, Payload, Way};
use crate::model::call::any_message::AnyEntry;
use crate::model::letter::options::{Options, Stamped};
use crate::model::letter::registry::LetterId;
use crate::model::letter::{Letter, codec, opening, pull};
use crate::model::pe::Pe;
use crate::provider::{Frame, OfferId, PeId};
use crate::scheduler::{Class, Ticket};

/// The rest of a frame being read.
pub struct Decoder<'a> {
    pe: &'a Pe,
    bytes: &'a [u8],
    tail: &'a mut Vec<u8>,
    options: Option<Options>,
    from: PeId,
    /// The frame's whole length, and the offers and loans read from it so far.
    len: usize,
    offers: usize,
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(pe: &'a Pe, frame: &'a mut Frame) -> Self {
        let (from, len) = (frame.from, frame.head.len() + frame.tail.len());
        Self { pe, bytes: &frame.head, tail: &mut frame.tail, options: None, from, len, offers: 0 }
    }

    /// The PE that sent the frame.
    #[inline]
    pub(crate) fn sender(&self) -> PeId {
        self.from
    }

    /// Reads up to the letter's values, and returns its number.
    #[inline]
    pub(crate) fn header(&mut self) -> Result<LetterId> {
        match self.plain()? {
            LetterId::OPTIONS => {
                self.options = Some(self.value::<Stamped>()?.0);
                self.plain()
            }
            letter => Ok(letter),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn value<T: Deserialize<'a>>(&mut self) -> Result<T> {
        let (value, rest) = codec::take_from_bytes(self.bytes)?;
        self.bytes = rest;
        Ok(value)
    }

    /// Reads what [`Encoder::value_before`](super::Encoder::value_before) wrote, with the same count.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn value_before<T: Deserialize<'a>>(&mut self, payloads: usize) -> Result<T> {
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
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        Ok(self.bytes.split_off(..len).ok_or(postcard::Error::DeserializeUnexpectedEnd)?)
    }

    #[inline]
    pub(crate) fn plain<T: Pod>(&mut self) -> Result<T> {
        self.take(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    #[inline(always)]
    pub(crate) fn payload(&mut self, element: &'static ElementType) -> Result<Payload> {
        let payload = match self.plain()? {
            DESCRIBED => self.described(element)?,
            LENT => self.borrowed(element)?.into(),
            // Dropping it is its receipt. The watch is for those who ask whether a sender waits.
            LENT_AND_WATCHED => self.borrowed(element)?.with_release_hook(drop).into(),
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
    /// [`open`](Self::open) would and returns the two. That spares making a [`Payload`].
    #[inline(always)]
    pub(crate) fn borrow_prompt<H: Pod>(&self) -> Option<(H, &[u8])> {
        let (header, rest) = self.bytes.split_at_checked(size_of::<H>())?;
        let (len, rest) = rest.split_first_chunk()?;
        let (len, data) =
            (u32::from_ne_bytes(*len), if rest.is_empty() { &self.tail[..] } else { rest });
        let is_whole = len < LENT_AND_WATCHED
            && len as usize == rest.len() + self.tail.len()
            && len as usize == data.len();
        let is_due = self.options.is_none() && !self.pe.scheduler.has_priorities();
        (is_whole && is_due && self.arrive(true, true))
            .then(|| (bytemuck::pod_read_unaligned(header), data))
    }

    fn borrowed(&mut self, element: &'static ElementType) -> Result<Source> {
        let source = self.pe.lending.borrow(self.pe, self.from, self.plain()?, element);
        self.offers += 1;
        Ok(source.ok_or(postcard::Error::DeserializeBadEncoding)?)
    }

    fn described(&mut self, element: &'static ElementType) -> Result<Payload> {
        let (held, data): Described<'_> = self.value()?;
        let receipt = held.map(|it| Pe::task(move |pe| it.transmit(pe, it.sender, None)));
        Ok(match data {
            Data::Inline(bytes) => self
                .pe
                .matcher
                .transfers
                .with_receipt(Source::copy_of(element, bytes), receipt)
                .into(),
            Data::Shared => {
                let source = self.pe.shared.borrow_mut().pop_front();
                source.ok_or(postcard::Error::DeserializeBadEncoding)?.into()
            }
            Data::Offered { serial, bytes } => {
                let way = Way::Fetched(OfferId { from: self.from, serial });
                self.offers += 1;
                Payload(Carried::Offered(Box::new(Offer { way, bytes, receipt })))
            }
            Data::Pulled { bytes, is_direct } => {
                let held = held.ok_or(postcard::Error::DeserializeBadEncoding)?;
                let way = Way::Pulled(pull::remote(held, is_direct));
                Payload(Carried::Offered(Box::new(Offer { way, bytes, receipt })))
            }
        })
    }

    pub(crate) fn entry(&mut self) -> Result<&'static AnyEntry> {
        let entry = self.pe.program.registry.entries.get(self.value()?);
        Ok(entry.ok_or(postcard::Error::DeserializeBadEncoding)?)
    }

    /// Fails on left-overs, which mean that a type's `Deserialize` does not mirror its `Serialize`.
    #[inline]
    pub(crate) fn end(&self) -> Result<()> {
        if !self.bytes.is_empty() || !self.tail.is_empty() {
            return Err(codec::Error::asymmetric().into());
        }
        Ok(())
    }

    /// Decodes the rest as a letter, and opens it.
    pub(crate) fn open<L: Letter>(mut self) -> Result<()> {
        let letter = L::decode(&mut self)?;
        self.end()?;
        if self.arrive(L::IS_WORK, L::IS_PACED) {
            letter.open(self.pe);
        } else {
            self.queue(Pe::task(opening(letter)), L::IS_PACED);
        }
        Ok(())
    }

    /// Counts the frame, and tells whether its letter is to be opened now.
    #[inline]
    fn arrive(&self, is_work: bool, is_paced: bool) -> bool {
        let scheduler = &self.pe.scheduler;
        if is_work {
            scheduler.count_received()
        } else {
            scheduler.count_as_errand()
        }
        if scheduler.is_near(self.from) {
            // It has had its turn in the queue.
            return true;
        }
        let is_due = self.options.is_none() && !(is_work && scheduler.has_priorities());
        if is_due && is_paced {
            self.count_dequeued();
        }
        is_due
    }

    fn count_dequeued(&self) {
        let ticket = self.ticket(Class::Prompt);
        self.pe.scheduler.with_network(|network| network.dequeued(ticket));
    }

    fn queue(&self, opening: Task, is_paced: bool) {
        let ticket = is_paced.then(|| self.ticket(self.options.unwrap_or_default().class()));
        let task = Pe::task(move |pe| {
            pe.scheduler.with_network(|network| ticket.map_or(Ok(()), |it| network.dequeued(it)));
            opening.run();
        });
        self.options.unwrap_or_default().queue(self.pe, task);
    }

    #[inline]
    fn ticket(&self, class: Class) -> Ticket {
        Ticket { from: self.from, class, bytes: self.len, offers: self.offers }
    }
}
