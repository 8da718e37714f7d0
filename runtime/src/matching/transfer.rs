//! The moving of data into posted buffers, and the messages on a PE that wait for that.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::{Rc, Weak};

use slab::Slab;

use super::ferry::{Crossings, Origin};
use super::fetches::{self, AfterFetch, Fetch, Fetches, Room};
use super::tag::Scope;
use super::{Offer, Payload, Post, Posting, Slot, Tag, Waiter, Way, recording};
use crate::buffer::{ElementType, OverflowPolicy, Sink, Source, Task};
use crate::provider::OfferId;
use crate::scheduler::recorder::Timing;
use crate::scheduler::{BufferInfo, Scheduler, Site};

/// A waiting message's place on its PE.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MessageId(u32);

impl MessageId {
    pub(crate) fn at(place: usize) -> Self {
        Self(place.try_into().expect("under 2^32 waiting messages"))
    }

    pub(crate) fn place(self) -> usize {
        self.0 as usize
    }
}

struct Waiting {
    post: Post,
    /// Queued when the last buffer is full.
    resume: Option<Task>,
    /// It is queued once no transfer is under way instead.
    is_settling: bool,
}

pub(crate) struct Transfers {
    me: Weak<Self>,
    pub(super) scheduler: Rc<Scheduler>,
    waiting: RefCell<Slab<Waiting>>,
    fetches: RefCell<Fetches>,
    pub(super) crossings: RefCell<Crossings>,
}

impl Transfers {
    pub(crate) fn new(scheduler: Rc<Scheduler>) -> Rc<Self> {
        let (waiting, fetches, crossings) = Default::default();
        Rc::new_cyclic(|me| Self { me: me.clone(), scheduler, waiting, fetches, crossings })
    }

    pub(super) fn shared(&self) -> Rc<Self> {
        self.me.upgrade().expect("it is made in an `Rc`")
    }

    /// The place of the next message to [`wait`](Self::wait).
    #[inline]
    pub(super) fn next_id(&self) -> MessageId {
        MessageId::at(self.waiting.borrow().vacant_key())
    }

    /// Keeps the message that was admitted last. Once it is full, the task that `resume` makes is
    /// queued, and must [`collect`](Self::collect) it.
    #[inline]
    pub(crate) fn wait(&self, post: Post, resume: impl FnOnce(MessageId) -> Task) -> MessageId {
        let resume = Some(resume(self.next_id()));
        MessageId::at(self.waiting.borrow_mut().insert(Waiting {
            post,
            resume,
            is_settling: false,
        }))
    }

    /// Gives a message that has no transfer under way another task for when it is full, as it may be.
    pub(crate) fn wait_again(&self, message: MessageId, resume: Task) {
        let mut waiting = self.waiting.borrow_mut();
        (waiting[message.place()].resume, waiting[message.place()].is_settling) =
            (Some(resume), false);
        drop(waiting);
        self.change(message, |_| {});
    }

    /// Brings a message's offers here, and queues its task once it has no transfer under way.
    pub(crate) fn settle(&self, message: MessageId) {
        self.waiting.borrow_mut()[message.place()].is_settling = true;
        self.stage_offers(message);
    }

    /// Brings a message's offers here. No post may meet it until it [has settled](Self::are_settled).
    pub(crate) fn stage_offers(&self, message: MessageId) {
        let mut offers = Vec::new();
        self.change(message, |post| {
            for (buffer, declared) in post.site.method.posts.iter().enumerate() {
                let payload = post.slots[buffer].payload.take_if(|it| it.is_offered());
                offers
                    .extend(payload.and_then(|mut it| Some((buffer, declared, it.take_offer()?))));
            }
        });
        for (buffer, declared, offer) in offers {
            self.stage(offer, declared.element, move |this, source| {
                this.change(message, |post| post.slots[buffer].payload = Some(source.into()));
            });
        }
    }

    /// Whether no waiting message has a transfer under way.
    pub(crate) fn are_settled(&self) -> bool {
        self.waiting.borrow().iter().all(|(_, waiting)| is_settled(&waiting.post))
    }

    pub(crate) fn with_slots<R>(&self, message: MessageId, work: impl FnOnce(&[Slot]) -> R) -> R {
        work(&self.waiting.borrow()[message.place()].post.slots)
    }

    pub(crate) fn waits_on_shared_tag(&self, message: MessageId) -> bool {
        let is_shared = |slot: &Slot| slot.tag.is_some_and(|tag| tag.scope() != Scope::Chare);
        self.with_slots(message, |slots| {
            slots.iter().any(|it| it.payload.is_some() && is_shared(it))
        })
    }

    #[inline]
    pub(crate) fn collect(&self, message: MessageId) -> Post {
        self.waiting.borrow_mut().remove(message.0 as usize).post
    }

    /// Changes a waiting message, and resumes it if that fills it.
    fn update(&self, waiter: Waiter, change: impl FnOnce(&mut Post)) {
        self.change(waiter.message, change);
    }

    fn change(&self, message: MessageId, change: impl FnOnce(&mut Post)) {
        let Waiting { post, resume, is_settling } = &mut self.waiting.borrow_mut()[message.place()];
        change(post);
        if let Some(resume) =
            resume.take_if(|_| post.is_full() || (*is_settling && is_settled(post)))
        {
            self.scheduler.enqueue(resume);
        }
    }

    /// Gives a waiting message the post that one of its payloads has met.
    pub(crate) fn meet(&self, waiter: Waiter, posting: Posting) {
        self.scheduler.recorder().inspect(|recorder| recorder.count_post(Timing::Late));
        self.update(waiter, |post| {
            self.fill(&post.site, &mut post.slots[waiter.index()], posting, waiter);
        });
    }

    /// Moves a slot's payload into a buffer, or starts to.
    #[inline(always)]
    pub(super) fn fill(&self, site: &Site, slot: &mut Slot, posting: Posting, waiter: Waiter) {
        let declared = &site.method.posts[waiter.index()];
        let Posting { sink, excess } = slot.buffer.insert(posting);
        let Some(payload) = &slot.payload else { return };
        if sink.element() != declared.element
            || (sink.home_queue().is_some() && !declared.is_device)
            || (payload.byte_len() > sink.byte_capacity() && *excess == OverflowPolicy::Refuse)
        {
            let misfit = misfit(declared, payload.byte_len(), sink);
            return self.fail(site, waiter.index(), slot.tag, misfit);
        }
        if payload.is_at_hand(sink) {
            match self.scheduler.recorder() {
                Some(recorder) => recording::copy(recorder, *site, slot.tag, payload, sink),
                None => payload.copy_to(sink),
            }
            slot.payload = None;
        } else if let (Some(payload), Some(posting)) = (slot.payload.take(), slot.buffer.take()) {
            self.fill_slot_later(*site, slot.tag, waiter, payload, posting.sink);
        }
    }

    fn fill_slot_later(
        &self,
        site: Site,
        tag: Option<Tag>,
        waiter: Waiter,
        payload: Payload,
        sink: Sink,
    ) {
        let then = move |this: &Self, sink: Sink| {
            this.update(waiter, |post| post.slots[waiter.index()].buffer = Some(sink.into()));
        };
        let then = match self.scheduler.recorder() {
            Some(recorder) => recording::fetch(recorder, site, tag, Box::new(then)),
            None => Box::new(then),
        };
        self.fill_later(payload, sink, then);
    }

    /// Fills `sink` with as much as fits of a payload that is not [at hand](Payload::is_at_hand).
    pub(crate) fn fill_later(&self, mut payload: Payload, sink: Sink, then: AfterFetch) {
        match payload.take_offer() {
            Some(offer) => self.fetch_into(offer, sink, then),
            None => self.copy(payload.into_source(), sink, then),
        }
    }

    pub(super) fn fetch_into(&self, offer: Offer, mut sink: Sink, then: AfterFetch) {
        let Offer { way, bytes, receipt } = offer;
        let then: AfterFetch = match receipt {
            None => then,
            Some(receipt) => Box::new(|this, sink| {
                this.scheduler.enqueue(receipt);
                then(this, sink);
            }),
        };
        let id = match way {
            Way::Fetched(id) => id,
            Way::Pulled(remote) => {
                sink.set_byte_len(bytes.min(sink.byte_capacity()));
                return self.cross(Origin::There(remote), sink, then);
            }
        };
        match sink.home_queue().cloned() {
            // The network moves all of an offer or nothing.
            _ if bytes > sink.byte_capacity() => {
                let then = |this: &Self, all: Sink| this.copy(all.into(), sink, then);
                self.fetch(id, bytes, Room::Staging(ElementType::of::<u8>()), Box::new(then));
            }
            None => self.fetch(id, bytes, Room::Posted(sink), then),
            Some(home) if self.scheduler.reaches(sink.backend()) => {
                self.after_work_of(&home, move |this| {
                    this.fetch(id, bytes, Room::Posted(sink), then)
                });
            }
            Some(home) => {
                let then = |this: &Self, pinned: Sink| this.hop(pinned.into(), sink, then);
                if let Some(room) = self.scheduler.unless_failed(Sink::pinned(home.device(), bytes))
                {
                    self.fetch(id, bytes, Room::Posted(room), Box::new(then));
                }
            }
        }
    }

    /// Brings an offer into the runtime's own memory. The sender's receipt waits until that copy
    /// has served its purpose and is dropped.
    pub(crate) fn stage(
        &self,
        Offer { way, bytes, receipt }: Offer,
        element: &'static ElementType,
        then: impl FnOnce(&Self, Source) + 'static,
    ) {
        let then =
            move |this: &Self, sink: Sink| then(this, this.with_receipt(sink.into(), receipt));
        match way {
            Way::Fetched(id) => self.fetch(id, bytes, Room::Staging(element), Box::new(then)),
            Way::Pulled(remote) => match fetches::scratch(element, bytes) {
                Ok(sink) => self.cross(Origin::There(remote), sink, Box::new(then)),
                Err(error) => self.scheduler.fail(error),
            },
        }
    }

    /// Has this PE run `receipt` once `source` and its clones are gone.
    pub(crate) fn with_receipt(&self, source: Source, receipt: Option<Task>) -> Source {
        let Some(receipt) = receipt else { return source };
        let mailbox = self.scheduler.mailbox().clone();
        source.with_release_hook(move |_| _ = mailbox.submit(receipt))
    }

    fn fetch(&self, offer: OfferId, bytes: usize, room: Room, then: AfterFetch) {
        let fetch = Fetch { offer, bytes, room, then };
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

    /// Whether data is on its way into this PE, which may take any time. A fetch whose offer has not
    /// arrived is not that but a message in transit, which a census can find to be lost.
    pub(crate) fn is_fetching(&self) -> bool {
        let started = self.fetches.borrow().started();
        started > 0 && self.scheduler.with_link(|link| Ok(link.awaited_offers())) != Some(started)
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
        (self.waiting.take(), self.fetches.take(), self.crossings.take())
    }

    /// Ends the job, saying what is wrong with parameter `index`.
    #[cold]
    pub(super) fn fail(
        &self,
        site: &Site,
        index: usize,
        tag: Option<Tag>,
        predicate: impl Display,
    ) {
        let name = site.method.posts[index].name;
        let tag = tag.map(|tag| format!(" ({tag})")).unwrap_or_default();
        self.scheduler.fail_at(*site, format!("`{name}`{tag} {predicate}"));
    }

    /// As [`fail`](Self::fail), for a waiting message.
    pub(super) fn fail_waiting(&self, waiter: Waiter, predicate: impl Display) {
        let index = waiter.index();
        self.update(waiter, |post| self.fail(&post.site, index, post.slots[index].tag, predicate));
    }
}

fn is_settled(post: &Post) -> bool {
    post.slots.iter().all(|slot| slot.payload.is_some() || slot.buffer.is_some())
}

/// Why `bytes` bytes of a parameter cannot go into `sink`.
#[cold]
fn misfit(
    &BufferInfo { element, is_device, .. }: &BufferInfo,
    bytes: usize,
    sink: &Sink,
) -> String {
    if sink.home_queue().is_some() && !is_device {
        return "is not `nocopydevice`, but a buffer on a device was posted".into();
    }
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
