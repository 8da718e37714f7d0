//! Where posted buffers and incoming payloads meet.
//!
//! A post entry turns each payload of a message into a match on a [`Tag`]. Posts and matches wait
//! in a [`Table`] for each other. When two meet, the PE that has the message moves
//! the data ([`transfer`]), and after the last buffer it queues the regular entry.

pub(crate) mod envelope;
mod ferry;
mod fetches;
pub(crate) mod numbered;
mod payload;
mod post;
mod queues;
mod recording;
mod table;
mod tag;
mod transfer;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use ferry::{AfterPull, Remote};
use parking_lot::Mutex;
pub use payload::Payload;
pub(crate) use payload::{Carried, Offer, Way};
pub(crate) use post::Slot;
pub use post::{Filled, Post};
pub(crate) use table::Table;
use tag::Scope;
pub(crate) use tag::in_64_bits;
pub use tag::{Integer, Tag, TagValue};
pub(crate) use transfer::{MessageId, Transfers};

use crate::buffer::{OverflowPolicy, Sink};
use crate::provider::PeId;
use crate::scheduler::Site;
use crate::scheduler::recorder::Timing;

/// A buffer that waits for a message.
pub(crate) struct Posting {
    pub(crate) sink: Sink,
    pub(crate) excess: OverflowPolicy,
}

/// Names a post, for cancelling it. It is unique in the job, and a post that moves keeps it.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct PostId(PeId, u64);

/// A payload that waits for a buffer: its place in a PE's [`Transfers`].
#[derive(Clone, Copy)]
pub(crate) struct Waiter {
    pub(crate) pe: PeId,
    message: MessageId,
    buffer: u32,
}

impl Waiter {
    #[inline]
    fn index(self) -> usize {
        self.buffer as usize
    }
}

/// A post in a table, with what a stall report says of it.
pub(crate) struct Listing {
    pub(crate) id: PostId,
    pub(crate) posting: Posting,
    pub(crate) tag: Tag,
    pub(crate) site: Site,
}

type Tags<K> = Table<K, Listing, Waiter>;

/// A nodegroup, whose branch's private tags all PEs of the process use.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct BranchId(pub(crate) u64);

/// The tags that a process's PEs share: the node's (`None`), and each nodegroup branch's. They have
/// one lock, so that all the matches of a message enter in one step.
#[derive(Clone, Default)]
pub(crate) struct SharedTags(Arc<Mutex<Tags<SharedKey>>>);

type SharedKey = (Option<BranchId>, u64);

/// Where a chare's private tags are.
pub(crate) enum PrivateTags {
    /// Boxed on first use, as most chares never post.
    Own(OnceCell<Box<RefCell<Tags<u64>>>>),
    Branch(BranchId),
}

impl PrivateTags {
    pub(crate) fn own() -> Self {
        Self::Own(OnceCell::new())
    }

    /// The messages and buffers that wait here, those of each tag in order.
    pub(crate) fn matches(&self) -> Vec<(MessageId, u32)> {
        let tags = if let Self::Own(tags) = self { tags.get() } else { None };
        let list =
            |tags: &Tags<u64>| tags.matches().map(|(_, it)| (it.message, it.buffer)).collect();
        tags.map(|tags| list(&tags.borrow())).unwrap_or_default()
    }

    pub(crate) fn clear(&self) {
        if let Self::Own(tags) = self {
            drop(tags.get().map(|tags| tags.take()));
        }
    }

    /// Visits the posts that wait here. A branch's are among the process's.
    pub(crate) fn visit_posts(&self, visit: impl FnMut(&Listing)) {
        if let Self::Own(tags) = self
            && let Some(tags) = tags.get()
        {
            tags.borrow().posts().for_each(visit);
        }
    }
}

/// One PE's tags, and the transfers of its messages.
pub(crate) struct Matcher {
    pub(crate) transfers: Rc<Transfers>,
    pe: PeId,
    pe_tags: RefCell<Tags<u64>>,
    shared: SharedTags,
    pub(crate) posts_made: Cell<u64>,
}

/// The table that a tag is in.
enum Home<'a> {
    Local(std::cell::RefMut<'a, Tags<u64>>),
    Shared(Option<BranchId>),
}

impl Matcher {
    pub(crate) fn new(pe: PeId, shared: SharedTags, transfers: Rc<Transfers>) -> Self {
        Self { transfers, pe, pe_tags: RefCell::default(), shared, posts_made: Cell::new(0) }
    }

    #[inline]
    fn home<'a>(&'a self, private: &'a PrivateTags, tag: Tag) -> Home<'a> {
        match (tag.scope(), private) {
            (Scope::Chare, PrivateTags::Own(tags)) => {
                Home::Local(tags.get_or_init(Box::default).borrow_mut())
            }
            (Scope::Chare, PrivateTags::Branch(branch)) => Home::Shared(Some(*branch)),
            (Scope::Pe, _) => Home::Local(self.pe_tags.borrow_mut()),
            (Scope::Node, _) => Home::Shared(None),
        }
    }

    /// Posts a buffer. If a payload was waiting, its PE must let the two [meet](Transfers::meet).
    #[inline]
    pub(crate) fn post(
        &self,
        private: &PrivateTags,
        site: Site,
        tag: Tag,
        posting: Posting,
    ) -> (PostId, Option<(Waiter, Posting)>) {
        let id = self.new_post_id();
        (id, self.post_as(id, private, site, tag, posting))
    }

    #[inline(always)]
    pub(crate) fn new_post_id(&self) -> PostId {
        PostId(self.pe, self.posts_made.replace(self.posts_made.get() + 1))
    }

    /// As [`post`](Self::post), under an id that the post has already.
    #[inline(always)]
    pub(crate) fn post_as(
        &self,
        id: PostId,
        private: &PrivateTags,
        site: Site,
        tag: Tag,
        posting: Posting,
    ) -> Option<(Waiter, Posting)> {
        if let Some(recorder) = self.transfers.scheduler.recorder() {
            recording::post(recorder, site, tag, &posting.sink);
        }
        let listing = Listing { id, posting, tag, site };
        let met = match self.home(private, tag) {
            Home::Local(mut tags) => tags.add_post(tag.bits(), listing),
            Home::Shared(owner) => self.shared.0.lock().add_post((owner, tag.bits()), listing),
        };
        met.map(|(listing, waiter)| (waiter, listing.posting))
    }

    /// Takes a post back, unless it has met a payload.
    pub(crate) fn cancel(&self, private: &PrivateTags, tag: Tag, id: PostId) -> Option<Posting> {
        let wanted = |listing: &Listing| listing.id == id;
        let cancelled = match self.home(private, tag) {
            Home::Local(mut tags) => tags.cancel_post(tag.bits(), wanted),
            Home::Shared(owner) => self.shared.0.lock().cancel_post((owner, tag.bits()), wanted),
        };
        cancelled.map(|listing| listing.posting)
    }

    /// Visits the posts that this PE has made on its own tags and on the process's.
    pub(crate) fn visit_posts(&self, mut visit: impl FnMut(&Listing)) {
        self.pe_tags.borrow().posts().for_each(&mut visit);
        self.shared.0.lock().posts().filter(|listing| listing.id.0 == self.pe).for_each(visit);
    }

    /// Enters the matches of a message whose post entry has run, and fills what buffers it can.
    /// Unless that leaves it [full](Post::is_full), it must [wait](Transfers::wait).
    pub(crate) fn admit(&self, private: &PrivateTags, post: &mut Post) {
        // The usual message, which needs no loops and no lock.
        if let [slot] = &mut *post.slots
            && let Some(tag) = slot.tag
            && self.transfers.scheduler.recorder().is_none()
            && let Home::Local(mut tags) = self.home(private, tag)
        {
            let waiter = Waiter { pe: self.pe, message: self.transfers.next_id(), buffer: 0 };
            if let Some((listing, _)) = tags.add_match(tag.bits(), waiter) {
                drop(tags);
                self.transfers.fill(&post.site, slot, listing.posting, waiter);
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
            return self.transfers.fail(&post.site, index, None, advice);
        }
        let message = self.transfers.next_id();
        let waiter = |buffer| Waiter { pe: self.pe, message, buffer };
        let mut shared = None;
        for (buffer, slot) in (0..).zip(&mut post.slots) {
            let Some(tag) = slot.tag else { continue };
            let met = match self.home(private, tag) {
                Home::Local(mut tags) => tags.add_match(tag.bits(), waiter(buffer)),
                Home::Shared(owner) => {
                    let tags = shared.get_or_insert_with(|| self.shared.0.lock());
                    tags.add_match((owner, tag.bits()), waiter(buffer))
                }
            };
            slot.buffer = met.map(|(listing, _)| listing.posting);
        }
        // Data moves outside the lock.
        drop(shared);
        for (buffer, slot) in (0..).zip(&mut post.slots) {
            if let Some((recorder, tag)) = self.transfers.scheduler.recorder().zip(slot.tag) {
                recording::matched(recorder, post.site, tag, slot.payload.as_ref());
                slot.buffer.iter().for_each(|_| recorder.count_post(Timing::Early));
            }
            if let Some(posting) = slot.buffer.take() {
                self.transfers.fill(&post.site, slot, posting, waiter(buffer));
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
        let tag = self.transfers.with_slots(message, |slots| slots.get(buffer as usize)?.tag);
        let waiter = Waiter { pe: self.pe, message, buffer };
        tag.is_some_and(|tag| match self.home(private, tag) {
            Home::Local(mut tags) => tags.add_match(tag.bits(), waiter).is_none(),
            Home::Shared(_) => false,
        })
    }

    /// Frees the private posts of a chare that is being destroyed. A message that waits on one of
    /// its tags would be lost, so that ends the job.
    pub(crate) fn retire(&self, private: &PrivateTags) {
        if let PrivateTags::Own(tags) = private
            && let Some(tags) = tags.get()
            && let Some((_, &waiter)) = tags.take().matches().next()
        {
            self.transfers.fail_waiting(waiter, "has no post, and its chare was destroyed");
        }
    }
}
