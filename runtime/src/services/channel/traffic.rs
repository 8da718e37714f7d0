//! [`Channels`]: the sends and receives of a PE's channels, from their calls to their completions.
//!
//! On the route of active messages, a send is one [`ChannelData`] or [`ForwardedData`], which meets its receive in the
//! [inbox](crate::matching::Inbox) of the other end. An end is closed once its handle is gone and nothing waits in it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use charmeuse_memory::Sink;
use charmeuse_memory::ToThread;
use charmeuse_memory::device::Queue;
use charmeuse_net::{Activity, PeId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::address::{ChannelName, EndId, EndKey};
use super::end::{ChannelEnd, EndOperation, EndRoute, OwnerState};
use super::receives::ReceiveId;
use super::tagged::{FinishedReceive, TaggedRoute};
use crate::chare::address::ids::ChareId;
use crate::chare::location::Locations;
use crate::chare::object::directory::Directory;
use crate::matching::{Context, Envelope, InboxMessage, SequenceNumber, Transfers, after_work_of};
use crate::message::{
    ActiveMessage, BYTES, DecodeResult, Decoder, Encoder, LONGEST_BUFFERED, Messenger, Payload,
    pack_payload,
};
use crate::scheduler::{PeLocal, Scheduler, Site, part};
use crate::services::completion::{Completions, defer, on_behalf_of, running_site};
use crate::services::forwarder::Forwarder;
use crate::services::two_sided;
use crate::services::unmatched::UnmatchedCounts;
use crate::trim::Trim;

/// This many closed ends are remembered, so that the report of a message that comes too late can name its
/// channel.
const REMEMBERED: usize = 1024;
pub(super) const DROPPED: &str = "a message came on a channel that its receiver has dropped";

part! {
    /// The part of a PE that has the ends of its chares' channels, and carries their data.
    pub(crate) struct Channels {
        uses(
            pub(super) scheduler: Scheduler, messenger: Messenger, pub(super) transfers: Transfers,
            completions: Completions, pub(super) tagged: TaggedRoute,
            directory: Directory, locations: Locations, forwarder: Forwarder,
        );
        pub(super) ends: RefCell<FxHashMap<EndId, Rc<ChannelEnd>>>,
        pub(super) made: Cell<u32>,
        pub(super) by_chare: RefCell<FxHashMap<ChareId, FxHashMap<EndKey, EndId>>>,
        closed: RefCell<VecDeque<(EndId, EndKey, ChannelName)>>,
        pub(super) unmatched: UnmatchedCounts,
        /// An end on the route of tags has lost its handle or its chare, so the provider may have a message that
        /// nothing can receive.
        pub(super) has_lost_tagged_end: Cell<bool>,
        /// The messages that have come for closed ends.
        pub(super) late_messages: RefCell<Vec<(EndId, InboxMessage)>>,
    }
}

/// A channel has one sender for each end, so its messages differ only in their tags.
#[inline]
fn envelope(tag: u32) -> Envelope {
    Envelope { context: Context(0), source: 0, tag }
}

#[inline]
fn message(tag: u32, payload: Payload) -> InboxMessage {
    InboxMessage { envelope: envelope(tag), type_code: 0, payload }
}

/// The way of a send or a receive.
impl Channels {
    /// The longest payload that a send is done with when [`start`](Self::start) returns.
    #[inline]
    pub(super) fn longest_copied(&self, end: &ChannelEnd) -> usize {
        match end.route.get() {
            Some(EndRoute::Messages(to)) => two_sided::longest_copied(&self.messenger, to.pe),
            Some(EndRoute::Forwarded(to, pe)) => {
                two_sided::longest_copied(&self.messenger, self.host(to, pe))
            }
            Some(EndRoute::Tags(_)) => LONGEST_BUFFERED,
            None => 0,
        }
    }

    /// Where an end that has been on `pe` is most likely to be.
    #[inline]
    fn host(&self, end: EndKey, pe: PeId) -> PeId {
        self.locations.cached(end.chare).unwrap_or(pe)
    }

    /// Carries out a send or a receive after the end's earlier operations, and after the work so far of its buffer's
    /// `home` queue. The provider starts on a buffer as soon as it has it.
    #[inline(always)]
    #[track_caller]
    pub(super) fn start(&self, end: &Rc<ChannelEnd>, home: Option<Queue>, operation: EndOperation) {
        match (end.route.get(), &end.device) {
            (Some(_), None) => self.carry_out(end, operation),
            _ => self.start_in_turn(end, home, operation),
        }
    }

    #[inline(never)]
    #[track_caller]
    fn start_in_turn(&self, end: &Rc<ChannelEnd>, home: Option<Queue>, operation: EndOperation) {
        if end.owner.get() == OwnerState::Moved {
            return self.refuse_use(end, running_site().unwrap_or(end.name.site));
        }
        if let Some(other) =
            home.as_ref().map(Queue::device).filter(|&it| Some(it) != end.device.as_ref())
        {
            let (own, other) = (
                end.device.as_ref().map_or("the host".into(), ToString::to_string),
                other.to_string(),
            );
            let other = if other == own { "another opening of that device" } else { &other };
            panic!("{} was opened for {own}, but this buffer is on {other}", end.name);
        }
        if let (EndOperation::Send(..), None) = (&operation, end.route.get()) {
            end.holds_sends.set(true);
            self.recount(end);
        }
        // The transfer of an active message's payload waits for the queues by itself.
        let home = home.filter(|_| !matches!(end.route.get(), Some(EndRoute::Messages(_))));
        let (number, end) = (end.state.borrow_mut().last_operation.advance(), end.clone());
        let admit = Self::bind(move |this| this.admit(&end, number, operation));
        match home {
            Some(home) => after_work_of(&self.scheduler, &home, admit),
            None => admit(),
        }
    }

    /// Gives an end its route, and carries out what has waited for that.
    pub(super) fn connect(&self, end: &Rc<ChannelEnd>, route: EndRoute) {
        end.holds_sends.set(false);
        self.recount(end);
        self.admit(end, SequenceNumber::default(), EndOperation::Connect(route));
        self.close_if_done(end);
    }

    /// Carries out an operation once it is due, and then the later ones that have waited for it.
    fn admit(&self, end: &Rc<ChannelEnd>, number: SequenceNumber, operation: EndOperation) {
        let admitted = end.state.borrow_mut().operations.admit(number, operation);
        let Ok(mut due) = admitted else {
            unreachable!("an end numbers each of its operations once")
        };
        while let Some(operation) = due {
            self.carry_out(end, operation);
            due = end.state.borrow_mut().operations.next();
        }
    }

    #[inline(always)]
    fn carry_out(&self, end: &Rc<ChannelEnd>, operation: EndOperation) {
        let is_device = end.device.is_some();
        match (operation, end.route.get()) {
            (EndOperation::Connect(route), _) => end.route.set(Some(route)),
            (_, None) => unreachable!("an end's first operation is its connection"),
            (EndOperation::Send(tag, payload), Some(EndRoute::Messages(to))) => {
                let number = end.state.borrow_mut().sent.take();
                let header = DataHeader { end: to.end, number, tag };
                self.messenger.send(to.pe, ChannelData { header, payload, is_device });
            }
            (EndOperation::Send(tag, payload), Some(EndRoute::Forwarded(to, pe))) => {
                let number = end.state.borrow_mut().sent.take();
                let header = ForwardedHeader { to, number, tag };
                self.messenger.send(self.host(to, pe), ForwardedData { header, payload });
            }
            (EndOperation::Send(tag, payload), Some(EndRoute::Tags(to))) => {
                self.tagged.send(to, tag, &payload, is_device)
            }
            (EndOperation::Receive(..), _) if end.owner.get() == OwnerState::Destroyed => {}
            (
                EndOperation::Receive(tag, id),
                Some(EndRoute::Messages(_) | EndRoute::Forwarded(..)),
            ) => {
                let met = end.state.borrow_mut().inbox.post(envelope(tag).into(), id);
                if let Some((_, message)) = met {
                    self.recount(end);
                    let end = end.clone();
                    defer(Self::bind(move |this| this.fill(&end, id, message.payload)));
                }
            }
            (EndOperation::Receive(tag, id), Some(EndRoute::Tags(_))) => {
                let sink = end.take_sink(id).expect("only a destruction cancels a receive");
                self.tagged.post(end.address.end, tag, id, sink);
            }
        }
    }

    /// Starts the transfer into a receive that has met its message.
    fn fill(&self, end: &Rc<ChannelEnd>, id: ReceiveId, payload: Payload) {
        let Some(sink) = end.take_sink(id) else { return self.refuse_late(end.address.end) };
        let (end, sent) = (end.clone(), payload.byte_len());
        let finish = move |sink| Self::with(|this| this.finish(&end, id, sink, sent));
        self.transfers.fill(payload, sink, finish);
    }

    /// Completes a filled receive, unless an earlier one of its tag is unfinished, and then the later ones that
    /// have waited for it.
    #[inline]
    fn finish(&self, end: &ChannelEnd, id: ReceiveId, sink: Sink, sent: usize) {
        let mut filled = Some((id, sink, sent));
        while let Some((id, sink, sent)) = filled {
            let mut state = end.state.borrow_mut();
            let Some(tag) = state.receives.get_mut(id).map(|receive| receive.tag) else {
                return self.refuse_late(end.address.end);
            };
            let Some((site, then)) = state.receives.take_if_oldest(tag, id) else {
                return state.receives.hold(id, sink, sent);
            };
            filled = state.receives.next_filled(tag);
            drop(state);
            on_behalf_of(Some(site), || then(sink, sent));
        }
        self.close_if_done(end);
    }

    /// Gives an end a message of the other end's.
    #[inline(always)]
    fn deliver(&self, end: &Rc<ChannelEnd>, number: SequenceNumber, tag: u32, payload: Payload) {
        let receive =
            end.state.borrow_mut().inbox.take_receive_in_order((0, number), envelope(tag));
        self.completions.promptly(|| match receive {
            Some(id) => self.fill(end, id, payload),
            None => self.arrive(end, number, message(tag, payload)),
        });
    }

    /// Deals with a message whose end is not here: that has moved or is moving, or else it is closed.
    #[cold]
    fn forward(&self, data: ForwardedData) {
        let to = data.header.to;
        let closed = self.closed.borrow().iter().find(|it| it.1 == to).map(|it| it.0);
        let late = match closed.is_some() || self.directory.find(to.chare).is_some() {
            true => Some(data),
            false => self.forwarder.pass_on(to.chare, data).err().map(|(data, _)| data),
        };
        let id = closed.unwrap_or(EndId::FORGOTTEN);
        self.late_messages
            .borrow_mut()
            .extend(late.map(|it| (id, message(it.header.tag, it.payload))));
    }

    /// Enters a message that is out of order or has no receive, and fills the receives that later ones then meet.
    #[inline(never)]
    fn arrive(&self, end: &Rc<ChannelEnd>, number: SequenceNumber, message: InboxMessage) {
        let Ok(pairs) = end.state.borrow_mut().inbox.arrive((0, number), message, |_| {}) else {
            return self.scheduler.fail(format!("a message came twice on {}", end.name));
        };
        self.recount(end);
        pairs.into_iter().for_each(|(id, message)| self.fill(end, id, message.payload));
    }

    pub(super) fn recount(&self, end: &ChannelEnd) {
        self.unmatched.recount(&end.counted_as, end.unmatched());
    }

    /// Whether the provider has any receive, so that [`on_progress`](Self::on_progress) may find work.
    pub(crate) fn has_posts(&self) -> bool {
        self.tagged.has_posts()
    }

    /// Completes the receives that the provider has finished.
    pub(crate) fn on_progress(&self) -> Activity {
        let mut activity = Activity::Idle;
        while let Some(FinishedReceive { end, id, sink, sent }) = self.tagged.next_finished() {
            activity = Activity::Busy;
            let (Some(sent), open) = (sent, self.get(end)) else { continue };
            self.scheduler.count_received();
            if sent > LONGEST_BUFFERED || open.as_ref().is_some_and(|it| it.device.is_some()) {
                self.scheduler.count_sent();
            }
            match open {
                Some(end) => self.finish(&end, id, sink, sent),
                None => self.refuse_late(end),
            }
        }
        activity
    }

    /// Ends the job for a call on an end whose chare is no longer here.
    #[cold]
    pub(super) fn refuse_use(&self, end: &ChannelEnd, site: Site) {
        let event =
            if end.owner.get() == OwnerState::Moved { "has moved" } else { "was destroyed" };
        self.scheduler.fail_at(site, format!("{} is used after its chare {event}", end.name));
    }

    /// Ends the job for a message that has met a receive too late for that to be cancelled.
    #[cold]
    fn refuse_late(&self, end: EndId) {
        let Some(name) = self.name(end) else { return self.scheduler.fail(DROPPED) };
        let cause = format!("a message came on {name}, whose chare was destroyed");
        self.scheduler.fail_at(name.site, cause);
    }
}

/// Finding and closing ends.
impl Channels {
    #[inline]
    pub(super) fn find(&self, key: EndKey) -> Option<Rc<ChannelEnd>> {
        self.get(*self.by_chare.borrow().get(&key.chare)?.get(&key)?)
    }

    #[inline]
    pub(super) fn get(&self, id: EndId) -> Option<Rc<ChannelEnd>> {
        self.ends.borrow().get(&id).cloned()
    }

    /// The name of an end that is open, or was closed lately.
    pub(super) fn name(&self, id: EndId) -> Option<ChannelName> {
        let remembered =
            || self.closed.borrow().iter().find(|it| it.0 == id).map(|it| it.2.clone());
        self.get(id).map(|end| end.name.clone()).or_else(remembered)
    }

    /// Closes an end if it has lost its handle or its chare, and nothing waits in it.
    #[inline]
    pub(super) fn close_if_done(&self, end: &ChannelEnd) {
        if !end.has_owner() {
            self.close_unowned(end);
        }
    }

    fn close_unowned(&self, end: &ChannelEnd) {
        let (id, state) = (end.address.end, end.state.borrow());
        // The handle may have been taken to another PE of a simulation, or out of its job.
        if !self.get(id).is_some_and(|own| std::ptr::eq(&*own, end)) {
            return;
        }
        self.recount(end);
        if let Some(EndRoute::Tags(_)) = end.route.get() {
            self.has_lost_tagged_end.set(true);
        }
        let has_messages = state.inbox.has_messages() || state.inbox.has_early();
        if end.route.get().is_some() && state.receives.is_empty() && !has_messages {
            self.remove(end);
            let mut closed = self.closed.borrow_mut();
            closed.truncate(REMEMBERED - 1);
            closed.push_front((id, end.key, end.name.clone()));
        }
    }

    pub(super) fn remove(&self, end: &ChannelEnd) {
        let (mut ends, mut by_chare) = (self.ends.borrow_mut(), self.by_chare.borrow_mut());
        ends.remove(&end.address.end);
        ends.trim();
        if let Some(own) = by_chare.get_mut(&end.key.chare) {
            own.remove(&end.key);
            own.trim();
            if own.is_empty() {
                by_chare.remove(&end.key.chare);
            }
        }
        by_chare.trim();
    }
}

/// What waits in an end may hold the end's own handle, so dropping the table alone would leak both.
impl Drop for Channels {
    fn drop(&mut self) {
        self.ends.take().into_values().for_each(|end| drop(end.state.take()));
    }
}

/// The end that a [`ChannelData`] is for, its place among that end's messages, and its tag.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct DataHeader {
    end: EndId,
    number: SequenceNumber,
    tag: u32,
}

/// The active message that carries one send.
pub(super) struct ChannelData {
    header: DataHeader,
    payload: Payload,
    /// Whether the send is on a device channel. Only the sender needs this, so it is not encoded.
    is_device: bool,
}

impl AsMut<Payload> for ChannelData {
    fn as_mut(&mut self) -> &mut Payload {
        &mut self.payload
    }
}

impl ActiveMessage for ChannelData {
    type Handler = Channels;

    fn handle(self, channels: &Channels) {
        let Self { header: DataHeader { end, number, tag }, payload, .. } = self;
        match channels.get(end) {
            Some(end) => channels.deliver(&end, number, tag, payload),
            None => channels.late_messages.borrow_mut().push((end, message(tag, payload))),
        }
    }

    #[inline(always)]
    fn pack(self, to: ToThread) -> impl FnOnce() -> Self + Send + 'static {
        pack_payload(self, to)
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.plain(&self.header);
        if self.is_device {
            frame.device_payload(&self.payload)
        } else {
            frame.buffered_payload(&self.payload)
        }
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        Ok(Self { header: frame.plain()?, payload: frame.payload(BYTES)?, is_device: false })
    }
}

/// As a [`DataHeader`], on a channel that is [forwarded](EndRoute::Forwarded).
#[derive(Clone, Copy, Serialize, Deserialize)]
struct ForwardedHeader {
    to: EndKey,
    number: SequenceNumber,
    tag: u32,
}

/// As [`ChannelData`], on a channel that is [forwarded](EndRoute::Forwarded).
pub(super) struct ForwardedData {
    header: ForwardedHeader,
    payload: Payload,
}

impl AsMut<Payload> for ForwardedData {
    fn as_mut(&mut self) -> &mut Payload {
        &mut self.payload
    }
}

impl ActiveMessage for ForwardedData {
    type Handler = Channels;

    fn handle(self, channels: &Channels) {
        let ForwardedHeader { to, number, tag } = self.header;
        match channels.find(to).filter(|_| !channels.locations.is_departing(to.chare)) {
            Some(end) => channels.deliver(&end, number, tag, self.payload),
            None => channels.forward(self),
        }
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&self.header);
        frame.buffered_payload(&self.payload);
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        Ok(Self { header: frame.value()?, payload: frame.payload(BYTES)? })
    }
}
