//! [`PendingMessages`]: the messages on a PE whose buffers are not all full, and the filling of those.

use std::cell::RefCell;
use std::fmt::Display;

use charmeuse_memory::{OverflowPolicy, Sink, Task};
use charmeuse_net::PeId;
use slab::Slab;

use super::misfit::Misfit;
use super::post::{Post, PostSlot, PostedBuffer};
use super::recording;
use super::tag::{Scope, Tag};
use super::transfers::Transfers;
use crate::message::Payload;
use crate::scheduler::recorder::Timing;
use crate::scheduler::{BufferInfo, PeLocal, Scheduler, Site, part};
use crate::trim::Trim;

/// Names a message among the [`PendingMessages`] of its PE.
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

/// A payload that waits for a buffer: one parameter of one of a PE's [`PendingMessages`].
#[derive(Clone, Copy)]
pub(crate) struct Match {
    pub(crate) pe: PeId,
    pub(super) message: MessageId,
    pub(super) buffer: u32,
}

impl Match {
    #[inline]
    fn index(self) -> usize {
        self.buffer as usize
    }
}

/// A message that waits for its buffers.
struct PendingMessage {
    post: Post,
    /// The task that goes on with the message, until it is queued.
    resume: Option<Task>,
    when: Resumption,
}

/// When and how the task of a waiting message is queued.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resumption {
    /// As a normal task, once the last buffer is full.
    Full,
    /// As a system task, once the last buffer is full. The task then queues the entry with its priority.
    FullAndUrgent,
    /// As a system task, once no transfer is under way, full or not. This is for a chare that is leaving.
    Settled,
}

part! {
    /// The part of a PE that fills the buffers of its messages as they meet their posts.
    pub(crate) struct PendingMessages {
        uses(scheduler: Scheduler, transfers: Transfers);
        waiting: RefCell<Slab<PendingMessage>>,
    }
}

impl PendingMessages {
    /// The place of the next message to be [inserted](Self::insert).
    #[inline]
    pub(super) fn next_id(&self) -> MessageId {
        MessageId::at(self.waiting.borrow().vacant_key())
    }

    /// Keeps the message that was admitted last. Once it is full, the task that `resume` makes is
    /// queued, and must [remove](Self::remove) it.
    #[inline]
    pub(crate) fn insert(
        &self,
        post: Post,
        when: Resumption,
        resume: impl FnOnce(MessageId) -> Task,
    ) -> MessageId {
        let resume = Some(resume(self.next_id()));
        let message = PendingMessage { post, resume, when };
        MessageId::at(self.waiting.borrow_mut().insert(message))
    }

    /// Gives a message another task, which is queued at once if it is due. To settle, it fetches its offers.
    pub(crate) fn wait_again(&self, message: MessageId, when: Resumption, resume: Task) {
        let mut waiting = self.waiting.borrow_mut();
        (waiting[message.place()].resume, waiting[message.place()].when) = (Some(resume), when);
        drop(waiting);
        match when {
            Resumption::Settled => self.stage_offers(message),
            _ => self.change(message, |_| {}),
        }
    }

    /// Brings a message's offers here. No post may meet it until it [has settled](Self::has_settled).
    pub(crate) fn stage_offers(&self, message: MessageId) {
        let mut offers = Vec::new();
        self.change(message, |post| {
            for (index, slot) in post.slots.iter_mut().enumerate() {
                let offered = slot.payload.take_if(|it| it.is_offered());
                offers.extend(offered.map(|it| (index, it, post.site.method.posts[index].element)));
            }
        });
        for (index, payload, element) in offers {
            self.transfers.stage(payload, element, move |staged| {
                Self::with(|it| it.change(message, |post| post.slots[index].payload = Some(staged)))
            });
        }
    }

    /// Has each payload of a message [detached](Payload::detach) from its sender.
    pub(crate) fn detach(&self, message: MessageId) {
        let mut waiting = self.waiting.borrow_mut();
        let Some(PendingMessage { post, .. }) = waiting.get_mut(message.place()) else { return };
        for (slot, declared) in post.slots.iter_mut().zip(post.site.method.posts) {
            slot.payload.iter_mut().for_each(|payload| payload.detach(declared.element));
        }
    }

    /// Whether a message has no transfer under way.
    pub(crate) fn has_settled(&self, message: MessageId) -> bool {
        self.waiting.borrow().get(message.place()).is_none_or(|it| is_settled(&it.post))
    }

    /// Whether all of a message's payloads have met their posts, so that it will run with no more help from the program.
    pub(crate) fn has_met_all_posts(&self, message: MessageId) -> bool {
        self.with_slots(message, |slots| slots.iter().all(|it| it.payload.is_none()))
    }

    pub(crate) fn with_slots<R>(
        &self,
        message: MessageId,
        work: impl FnOnce(&[PostSlot]) -> R,
    ) -> R {
        work(&self.waiting.borrow()[message.place()].post.slots)
    }

    pub(crate) fn waits_on_shared_tag(&self, message: MessageId) -> bool {
        let is_shared = |slot: &PostSlot| slot.tag.is_some_and(|tag| tag.scope() != Scope::Chare);
        self.with_slots(message, |slots| {
            slots.iter().any(|it| it.payload.is_some() && is_shared(it))
        })
    }

    #[inline]
    pub(crate) fn remove(&self, message: MessageId) -> Post {
        self.waiting.borrow_mut().remove(message.place()).post
    }

    /// Changes a waiting message, and resumes it if that fills it.
    fn change(&self, message: MessageId, change: impl FnOnce(&mut Post)) {
        let PendingMessage { post, resume, when } = &mut self.waiting.borrow_mut()[message.place()];
        change(post);
        let is_due = post.is_full() || (*when == Resumption::Settled && is_settled(post));
        match resume.take_if(|_| is_due) {
            Some(resume) if *when == Resumption::Full => self.scheduler.enqueue(resume),
            Some(resume) => self.scheduler.enqueue_system(resume),
            None => {}
        }
    }

    /// Gives a waiting message the post that one of its payloads has met.
    pub(crate) fn meet(&self, waiter: Match, posted: PostedBuffer) {
        self.scheduler.recorder().inspect(|recorder| recorder.count_post(Timing::Late));
        self.change(waiter.message, |post| {
            self.fill(&post.site, &mut post.slots[waiter.index()], posted, waiter);
        });
    }

    /// Moves a slot's payload into a buffer, or starts to.
    #[inline(always)]
    pub(super) fn fill(
        &self,
        site: &Site,
        slot: &mut PostSlot,
        posted: PostedBuffer,
        waiter: Match,
    ) {
        let declared = &site.method.posts[waiter.index()];
        let PostedBuffer { sink, excess } = slot.buffer.insert(posted);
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
        } else if let (Some(payload), Some(posted)) = (slot.payload.take(), slot.buffer.take()) {
            self.fill_slot_later(*site, slot.tag, waiter, payload, posted.sink);
        }
    }

    fn fill_slot_later(
        &self,
        site: Site,
        tag: Option<Tag>,
        waiter: Match,
        payload: Payload,
        sink: Sink,
    ) {
        let then = move |sink: Sink| {
            Self::with(|this| {
                this.change(waiter.message, |post| {
                    post.slots[waiter.index()].buffer = Some(sink.into())
                })
            })
        };
        let then = match self.scheduler.recorder() {
            Some(recorder) => recording::fetch(recorder, site, tag, Box::new(then)),
            None => Box::new(then),
        };
        self.transfers.receive(payload, sink, then);
    }

    /// Gives back the room of a burst, and returns how many places are left if there was such room.
    pub(crate) fn trim(&self) -> Option<usize> {
        let mut waiting = self.waiting.borrow_mut();
        let before = waiting.capacity();
        waiting.trim();
        (waiting.capacity() < before)
            .then(|| waiting.iter().next_back().map_or(0, |(last, _)| last + 1))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.borrow().is_empty()
    }

    /// Visits each parameter that has not met a post, with its name and tag.
    pub(crate) fn visit_matches(&self, mut visit: impl FnMut(Site, &'static str, Tag)) {
        for (_, PendingMessage { post, .. }) in &*self.waiting.borrow() {
            for (slot, declared) in post.slots.iter().zip(post.site.method.posts) {
                if let (Some(_), Some(tag)) = (&slot.payload, slot.tag) {
                    visit(post.site, declared.name, tag);
                }
            }
        }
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
    pub(super) fn fail_waiting(&self, waiter: Match, predicate: impl Display) {
        let index = waiter.index();
        self.change(waiter.message, |post| {
            self.fail(&post.site, index, post.slots[index].tag, predicate)
        });
    }
}

fn is_settled(post: &Post) -> bool {
    post.slots.iter().all(|slot| slot.payload.is_some() || slot.buffer.is_some())
}

/// Why `bytes` bytes of a parameter cannot go into `sink`.
#[cold]
fn misfit(declared: &BufferInfo, bytes: usize, sink: &Sink) -> String {
    let BufferInfo { element, is_device, .. } = *declared;
    if sink.home_queue().is_some() && !is_device {
        return "is not `nocopydevice`, but a buffer on a device was posted".into();
    }
    if sink.element() != element {
        let (expected, sent) = (sink.element().name(), Some(element.name()));
        let misfit = Misfit::WrongType { expected, sender: "the message".into(), sent };
        return format!("does not fit its post: {misfit}");
    }
    let [sent, capacity] = [bytes, sink.byte_capacity()].map(|it| it / element.size);
    format!(
        "does not fit its post: {}; post a larger one, or `buffer.truncating()` to take just the beginning",
        Misfit::TooLong { sent, capacity }
    )
}
