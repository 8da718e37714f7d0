//! Sections: some members of a collection, with multicasts to them and reductions from them.
//!
//! A section is only a list, so it needs no setting up. Each multicast builds a tree over its
//! members' homes as it goes, and [reductions](reduction) climb that same tree.

mod handle;
mod reduction;

use std::sync::Arc;

pub(crate) use handle::{Memberships, TreePosition, drop_out};
pub use handle::{SectionHandle, no_section};
pub(crate) use reduction::{DestroyedMembers, SectionPart, Sections};
use serde::{Deserialize, Serialize};

use super::tree::BRANCHING;
use crate::model::call::any_call::{AnyCall, Role};
use crate::model::call::any_message::AnyMessage;
use crate::model::call::invoke::first_stop;
use crate::model::call::method::{Entry, Message};
use crate::model::call::proxy::Plain;
use crate::model::chare::{Chare, Kind};
use crate::model::letter::Letter;
use crate::model::letter::options::{Options, Stamped};
use crate::model::letter::parcel::{Parcel, Purpose};
use crate::model::letter::registry::entries::EntryId;
use crate::model::pe::Pe;
use crate::model::place::address::{All, CollectionId, JobId, Key, at};
use crate::model::place::index::{IntoIndex, show_index};
use crate::model::place::rebase::rebased;
use crate::provider::PeId;
use crate::scheduler::Code;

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
        self.list.members.first().is_none_or(|(home, _)| *home != crate::provider::UNKNOWN_PE)
            || pe.directory.collection(self.list.collection).is_created()
    }

    /// The root of a new multicast's tree, unless there are no members.
    fn plan(&self, pe: &Pe, entry: EntryId, options: Options) -> Option<Multicast> {
        let (collection, mut members) = (self.list.collection, self.list.members.to_vec());
        if members.first()?.0 == crate::provider::UNKNOWN_PE {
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

/// Names one multicast in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct MulticastId {
    sender: PeId,
    serial: u64,
    /// For reports.
    entry: EntryId,
    members: usize,
}

/// A PE's place in the tree of one multicast.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Duty {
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
            let place = TreePosition { job: pe.program.job, multicast: self.id, duty, member: key };
            let has_handle = message.join(SectionHandle::new(place.clone()));
            // Only an array's element can be destroyed.
            let call = match has_handle && message.entry.kind == Kind::Array {
                true => AnyCall::with_role(key, message, Role::Multicast(place)),
                false => AnyCall::new(key, message),
            };
            call.send_with(pe, duty.pe, self.options.0);
        }
    }
}
