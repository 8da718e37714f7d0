//! An end's unfinished receives. Those of one tag are chained, so that they complete in order.

use charmeuse_memory::Sink;
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::scheduler::Site;

/// Names a receive among its end's.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Ticket(pub(super) u32);

/// Is given the sink, and the length of the message that it has met.
pub(super) type Sequel = Box<dyn FnOnce(Sink, usize)>;

struct Receive {
    tag: u32,
    site: Site,
    then: Sequel,
    is_first: bool,
    next: Option<Ticket>,
    /// Once it is filled, if an earlier one is not.
    filled: Option<(Sink, usize)>,
}

/// A receive whose turn has come, and the next of its tag.
pub(super) struct Due {
    pub(super) site: Site,
    pub(super) then: Sequel,
    pub(super) next: Option<(Ticket, Sink, usize)>,
}

#[derive(Default)]
pub(super) struct Receives {
    all: Slab<Receive>,
    last: FxHashMap<u32, Ticket>,
}

impl Receives {
    #[inline]
    pub(super) fn add(&mut self, tag: u32, site: Site, then: Sequel) -> Ticket {
        let ticket = Ticket(self.all.vacant_key().try_into().expect("under 2^32 receives"));
        let before = self.last.insert(tag, ticket);
        before.inspect(|before| self.all[before.0 as usize].next = Some(ticket));
        self.all.insert(Receive {
            tag,
            site,
            then,
            is_first: before.is_none(),
            next: None,
            filled: None,
        });
        ticket
    }

    /// `None` if there is no such receive, and otherwise whether it is the first of its tag.
    #[inline]
    pub(super) fn is_first(&self, ticket: Ticket) -> Option<bool> {
        self.all.get(ticket.0 as usize).map(|receive| receive.is_first)
    }

    /// Keeps the outcome of one that is not.
    pub(super) fn hold(&mut self, ticket: Ticket, sink: Sink, sent: usize) {
        self.all[ticket.0 as usize].filled = Some((sink, sent));
    }

    /// Removes one that is.
    #[inline]
    pub(super) fn remove(&mut self, ticket: Ticket) -> Due {
        let Receive { tag, site, then, next, .. } = self.all.remove(ticket.0 as usize);
        let Some(next) = next else {
            self.last.remove(&tag);
            return Due { site, then, next: None };
        };
        let follower = &mut self.all[next.0 as usize];
        follower.is_first = true;
        Due { site, then, next: follower.filled.take().map(|(sink, sent)| (next, sink, sent)) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Ticket, u32, Site)> {
        self.all.iter().map(|(key, receive)| (Ticket(key as u32), receive.tag, receive.site))
    }
}
