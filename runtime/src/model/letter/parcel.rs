//! Letters that carry a method's arguments for some other end than a call to one chare.

use super::Letter;
use super::wire::{self, Decoder, Encoder};
use crate::model::call::method::{Message, Method, Needed, Param};
use crate::model::pe::Pe;

/// What a parcel carries: a [`Message`], or nothing.
pub(crate) trait Load: Clone + Send + 'static {
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>);
    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self>;
    fn describe() -> String;

    /// Calls `then` once all of its data is in this process.
    fn fetched(self, pe: &Pe, then: impl FnOnce(&Pe, Self) + 'static);
}

impl<M: Method> Load for Message<M> {
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        Message::encode(self, frame);
    }

    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        Message::decode(frame)
    }

    fn describe() -> String {
        M::INFO.to_string()
    }

    fn fetched(self, pe: &Pe, then: impl FnOnce(&Pe, Self) + 'static) {
        self.staged(pe, Needed::All, then);
    }
}

impl Load for () {
    fn encode<'a>(&'a self, _: &mut Encoder<'a>) {}

    fn decode(_: &mut Decoder<'_>) -> wire::Result<Self> {
        Ok(())
    }

    fn describe() -> String {
        "an empty array".into()
    }

    fn fetched(self, pe: &Pe, then: impl FnOnce(&Pe, Self) + 'static) {
        then(pe, ());
    }
}

/// What is to be done with a load.
pub(crate) trait Purpose<L>: Param {
    fn fulfil(self, pe: &Pe, load: L);

    /// Whether it should overtake what is queued.
    fn is_urgent(&self) -> bool {
        false
    }
}

pub(crate) struct Parcel<P, L> {
    pub(crate) purpose: P,
    pub(crate) load: L,
}

impl<P: Purpose<L>, L: Load> Letter for Parcel<P, L> {
    fn open(self, pe: &Pe) {
        let Self { purpose, load } = self;
        load.fetched(pe, move |pe, load| purpose.fulfil(pe, load));
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&self.purpose);
        self.load.encode(frame);
    }

    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        Ok(Self { purpose: frame.value()?, load: L::decode(frame)? })
    }

    fn describe() -> String {
        L::describe()
    }
}
