//! Sending a call to one chare, and getting it to the PE that has the chare.

use super::manner::Manner;
use super::method::{Entry, Message, Needed};
use super::{batch, deliver};
use crate::buffer::Task;
use crate::model::chare::lodging::Access;
use crate::model::chare::{Chare, Cx, Kind, Seat};
use crate::model::collective::broadcast;
use crate::model::letter::options::Options;
use crate::model::letter::wire::{self, Decoder, Encoder};
use crate::model::letter::{Letter, opening};
use crate::model::pe::Pe;
use crate::model::place::address::{CollectionId, Key, One, Target};
use crate::model::place::index::Bits;
use crate::model::place::whereabouts::Route;
use crate::provider::PeId;
use crate::scheduler::{MethodInfo, Site};

/// Deeper `[inline]` calls are queued, so that a chain of any length fits the stack.
const DEEPEST_INLINE: u32 = 32;

/// Calls entry `E` for a callback.
pub(crate) fn send_to<E: Entry>(target: Target, options: Options, message: Message<E>) {
    match target {
        Target::One(one) => send_to_one(&one, options, message),
        Target::All(job, id) => broadcast::send(job, id, options, message),
    }
}

#[inline(always)]
#[track_caller]
pub(crate) fn send_to_one<E: Entry>(one: &One, options: Options, mut message: Message<E>) {
    Pe::with(|pe| {
        pe.check_job(one.job, E::Chare::NAME);
        if const { E::MANNER.is_inline } && options.is_plain() {
            match call_inline(pe, one.key, message) {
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
            call.send_after_insertions(pe, runner::<E>(pe, to), options);
        } else if !options.is_plain() {
            call.send_with(pe, runner::<E>(pe, to), options);
        } else if const { E::MANNER.batch.is_some() } {
            batch::add(pe, to, call);
        } else {
            call.send(pe, runner::<E>(pe, to));
        }
    });
}

/// Where to send for an element under a custom map. If the map cannot say now, this PE asks again.
pub(crate) fn first_stop(pe: &Pe, key: Key) -> PeId {
    let collection = pe.directory.collection(key.collection);
    let home = collection.is_created().then(|| collection.home(pe, key.index).ok());
    home.flatten().unwrap_or(pe.scheduler.id())
}

/// The PE that is to run a call for a chare on `host`. A branch's shared entries go round its PEs.
#[inline(always)]
pub(super) fn runner<E: Entry>(pe: &Pe, host: PeId) -> PeId {
    if const { matches!(E::MANNER.access, Access::Exclusive) } {
        return host;
    }
    let turn = pe.branch_calls.replace(pe.branch_calls.get().wrapping_add(1));
    PeId(host.0 + turn % pe.topology().per_process)
}

/// Returns the message unless its chare is here and idle, and so has had it.
fn call_inline<E: Entry>(pe: &Pe, key: Key, message: Message<E>) -> Option<Message<E>> {
    let depth = pe.inline_depth.get();
    let is_idle = |cx: &Cx<E::Chare>| match (E::Chare::KIND, E::MANNER.access) {
        (Kind::NodeGroup, Access::Shared) => true,
        (Kind::NodeGroup, _) => pe.scheduler.id() == pe.scheduler.process().first_pe(),
        _ => cx.lodging.is_idle(),
    };
    // Outside a method, the caller is the runtime or a destructor, in the middle of anything.
    let may_nest = depth < DEEPEST_INLINE && Seat::with_running(|seat| seat.is_some());
    let target = pe.directory.find(pe, key).and_then(Cx::of).filter(|cx| may_nest && is_idle(cx));
    let Some(cx) = target else { return Some(message) };
    pe.inline_depth.set(depth + 1);
    Options::inherited(pe).apply(pe, || deliver::deliver(pe, &cx, message));
    pe.inline_depth.set(depth);
    None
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
    fn send_after_insertions(self, pe: &Pe, to: PeId, options: Options) {
        pe.outbox.after_insertions(pe, move |pe| self.send_with(pe, to, options));
    }

    /// Passes the call on, or keeps it, as its chare is not here.
    #[cold]
    fn miss(self, pe: &Pe, is_another_type: bool) {
        let (key, message) =
            (Key { collection: self.collection, index: self.index.into() }, self.message);
        match pe.whereabouts.route(pe, key) {
            _ if is_another_type => undeliverable(pe, E::INFO, key, OTHER_TYPE),
            Ok(Route::Forward(to)) => message.staged(pe, Needed::All, move |pe, message| {
                Self::new(key, message).send_with(pe, to, pe.options.get());
            }),
            route => {
                keep(pe, E::INFO, E::MANNER, key, route, pe.later(opening(Self::new(key, message))))
            }
        }
    }
}

impl<E: Entry> Letter for Call<E> {
    #[inline]
    fn open(self, pe: &Pe) {
        let Self { collection, index, message } = self;
        message.staged(pe, Needed::Views, move |pe, message| {
            match pe.directory.find(pe, Key { collection, index: index.into() }).map(Cx::of) {
                Some(Some(cx)) => deliver::deliver(pe, &cx, message),
                found => Self { collection, index, message }.miss(pe, found.is_some()),
            }
        });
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

/// Deals with a call that has found no chare, and has nowhere else to look.
fn keep(
    pe: &Pe,
    method: &'static MethodInfo,
    manner: Manner,
    key: Key,
    route: Result<Route, String>,
    retry: Task,
) {
    match route {
        Err(cause) => undeliverable(pe, method, key, &cause),
        Ok(Route::TooEarly) => pe.whereabouts.await_creations(pe, key.collection, retry),
        Ok(Route::Vacant) if key.collection.is_singletons() => {
            undeliverable(pe, method, key, "the chare was destroyed");
        }
        Ok(route) => {
            pe.whereabouts.hold(key, method, retry);
            if let (Route::Vacant, Some(insert)) = (route, manner.demand) {
                insert(pe, key, pe.options.get().caller);
            }
        }
    }
}

pub(crate) const OTHER_TYPE: &str = "the proxy is that of another type of chare";

#[cold]
pub(crate) fn undeliverable(pe: &Pe, method: &'static MethodInfo, key: Key, cause: &str) {
    let site = Site { method, index: key.index };
    pe.scheduler.fail_at(site, format!("a message cannot be delivered: {cause}"));
}
