//! One end of a channel: its route to the other, and its receives.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;

use charmeuse_memory::device::Queue;
use charmeuse_memory::{SendBuffer, SendBufferExt, Sink};
use charmeuse_net::{PeId, Transport};
use serde::{Deserialize, Serialize};

use super::ends::Channels;
use super::gate::Gate;
use super::receives::{Due, Receives, Sequel, Ticket};
use crate::chare::address::ids::ChareId;
use crate::chare::object::record::PinGuard;
use crate::matching::Table;
use crate::message::{ActiveMessage, DecodeResult, Decoder, Encoder, LONGEST_BUFFERED, Payload};
use crate::scheduler::{PackedIndex, PeLocal, Scheduler, Site};
use crate::services::completion::{defer, on_behalf_of};
use crate::services::freight::{self, BYTES};
use crate::services::turns::{Turn, Turns};
use crate::services::wait::{ServiceWait, Waiter};

/// An end's number on its PE, which is never used again.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    bytemuck::Pod,
    bytemuck::Zeroable
)]
#[repr(C)]
pub(super) struct EndId(pub(super) u32);

/// How the provider knows an end's tag, or its receive: 32 bits for the end, and 32 for that.
pub(super) fn pack(end: EndId, number: u32) -> u64 {
    u64::from(end.0) << 32 | u64::from(number)
}

pub(super) fn unpack(packed: u64) -> (EndId, u32) {
    (EndId((packed >> 32) as u32), packed as u32)
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Address {
    pub(super) pe: PeId,
    pub(super) end: EndId,
}

/// How reports name a channel.
#[derive(Clone, Copy)]
pub(super) struct Label {
    /// The entry that opened this end.
    pub(super) site: Site,
    pub(super) peer: PackedIndex,
    pub(super) name_peer: fn(PackedIndex) -> String,
    pub(super) number: u64,
}

impl Label {
    #[cold]
    pub(super) fn refuse_late_message(&self) {
        let cause = format!("a message came on {self}, whose chare was destroyed");
        Scheduler::with(|it| it.fail_at(self.site, cause));
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "channel {} to {}", self.number as i64, (self.name_peer)(self.peer))
    }
}

/// What a channel carries.
pub(super) struct Cargo {
    pub(super) name: &'static str,
    /// That of a device channel, none of whose sends is copied at the call.
    pub(super) gate: Option<Rc<Gate>>,
}

#[derive(Clone, Copy)]
enum Route {
    Unknown,
    Letters(Address),
    Tags(Address),
}

/// What was asked of an end before it had a route.
enum Early {
    Send(u32, Payload),
    Receive(u32, Ticket, Sink),
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Present,
    /// The handle has been dropped.
    Done,
    Destroyed,
}

pub(super) struct End {
    pub(super) address: Address,
    pub(super) label: Label,
    pub(super) chare: ChareId,
    pub(super) cargo: Cargo,
    owner: Cell<Owner>,
    /// Keeps the chare on this PE while the end has its handle or a receive.
    pin: Cell<Option<PinGuard>>,
    route: Cell<Route>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    early: Vec<Early>,
    receives: Receives,
    // The rest is for letters.
    sent: Turn,
    arriving: Turns<(u32, Payload)>,
    table: Table<u32, (Ticket, Sink), Payload>,
}

impl End {
    pub(super) fn new(
        address: Address,
        label: Label,
        chare: ChareId,
        pin: PinGuard,
        cargo: Cargo,
    ) -> Self {
        let (owner, route) = (Cell::new(Owner::Present), Cell::new(Route::Unknown));
        Self {
            address,
            label,
            chare,
            cargo,
            owner,
            pin: Cell::new(Some(pin)),
            route,
            state: RefCell::default(),
        }
    }

    pub(super) fn connect(
        self: &Rc<Self>,
        channels: &Channels,
        other: Address,
        prefers_tags: bool,
    ) {
        let has_tags =
            || channels.scheduler.with_transport(|link| Ok(link.tables.tagged.is_some()));
        let by_tags = prefers_tags
            && !channels.scheduler.world.is_local(other.pe)
            && has_tags() == Some(true);
        self.route.set(if by_tags { Route::Tags(other) } else { Route::Letters(other) });
        let early = std::mem::take(&mut self.state.borrow_mut().early);
        for early in early {
            match early {
                Early::Send(tag, payload) => self.send(channels, tag, payload),
                Early::Receive(tag, ticket, sink) => self.post(channels, tag, ticket, sink),
            }
        }
        self.close_if_done();
    }

    #[cold]
    pub(super) fn refuse_type(&self, channels: &Channels) {
        let Self { label, cargo: Cargo { name: element, .. }, .. } = self;
        channels.scheduler.fail_at(
            label.site,
            format!("{label} carries {element} here, and another type at its other end"),
        );
    }

    /// The longest payload that [`send`](Self::send) is done with when it returns.
    #[inline]
    pub(super) fn copied(&self, channels: &Channels) -> usize {
        match self.route.get() {
            Route::Tags(_) => LONGEST_BUFFERED,
            Route::Letters(to) if !channels.scheduler.world.is_local(to.pe) => {
                channels.messenger.longest_copied()
            }
            _ => 0,
        }
    }

    /// Calls `work` for a buffer of a device channel, in its turn.
    #[track_caller]
    pub(super) fn through_gate(
        self: &Rc<Self>,
        channels: &Channels,
        home: Option<Queue>,
        work: impl FnOnce(&Rc<Self>, &Channels) + 'static,
    ) {
        let (gate, end) = (self.cargo.gate.as_ref().expect("it is a device channel"), self.clone());
        assert!(
            home.as_ref().is_none_or(|home| *home.device() == gate.device),
            "{} was opened for another device than this buffer's",
            self.label
        );
        // A letter's transfer waits for the queues by itself.
        let home = home.filter(|_| !matches!(self.route.get(), Route::Letters(_)));
        gate.pass(channels, home, Box::new(move |channels| work(&end, channels)));
    }

    pub(super) fn send(&self, channels: &Channels, tag: u32, payload: Payload) {
        let is_device = self.cargo.gate.is_some();
        match self.route.get() {
            Route::Unknown => self.state.borrow_mut().early.push(Early::Send(tag, payload)),
            Route::Letters(to) => {
                let header = Header { end: to.end, turn: self.state.borrow_mut().sent.take(), tag };
                channels.messenger.send(to.pe, Delivery { header, payload, is_device });
            }
            Route::Tags(to) => {
                channels.scheduler.count_sent();
                channels.scheduler.with_transport(|Transport { endpoint, tables }| {
                    let (table, tag) =
                        (tables.tagged.expect("the route needs it"), pack(to.end, tag));
                    match payload
                        .source()
                        .filter(|it| is_device || it.byte_len() > LONGEST_BUFFERED)
                    {
                        Some(long) => table.send(
                            &mut **endpoint,
                            to.pe,
                            tag,
                            SendBuffer::from_source(long.clone().in_own_memory()),
                        ),
                        None => table.send_copy(&mut **endpoint, to.pe, tag, payload.bytes()),
                    }
                });
            }
        }
    }

    #[track_caller]
    pub(super) fn receive(
        self: &Rc<Self>,
        channels: &Channels,
        site: Site,
        tag: u32,
        sink: Sink,
        then: Sequel,
    ) {
        if self.owner.get() == Owner::Destroyed {
            return channels
                .scheduler
                .fail_at(site, format!("{} is used after its chare was destroyed", self.label));
        }
        let ticket = self.state.borrow_mut().receives.add(tag, site, then);
        if self.cargo.gate.is_none() {
            return self.post(channels, tag, ticket, sink);
        }
        self.through_gate(channels, sink.home_queue().cloned(), move |end, channels| {
            if end.owner.get() != Owner::Destroyed {
                end.post(channels, tag, ticket, sink);
            }
        });
    }

    #[inline]
    fn post(self: &Rc<Self>, channels: &Channels, tag: u32, ticket: Ticket, sink: Sink) {
        match self.route.get() {
            Route::Unknown => self.state.borrow_mut().early.push(Early::Receive(tag, ticket, sink)),
            Route::Letters(_) => {
                let met = self.state.borrow_mut().table.add_post(tag, (ticket, sink));
                if let Some((post, payload)) = met {
                    let end = self.clone();
                    defer(move || Channels::with(|channels| end.fill(channels, post, payload)));
                }
            }
            Route::Tags(_) => {
                channels.post(self.address.end, tag, ticket, sink);
            }
        }
    }

    fn arrive(self: &Rc<Self>, channels: &Channels, Delivery { header, payload, .. }: Delivery) {
        let mut due = self.state.borrow_mut().arriving.admit(header.turn, (header.tag, payload));
        while let Some((tag, payload)) = due {
            let met = self.state.borrow_mut().table.add_match(tag, payload);
            met.into_iter().for_each(|(post, payload)| self.fill(channels, post, payload));
            due = self.state.borrow_mut().arriving.next();
        }
    }

    fn fill(
        self: &Rc<Self>,
        channels: &Channels,
        (ticket, sink): (Ticket, Sink),
        payload: Payload,
    ) {
        let (end, sent) = (self.clone(), payload.byte_len());
        freight::receive(&channels.transfers, payload, sink, move |sink| {
            end.finish(ticket, sink, sent)
        });
    }

    /// Signals a receive, if its turn has come, and any later ones that have waited for it.
    #[inline]
    pub(super) fn finish(&self, ticket: Ticket, sink: Sink, sent: usize) {
        let mut filled = Some((ticket, sink, sent));
        while let Some((ticket, sink, sent)) = filled {
            let mut state = self.state.borrow_mut();
            let Due { site, then, next } = match state.receives.is_first(ticket) {
                Some(true) => state.receives.remove(ticket),
                Some(false) => return state.receives.hold(ticket, sink, sent),
                None => return self.label.refuse_late_message(),
            };
            drop(state);
            on_behalf_of(Some(site), || then(sink, sent));
            filled = next;
        }
        self.close_if_done();
    }

    /// The handle is gone.
    pub(super) fn abandon(&self) {
        if self.owner.get() == Owner::Present {
            self.owner.set(Owner::Done);
            self.close_if_done();
        }
    }

    /// The chare is gone, and with it the receives. Its sends still go.
    pub(super) fn orphan(&self, mut cancel: impl FnMut(Ticket)) {
        self.owner.set(Owner::Destroyed);
        let mut state = self.state.borrow_mut();
        state.early.retain(|early| matches!(early, Early::Send(..)));
        state.table.clear_posts();
        let receives = std::mem::take(&mut state.receives);
        drop(state);
        if let Route::Tags(_) = self.route.get() {
            receives.iter().for_each(|(ticket, ..)| cancel(ticket));
        }
        self.close_if_done();
    }

    /// Whether a message could yet get a receive.
    pub(super) fn has_owner(&self) -> bool {
        self.owner.get() == Owner::Present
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

    /// The tags and lengths of the letters that wait for a receive.
    pub(super) fn messages(&self) -> Vec<(u32, usize)> {
        self.state
            .borrow()
            .table
            .matches()
            .map(|(&tag, payload)| (tag, payload.byte_len()))
            .collect()
    }

    /// Whether a send waits for the other end to be opened.
    pub(super) fn holds_sends(&self) -> bool {
        self.state.borrow().early.iter().any(|early| matches!(early, Early::Send(..)))
    }

    /// All that waits but messages that have come.
    pub(super) fn waits(&self) -> Vec<ServiceWait> {
        let label = self.label;
        if let Route::Unknown = self.route.get() {
            let waiter = if self.holds_sends() { Waiter::Message } else { Waiter::Receiver };
            let predicate = "a channel waits for its other end to be opened";
            return vec![ServiceWait {
                site: label.site,
                waiter,
                predicate,
                detail: format!("with {label}"),
            }];
        }
        let waiting = |(_, tag, site)| ServiceWait {
            site,
            waiter: Waiter::Receiver,
            predicate: "a receive waits for a message",
            detail: format!("with tag {tag} on {label}"),
        };
        self.state.borrow().receives.iter().map(waiting).collect()
    }

    /// Drops what waits, which may hold the end's own handle.
    pub(super) fn clear(&self) {
        self.state.take();
    }
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Header {
    end: EndId,
    turn: Turn,
    tag: u32,
}

pub(super) struct Delivery {
    header: Header,
    payload: Payload,
    /// Known only to the sender.
    is_device: bool,
}

impl ActiveMessage for Delivery {
    type Handler = Channels;

    fn handle(self, channels: &Channels) {
        match channels.get(self.header.end) {
            Some(end) => channels.signals.promptly(|| end.arrive(channels, self)),
            None => channels.keep_stray(self.header.end, self.header.tag, self.payload),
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
