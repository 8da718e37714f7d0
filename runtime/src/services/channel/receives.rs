//! [`Receives`]: an end's unfinished receives. Transfers end in any order, and those of one tag complete in theirs.

use charmeuse_memory::Sink;
use slab::Slab;

use crate::matching::Queues;
use crate::scheduler::Site;
use crate::trim::Trim;

/// Names a receive among those of its end.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ReceiveId(pub(super) u32);

/// Completes a receive. It is given the buffer, and the length in bytes of the message that was sent.
type OnReceived = Box<dyn FnOnce(Sink, usize)>;

/// A receive that has not completed.
pub(super) struct EndReceive {
    pub(super) tag: u32,
    pub(super) site: Site,
    /// The buffer, until it is to be filled, and again if it is filled before an earlier one of its tag.
    pub(super) sink: Option<Sink>,
    /// The length of the message, if it is filled so.
    pub(super) sent: Option<usize>,
    pub(super) then: OnReceived,
}

/// The unfinished receives of one end.
#[derive(Default)]
pub(super) struct Receives {
    all: Slab<EndReceive>,
    by_tag: Queues<u32, ReceiveId>,
}

impl Receives {
    #[inline]
    pub(super) fn add(&mut self, receive: EndReceive) -> ReceiveId {
        let id = ReceiveId(self.all.vacant_key().try_into().expect("under 2^32 receives"));
        self.by_tag.push(receive.tag, id);
        self.all.insert(receive);
        id
    }

    /// A receive, unless its chare's destruction has cancelled it.
    #[inline]
    pub(super) fn get_mut(&mut self, id: ReceiveId) -> Option<&mut EndReceive> {
        self.all.get_mut(id.0 as usize)
    }

    /// Removes a receive, if it is the oldest of its tag.
    #[inline]
    pub(super) fn take_if_oldest(&mut self, tag: u32, id: ReceiveId) -> Option<(Site, OnReceived)> {
        self.by_tag.first(tag).filter(|&&oldest| oldest == id)?;
        self.by_tag.take(tag);
        let EndReceive { site, then, .. } = self.all.remove(id.0 as usize);
        self.all.trim();
        Some((site, then))
    }

    /// Keeps the outcome of a receive that is not the oldest of its tag.
    pub(super) fn hold(&mut self, id: ReceiveId, sink: Sink, sent: usize) {
        let receive = &mut self.all[id.0 as usize];
        (receive.sink, receive.sent) = (Some(sink), Some(sent));
    }

    /// The oldest receive of a tag with its buffer and its message's length, if it has been filled.
    #[inline]
    pub(super) fn next_filled(&mut self, tag: u32) -> Option<(ReceiveId, Sink, usize)> {
        let id = *self.by_tag.first(tag)?;
        let EndReceive { sink, sent, .. } = &mut self.all[id.0 as usize];
        let sent = (*sent)?;
        Some((id, sink.take()?, sent))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ReceiveId, &EndReceive)> {
        self.all.iter().map(|(place, receive)| (ReceiveId(place as u32), receive))
    }
}
