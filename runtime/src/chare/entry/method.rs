//! The traits that generated code implements for each constructor and entry, and their messages.

use charmeuse_memory::ToThread;

use super::attributes::EntryAttributes;
use crate::chare::object::cell::This;
use crate::chare::object::cx::Cx;
use crate::chare::object::outcome::Result;
use crate::chare::object::runner::serialise_arguments;
use crate::chare::object::section_handle::SectionHandle;
use crate::chare::object::traits::Chare;
use crate::encoding::packer::{Packer, Unpacker};
use crate::encoding::{PackError, Param, codec};
use crate::matching::{Body, Filled, Post};
use crate::message::{DecodeResult, Decoder, Encoder, Payload};
use crate::scheduler::blame::{blame, message_for};
use crate::scheduler::{BufferInfo, MethodInfo, PackedIndex};

/// An array of payloads.
pub trait Payloads:
    AsRef<[Payload]> + AsMut<[Payload]> + IntoIterator<Item = Payload> + Clone + Send + 'static
{
    /// How many payloads there are.
    const LEN: usize;

    /// An array whose payloads are all empty.
    fn empty() -> Self;

    /// Whether none of them is still in another process.
    fn are_here(&self) -> bool;

    /// Prepares them for another thread to drop.
    fn repack(&mut self);

    /// Writes them all, as they are `declared`.
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>, declared: &[BufferInfo]);

    /// Reads one payload for each of `declared`.
    fn decode(frame: &mut Decoder<'_>, declared: &[BufferInfo]) -> DecodeResult<Self>;
}

impl<const N: usize> Payloads for [Payload; N] {
    const LEN: usize = N;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn empty() -> Self {
        [Payload::EMPTY; N]
    }

    #[inline]
    fn are_here(&self) -> bool {
        !self.iter().any(Payload::is_offered)
    }

    #[inline]
    fn repack(&mut self) {
        self.iter_mut().for_each(Payload::repack);
    }

    #[inline]
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>, declared: &[BufferInfo]) {
        for (payload, buffer) in self.iter().zip(declared) {
            if buffer.is_device { frame.device_payload(payload) } else { frame.payload(payload) }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn decode(frame: &mut Decoder<'_>, declared: &[BufferInfo]) -> DecodeResult<Self> {
        let mut payloads = Self::empty();
        for (payload, buffer) in payloads.iter_mut().zip(declared) {
            *payload = frame.payload(buffer.element)?;
        }
        Ok(payloads)
    }
}

/// A marker type for one constructor or entry.
pub trait Method: Sized + 'static {
    /// The chare that has the method.
    type Chare: Chare;
    /// The method's marshalled parameters.
    type Params: Param;
    /// The method's `nocopy` parameters.
    type Views: Payloads;
    /// The method's `nocopypost` parameters.
    type Posts: Payloads;
    /// The method's declaration.
    const INFO: &'static MethodInfo;
}

/// A [`Method`] that is a constructor.
pub trait Constructor: Method {
    /// Calls the user's constructor.
    fn construct(
        cx: &Cx<Self::Chare>,
        params: Self::Params,
        views: &Self::Views,
    ) -> Result<Self::Chare>;
}

/// A [`Method`] that is an entry.
pub trait Entry: Method {
    /// What its attributes ask for.
    const ATTRIBUTES: EntryAttributes = EntryAttributes::PLAIN;

    /// Calls the regular entry.
    fn call(
        chare: This<'_, Self::Chare>,
        cx: &Cx<Self::Chare>,
        params: Self::Params,
        views: Self::Views,
        filled: Filled<'_>,
    ) -> Result<()>;

    /// Calls the post entry. An entry without `nocopypost` parameters has none.
    fn post(
        _chare: This<'_, Self::Chare>,
        _cx: &Cx<Self::Chare>,
        _post: &mut Post,
        _params: &Self::Params,
        _views: &Self::Views,
    ) -> Result<()> {
        Ok(())
    }

    /// Prepares the parameters for the thread that will run the entry, and returns what gives them back there.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn pack(params: Self::Params, _to: ToThread) -> impl FnOnce() -> Self::Params + Send + 'static {
        move || params
    }

    /// Writes the parameters of a message that waits in a chare, each under its name.
    fn save(params: &Self::Params, packer: &mut Packer<'_>) -> std::result::Result<(), PackError> {
        packer.put(params)
    }

    /// Reads what [`save`](Self::save) has written.
    fn load(unpacker: &mut Unpacker<'_>) -> std::result::Result<Self::Params, PackError> {
        unpacker.take()
    }

    /// Gives a multicast's arguments their member's handle, and tells whether the entry takes one.
    fn set_handle(_params: &mut Self::Params, _handle: SectionHandle) -> bool {
        false
    }
}

/// An entry that a callback can invoke.
pub trait CallbackEntry: Entry {
    /// What the callback is sent with.
    type Value: Param;

    /// The arguments that a value stands for.
    fn params(value: Self::Value) -> Self::Params;
}

/// The arguments of one call.
#[expect(missing_docs, reason = "see `Method`")]
pub struct Message<M: Method> {
    pub params: M::Params,
    pub views: M::Views,
    pub posts: M::Posts,
}

impl<M: Method> Message<M> {
    /// A message without buffers, or whose buffers are empty.
    #[inline]
    pub(crate) fn of_params(params: M::Params) -> Self {
        Self { params, views: Payloads::empty(), posts: Payloads::empty() }
    }

    /// The message's length as it would cross a network.
    #[inline]
    pub(crate) fn byte_len(&self) -> usize {
        let payloads = self.views.as_ref().iter().chain(self.posts.as_ref());
        codec::encoded_len(&self.params) + payloads.map(Payload::byte_len).sum::<usize>()
    }

    /// Reads a message. A report names the `index` of its chare, where that is known.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn decode_for(
        frame: &mut Decoder<'_>,
        index: Option<PackedIndex>,
    ) -> DecodeResult<Self> {
        let params = || frame.value_before(M::Views::LEN + M::Posts::LEN);
        Ok(Self {
            params: blame(move || message_for(M::INFO, index, "deserialised"), params)?,
            views: Payloads::decode(frame, M::INFO.views)?,
            posts: Payloads::decode(frame, M::INFO.posts)?,
        })
    }
}

impl<K: Constructor> Message<K> {
    #[inline]
    pub(crate) fn construct(self, cx: &Cx<K::Chare>) -> Result<K::Chare> {
        K::construct(cx, self.params, &self.views)
    }
}

impl<M: Method> Body for Message<M> {
    #[inline]
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        serialise_arguments(M::INFO, || {
            frame.value_before(&self.params, M::Views::LEN + M::Posts::LEN)
        });
        self.views.encode(frame, M::INFO.views);
        self.posts.encode(frame, M::INFO.posts);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        Self::decode_for(frame, None)
    }

    fn describe() -> String {
        M::INFO.to_string()
    }

    #[inline]
    fn payloads(&mut self) -> impl Iterator<Item = (&mut Payload, &'static BufferInfo)> {
        self.views.as_mut().iter_mut().chain(self.posts.as_mut()).zip(M::INFO.buffers())
    }
}

impl<M: Method> Clone for Message<M> {
    fn clone(&self) -> Self {
        Self { params: self.params.clone(), views: self.views.clone(), posts: self.posts.clone() }
    }
}
