//! Sections: some members of a collection, with multicasts to them and reductions from them.
//!
//! A section is only a list, so it needs no setting up and leaves nothing behind. Each multicast
//! builds a tree over its members' homes as it goes, and reductions climb that same tree.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::reduce::{Barrier, Reducer};
use super::total::{Total, Totals};
use super::tree::BRANCHING;
use crate::model::call::any_call::AnyCall;
use crate::model::call::any_message::AnyMessage;
use crate::model::call::callback::Callback;
use crate::model::call::invoke::first_stop;
use crate::model::call::method::{Entry, Message};
use crate::model::call::proxy::Plain;
use crate::model::chare::{Chare, Cx, Member};
use crate::model::letter::options::{Options, Stamped};
use crate::model::letter::parcel::{Parcel, Purpose};
use crate::model::letter::registry::entries::EntryId;
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;
use crate::model::place::address::{All, CollectionId, JobId, Key, at};
use crate::model::place::index::{IntoIndex, show_index};
use crate::model::place::rebase::rebased;
use crate::provider::PeId;
use crate::scheduler::{Code, Site};

/// A member's home and index.
type Listed = (PeId, Code);

/// Marks a proxy for some members of a collection, whose methods multicast.
/// [`Proxy::section`](crate::Proxy::section) makes one.
#[doc(alias = "CkMulticastMgr")]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Section {
    job: JobId,
    list: List,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
struct List {
    collection: CollectionId,
    /// In order.
    members: Arc<[Listed]>,
}

rebased!(List, |rebase, List { collection, members }| {
    let home = |index| rebase.home(Key { collection: *collection, index });
    let mut moved = Vec::from_iter(members.iter().map(|&(_, index)| (home(index), index)));
    moved.sort_unstable();
    *members = moved.into();
});

impl Section {
    #[track_caller]
    pub(crate) fn new<C: Chare>(
        all: &All,
        indices: impl IntoIterator<Item: IntoIndex<C::Index>>,
    ) -> Self {
        let mut members = Vec::new();
        for index in indices {
            let member = at::<C>(all, index);
            members.push((member.pe, member.key.index));
        }
        members.sort_unstable();
        if let Some(twice) = members.windows(2).find(|pair| pair[0] == pair[1]) {
            panic!("{}{} is in a section twice", C::NAME, show_index::<C>(twice[0].1));
        }
        Self { job: all.job, list: List { collection: all.id, members: members.into() } }
    }

    /// Whether the members' homes can be known here yet.
    fn is_placed(&self, pe: &Pe) -> bool {
        self.list.members.first().is_none_or(|(home, _)| *home != PeId::UNKNOWN)
            || pe.directory.collection(self.list.collection).is_created()
    }

    /// The root of a new multicast's tree, unless there are no members.
    fn plan(&self, pe: &Pe, entry: EntryId, options: Options) -> Option<Multicast> {
        let (collection, mut members) = (self.list.collection, self.list.members.to_vec());
        if members.first()?.0 == PeId::UNKNOWN {
            for (home, index) in &mut members {
                *home = first_stop(pe, Key { collection, index: *index });
            }
            members.sort_unstable();
        }
        // The tree starts in this process if it can, which saves a transfer.
        let first_here =
            members.partition_point(|(home, _)| *home < pe.scheduler.process().first_pe());
        members.rotate_left(first_here);
        let serial = pe.sections.sent.replace(pe.sections.sent.get() + 1);
        let id = MulticastId { sender: pe.scheduler.id(), serial, entry, members: members.len() };
        Some(Multicast { id, collection, options: Stamped(options), parent: None, members })
    }

    fn send(&self, options: Options, mut message: AnyMessage) {
        Pe::with(|pe| {
            pe.check_job(self.job, message.entry.info.chare);
            let options = message.record(pe, message.entry.manner.adjust(pe, options));
            self.multicast(pe, options, message);
        });
    }

    fn multicast(&self, pe: &Pe, options: Options, message: AnyMessage) {
        if !self.is_placed(pe) {
            let this = self.clone();
            let retry = Pe::task(move |pe| this.multicast(pe, options, message));
            pe.directory.collection(self.list.collection).hold(retry);
        } else if let Some(root) =
            self.plan(pe, pe.program.registry.entries.id_of(message.entry), options)
        {
            pe.outbox.message(pe, move |pe| root.send(pe, message));
        }
    }
}

impl Plain for Section {
    fn call<E: Entry>(&self, options: Options, message: Message<E>) {
        self.send(options, AnyMessage::new(message));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct MulticastId {
    sender: PeId,
    serial: u64,
    /// For reports.
    entry: EntryId,
    members: usize,
}

/// A PE's place in the tree of one multicast.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Duty {
    pe: PeId,
    parent: Option<PeId>,
    /// Its members and its children.
    parts: usize,
}

/// The part of a multicast that one PE answers for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Multicast {
    id: MulticastId,
    collection: CollectionId,
    options: Stamped,
    parent: Option<PeId>,
    /// That PE's own, then the others of its process, then those of other processes.
    members: Vec<Listed>,
}

impl Multicast {
    fn send(self, pe: &Pe, load: AnyMessage) {
        let (to, is_urgent) = (self.members[0].0, self.options.0.priority.is_urgent());
        let parcel = Parcel { purpose: self, load };
        if is_urgent { parcel.send_first(pe, to) } else { parcel.send(pe, to) }
    }

    /// Keeps this PE's own members, and returns its place in the tree and its children's parts.
    fn divide(&mut self, pe: &Pe) -> (Duty, Vec<Self>) {
        let (me, topology) = (pe.scheduler.id(), pe.topology());
        let others = self.members.split_off(self.members.partition_point(|(home, _)| *home == me));
        let (near, far) =
            others.split_at(others.partition_point(|(home, _)| pe.scheduler.is_near(*home)));
        let by_process = far.chunk_by(|a, b| topology.process_of(a.0) == topology.process_of(b.0));
        let by_process: Vec<_> = by_process.collect();
        let subtrees = by_process.chunks(by_process.len().div_ceil(BRANCHING as usize).max(1));
        let neighbours = near.chunk_by(|a, b| a.0 == b.0).map(<[_]>::to_vec);
        let child = |members| Self { parent: Some(me), members, ..*self };
        let children: Vec<_> = subtrees.map(<[_]>::concat).chain(neighbours).map(child).collect();
        (Duty { pe: me, parent: self.parent, parts: self.members.len() + children.len() }, children)
    }
}

impl Purpose<AnyMessage> for Multicast {
    fn fulfil(mut self, pe: &Pe, message: AnyMessage) {
        let (duty, children) = self.divide(pe);
        for child in children {
            child.send(pe, message.clone());
        }
        let messages = std::iter::repeat_n(message, self.members.len());
        for (&(_, index), mut message) in self.members.iter().zip(messages) {
            let key = Key { collection: self.collection, index };
            let place = Some(Place { job: pe.program.job, multicast: self.id, duty, member: key });
            message.join(SectionHandle { place, contributions: 0 });
            AnyCall { key, message }.send_with(pe, duty.pe, self.options.0);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
struct Place {
    job: JobId,
    multicast: MulticastId,
    duty: Duty,
    member: Key,
}

// The multicast's tree is gone, so all its members report to one PE.
rebased!(Place, |rebase, Place { multicast, duty, .. }| {
    *duty =
        Duty { pe: PeId(multicast.sender.0 % rebase.pes), parent: None, parts: multicast.members };
});

/// One member's part in the reductions that follow one multicast. An entry whose first parameter
/// is a `CkSectionInfo` gets one, and passes it to [`Cx::contribute_to`], then or later.
///
/// The n-th contributions through the handles of one multicast make up a reduction.
#[doc(alias = "CkSectionInfo")]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SectionHandle {
    /// Absent only on the way to the member.
    place: Option<Place>,
    contributions: u64,
}

/// What a sender puts where the multicast will put each member's handle.
pub fn no_section() -> SectionHandle {
    SectionHandle { place: None, contributions: 0 }
}

impl<C: Member> Cx<C> {
    /// As [`contribute`](Self::contribute), for a reduction over a section.
    ///
    /// # Panics
    ///
    /// If the handle is another chare's.
    #[track_caller]
    pub fn contribute_to<T: 'static, R: Reducer<T>>(
        &self,
        section: &mut SectionHandle,
        value: T,
        reducer: R,
        callback: Callback<R::Output>,
    ) {
        let place = section.place.as_ref().filter(|place| place.member == self.seat.key);
        let place = place.expect("this section handle was given to another chare");
        let (id, site) = ((place.multicast, section.contributions), self.seat.site());
        section.contributions += 1;
        let totals = Totals::of(Total {
            value: reducer.start::<C::Index>(value, site.index),
            reducer,
            callback,
            site,
        });
        Pe::with(|pe| {
            pe.check_job(place.job, C::NAME);
            let (home, duty) = (place.duty.pe, Some(place.duty));
            let part = SectionPart { id, member: site.index, duty, totals };
            pe.outbox.after_insertions(pe, move |pe| part.report(pe, home));
        });
    }

    /// As [`barrier`](Self::barrier), over a section.
    #[track_caller]
    pub fn barrier_in(&self, section: &mut SectionHandle, callback: Callback<()>) {
        self.contribute_to(section, (), Barrier, callback);
    }
}

type ReductionId = (MulticastId, u64);

fn site(pe: &Pe, (multicast, _): ReductionId, index: Code) -> Site {
    let entry =
        pe.program.registry.entries.get(multicast.entry).expect("a multicast calls an entry");
    Site { method: entry.info, index }
}

#[derive(Default)]
struct Progress {
    /// Known from the first contribution of a member on.
    duty: Option<Duty>,
    members: FxHashSet<Code>,
    /// Any member whose contribution is in the totals.
    witness: Code,
    children: usize,
    totals: Totals,
}

/// The section reductions under way on a PE.
#[derive(Default)]
pub(crate) struct Sections {
    under_way: RefCell<FxHashMap<ReductionId, Progress>>,
    pub(crate) sent: Cell<u64>,
}

impl Sections {
    /// Visits the reductions that wait here, each by its multicast's entry and a contributor.
    pub(crate) fn visit(&self, pe: &Pe, visit: impl FnMut(Site)) {
        self.under_way.borrow().iter().map(|(&id, it)| site(pe, id, it.witness)).for_each(visit);
    }

    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        self.under_way.take()
    }
}

/// A member's contribution, or a subtree's.
#[derive(Serialize, Deserialize)]
pub(crate) struct SectionPart {
    id: ReductionId,
    /// The member, or any in the subtree.
    member: Code,
    /// A member knows its home's.
    duty: Option<Duty>,
    totals: Totals,
}

impl SectionPart {
    fn report(mut self, pe: &Pe, to: PeId) {
        self.totals.pack_for(pe, to);
        self.send(pe, to);
    }
}

impl Letter for SectionPart {
    fn open(self, pe: &Pe) {
        let mut under_way = pe.sections.under_way.borrow_mut();
        let progress = under_way.entry(self.id).or_default();
        progress.witness = self.member;
        match self.duty {
            None => progress.children += 1,
            Some(duty) if progress.members.insert(self.member) => progress.duty = Some(duty),
            Some(_) => {
                let cause = "a member has contributed twice to one reduction of a section, through \
                             a clone of its handle";
                return pe.scheduler.fail_at(site(pe, self.id, self.member), cause);
            }
        }
        progress.totals.merge(pe, self.totals);
        let heard = progress.members.len() + progress.children;
        let Some(duty) = progress.duty.filter(|duty| duty.parts == heard) else { return };
        let totals = std::mem::take(&mut progress.totals);
        under_way.remove(&self.id);
        drop(under_way);
        match duty.parent {
            Some(parent) => {
                Self { id: self.id, member: self.member, duty: None, totals }.report(pe, parent)
            }
            None => totals.finish(pe),
        }
    }

    encoded_by_serde!();
}
