//! Reductions over a whole collection, whose members may come and go.
//!
//! Reductions are numbered, and each PE *closes* them in order: once its members have contributed
//! and its children in the tree have reported, it reports to its parent. A PE without members
//! cannot see that a reduction has begun, so its parent tells it.
//!
//! An element can be inserted on a PE that has closed its first reduction. Such *late*
//! contributions go straight to PE 0. That finishes a reduction when its contributors are the
//! members, which it follows by the insertions and destructions in the reports. It compares
//! checksums and not counts, as a newcomer's contribution may arrive before the news of it.

use std::rc::Rc;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::gathering::{Enrolment, Gathering, Part};
use super::reduce::{Barrier, Reducer};
use super::total::{Checksum, Total, Totals};
use super::tree::{self, Reach};
use crate::model::call::callback::Callback;
use crate::model::chare::{Cx, Kind, Member, Seat};
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;
use crate::model::place::address::CollectionId;
use crate::model::place::collection::Collection;
use crate::provider::PeId;
use crate::scheduler::Site;

/// Enters an element that this PE is inserting. If the inserter is an element of the same array,
/// the new one begins with the inserter's next reduction.
pub(crate) fn enrol(pe: &Pe, collection: &Collection) -> Enrolment {
    let checksum = Checksum::of_next_insertion(pe);
    Seat::with_running(|seat| match seat.filter(|seat| seat.key.collection == collection.id) {
        Some(parent) => {
            let mut offspring = take_offspring(parent);
            offspring += checksum;
            parent.extras().offspring.set(offspring);
            Enrolment { first_reduction: parent.next_reduction.get(), checksum }
        }
        None => collection.gathering.borrow_mut().enrol(checksum),
    })
}

#[inline]
fn take_offspring(seat: &Seat) -> Checksum {
    seat.extras_if_any().map(|extras| extras.offspring.take()).unwrap_or_default()
}

/// Takes a member that is being destroyed out of the reductions that it has not contributed to.
pub(crate) fn leave(pe: &Pe, seat: &Seat) {
    let (collection, number) = (seat.member_of(), seat.next_reduction.get());
    let mut part = Part { newcomers: take_offspring(seat), ..Part::default() };
    part.newcomers -= seat.checksum;
    withdraw(pe, seat);
    let mut gathering = collection.gathering.borrow_mut();
    match gathering.round(number) {
        Some(round) => round.part.merge(pe, part),
        None => report_late(pe, collection.id, number, part),
    }
}

/// A member's place in its collection's reductions.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Standing {
    enrolment: Enrolment,
    offspring: Checksum,
}

impl Standing {
    pub(crate) fn checksum(self) -> Checksum {
        self.enrolment.checksum
    }

    pub(crate) fn seat(self, seat: Seat) -> Seat {
        if self.offspring != Checksum::default() {
            seat.extras().offspring.set(self.offspring);
        }
        seat.enrolled(self.enrolment)
    }
}

/// Has this PE no longer wait for a member that moves. It stays a member.
pub(crate) fn withdraw(pe: &Pe, seat: &Seat) -> Standing {
    let (collection, number) = (seat.member_of(), seat.next_reduction.get());
    let mut gathering = collection.gathering.borrow_mut();
    gathering.members -= 1;
    gathering.rounds_before(number).for_each(|round| round.members_past -= 1);
    advance_soon(pe, collection, &mut gathering);
    let offspring = seat.extras_if_any().map(|it| it.offspring.get()).unwrap_or_default();
    Standing {
        enrolment: Enrolment { first_reduction: number, checksum: seat.checksum },
        offspring,
    }
}

pub(crate) fn allow(pe: &Pe, collection: &Rc<Collection>) {
    let mut gathering = collection.gathering.borrow_mut();
    gathering.is_allowed = true;
    pe.moves.note_change(pe);
    advance_soon(pe, collection, &mut gathering);
}

impl<C: Member> Cx<C> {
    /// Adds `value` to a reduction over the collection, whose result goes to `callback`.
    ///
    /// Each member's n-th contribution belongs to the n-th reduction, and all of those must have
    /// the same type, reducer and callback. Any number can be in flight.
    ///
    /// ```
    /// # use charmeuse::prelude::*;
    /// # charmeuse_test_library::sample::in_four_workers(async |cx| {
    /// // In each of four elements, which have `entry [trigger] void total(long value);`
    /// cx.contribute(cx.index() as i64, reduce::Sum, cx.collection().callbacks().total());
    /// assert_eq!(cx.when().total().await, 6);
    /// # Ok(()) });
    /// ```
    #[inline]
    pub fn contribute<T: 'static, R: Reducer<T>>(
        &self,
        value: T,
        reducer: R,
        callback: Callback<R::Output>,
    ) {
        let (seat, site) = (&self.seat, self.seat.site());
        let total = move || Total {
            value: reducer.start::<C::Index>(value, site.index),
            reducer,
            callback,
            site,
        };
        let collection = seat.member_of();
        Pe::with(|pe| {
            if const { !matches!(C::KIND, Kind::NodeGroup) } {
                let number = seat.next_reduction.replace(seat.next_reduction.get() + 1);
                return add(
                    pe,
                    collection,
                    number,
                    seat.checksum,
                    take_offspring(seat),
                    site,
                    total,
                );
            }
            let count = collection.charter().branch_contributions.as_ref().expect("it has them");
            let (id, number) = (collection.id, count.fetch_add(1, Ordering::Relaxed));
            let (checksum, first_pe) = (seat.checksum, pe.scheduler.process().first_pe());
            let total = total();
            let add = move |pe: &Pe| {
                add(
                    pe,
                    &pe.directory.collection(id),
                    number,
                    checksum,
                    Checksum::default(),
                    site,
                    || total,
                )
            };
            pe.outbox.after_insertions(pe, move |pe| pe.run_on(first_pe, add));
        });
    }

    /// Contributes to a reduction without a value: `callback` is sent once all members have.
    pub fn barrier(&self, callback: Callback<()>) {
        self.contribute((), Barrier, callback);
    }
}

/// Files a contribution. `total` is called last, as a total needs dropping and slows what holds it.
#[inline]
fn add<T: 'static, R: Reducer<T>>(
    pe: &Pe,
    collection: &Rc<Collection>,
    number: u64,
    contributors: Checksum,
    newcomers: Checksum,
    site: Site,
    total: impl FnOnce() -> Total<T, R>,
) {
    let gathering = &mut *collection.gathering.borrow_mut();
    let (members, is_news) = (gathering.members, number >= gathering.begun);
    let Some(round) = gathering.round(number) else {
        let part = Part { totals: Totals::of(total()), contributors, newcomers };
        return report_late(pe, collection.id, number, part);
    };
    round.part.totals.add(pe, site, total);
    round.part.contributors += contributors;
    round.part.newcomers += newcomers;
    round.members_past += 1;
    if is_news || round.members_past == members {
        (gathering.begun, gathering.latest) = (gathering.begun.max(number + 1), Some(site));
        advance_soon(pe, collection, gathering);
    }
}

/// Not at once, so that the report covers what the running entry goes on to insert.
fn advance_soon(pe: &Pe, collection: &Collection, gathering: &mut Gathering) {
    if !std::mem::replace(&mut gathering.is_due, true) {
        let id = collection.id;
        pe.scheduler.enqueue_first(Pe::task(move |pe| {
            let collection = pe.directory.collection(id);
            collection.gathering.borrow_mut().is_due = false;
            advance(pe, &collection);
        }));
    }
}

fn report_late(pe: &Pe, id: CollectionId, number: u64, part: Part) {
    pe.scheduler.enqueue(Pe::task(move |pe| {
        report(pe, crate::provider::ROOT_PE, Notice::Late, Report { id, number, part })
    }));
}

/// Waits for this PE's insertions, so that a broadcast from the reduction's callback reaches them.
fn report(pe: &Pe, to: PeId, notice: fn(Report) -> Notice, mut report: Report) {
    pe.outbox.after_insertions(pe, move |pe| {
        report.part.totals.pack_for(pe, to);
        notice(report).send(pe, to);
    });
}

/// Does all that has become possible.
pub(crate) fn advance(pe: &Pe, collection: &Collection) {
    if !collection.is_created() {
        return;
    }
    let (id, me, topology) = (collection.id, pe.scheduler.id(), pe.topology());
    let is_node_group = collection.charter().branch_contributions.is_some();
    let reach = if is_node_group { Reach::Processes } else { Reach::Pes };
    let (parent, children) =
        (tree::parent(topology, me), tree::children(topology, me, reach).count());
    {
        let Gathering { members, begun, has_said_empty, empty_children, .. } =
            &mut *collection.gathering.borrow_mut();
        if let Some(parent) = parent.filter(|_| *members == 0 && !*has_said_empty) {
            *has_said_empty = true;
            Notice::Empty(id, me).send(pe, parent);
        }
        for (child, told) in empty_children.iter_mut().filter(|(_, told)| told < begun) {
            *told = *begun;
            Notice::Begun(id, *begun).send(pe, *child);
        }
    }
    let close = || collection.gathering.borrow_mut().close(children);
    while let Some((number, part)) = close() {
        match parent {
            Some(parent) => report(pe, parent, Notice::Closed, Report { id, number, part }),
            None => collection.gathering.borrow_mut().file(pe, number, part),
        }
    }
    let pop_finished = || collection.gathering.borrow_mut().pop_finished();
    while let Some(totals) = pop_finished() {
        pe.outbox.after_insertions(pe, move |pe| totals.finish(pe));
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    id: CollectionId,
    number: u64,
    part: Part,
}

/// What PEs tell each other about reductions.
#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    Closed(Report),
    Late(Report),
    /// From a child, which from now on is told when reductions begin.
    Empty(CollectionId, PeId),
    Begun(CollectionId, u64),
    /// A whole reduction, for a PE that knows its type.
    Finish(Totals),
}

impl Letter for Notice {
    fn open(self, pe: &Pe) {
        let collection = match self {
            Self::Finish(totals) => return totals.finish(pe),
            Self::Closed(Report { id, .. }) | Self::Late(Report { id, .. }) => id,
            Self::Empty(id, _) | Self::Begun(id, _) => id,
        };
        let collection = pe.directory.collection(collection);
        let gathering = || collection.gathering.borrow_mut();
        match self {
            Self::Closed(Report { number, part, .. }) => {
                let mut gathering = gathering();
                gathering.note_begun(number + 1);
                let Some(round) = gathering.round(number) else {
                    return pe
                        .scheduler
                        .fail("a part came for a reduction that this PE has passed on");
                };
                round.part.merge(pe, part);
                round.children_heard += 1;
            }
            Self::Late(Report { number, part, .. }) => gathering().file(pe, number, part),
            Self::Empty(_, child) => gathering().empty_children.push((child, 0)),
            Self::Begun(_, count) => {
                let mut gathering = gathering();
                gathering.note_begun(count);
            }
            Self::Finish(_) => {}
        }
        advance(pe, &collection);
    }

    encoded_by_serde!();
}
