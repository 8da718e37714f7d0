//! The old PE's part in a move.

use std::cell::RefMut;
use std::rc::Rc;

use super::arrival::{self, Arrival, Cargo, Traveller};
use super::passage::Passage;
use super::portable::{Hook, NOT_MIGRATABLE, Portable};
use super::tape::Tape;
use super::{MigrateError, MoveId, Transit, pack, replay};
use crate::buffer::{PackContext, PackMode, SendBuffer, SendBufferExt, Task};
use crate::matching::MessageId;
use crate::model::call::parked;
use crate::model::chare::{Life, Seat, Tenant};
use crate::model::collective::outbox::Notice;
use crate::model::collective::reduction;
use crate::model::letter::Letter;
use crate::model::letter::parcel::Parcel;
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::model::place::collection::Collection;
use crate::model::place::whereabouts::{Place, home};
use crate::provider::PeId;
use crate::scheduler::Code;
use crate::scheduler::recorder::{Category, Details, Stamp};

const UNDER_WAY: &str = "a departure lasts until its elements have landed";

/// Who wants a move.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mover {
    /// The element, so a move that proves impossible ends the job.
    Element,
    /// It is told when the move is over, made or not.
    Balancer,
}

/// How far a departure has come.
enum Stage {
    /// Packing waits for transfers that have met a post.
    Settling {
        members: Vec<(Rc<dyn Tenant>, Vec<MessageId>)>,
        /// How many of their messages have a transfer under way.
        unsettled: usize,
        /// The insertions that wait to learn whether the elements can be packed.
        waiting: Vec<Task>,
    },
    /// The request to the home waits for this PE's earlier insertions.
    Packed,
    Asked,
    Sent,
}

/// The move of an element and those bound to it.
pub(super) struct Departure {
    to: PeId,
    mover: Mover,
    stage: Stage,
    /// An insertion has joined the move.
    has_newcomer: bool,
    /// This PE has finished what was in its outbox when the elements were packed.
    is_drained: bool,
    travellers: Vec<Traveller>,
    cargo: Cargo,
    /// The start of its arrow in a trace.
    left: Option<Stamp>,
}

fn departure(pe: &Pe, id: MoveId) -> RefMut<'_, Departure> {
    RefMut::map(pe.moves.departures.borrow_mut(), |all| all.get_mut(&id).expect(UNDER_WAY))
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
        pe.moves.deferred.update(|count| count + 1);
        pe.scheduler.enqueue_first(Pe::task(move |pe| {
            pe.moves.deferred.update(|count| count - 1);
            begin(pe, key, to, Mover::Element);
        }));
    } else {
        begin(pe, key, to, Mover::Element);
    }
}

/// The move that the elements of an index are leaving this PE in.
pub(crate) fn under_way(pe: &Pe, collection: &Collection, index: Code) -> Option<MoveId> {
    collection.find_relative(index, |key| match pe.whereabouts.place(key)? {
        Place::Departing(id) => Some(id),
        _ => None,
    })
}

/// Where a move goes, once its elements are packed and it is certain to be made.
pub(crate) fn destination(pe: &Pe, id: MoveId) -> Option<PeId> {
    let departure = departure(pe, id);
    (!matches!(departure.stage, Stage::Settling { .. })).then_some(departure.to)
}

/// Queues `task` when a move has its [`destination`], or has been given up.
pub(crate) fn after_packing(pe: &Pe, id: MoveId, task: Task) {
    match &mut departure(pe, id).stage {
        Stage::Settling { waiting, .. } => waiting.push(task),
        _ => pe.scheduler.enqueue(task),
    }
}

/// Has a move's arrival wait for the insertion of `newcomer`, which the caller sends on.
pub(crate) fn join(pe: &Pe, id: MoveId, newcomer: Key) {
    departure(pe, id).has_newcomer = true;
    let to = departure(pe, id).to;
    tell_home(pe, newcomer, Passage::Joined(newcomer, to));
    ask(pe, id);
}

/// Moves an element that is not running, if it is here.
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
    let serial = pe.moves.departures_begun.replace(pe.moves.departures_begun.get() + 1);
    let id = MoveId { from: pe.scheduler.id(), serial };
    let details = || Details::of_chare(first.seat().site());
    let left =
        pe.scheduler.recorder().and_then(|it| it.mark(Category::Migration, "leave", details));
    let travellers = members.iter().map(|member| withdraw(pe, &**member, id)).collect();
    let members = Vec::from_iter(members.into_iter().map(|member| {
        let messages = pe.parked.detain(pe, member.seat().key, id);
        (member, messages)
    }));
    // One more is for the task below.
    let unsettled = 1 + members.iter().map(|(_, messages)| messages.len()).sum::<usize>();
    let departure = Departure {
        to,
        mover,
        stage: Stage::Settling { members, unsettled, waiting: Vec::new() },
        has_newcomer: false,
        is_drained: false,
        travellers,
        cargo: Cargo::default(),
        left,
    };
    pe.moves.departures.borrow_mut().insert(id, departure);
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
fn withdraw(pe: &Pe, tenant: &dyn Tenant, id: MoveId) -> Traveller {
    let (seat, collection) = (tenant.seat(), tenant.seat().member_of());
    seat.life.set(Life::Gone);
    pe.directory.remove(seat.key);
    pe.whereabouts.detain(seat.key, id);
    let broadcasts = collection.broadcasts.count();
    collection.replays.borrow_mut().keep_from(broadcasts);
    pe.moves.count_transit(pe, tenant.chare(), Transit::Begun);
    pe.moves.count(pe, seat.mobility(), -1);
    Traveller { key: seat.key, standing: reduction::withdraw(pe, seat), broadcasts, bulk: 0 }
}

/// One more of the things is done that packing waits for.
pub(crate) fn settle(pe: &Pe, id: MoveId) {
    let stage = std::mem::replace(&mut departure(pe, id).stage, Stage::Packed);
    let Stage::Settling { members, unsettled, waiting } = stage else {
        unreachable!("packing waits for every message")
    };
    if unsettled > 1 {
        departure(pe, id).stage = Stage::Settling { members, unsettled: unsettled - 1, waiting };
        return;
    }
    waiting.into_iter().for_each(|insertion| pe.scheduler.enqueue(insertion));

    let pack = |(tenant, messages): &(Rc<dyn Tenant>, Vec<MessageId>)| {
        let (packing, mut tape) = (PackContext::new(PackMode::Move), Tape::default());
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
        Err(cause) => return stay(pe, id, &members, &cause),
    };
    for (place, ((tenant, messages), (packing, bytes))) in members.iter().zip(packed).enumerate() {
        pack::discard(pe, portable(pe, &**tenant), &**tenant, messages);
        let Some(bulk) = packing.into_bulk() else {
            return tenant
                .seat()
                .fail(pe, "the chare has moved, but a buffer or region of its lives on here");
        };
        let Departure { travellers, cargo, .. } = &mut *departure(pe, id);
        travellers[place].bulk = bulk.len();
        cargo.0.extend(
            [SendBuffer::from(bytes).into_source()].into_iter().chain(bulk).map(Into::into),
        );
    }
    // An element's next contribution must not overtake the insertions that it has made here.
    let to = departure(pe, id).to;
    pe.outbox.after_insertions(pe, move |pe| on_drained(pe, id, to));
}

fn on_drained(pe: &Pe, id: MoveId, to: PeId) {
    let mut departures = pe.moves.departures.borrow_mut();
    let Some(unsent) = departures.get_mut(&id).filter(|it| !matches!(it.stage, Stage::Sent)) else {
        return Notice::Drained(id, pe.outbox.creations(pe)).send(pe, to);
    };
    unsent.is_drained = true;
    drop(departures);
    ask(pe, id);
}

/// Tells the home of a move, unless that has been done.
fn ask(pe: &Pe, id: MoveId) {
    let mut departure = departure(pe, id);
    if let Stage::Packed = departure.stage {
        departure.stage = Stage::Asked;
        let (keys, to) =
            (Vec::from_iter(departure.travellers.iter().map(|it| it.key)), departure.to);
        drop(departure);
        tell_home(pe, keys[0], Passage::Asked { keys, to, id });
    }
}

fn tell_home(pe: &Pe, key: Key, letter: Passage) {
    match home(pe, key) {
        Ok(home) => letter.send(pe, home),
        Err(cause) => pe.scheduler.fail(format!("an element cannot move: {cause}")),
    }
}

/// Puts back elements that cannot be packed. Their home has not heard of the move.
fn stay(pe: &Pe, id: MoveId, members: &[(Rc<dyn Tenant>, Vec<MessageId>)], cause: &str) {
    let Departure { mover, travellers, .. } =
        pe.moves.departures.borrow_mut().remove(&id).expect(UNDER_WAY);
    if mover == Mover::Balancer {
        for ((tenant, messages), traveller) in members.iter().zip(&travellers) {
            tenant.seat().life.set(Life::Staying);
            pe.whereabouts.release(pe, traveller.key);
            messages.iter().for_each(|&message| parked::release(pe, message));
            replay::replay(pe, traveller, tenant.seat().member_of().broadcasts.count());
        }
        let tenants = Vec::from_iter(members.iter().map(|(tenant, _)| tenant.clone()));
        arrival::welcome(pe, &tenants, |_| {});
    }
    give_up(pe, mover, cause);
}

pub(super) fn on_granted(pe: &Pe, id: MoveId) {
    let mut departure = departure(pe, id);
    departure.stage = Stage::Sent;
    let purpose = Arrival {
        id,
        has_newcomer: departure.has_newcomer,
        is_drained: departure.is_drained,
        creations: pe.outbox.creations(pe),
        steps: pe.moves.steps.count(),
        travellers: departure.travellers.clone(),
        left: departure.left,
    };
    let (to, load) = (departure.to, std::mem::take(&mut departure.cargo));
    drop(departure);
    purpose.travellers.iter().for_each(|traveller| pe.whereabouts.release(pe, traveller.key));
    Parcel { purpose, load }.send(pe, to);
}

pub(super) fn on_landed(pe: &Pe, id: MoveId, broadcasts: Vec<u64>) {
    let Departure { travellers, mover, .. } =
        pe.moves.departures.borrow_mut().remove(&id).expect(UNDER_WAY);
    travellers.iter().zip(broadcasts).for_each(|(it, count)| replay::replay(pe, it, count));
    report(pe, mover);
}
