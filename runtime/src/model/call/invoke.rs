//! The usual way of a call to one chare, which is compiled for each entry.

use super::any_call::AnyCall;
use super::any_message::AnyMessage;
use super::method::{Entry, Message, Payloads};
use super::{batch, deliver, inline};
use crate::model::chare::{Chare, Cx, Kind};
use crate::model::collective::broadcast;
use crate::model::letter::Letter;
use crate::model::letter::options::Options;
use crate::model::letter::parcel::Load;
use crate::model::letter::wire::{self, Decoder, Encoder};
use crate::model::pe::Pe;
use crate::model::place::address::{CollectionId, Key, One, Target};
use crate::model::place::index::Bits;
use crate::provider::PeId;

/// Calls entry `E` for a callback.
pub(crate) fn send_to<E: Entry>(target: Target, options: Options, message: Message<E>) {
    match target {
        Target::One(one) => send_to_one(&one, options, message),
        Target::All(job, id) => broadcast::send(job, id, options, AnyMessage::new(message)),
    }
}

#[inline(always)]
#[track_caller]
pub(crate) fn send_to_one<E: Entry>(one: &One, options: Options, mut message: Message<E>) {
    Pe::with(|pe| {
        pe.check_job(one.job, E::Chare::NAME);
        if const { E::MANNER.is_inline } && options.is_plain() {
            match inline::call(pe, one.key, message) {
                Some(unsent) => message = unsent,
                None => return,
            }
        }
        let mut to = one.pe;
        if const { matches!(E::Chare::KIND, Kind::Array) } && to == PeId::UNKNOWN {
            to = first_stop(pe, one.key);
        }
        let (call, options) = (Call::new(one.key, message), E::MANNER.adjust(pe, options));
        // A call that can create its element must not create one that this PE is inserting.
        if pe.outbox.holds_messages()
            || (const { E::MANNER.demand.is_some() } && !pe.outbox.is_clear())
        {
            call.erased().send_after_insertions(pe, E::MANNER.runner(pe, to), options);
        } else if !options.is_plain() {
            call.send_with(pe, E::MANNER.runner(pe, to), options);
        } else if const { E::MANNER.batch.is_some() } {
            batch::add(pe, to, call);
        } else {
            call.send(pe, E::MANNER.runner(pe, to));
        }
    });
}

/// Where to send for an element under a custom map. If the map cannot say now, this PE asks again.
pub(crate) fn first_stop(pe: &Pe, key: Key) -> PeId {
    let collection = pe.directory.collection(key.collection);
    let home = collection.is_created().then(|| collection.home(pe, key.index).ok());
    home.flatten().unwrap_or(pe.scheduler.id())
}

/// A call for one chare.
pub(crate) struct Call<E: Entry> {
    collection: CollectionId,
    index: <E::Chare as Chare>::Bits,
    message: Message<E>,
}

impl<E: Entry> Call<E> {
    #[inline(always)]
    pub(crate) fn new(key: Key, message: Message<E>) -> Self {
        Self { collection: key.collection, index: Bits::of(key.index), message }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn erased(self) -> AnyCall {
        let key = Key { collection: self.collection, index: self.index.into() };
        AnyCall { key, message: AnyMessage::new(self.message) }
    }
}

impl<E: Entry> Letter for Call<E> {
    #[inline]
    fn open(self, pe: &Pe) {
        let Self { collection, index, message } = self;
        if message.views.are_here()
            && let Some(tenant) = pe.directory.find(pe, Key { collection, index: index.into() })
            && let Some(cx) = Cx::of(tenant)
        {
            deliver::deliver(pe, &cx, message);
        } else {
            Self { collection, index, message }.erased().open(pe);
        }
    }

    #[inline]
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.plain(&self.collection);
        frame.plain(&self.index);
        self.message.encode(frame);
    }

    #[inline(always)]
    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        Ok(Self {
            collection: frame.plain()?,
            index: frame.plain()?,
            message: Message::decode(frame)?,
        })
    }

    fn describe() -> String {
        E::INFO.to_string()
    }
}
