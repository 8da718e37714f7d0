//! All the ends on one PE, and their receives that are with the provider.
//!
//! To a census, a tagged message is received when a receive has finished or the provider lists it as
//! unexpected. A long one then counts as a second message, back to its sender, as an offer does.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::end::{Address, Cargo, End, EndId, Label, pack, unpack};
use super::opening::Openings;
use super::receives::Ticket;
use crate::buffer::{Buffer, BufferExt, Sink};
use crate::matching::Payload;
use crate::model::chare::Seat;
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::model::service::{Tally, Waiter, Waiting};
use crate::provider::{self, Activity, Endpoint, OperationId, Reception, Tagged};
use crate::scheduler::Unmatched;
use crate::services::freight::{self, LONGEST_BUFFERED};

/// So many closed ends are remembered, to name in the report of a message that comes too late.
const REMEMBERED: usize = 1024;
const DROPPED: &str = "a message came on a channel that its receiver has dropped";

#[derive(Default)]
pub(crate) struct Channels {
    pub(super) openings: Openings,
    ends: RefCell<FxHashMap<EndId, Rc<End>>>,
    made: Cell<u32>,
    by_chare: RefCell<FxHashMap<Key, FxHashSet<EndId>>>,
    /// How many receives the provider has.
    posted: Cell<usize>,
    closed: RefCell<VecDeque<(EndId, Label)>>,
    /// Letters for closed ends.
    strays: RefCell<Vec<(EndId, u32, Payload)>>,
}

fn with_table<T>(
    pe: &Pe,
    work: impl FnOnce(&dyn Tagged, &mut dyn Endpoint) -> provider::Result<T>,
) -> Option<T> {
    pe.scheduler.with_link(|link| {
        link.tables.tagged.map(|table| work(table, &mut *link.endpoint)).transpose()
    })?
}

impl Channels {
    pub(super) fn add(&self, pe: &Pe, label: Label, chare: Key, cargo: Cargo) -> Rc<End> {
        let next = self.made.get().checked_add(1).expect("a PE can open 2^32 - 1 channels in all");
        let address = Address { pe: pe.scheduler.id(), end: EndId(self.made.replace(next)) };
        let end = Rc::new(End::new(address, label, chare, cargo));
        self.ends.borrow_mut().insert(address.end, end.clone());
        self.by_chare.borrow_mut().entry(chare).or_default().insert(address.end);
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
    pub(super) fn post(&self, pe: &Pe, end: EndId, tag: u32, ticket: Ticket, mut sink: Sink) {
        self.posted.update(|count| count + 1);
        sink.set_byte_len(sink.byte_capacity());
        let (tag, id) = (pack(end, tag), OperationId(pack(end, ticket.0)));
        with_table(pe, |table, at| table.post(at, tag, Buffer::from_sink(sink), id));
    }

    pub(crate) fn has_posts(&self) -> bool {
        self.posted.get() > 0
    }

    pub(crate) fn on_progress(&self, pe: &Pe) -> Activity {
        let mut activity = Activity::Idle;
        while self.has_posts()
            && let Some(reception) = with_table(pe, |table, at| Ok(table.received(at))).flatten()
        {
            activity = Activity::Busy;
            self.finish(pe, reception);
        }
        activity
    }

    fn finish(&self, pe: &Pe, Reception { id, sink, sent, .. }: Reception) {
        self.posted.update(|count| count - 1);
        let (Some(sent), (id, ticket)) = (sent, unpack(id.0)) else { return };
        pe.scheduler.count_received();
        let end = self.get(id);
        if sent > LONGEST_BUFFERED || end.as_ref().is_some_and(|end| end.cargo.gate.is_some()) {
            pe.scheduler.count_sent();
        }
        match end {
            Some(end) => end.finish(Ticket(ticket), sink.into_sink(), sent),
            None => self
                .label(id)
                .map_or_else(|| pe.scheduler.fail(DROPPED), |it| it.refuse_late_message()),
        }
    }

    pub(crate) fn on_leave(&self, pe: &Pe, seat: &Seat) {
        let ends = self.by_chare.borrow_mut().remove(&seat.key);
        for end in ends.into_iter().flatten().filter_map(|id| self.get(id)) {
            end.orphan(|Ticket(ticket)| {
                with_table(pe, |table, at| {
                    table.cancel(at, OperationId(pack(end.address.end, ticket)))
                });
            });
        }
    }

    pub(crate) fn has_end_of(&self, seat: &Seat) -> bool {
        let is_kept = |&id: &EndId| self.get(id).is_some_and(|end| end.is_in_use());
        self.by_chare.borrow().get(&seat.key).is_some_and(|ends| ends.iter().any(is_kept))
    }

    /// The messages that have come and have no receive: those with the provider, and the letters.
    fn messages(&self, pe: &Pe) -> [Vec<(EndId, u32, usize)>; 2] {
        let tagged = with_table(pe, |table, at| Ok(table.unexpected(at))).into_iter().flatten();
        let tagged = tagged.map(|(tag, bytes)| (unpack(tag).0, unpack(tag).1, bytes));
        let mut letters =
            Vec::from_iter(self.strays.borrow().iter().map(|it| (it.0, it.1, it.2.byte_len())));
        for (&id, end) in &*self.ends.borrow() {
            letters.extend(end.messages().into_iter().map(|(tag, bytes)| (id, tag, bytes)));
        }
        [tagged.collect(), letters]
    }

    pub(crate) fn tally(&self, pe: &Pe) -> Tally {
        if self.made.get() == 0 {
            return Tally { received: 0, unmatched: Unmatched::None };
        }
        let [tagged, letters] = self.messages(pe);
        let fate = |&(end, ..): &(EndId, u32, usize)| match self.get(end) {
            Some(end) if end.has_owner() => Unmatched::Waiting,
            _ => Unmatched::Undeliverable,
        };
        let unsent = self.ends.borrow().values().any(|end| end.holds_sends());
        let fates =
            tagged.iter().chain(&letters).map(fate).chain(unsent.then_some(Unmatched::Waiting));
        let taken = with_table(pe, |table, at| Ok(table.taken(at))).unwrap_or(0);
        Tally { received: tagged.len() as u64 + taken, unmatched: fates.max().unwrap_or_default() }
    }

    pub(crate) fn waits(&self, pe: &Pe) -> Vec<Waiting> {
        let mut waits = Vec::from_iter(self.ends.borrow().values().flat_map(|end| end.waits()));
        for (id, tag, bytes) in self.messages(pe).concat() {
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
                    waits.push(Waiting {
                        site: label.site,
                        waiter: Waiter::Message,
                        predicate,
                        detail,
                    });
                }
                None => pe.scheduler.fail(predicate),
            }
        }
        waits
    }

    pub(crate) fn clear(&self) {
        self.strays.take();
        self.ends.take().into_values().for_each(|end| end.clear());
    }
}
