//! The moving of data into posted buffers, and the messages on a PE that wait for that.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;

use slab::Slab;

use super::fetches::{Fetch, Fetches, Room};
use super::{Carried, Offer, Post, Posting, Tag, Waiter};
use crate::buffer::{ElementType, Excess, Sink, Source, Task};
use crate::provider::OfferId;
use crate::scheduler::{Scheduler, Site};

/// A waiting message's place on its PE.
#[derive(Clone, Copy)]
pub(crate) struct MessageId(u32);

struct Waiting {
    post: Post,
    /// Queued when the last buffer is full.
    resume: Option<Task>,
}

pub(crate) struct Transfers {
    scheduler: Rc<Scheduler>,
    waiting: RefCell<Slab<Waiting>>,
    fetches: RefCell<Fetches>,
}

impl Transfers {
    pub(crate) fn new(scheduler: Rc<Scheduler>) -> Self {
        Self { scheduler, waiting: RefCell::default(), fetches: RefCell::default() }
    }

    /// The place of the next message to [`wait`](Self::wait).
    #[inline]
    pub(super) fn next_id(&self) -> MessageId {
        MessageId(
            self.waiting.borrow().vacant_key().try_into().expect("under 2^32 waiting messages"),
        )
    }

    /// Keeps the message that was admitted last. Once it is full, the task that `resume` makes is
    /// queued, and must [`collect`](Self::collect) it.
    pub(crate) fn wait(&self, post: Post, resume: impl FnOnce(MessageId) -> Task) {
        let resume = Some(resume(self.next_id()));
        self.waiting.borrow_mut().insert(Waiting { post, resume });
    }

    pub(crate) fn collect(&self, message: MessageId) -> Post {
        self.waiting.borrow_mut().remove(message.0 as usize).post
    }

    /// Changes a waiting message, and resumes it if that fills it.
    fn update(&self, waiter: Waiter, change: impl FnOnce(&mut Post)) {
        let Waiting { post, resume } = &mut self.waiting.borrow_mut()[waiter.message.0 as usize];
        change(post);
        if let Some(resume) = resume.take_if(|_| post.is_full()) {
            self.scheduler.enqueue(resume);
        }
    }

    /// Gives a waiting message the post that one of its payloads has met.
    pub(crate) fn meet(&self, waiter: Waiter, posting: Posting) {
        self.update(waiter, |post| {
            post.slots[waiter.index()].buffer = Some(posting);
            self.fill(post, waiter);
        });
    }

    /// Moves a payload into its buffer, or starts to, if it has one.
    #[inline(always)]
    pub(super) fn fill(&self, post: &mut Post, waiter: Waiter) {
        let (element, slot) =
            (post.declared(waiter.index()).element, &mut post.slots[waiter.index()]);
        let (Some(payload), Some(Posting { sink, excess })) = (&mut slot.payload, &mut slot.buffer)
        else {
            return;
        };
        if sink.element() != element
            || (payload.byte_len() > sink.byte_capacity() && *excess == Excess::Refuse)
        {
            let misfit = misfit(element, payload.byte_len(), sink);
            return self.fail(post, waiter.index(), misfit);
        }
        match &payload.0 {
            Carried::Tiny(tiny) => sink.fill_with(tiny.bytes()),
            Carried::Here(source) => sink.fill(source),
            Carried::Offered(_) => {
                let (offer, posting) =
                    payload.take_offer().zip(slot.buffer.take()).expect("seen above");
                self.fill_remotely(waiter, offer, posting.sink);
            }
        }
        slot.payload = None;
    }

    fn fill_remotely(&self, waiter: Waiter, offer: Offer, sink: Sink) {
        self.fetch_into(offer, sink, move |this, sink| {
            this.update(waiter, |post| post.slots[waiter.index()].buffer = Some(sink.into()));
        });
    }

    /// Fills `sink` with as much of an offer as fits.
    pub(crate) fn fetch_into(
        &self,
        mut offer: Offer,
        mut sink: Sink,
        then: impl FnOnce(&Self, Sink) + 'static,
    ) {
        if offer.bytes > sink.byte_capacity() {
            // The network moves all of an offer or nothing.
            return self.stage(offer, ElementType::of::<u8>(), move |this, source| {
                sink.fill(&source);
                then(this, sink);
            });
        }
        let receipt = offer.receipt.take();
        self.fetch(&offer, Room::Posted(sink), move |this, sink| {
            receipt.into_iter().for_each(|receipt| this.scheduler.enqueue(receipt));
            then(this, sink);
        });
    }

    /// Brings an offer into the runtime's own memory. The sender's receipt waits until that copy
    /// has served its purpose and is dropped.
    pub(crate) fn stage(
        &self,
        mut offer: Offer,
        element: &'static ElementType,
        then: impl FnOnce(&Self, Source) + 'static,
    ) {
        let receipt = offer.receipt.take();
        self.fetch(&offer, Room::Staging(element), move |this, sink| {
            then(this, this.with_receipt(sink.into(), receipt));
        });
    }

    /// Has this PE run `receipt` once `source` and its clones are gone.
    pub(crate) fn with_receipt(&self, source: Source, receipt: Option<Task>) -> Source {
        let Some(receipt) = receipt else { return source };
        let mailbox = self.scheduler.mailbox().clone();
        source.watched(move |_| _ = mailbox.submit(receipt))
    }

    fn fetch(&self, offer: &Offer, room: Room, then: impl FnOnce(&Self, Sink) + 'static) {
        let fetch = Fetch { offer: offer.id, bytes: offer.bytes, room, then: Box::new(then) };
        // To quiescence this is a message, which arrives when the sender lets go of its source.
        self.scheduler.count_sent();
        self.scheduler.with_network(|network| self.fetches.borrow_mut().add(fetch, network));
    }

    pub(crate) fn on_fetched(&self, offer: OfferId, sink: Sink) {
        let complete = |network: &mut _| self.fetches.borrow_mut().complete(offer, &sink, network);
        if let Some(then) = self.scheduler.with_network(complete) {
            then(self, sink);
        }
    }

    pub(crate) fn is_fetching(&self) -> bool {
        !self.fetches.borrow().is_empty()
    }

    pub(crate) fn any_waiting(&self) -> bool {
        !self.waiting.borrow().is_empty()
    }

    /// Visits each parameter that has not met a post, with its name and tag.
    pub(crate) fn visit_matches(&self, mut visit: impl FnMut(Site, &'static str, Tag)) {
        for (_, Waiting { post, .. }) in &*self.waiting.borrow() {
            for (slot, declared) in post.slots.iter().zip(post.site.method.posts) {
                if let (Some(_), Some(tag)) = (&slot.payload, slot.tag) {
                    visit(post.site, declared.name, tag);
                }
            }
        }
    }

    /// The messages that will never be full, for dropping.
    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        (self.waiting.take(), self.fetches.take())
    }

    /// Ends the job, saying what is wrong with parameter `index`.
    #[cold]
    pub(super) fn fail(&self, post: &Post, index: usize, predicate: impl Display) {
        let name = post.declared(index).name;
        let tag = post.slots[index].tag.map(|tag| format!(" ({tag})")).unwrap_or_default();
        self.scheduler.fail_at(post.site, format!("`{name}`{tag} {predicate}"));
    }

    /// As [`fail`](Self::fail), for a waiting message.
    pub(super) fn fail_waiting(&self, waiter: Waiter, predicate: impl Display) {
        self.update(waiter, |post| self.fail(post, waiter.index(), predicate));
    }
}

/// Why `bytes` bytes of `element`s cannot go into `sink`.
#[cold]
fn misfit(element: &ElementType, bytes: usize, sink: &Sink) -> String {
    if sink.element() != element {
        return format!(
            "holds {}, but a buffer of {} was posted",
            element.name(),
            sink.element().name()
        );
    }
    let (sent, room) = (bytes / element.size, sink.byte_capacity() / element.size);
    format!(
        "has {sent} elements, but the posted buffer has room for {room}; post a larger one, or \
         `buffer.truncating()` to take just the beginning"
    )
}
