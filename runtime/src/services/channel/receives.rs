//! An end's unfinished receives. Those of one tag are chained, so that they complete in order.

use charmeuse_memory::Sink;
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::scheduler::Site;

/// Names a receive among those of its end.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ReceiveId(pub(super) u32);

/// Completes a receive. It is given the buffer, and the length in bytes of the message that was sent.
pub(super) type OnReceived = Box<dyn FnOnce(Sink, usize)>;

/// An unfinished receive, with the link to the next one of its tag.
struct Receive {
    tag: u32,
    site: Site,
    then: OnReceived,
    is_first: bool,
    next: Option<ReceiveId>,
    /// The buffer and the message's length, if this receive is filled while an earlier one is not.
    filled: Option<(Sink, usize)>,
}

/// A receive that can be completed, and the next of its tag if that is filled too.
pub(super) struct DueReceive {
    pub(super) site: Site,
    pub(super) then: OnReceived,
    pub(super) next: Option<(ReceiveId, Sink, usize)>,
}

/// The unfinished receives of one end.
#[derive(Default)]
pub(super) struct Receives {
    all: Slab<Receive>,
    last: FxHashMap<u32, ReceiveId>,
}

impl Receives {
    #[inline]
    pub(super) fn add(&mut self, tag: u32, site: Site, then: OnReceived) -> ReceiveId {
        let receive_id = ReceiveId(self.all.vacant_key().try_into().expect("under 2^32 receives"));
        let before = self.last.insert(tag, receive_id);
        before.inspect(|before| self.all[before.0 as usize].next = Some(receive_id));
        self.all.insert(Receive {
            tag,
            site,
            then,
            is_first: before.is_none(),
            next: None,
            filled: None,
        });
        receive_id
    }

    /// Whether a receive is the first of its tag, or `None` if there is no such receive.
    #[inline]
    pub(super) fn is_first(&self, receive_id: ReceiveId) -> Option<bool> {
        self.all.get(receive_id.0 as usize).map(|receive| receive.is_first)
    }

    /// Keeps the outcome of a receive that is not the first of its tag.
    pub(super) fn hold(&mut self, receive_id: ReceiveId, sink: Sink, sent: usize) {
        self.all[receive_id.0 as usize].filled = Some((sink, sent));
    }

    /// Removes a receive that is the first of its tag.
    #[inline]
    pub(super) fn remove(&mut self, receive_id: ReceiveId) -> DueReceive {
        let Receive { tag, site, then, next, .. } = self.all.remove(receive_id.0 as usize);
        let Some(next) = next else {
            self.last.remove(&tag);
            return DueReceive { site, then, next: None };
        };
        let follower = &mut self.all[next.0 as usize];
        follower.is_first = true;
        DueReceive {
            site,
            then,
            next: follower.filled.take().map(|(sink, sent)| (next, sink, sent)),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ReceiveId, u32, Site)> {
        self.all.iter().map(|(chare, receive)| (ReceiveId(chare as u32), receive.tag, receive.site))
    }
}
