//! [`Matcher`]: the tables in which a PE's posts and matches wait for each other.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;

use charmeuse_net::PeId;
use parking_lot::Mutex;

use super::pending::{Match, MessageId, PendingMessages};
use super::post::{Post, PostedBuffer};
use super::recording;
use super::table::MatchTable;
use super::tag::{Scope, Tag};
use crate::scheduler::recorder::Timing;
use crate::scheduler::{PeLocal, Scheduler, Site, part};

/// Names a post, for cancelling it. It is unique in the job, and a post that moves keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct PostId(PeId, u64);

/// A post in a table, with what a stall report says of it.
pub(crate) struct ListedPost {
    pub(crate) id: PostId,
    pub(crate) posted: PostedBuffer,
    pub(crate) tag: Tag,
    pub(crate) site: Site,
}

/// A table of posts and matches, by `K`.
type Tags<K> = MatchTable<K, ListedPost, Match, PostId>;

/// Names a nodegroup, whose branch's private tags all PEs of the process use.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct BranchId(pub(crate) u64);

/// The tags that a process's PEs share: the node's (`None`), and each nodegroup branch's. They have
/// one lock, so that all the matches of a message enter in one step.
#[derive(Clone, Default)]
pub(crate) struct SharedTags(Arc<Mutex<Tags<SharedKey>>>);

type SharedKey = (Option<BranchId>, u64);

/// Where a chare's private tags are.
pub(crate) enum PrivateTags {
    /// The chare has its own table, which is made on first use, as most chares never post.
    Own(OnceCell<Box<RefCell<Tags<u64>>>>),
    Branch(BranchId),
}

impl PrivateTags {
    pub(crate) fn own() -> Self {
        Self::Own(OnceCell::new())
    }

    /// The chare's own table, if it has made one.
    fn table(&self) -> Option<&RefCell<Tags<u64>>> {
        if let Self::Own(tags) = self { tags.get().map(Box::as_ref) } else { None }
    }

    /// The messages and buffers that wait here, those of each tag in order.
    pub(crate) fn matches(&self) -> Vec<(MessageId, u32)> {
        let list = |tags: &Tags<_>| tags.matches().map(|it| (it.message, it.buffer)).collect();
        self.table().map(|tags| list(&tags.borrow())).unwrap_or_default()
    }

    pub(crate) fn clear(&self) {
        drop(self.table().map(RefCell::take));
    }

    /// Visits the posts that wait here. A branch's are among the process's.
    pub(crate) fn visit_posts(&self, mut visit: impl FnMut(&ListedPost)) {
        self.table().inspect(|tags| tags.borrow().posts().for_each(|(_, post)| visit(post)));
    }
}

part! {
    /// The part of a PE that pairs posts with payloads, by their tags.
    pub(crate) struct Matcher {
        uses(scheduler: Scheduler, pending: PendingMessages) given(shared: SharedTags);
        pe: PeId = scheduler.me(),
        pe_tags: RefCell<Tags<u64>>,
        pub(crate) posts_made: Cell<u64>,
    }
}

/// The table that a tag is in.
enum TableOf<'a> {
    Local(std::cell::RefMut<'a, Tags<u64>>),
    Shared(Option<BranchId>),
}

impl Matcher {
    #[inline]
    fn table_of<'a>(&'a self, private: &'a PrivateTags, tag: Tag) -> TableOf<'a> {
        match (tag.scope(), private) {
            (Scope::Chare, PrivateTags::Own(tags)) => {
                TableOf::Local(tags.get_or_init(Box::default).borrow_mut())
            }
            (Scope::Chare, PrivateTags::Branch(branch)) => TableOf::Shared(Some(*branch)),
            (Scope::Pe, _) => TableOf::Local(self.pe_tags.borrow_mut()),
            (Scope::Node, _) => TableOf::Shared(None),
        }
    }

    /// Posts a buffer. If a payload was waiting, the PE that has it starts the transfer.
    pub(crate) fn post(
        &self,
        private: &PrivateTags,
        site: Site,
        tag: Tag,
        buffer: PostedBuffer,
    ) -> PostId {
        let id = self.new_post_id();
        match self.post_as(id, private, site, tag, buffer) {
            Some((waiter, buffer)) if waiter.pe == self.pe => self.pending.meet(waiter, buffer),
            Some((waiter, buffer)) => {
                let meet = PendingMessages::bind(move |it| it.meet(waiter, buffer));
                self.scheduler.run_on(waiter.pe, meet);
            }
            None => {}
        }
        id
    }

    #[inline(always)]
    pub(crate) fn new_post_id(&self) -> PostId {
        PostId(self.pe, self.posts_made.replace(self.posts_made.get() + 1))
    }

    /// Enters a post under an id that it has already, and returns the match that it meets with its buffer.
    #[inline(always)]
    pub(crate) fn post_as(
        &self,
        id: PostId,
        private: &PrivateTags,
        site: Site,
        tag: Tag,
        posted: PostedBuffer,
    ) -> Option<(Match, PostedBuffer)> {
        if let Some(recorder) = self.scheduler.recorder() {
            recording::post(recorder, site, tag, &posted.sink);
        }
        let listed = ListedPost { id, posted, tag, site };
        let met = match self.table_of(private, tag) {
            TableOf::Local(mut tags) => tags.add_post(tag.bits(), listed),
            TableOf::Shared(owner) => self.shared.0.lock().add_post((owner, tag.bits()), listed),
        };
        met.map(|(listed, waiter)| (waiter, listed.posted))
    }

    /// Takes a post back, unless it has met a payload.
    pub(crate) fn cancel(
        &self,
        private: &PrivateTags,
        tag: Tag,
        id: PostId,
    ) -> Option<PostedBuffer> {
        let id_of = |listed: &ListedPost| listed.id;
        let cancelled = match self.table_of(private, tag) {
            TableOf::Local(mut tags) => tags.cancel_post(tag.bits(), id, id_of),
            TableOf::Shared(owner) => {
                self.shared.0.lock().cancel_post((owner, tag.bits()), id, id_of)
            }
        };
        cancelled.map(|listed| listed.posted)
    }

    /// Visits the posts that this PE has made on its own tags and on the process's.
    pub(crate) fn visit_posts(&self, mut visit: impl FnMut(&ListedPost)) {
        self.pe_tags.borrow().posts().for_each(|(_, post)| visit(post));
        let shared = self.shared.0.lock();
        shared.posts().filter(|(_, post)| post.id.0 == self.pe).for_each(|(_, post)| visit(post));
    }

    /// Enters the matches of a message whose post entry has run, and fills what buffers it can.
    /// Unless that leaves it [full](Post::is_full), it must [wait](PendingMessages::insert).
    pub(crate) fn admit(&self, private: &PrivateTags, post: &mut Post) {
        // The fast path: one buffer, on a tag of the chare or of the PE, needs no loop and no lock.
        if let [slot] = &mut *post.slots
            && let Some(tag) = slot.tag
            && self.scheduler.recorder().is_none()
            && let TableOf::Local(mut tags) = self.table_of(private, tag)
        {
            let waiter = Match { pe: self.pe, message: self.pending.next_id(), buffer: 0 };
            if let Some((listed, _)) = tags.add_match(tag.bits(), waiter) {
                drop(tags);
                self.pending.fill(&post.site, slot, listed.posted, waiter);
            }
        } else {
            self.admit_any(private, post);
        }
    }

    #[inline(never)]
    fn admit_any(&self, private: &PrivateTags, post: &mut Post) {
        if let Some(index) = post.first_undecided() {
            let advice = format!(
                "is unmatched after the post entry; call `post.match_buffer({index}, tag)` or \
                 `post.receive_into({index}, buffer)` there"
            );
            return self.pending.fail(&post.site, index, None, advice);
        }
        let message = self.pending.next_id();
        let waiter = |buffer| Match { pe: self.pe, message, buffer };
        let mut shared = None;
        for (buffer, slot) in (0..).zip(&mut post.slots) {
            let Some(tag) = slot.tag else { continue };
            let met = match self.table_of(private, tag) {
                TableOf::Local(mut tags) => tags.add_match(tag.bits(), waiter(buffer)),
                TableOf::Shared(owner) => {
                    let tags = shared.get_or_insert_with(|| self.shared.0.lock());
                    tags.add_match((owner, tag.bits()), waiter(buffer))
                }
            };
            slot.buffer = met.map(|(listed, _)| listed.posted);
        }
        // Data moves outside the lock.
        drop(shared);
        for (buffer, slot) in (0..).zip(&mut post.slots) {
            if let Some((recorder, tag)) = self.scheduler.recorder().zip(slot.tag) {
                recording::matched(recorder, post.site, tag, slot.payload.as_ref());
                slot.buffer.iter().for_each(|_| recorder.count_post(Timing::Early));
            }
            if let Some(posted) = slot.buffer.take() {
                self.pending.fill(&post.site, slot, posted, waiter(buffer));
            }
        }
    }

    /// Enters a private match of a message that has come with its chare. False if it has none such.
    pub(crate) fn match_again(
        &self,
        private: &PrivateTags,
        message: MessageId,
        buffer: u32,
    ) -> bool {
        let tag = self.pending.with_slots(message, |slots| slots.get(buffer as usize)?.tag);
        let waiter = Match { pe: self.pe, message, buffer };
        tag.is_some_and(|tag| match self.table_of(private, tag) {
            TableOf::Local(mut tags) => tags.add_match(tag.bits(), waiter).is_none(),
            TableOf::Shared(_) => false,
        })
    }

    /// Frees the posts on the private tags of a nodegroup's branch that is being destroyed.
    pub(crate) fn retire_branch(&self, private: &PrivateTags) {
        let &PrivateTags::Branch(branch) = private else { return };
        let shared = self.shared.0.lock();
        let own = shared.posts().filter(|(key, _)| key.0 == Some(branch));
        let posts = Vec::from_iter(own.map(|(_, post)| (post.tag, post.id)));
        drop(shared);
        posts.into_iter().for_each(|(tag, id)| drop(self.cancel(private, tag, id)));
    }

    /// Frees the private posts of a chare that is being destroyed. A message that waits on one of
    /// its tags would be lost, so that ends the job.
    pub(crate) fn retire(&self, private: &PrivateTags) {
        if let Some(waiter) = private.table().and_then(|it| it.take().matches().next().copied()) {
            self.pending.fail_waiting(waiter, "has no post, and its chare was destroyed");
        }
    }
}
