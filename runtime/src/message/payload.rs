//! The data of a `nocopy` or `nocopypost` parameter, on its way.

use charmeuse_memory::{
    DeviceSendBuffer, ElementType, Plain, SendBuffer, SendBufferExt, Sink, Source,
};
use charmeuse_net::{OfferId, PeId};
use serde::{Deserialize, Serialize};

use super::length::Length;
use crate::scheduler::{PeLocal, Scheduler};

/// The element type of a payload that has none, or whose type is checked apart from it.
pub(crate) const BYTES: &ElementType = ElementType::of::<u8>();

/// One buffer of a message.
pub struct Payload(PayloadBytes);

/// Where a payload's bytes are.
// Here and in what else a post moves about, every field is a whole word. With smaller ones the
// compiler copies at odd offsets, and each such copy stalls on the stores before it.
#[repr(usize)]
enum PayloadBytes {
    /// A word at most, for which a copy in the message is cheaper than sharing.
    Tiny(Tiny),
    /// In this process: the sender's own memory, or a copy that came with the message.
    Here(Source),
    /// Still in another process, offered to this PE.
    Offered(Box<Offer>),
}

/// A payload of at most one word.
#[derive(Clone, Copy)]
struct Tiny {
    len: usize,
    word: u64,
}

impl Tiny {
    #[inline]
    fn holds(element: &ElementType, bytes: usize) -> bool {
        bytes <= size_of::<u64>() && element.align <= align_of::<u64>()
    }

    #[inline]
    fn new(bytes: &[u8]) -> Self {
        let word = bytes
            .try_into()
            .unwrap_or_else(|_| std::array::from_fn(|at| *bytes.get(at).unwrap_or(&0)));
        Self { len: bytes.len(), word: u64::from_ne_bytes(word) }
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        &bytemuck::bytes_of(&self.word)[..self.len]
    }
}

/// A payload that is still in its sender's process, and that this PE may receive.
pub(crate) struct Offer {
    pub(crate) kind: OfferKind,
    pub(crate) bytes: usize,
    /// What to send back once the data has been received, if the sender has asked.
    pub(crate) receipt: Option<Receipt>,
}

/// How the data of an [`Offer`] comes.
pub(crate) enum OfferKind {
    /// The provider moves all of it.
    Rendezvous(OfferId),
    /// The data is asked for in chunks, as it may be on a device or bound for one. `is_direct` says that the network
    /// reaches it where it is.
    Chunked { held: Receipt, is_direct: bool },
}

/// Names a payload that its sender holds until this comes back.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(crate) sender: PeId,
    pub(super) slot: usize,
}

/// Takes over a `nocopy` or `nocopypost` parameter. A tiny one is copied.
#[inline]
#[track_caller]
pub fn payload<T: Plain>(name: &str, buffer: SendBuffer<T>, declared: Option<Length>) -> Payload {
    let len = Length::within(declared, name, buffer.len());
    let mut source = buffer.into_source();
    source.truncate(len * size_of::<T>());
    // A simulation holds every buffer until it is received.
    let may_copy = || Scheduler::try_with(|it| it.is_none_or(|it| !it.process().is_simulated()));
    let is_tiny = Tiny::holds(ElementType::of::<T>(), source.byte_len());
    if is_tiny && !source.has_release_hook() && may_copy() {
        return Payload(PayloadBytes::Tiny(Tiny::new(source.bytes())));
    }
    source.into()
}

/// Takes over a `nocopydevice` parameter.
#[track_caller]
pub fn device_payload<T: Plain>(
    name: &str,
    buffer: DeviceSendBuffer<T>,
    declared: Option<Length>,
) -> Payload {
    let len = Length::within(declared, name, buffer.len());
    let mut source = buffer.into_source();
    source.truncate(len * size_of::<T>());
    source.into()
}

const STAGED: &str = "a payload is staged before it is read or passed on";

impl Payload {
    pub(crate) const EMPTY: Self = Self(PayloadBytes::Tiny(Tiny { len: 0, word: 0 }));

    #[inline]
    pub(crate) fn copy_of(element: &'static ElementType, bytes: &[u8]) -> Self {
        if Tiny::holds(element, bytes.len()) {
            return Self(PayloadBytes::Tiny(Tiny::new(bytes)));
        }
        Source::copy_of(element, bytes).into()
    }

    /// Takes the bytes over, unless they are misaligned.
    pub(crate) fn adopt(element: &'static ElementType, bytes: Vec<u8>) -> Self {
        if !bytes.as_ptr().addr().is_multiple_of(element.align) {
            return Self::copy_of(element, &bytes);
        }
        SendBuffer::from(bytes).into_source().into()
    }

    /// The elements of a `nocopy` parameter.
    #[inline]
    pub fn view<T: Plain>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    /// The elements of a `nocopy` parameter that has to wait.
    pub fn into_buffer<T: Plain>(self) -> SendBuffer<T> {
        match self.0 {
            PayloadBytes::Here(source) => SendBuffer::from_source(source),
            _ => self.view().into(),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn bytes(&self) -> &[u8] {
        match &self.0 {
            PayloadBytes::Tiny(tiny) => tiny.bytes(),
            PayloadBytes::Here(source) => source.bytes(),
            PayloadBytes::Offered(_) => unreachable!("{STAGED}"),
        }
    }

    #[inline]
    pub(crate) fn byte_len(&self) -> usize {
        match &self.0 {
            PayloadBytes::Tiny(tiny) => tiny.len,
            PayloadBytes::Here(source) => source.byte_len(),
            PayloadBytes::Offered(offer) => offer.bytes,
        }
    }

    /// Copies as much as fits, which becomes the sink's length.
    #[inline]
    pub(crate) fn copy_to(&self, sink: &mut Sink) {
        match self.source() {
            Some(source) => sink.fill(source),
            None => sink.fill_with(self.bytes()),
        }
    }

    /// The memory that it shares, if it does.
    #[inline]
    pub(crate) fn source(&self) -> Option<&Source> {
        if let PayloadBytes::Here(source) = &self.0 { Some(source) } else { None }
    }

    /// As [`Source::repack`].
    #[inline]
    pub(crate) fn repack(&mut self) {
        if let PayloadBytes::Here(source) = &mut self.0 {
            source.repack();
        }
    }

    pub(crate) fn into_source(self) -> Source {
        self.into_buffer::<u8>().into_source()
    }

    /// Whether it can be copied into `sink` here and now.
    #[inline]
    pub(crate) fn is_at_hand(&self, sink: &Sink) -> bool {
        !self.is_offered()
            && self.source().and_then(Source::home_queue).or(sink.home_queue()).is_none()
    }

    #[inline]
    pub(crate) fn is_offered(&self) -> bool {
        matches!(self.0, PayloadBytes::Offered(_))
    }

    /// Whether its sender waits to hear that its memory, which is the host's, is free again.
    pub(crate) fn is_awaited(&self) -> bool {
        self.source().is_some_and(|it| it.has_release_hook() && it.home_queue().is_none())
    }

    /// Replaces a payload that [is awaited](Self::is_awaited) with a copy, which completes its send.
    pub(crate) fn detach(&mut self, element: &'static ElementType) {
        if self.is_awaited() {
            *self = Self::copy_of(element, self.bytes());
        }
    }

    /// Takes the offer, if this is one. The caller replaces the payload with the staged data.
    #[inline]
    pub(crate) fn take_offer(&mut self) -> Option<Offer> {
        match self.is_offered().then(|| std::mem::replace(self, Self::EMPTY).0) {
            Some(PayloadBytes::Offered(offer)) => Some(*offer),
            _ => None,
        }
    }
}

impl From<Offer> for Payload {
    fn from(offer: Offer) -> Self {
        Self(PayloadBytes::Offered(Box::new(offer)))
    }
}

impl From<Source> for Payload {
    #[inline]
    fn from(source: Source) -> Self {
        Self(PayloadBytes::Here(source))
    }
}

impl Clone for Payload {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            PayloadBytes::Tiny(tiny) => PayloadBytes::Tiny(*tiny),
            PayloadBytes::Here(source) => PayloadBytes::Here(source.clone()),
            PayloadBytes::Offered(_) => unreachable!("{STAGED}"),
        })
    }
}
