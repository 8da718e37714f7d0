//! The encoding of letters as frames between processes.
//!
//! A frame is the letter's number in the [`Registry`](super::registry::Registry) and then its
//! values. The few that every message has are raw bytes, and the others are in postcard's format.
//! Options, if there are any, go in front under a number of their own.

use bytemuck::Pod;
use serde::{Deserialize, Serialize};

use super::lending::SHORTEST_LENT;
use super::options::{Options, Stamped};
use super::registry::LetterId;
use super::{Letter, encoded_by_serde, opening, pull};
use crate::buffer::{ElementType, Source, Task};
use crate::matching::{Carried, Offer, Payload, Way};
use crate::model::call::any_message::AnyEntry;
use crate::model::pe::Pe;
use crate::provider::{Frame, OfferId, PeId};
use crate::scheduler::{Class, MethodInfo, Ticket, recycle};

/// A send of up to this many bytes on a channel or between ranks completes at once, and a longer one
/// when it has been received.
pub(crate) const LONGEST_BUFFERED: usize = 8 << 10;
/// From here on, a payload that ends a frame is not copied into it.
const SHORTEST_TAIL: usize = 512;
/// In place of an inline payload's length, says that a [`Described`] follows.
const DESCRIBED: u32 = u32::MAX;
/// Likewise for a [`Lent`](super::lending::Lent), whose sender may be waiting for a source callback.
const LENT: u32 = u32::MAX - 1;
const LENT_AND_WATCHED: u32 = u32::MAX - 2;

/// Why bytes could not be decoded. The box keeps a `Result` word-aligned, and so cheap to move.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.0)]
pub struct Unreadable(Box<(postcard::Error, Option<&'static MethodInfo>)>);

impl Unreadable {
    /// Says whose arguments the bytes were, where the letter's type does not.
    pub(crate) fn within(mut self, method: &'static MethodInfo) -> Self {
        self.0.1 = Some(method);
        self
    }

    pub(super) fn method(&self) -> Option<&'static MethodInfo> {
        self.0.1
    }
}

impl From<postcard::Error> for Unreadable {
    #[cold]
    fn from(error: postcard::Error) -> Self {
        Self(Box::new((error, None)))
    }
}

pub(crate) type Result<T> = std::result::Result<T, Unreadable>;

#[derive(Serialize, Deserialize)]
enum Data<'a> {
    Inline(#[serde(with = "serde_bytes")] &'a [u8]),
    Offered {
        serial: u64,
        bytes: usize,
    },
    /// The next of the receiver's [`Pe::shared`].
    Shared,
    /// The sender holds it until the receipt, and sends the chunks that it is asked for.
    Pulled {
        bytes: usize,
        is_direct: bool,
    },
}

/// A payload that is long, or whose sender wants a receipt.
type Described<'a> = (Option<Receipt>, Data<'a>);

/// Tells the sender of a watched payload that it has been received.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(super) sender: PeId,
    /// In the sender's [`Pe::unreceipted`].
    pub(super) slot: usize,
}

impl Letter for Receipt {
    fn open(self, pe: &Pe) {
        if pe.unreceipted.borrow_mut().try_remove(self.slot).is_none() {
            pe.scheduler.fail("a receipt came for nothing that was sent");
        }
    }

    encoded_by_serde!();
}

/// The longest [buffered payload](Encoder::buffered_payload) that is sure to be copied into its frame.
#[inline]
pub(crate) fn longest_copied(pe: &Pe) -> usize {
    pe.scheduler.longest_inline().min(LONGEST_BUFFERED)
}

/// A frame being written.
pub struct Encoder<'a> {
    pe: &'a Pe,
    to: PeId,
    bytes: Vec<u8>,
    /// The last payload, if it is bulky. Only payloads can follow a payload.
    tail: &'a [u8],
}

impl<'a> Encoder<'a> {
    #[inline(always)]
    pub(super) fn new(pe: &'a Pe, to: PeId) -> Self {
        Self { pe, to, bytes: pe.spare_frame.take(), tail: &[] }
    }

    pub(super) fn options(&mut self, options: &Options) {
        self.plain(&LetterId::OPTIONS);
        self.value(&Stamped(*options));
    }

    pub(crate) fn entry(&mut self, entry: &AnyEntry) {
        self.value(&self.pe.program.registry.entries.id_of(entry));
    }

    #[inline]
    pub(super) fn send(&mut self, options: &Options, is_paced: bool) {
        let (scheduler, class) = (&self.pe.scheduler, is_paced.then(|| options.class()));
        if scheduler.is_near(self.to) {
            return self.send_near(*options);
        }
        scheduler.transmit(self.to, class, &mut self.bytes, self.tail);
        recycle(&mut self.bytes);
        self.pe.spare_frame.set(std::mem::take(&mut self.bytes));
    }

    /// The frame queues where the letter itself would have, and its payloads are shared.
    #[cold]
    fn send_near(&mut self, options: Options) {
        let (pe, to) = (self.pe, self.to);
        let shared = pe.shared.take();
        let mut frame = Frame::new(pe.scheduler.id(), [&self.bytes, self.tail].concat());
        options.queue_on(
            pe,
            to,
            Pe::task(move |pe| {
                pe.shared.replace(shared);
                pe.open_frame(&mut frame);
            }),
        );
    }

    #[inline]
    pub(crate) fn value<T: Serialize>(&mut self, value: &T) {
        append(&mut self.bytes, value);
    }

    #[inline]
    pub(crate) fn plain(&mut self, value: &impl Pod) {
        self.bytes.extend_from_slice(bytemuck::bytes_of(value));
    }

    #[inline]
    pub(crate) fn payload(&mut self, payload: &'a Payload) {
        self.payload_lent_from(SHORTEST_LENT, payload);
    }

    /// The same for a sender who has been promised that a short one is done with at once.
    #[inline]
    pub(crate) fn buffered_payload(&mut self, payload: &'a Payload) {
        self.payload_lent_from(SHORTEST_LENT.max(longest_copied(self.pe) + 1), payload);
    }

    #[inline]
    fn payload_lent_from(&mut self, shortest: usize, payload: &'a Payload) {
        self.bytes.extend_from_slice(std::mem::take(&mut self.tail));
        match payload.source() {
            Some(source) if self.pe.scheduler.is_near(self.to) => self.share(source),
            Some(source) if source.byte_len() >= shortest && self.lend(source) => {}
            Some(source) if source.is_watched() || source.byte_len() > self.longest_inline() => {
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

    /// A payload that may be on a device, or bound for one.
    pub(crate) fn device_payload(&mut self, payload: &'a Payload) {
        let (scheduler, longest) = (&self.pe.scheduler, longest_copied(self.pe));
        let is_pulled = |source: &&Source| source.home().is_some() || source.byte_len() > longest;
        match payload.source().filter(is_pulled) {
            Some(source) if !scheduler.is_near(self.to) => {
                let is_direct = source.home().is_none() || scheduler.reaches(source.backend());
                let data = Data::Pulled { bytes: source.byte_len(), is_direct };
                self.described(Some(self.hold(source)), data);
            }
            _ => self.buffered_payload(payload),
        }
    }

    /// A payload on the host, or on a device that the network reaches.
    pub(super) fn reachable_payload(&mut self, payload: &'a Payload) {
        match payload.source().filter(|source| source.home().is_some()) {
            Some(source) => self.described(None, self.offer(source)),
            None => self.payload(payload),
        }
    }

    #[cold]
    fn share(&mut self, source: &Source) {
        self.pe.shared.borrow_mut().push_back(source.clone());
        self.described(None, Data::Shared);
    }

    /// Tells whether it could.
    fn lend(&mut self, source: &Source) -> bool {
        let Some(lent) = self.pe.lending.lend(self.pe, self.to, source) else { return false };
        self.plain(&if source.is_watched() { LENT_AND_WATCHED } else { LENT });
        self.plain(&lent);
        self.pe.scheduler.network().attach_loan();
        true
    }

    /// Whatever the provider says, an inline length has 32 bits.
    #[inline]
    fn longest_inline(&self) -> usize {
        self.pe.scheduler.longest_inline().min(LENT_AND_WATCHED as usize - 1)
    }

    fn describe(&mut self, source: &Source) {
        let is_short = source.byte_len() <= self.longest_inline();
        let data = if is_short { Data::Inline(source.bytes()) } else { self.offer(source) };
        self.described(source.is_watched().then(|| self.hold(source)), data);
    }

    fn described(&mut self, receipt: Option<Receipt>, data: Data<'_>) {
        self.bytes.extend_from_slice(std::mem::take(&mut self.tail));
        self.plain(&DESCRIBED);
        self.value::<Described<'_>>(&(receipt, data));
    }

    fn hold(&self, source: &Source) -> Receipt {
        let slot = self.pe.unreceipted.borrow_mut().insert(source.clone());
        Receipt { sender: self.pe.scheduler.id(), slot }
    }

    fn offer(&self, source: &Source) -> Data<'static> {
        let serial = self.pe.scheduler.network().attach_offer(source.clone());
        Data::Offered { serial, bytes: source.byte_len() }
    }
}

/// Lets postcard append to a vector in place.
struct Appender<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Appender<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            // Most integers, for which a call to `memcpy` costs more than the rest.
            &[byte] => self.0.push(byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[inline(always)]
fn try_append(bytes: &mut Vec<u8>, value: &impl Serialize) -> postcard::Result<()> {
    postcard::serialize_with_flavor(value, Appender(bytes))
}

#[inline]
fn append<T: Serialize>(bytes: &mut Vec<u8>, value: &T) {
    if let Err(error) = try_append(bytes, value) {
        panic!("cannot serialise {} for another process: {error}", std::any::type_name::<T>());
    }
}

/// A value's encoding by itself.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(&mut bytes, value);
    bytes
}

pub(crate) fn try_encode(value: &impl Serialize) -> postcard::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    try_append(&mut bytes, value).map(|()| bytes)
}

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
        let (value, rest) = postcard::take_from_bytes(self.bytes)?;
        self.bytes = rest;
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
            LENT_AND_WATCHED => self.borrowed(element)?.watched(drop).into(),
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
            return Err(postcard::Error::DeserializeBadEncoding.into());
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
