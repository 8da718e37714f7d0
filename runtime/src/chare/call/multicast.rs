//! Sections: some members of a collection, and the multicasts to them.
//!
//! A section is only a list, so it needs no setting up. Each multicast builds a tree over its members' homes
//! as it goes, and the section's [reductions](crate::protocol::section) climb that same tree.

use std::cell::Cell;
use std::sync::Arc;

use charmeuse_net::PeId;
use serde::{Deserialize, Deserializer, Serialize};

use super::receive::{AnyCall, CollectivePart};
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::address::rebase::Rebase;
use crate::chare::address::target::JobId;
use crate::chare::entry::any_message::AnyMessage;
use crate::chare::entry::table::Entries;
use crate::chare::object::directory::Directory;
use crate::chare::object::section_handle::{MulticastId, SectionHandle, TreePosition};
use crate::chare::ordering::outbox::Outbox;
use crate::integer::next_serial;
use crate::matching::{Header, WithBody};
use crate::message::{Handlers, Messenger, Options, Stamped};
use crate::protocol::section::MulticastNode;
use crate::scheduler::{PackedIndex, PeLocal, Scheduler, part};
use crate::world::World;
use crate::world::tree::subtrees;

/// Marks a proxy for some members of an array, group or nodegroup, whose methods multicast.
/// [`Proxy::section`](crate::Proxy::section) makes one.
///
/// A section is just a list of members in its proxy. It needs no setting up, can be cloned and
/// sent, and is freed when the proxy is dropped. A member can be in any number of sections. A
/// multicast [travels as a broadcast does](crate::All), and if it names a destroyed element it
/// [waits for a new one](crate::ArrayOptions#messages-for-missing-elements).
///
/// For a reduction over a section, see [`SectionHandle`].
///
/// # Example
///
/// ```
/// use charmeuse::{Job, prelude::*};
///
/// struct Lamp(bool);
///
/// #[chare(array)]
/// impl Lamp {
/// #     #[entry]
/// #     fn new(_cx: &Cx<Self>) -> Self { Lamp(false) }
///     #[entry]
///     fn switch_on(&mut self, _cx: &Cx<Self>) {
///         self.0 = true;
///     }
///
///     #[entry]
///     fn show(&self, cx: &Cx<Self>, to: Callback<Vec<bool>>) {
///         cx.contribute(self.0, reduce::Set, to);
///     }
/// }
///
/// let lit = Job::new().pes(2).call::<Lamp, _>(async |cx| {
///     let lamps = LampProxy::create(4);
///     lamps.section([0, 3]).switch_on();
///     cx.quiescence().await;
///     Callback::ask(|lit| lamps.show(lit)).await
/// });
/// assert_eq!(lit.unwrap(), [true, false, false, true]);
/// ```
///
/// # Callbacks
///
/// `section.callbacks()` makes callbacks whose value is multicast. As the target of a reduction
/// over the section, such a callback gives every member the result.
///
/// A [`Callback`](crate::Callback) is `Copy` and has no room for the list. So the PE that has made
/// it keeps the list until the collection is destroyed. That costs 16 bytes a member, once for each
/// distinct section.
#[doc(alias = "CkMulticastMgr")]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Section {
    pub(crate) job: JobId,
    pub(crate) collection: CollectionId,
    /// The members' indices, sorted.
    pub(crate) members: Arc<[PackedIndex]>,
}

impl<'de> Deserialize<'de> for Section {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Section {
            job: JobId,
            collection: CollectionId,
            members: Arc<[PackedIndex]>,
        }
        if Rebase::is_reading_version_1() {
            let (job, collection, with_homes): (_, _, Vec<(PeId, _)>) =
                Deserialize::deserialize(deserializer)?;
            let members = with_homes.into_iter().map(|(_, index)| index).collect();
            return Ok(Self::new(job, collection, members));
        }
        let Section { job, collection, members } = Section::deserialize(deserializer)?;
        Ok(Self { job, collection, members })
    }
}

impl Section {
    pub(super) fn new(job: JobId, collection: CollectionId, mut members: Vec<PackedIndex>) -> Self {
        members.sort_unstable();
        Self { job, collection, members: members.into() }
    }

    /// An index that is in the section twice.
    pub(super) fn repeated(&self) -> Option<PackedIndex> {
        self.members.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0])
    }
}

part! {
    /// The part of a PE that sends multicasts, and passes them down their trees.
    pub(crate) struct Multicasts {
        uses(scheduler: Scheduler, messenger: Messenger, directory: Directory, entries: Entries, outbox: Outbox);
        /// How many multicasts this PE has sent. A restart goes on from that.
        pub(crate) sent: Cell<u64>,
    }
}

impl Multicasts {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<WithBody<Multicast, AnyMessage>>();
    }

    /// Calls an entry of every member of a section.
    pub(super) fn send(&self, section: &Section, options: Options, mut message: AnyMessage) {
        section.job.check(&self.scheduler.world, message.entry.info.chare);
        self.start(section, message.options_for_send(&self.scheduler, options), message);
    }

    pub(super) fn start(&self, section: &Section, options: Options, message: AnyMessage) {
        let collection = section.collection;
        if !message.entry.may_be_called(&self.directory, &self.directory.collection(collection)) {
            return;
        }
        let with_home = |&index| Some((self.directory.first_stop(collection, index)?, index));
        let Some(mut members) = section.members.iter().map(with_home).collect::<Option<Vec<_>>>()
        else {
            let section = section.clone();
            let retry = Self::task(move |this| this.start(&section, options, message));
            return self.directory.when_created(collection, retry);
        };
        if members.is_empty() {
            return;
        }
        members.sort_unstable();
        // The tree starts in this process if it can, which saves a transfer.
        let first_here =
            members.partition_point(|(home, _)| *home < self.scheduler.world.first_local_pe());
        members.rotate_left(first_here);
        let (serial, entry) = (next_serial(&self.sent), self.entries.id_of(message.entry));
        let id = MulticastId { sender: self.scheduler.me(), serial, entry, members: members.len() };
        let root = Multicast { id, collection, options: Stamped(options), parent: None, members };
        self.outbox.message(&*self.messenger, move |messenger| root.send(messenger, message));
    }
}

/// The part of a multicast that one PE answers for.
#[derive(Clone, Serialize, Deserialize)]
struct Multicast {
    id: MulticastId,
    collection: CollectionId,
    options: Stamped,
    parent: Option<PeId>,
    /// The members with their homes: that PE's own, then the others of its process, then those of other processes.
    members: Vec<(PeId, PackedIndex)>,
}

impl Multicast {
    fn send(self, messenger: &Messenger, message: AnyMessage) {
        let (to, priority) = (self.members[0].0, self.options.0.priority);
        let message = WithBody(self, message);
        if !priority.is_urgent() {
            messenger.send(to, message);
        } else if messenger.scheduler().world.is_local(to) {
            messenger.send_urgent(to, message);
        } else {
            messenger.transmit(to, &message, Some(&Options { priority, ..Options::default() }));
        }
    }

    /// Keeps this PE's own members, and returns the parts of its children.
    fn divide(&mut self, world: &World) -> Vec<Self> {
        let others =
            self.members.split_off(self.members.partition_point(|(home, _)| *home == world.me()));
        let (local, remote) =
            others.split_at(others.partition_point(|(home, _)| world.is_local(*home)));
        let by_process = remote.chunk_by(|a, b| world.process_of(a.0) == world.process_of(b.0));
        let processes = Vec::from_iter([local].into_iter().chain(by_process));
        let remote = subtrees(0..processes.len() as u32)
            .map(|it| processes[it.start as usize..it.end as usize].concat());
        let local = local.chunk_by(|a, b| a.0 == b.0).map(<[_]>::to_vec);
        let parent = Some(world.me());
        remote.chain(local).map(|members| Self { parent, members, ..*self }).collect()
    }
}

impl Header<AnyMessage> for Multicast {
    type Handler = Multicasts;
    const IS_RELAY: bool = true;

    fn handle(mut self, Multicasts { scheduler, messenger, .. }: &Multicasts, message: AnyMessage) {
        let children = self.divide(&scheduler.world);
        let inputs = self.members.len() + children.len();
        let home = MulticastNode { pe: scheduler.me(), parent: self.parent, inputs };
        children.into_iter().for_each(|child| child.send(messenger, message.clone()));
        for (&(_, index), mut message) in
            self.members.iter().zip(std::iter::repeat_n(message, self.members.len()))
        {
            let member = ChareId { collection: self.collection, index };
            let position =
                TreePosition { job: JobId::of(&scheduler.world), multicast: self.id, home, member };
            let has_handle = message
                .set_handle(SectionHandle { position: Some(position.clone()), contributions: 0 });
            let collective = has_handle.then_some(CollectivePart::Multicast(position));
            messenger.send_with(home.pe, AnyCall::new(member, message, collective), self.options.0);
        }
    }
}
