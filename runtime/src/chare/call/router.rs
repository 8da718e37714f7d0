//! The general way of a call to one chare, which is compiled once for all entries.
//!
//! It also finds a chare that is elsewhere or of a derived type, and fetches data. A [typed](super::typed) call
//! turns into an [`AnyCall`] when it meets any of that.

use std::cell::Cell;
use std::fmt::Display;

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::address::target::{One, UNKNOWN_PE};
use crate::chare::entry::any_message::{AnyEntry, AnyMessage};
use crate::chare::entry::attributes::EntryAttributes;
use crate::chare::entry::delivery::Delivery;
use crate::chare::entry::table::Entries;
use crate::chare::location::Locations;
use crate::chare::object::cell::Access;
use crate::chare::object::cx::AnyChare;
use crate::chare::object::directory::Directory;
use crate::chare::object::meter::Measure;
use crate::chare::object::runner::Runner;
use crate::chare::object::section_handle::TreePosition;
use crate::chare::object::traits::Kind;
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::outbox::Outbox;
use crate::matching::Body;
use crate::message::{ActiveMessage, DecodeResult, Decoder, Encoder, Messenger, Options};
use crate::protocol::location::Route;
use crate::protocol::reduction::Checksum;
use crate::scheduler::{PackedIndex, PeLocal, Scheduler, part};

part! {
    /// The part of a PE that sends a call towards its chare, and passes on or keeps one that does not find it.
    pub(crate) struct Router {
        uses(
            scheduler: Scheduler,
            messenger: Messenger,
            runner: Runner,
            directory: Directory,
            entries: Entries,
            creations: Creations,
            outbox: Outbox,
            locations: Locations,
            delivery: Delivery,
        );
        /// Spreads the calls to nodegroups over the PEs of their processes.
        branch_calls: Cell<u32>,
    }
}

/// A call of any entry, for one chare.
pub(crate) struct AnyCall {
    chare: ChareId,
    message: AnyMessage,
    collective: Option<Box<CollectivePart>>,
}

/// The collective that a call to one element is a part of.
#[derive(Serialize, Deserialize)]
pub(crate) enum CollectivePart {
    /// A broadcast that the element with this checksum has missed. A later element of its index ignores it.
    Replay(Checksum),
    /// A multicast that gives the element a handle for this position.
    Multicast(TreePosition),
}

impl AnyCall {
    pub(crate) fn new(
        chare: ChareId,
        message: AnyMessage,
        collective: Option<CollectivePart>,
    ) -> Self {
        Self { chare, message, collective: collective.map(Box::new) }
    }
}

impl Router {
    /// The PE that is to run a call for a chare on `host`. A branch's shared entries go round its PEs.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn runner_of(&self, attributes: &EntryAttributes, host: PeId) -> PeId {
        if let Access::Exclusive = attributes.access {
            return host;
        }
        let turn = self.branch_calls.replace(self.branch_calls.get().wrapping_add(1));
        PeId(
            host.0
                + turn.wrapping_add(self.scheduler.me().0) % self.scheduler.world.pes_per_process(),
        )
    }

    /// Where to send for a member whose address has no hint. `None` if its collection is not known here yet.
    /// If a custom map cannot say now, this PE gets the message and asks again.
    #[inline(never)]
    pub(crate) fn first_stop(&self, collection: CollectionId, index: PackedIndex) -> Option<PeId> {
        let member = ChareId { collection, index };
        self.directory
            .with_layout(member.collection, |layout| layout.home(member.index))
            .flatten()
            .or_else(|| {
                let is_created = self.directory.collection(member.collection).is_created();
                is_created.then(|| self.directory.home(member).unwrap_or(self.scheduler.me()))
            })
    }

    /// Where to send a call for a chare of this kind.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn host_of(&self, kind: Kind, address: &One) -> Option<PeId> {
        match (kind == Kind::Array).then(|| self.locations.cached(address.chare)).flatten() {
            None if kind.is_collection() && address.hint == UNKNOWN_PE => {
                self.first_stop(address.chare.collection, address.chare.index)
            }
            cached => Some(cached.unwrap_or(address.hint)),
        }
    }

    /// Whether a call has to wait for this PE's insertions.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn must_wait(&self, attributes: &EntryAttributes) -> bool {
        // A call that can create its element must not create one that this PE is inserting.
        self.outbox.holds_messages() || (attributes.on_demand.is_some() && !self.outbox.is_clear())
    }

    /// Whether a recorder or the meter has to [see](Self::observe) each call.
    pub(super) fn is_observed(&self) -> bool {
        self.scheduler.recorder().is_some() || self.runner.measure == Measure::TimeAndCalls
    }

    /// Shows a call to the recorder and the meter, and adds its stamp to `options`.
    pub(super) fn observe(
        &self,
        to: ChareId,
        message: &mut AnyMessage,
        options: Options,
    ) -> Options {
        if message.entry.kind == Kind::Array && self.runner.measure == Measure::TimeAndCalls {
            self.runner.meter.count_call(to);
        }
        message.record(&self.scheduler, options)
    }

    /// Sends a call, whose `options` have all that its entry's attributes imply.
    pub(super) fn send(&self, address: One, options: Options, message: AnyMessage) {
        let AnyEntry { kind, attributes, .. } = message.entry;
        let Some(host) = self.host_of(*kind, &address) else {
            let retry = Self::task(move |this| this.send(address, options, message));
            return self
                .directory
                .collection(address.chare.collection)
                .when_created(&self.scheduler, retry);
        };
        let (to, call) =
            (self.runner_of(attributes, host), AnyCall::new(address.chare, message, None));
        let send = move |messenger: &Messenger| match options.is_plain() {
            true => messenger.send(to, call),
            false => messenger.send_with(to, call, options),
        };
        if self.must_wait(attributes) {
            self.outbox.after_insertions(&*self.messenger, send)
        } else {
            send(&self.messenger)
        }
    }

    fn arrive(&self, mut call: AnyCall, chare: &dyn AnyChare) {
        match call.collective.take().map(|it| *it) {
            Some(CollectivePart::Replay(checksum)) if checksum != chare.record().checksum => return,
            Some(CollectivePart::Multicast(position)) => {
                chare.record().extras().sections.borrow_mut().add(position)
            }
            Some(CollectivePart::Replay(_)) | None => {}
        }
        let entry = match self.entries.run_by(chare.type_hash(), call.message.entry) {
            Ok(entry) => entry,
            Err(cause) => return self.refuse(&call, &cause),
        };
        call.message.entry = entry;
        let first_pe = self.scheduler.world.first_local_pe();
        // An override can be exclusive where the entry that the sender saw is not.
        if (entry.kind, entry.attributes.access) == (Kind::NodeGroup, Access::Exclusive)
            && self.scheduler.me() != first_pe
        {
            self.forward(call, first_pe);
        } else {
            call.message.deliver(chare);
        }
    }

    fn forward(&self, AnyCall { chare, message, collective }: AnyCall, to: PeId) {
        message.fetched(&*self.messenger, move |messenger, message| {
            messenger.send_with(
                to,
                AnyCall { chare, message, collective },
                messenger.options.get(),
            );
        });
    }

    /// Passes a call on, or keeps it, as its chare is not here.
    fn miss(&self, call: AnyCall) {
        let (chare, entry, options) =
            (call.chare, call.message.entry, self.messenger.options.get());
        let retry = |call: AnyCall| self.messenger.keeping_options(Task::new(call.into_work()));
        if !self.creations.is_open_for(chare.collection) {
            return self.creations.wait_until_open(chare.collection, retry(call));
        }
        match self.locations.route(chare) {
            Err(cause) => self.refuse(&call, &cause),
            Ok(Route::Forward(to)) => {
                self.locations.tell_sender(chare, to);
                self.forward(call, to);
            }
            Ok(Route::Vacant) if options.is_broadcast => {}
            Ok(Route::Vacant) if chare.collection.is_singletons() => {
                self.refuse(&call, &"the chare was destroyed")
            }
            Ok(route) => {
                self.locations.hold(chare, Some(entry.info), retry(call));
                if route == Route::Vacant && entry.attributes.on_demand.is_some() {
                    self.create_on_demand(entry, chare, options.caller);
                }
            }
        }
    }

    /// Makes a call's missing element as one of the array's own type, if that type's entry does so too.
    fn create_on_demand(&self, called: &'static AnyEntry, element: ChareId, caller: Option<PeId>) {
        let own_type = self.directory.collection(element.collection).descriptor().chare;
        match self.entries.run_by(own_type, called) {
            Ok(entry) => {
                entry.attributes.on_demand.into_iter().for_each(|insert| insert(element, caller))
            }
            Err(cause) => self.delivery.undeliverable(called.info, element, &cause),
        }
    }

    fn refuse(&self, call: &AnyCall, cause: &dyn Display) {
        self.delivery.undeliverable(call.message.entry.info, call.chare, cause);
    }
}

impl ActiveMessage for AnyCall {
    type Handler = Router;

    fn handle(self, router: &Router) {
        let Self { chare, message, collective } = self;
        // The chare reads its views in place. The others can wait with their sender for a post.
        let views = message.entry.info.views.len();
        message.staged(router, views, move |router, message| match router.directory.find(chare) {
            Some(found) => router.arrive(Self { chare, message, collective }, &*found),
            None => router.miss(Self { chare, message, collective }),
        });
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&(self.chare, &self.collective));
        self.message.encode(frame);
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        let (chare, collective) = frame.value()?;
        Ok(Self { chare, collective, message: AnyMessage::decode(frame)? })
    }

    fn describe() -> String {
        AnyMessage::describe()
    }
}
