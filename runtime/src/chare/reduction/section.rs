//! [`Sections`]: drives the [protocol](crate::protocol::section) of reductions over a section.

use std::cell::RefCell;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::collection::checksum_of_original;
use super::partial::{Contribution, PartialResult, PartialResults};
use super::reduce::Barrier;
use super::reducer::Reducer;
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::address::rebase::without_obsolete;
use crate::chare::address::target::JobId;
use crate::chare::entry::table::Entries;
use crate::chare::object::collection::MessageCounts;
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::Directory;
use crate::chare::object::section_handle::{Membership, MulticastId, SectionHandle, TreePosition};
use crate::chare::object::traits::{Kind, Member};
use crate::chare::ordering::outbox::Outbox;
use crate::chare::waiting::callback::Callback;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::section::{SectionAction, SectionInput, SectionMessage, SectionReductions};
use crate::scheduler::{PeLocal, Scheduler, Site, part};

/// Names a multicast so that those to one collection are next to each other in order.
pub(super) type MulticastKey = (CollectionId, MulticastId);

type Message = SectionMessage<MulticastKey, ChareId, PartialResult>;

/// A message of the protocol of sections' reductions.
#[derive(Serialize, Deserialize)]
struct SectionUpdate(Message);

/// The destroyed members of sections that one PE remembers, as a checkpoint keeps them.
#[derive(Serialize, Deserialize)]
pub(crate) struct DestroyedMembers {
    #[serde(deserialize_with = "without_obsolete")]
    all: Vec<Membership>,
}

part! {
    /// The part of a PE that takes contributions up the trees of their multicasts.
    pub(crate) struct Sections {
        uses(
            scheduler: Scheduler, messenger: Messenger, directory: Directory, entries: Entries, outbox: Outbox,
            results: PartialResults,
        );
        pub(super) reductions: RefCell<SectionReductions<MulticastKey, ChareId, PartialResult>>,
    }
}

impl Sections {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<SectionUpdate>();
    }

    fn site(&self, multicast: MulticastId, member: ChareId) -> Option<Site> {
        Some(Site { method: self.entries.get(multicast.entry)?.info, index: member.index })
    }

    /// Visits the reductions that wait here: the multicast, the reduction's number, a contributor and the result so far.
    pub(crate) fn visit(&self, mut visit: impl FnMut(MulticastId, u64, Site, &PartialResult)) {
        for (((_, id), number), member, partial) in self.reductions.borrow().pending() {
            self.site(id, member).into_iter().for_each(|site| visit(id, number, site, partial));
        }
    }

    /// Forgets a collection that has no members, and none of whose messages are on their way. If a reduction is left
    /// unfinished here, this returns a member that has contributed, with the entry of the multicast.
    pub(crate) fn forget(&self, collection: CollectionId) -> Option<Site> {
        let multicasts = (collection, MulticastId::MIN)..=(collection, MulticastId::MAX);
        let ((_, multicast), member) = self.reductions.borrow_mut().forget(multicasts)?;
        self.site(multicast, member)
    }

    /// Adds to the counts that tell a collection's destruction whether a message of its sections is on its way.
    fn count(&self, message: &Message, more: MessageCounts) {
        let collection = self.directory.collection(message.multicast().0);
        collection.section_messages.update(|counts| counts + more);
    }

    pub(crate) fn destroyed_members(&self) -> DestroyedMembers {
        let job = JobId::of(&self.scheduler.world);
        let membership = |(((_, multicast), contributions), member, home)| Membership {
            position: TreePosition { job, multicast, home, member },
            contributions,
        };
        DestroyedMembers {
            all: self.reductions.borrow().destroyed_members().map(membership).collect(),
        }
    }

    /// Has destroyed members drop out again, from the trees that a restart has given their multicasts.
    pub(crate) fn restore(&self, destroyed: DestroyedMembers) {
        destroyed.all.into_iter().for_each(|membership| self.drop_out(membership));
    }

    /// Tells a multicast's tree that a destroyed element makes no more contributions.
    pub(crate) fn drop_out(&self, Membership { position, contributions }: Membership) {
        let TreePosition { job, multicast, home, member } = position;
        if job == JobId::of(&self.scheduler.world) {
            let first_missed = ((member.collection, multicast), contributions);
            let gone = SectionMessage::MemberGone(first_missed, member, home);
            self.send_after_insertions(home.pe, gone);
        }
    }

    /// Notes a contribution of a nodegroup's branch on its first PE, whose record has had the multicast.
    fn note_for_branch(&self, position: TreePosition, contributions: u64) {
        let note = Directory::bind(move |directory| {
            let branch = directory.get(position.member);
            branch.inspect(|it| {
                _ = it.record().extras().sections.borrow_mut().note(&position, contributions)
            });
        });
        self.scheduler.run_on(self.scheduler.world.first_local_pe(), note);
    }

    /// A result that follows must not overtake what the member has inserted.
    fn send_after_insertions(&self, to: PeId, message: Message) {
        self.count(&message, MessageCounts::ONE_SENT);
        self.outbox.after_insertions(self, move |this| this.send(to, message));
    }

    fn send(&self, to: PeId, mut message: Message) {
        if let SectionMessage::Contribution { value, .. } = &mut message {
            self.results.prepare(value, to);
        }
        self.messenger.send(to, SectionUpdate(message));
    }
}

impl ActiveMessage for SectionUpdate {
    type Handler = Sections;
    const IS_SYSTEM: bool = true;

    fn handle(self, sections: &Sections) {
        let mut site = None;
        if let SectionMessage::Contribution { reduction: ((_, multicast), _), witness, .. } = self.0
        {
            site = sections.site(multicast, witness);
            if site.is_none() {
                return sections.scheduler.fail("a contribution came for a multicast of no entry");
            }
        }
        sections.count(&self.0, MessageCounts::ONE_RECEIVED);
        let outcome = sections.reductions.borrow_mut().on_message(self.0);
        let fail = |error| _ = site.map(|site| sections.scheduler.fail_at(site, error));
        for action in outcome.map_err(fail).into_iter().flatten() {
            match action {
                SectionAction::Send(to, message) => {
                    sections.count(&message, MessageCounts::ONE_SENT);
                    sections.send(to, message)
                }
                SectionAction::Finish(whole) => sections.results.finish(whole),
            }
        }
    }

    encoded_by_serde!();
}

#[cold]
#[track_caller]
fn refuse_handle(user: ChareId, handle: &SectionHandle) -> ! {
    let owner = handle.position.as_ref().and_then(|&TreePosition { multicast, member, .. }| {
        let name = Sections::with(|it| it.site(multicast, member))?.chare();
        Some(if member == user { format!("an earlier {name}, which was destroyed") } else { name })
    });
    panic!(
        "this section handle was given to another chare{}",
        owner.map_or(String::new(), |it| format!(": {it}"))
    )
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
        let (record, site, number) = (&self.record, self.record.site(), section.contributions);
        let is_own = |position: &&TreePosition| {
            // An element that was not inserted has had no predecessor in this job.
            position.member == record.id
                && (C::KIND == Kind::NodeGroup
                    || record.extras().sections.borrow_mut().note(position, number + 1)
                    || C::KIND == Kind::Group
                    || record.checksum == checksum_of_original(site.index))
        };
        let position = section.position.as_ref().filter(is_own);
        let Some(position @ &TreePosition { job, multicast, home, member }) = position else {
            refuse_handle(record.id, section)
        };
        section.contributions += 1;
        let (mut partial, value) =
            (PartialResult::default(), reducer.start::<C::Index>(value, site.index));
        partial.add(site, || Contribution { value, reducer, callback, site });
        partial.members = 1;
        Sections::with(|sections| {
            job.check(&sections.scheduler.world, C::NAME);
            if C::KIND == Kind::NodeGroup {
                sections.note_for_branch(position.clone(), number + 1);
            }
            let (reduction, from) =
                (((member.collection, multicast), number), SectionInput::Member(member));
            let (witness, node, value) = (member, Some(home), partial);
            let message = SectionMessage::Contribution { reduction, from, witness, node, value };
            sections.send_after_insertions(home.pe, message);
        });
    }

    /// As [`barrier`](Self::barrier), over a section.
    #[track_caller]
    pub fn barrier_in(&self, section: &mut SectionHandle, callback: Callback<()>) {
        self.contribute_to(section, (), Barrier, callback);
    }
}
