//! The data of a `nocopy` or `nocopypost` parameter, on its way.

use crate::buffer::{Plain, Source, Task};
use crate::provider::OfferId;

/// One buffer of a message.
pub struct Payload(pub(crate) Carried);

pub(crate) enum Carried {
    /// In this process: the sender's own memory, or a copy that came with the message.
    Here(Source),
    /// Still in another process, offered to this PE.
    Offered(Box<Offer>),
}

pub(crate) struct Offer {
    pub(crate) id: OfferId,
    pub(crate) bytes: usize,
    /// Tells a sender who asked that the data has been received.
    pub(crate) receipt: Option<Task>,
}

impl Payload {
    /// The elements of a `nocopy` parameter.
    #[inline]
    pub fn view<T: Plain>(&self) -> &[T] {
        bytemuck::cast_slice(self.source().bytes())
    }

    #[inline]
    pub(crate) fn source(&self) -> &Source {
        match &self.0 {
            Carried::Here(source) => source,
            Carried::Offered(_) => {
                unreachable!("a payload is staged before it is read or passed on")
            }
        }
    }

    #[inline]
    pub(crate) fn byte_len(&self) -> usize {
        match &self.0 {
            Carried::Here(source) => source.byte_len(),
            Carried::Offered(offer) => offer.bytes,
        }
    }

    /// Takes the offer, if this is one. The caller replaces the payload with the staged data.
    pub(crate) fn take_offer(&mut self) -> Option<Offer> {
        let Carried::Offered(offer) = &mut self.0 else { return None };
        Some(Offer { receipt: offer.receipt.take(), ..**offer })
    }
}

impl From<Source> for Payload {
    #[inline]
    fn from(source: Source) -> Self {
        Self(Carried::Here(source))
    }
}

impl Clone for Payload {
    fn clone(&self) -> Self {
        self.source().clone().into()
    }
}
