//! All the ends on one PE, and their receives that are with the provider.
//!
//! To a census, a tagged message is received when a receive has finished or the provider lists it as
//! unexpected. A long one then counts as a second message, back to its sender, as an offer does.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use charmeuse_memory::{Buffer, BufferExt, Sink};
use charmeuse_net::{Activity, Endpoint, OperationId, Reception, Tagged};
use rustc_hash::{FxHashMap, FxHashSet};

use super::end::{Address, Cargo, End, EndId, Label, pack, unpack};
use super::opening::Openings;
use super::receives::Ticket;
use crate::chare::address::ids::ChareId;
use crate::chare::object::directory::Directory;
use crate::chare::object::record::{ChareRecord, PinningResource};
use crate::matching::Transfers;
use crate::message::{LONGEST_BUFFERED, Messenger, Payload};
use crate::protocol::quiescence::{IdleCounts, Unmatched};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::services::completion::Signals;
use crate::services::freight::{self};
use crate::services::wait::{ServiceWait, Waiter};

/// So many closed ends are remembered, to name in the report of a message that comes too late.
const REMEMBERED: usize = 1024;
const DROPPED: &str = "a message came on a channel that its receiver has dropped";

static OPEN_CHANNEL: PinningResource = PinningResource {
    reason: "it has a channel open",
    release: |chare| Channels::with(|it| it.on_leave(chare)),
};

part! {
/// The part of a PE that has the ends of its chares' channels.
pub(crate) struct Channels {
uses(pub(super) scheduler: Scheduler, pub(super) messenger: Messenger, pub(super) transfers: Transfers, pub(super) directory: Directory, pub(super) signals: Signals);
    pub(super) openings: Openings,
    ends: RefCell<FxHashMap<EndId, Rc<End>>>,
    made: Cell<u32>,
    by_chare: RefCell<FxHashMap<ChareId, FxHashSet<EndId>>>,
    /// How many receives the provider has.
    posted: Cell<usize>,
    closed: RefCell<VecDeque<(EndId, Label)>>,
    /// Letters for closed ends.
    strays: RefCell<Vec<(EndId, u32, Payload)>>,
}
}

fn with_table<T>(
    scheduler: &Scheduler,
    work: impl FnOnce(&dyn Tagged, &mut dyn Endpoint) -> charmeuse_net::Result<T>,
) -> Option<T> {
    scheduler.with_transport(|link| {
        link.tables.tagged.map(|table| work(table, &mut *link.endpoint)).transpose()
    })?
}

impl Channels {
    pub(super) fn add(&self, label: Label, chare: &ChareRecord, cargo: Cargo) -> Rc<End> {
        let next = self.made.get().checked_add(1).expect("a PE can open 2^32 - 1 channels in all");
        let address = Address { pe: self.scheduler.me(), end: EndId(self.made.replace(next)) };
        let end = Rc::new(End::new(address, label, chare.id, chare.pin(&OPEN_CHANNEL), cargo));
        self.ends.borrow_mut().insert(address.end, end.clone());
        self.by_chare.borrow_mut().entry(chare.id).or_default().insert(address.end);
        end
    }

    #[inline]
    pub(super) fn get(&self, id: EndId) -> Option<Rc<End>> {
        self.ends.borrow().get(&id).cloned()
    }

    pub(super) fn close(&self, end: &End) {
        let id = end.address.end;
        // The handle may have been taken to another PE of a simulation, or out of its job.
        if self.get(id).is_none_or(|own| !std::ptr::eq(&*own, end)) {
            return;
        }
        self.ends.borrow_mut().remove(&id);
        self.by_chare.borrow_mut().get_mut(&end.chare).map(|ends| ends.remove(&id));
        let mut closed = self.closed.borrow_mut();
        closed.truncate(REMEMBERED - 1);
        closed.push_front((id, end.label));
    }

    pub(super) fn keep_stray(&self, end: EndId, tag: u32, payload: Payload) {
        self.strays.borrow_mut().push((end, tag, payload));
    }

    fn label(&self, id: EndId) -> Option<Label> {
        let remembered = || self.closed.borrow().iter().find(|it| it.0 == id).map(|it| it.1);
        self.get(id).map(|end| end.label).or_else(remembered)
    }

    #[inline]
    pub(super) fn post(&self, end: EndId, tag: u32, ticket: Ticket, mut sink: Sink) {
        self.posted.update(|count| count + 1);
        sink.set_byte_len(sink.byte_capacity());
        let (tag, id) = (pack(end, tag), OperationId(pack(end, ticket.0)));
        with_table(&self.scheduler, |table, at| table.post(at, tag, Buffer::from_sink(sink), id));
    }

    pub(crate) fn has_posts(&self) -> bool {
        self.posted.get() > 0
    }

    pub(crate) fn on_progress(&self) -> Activity {
        let mut activity = Activity::Idle;
        while self.has_posts()
            && let Some(reception) =
                with_table(&self.scheduler, |table, at| Ok(table.received(at))).flatten()
        {
            activity = Activity::Busy;
            self.finish(reception);
        }
        activity
    }

    fn finish(&self, Reception { id, sink, sent, .. }: Reception) {
        self.posted.update(|count| count - 1);
        let (Some(sent), (id, ticket)) = (sent, unpack(id.0)) else { return };
        self.scheduler.count_received();
        let end = self.get(id);
        if sent > LONGEST_BUFFERED || end.as_ref().is_some_and(|end| end.cargo.gate.is_some()) {
            self.scheduler.count_sent();
        }
        match end {
            Some(end) => end.finish(Ticket(ticket), sink.into_sink(), sent),
            None => self
                .label(id)
                .map_or_else(|| self.scheduler.fail(DROPPED), |it| it.refuse_late_message()),
        }
    }

    fn on_leave(&self, record: &ChareRecord) {
        let ends = self.by_chare.borrow_mut().remove(&record.id);
        for end in ends.into_iter().flatten().filter_map(|id| self.get(id)) {
            end.orphan(|Ticket(ticket)| {
                with_table(&self.scheduler, |table, at| {
                    table.cancel(at, OperationId(pack(end.address.end, ticket)))
                });
            });
        }
    }

    /// The messages that have come and have no receive: those with the provider, and the letters.
    fn messages(&self) -> [Vec<(EndId, u32, usize)>; 2] {
        let tagged =
            with_table(&self.scheduler, |table, at| Ok(table.unexpected(at))).into_iter().flatten();
        let tagged = tagged.map(|(tag, bytes)| (unpack(tag).0, unpack(tag).1, bytes));
        let mut letters =
            Vec::from_iter(self.strays.borrow().iter().map(|it| (it.0, it.1, it.2.byte_len())));
        for (&id, end) in &*self.ends.borrow() {
            letters.extend(end.messages().into_iter().map(|(tag, bytes)| (id, tag, bytes)));
        }
        [tagged.collect(), letters]
    }

    pub(crate) fn idle_counts(&self) -> IdleCounts {
        if self.made.get() == 0 {
            return IdleCounts::default();
        }
        let [tagged, letters] = self.messages();
        let fate = |&(end, ..): &(EndId, u32, usize)| match self.get(end) {
            Some(end) if end.has_owner() => Unmatched::Waiting,
            _ => Unmatched::Undeliverable,
        };
        let unsent = self.ends.borrow().values().any(|end| end.holds_sends());
        let fates =
            tagged.iter().chain(&letters).map(fate).chain(unsent.then_some(Unmatched::Waiting));
        let taken = with_table(&self.scheduler, |table, at| Ok(table.taken(at))).unwrap_or(0);
        IdleCounts {
            received: tagged.len() as u64 + taken,
            unmatched: fates.max().unwrap_or_default(),
            ..IdleCounts::default()
        }
    }

    pub(crate) fn waits(&self) -> Vec<ServiceWait> {
        let mut waits = Vec::from_iter(self.ends.borrow().values().flat_map(|end| end.waits()));
        for (id, tag, bytes) in self.messages().concat() {
            let predicate = match self.get(id) {
                Some(end) if end.has_owner() && end.cargo.gate.is_some() => {
                    "a message waits for a receive, and so does its send"
                }
                Some(end) if end.has_owner() => freight::waiting_message(bytes),
                _ => DROPPED,
            };
            match self.label(id) {
                Some(label) => {
                    let detail = format!("with tag {tag} on {label}");
                    waits.push(ServiceWait {
                        site: label.site,
                        waiter: Waiter::Message,
                        predicate,
                        detail,
                    });
                }
                None => self.scheduler.fail(predicate),
            }
        }
        waits
    }
}

impl Drop for Channels {
    fn drop(&mut self) {
        self.ends.take().into_values().for_each(|end| end.clear());
    }
}
