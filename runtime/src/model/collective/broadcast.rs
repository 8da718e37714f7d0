//! Bringing one message to every PE, and there to every member of a collection.
//!
//! Between processes it goes down a tree from the sender. Each process receives the payloads once,
//! into memory of the runtime's own, which serves its members and its children in the tree. So no
//! member waits for another's post.

use std::ops::Range;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::outbox::Sequence;
use super::tree::{self, Reach};
use crate::buffer::Task;
use crate::model::call::any_call::undeliverable;
use crate::model::call::any_message::AnyMessage;
use crate::model::chare::{Kind, Seat, Tenant};
use crate::model::letter::Letter;
use crate::model::letter::options::{Options, Stamped};
use crate::model::letter::parcel::{Load, Parcel, Purpose};
use crate::model::moving::replay::{self, Kept};
use crate::model::pe::Pe;
use crate::model::place::address::{CollectionId, JobId};
use crate::model::place::collection::{Collection, Members};
use crate::provider::PeId;

/// Forwards a message down the spanning tree, and runs its handler on every PE.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Spread<P> {
    /// The processes that the receiver must pass this on to.
    onward: Range<u32>,
    reach: Reach,
    purpose: P,
}

pub(crate) fn spread<P: Purpose<L>, L: Load>(pe: &Pe, reach: Reach, purpose: P, load: L) {
    let me = pe.scheduler.process().id.0;
    let mut parcel = Parcel { purpose: Spread { onward: 0..me, reach, purpose }, load };
    pass_on(pe, &mut parcel);
    parcel.purpose.onward = me + 1..pe.topology().processes;
    parcel.purpose.fulfil(pe, parcel.load);
}

fn pass_on<P: Purpose<L>, L: Load>(pe: &Pe, parcel: &mut Parcel<Spread<P>, L>) {
    for (child, rest) in tree::delegate(parcel.purpose.onward.clone()) {
        parcel.purpose.onward = rest;
        parcel.transmit(pe, pe.topology().first_pe(child), None);
    }
}

impl<P: Purpose<L>, L: Load> Purpose<L> for Spread<P> {
    fn fulfil(self, pe: &Pe, load: L) {
        let mut parcel = Parcel { purpose: self, load };
        pass_on(pe, &mut parcel);
        let (Spread { reach, purpose, .. }, pes) = (parcel.purpose, pe.scheduler.process().pes());
        let count = if reach == Reach::Pes { pes.len() } else { 1 };
        for ((purpose, load), to) in std::iter::repeat_n((purpose, parcel.load), count).zip(pes) {
            let is_urgent = purpose.is_urgent();
            let work = move |pe: &Pe| purpose.fulfil(pe, load);
            if is_urgent { pe.submit(PeId(to), work) } else { pe.run_on(PeId(to), work) }
        }
    }
}

/// Calls an entry of every member of a collection.
#[track_caller]
pub(crate) fn send(job: JobId, id: CollectionId, options: Options, mut message: AnyMessage) {
    let entry = message.entry;
    Pe::with(|pe| {
        pe.check_job(job, entry.info.chare);
        let options = message.record(pe, entry.manner.adjust(pe, options));
        let options = (!options.is_plain()).then(|| Box::new(Stamped(options)));
        let reach = if entry.kind == Kind::NodeGroup { Reach::Processes } else { Reach::Pes };
        let start = move |pe: &Pe, number| {
            let (sender, creations) = (pe.scheduler.id(), pe.outbox.creations(pe));
            spread(pe, reach, CallMembers { id, sender, number, creations, options }, message);
        };
        if entry.kind == Kind::Array {
            pe.outbox.numbered(pe, Sequence::Broadcasts(id), start);
        } else {
            pe.outbox.after_insertions(pe, move |pe| start(pe, 0));
        }
    });
}

/// A call for all of a collection's members on one PE.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CallMembers {
    id: CollectionId,
    sender: PeId,
    /// Among an array's broadcasts. Groups have fixed members, and so need no order.
    number: u64,
    /// How many of the job's creations come before it.
    creations: u64,
    options: Option<Box<Stamped>>,
}

impl CallMembers {
    /// Whether it may be delivered now, in which case it counts as delivered.
    fn begin(&self, pe: &Pe, collection: &Collection, kind: Kind) -> bool {
        let is_due = pe.whereabouts.is_open(pe, self.id)
            && pe.directory.creations.count() >= self.creations
            && collection.broadcasts.count() >= self.number
            && pe.incomplete_arrays.in_the_way(self.id, self.creations).is_none();
        if is_due && kind == Kind::Array {
            collection.broadcasts.advance(pe);
        }
        is_due
    }

    fn put_off(pe: &Pe, collection: &Collection, (creations, number): (u64, u64), retry: Task) {
        if !pe.whereabouts.is_open(pe, collection.id) {
            pe.whereabouts.await_creations(pe, collection.id, retry);
        } else if pe.directory.creations.count() < creations {
            pe.directory.creations.hold(creations, retry);
        } else if let Some(array) = pe.incomplete_arrays.in_the_way(collection.id, creations) {
            pe.incomplete_arrays.hold(array, retry);
        } else {
            collection.broadcasts.hold(number, retry);
        }
    }
}

impl Purpose<AnyMessage> for CallMembers {
    fn is_urgent(&self) -> bool {
        self.options.as_ref().is_some_and(|options| options.0.priority.is_urgent())
    }

    fn fulfil(self, pe: &Pe, mut message: AnyMessage) {
        if self.id.is_singletons() {
            return pe.scheduler.fail("a broadcast came for no collection");
        }
        let (collection, after) = (pe.directory.collection(self.id), (self.creations, self.number));
        if !self.begin(pe, &collection, message.entry.kind) {
            let retry = Pe::task(move |pe| self.fulfil(pe, message));
            return Self::put_off(pe, &collection, after, retry);
        }
        if collection.replays.borrow().is_keeping() {
            let options = self.options.as_ref().map(|it| it.0).unwrap_or_default();
            let (number, sender, message) = (self.number, self.sender, message.clone());
            collection.replays.borrow_mut().keep(Kept { number, sender, options, message });
        }
        let count = collection.gathering.borrow().members();
        let members = Members::each(&collection.members);
        match pe.program.registry.entries.run_by(collection.charter().chare, message.entry) {
            Ok(entry) => message.entry = entry,
            Err(cause) => {
                let refuse = |key| undeliverable(pe, message.entry.info, key, &cause);
                return members
                    .take(count)
                    .next()
                    .into_iter()
                    .for_each(|member| refuse(member.seat().key));
            }
        }
        // The last member gets the original, so that a broadcast to one clones nothing.
        let options = self.options.map(|it| it.0).unwrap_or_default();
        if !(Options { sent: None, ..options }).is_plain() {
            let calls = members.zip(std::iter::repeat_n(message, count));
            return calls.for_each(|(member, message)| queue(pe, options, member.seat(), message));
        }
        let outer = pe.options.get();
        // In a trace, each member has an arrow.
        let stamp = |_: &_| options.sent.into_iter().for_each(|_| pe.options.set(options));
        call_each(pe, members.inspect(stamp), count, message);
        pe.options.set(outer);
    }
}

fn call_each(
    pe: &Pe,
    mut members: impl Iterator<Item = Rc<dyn Tenant>>,
    count: usize,
    message: AnyMessage,
) {
    let process = pe.scheduler.process();
    for later in (0..count).rev() {
        let Some(member) = members.next().filter(|_| !process.has_ended()) else { return };
        if later == 0 {
            return message.deliver(pe, &*member);
        }
        message.deliver_copy(pe, &*member);
    }
}

/// Has one member's call wait for its turn, by which the member may be gone, replaced or elsewhere.
fn queue(pe: &Pe, options: Options, member: &Seat, message: AnyMessage) {
    let Seat { key, checksum, .. } = *member;
    let can_move = pe.program.registry.portable(member.member_of().charter().chare).is_some();
    let deliver = move |pe: &Pe| match pe.directory.get(key) {
        Some(member) if member.seat().checksum == checksum => message.deliver(pe, &*member),
        None if can_move => replay::pass_on(pe, key, checksum, options, message),
        _ => {}
    };
    options.queue(pe, Pe::task(deliver));
}
