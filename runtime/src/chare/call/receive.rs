//! A call to one chare as a message, and what becomes of it on the PE that it comes to.
//!
//! A [`Call`] that finds its chare is delivered with its type. If the chare is elsewhere or of a derived type, or
//! data has to be fetched, it turns into an [`AnyCall`], whose code is compiled once for all entries.

use std::fmt::Display;

use charmeuse_memory::{Task, ToThread};
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::forwarding::{Forwarding, Misses};
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::address::index::Bits;
use crate::chare::entry::any_message::{AnyEntry, AnyMessage};
use crate::chare::entry::delivery::Delivery;
use crate::chare::entry::method::{Entry, Message, Payloads};
use crate::chare::entry::table::{Entries, unregistered};
use crate::chare::location::Locations;
use crate::chare::object::cell::Access;
use crate::chare::object::cx::{AnyChare, Cx};
use crate::chare::object::directory::{Directory, HomeError};
use crate::chare::object::section_handle::TreePosition;
use crate::chare::object::traits::{Chare, Kind};
use crate::chare::ordering::creations::Creations;
use crate::matching::{Body, Resume};
use crate::message::{ActiveMessage, DecodeResult, Decoder, Encoder, Messenger, Wire};
use crate::protocol::location::Route;
use crate::protocol::reduction::Checksum;
use crate::scheduler::blame::{drop_blaming, message_for};
use crate::scheduler::{PeLocal, Scheduler, part};

part! {
    /// The part of a PE that takes a call to its chare, and passes on or keeps one that does not find it.
    pub(crate) struct Router {
        uses(
            scheduler: Scheduler, messenger: Messenger, directory: Directory, entries: Entries, creations: Creations,
            locations: Locations, delivery: Delivery, forwarding: Forwarding,
        );
    }
}

/// A call of entry `E`, for one chare.
pub(super) struct Call<E: Entry> {
    collection: CollectionId,
    index: <E::Chare as Chare>::Bits,
    pub(super) message: Message<E>,
}

impl<E: Entry> Call<E> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn new(ChareId { collection, index }: ChareId, message: Message<E>) -> Self {
        Self { collection, index: Bits::of(index), message }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn chare(&self) -> ChareId {
        ChareId { collection: self.collection, index: self.index.into() }
    }

    #[cold]
    #[inline(never)]
    fn erased(self) -> AnyCall {
        AnyCall::new(self.chare(), AnyMessage::new(self.message), None)
    }
}

impl<E: Entry> ActiveMessage for Call<E> {
    type Handler = Router;

    #[inline]
    fn handle(self, router: &Router) {
        let Self { collection, index, message } = self;
        if message.views.are_here()
            && let Some(chare) =
                router.directory.find_as::<E::Chare>(ChareId { collection, index: index.into() })
            && let Some(cx) = Cx::of(chare)
        {
            router.delivery.deliver(&cx, message);
        } else {
            Self { collection, index, message }.erased().handle(router);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn pack(self, to: ToThread) -> impl FnOnce() -> Self + Send + 'static {
        let Self { collection, index, message: Message { params, mut views, mut posts } } = self;
        if const { E::Views::LEN + E::Posts::LEN > 0 } && to == ToThread::Another {
            views.repack();
            posts.repack();
        }
        let params = E::pack(params, to);
        move || Self { collection, index, message: Message { params: params(), views, posts } }
    }

    #[inline]
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.plain(&self.collection);
        frame.plain(&self.index);
        self.message.encode(frame);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        let (collection, index): (_, <E::Chare as Chare>::Bits) = (frame.plain()?, frame.plain()?);
        Ok(Self { collection, index, message: Message::decode_for(frame, Some(index.into()))? })
    }

    fn discard(self) {
        let index = self.index.into();
        drop_blaming(self, || message_for(E::INFO, Some(index), "dropped"));
    }

    fn why_unregistered() -> String {
        unregistered::<E>().to_string()
    }

    fn describe() -> String {
        E::INFO.to_string()
    }
}

/// Many calls of an `[aggregate]` entry for one PE, as one message.
pub(super) struct Batch<E: Entry>(pub(super) Vec<Call<E>>);

impl<E: Entry> ActiveMessage for Batch<E> {
    type Handler = Router;

    fn handle(self, router: &Router) {
        for call in self.0.into_iter().take_while(|_| !router.scheduler.has_ended()) {
            call.handle(router);
        }
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&self.0.len());
        self.0.iter().for_each(|call| call.encode(frame));
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        let calls = (0..frame.value::<usize>()?).map(|_| Call::decode(frame));
        calls.collect::<DecodeResult<_>>().map(Self)
    }

    fn why_unregistered() -> String {
        unregistered::<E>().to_string()
    }

    fn describe() -> String {
        E::INFO.to_string()
    }
}

/// A call of any entry, for one chare.
pub(crate) struct AnyCall {
    chare: ChareId,
    message: AnyMessage,
    collective: Option<Box<CollectivePart>>,
    misses: Misses,
}

impl AnyCall {
    pub(super) fn new(
        chare: ChareId,
        message: AnyMessage,
        collective: Option<CollectivePart>,
    ) -> Self {
        Self { chare, message, collective: collective.map(Box::new), misses: Misses::default() }
    }
}

/// The collective that a call to one element is a part of.
#[derive(Serialize, Deserialize)]
pub(crate) enum CollectivePart {
    /// A broadcast that the element with this checksum has missed. A later element of its index ignores it.
    Replay(Checksum),
    /// A multicast that gives the element a handle for this position.
    Multicast(TreePosition),
}

impl Router {
    fn arrive(&self, mut call: AnyCall, chare: &dyn AnyChare) {
        match call.collective.take().map(|it| *it) {
            Some(CollectivePart::Replay(checksum)) => {
                chare.record().member_of().count_detached(&self.scheduler, -1);
                if checksum != chare.record().checksum {
                    return;
                }
            }
            Some(CollectivePart::Multicast(position)) => {
                chare.record().extras().sections.borrow_mut().add(position)
            }
            None => {}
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

    fn forward(&self, AnyCall { chare, message, collective, misses }: AnyCall, to: PeId) {
        message.fetched(&*self.messenger, move |messenger, message| {
            let call = AnyCall { chare, message, collective, misses };
            messenger.send_with(to, call, messenger.options.get());
        });
    }

    /// Passes a call on, or keeps it, as its chare is not here.
    fn miss(&self, mut call: AnyCall) {
        call.misses.add_one();
        let (chare, entry, options) =
            (call.chare, call.message.entry, self.messenger.options.get());
        let retry = |call: AnyCall| Wire::queued_with(options, Task::new(call.into_work()));
        if !self.creations.is_open_for(chare.collection) {
            return self.creations.wait_until_open(chare.collection, retry(call));
        }
        match self.locations.route(chare) {
            Err(cause) => self.refuse(&call, &cause),
            Ok(Route::Forward(_) | Route::Expected)
                if call.misses.are_many() && self.is_home_of(chare) =>
            {
                let misses = std::mem::replace(&mut call.misses, Misses::IN_WINDOW);
                let forward = move |to| {
                    Self::with(|this| {
                        this.messenger.with_options(options, || this.forward(call, to))
                    })
                };
                self.forwarding.add(chare, options.priority, misses, Box::new(forward));
            }
            // If the element keeps leaving this PE and coming back, each return would let a few of the calls that are
            // kept here through, and have all the others kept again.
            Ok(Route::Expected) if call.misses.are_many() => match self.directory.home(chare) {
                Ok(home) => self.forward(call, home),
                Err(cause) => self.refuse(&call, &cause),
            },
            Ok(Route::Forward(to)) => {
                self.locations.tell_sender(chare, to);
                self.forward(call, to);
            }
            Ok(Route::Vacant) if options.is_broadcast => {
                self.directory.collection(chare.collection).count_detached(&self.scheduler, -1)
            }
            Ok(Route::Vacant) if chare.collection.is_singletons() => {
                self.refuse(&call, &"the chare was destroyed")
            }
            Ok(Route::Vacant) if !self.directory.collection(chare.collection).is_alive() => {
                self.refuse(&call, &HomeError::Destroyed)
            }
            Ok(route) => {
                self.locations.hold(chare, Some(entry.info), retry(call));
                if route == Route::Vacant && entry.attributes.on_demand.is_some() {
                    self.create_on_demand(entry, chare, options.caller);
                }
            }
        }
    }

    fn is_home_of(&self, chare: ChareId) -> bool {
        self.directory.home(chare).is_ok_and(|home| home == self.scheduler.me())
    }

    /// Makes a call's missing element as one of the array's own type, if that type's entry does so too.
    fn create_on_demand(&self, called: &'static AnyEntry, element: ChareId, caller: Option<PeId>) {
        let own_type = self.directory.collection(element.collection).descriptor().chare;
        match self.entries.run_by(own_type, called) {
            Ok(entry) => entry.attributes.on_demand.map_or((), |insert| insert(element, caller)),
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
        let Self { chare, message, collective, misses } = self;
        // The chare reads its views in place. The others can wait with their sender for a post.
        let views = message.entry.info.views.len();
        message.staged(router, views, Resume::InTurn, move |router, message| {
            match router.directory.find(chare) {
                Some(found) => router.arrive(Self { chare, message, collective, misses }, &*found),
                None => router.miss(Self { chare, message, collective, misses }),
            }
        });
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&(self.chare, &self.collective, self.misses));
        self.message.encode(frame);
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        let (chare, collective, misses): (ChareId, _, _) = frame.value()?;
        Ok(Self {
            chare,
            collective,
            misses,
            message: AnyMessage::decode_for(frame, Some(chare.index))?,
        })
    }

    fn discard(self) {
        self.message.discard_for(self.chare.index);
    }

    fn describe() -> String {
        AnyMessage::describe()
    }
}
