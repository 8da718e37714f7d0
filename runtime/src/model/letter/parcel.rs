//! Letters that carry a method's arguments for some other end than a call to one chare.

use super::Letter;
use super::wire::{self, Decoder, Encoder};
use crate::matching::Payload;
use crate::model::call::method::Param;
use crate::model::pe::Pe;
use crate::scheduler::BufferInfo;

/// What a parcel carries: a method's arguments, or nothing.
pub(crate) trait Load: Clone + Send + 'static {
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>);
    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self>;
    fn describe() -> String;
    /// Its `nocopy` parameters, and then its `nocopypost` ones.
    fn payloads(&mut self) -> impl Iterator<Item = (&mut Payload, &'static BufferInfo)>;

    /// Calls `then` once its first `count` payloads are in this process: at once, if they are.
    #[inline]
    fn staged(mut self, pe: &Pe, count: usize, then: impl FnOnce(&Pe, Self) + 'static) {
        let offered = (self.payloads().take(count).enumerate())
            .find_map(|(at, (payload, declared))| Some((at, payload.take_offer()?, declared)));
        let Some((at, offer, declared)) = offered else { return then(pe, self) };
        let options = pe.options.get();
        pe.matcher.transfers.stage(offer, declared.element, move |_, source| {
            *self.payloads().nth(at).expect("found above").0 = source.into();
            Pe::with(|pe| options.apply(pe, || self.staged(pe, count, then)));
        });
    }

    /// The same for all of them, before it is cloned or passed on.
    #[inline]
    fn fetched(self, pe: &Pe, then: impl FnOnce(&Pe, Self) + 'static) {
        self.staged(pe, usize::MAX, then);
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

    fn payloads(&mut self) -> impl Iterator<Item = (&mut Payload, &'static BufferInfo)> {
        std::iter::empty()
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
