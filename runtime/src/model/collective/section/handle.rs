//! A member's side of a section's reductions: its handles, and its dropping out when it is destroyed.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::reduction::{Contributor, SectionPart};
use super::{Duty, MulticastId};
use crate::model::call::callback::Callback;
use crate::model::chare::{Cx, Kind, Member, Seat};
use crate::model::collective::reduce::{Barrier, Reducer};
use crate::model::collective::total::{Checksum, Total, Totals};
use crate::model::letter::Letter;
use crate::model::pe::Pe;
use crate::model::place::address::{JobId, Key};
use crate::model::place::rebase::{rebased, without_obsolete};
use crate::provider::PeId;

/// How many multicasts an element remembers that it has not contributed to.
const REMEMBERED: usize = 256;
/// How many multicasts an element remembers that it has contributed to.
const REMEMBERED_USED: usize = 8;

/// One member's place in the tree of one multicast.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename = "Place")]
pub(crate) struct TreePosition {
    pub(super) job: JobId,
    pub(super) multicast: MulticastId,
    pub(super) duty: Duty,
    pub(super) member: Key,
}

// The multicast's tree is gone, so all its members report to one PE.
rebased!(TreePosition, |rebase, TreePosition { multicast, duty, .. }| {
    *duty =
        Duty { pe: PeId(multicast.sender.0 % rebase.pes), parent: None, parts: multicast.members };
});

/// One member's part in the reductions that follow one multicast. An entry whose first parameter
/// is a `CkSectionInfo` gets one, and passes it to [`Cx::contribute_to`], then or later.
///
/// The n-th contributions through the handles of one multicast make up a reduction. An element that
/// is destroyed drops out of those that it has not contributed to.
#[doc(alias = "CkSectionInfo")]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SectionHandle {
    /// Absent only on the way to the member.
    place: Option<TreePosition>,
    contributions: u64,
}

impl SectionHandle {
    pub(super) fn new(place: TreePosition) -> Self {
        Self { place: Some(place), contributions: 0 }
    }
}

/// A handle that an element holds when it is destroyed counts, however old its multicast is.
impl Drop for SectionHandle {
    fn drop(&mut self) {
        Pe::if_any(|pe| {
            if let Some(Ok(mut leaving)) = pe.map(|pe| pe.sections.leaving.try_borrow_mut())
                && let Some((key, held)) = &mut *leaving
                && let Some(place) = self.place.take_if(|place| place.member == *key)
            {
                held.push(Membership { place, contributions: self.contributions });
            }
        });
    }
}

/// What a sender puts where the multicast will put each member's handle.
pub fn no_section() -> SectionHandle {
    SectionHandle { place: None, contributions: 0 }
}

/// How many contributions an element has made after one multicast.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub(super) place: TreePosition,
    pub(super) contributions: u64,
}

impl Membership {
    /// Tells the multicast's tree that the element makes no more contributions.
    pub(super) fn end(self, pe: &Pe) {
        let to = self.place.duty.pe;
        SectionPart::MemberGone(self).send(pe, to);
    }
}

/// The latest multicasts that have given an element a handle. The runtime cannot know when the last
/// copy of a handle is gone, so it bounds their number.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Memberships {
    /// The multicasts that the element has not contributed to, the oldest first.
    #[serde(deserialize_with = "without_obsolete")]
    unused: VecDeque<TreePosition>,
    #[serde(deserialize_with = "without_obsolete")]
    used: VecDeque<Membership>,
    has_forgotten: bool,
}

impl Memberships {
    pub(crate) fn is_empty(&self) -> bool {
        self.unused.is_empty() && self.used.is_empty()
    }

    /// Notes a multicast that is about to be delivered.
    pub(crate) fn add(&mut self, place: TreePosition) {
        if self.unused.len() == REMEMBERED {
            self.has_forgotten |= self.unused.pop_front().is_some();
        }
        self.unused.push_back(place);
    }

    /// Notes a contribution, and tells whether the element may have had its multicast.
    fn note(&mut self, place: &TreePosition, mut contributions: u64) -> bool {
        let mut may_have_had = true;
        if let Some(at) = self.used.iter().position(|it| it.place.multicast == place.multicast) {
            contributions =
                self.used.remove(at).map_or(0, |it| it.contributions).max(contributions);
        } else if let Some(at) = self.unused.iter().rposition(|it| it.multicast == place.multicast)
        {
            self.unused.remove(at);
        } else {
            may_have_had = self.has_forgotten;
        }
        if self.used.len() == REMEMBERED_USED {
            self.has_forgotten |= self.used.pop_front().is_some();
        }
        self.used.push_back(Membership { place: place.clone(), contributions });
        may_have_had
    }
}

/// Runs `drop_state`, which drops all that a destroyed element holds, and then takes the element out
/// of its sections' reductions.
pub(crate) fn drop_out(pe: &Pe, seat: &Seat, drop_state: impl FnOnce()) {
    let outer = pe.sections.leaving.replace(Some((seat.key, Vec::new())));
    drop_state();
    let mut all = pe.sections.leaving.replace(outer).map(|(_, held)| held).unwrap_or_default();
    if let Some(extras) = seat.extras_if_any() {
        let Memberships { unused, used, .. } = extras.sections.take();
        all.extend(
            unused.into_iter().map(|place| Membership { place, contributions: 0 }).chain(used),
        );
    }
    // Of several copies of a handle, the one that has contributed most counts.
    all.sort_unstable_by_key(|it| (it.place.multicast, std::cmp::Reverse(it.contributions)));
    all.dedup_by_key(|it| it.place.multicast);
    for membership in all.into_iter().filter(|it| it.place.job == pe.program.job) {
        // A result that follows must not overtake what the element has inserted.
        pe.outbox.after_insertions(pe, move |pe| membership.end(pe));
    }
}

impl<C: Member> Cx<C> {
    /// As [`contribute`](Self::contribute), for a reduction over a section.
    ///
    /// # Panics
    ///
    /// If the handle is another chare's. A destroyed element of the same index is another chare.
    #[track_caller]
    pub fn contribute_to<T: 'static, R: Reducer<T>>(
        &self,
        section: &mut SectionHandle,
        value: T,
        reducer: R,
        callback: Callback<R::Output>,
    ) {
        let (seat, site, number) = (&self.seat, self.seat.site(), section.contributions);
        let is_own = |place: &&TreePosition| {
            // An element that was not inserted has had no predecessor in this job.
            place.member == seat.key
                && (C::KIND != Kind::Array
                    || seat.extras().sections.borrow_mut().note(place, number + 1)
                    || seat.checksum == Checksum::of_original(site.index))
        };
        let place = section.place.as_ref().filter(is_own);
        let place = place.expect("this section handle was given to another chare");
        section.contributions += 1;
        let value = reducer.start::<C::Index>(value, site.index);
        let totals = Totals::of(Total { value, reducer, callback, site });
        Pe::with(|pe| {
            pe.check_job(place.job, C::NAME);
            let (id, duty) = ((place.multicast, number), place.duty);
            let (from, witness) = (Contributor::Member(site.index), site.index);
            let part = SectionPart::Contribution { id, from, witness, duty: Some(duty), totals };
            pe.outbox.after_insertions(pe, move |pe| part.report(pe, duty.pe));
        });
    }

    /// As [`barrier`](Self::barrier), over a section.
    #[track_caller]
    pub fn barrier_in(&self, section: &mut SectionHandle, callback: Callback<()>) {
        self.contribute_to(section, (), Barrier, callback);
    }
}
