//! The start of a call to one chare, and its fast way, which is compiled for each entry.

use super::any_call::{self, AnyCall};
use super::any_message::AnyMessage;
use super::manner::Manner;
use super::method::{Entry, Message, Payloads};
use super::proxy::Proxy;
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

/// Whether calls to one chare travel as a typed [`Call`], which needs no allocation. That is most of
/// an entry's code, and without optimisation it gains nothing.
pub(crate) const fn keeps_type<E: Entry>() -> bool {
    !<E::Chare as Chare>::Proxy::IS_DEBUG_BUILD || E::MANNER.is_inline || E::MANNER.batch.is_some()
}

/// Calls entry `E` for a callback.
pub(crate) fn send_to<E: Entry>(target: Target, options: Options, message: Message<E>) {
    match target {
        Target::One(one) => send_to_one(&one, options, message),
        Target::All(job, id) => broadcast::send(job, id, options, AnyMessage::new(message)),
    }
}

#[inline(always)]
#[track_caller]
pub(crate) fn send_to_one<E: Entry>(one: &One, options: Options, message: Message<E>) {
    // Chosen within the constant, as rustc walks even the dead side of an `if const`.
    let send = const { if keeps_type::<E>() { send_typed::<E> } else { send_erased::<E> } };
    // Here, since a pointer would lose the caller's line.
    Pe::check_thread();
    send(one, options, message);
}

fn send_erased<E: Entry>(one: &One, options: Options, message: Message<E>) {
    any_call::send(one, options, AnyMessage::new(message));
}

#[inline(always)]
fn send_typed<E: Entry>(one: &One, options: Options, mut message: Message<E>) {
    Pe::with(
        #[inline(always)]
        |pe| {
            pe.check_job(one.job, E::Chare::NAME);
            if const { E::MANNER.is_inline } && options.is_plain() {
                match inline::call(pe, one.key, message) {
                    Some(unsent) => message = unsent,
                    None => return,
                }
            }
            let Course { host, options, must_wait } =
                Course::new(pe, E::Chare::KIND, &E::MANNER, one, options);
            let call = Call::new(one.key, message);
            // A recorder must not take a batch apart.
            if must_wait || (pe.has_recorder && E::MANNER.batch.is_none()) {
                call.erased().send_on(pe, Course { host, options, must_wait });
            } else if !options.is_plain() {
                call.send_with(pe, E::MANNER.runner(pe, host), options);
            } else if const { E::MANNER.batch.is_some() } {
                if pe.has_recorder {
                    call.record(pe);
                }
                batch::add(pe, host, call);
            } else {
                call.send(pe, E::MANNER.runner(pe, host));
            }
        },
    );
}

/// Where, how and when a call is sent.
pub(super) struct Course {
    pub(super) host: PeId,
    pub(super) options: Options,
    /// For this PE's insertions.
    pub(super) must_wait: bool,
}

impl Course {
    #[inline(always)]
    pub(super) fn new(pe: &Pe, kind: Kind, manner: &Manner, one: &One, options: Options) -> Self {
        let is_unplaced = kind == Kind::Array && one.pe == crate::provider::UNKNOWN_PE;
        let hint = (kind == Kind::Array && pe.reviews_calls.get()).then(|| review(pe, one.key));
        Self {
            host: match hint.flatten() {
                Some(host) => host,
                None if is_unplaced => first_stop(pe, one.key),
                None => one.pe,
            },
            options: manner.adjust(pe, options),
            // A call that can create its element must not create one that this PE is inserting.
            must_wait: pe.outbox.holds_messages()
                || (manner.demand.is_some() && !pe.outbox.is_clear()),
        }
    }
}

/// Counts a call for the balancer, and says where its element was last heard to be.
#[inline(never)]
fn review(pe: &Pe, key: Key) -> Option<PeId> {
    pe.meter.count_call(key);
    pe.hints.get(key)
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

    /// As [`AnyMessage::record`], but with no arrow.
    #[cold]
    fn record(&self, pe: &Pe) {
        AnyMessage::new(self.message.clone()).record(pe, Options::default());
    }

    #[cold]
    #[inline(never)]
    fn erased(self) -> AnyCall {
        let key = Key { collection: self.collection, index: self.index.into() };
        AnyCall::new(key, AnyMessage::new(self.message))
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
