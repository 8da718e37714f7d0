//! Letters between PEs, and their encoding as frames between processes.
//!
//! A frame is the letter's number in the [`Registry`](super::registry::Registry) and then its
//! values. The few that every message has are raw bytes, and the others are in postcard's format.

use bytemuck::Pod;
use serde::{Deserialize, Serialize};

use super::pe::Pe;
use crate::buffer::{ElementType, Source};
use crate::matching::{Carried, Offer, Payload};
use crate::provider::{Frame, OfferId, PeId};
use crate::scheduler::recycle;

/// Longer payloads wait with their sender. Up to here, copying is cheaper than a rendezvous.
const LONGEST_INLINE: usize = 8 << 10;

/// From here on, a payload that ends a frame is not copied into it.
const SHORTEST_TAIL: usize = 512;
/// In place of an inline payload's length, says that a [`Described`] follows.
const DESCRIBED: u32 = u32::MAX;

/// Why bytes could not be decoded. The box keeps a `Result` word-aligned, and so cheap to move.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Unreadable(Box<postcard::Error>);

impl From<postcard::Error> for Unreadable {
    #[cold]
    fn from(error: postcard::Error) -> Self {
        Self(Box::new(error))
    }
}

pub(super) type Result<T> = std::result::Result<T, Unreadable>;

/// Something that one PE tells another.
pub(super) trait Letter: Sized + Send + 'static {
    /// Acts on it, at its destination.
    fn open(self, pe: &Pe);
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>);
    fn decode(frame: &mut Decoder<'_>) -> Result<Self>;

    /// How reports name it.
    fn describe() -> String {
        std::any::type_name::<Self>().into()
    }

    /// Has any PE open it, later.
    #[inline(always)]
    #[track_caller]
    fn send(self, pe: &Pe, to: PeId) {
        if pe.scheduler.is_near(to) {
            pe.run_on(to, move |pe| self.open(pe));
        } else {
            // A move, so that the other branch can keep the letter in registers.
            let letter = self;
            letter.transmit(pe, to);
        }
    }

    /// Has a PE of another process open a copy.
    #[inline(never)]
    #[track_caller]
    fn transmit(&self, pe: &Pe, to: PeId) {
        let mut frame = Encoder { pe, to, bytes: pe.spare_frame.take(), tail: &[] };
        frame.plain(&pe.program.registry.id_of::<Self>());
        self.encode(&mut frame);
        pe.scheduler.with_link(|link| link.send(to, &mut frame.bytes, frame.tail));
        recycle(&mut frame.bytes);
        pe.spare_frame.set(frame.bytes);
    }
}

/// Implements a letter's `encode` and `decode` with serde.
macro_rules! encoded_by_serde {
    () => {
        fn encode<'a>(&'a self, frame: &mut $crate::model::wire::Encoder<'a>) {
            frame.value(self);
        }

        fn decode(
            frame: &mut $crate::model::wire::Decoder<'_>,
        ) -> $crate::model::wire::Result<Self> {
            frame.value()
        }
    };
}

pub(super) use encoded_by_serde;

#[derive(Serialize, Deserialize)]
enum Data<'a> {
    Inline(#[serde(with = "serde_bytes")] &'a [u8]),
    Offered { id: OfferId, bytes: usize },
}

/// A payload that is long, or whose sender wants a receipt.
type Described<'a> = (Option<Receipt>, Data<'a>);

/// Tells the sender of a watched payload that it has been received.
#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    sender: PeId,
    /// In the sender's [`Pe::unreceipted`].
    slot: usize,
}

impl Letter for Receipt {
    fn open(self, pe: &Pe) {
        pe.unreceipted.borrow_mut().remove(self.slot);
    }

    encoded_by_serde!();
}

/// A frame being written.
pub(super) struct Encoder<'a> {
    pe: &'a Pe,
    to: PeId,
    bytes: Vec<u8>,
    /// The last payload, if it is bulky. Only payloads can follow a payload.
    tail: &'a [u8],
}

impl<'a> Encoder<'a> {
    #[inline]
    pub(super) fn value<T: Serialize>(&mut self, value: &T) {
        append(&mut self.bytes, value);
    }

    #[inline]
    pub(super) fn plain(&mut self, value: &impl Pod) {
        self.bytes.extend_from_slice(bytemuck::bytes_of(value));
    }

    #[inline]
    pub(super) fn payload(&mut self, payload: &'a Payload) {
        self.bytes.extend_from_slice(std::mem::take(&mut self.tail));
        match payload.source() {
            Some(source) if source.is_watched() || source.byte_len() > LONGEST_INLINE => {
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

    fn describe(&mut self, source: &Source) {
        let (pe, to, bytes) = (self.pe, self.to, source.byte_len());
        let receipt = source.is_watched().then(|| Receipt {
            sender: pe.scheduler.id(),
            slot: pe.unreceipted.borrow_mut().insert(source.clone()),
        });
        let data = if bytes <= LONGEST_INLINE {
            Data::Inline(source.bytes())
        } else if let Some(id) = pe.scheduler.with_link(|link| link.offer(to, source.clone())) {
            Data::Offered { id, bytes }
        } else {
            // The job has failed.
            return;
        };
        self.plain(&DESCRIBED);
        self.value::<Described<'_>>(&(receipt, data));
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

#[inline]
fn append<T: Serialize>(bytes: &mut Vec<u8>, value: &T) {
    if let Err(error) = postcard::serialize_with_flavor(value, Appender(bytes)) {
        panic!("cannot serialise {} for another process: {error}", std::any::type_name::<T>());
    }
}

/// A value's encoding by itself.
pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(&mut bytes, value);
    bytes
}

/// The rest of a frame being read.
pub struct Decoder<'a> {
    pe: &'a Pe,
    bytes: &'a [u8],
    tail: &'a mut Vec<u8>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(pe: &'a Pe, frame: &'a mut Frame) -> Self {
        Self { pe, bytes: &frame.head, tail: &mut frame.tail }
    }

    #[inline(always)]
    pub(super) fn value<T: Deserialize<'a>>(&mut self) -> Result<T> {
        let (value, rest) = postcard::take_from_bytes(self.bytes)?;
        self.bytes = rest;
        Ok(value)
    }

    #[inline]
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        Ok(self.bytes.split_off(..len).ok_or(postcard::Error::DeserializeUnexpectedEnd)?)
    }

    #[inline]
    pub(super) fn plain<T: Pod>(&mut self) -> Result<T> {
        self.take(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    #[inline(always)]
    pub(super) fn payload(&mut self, element: &'static ElementType) -> Result<Payload> {
        let payload = match self.plain()? {
            DESCRIBED => self.described(element)?,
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

    fn described(&mut self, element: &'static ElementType) -> Result<Payload> {
        let (receipt, data): Described<'_> = self.value()?;
        let receipt =
            receipt.map(|receipt| Pe::task(move |pe| receipt.transmit(pe, receipt.sender)));
        Ok(match data {
            Data::Inline(bytes) => self
                .pe
                .matcher
                .transfers
                .with_receipt(Source::copy_of(element, bytes), receipt)
                .into(),
            Data::Offered { id, bytes } => {
                Payload(Carried::Offered(Box::new(Offer { id, bytes, receipt })))
            }
        })
    }

    /// Decodes the rest as a letter, and opens it.
    pub(super) fn open<L: Letter>(mut self) -> Result<()> {
        let letter = L::decode(&mut self)?;
        // Left-overs mean that a type's `Deserialize` does not mirror its `Serialize`.
        if !self.bytes.is_empty() || !self.tail.is_empty() {
            return Err(postcard::Error::DeserializeBadEncoding.into());
        }
        letter.open(self.pe);
        Ok(())
    }
}
