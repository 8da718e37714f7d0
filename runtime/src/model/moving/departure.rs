//! The old PE's part in a move.

use std::rc::Rc;

use super::arrival::{self, Arrival, Cargo, Traveller};
use super::passage::Passage;
use super::portable::{Hook, NOT_MIGRATABLE, Portable};
use super::tape::Tape;
use super::{MigrateError, pack, replay};
use crate::buffer::{Errand, Packing, SendBuffer};
use crate::matching::MessageId;
use crate::model::call::parked;
use crate::model::chare::{Life, Seat, Tenant};
use crate::model::collective::reduction;
use crate::model::letter::Letter;
use crate::model::letter::parcel::Parcel;
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::model::place::collection::Collection;
use crate::model::place::whereabouts::home;
use crate::provider::PeId;
use crate::scheduler::Code;
use crate::scheduler::recorder::{Category, Details, Stamp};

/// Who wants a move.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mover {
    /// The element, so a move that proves impossible ends the job.
    Element,
    /// It is told when the move is over, made or not.
    Balancer,
}

/// The move of an element and those bound to it.
pub(super) struct Departure {
    to: PeId,
    mover: Mover,
    /// Until they are packed.
    members: Vec<(Rc<dyn Tenant>, Vec<MessageId>)>,
    /// How many of their messages have a transfer under way.
    unsettled: usize,
    /// How many requests their home has yet to answer: one, and one for each that has joined since.
    ungranted: usize,
    /// How many of the travellers those cover.
    asked: usize,
    travellers: Vec<Traveller>,
    cargo: Cargo,
    /// The start of its arrow in a trace.
    left: Option<Stamp>,
}

pub(super) fn portable<'a>(pe: &'a Pe, tenant: &dyn Tenant) -> &'a Portable {
    pe.program.registry.portable(tenant.chare()).expect("only such a type gets this far")
}

/// The element and those bound to it that are here.
pub(crate) fn family(pe: &Pe, key: Key) -> Vec<Rc<dyn Tenant>> {
    let collection = pe.directory.collection(key.collection);
    let arrays = collection.charter().family.borrow();
    arrays.iter().filter_map(|&collection| pe.directory.get(Key { collection, ..key })).collect()
}

pub(crate) fn check_pins(pe: &Pe, family: &[Rc<dyn Tenant>]) -> Result<(), MigrateError> {
    family.iter().try_for_each(|tenant| {
        let seat = tenant.seat();
        let cause = match pe.program.registry.portable(tenant.chare()) {
            Some(_) => pack::pin(pe, seat, &pe.parked.of(seat.key)),
            None => Some(NOT_MIGRATABLE),
        };
        cause
            .map_or(Ok(()), |cause| Err(MigrateError::Pinned { chare: seat.site().chare(), cause }))
    })
}

/// Has an element move when its running method ends.
pub(super) fn request(pe: &Pe, seat: &Seat, to: PeId) -> Result<(), MigrateError> {
    let pinned = |cause| Err(MigrateError::Pinned { chare: seat.site().chare(), cause });
    let members = family(pe, seat.key);
    match seat.life.get() {
        _ if members.iter().any(|it| it.seat().mobility().is_at_sync()) => {
            pinned("it waits in `at_sync`")
        }
        Life::Staying | Life::Moving => {
            check_pins(pe, &members)?;
            seat.extras().bound_for.set(to);
            seat.life.set(if to == pe.scheduler.id() { Life::Staying } else { Life::Moving });
            Ok(())
        }
        Life::Packing => pinned("it is moving already"),
        Life::Leaving | Life::Gone => pinned("it is being destroyed"),
    }
}

/// Follows the method that has asked for a move.
pub(crate) fn on_release(pe: &Pe, seat: &Seat) {
    let (key, to) = (seat.key, seat.extras().bound_for.get());
    seat.life.set(Life::Staying);
    // Within another's method, a relative may be running, or a broadcast may not have reached it.
    if Seat::with_running(|running| running.is_some()) || pe.moves.is_in_hooks.get() {
        pe.scheduler.enqueue_first(Pe::task(move |pe| begin(pe, key, to, Mover::Element)));
    } else {
        begin(pe, key, to, Mover::Element);
    }
}

/// The move that the elements of an index are leaving this PE in.
fn under_way(pe: &Pe, collection: &Collection, index: Code) -> Option<usize> {
    collection.find_relative(index, |key| pe.whereabouts.departure(key))
}

/// Has an element that has just been constructed go along, if those that it is bound to are leaving.
#[inline]
pub(crate) fn follow_family(pe: &Pe, collection: &Collection, index: Code) {
    if collection.charter().family.borrow().len() > 1
        && let Some(id) = under_way(pe, collection, index)
    {
        let to = pe.moves.departures.borrow()[id].to;
        begin(pe, Key { collection: collection.id, index }, to, Mover::Element);
    }
}

/// Moves an element that is not running, if it is here. It joins its relatives if they are leaving.
pub(crate) fn begin(pe: &Pe, key: Key, to: PeId, mover: Mover) {
    let members = family(pe, key);
    if let Err(pinned) = check_pins(pe, &members) {
        return give_up(pe, mover, pinned);
    }
    for member in &members {
        member.seat().life.set(Life::Packing);
        (portable(pe, &**member).run)(pe, &**member, Hook::Leaving);
    }
    let members = Vec::from_iter(members.into_iter().filter(|it| !it.seat().is_gone()));
    let Some(first) = members.first() else { return report(pe, mover) };
    let id = under_way(pe, first.seat().member_of(), key.index).unwrap_or_else(|| {
        let (members, travellers, cargo) = Default::default();
        let details = || Details::of_chare(first.seat().site());
        let left =
            pe.scheduler.recorder().and_then(|it| it.mark(Category::Migration, "leave", details));
        let departure = Departure {
            to,
            mover,
            members,
            unsettled: 0,
            ungranted: 0,
            asked: 0,
            travellers,
            cargo,
            left,
        };
        pe.moves.departures.borrow_mut().insert(departure)
    });
    for member in members {
        let traveller = withdraw(pe, &*member, id);
        let messages = pe.parked.detain(pe, traveller.key, id);
        let departure = &mut pe.moves.departures.borrow_mut()[id];
        departure.unsettled += messages.len();
        departure.travellers.push(traveller);
        departure.members.push((member, messages));
    }
    pe.moves.departures.borrow_mut()[id].unsettled += 1;
    pe.scheduler.enqueue(Pe::task(move |pe| settle(pe, id)));
}

/// Runs a hook of each chare. None takes a relative away before that has had its own.
pub(crate) fn run_hooks(pe: &Pe, keys: &[Key], hook: Hook<'_>) {
    pe.moves.is_in_hooks.set(true);
    for tenant in keys.iter().filter_map(|&key| pe.directory.get(key)) {
        if !pe.scheduler.process().has_ended() {
            (portable(pe, &*tenant).run)(pe, &*tenant, hook);
        }
    }
    pe.moves.is_in_hooks.set(false);
}

fn give_up(pe: &Pe, mover: Mover, cause: impl std::fmt::Display) {
    match mover {
        Mover::Element => pe.scheduler.fail(cause),
        Mover::Balancer => report(pe, mover),
    }
}

fn report(pe: &Pe, mover: Mover) {
    if mover == Mover::Balancer {
        pe.service.on_moved(pe);
    }
}

/// Takes an element out of the PE's books.
fn withdraw(pe: &Pe, tenant: &dyn Tenant, departure: usize) -> Traveller {
    let (seat, collection) = (tenant.seat(), tenant.seat().member_of());
    seat.life.set(Life::Gone);
    pe.directory.remove(seat.key);
    pe.whereabouts.detain(pe, seat.key, departure);
    let broadcasts = collection.broadcasts.count();
    collection.replays.borrow_mut().keep_from(broadcasts);
    pe.moves.in_flight.update(|count| count + i64::from(portable(pe, tenant).uses_at_sync));
    pe.moves.count(pe, seat.mobility(), -1);
    Traveller { key: seat.key, standing: reduction::withdraw(pe, seat), broadcasts, bulk: 0 }
}

/// One more of the things is done that packing waits for.
pub(crate) fn settle(pe: &Pe, id: usize) {
    let mut departures = pe.moves.departures.borrow_mut();
    let departure = &mut departures[id];
    departure.unsettled -= 1;
    if departure.unsettled > 0 {
        return;
    }
    let (members, has_asked) = (std::mem::take(&mut departure.members), departure.asked > 0);
    let packed_before = departure.travellers.len() - members.len();
    drop(departures);

    let pack = |(tenant, messages): &(Rc<dyn Tenant>, Vec<MessageId>)| {
        let (packing, mut tape) = (Packing::new(Errand::Move), Tape::default());
        // Its hook may have pinned it.
        let pack = || match pack::pin(pe, tenant.seat(), messages) {
            Some(cause) => Err(cause.into()),
            None => pack::pack(pe, portable(pe, &**tenant), &**tenant, messages, &mut tape),
        };
        let named = |cause| format!("{} cannot move: {cause}", tenant.seat().site().chare());
        packing.pack(pack).map(|()| (packing, tape.bytes)).map_err(named)
    };
    let packed = match members.iter().map(pack).collect::<Result<Vec<_>, _>>() {
        Ok(packed) => packed,
        Err(cause) if packed_before > 0 => return pe.scheduler.fail(cause),
        Err(cause) => return stay(pe, id, &members, &cause),
    };
    for (place, ((tenant, messages), (packing, bytes))) in members.iter().zip(packed).enumerate() {
        pack::discard(pe, portable(pe, &**tenant), &**tenant, messages);
        let Some(bulk) = packing.into_bulk() else {
            return tenant
                .seat()
                .fail(pe, "the chare has moved, but a buffer or region of its lives on here");
        };
        let Departure { travellers, cargo, .. } = &mut pe.moves.departures.borrow_mut()[id];
        travellers[packed_before + place].bulk = bulk.len();
        cargo.0.extend([SendBuffer::from(bytes).source].into_iter().chain(bulk).map(Into::into));
    }
    // The first request waits, lest an element's next contribution overtake the insertions that it has
    // made here. Later ones must neither go ahead of that nor wait: from any request on, the home
    // holds insertions until the arrival.
    if packed_before == 0 {
        pe.outbox.after_insertions(pe, move |pe| ask(pe, id));
    } else if has_asked {
        ask(pe, id);
    }
}

/// Tells the home of those that have been packed since the last request.
fn ask(pe: &Pe, id: usize) {
    let mut departures = pe.moves.departures.borrow_mut();
    let Departure { to, members, ungranted, asked, travellers, .. } = &mut departures[id];
    let packed = travellers.len() - members.len();
    let keys = Vec::from_iter(travellers[*asked..packed].iter().map(|it| it.key));
    (*ungranted, *asked) = (*ungranted + 1, packed);
    let (from, to) = (pe.scheduler.id(), *to);
    drop(departures);
    match home(pe, keys[0]) {
        Ok(home) => Passage::Asked { keys, from, to, id }.send(pe, home),
        Err(cause) => pe.scheduler.fail(format!("an element cannot move: {cause}")),
    }
}

/// Puts back elements that cannot be packed.
fn stay(pe: &Pe, id: usize, members: &[(Rc<dyn Tenant>, Vec<MessageId>)], cause: &str) {
    let Departure { mover, travellers, .. } = pe.moves.departures.borrow_mut().remove(id);
    if mover == Mover::Balancer {
        for ((tenant, messages), traveller) in members.iter().zip(&travellers) {
            tenant.seat().life.set(Life::Staying);
            pe.whereabouts.release(pe, traveller.key);
            messages.iter().for_each(|&message| parked::release(pe, message));
            replay::replay(pe, traveller, tenant.seat().member_of().broadcasts.count());
        }
        arrival::welcome(pe, &Vec::from_iter(members.iter().map(|(tenant, _)| tenant.clone())));
    }
    give_up(pe, mover, cause);
}

pub(super) fn on_granted(pe: &Pe, id: usize) {
    let mut departures = pe.moves.departures.borrow_mut();
    let Departure { to, travellers, cargo, ungranted, unsettled, left, .. } = &mut departures[id];
    *ungranted -= 1;
    if *ungranted + *unsettled > 0 {
        return;
    }
    let (to, left, travellers, load) = (*to, *left, travellers.clone(), std::mem::take(cargo));
    drop(departures);
    travellers.iter().for_each(|traveller| pe.whereabouts.release(pe, traveller.key));
    let (from, creations, steps) =
        (pe.scheduler.id(), pe.outbox.creations(pe), pe.moves.steps.count());
    Parcel { purpose: Arrival { from, id, creations, steps, travellers, left }, load }.send(pe, to);
}

pub(super) fn on_landed(pe: &Pe, id: usize, broadcasts: Vec<u64>) {
    let Departure { travellers, mover, .. } = pe.moves.departures.borrow_mut().remove(id);
    travellers.iter().zip(broadcasts).for_each(|(it, count)| replay::replay(pe, it, count));
    report(pe, mover);
}
