//! [`Channels`]: the sends and receives of a PE's channels, from their calls to their completions.
//!
//! On the route of active messages, a send is one [`ChannelData`], which meets its receive in the
//! [inbox](crate::matching::Inbox) of the other end. An end is closed once its handle is gone and nothing waits in it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use charmeuse_memory::device::{Device, Queue};
use charmeuse_memory::{Sink, Task};
use charmeuse_net::{Activity, PeId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::address::{ChannelName, EndAddress, EndId, EndKey};
use super::end::{ChannelEnd, EndOperation, EndRoute, OwnerState};
use super::receives::ReceiveId;
use super::tagged::{FinishedReceive, TaggedRoute};
use crate::chare::address::ids::ChareId;
use crate::chare::location::Locations;
use crate::chare::object::directory::Directory;
use crate::chare::object::record::{Attachment, ChareRecord, Gone};
use crate::encoding::PackError;
use crate::encoding::packer::{Packer, Unpacker};
use crate::matching::{
    Context, Envelope, Inbox, InboxMessage, SequenceNumber, Transfers, after_work_of,
};
use crate::message::{
    ActiveMessage, BYTES, DecodeResult, Decoder, Encoder, LONGEST_BUFFERED, Messenger, Payload,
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

/// The ends of a chare's channels go along with it.
pub(crate) static ENDS: Attachment = Attachment {
    name: "channels",
    pin_reason: |chare| Channels::with(|it| it.of(chare).iter().find_map(|end| end.pin_reason())),
    stage: |chare, on_staged| Channels::with(|it| it.stage(chare, on_staged)),
    pack: |chare, packer| Channels::with(|it| it.pack(chare, packer)),
    unpack: |_, unpacker| Channels::with(|it| it.unpack(unpacker)),
    release: |chare, gone| Channels::with(|it| it.on_leave(chare, gone)),
};

/// What an end is opened with.
pub(super) struct NewEnd {
    pub(super) name: ChannelName,
    pub(super) element_name: &'static str,
    pub(super) device: Option<Device>,
    pub(super) can_move: bool,
    /// An end that comes with its chare has a key already.
    pub(super) key: Option<EndKey>,
}

part! {
    /// The part of a PE that has the ends of its chares' channels, and carries their data.
    pub(crate) struct Channels {
        uses(
            pub(super) scheduler: Scheduler, messenger: Messenger, transfers: Transfers,
            completions: Completions, pub(super) tagged: TaggedRoute,
            directory: Directory, locations: Locations, forwarder: Forwarder,
        );
        pub(super) ends: RefCell<FxHashMap<EndId, Rc<ChannelEnd>>>,
        pub(super) made: Cell<u32>,
        by_chare: RefCell<FxHashMap<ChareId, FxHashMap<EndKey, EndId>>>,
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
            Some(EndRoute::Following(to, pe)) => {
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
            (EndOperation::Send(tag, payload), Some(EndRoute::Following(to, pe))) => {
                let number = end.state.borrow_mut().sent.take();
                let header = FollowingHeader { to, number, tag };
                self.messenger.send(self.host(to, pe), FollowingData { header, payload });
            }
            (EndOperation::Send(tag, payload), Some(EndRoute::Tags(to))) => {
                self.tagged.send(to, tag, &payload, is_device)
            }
            (EndOperation::Receive(..), _) if end.owner.get() == OwnerState::Destroyed => {}
            (
                EndOperation::Receive(tag, id),
                Some(EndRoute::Messages(_) | EndRoute::Following(..)),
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
    fn follow(&self, data: FollowingData) {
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

    fn recount(&self, end: &ChannelEnd) {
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

/// The life of an end.
impl Channels {
    pub(super) fn open(&self, chare: &ChareRecord, new: NewEnd) -> Rc<ChannelEnd> {
        let NewEnd { name, element_name, device, can_move, key } = new;
        // A simulation can restart under its old number, and must not then give a chare one key twice.
        let serial = key.map_or(0, |it| it.origin.end.0).max(self.made.get());
        self.made.set(serial.checked_add(1).expect("a PE can open 2^32 - 1 channels in all"));
        let address = EndAddress { pe: self.scheduler.me(), end: EndId(serial) };
        let key = key.unwrap_or(EndKey {
            chare: chare.id,
            job: self.scheduler.world.job(),
            origin: address,
        });
        let end = Rc::new(ChannelEnd {
            address,
            name,
            key,
            can_move,
            element_name,
            device,
            owner: Cell::new(OwnerState::Present),
            is_handle_packed: Cell::new(false),
            route: Cell::new(None),
            holds_sends: Cell::new(false),
            counted_as: Cell::default(),
            state: RefCell::default(),
        });
        self.ends.borrow_mut().insert(address.end, end.clone());
        self.by_chare.borrow_mut().entry(chare.id).or_default().insert(key, address.end);
        chare.attach(&ENDS);
        end
    }

    /// The ends of a chare that are open.
    fn of(&self, chare: &ChareRecord) -> Vec<Rc<ChannelEnd>> {
        let by_chare = self.by_chare.borrow();
        by_chare.get(&chare.id).into_iter().flatten().filter_map(|(_, &id)| self.get(id)).collect()
    }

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

    fn remove(&self, end: &ChannelEnd) {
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

    /// Forgets the ends that have gone along with a chare. Its others lose their receives, and their sends still go.
    fn on_leave(&self, record: &ChareRecord, gone: Gone) {
        for end in self.of(record) {
            if gone == Gone::Moved && end.has_owner() {
                end.owner.set(OwnerState::Moved);
                drop((end.route.take(), end.state.take()));
                self.recount(&end);
                self.remove(&end);
                continue;
            }
            end.owner.set(OwnerState::Destroyed);
            end.state.borrow_mut().inbox.clear_receives();
            let receives = std::mem::take(&mut end.state.borrow_mut().receives);
            if let Some(EndRoute::Tags(_)) = end.route.get() {
                receives.iter().for_each(|(id, _)| self.tagged.cancel(end.address.end, id));
            }
            self.close_if_done(&end);
        }
    }
}

/// Packing the ends of a chare, after [their handles](super::serial). A checkpoint stores these bytes, so a change here
/// needs a new version of its format.
impl Channels {
    fn owned_by(&self, chare: &ChareRecord) -> impl Iterator<Item = Rc<ChannelEnd>> {
        self.of(chare).into_iter().filter(|end| end.has_owner())
    }

    fn stage(&self, chare: &ChareRecord, on_staged: &dyn Fn() -> Task) -> usize {
        let stage = |end: Rc<ChannelEnd>| {
            end.is_handle_packed.set(false);
            Inbox::stage(
                move |work| work(&mut end.state.borrow_mut().inbox),
                &self.transfers,
                on_staged,
            )
        };
        self.owned_by(chare).filter(|end| end.can_move).map(stage).sum()
    }

    fn pack(&self, chare: &ChareRecord, packer: &mut Packer<'_>) -> Result<(), PackError> {
        for end in self.owned_by(chare) {
            if !end.is_handle_packed.get() {
                return Err(
                    format!("its {} is open, and is not serialised with it", end.name).into()
                );
            }
            let state = end.state.borrow();
            packer.put_fixed(&Some((end.key, state.sent)))?;
            state
                .inbox
                .pack(packer, |packer, payload| packer.put(&payload.clone().into_source()))?;
        }
        packer.put_fixed(&None::<()>)
    }

    fn unpack(&self, unpacker: &mut Unpacker<'_>) -> Result<(), PackError> {
        while let Some((key, sent)) = unpacker.take_fixed()? {
            let end =
                self.find(key).ok_or("it had a channel open, which its state no longer has")?;
            let mut state = end.state.borrow_mut();
            (state.sent, state.inbox) = (sent, Inbox::unpack(unpacker)?);
            drop(state);
            self.recount(&end);
        }
        Ok(())
    }

    /// Where the ends were opened that have lost their handles, and whose sends wait for the other end to be opened.
    pub(crate) fn abandoned_sends(&self) -> Vec<Site> {
        let ends = self.ends.borrow();
        ends.values()
            .filter(|it| !it.has_owner() && it.holds_sends.get())
            .map(|it| it.name.site)
            .collect()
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

impl ActiveMessage for ChannelData {
    type Handler = Channels;

    fn handle(self, channels: &Channels) {
        let Self { header: DataHeader { end, number, tag }, payload, .. } = self;
        match channels.get(end) {
            Some(end) => channels.deliver(&end, number, tag, payload),
            None => channels.late_messages.borrow_mut().push((end, message(tag, payload))),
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

/// As a [`DataHeader`], on a channel that [follows](EndRoute::Following) its chares.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct FollowingHeader {
    to: EndKey,
    number: SequenceNumber,
    tag: u32,
}

/// As [`ChannelData`], on a channel that [follows](EndRoute::Following) its chares.
pub(super) struct FollowingData {
    header: FollowingHeader,
    payload: Payload,
}

impl AsMut<Payload> for FollowingData {
    fn as_mut(&mut self) -> &mut Payload {
        &mut self.payload
    }
}

impl ActiveMessage for FollowingData {
    type Handler = Channels;

    fn handle(self, channels: &Channels) {
        let FollowingHeader { to, number, tag } = self.header;
        match channels.find(to).filter(|_| !channels.locations.is_departing(to.chare)) {
            Some(end) => channels.deliver(&end, number, tag, self.payload),
            None => channels.follow(self),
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
