//! [`Receives`]: an end's unfinished receives. Transfers end in any order, and those of one tag complete in theirs.

use charmeuse_memory::Sink;
use slab::Slab;

use crate::matching::Queues;
use crate::scheduler::Site;

/// Names a receive among those of its end.
#[derive(Clone, Copy)]
pub(super) struct ReceiveId(pub(super) u32);

/// A receive that has not completed.
pub(super) struct EndReceive {
    pub(super) tag: u32,
    pub(super) site: Site,
    /// The buffer, except while it is being filled.
    pub(super) sink: Option<Sink>,
    /// The length in bytes of the message that was sent, once the buffer is filled.
    pub(super) sent: Option<usize>,
    /// Completes the receive, given those two.
    pub(super) then: Box<dyn FnOnce(Sink, usize)>,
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

    /// Removes the oldest receive of a tag, if it is filled.
    #[inline]
    pub(super) fn take_filled(&mut self, tag: u32) -> Option<EndReceive> {
        self.by_tag.first(tag).filter(|first| self.all[first.0 as usize].sent.is_some())?;
        self.by_tag.take(tag, |_| true).map(|first| self.all.remove(first.0 as usize))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ReceiveId, &EndReceive)> {
        self.all.iter().map(|(place, receive)| (ReceiveId(place as u32), receive))
    }
}
