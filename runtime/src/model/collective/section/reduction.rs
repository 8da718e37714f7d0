//! A section's reductions, on their way up the tree of their multicast.
//!
//! ```text
//! member --Contribution--> its home --Contribution--> the parent PE ... the root --> callback
//! member --MemberGone----> its home --SubtreeGone---> the parent PE, if nothing is left below it
//! ```
//!
//! A PE passes a reduction on when each of its members and children has contributed or is gone.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::handle::Membership;
use super::{Duty, MulticastId};
use crate::model::collective::total::Totals;
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::model::place::rebase::without_obsolete;
use crate::provider::PeId;
use crate::scheduler::{Code, Site};

/// A PE forgets the dropouts of a multicast that is not used while this many more come, or at the
/// latest twice as many.
const REMEMBERED: u64 = 1 << 16;

/// A multicast, and the number of one of its reductions.
type ReductionId = (MulticastId, u64);

/// One of the parts that a PE waits for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Contributor {
    Member(Code),
    Child(PeId),
}

/// A reduction that has had a contribution on this PE.
#[derive(Default)]
struct Progress {
    /// This PE's place in the tree, which each of its members knows.
    duty: Option<Duty>,
    heard: FxHashSet<Contributor>,
    /// The parts that are gone without having contributed.
    absent: FxHashSet<Contributor>,
    /// Any member whose contribution is in the totals.
    witness: Code,
    totals: Totals,
}

/// The parts of this PE in one multicast that are gone.
#[derive(Default)]
struct Dropouts {
    members: FxHashMap<Code, Membership>,
    /// Each child with the first reduction that nothing below it takes part in.
    children: Vec<(PeId, u64)>,
}

impl Dropouts {
    fn duty(&self) -> Option<Duty> {
        self.members.values().next().map(|it| it.place.duty)
    }

    /// Each part with the first reduction that it misses.
    fn all(&self) -> impl Iterator<Item = (Contributor, u64)> {
        let members = self.members.values();
        (members.map(|it| (Contributor::Member(it.place.member.index), it.contributions)))
            .chain(self.children.iter().map(|&(child, first)| (Contributor::Child(child), first)))
    }
}

/// What a checkpoint keeps of one PE's dropouts.
#[derive(Serialize, Deserialize)]
pub(crate) struct DestroyedMembers {
    #[serde(deserialize_with = "without_obsolete")]
    all: Vec<Membership>,
}

impl DestroyedMembers {
    /// Has them drop out again, from the trees that a restart has given their multicasts.
    pub(crate) fn restore(self, pe: &Pe) {
        self.all.into_iter().for_each(|membership| membership.end(pe));
    }
}

/// One PE's state for all sections.
#[derive(Default)]
pub(crate) struct Sections {
    under_way: RefCell<BTreeMap<ReductionId, Progress>>,
    /// The dropouts of the multicasts that were used lately, and of those that were used before.
    dropouts: RefCell<[FxHashMap<MulticastId, Dropouts>; 2]>,
    dropouts_heard: Cell<u64>,
    /// The element that is being destroyed, and the handles that it has dropped so far.
    pub(super) leaving: RefCell<Option<(Key, Vec<Membership>)>>,
    pub(crate) sent: Cell<u64>,
}

fn site(pe: &Pe, (multicast, _): ReductionId, index: Code) -> Site {
    let entry =
        pe.program.registry.entries.get(multicast.entry).expect("a multicast calls an entry");
    Site { method: entry.info, index }
}

impl Sections {
    /// Visits the reductions that wait here, each by its multicast's entry and a contributor.
    pub(crate) fn visit(&self, pe: &Pe, visit: impl FnMut(Site)) {
        self.under_way.borrow().iter().map(|(&id, it)| site(pe, id, it.witness)).for_each(visit);
    }

    /// The destroyed members that this PE remembers, for a checkpoint.
    pub(crate) fn destroyed_members(&self) -> DestroyedMembers {
        let dropouts = self.dropouts.borrow();
        let all =
            dropouts.iter().flat_map(|it| it.values()).flat_map(|it| it.members.values().cloned());
        DestroyedMembers { all: all.collect() }
    }

    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        self.under_way.take()
    }

    /// Gives `work` the dropouts of a multicast, which counts as a use of them.
    fn with_dropouts<R>(&self, multicast: MulticastId, work: impl FnOnce(&mut Dropouts) -> R) -> R {
        let [newer, older] = &mut *self.dropouts.borrow_mut();
        let known = newer.remove(&multicast).or_else(|| older.remove(&multicast));
        let mut dropouts = known.unwrap_or_default();
        let result = work(&mut dropouts);
        if dropouts.all().next().is_some() {
            newer.insert(multicast, dropouts);
        }
        result
    }

    fn begin(&self, (multicast, number): ReductionId) -> Progress {
        self.with_dropouts(multicast, |dropouts| {
            let absent = dropouts.all().filter(|&(_, first)| first <= number).map(|(part, _)| part);
            Progress { duty: dropouts.duty(), absent: absent.collect(), ..Progress::default() }
        })
    }

    /// Passes a reduction on if nothing is missing from it here.
    fn advance(&self, pe: &Pe, id: ReductionId) {
        let mut under_way = self.under_way.borrow_mut();
        let Progress { duty, heard, absent, .. } = &under_way[&id];
        let Some(duty) = duty.filter(|duty| duty.parts == heard.len() + absent.len()) else {
            return;
        };
        let Progress { witness, totals, .. } = under_way.remove(&id).expect("seen above");
        drop(under_way);
        let Some(parent) = duty.parent else { return totals.finish(pe) };
        let from = Contributor::Child(duty.pe);
        SectionPart::Contribution { id, from, witness, duty: None, totals }.report(pe, parent);
    }

    /// Has `file` note that `part` misses the reductions from number `first` on, and acts on that.
    fn lose(
        &self,
        pe: &Pe,
        (multicast, first): ReductionId,
        part: Contributor,
        file: impl FnOnce(&mut Dropouts),
    ) {
        self.dropouts_heard.update(|count| count + 1);
        if self.dropouts_heard.get().is_multiple_of(REMEMBERED) {
            let [newer, older] = &mut *self.dropouts.borrow_mut();
            *older = std::mem::take(newer);
        }
        let (duty, all_gone_from) = self.with_dropouts(multicast, |it| {
            file(it);
            let duty = it.duty();
            let are_all_gone =
                duty.is_some_and(|duty| duty.parts == it.members.len() + it.children.len());
            (duty, are_all_gone.then(|| it.all().map(|(_, first)| first).max()).flatten())
        });
        let mut affected = Vec::new();
        let later = (multicast, first)..=(multicast, u64::MAX);
        for (&id, progress) in self.under_way.borrow_mut().range_mut(later) {
            progress.duty = progress.duty.or(duty);
            if !progress.heard.contains(&part) {
                progress.absent.insert(part);
            }
            affected.push(id);
        }
        affected.into_iter().for_each(|id| self.advance(pe, id));
        if let Some((parent, first)) = duty.and_then(|duty| duty.parent).zip(all_gone_from) {
            SectionPart::SubtreeGone((multicast, first), pe.scheduler.id()).send(pe, parent);
        }
    }
}

/// What a PE in a multicast's tree hears from one of its members or children.
#[derive(Serialize, Deserialize)]
pub(crate) enum SectionPart {
    Contribution {
        id: ReductionId,
        from: Contributor,
        /// The member, or any in the child's subtree.
        witness: Code,
        /// The receiver's place in the tree, if it comes from a member.
        duty: Option<Duty>,
        totals: Totals,
    },
    /// A member has been destroyed.
    MemberGone(Membership),
    /// No member below this child takes part in this reduction or a later one.
    SubtreeGone(ReductionId, PeId),
}

impl SectionPart {
    pub(super) fn report(mut self, pe: &Pe, to: PeId) {
        if let Self::Contribution { totals, .. } = &mut self {
            totals.pack_for(pe, to);
        }
        self.send(pe, to);
    }
}

impl Letter for SectionPart {
    fn open(self, pe: &Pe) {
        let sections = &pe.sections;
        match self {
            Self::Contribution { id, .. }
                if pe.program.registry.entries.get(id.0.entry).is_none() =>
            {
                pe.scheduler.fail("a contribution came for a multicast of no entry");
            }
            Self::Contribution { id, from, witness, duty, totals } => {
                let mut under_way = sections.under_way.borrow_mut();
                let progress = under_way.entry(id).or_insert_with(|| sections.begin(id));
                if !progress.heard.insert(from) {
                    let cause = "a member has contributed twice to one reduction of a section, \
                                 through a clone of its handle";
                    return pe.scheduler.fail_at(site(pe, id, witness), cause);
                }
                if progress.absent.contains(&from) {
                    let cause = "a destroyed member's handle has been used for a contribution";
                    return pe.scheduler.fail_at(site(pe, id, witness), cause);
                }
                (progress.witness, progress.duty) = (witness, progress.duty.or(duty));
                progress.totals.merge(pe, totals);
                drop(under_way);
                sections.advance(pe, id);
            }
            Self::MemberGone(member) => {
                let id = (member.place.multicast, member.contributions);
                let index = member.place.member.index;
                // A later element of the index may have held the handle too.
                if !sections.with_dropouts(id.0, |it| it.members.contains_key(&index)) {
                    let file = |it: &mut Dropouts| _ = it.members.insert(index, member);
                    sections.lose(pe, id, Contributor::Member(index), file);
                }
            }
            Self::SubtreeGone(id, child) => {
                sections
                    .lose(pe, id, Contributor::Child(child), |it| it.children.push((child, id.1)))
            }
        }
    }

    encoded_by_serde!();
}
