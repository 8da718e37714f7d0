//! The usual way of a call to one chare, which is compiled for each entry and allocates nothing.
//!
//! `[inline]` and `[aggregate]` are variations of it. A call that meets anything unusual takes the
//! [general way](super::router) from there on.

use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use charmeuse_net::PeId;
use rustc_hash::FxHashMap;

use super::router::{AnyCall, Router};
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::address::index::Bits;
use crate::chare::address::target::{JobId, One};
use crate::chare::entry::any_message::{AnyEntry, AnyMessage};
use crate::chare::entry::delivery::Delivery;
use crate::chare::entry::method::{Entry, Message, Payloads};
use crate::chare::entry::table::{Entries, unregistered};
use crate::chare::object::cell::Access;
use crate::chare::object::cx::{AnyChare, Cx};
use crate::chare::object::directory::Directory;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::traits::{Chare, Kind};
use crate::matching::Body;
use crate::message::{ActiveMessage, DecodeResult, Decoder, Encoder, Handlers, Messenger, Options};
use crate::scheduler::{PackedIndex, PeLocal, Scheduler, part};

/// Deeper `[inline]` calls are queued, so that a chain of any length fits the stack.
const DEEPEST_INLINE: u32 = 32;

part! {
    /// The part of a PE that sends and receives typed calls.
    pub(crate) struct Calls {
        uses(scheduler: Scheduler, messenger: Messenger, directory: Directory, entries: Entries, delivery: Delivery, router: Router);
        /// A recorder or the meter has to see each call.
        is_observed: bool = router.is_observed(),
        inline_depth: Cell<u32>,
        /// The `[aggregate]` calls that have yet to be sent, by entry and destination.
        batches: RefCell<FxHashMap<(TypeId, PeId), Box<dyn AnyBatch>>>,
    }
}

impl Calls {
    /// Adds the messages of entry `E`.
    pub(crate) fn register<E: Entry>(handlers: &mut Handlers) {
        // Chosen within the constant, as rustc walks even the dead side of an `if const`.
        let add_batch: fn(&mut Handlers) = const {
            if E::ATTRIBUTES.batch.is_some() { Handlers::add::<Batch<E>> } else { |_| {} }
        };
        handlers.add::<Call<E>>();
        add_batch(handlers);
    }

    /// Calls entry `E` of one chare.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn send<E: Entry>(&self, address: &One, options: Options, mut message: Message<E>) {
        // These are chosen within constants, so that an entry without the attribute has no code for it.
        let call_inline: fn(&Self, ChareId, Message<E>) -> _ = const {
            if E::ATTRIBUTES.is_inline { Self::call_inline } else { |_, _, message| Some(message) }
        };
        let add_to_batch: fn(&Self, PeId, Call<E>) = const {
            if E::ATTRIBUTES.batch.is_some() {
                Self::add_to_batch
            } else {
                |_, _, _| unreachable!()
            }
        };

        address.job.check(&self.scheduler.world, E::Chare::NAME);
        if const { E::ATTRIBUTES.is_inline } && options.is_plain() {
            match call_inline(self, address.chare, message) {
                Some(unsent) => message = unsent,
                None => return,
            }
        }
        let options = E::ATTRIBUTES.adjust(self.scheduler.me(), options);
        if !options.is_plain() {
            return match self.usual_host::<E>(address, self.is_observed) {
                Some(host) => {
                    let runner = self.router.runner_of(&E::ATTRIBUTES, host);
                    self.messenger.send_with(runner, Call::new(address.chare, message), options)
                }
                None => self.send_unusual(*address, options, AnyMessage::new(message)),
            };
        }
        // A recorder must not take a batch apart.
        let is_batched = const { E::ATTRIBUTES.batch.is_some() };
        match self.usual_host::<E>(address, !is_batched && self.is_observed) {
            Some(host) if is_batched => add_to_batch(self, host, Call::new(address.chare, message)),
            Some(host) => {
                let runner = self.router.runner_of(&E::ATTRIBUTES, host);
                self.messenger.send(runner, Call::new(address.chare, message))
            }
            None => self.send_unusual_plain(
                address.chare.collection,
                address.chare.index,
                address.hint,
                message,
            ),
        }
    }

    /// The PE that has the chare of a call, unless the call has to wait or to be observed.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn usual_host<E: Entry>(&self, address: &One, is_observed: bool) -> Option<PeId> {
        if is_observed || self.router.must_wait(&E::ATTRIBUTES) {
            return None;
        }
        self.router.host_of(E::Chare::KIND, address)
    }

    /// Takes the address in parts, which keeps the caller's in registers.
    #[cold]
    #[inline(never)]
    fn send_unusual_plain<E: Entry>(
        &self,
        collection: CollectionId,
        index: PackedIndex,
        hint: PeId,
        message: Message<E>,
    ) {
        let address = One {
            job: JobId::of(&self.scheduler.world),
            hint,
            chare: ChareId { collection, index },
        };
        self.send_unusual(address, Options::default(), AnyMessage::new(message));
    }

    #[cold]
    fn send_unusual(&self, address: One, options: Options, mut message: AnyMessage) {
        let options = self.router.observe(address.chare, &mut message, options);
        self.router.send(address, options, message);
    }

    /// Runs an entry within its call if its chare is here and idle. Otherwise returns the message.
    fn call_inline<E: Entry>(&self, id: ChareId, message: Message<E>) -> Option<Message<E>> {
        // Outside a method, the caller is the runtime or a destructor, in the middle of anything.
        let may_nest = self.inline_depth.get() < DEEPEST_INLINE && ChareRecord::is_any_running();
        let called = AnyEntry::of::<E>();
        match self.directory.find_as::<E::Chare>(id).filter(|_| may_nest).map(Cx::of) {
            Some(Some(cx)) if self.may_enter(called, &*cx) => {
                self.nest(|| self.delivery.deliver(&cx, message))
            }
            Some(None) => {
                let Some((entry, chare)) = self.idle_derived(called, id) else {
                    return Some(message);
                };
                let mut message = AnyMessage::new(message);
                message.entry = entry;
                self.nest(|| message.deliver(&*chare));
            }
            _ => return Some(message),
        }
        None
    }

    /// A chare of a derived type, if it can be entered, and the entry that it has for `called`.
    #[cold]
    fn idle_derived(
        &self,
        called: &'static AnyEntry,
        id: ChareId,
    ) -> Option<(&'static AnyEntry, Rc<dyn AnyChare>)> {
        let chare = self.directory.get(id)?;
        let entry = self.entries.run_by(chare.type_hash(), called).ok()?;
        self.may_enter(entry, &*chare).then_some((entry, chare))
    }

    #[inline]
    fn may_enter(&self, entry: &AnyEntry, chare: &(impl AnyChare + ?Sized)) -> bool {
        match (entry.kind, entry.attributes.access) {
            (Kind::NodeGroup, Access::Shared) => true,
            (Kind::NodeGroup, _) => self.scheduler.me() == self.scheduler.world.first_local_pe(),
            _ => chare.is_idle(),
        }
    }

    #[inline]
    fn nest(&self, deliver: impl FnOnce()) {
        let depth = self.inline_depth.replace(self.inline_depth.get() + 1);
        self.messenger.with_options(self.messenger.options.get().inherited(), deliver);
        self.inline_depth.set(depth);
    }

    #[inline]
    fn add_to_batch<E: Entry>(&self, host: PeId, call: Call<E>) {
        if self.is_observed {
            self.router.observe(
                call.chare(),
                &mut AnyMessage::new(call.message.clone()),
                Options::default(),
            );
        }
        let mut batches = self.batches.borrow_mut();
        if batches.is_empty() {
            let flush_all = |this: &Self| {
                this.batches
                    .take()
                    .into_iter()
                    .for_each(|((_, host), batch)| batch.flush(this, host))
            };
            self.scheduler.postpone(Self::task(flush_all));
        }
        let batch = batches.entry((TypeId::of::<E>(), host));
        let batch: &mut dyn Any = &mut **batch.or_insert_with(|| Box::new(Batch::<E>(Vec::new())));
        let Batch::<E>(calls) = batch.downcast_mut().expect("a batch is filed under its entry");
        calls.push(call);
        if Some(calls.len()) == E::ATTRIBUTES.batch {
            let full = Batch(std::mem::replace(calls, Vec::with_capacity(calls.len())));
            drop(batches);
            self.messenger.send(self.router.runner_of(&E::ATTRIBUTES, host), full);
        }
    }
}

/// A call of entry `E`, for one chare.
struct Call<E: Entry> {
    collection: CollectionId,
    index: <E::Chare as Chare>::Bits,
    message: Message<E>,
}

impl<E: Entry> Call<E> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn new(ChareId { collection, index }: ChareId, message: Message<E>) -> Self {
        Self { collection, index: Bits::of(index), message }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn chare(&self) -> ChareId {
        ChareId { collection: self.collection, index: self.index.into() }
    }

    #[cold]
    #[inline(never)]
    fn erased(self) -> AnyCall {
        AnyCall::new(self.chare(), AnyMessage::new(self.message), None)
    }
}

impl<E: Entry> ActiveMessage for Call<E> {
    type Handler = Calls;

    #[inline]
    fn handle(self, calls: &Calls) {
        let Self { collection, index, message } = self;
        if message.views.are_here()
            && let Some(chare) =
                calls.directory.find_as::<E::Chare>(ChareId { collection, index: index.into() })
            && let Some(cx) = Cx::of(chare)
        {
            calls.delivery.deliver(&cx, message);
        } else {
            Self { collection, index, message }.erased().handle(&calls.router);
        }
    }

    #[inline]
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.plain(&self.collection);
        frame.plain(&self.index);
        self.message.encode(frame);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        Ok(Self {
            collection: frame.plain()?,
            index: frame.plain()?,
            message: Message::decode(frame)?,
        })
    }

    fn why_unregistered() -> String {
        unregistered::<E>().to_string()
    }

    fn describe() -> String {
        E::INFO.to_string()
    }
}

/// Many calls of an `[aggregate]` entry for one PE, as one message.
struct Batch<E: Entry>(Vec<Call<E>>);

impl<E: Entry> ActiveMessage for Batch<E> {
    type Handler = Calls;

    fn handle(self, calls: &Calls) {
        self.0
            .into_iter()
            .take_while(|_| !calls.scheduler.has_ended())
            .for_each(|call| call.handle(calls));
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&self.0.len());
        self.0.iter().for_each(|call| call.encode(frame));
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        (0..frame.value::<usize>()?)
            .map(|_| Call::decode(frame))
            .collect::<DecodeResult<_>>()
            .map(Self)
    }

    fn why_unregistered() -> String {
        unregistered::<E>().to_string()
    }

    fn describe() -> String {
        E::INFO.to_string()
    }
}

/// A [`Batch`] of any entry.
trait AnyBatch: Any {
    fn flush(self: Box<Self>, calls: &Calls, host: PeId);
}

impl<E: Entry> AnyBatch for Batch<E> {
    fn flush(self: Box<Self>, calls: &Calls, host: PeId) {
        if !self.0.is_empty() {
            calls.messenger.send(calls.router.runner_of(&E::ATTRIBUTES, host), *self);
        }
    }
}
