//! The data of a `nocopy` or `nocopypost` parameter, on its way.

use super::Remote;
use crate::buffer::{ElementType, Plain, SendBuffer, SendBufferExt, Sink, Source, Task};
use crate::provider::OfferId;

/// One buffer of a message.
pub struct Payload(pub(crate) Carried);

// Here and in what else a post moves about, every field is a whole word. With smaller ones the
// compiler copies at odd offsets, and each such copy stalls on the stores before it.
#[repr(usize)]
pub(crate) enum Carried {
    /// A word at most, for which a copy in the message is cheaper than sharing.
    Tiny(Tiny),
    /// In this process: the sender's own memory, or a copy that came with the message.
    Here(Source),
    /// Still in another process, offered to this PE.
    Offered(Box<Offer>),
}

#[derive(Clone, Copy)]
pub(crate) struct Tiny {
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
    pub(crate) fn bytes(&self) -> &[u8] {
        &bytemuck::bytes_of(&self.word)[..self.len]
    }
}

pub(crate) struct Offer {
    pub(crate) way: Way,
    pub(crate) bytes: usize,
    /// Tells a sender who asked that the data has been received.
    pub(crate) receipt: Option<Task>,
}

pub(crate) enum Way {
    /// The provider moves all of it.
    Fetched(OfferId),
    /// It comes in chunks, as it may be on a device or bound for one.
    Pulled(Remote),
}

const STAGED: &str = "a payload is staged before it is read or passed on";

impl Payload {
    pub(crate) const EMPTY: Self = Self(Carried::Tiny(Tiny { len: 0, word: 0 }));

    /// A sender's buffer. A tiny one is copied, if `may_copy` says so.
    #[inline]
    pub(crate) fn new(element: &ElementType, source: Source, may_copy: impl Fn() -> bool) -> Self {
        if Tiny::holds(element, source.byte_len()) && !source.has_release_hook() && may_copy() {
            return Self(Carried::Tiny(Tiny::new(source.bytes())));
        }
        source.into()
    }

    #[inline]
    pub(crate) fn copy_of(element: &'static ElementType, bytes: &[u8]) -> Self {
        if Tiny::holds(element, bytes.len()) {
            return Self(Carried::Tiny(Tiny::new(bytes)));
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
            Carried::Here(source) => SendBuffer::from_source(source),
            _ => self.view().into(),
        }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        match &self.0 {
            Carried::Tiny(tiny) => tiny.bytes(),
            Carried::Here(source) => source.bytes(),
            Carried::Offered(_) => unreachable!("{STAGED}"),
        }
    }

    #[inline]
    pub(crate) fn byte_len(&self) -> usize {
        match &self.0 {
            Carried::Tiny(tiny) => tiny.len,
            Carried::Here(source) => source.byte_len(),
            Carried::Offered(offer) => offer.bytes,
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
        if let Carried::Here(source) = &self.0 { Some(source) } else { None }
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
        matches!(self.0, Carried::Offered(_))
    }

    /// Takes the offer, if this is one. The caller replaces the payload with the staged data.
    #[inline]
    pub(crate) fn take_offer(&mut self) -> Option<Offer> {
        match self.is_offered().then(|| std::mem::replace(self, Self::EMPTY).0) {
            Some(Carried::Offered(offer)) => Some(*offer),
            _ => None,
        }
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
        Self(match &self.0 {
            Carried::Tiny(tiny) => Carried::Tiny(*tiny),
            Carried::Here(source) => Carried::Here(source.clone()),
            Carried::Offered(_) => unreachable!("{STAGED}"),
        })
    }
}
