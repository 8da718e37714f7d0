//! The traits that generated code implements for each constructor and entry, and their messages.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::chare::{Chare, Result};
use super::cx::Cx;
use super::pe::Pe;
use super::wire::{self, Decoder, Encoder};
use crate::matching::{Filled, Payload, Post};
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

    /// Reads one payload for each of `declared`.
    fn decode(frame: &mut Decoder<'_>, declared: &[BufferInfo]) -> wire::Result<Self>;
}

impl<const N: usize> Payloads for [Payload; N] {
    const LEN: usize = N;

    #[inline(always)]
    fn decode(frame: &mut Decoder<'_>, declared: &[BufferInfo]) -> wire::Result<Self> {
        let mut payloads = [Payload::EMPTY; N];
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
    /// Calls the regular entry.
    fn call(
        chare: &mut <Self::Chare as Chare>::State,
        cx: &Cx<Self::Chare>,
        params: Self::Params,
        views: &Self::Views,
        filled: Filled<'_>,
    ) -> Result<()>;

    /// Calls the post entry. An entry without `nocopypost` parameters has none.
    fn post(
        _chare: &mut <Self::Chare as Chare>::State,
        _cx: &Cx<Self::Chare>,
        _post: &mut Post,
        _params: &Self::Params,
        _views: &Self::Views,
    ) -> Result<()> {
        Ok(())
    }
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
pub(super) enum Needed {
    /// The chare reads these in place. The others can wait with their sender for a post.
    Views,
    /// The message is about to be cloned.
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
    pub(super) fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&self.params);
        for payload in self.views.as_ref().iter().chain(self.posts.as_ref()) {
            frame.payload(payload);
        }
    }

    #[inline(always)]
    pub(super) fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        Ok(Self {
            params: frame.value()?,
            views: Payloads::decode(frame, M::INFO.views)?,
            posts: Payloads::decode(frame, M::INFO.posts)?,
        })
    }

    /// Calls `then` once the `needed` payloads are in this process: at once, if they are.
    #[inline]
    pub(super) fn staged(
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
        pe.matcher.transfers.stage(offer, element, move |_, source| {
            *self.payloads_mut().nth(position).expect("found above") = source.into();
            Pe::with(|pe| self.staged(pe, needed, then));
        });
    }
}

impl<M: Method> Clone for Message<M> {
    fn clone(&self) -> Self {
        Self { params: self.params.clone(), views: self.views.clone(), posts: self.posts.clone() }
    }
}
