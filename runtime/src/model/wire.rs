//! Letters between PEs, and their encoding as frames between processes.
//!
//! A frame is the letter's number in the [`Registry`](super::registry::Registry) and then its
//! values, in postcard's format.

use serde::{Deserialize, Serialize};

use super::pe::Pe;
use crate::buffer::{ElementType, Source, Task};
use crate::matching::{Carried, Offer, Payload};
use crate::provider::{OfferId, PeId};

/// Longer payloads wait with their sender. Up to here, copying is cheaper than a rendezvous.
const LONGEST_INLINE: usize = 8 << 10;
/// Room for a typical frame without its payloads.
const FRAME_ROOM: usize = 96;

pub(super) type Result<T> = postcard::Result<T>;

/// Something that one PE tells another.
pub(super) trait Letter: Sized + Send + 'static {
    /// Acts on it, at its destination.
    fn open(self, pe: &Pe);
    fn encode(&self, frame: &mut Encoder<'_>);
    fn decode(frame: &mut Decoder<'_>) -> Result<Self>;

    /// How reports name it.
    fn describe() -> String {
        std::any::type_name::<Self>().into()
    }

    #[inline]
    fn into_task(self) -> Task {
        Task::new(move || Pe::with(|pe| self.open(pe)))
    }

    /// Has any PE open it, later.
    #[inline]
    #[track_caller]
    fn send(self, pe: &Pe, to: PeId) {
        if pe.scheduler.is_near(to) {
            pe.scheduler.send(to, self.into_task());
        } else {
            self.transmit(pe, to);
        }
    }

    /// Has a PE of another process open a copy.
    #[inline(never)]
    #[track_caller]
    fn transmit(&self, pe: &Pe, to: PeId) {
        let mut frame = Encoder { pe, to, bytes: Vec::with_capacity(FRAME_ROOM) };
        frame.value(&pe.program.registry.id_of::<Self>());
        self.encode(&mut frame);
        pe.scheduler.with_link(|link| link.send(to, frame.bytes));
    }
}

/// Implements a letter's `encode` and `decode` with serde.
macro_rules! encoded_by_serde {
    () => {
        fn encode(&self, frame: &mut $crate::model::wire::Encoder<'_>) {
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
}

impl Encoder<'_> {
    #[inline]
    pub(super) fn value(&mut self, value: &impl Serialize) {
        self.bytes = append(std::mem::take(&mut self.bytes), value);
    }

    pub(super) fn payload(&mut self, source: &Source) {
        let receipt = source.is_watched().then(|| Receipt {
            sender: self.pe.scheduler.id(),
            slot: self.pe.unreceipted.borrow_mut().insert(source.clone()),
        });
        let bytes = source.byte_len();
        if bytes <= LONGEST_INLINE {
            self.bytes.reserve(bytes + FRAME_ROOM);
            self.value(&(receipt, Data::Inline(source.bytes())));
        } else if let Some(id) =
            self.pe.scheduler.with_link(|link| link.offer(self.to, source.clone()))
        {
            self.value(&(receipt, Data::Offered { id, bytes }));
        }
    }
}

/// Appends a value's encoding.
#[inline]
pub(super) fn append<T: Serialize>(bytes: Vec<u8>, value: &T) -> Vec<u8> {
    postcard::to_extend(value, bytes).unwrap_or_else(|error| {
        panic!("cannot serialise {} for another process: {error}", std::any::type_name::<T>())
    })
}

/// The rest of a frame being read.
pub(super) struct Decoder<'a> {
    pe: &'a Pe,
    bytes: &'a [u8],
}

impl<'a> Decoder<'a> {
    pub(super) fn new(pe: &'a Pe, bytes: &'a [u8]) -> Self {
        Self { pe, bytes }
    }

    #[inline]
    pub(super) fn value<T: Deserialize<'a>>(&mut self) -> Result<T> {
        let (value, rest) = postcard::take_from_bytes(self.bytes)?;
        self.bytes = rest;
        Ok(value)
    }

    pub(super) fn payload(&mut self, element: &'static ElementType) -> Result<Payload> {
        let (receipt, data): (Option<Receipt>, Data<'_>) = self.value()?;
        let receipt = receipt
            .map(|receipt| Task::new(move || Pe::with(|pe| receipt.transmit(pe, receipt.sender))));
        match data {
            Data::Inline(bytes) if bytes.len() % element.size == 0 => {
                let source = Source::copy_of(element, bytes);
                Ok(self.pe.matcher.transfers.with_receipt(source, receipt).into())
            }
            Data::Offered { id, bytes } if bytes % element.size == 0 => {
                Ok(Payload(Carried::Offered(Box::new(Offer { id, bytes, receipt }))))
            }
            _ => Err(postcard::Error::DeserializeBadEncoding),
        }
    }

    /// Decodes the rest as a letter, and opens it.
    pub(super) fn open<L: Letter>(mut self) -> Result<()> {
        let letter = L::decode(&mut self)?;
        // Left-overs mean that a type's `Deserialize` does not mirror its `Serialize`.
        if !self.bytes.is_empty() {
            return Err(postcard::Error::DeserializeBadEncoding);
        }
        letter.open(self.pe);
        Ok(())
    }
}
