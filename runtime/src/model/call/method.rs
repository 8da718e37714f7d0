//! The traits that generated code implements for each constructor and entry, and their messages.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::manner::Manner;
use crate::matching::{Filled, Payload, Post};
use crate::model::chare::{Chare, Cx, Result, This};
use crate::model::collective::section::SectionHandle;
use crate::model::letter::wire::{self, Decoder, Encoder};
use crate::model::pe::Pe;
use crate::scheduler::{BufferInfo, MethodInfo};

/// A type that can be an entry's parameter, a readonly or a reduction's value.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot travel in a message",
    note = "parameters must be `Serialize + DeserializeOwned + Clone + Send + 'static`",
    note = "for a type of your own, add `#[derive(Clone, serde::Serialize, serde::Deserialize)]`"
)]
pub trait Param: Serialize + DeserializeOwned + Clone + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Clone + Send + 'static> Param for T {}

/// An array of payloads.
pub trait Payloads:
    AsRef<[Payload]> + AsMut<[Payload]> + IntoIterator<Item = Payload> + Clone + Send + 'static
{
    /// Its length.
    const LEN: usize;

    /// All of them empty.
    fn empty() -> Self;

    /// Reads one payload for each of `declared`.
    fn decode(frame: &mut Decoder<'_>, declared: &[BufferInfo]) -> wire::Result<Self>;
}

impl<const N: usize> Payloads for [Payload; N] {
    const LEN: usize = N;

    #[inline(always)]
    fn empty() -> Self {
        [Payload::EMPTY; N]
    }

    #[inline(always)]
    fn decode(frame: &mut Decoder<'_>, declared: &[BufferInfo]) -> wire::Result<Self> {
        let mut payloads = Self::empty();
        for (payload, buffer) in payloads.iter_mut().zip(declared) {
            *payload = frame.payload(buffer.element)?;
        }
        Ok(payloads)
    }
}

/// A marker type for one constructor or entry.
pub trait Method: Sized + 'static {
    /// Whose method it is.
    type Chare: Chare;
    /// Its marshalled parameters.
    type Params: Param;
    /// Its `nocopy` parameters.
    type Views: Payloads;
    /// Its `nocopypost` parameters.
    type Posts: Payloads;
    /// Its declaration.
    const INFO: &'static MethodInfo;
}

/// The way to a user's constructor.
pub trait Constructor: Method {
    /// Calls it.
    fn construct(
        cx: &Cx<Self::Chare>,
        params: Self::Params,
        views: &Self::Views,
    ) -> Result<Self::Chare>;
}

/// The way to a user's entry.
pub trait Entry: Method {
    /// What its attributes ask for.
    const MANNER: Manner = Manner::PLAIN;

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

    /// Gives a multicast's arguments their member's handle, if the entry takes one.
    fn join(_params: &mut Self::Params, _handle: SectionHandle) {}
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

/// Which of a message's payloads must be in this process before it goes on.
#[derive(Clone, Copy)]
pub(crate) enum Needed {
    /// The chare reads these in place. The others can wait with their sender for a post.
    Views,
    /// The message is about to be cloned or passed on.
    All,
}

impl<M: Method> Message<M> {
    fn buffers() -> impl Iterator<Item = &'static BufferInfo> {
        M::INFO.views.iter().chain(M::INFO.posts)
    }

    fn payloads_mut(&mut self) -> impl Iterator<Item = &mut Payload> {
        self.views.as_mut().iter_mut().chain(self.posts.as_mut())
    }

    #[inline]
    pub(crate) fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&self.params);
        for payload in self.views.as_ref().iter().chain(self.posts.as_ref()) {
            frame.payload(payload);
        }
    }

    #[inline(always)]
    pub(crate) fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        Ok(Self {
            params: frame.value()?,
            views: Payloads::decode(frame, M::INFO.views)?,
            posts: Payloads::decode(frame, M::INFO.posts)?,
        })
    }

    /// Calls `then` once the `needed` payloads are in this process: at once, if they are.
    #[inline(always)]
    pub(crate) fn staged(
        mut self,
        pe: &Pe,
        needed: Needed,
        then: impl FnOnce(&Pe, Self) + 'static,
    ) {
        let count = match needed {
            Needed::Views => M::Views::LEN,
            Needed::All => M::Views::LEN + M::Posts::LEN,
        };
        let offered = (self.payloads_mut().take(count).enumerate())
            .find_map(|(position, payload)| Some((position, payload.take_offer()?)));
        let Some((position, offer)) = offered else { return then(pe, self) };
        let element = Self::buffers().nth(position).expect("each payload is declared").element;
        let options = pe.options.get();
        pe.matcher.transfers.stage(offer, element, move |_, source| {
            *self.payloads_mut().nth(position).expect("found above") = source.into();
            Pe::with(|pe| options.apply(pe, || self.staged(pe, needed, then)));
        });
    }
}

impl<M: Method> Clone for Message<M> {
    fn clone(&self) -> Self {
        Self { params: self.params.clone(), views: self.views.clone(), posts: self.posts.clone() }
    }
}
