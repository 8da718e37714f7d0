//! [`ChannelEnd`]: the state of one end of a channel.
//!
//! An end carries out its [operations](EndOperation) in the order of their calls. The first of all is its connection, so
//! the others wait for that. On a device channel, each also waits until no kernel uses its buffer.

use std::cell::{Cell, RefCell};

use charmeuse_memory::Sink;
use charmeuse_memory::device::Device;
use charmeuse_net::PeId;

use super::address::{ChannelName, EndAddress, EndKey};
use super::receives::{ReceiveId, Receives};
use crate::matching::{Inbox, ReorderBuffer, SequenceNumber};
use crate::message::Payload;
use crate::protocol::quiescence::Unmatched;

/// How an end's data reaches the other end.
#[derive(Clone, Copy)]
pub(super) enum EndRoute {
    Messages(EndAddress),
    Tags(EndAddress),
    /// Messages that are forwarded to the other end's chare, since one of the two can move. They go to this PE, unless a later host is known.
    Forwarded(EndKey, PeId),
}

/// Something that an end has been asked to do.
pub(super) enum EndOperation {
    Connect(EndRoute),
    Send(u32, Payload),
    Receive(u32, ReceiveId),
}

/// Whether the program can still use an end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OwnerState {
    Present,
    HandleDropped,
    Destroyed,
    /// The chare has moved, and the end with it.
    Moved,
}

/// One end of a channel.
pub(super) struct ChannelEnd {
    pub(super) address: EndAddress,
    pub(super) name: ChannelName,
    pub(super) key: EndKey,
    /// What the channel carries, for the report that the other end differs.
    pub(super) element_name: &'static str,
    /// Only a device channel has this. None of its sends is copied at the call.
    pub(super) device: Option<Device>,
    pub(super) owner: Cell<OwnerState>,
    /// Whether the end can move or be saved with its chare.
    pub(super) can_move: bool,
    /// How often its handle has been serialised since its chare was staged.
    pub(super) times_packed: Cell<usize>,
    /// An end that is connected has one route for good.
    pub(super) route: Cell<Option<EndRoute>>,
    /// A send waits for the other end to be opened.
    pub(super) holds_sends: Cell<bool>,
    /// What its PE's [counts](crate::services::unmatched::UnmatchedCounts) have it as.
    pub(super) counted_as: Cell<Unmatched>,
    pub(super) state: RefCell<EndState>,
}

/// The operations, receives and messages that wait in an end.
#[derive(Default)]
pub(super) struct EndState {
    /// The number of the last operation that has had to wait. The connection has number 0.
    pub(super) last_operation: SequenceNumber,
    /// The operations that wait for earlier ones.
    pub(super) operations: ReorderBuffer<EndOperation>,
    pub(super) receives: Receives,
    // Only the routes of active messages use the rest.
    pub(super) sent: SequenceNumber,
    pub(super) inbox: Inbox<ReceiveId>,
}

impl ChannelEnd {
    /// Whether the program has the end's handle, so that a message could yet get a receive.
    pub(super) fn has_owner(&self) -> bool {
        self.owner.get() == OwnerState::Present
    }

    /// Why the end keeps its chare from moving or being saved, as far as shows without packing that.
    pub(super) fn pin_reason(&self) -> Option<&'static str> {
        if !self.state.borrow().receives.is_empty() {
            Some("it has a receive on a channel that has yet to complete")
        } else if self.route.get().is_none() && self.owner.get() != OwnerState::Destroyed {
            // Ends of one number pair in the order of their requests, which only one PE can keep.
            Some("it has opened a channel that has yet to be connected")
        } else {
            (self.has_owner() && !self.can_move)
                .then_some("it has a channel open that is for a device, or is a group's")
        }
    }

    /// Takes out the buffer of a receive for it to be filled, unless the receive has been cancelled.
    #[inline]
    pub(super) fn take_sink(&self, id: ReceiveId) -> Option<Sink> {
        self.state.borrow_mut().receives.get_mut(id)?.sink.take()
    }

    /// What the sends and the active messages that wait here mean for quiescence.
    pub(super) fn unmatched(&self) -> Unmatched {
        match self.state.borrow().inbox.has_messages() {
            true if !self.has_owner() => Unmatched::Undeliverable,
            has_messages if has_messages || self.holds_sends.get() => Unmatched::Waiting,
            _ => Unmatched::None,
        }
    }
}
