//! The ends of channels on one PE, and the data that they send as active messages.
//!
//! An end keeps what it is asked to do until it is connected. It then has one route for good. On the route of
//! active messages, which may overtake each other, each carries a sequence number, and meets its receive in a
//! [`Table`]. An end is closed once its handle is gone and nothing waits in it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use charmeuse_memory::Sink;
use charmeuse_memory::device::Queue;
use charmeuse_net::Activity;
use rustc_hash::{FxHashMap, FxHashSet};

use super::address::{ChannelName, EndAddress, EndId};
use super::device_order::DeviceOrder;
use super::receives::{DueReceive, OnReceived, ReceiveId, Receives};
use super::tagged::{FinishedReceive, TaggedRoute, UnexpectedMessage};
use crate::chare::address::ids::ChareId;
use crate::chare::object::record::{ChareRecord, PinGuard, PinningResource};
use crate::matching::{Misfit, Table, Transfers};
use crate::message::{
    ActiveMessage, BYTES, DecodeResult, Decoder, Encoder, LONGEST_BUFFERED, Messenger, Payload,
};
use crate::scheduler::{PeLocal, Scheduler, Site, part};
use crate::services::completion::{Completions, defer, on_behalf_of};
use crate::services::sequence::{ReorderBuffer, SequenceNumber};
use crate::services::wait::{ServiceWait, Waiter};

/// What a channel carries: its type of element, and for a device channel the order of its operations.
pub(super) struct Contents {
    pub(super) element_name: &'static str,
    /// Only a device channel has this. None of its sends is copied at the call.
    pub(super) device_order: Option<Rc<DeviceOrder>>,
}

/// How an end's data reaches the other end.
#[derive(Clone, Copy)]
enum Route {
    Unknown,
    Messages(EndAddress),
    Tags(EndAddress),
}

/// A send or a receive that was made before its end had a route.
enum EarlyOperation {
    Send(u32, Payload),
    Receive(u32, ReceiveId, Sink),
}

/// Whether the program can still use an end.
#[derive(Clone, Copy, PartialEq)]
enum OwnerState {
    Present,
    HandleDropped,
    Destroyed,
}

/// One end of a channel.
pub(super) struct ChannelEnd {
    pub(super) address: EndAddress,
    pub(super) name: ChannelName,
    chare: ChareId,
    pub(super) contents: Contents,
    owner: Cell<OwnerState>,
    /// Keeps the chare on this PE while the end has its handle or a receive.
    pin: Cell<Option<PinGuard>>,
    route: Cell<Route>,
    state: RefCell<EndState>,
}

/// The sends, receives and messages that wait in an end.
#[derive(Default)]
struct EndState {
    early: Vec<EarlyOperation>,
    receives: Receives,
    // Only the route of active messages uses the rest.
    sent: SequenceNumber,
    arriving: ReorderBuffer<(u32, Payload)>,
    table: Table<u32, (ReceiveId, Sink), Payload>,
}

impl ChannelEnd {
    pub(super) fn connect(
        self: &Rc<Self>,
        channels: &Channels,
        other: EndAddress,
        prefers_tags: bool,
    ) {
        let by_tags = prefers_tags
            && !channels.scheduler.world.is_local(other.pe)
            && channels.tagged.is_available();
        self.route.set(if by_tags { Route::Tags(other) } else { Route::Messages(other) });
        let early = std::mem::take(&mut self.state.borrow_mut().early);
        for early in early {
            match early {
                EarlyOperation::Send(tag, payload) => self.send(channels, tag, payload),
                EarlyOperation::Receive(tag, receive_id, sink) => {
                    self.post(channels, tag, receive_id, sink)
                }
            }
        }
        self.close_if_done();
    }

    #[cold]
    pub(super) fn refuse_type(&self, channels: &Channels) {
        let (expected, sender) =
            (self.contents.element_name, format!("the other end of {}", self.name));
        channels
            .scheduler
            .fail_at(self.name.site, Misfit::WrongType { expected, sender, sent: None });
    }

    /// The longest payload that [`send`](Self::send) is done with when it returns.
    #[inline]
    pub(super) fn longest_copied(&self, channels: &Channels) -> usize {
        match self.route.get() {
            Route::Tags(_) => LONGEST_BUFFERED,
            Route::Messages(to) if !channels.scheduler.world.is_local(to.pe) => {
                channels.messenger.longest_copied()
            }
            _ => 0,
        }
    }

    /// Calls `work`, an operation of a device channel, after the earlier ones and after the buffer's `home`
    /// queue.
    #[track_caller]
    pub(super) fn in_device_order(
        self: &Rc<Self>,
        channels: &Channels,
        home: Option<Queue>,
        work: impl FnOnce(&Rc<Self>, &Channels) + 'static,
    ) {
        let (device_order, end) =
            (self.contents.device_order.as_ref().expect("it is a device channel"), self.clone());
        assert!(
            home.as_ref().is_none_or(|home| *home.device() == device_order.device),
            "{} was opened for another device than this buffer's",
            self.name
        );
        // The transfer of an active message's payload waits for the queues by itself.
        let home = home.filter(|_| !matches!(self.route.get(), Route::Messages(_)));
        device_order.run_in_order(
            &channels.scheduler,
            home,
            Box::new(Channels::bind(move |channels| work(&end, channels))),
        );
    }

    pub(super) fn send(&self, channels: &Channels, tag: u32, payload: Payload) {
        let is_device = self.contents.device_order.is_some();
        match self.route.get() {
            Route::Unknown => {
                self.state.borrow_mut().early.push(EarlyOperation::Send(tag, payload))
            }
            Route::Messages(to) => {
                let header = DataHeader {
                    end: to.end,
                    sequence_number: self.state.borrow_mut().sent.take(),
                    tag,
                };
                channels.messenger.send(to.pe, ChannelData { header, payload, is_device });
            }
            Route::Tags(to) => channels.tagged.send(to, tag, &payload, is_device),
        }
    }

    #[track_caller]
    pub(super) fn receive(
        self: &Rc<Self>,
        channels: &Channels,
        site: Site,
        tag: u32,
        sink: Sink,
        then: OnReceived,
    ) {
        if self.owner.get() == OwnerState::Destroyed {
            return channels
                .scheduler
                .fail_at(site, format!("{} is used after its chare was destroyed", self.name));
        }
        let receive_id = self.state.borrow_mut().receives.add(tag, site, then);
        if self.contents.device_order.is_none() {
            return self.post(channels, tag, receive_id, sink);
        }
        self.in_device_order(channels, sink.home_queue().cloned(), move |end, channels| {
            if end.owner.get() != OwnerState::Destroyed {
                end.post(channels, tag, receive_id, sink);
            }
        });
    }

    #[inline]
    fn post(self: &Rc<Self>, channels: &Channels, tag: u32, receive_id: ReceiveId, sink: Sink) {
        match self.route.get() {
            Route::Unknown => {
                self.state.borrow_mut().early.push(EarlyOperation::Receive(tag, receive_id, sink))
            }
            Route::Messages(_) => {
                let met = self.state.borrow_mut().table.add_post(tag, (receive_id, sink));
                if let Some((post, payload)) = met {
                    let end = self.clone();
                    defer(move || Channels::with(|channels| end.fill(channels, post, payload)));
                }
            }
            Route::Tags(_) => channels.tagged.post(self.address.end, tag, receive_id, sink),
        }
    }

    fn arrive(
        self: &Rc<Self>,
        channels: &Channels,
        ChannelData { header, payload, .. }: ChannelData,
    ) {
        let mut due =
            self.state.borrow_mut().arriving.admit(header.sequence_number, (header.tag, payload));
        while let Some((tag, payload)) = due {
            let met = self.state.borrow_mut().table.add_match(tag, payload);
            met.into_iter().for_each(|(post, payload)| self.fill(channels, post, payload));
            due = self.state.borrow_mut().arriving.next();
        }
    }

    fn fill(
        self: &Rc<Self>,
        channels: &Channels,
        (receive_id, sink): (ReceiveId, Sink),
        payload: Payload,
    ) {
        let (end, sent) = (self.clone(), payload.byte_len());
        channels.transfers.fill(payload, sink, move |sink| end.finish(receive_id, sink, sent));
    }

    /// Completes a filled receive, unless an earlier one of its tag is unfinished, and then the later ones that
    /// have waited for it.
    #[inline]
    fn finish(&self, receive_id: ReceiveId, sink: Sink, sent: usize) {
        let mut filled = Some((receive_id, sink, sent));
        while let Some((receive_id, sink, sent)) = filled {
            let mut state = self.state.borrow_mut();
            let DueReceive { site, then, next } = match state.receives.is_first(receive_id) {
                Some(true) => state.receives.remove(receive_id),
                Some(false) => return state.receives.hold(receive_id, sink, sent),
                None => return self.name.refuse_late_message(),
            };
            drop(state);
            on_behalf_of(Some(site), || then(sink, sent));
            filled = next;
        }
        self.close_if_done();
    }

    /// Closes the end, once what is under way has completed.
    pub(super) fn on_handle_dropped(&self) {
        if self.owner.get() == OwnerState::Present {
            self.owner.set(OwnerState::HandleDropped);
            self.close_if_done();
        }
    }

    /// Cancels the end's receives. Its sends still go.
    fn on_chare_destroyed(&self, tagged: &TaggedRoute) {
        self.owner.set(OwnerState::Destroyed);
        let mut state = self.state.borrow_mut();
        state.early.retain(|early| matches!(early, EarlyOperation::Send(..)));
        state.table.clear_posts();
        let receives = std::mem::take(&mut state.receives);
        drop(state);
        if let Route::Tags(_) = self.route.get() {
            receives
                .iter()
                .for_each(|(receive_id, ..)| tagged.cancel(self.address.end, receive_id));
        }
        self.close_if_done();
    }

    /// Whether the program has the end's handle, so that a message could yet get a receive.
    pub(super) fn has_owner(&self) -> bool {
        self.owner.get() == OwnerState::Present
    }

    fn close_if_done(&self) {
        if self.has_owner() || !self.state.borrow().receives.is_empty() {
            return;
        }
        self.pin.take();
        let state = self.state.borrow();
        if !matches!(self.route.get(), Route::Unknown)
            && state.table.matches().next().is_none()
            && !state.arriving.any_early()
        {
            drop(state);
            Channels::try_with(|channels| channels.map(|it| it.close(self)));
        }
    }

    /// The active messages that wait here for a receive.
    pub(super) fn messages(&self) -> Vec<UnexpectedMessage> {
        let (state, end) = (self.state.borrow(), self.address.end);
        state
            .table
            .matches()
            .map(|(&tag, payload)| UnexpectedMessage { end, tag, bytes: payload.byte_len() })
            .collect()
    }

    /// Whether a send waits for the other end to be opened.
    pub(super) fn holds_sends(&self) -> bool {
        self.state.borrow().early.iter().any(|early| matches!(early, EarlyOperation::Send(..)))
    }

    /// What waits in the end for a stall report, apart from its [messages](Self::messages).
    pub(super) fn waits(&self) -> Vec<ServiceWait> {
        let name = self.name;
        if let Route::Unknown = self.route.get() {
            let waiter = if self.holds_sends() { Waiter::Message } else { Waiter::Receiver };
            let predicate = "a channel waits for its other end to be opened";
            return vec![ServiceWait {
                site: name.site,
                waiter,
                predicate,
                detail: format!("with {name}"),
            }];
        }
        let waiting = |(_, tag, site)| ServiceWait {
            site,
            waiter: Waiter::Receiver,
            predicate: "a receive waits for a message",
            detail: format!("with tag {tag} on {name}"),
        };
        self.state.borrow().receives.iter().map(waiting).collect()
    }
}

/// This many closed ends are remembered, so that the report of a message that comes too late can name its
/// channel.
const REMEMBERED: usize = 1024;
pub(super) const DROPPED: &str = "a message came on a channel that its receiver has dropped";

static OPEN_CHANNEL: PinningResource = PinningResource {
    reason: "it has a channel open",
    release: |chare| Channels::with(|it| it.on_leave(chare)),
};

part! {
    /// The part of a PE that has the ends of its chares' channels.
    pub(crate) struct Channels {
        uses(
            pub(super) scheduler: Scheduler, messenger: Messenger, transfers: Transfers,
            completions: Completions, pub(super) tagged: TaggedRoute,
        );
        pub(super) ends: RefCell<FxHashMap<EndId, Rc<ChannelEnd>>>,
        pub(super) made: Cell<u32>,
        by_chare: RefCell<FxHashMap<ChareId, FxHashSet<EndId>>>,
        closed: RefCell<VecDeque<(EndId, ChannelName)>>,
        /// The messages that have come for closed ends, with their tags.
        pub(super) late_messages: RefCell<Vec<(EndId, u32, Payload)>>,
    }
}

impl Channels {
    pub(super) fn add(
        &self,
        name: ChannelName,
        chare: &ChareRecord,
        contents: Contents,
    ) -> Rc<ChannelEnd> {
        let next = self.made.get().checked_add(1).expect("a PE can open 2^32 - 1 channels in all");
        let address = EndAddress { pe: self.scheduler.me(), end: EndId(self.made.replace(next)) };
        let end = Rc::new(ChannelEnd {
            address,
            name,
            chare: chare.id,
            contents,
            owner: Cell::new(OwnerState::Present),
            pin: Cell::new(Some(chare.pin(&OPEN_CHANNEL))),
            route: Cell::new(Route::Unknown),
            state: RefCell::default(),
        });
        self.ends.borrow_mut().insert(address.end, end.clone());
        self.by_chare.borrow_mut().entry(chare.id).or_default().insert(address.end);
        end
    }

    #[inline]
    pub(super) fn get(&self, id: EndId) -> Option<Rc<ChannelEnd>> {
        self.ends.borrow().get(&id).cloned()
    }

    fn close(&self, end: &ChannelEnd) {
        let id = end.address.end;
        // The handle may have been taken to another PE of a simulation, or out of its job.
        if self.get(id).is_none_or(|own| !std::ptr::eq(&*own, end)) {
            return;
        }
        self.ends.borrow_mut().remove(&id);
        self.by_chare.borrow_mut().get_mut(&end.chare).map(|ends| ends.remove(&id));
        let mut closed = self.closed.borrow_mut();
        closed.truncate(REMEMBERED - 1);
        closed.push_front((id, end.name));
    }

    pub(super) fn name(&self, id: EndId) -> Option<ChannelName> {
        let remembered = || self.closed.borrow().iter().find(|it| it.0 == id).map(|it| it.1);
        self.get(id).map(|end| end.name).or_else(remembered)
    }

    pub(crate) fn has_posts(&self) -> bool {
        self.tagged.has_posts()
    }

    /// Completes the receives that the provider has finished.
    pub(crate) fn on_progress(&self) -> Activity {
        let mut activity = Activity::Idle;
        while let Some(finished) = self.tagged.next_finished() {
            activity = Activity::Busy;
            self.finish(finished);
        }
        activity
    }

    fn finish(&self, FinishedReceive { end: end_id, id, sink, sent }: FinishedReceive) {
        let (Some(sent), end) = (sent, self.get(end_id)) else { return };
        self.scheduler.count_received();
        if sent > LONGEST_BUFFERED
            || end.as_ref().is_some_and(|end| end.contents.device_order.is_some())
        {
            self.scheduler.count_sent();
        }
        match end {
            Some(end) => end.finish(id, sink, sent),
            None => self
                .name(end_id)
                .map_or_else(|| self.scheduler.fail(DROPPED), |it| it.refuse_late_message()),
        }
    }

    fn on_leave(&self, record: &ChareRecord) {
        let ends = self.by_chare.borrow_mut().remove(&record.id);
        ends.into_iter()
            .flatten()
            .filter_map(|id| self.get(id))
            .for_each(|end| end.on_chare_destroyed(&self.tagged));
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
    sequence_number: SequenceNumber,
    tag: u32,
}

/// The active message that carries one send.
pub(super) struct ChannelData {
    header: DataHeader,
    payload: Payload,
    /// Whether the send is on a device channel. Only the sender needs this, so it is not encoded.
    is_device: bool,
}

impl ActiveMessage for ChannelData {
    type Handler = Channels;

    fn handle(self, channels: &Channels) {
        match channels.get(self.header.end) {
            Some(end) => channels.completions.promptly(|| end.arrive(channels, self)),
            None => channels.late_messages.borrow_mut().push((
                self.header.end,
                self.header.tag,
                self.payload,
            )),
        }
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
