//! Where posted buffers and incoming payloads meet.
//!
//! A post entry turns each payload of a message into a match on a [`Tag`]. Posts and matches wait
//! in a [`Table`](table::Table) for each other. When two meet, the PE that has the message moves
//! the data ([`transfer`]), and after the last buffer it queues the regular entry.

mod payload;
mod post;
mod table;
mod tag;
mod transfer;

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use parking_lot::Mutex;
pub use payload::Payload;
pub(crate) use payload::{Carried, Offer};
use post::Choice;
pub use post::Post;
use smallvec::SmallVec;
use table::Table;
pub(crate) use tag::Scope;
pub use tag::{Integer, Tag, TagValue};
pub use transfer::Filled;
pub(crate) use transfer::{MessageId, Transfers};

use crate::buffer::{Sink, Task};
use crate::provider::PeId;
use crate::scheduler::Site;

/// A buffer that waits for a message.
pub(crate) struct Posting {
    pub(crate) sink: Sink,
    pub(crate) truncates: bool,
}

/// Names a post, for cancelling it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PostId(PeId, u64);

/// A payload that waits for a buffer: its place in a PE's [`Transfers`].
#[derive(Clone, Copy)]
pub(crate) struct Waiter {
    pub(crate) pe: PeId,
    message: MessageId,
    buffer: u32,
}

type Tags<K> = Table<K, (PostId, Posting), Waiter>;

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
    Own(RefCell<Option<Box<Tags<u64>>>>),
    Branch(BranchId),
}

impl PrivateTags {
    pub(crate) fn own() -> Self {
        Self::Own(RefCell::default())
    }
}

/// One PE's tags, and the transfers of its messages.
pub(crate) struct Matcher {
    pub(crate) transfers: Transfers,
    pe: PeId,
    pe_tags: RefCell<Tags<u64>>,
    shared: SharedTags,
    posts_made: Cell<u64>,
}

/// The table that a tag is in.
enum Home<'a> {
    Local(std::cell::RefMut<'a, Tags<u64>>),
    Shared(Option<BranchId>),
}

impl Matcher {
    pub(crate) fn new(pe: PeId, shared: SharedTags, transfers: Transfers) -> Self {
        Self { transfers, pe, pe_tags: RefCell::default(), shared, posts_made: Cell::new(0) }
    }

    #[inline]
    fn home<'a>(&'a self, private: &'a PrivateTags, tag: Tag) -> Home<'a> {
        match (tag.scope(), private) {
            (Scope::Chare, PrivateTags::Own(tags)) => {
                Home::Local(std::cell::RefMut::map(tags.borrow_mut(), |tags| {
                    &mut **tags.get_or_insert_default()
                }))
            }
            (Scope::Chare, PrivateTags::Branch(branch)) => Home::Shared(Some(*branch)),
            (Scope::Pe, _) => Home::Local(self.pe_tags.borrow_mut()),
            (Scope::Node, _) => Home::Shared(None),
        }
    }

    /// Posts a buffer. If a payload was waiting, its PE must [fill](Transfers::fill) the buffer.
    pub(crate) fn post(
        &self,
        private: &PrivateTags,
        tag: Tag,
        posting: Posting,
    ) -> (PostId, Option<(Waiter, Posting)>) {
        let id = PostId(self.pe, self.posts_made.replace(self.posts_made.get() + 1));
        let met = match self.home(private, tag) {
            Home::Local(mut tags) => tags.add_post(tag.bits(), (id, posting)),
            Home::Shared(owner) => {
                self.shared.0.lock().add_post((owner, tag.bits()), (id, posting))
            }
        };
        (id, met.map(|((_, posting), waiter)| (waiter, posting)))
    }

    /// Takes a post back, unless it has met a payload.
    pub(crate) fn cancel(&self, private: &PrivateTags, tag: Tag, id: PostId) -> Option<Posting> {
        let wanted = |post: &(PostId, Posting)| post.0 == id;
        let cancelled = match self.home(private, tag) {
            Home::Local(mut tags) => tags.cancel_post(tag.bits(), wanted),
            Home::Shared(owner) => self.shared.0.lock().cancel_post((owner, tag.bits()), wanted),
        };
        cancelled.map(|(_, posting)| posting)
    }

    /// Takes in a message whose post entry has run. Once its buffers are full, the task that
    /// `resume` makes is queued, and must [collect](Transfers::collect) them.
    pub(crate) fn admit(
        &self,
        private: &PrivateTags,
        site: Site,
        post: Post,
        payloads: impl IntoIterator<Item = Payload>,
        resume: impl FnOnce(MessageId) -> Task,
    ) {
        let message = self.transfers.open(site, payloads, resume);
        self.enter_matches(private, message, post);
    }

    fn enter_matches(&self, private: &PrivateTags, message: MessageId, post: Post) {
        let mut meetings = SmallVec::<[_; 2]>::new();
        let mut shared = None;
        for (buffer, choice) in (0..).zip(post.into_choices()) {
            let waiter = Waiter { pe: self.pe, message, buffer };
            let tag = match choice {
                Choice::Match(tag) => tag,
                Choice::Into(posting) => {
                    meetings.push((waiter, posting));
                    continue;
                }
            };
            self.transfers.note_tag(waiter, tag);
            let met = match self.home(private, tag) {
                Home::Local(mut tags) => tags.add_match(tag.bits(), waiter),
                Home::Shared(owner) => {
                    let tags = shared.get_or_insert_with(|| self.shared.0.lock());
                    tags.add_match((owner, tag.bits()), waiter)
                }
            };
            meetings.extend(met.map(|((_, posting), _)| (waiter, posting)));
        }
        // Data moves outside the lock.
        drop(shared);
        for (waiter, posting) in meetings {
            self.transfers.fill(waiter, posting);
        }
    }

    /// Frees the private posts of a chare that is being destroyed. A message that waits on one of
    /// its tags would be lost, so that ends the job.
    pub(crate) fn retire(&self, private: &PrivateTags) {
        if let PrivateTags::Own(tags) = private
            && let Some(tags) = tags.take()
            && let Some(&waiter) = tags.any_match()
        {
            self.transfers.fail(waiter, "has no post, and its chare was destroyed");
        }
    }
}
