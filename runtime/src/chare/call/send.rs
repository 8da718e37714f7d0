//! Sending a call: [`send`], which every generated proxy calls, and [`Calls`], which takes it to one chare.
//!
//! The fast path is compiled for each entry, and allocates nothing. `[inline]` and `[aggregate]` are variations of
//! it. A call that has to wait, or to be observed, loses its type and goes on as an [`AnyCall`].

use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use charmeuse_net::PeId;
use rustc_hash::FxHashMap;

use super::broadcast::Broadcasts;
use super::multicast::{Multicasts, Section};
use super::receive::{AnyCall, Batch, Call};
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::address::target::{All, JobId, One, UNKNOWN_PE};
use crate::chare::entry::any_message::{AnyEntry, AnyMessage};
use crate::chare::entry::attributes::EntryAttributes;
use crate::chare::entry::delivery::Delivery;
use crate::chare::entry::method::{Entry, Message};
use crate::chare::entry::table::Entries;
use crate::chare::location::Locations;
use crate::chare::object::cell::Access;
use crate::chare::object::cx::{AnyChare, Cx};
use crate::chare::object::directory::Directory;
use crate::chare::object::meter::Measure;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::runner::Runner;
use crate::chare::object::traits::{Chare, Kind};
use crate::chare::ordering::outbox::Outbox;
use crate::message::{Handlers, Messenger, Options};
use crate::scheduler::recorder::Recorder;
use crate::scheduler::{PackedIndex, PeLocal, Scheduler, part};

/// What a proxy addresses: [`One`], [`All`], a [`Section`], or one of those [`WithOptions`].
pub trait Destination: Sized {
    /// This destination without its options.
    type Plain: Plain;

    #[doc(hidden)]
    fn split(&self) -> (&Self::Plain, Options);
}

/// A destination without options.
pub trait Plain: Clone {
    /// Calls entry `E` there.
    #[track_caller]
    fn call<E: Entry>(&self, options: Options, message: Message<E>);
}

impl Plain for One {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn call<E: Entry>(&self, options: Options, message: Message<E>) {
        // `with` lends the `Calls` of the PE that this thread is.
        Calls::with(
            #[inline(always)]
            |calls| calls.send(self, options, message),
        );
    }
}

impl Plain for All {
    fn call<E: Entry>(&self, options: Options, message: Message<E>) {
        broadcast(self, options, AnyMessage::new(message));
    }
}

#[track_caller]
fn broadcast(to: &All, options: Options, message: AnyMessage) {
    Broadcasts::with(|it| it.send(to.job, to.id, options, message));
}

impl Plain for Section {
    fn call<E: Entry>(&self, options: Options, message: Message<E>) {
        let message = AnyMessage::new(message);
        Multicasts::with(|it| it.send(self, options, message));
    }
}

macro_rules! plain_destinations {
    ($($destination:ty)*) => {$(
        impl Destination for $destination {
            type Plain = Self;

            #[inline(always)]
            fn split(&self) -> (&Self, Options) {
                (self, Options::default())
            }
        }
    )*};
}

plain_destinations!(One All Section);

/// Marks a proxy whose calls have a [priority](crate::Proxy::with_priority) or a
/// [reference number](crate::Proxy::with_refnum).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct WithOptions<To> {
    pub(super) to: To,
    pub(super) options: Options,
}

impl<To: Plain> Destination for WithOptions<To> {
    type Plain = To;

    #[inline]
    fn split(&self) -> (&To, Options) {
        (&self.to, self.options)
    }
}

/// Calls entry `E` of one chare, of a section, or of a whole collection.
#[cfg_attr(not(debug_assertions), inline(always))]
#[track_caller]
pub fn send<E: Entry>(to: &impl Destination, message: Message<E>) {
    let (to, options) = to.split();
    to.call(options, message);
}

/// Deeper `[inline]` calls are queued, so that a chain of any length fits the stack.
const DEEPEST_INLINE: u32 = 32;

part! {
    /// The part of a PE that sends calls to single chares.
    pub(crate) struct Calls {
        uses(
            scheduler: Scheduler, messenger: Messenger, runner: Runner, directory: Directory, entries: Entries,
            outbox: Outbox, locations: Locations, delivery: Delivery,
        );
        /// Spreads the calls to nodegroups over the PEs of their processes.
        branch_calls: Cell<u32>,
        /// How many have to see each call: a recorder, the meter, and each destruction that this PE has begun.
        pub(crate) observers: Cell<u32> =
            u32::from(scheduler.recorder().is_some() || runner.measure == Measure::TimeAndCalls).into(),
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
            return match self.usual_host::<E>(address, self.is_observed()) {
                Some(host) => {
                    let runner = self.pe_to_run(&E::ATTRIBUTES, host);
                    self.messenger.send_with(runner, Call::new(address.chare, message), options)
                }
                None => self.send_unusual(*address, options, AnyMessage::new(message)),
            };
        }
        // A recorder must not take a batch apart.
        let is_batched = const { E::ATTRIBUTES.batch.is_some() };
        match self.usual_host::<E>(address, !is_batched && self.is_observed()) {
            Some(host) if is_batched => add_to_batch(self, host, Call::new(address.chare, message)),
            Some(host) => {
                let runner = self.pe_to_run(&E::ATTRIBUTES, host);
                self.messenger.send(runner, Call::new(address.chare, message))
            }
            None => {
                let ChareId { collection, index } = address.chare;
                self.send_unusual_plain(collection, index, address.hint, message)
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn is_observed(&self) -> bool {
        self.observers.get() > 0
    }

    /// The PE that has the chare of a call, unless the call has to wait or to be observed.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn usual_host<E: Entry>(&self, address: &One, is_observed: bool) -> Option<PeId> {
        if is_observed || self.must_wait(&E::ATTRIBUTES) {
            return None;
        }
        self.host_of(E::Chare::KIND, address)
    }

    /// Whether a call has to wait for this PE's insertions.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn must_wait(&self, attributes: &EntryAttributes) -> bool {
        // A call that can create its element must not create one that this PE is inserting.
        self.outbox.holds_messages() || (attributes.on_demand.is_some() && !self.outbox.is_clear())
    }

    /// Where to send a call for a chare of this kind: where it was last heard to be, or else its home.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn host_of(&self, kind: Kind, address: &One) -> Option<PeId> {
        match (kind == Kind::Array).then(|| self.locations.cached(address.chare)).flatten() {
            None if kind.is_collection() && address.hint == UNKNOWN_PE => {
                self.directory.first_stop(address.chare.collection, address.chare.index)
            }
            cached => Some(cached.unwrap_or(address.hint)),
        }
    }

    /// The PE that is to run a call for a chare on `host`. A branch's shared entries go round its PEs.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn pe_to_run(&self, attributes: &EntryAttributes, host: PeId) -> PeId {
        if let Access::Exclusive = attributes.access {
            return host;
        }
        let world = &self.scheduler.world;
        let turn = self.branch_calls.replace(self.branch_calls.get().wrapping_add(1));
        PeId(host.0 + turn.wrapping_add(world.me().0) % world.pes_per_process())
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
        let (job, chare) = (JobId::of(&self.scheduler.world), ChareId { collection, index });
        let address = One { job, hint, chare };
        // For a recorder alone, the message can keep its type.
        if let Some(recorder) = self.recorder_if_only_observer()
            && let Some(host) = self.usual_host::<E>(&address, false)
        {
            let (sent, to) = (
                recorder.send(E::INFO, || message.byte_len()),
                self.pe_to_run(&E::ATTRIBUTES, host),
            );
            return match sent {
                None => self.messenger.send(to, Call::new(chare, message)),
                Some(sent) => self.messenger.send_stamped(to, Call::new(chare, message), sent),
            };
        }
        self.send_unusual(address, Options::default(), AnyMessage::new(message));
    }

    /// The recorder, if nothing else has to see the calls.
    #[inline]
    fn recorder_if_only_observer(&self) -> Option<&Recorder> {
        let is_alone = self.observers.get() == 1 && self.runner.measure != Measure::TimeAndCalls;
        self.scheduler.recorder().filter(|_| is_alone)
    }

    #[cold]
    fn send_unusual(&self, address: One, options: Options, mut message: AnyMessage) {
        let options = self.observe(address.chare, &mut message, options);
        self.send_any(address, options, message);
    }

    /// Shows a call to the recorder and the meter, and adds its stamp to `options`.
    fn observe(&self, to: ChareId, message: &mut AnyMessage, options: Options) -> Options {
        if message.entry.kind == Kind::Array && self.runner.measure == Measure::TimeAndCalls {
            self.runner.meter.count_call(to);
        }
        message.record(&self.scheduler, options)
    }

    /// Sends a call, whose `options` have all that its entry's attributes imply.
    fn send_any(&self, address: One, options: Options, message: AnyMessage) {
        let (AnyEntry { kind, attributes, .. }, chare) = (message.entry, address.chare);
        if kind.is_collection()
            && !message
                .entry
                .may_be_called(&self.directory, &self.directory.collection(chare.collection))
        {
            return;
        }
        let Some(host) = self.host_of(*kind, &address) else {
            let retry = Self::task(move |this| this.send_any(address, options, message));
            return self.directory.when_created(chare.collection, retry);
        };
        let (to, call) = (self.pe_to_run(attributes, host), AnyCall::new(chare, message, None));
        let send = move |messenger: &Messenger| messenger.send_with(to, call, options);
        if self.must_wait(attributes) {
            self.outbox.after_insertions(&*self.messenger, send)
        } else {
            send(&self.messenger)
        }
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
        if self.is_observed() {
            let mut message = AnyMessage::new(call.message.clone());
            self.observe(call.chare(), &mut message, Options::default());
        }
        let mut batches = self.batches.borrow_mut();
        if batches.is_empty() {
            self.scheduler.postpone(Self::task(|this| {
                for ((_, host), batch) in this.batches.take() {
                    batch.flush(this, host);
                }
            }));
        }
        let batch = batches.entry((TypeId::of::<E>(), host));
        let batch: &mut dyn Any = &mut **batch.or_insert_with(|| Box::new(Batch::<E>(Vec::new())));
        let Batch::<E>(calls) = batch.downcast_mut().expect("a batch is filed under its entry");
        calls.push(call);
        if Some(calls.len()) == E::ATTRIBUTES.batch {
            let full = Batch(std::mem::replace(calls, Vec::with_capacity(calls.len())));
            drop(batches);
            self.messenger.send(self.pe_to_run(&E::ATTRIBUTES, host), full);
        }
    }
}

/// A [`Batch`] of any entry.
trait AnyBatch: Any {
    fn flush(self: Box<Self>, calls: &Calls, host: PeId);
}

impl<E: Entry> AnyBatch for Batch<E> {
    fn flush(self: Box<Self>, calls: &Calls, host: PeId) {
        if !self.0.is_empty() {
            calls.messenger.send(calls.pe_to_run(&E::ATTRIBUTES, host), *self);
        }
    }
}
