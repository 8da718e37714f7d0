//! A chare's side of posting: the buffers that it posts, and its messages that wait for those.
//!
//! A message that waits is in two parts, under one [`MessageId`]. [`PendingMessages`] has its payloads and fills
//! them, knowing nothing of chares. [`Parking`] has its chare, its entry and its other arguments.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::ops::RangeInclusive;

use charmeuse_memory::{Buffer, BufferExt, ElementType, Memory, OnHost, Plain, Task};

use super::any_message::AnyMessage;
use crate::chare::address::ids::ChareId;
use crate::chare::address::target::JobId;
use crate::chare::object::cx::{Cx, world};
use crate::chare::object::record::ChareRecord;
use crate::chare::object::traits::Chare;
use crate::matching::{
    Matcher, MessageId, PendingMessages, Post, PostId, PostSlot, Resumption, Tag,
};
use crate::message::{Options, Payload, Wire};
use crate::scheduler::{PeLocal, Scheduler, Subscription, part};

/// A post, for [`Cx::cancel_post`]. Dropping it leaves the post in place. A chare can keep this in
/// its state, and use it after a move or a restart.
///
/// # Example
///
/// ```
/// use charmeuse::{Buffer, Job};
///
/// Job::new().pes(1).call::<(), _>(async |cx| {
///     let posted = cx.post_buffer(Buffer::from(vec![1, 2, 3]), 7);
///     // No message has met the post, so the buffer comes back as it was.
///     let buffer = cx.cancel_post(posted).unwrap();
///     assert_eq!(*buffer, [1, 2, 3]);
/// })?;
/// # Ok::<(), charmeuse::JobError>(())
/// ```
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
#[serde(bound = "")]
pub struct Posted<T, M = OnHost> {
    tag: Tag,
    id: (JobId, PostId),
    #[serde(skip)]
    element: PhantomData<(T, M)>,
}

impl<T: Plain, M: Memory> Posted<T, M> {
    #[inline]
    pub(crate) fn new(record: &ChareRecord, buffer: Buffer<T, M>, tag: Tag) -> Self {
        let id =
            Matcher::with(|matcher| matcher.post(&record.tags, record.site(), tag, buffer.into()));
        Self { tag, id: (JobId::of(&world()), id), element: PhantomData }
    }
}

impl<C: Chare> Cx<C> {
    /// Offers `buffer` to the next message that is matched with `tag`, whether it has arrived or
    /// not. Posts on one tag are used in order. [`Post`] explains the whole exchange, and has an
    /// example.
    ///
    /// A post offers the buffer's whole [capacity](Buffer::capacity):
    ///
    /// | the message | outcome |
    /// |---|---|
    /// | is as long, or shorter | the buffer's `len()` is the received length, and the rest is untouched |
    /// | is longer | the job ends, with both lengths in the report |
    /// | is longer, and the buffer is [truncating](Buffer::truncating) | its beginning is received |
    /// | has another element type | the job ends, with both types in the report |
    ///
    /// Memory on a device also ends the job, unless the parameter is `nocopydevice`.
    #[doc(alias = "CkPostBuffer")]
    #[track_caller]
    pub fn post_buffer<T: Plain, M: Memory>(
        &self,
        buffer: Buffer<T, M>,
        tag: impl Into<Tag>,
    ) -> Posted<T, M> {
        Posted::new(&self.record, buffer, tag.into())
    }

    /// Takes a posted buffer back. `None` if it has met a message or was cancelled before, or if
    /// its tag is not in this chare's scope.
    pub fn cancel_post<T: Plain, M: Memory>(&self, post: Posted<T, M>) -> Option<Buffer<T, M>> {
        let Posted { tag, id: (job, id), .. } = post;
        let cancel = |matcher: &Matcher| matcher.cancel(&self.record.tags, tag, id);
        let posted = (job == JobId::of(&world())).then(|| Matcher::with(cancel))??;
        let (actual, wanted) = (posted.sink.element(), ElementType::of::<T>());
        assert!(actual == wanted, "this post is of {}, not of {}", actual.name(), wanted.name());
        Some(Buffer::from_sink(posted.sink))
    }
}

/// A message that waits for its buffers.
pub(crate) struct ParkedMessage {
    chare: ChareId,
    pub(crate) options: Options,
    pub(crate) message: AnyMessage,
    /// Only a task with this ticket may run its entry. It is `None` while its chare is leaving.
    ticket: Option<Ticket>,
}

/// A generation number. A task that was queued before its message was detained has an old one, and does nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Ticket(NonZeroU64);

part! {
    /// The part of a PE that keeps a message from its post entry until its regular entry.
    pub(crate) struct Parking {
        uses(scheduler: Scheduler, wire: Wire, pending: PendingMessages);
        /// The messages, at their places among the PE's pending ones.
        messages: RefCell<Vec<Option<ParkedMessage>>>,
        /// An index of the messages by chare. It is built when it is first needed, as for a move, and then kept up
        /// to date until a [trim](Self::trim) finds no message.
        by_chare: RefCell<Option<BTreeSet<(ChareId, MessageId)>>>,
        /// How often a message has been detained.
        detentions: Cell<u64>,
        /// Wakes the destruction of a collection when a message is about to run, or has left with its chare.
        pub(crate) unparked: Subscription,
    }
}

const THERE: &str = "a pending message is parked";

impl Parking {
    /// Keeps a message under the current options, and runs its regular entry once `post` is full.
    #[inline(never)]
    pub(crate) fn park(&self, chare: ChareId, message: AnyMessage, post: Post) -> MessageId {
        let options = self.wire.options.get();
        let id = self.pending.insert(post, when_full(options), |id| self.resumption(id));
        if let Some(index) = &mut *self.by_chare.borrow_mut() {
            index.insert((chare, id));
        }
        let mut messages = self.messages.borrow_mut();
        let parked = Some(ParkedMessage { chare, options, message, ticket: Some(self.ticket()) });
        match messages.get_mut(id.place()) {
            Some(place) => *place = parked,
            None => messages.push(parked),
        }
        id
    }

    #[inline(always)]
    fn ticket(&self) -> Ticket {
        Ticket(NonZeroU64::MIN.saturating_add(self.detentions.get()))
    }

    #[inline(always)]
    fn resumption(&self, id: MessageId) -> Task {
        let ticket = self.ticket();
        self.wire.keeping_options(Self::task(move |this| this.resume(id, ticket)))
    }

    fn resume(&self, id: MessageId, ticket: Ticket) {
        if self.messages.borrow().get(id.place()).and_then(|it| it.as_ref()?.ticket) != Some(ticket)
        {
            return;
        }
        let ParkedMessage { chare, message, .. } = self.take(id);
        // This calls `Delivery::resume` for the message's entry.
        message.resume(chare, &mut self.pending.remove(id));
    }

    /// Has a message that has no transfer under way run once it is full, as it may be already.
    pub(crate) fn rearm(&self, id: MessageId) {
        let options = self.with_message(id, |parked| {
            parked.ticket = Some(self.ticket());
            parked.options
        });
        let resume = self.wire.with_options(options, || self.resumption(id));
        self.pending.wait_again(id, when_full(options), resume);
    }

    pub(crate) fn with_message<R>(
        &self,
        id: MessageId,
        work: impl FnOnce(&mut ParkedMessage) -> R,
    ) -> R {
        work(self.messages.borrow_mut()[id.place()].as_mut().expect(THERE))
    }

    #[inline(always)]
    fn take(&self, id: MessageId) -> ParkedMessage {
        let parked = self.messages.borrow_mut()[id.place()].take().expect(THERE);
        if let Some(index) = &mut *self.by_chare.borrow_mut() {
            index.remove(&(parked.chare, id));
            self.unparked.notify(&self.scheduler);
        }
        parked
    }

    /// Gives back the room of a burst, once few messages wait.
    pub(crate) fn trim(&self) {
        if let Some(places) = self.pending.trim() {
            let mut messages = self.messages.borrow_mut();
            messages.truncate(places);
            messages.shrink_to_fit();
        }
        self.by_chare.borrow_mut().take_if(|index| index.is_empty());
    }

    /// Whether the sender of any message here [waits for](Payload::is_awaited) a buffer of it.
    pub(crate) fn has_awaited_payloads(&self) -> bool {
        let mut messages = self.messages.borrow_mut();
        messages.iter_mut().enumerate().any(|(place, parked)| {
            let in_slots = |slots: &[PostSlot]| {
                slots.iter().flat_map(|it| &it.payload).any(Payload::is_awaited)
            };
            parked.as_mut().is_some_and(|it| {
                it.message.payloads().any(|(view, _)| view.is_awaited())
                    || self.pending.with_slots(MessageId::at(place), in_slots)
            })
        })
    }

    /// [Detaches](Payload::detach) all messages here from their senders.
    pub(crate) fn detach_payloads(&self) {
        for (place, parked) in self.messages.borrow_mut().iter_mut().enumerate() {
            let Some(ParkedMessage { message, .. }) = parked else { continue };
            message.payloads().for_each(|(view, declared)| view.detach(declared.element));
            self.pending.detach(MessageId::at(place));
        }
    }

    /// Drops a message that has been packed with its chare.
    pub(crate) fn discard(&self, id: MessageId) {
        drop((self.take(id), self.pending.remove(id)));
    }

    pub(crate) fn visit(&self, mut visit: impl FnMut(ChareId, MessageId)) {
        for (place, parked) in self.messages.borrow().iter().enumerate() {
            parked.iter().for_each(|parked| visit(parked.chare, MessageId::at(place)));
        }
    }

    /// The messages for one chare, in the order of their ids.
    pub(crate) fn of(&self, chare: ChareId) -> Vec<MessageId> {
        if self.pending.is_empty() {
            return Vec::new();
        }
        self.index()
            .range((chare, MessageId::at(0))..)
            .take_while(|it| it.0 == chare)
            .map(|it| it.1)
            .collect()
    }

    /// Whether a message for one of `chares` has met all its posts, and has yet to run. If so,
    /// [`unparked`](Self::unparked) will be notified.
    pub(crate) fn will_run_any(&self, chares: RangeInclusive<ChareId>) -> bool {
        !self.pending.is_empty()
            && self
                .index()
                .range((*chares.start(), MessageId::at(0))..)
                .take_while(|(chare, _)| chares.contains(chare))
                .any(|&(_, message)| self.pending.has_met_all_posts(message))
    }

    fn index(&self) -> RefMut<'_, BTreeSet<(ChareId, MessageId)>> {
        RefMut::map(self.by_chare.borrow_mut(), |index| {
            index.get_or_insert_with(|| {
                let mut index = BTreeSet::new();
                self.visit(|chare, id| _ = index.insert((chare, id)));
                index
            })
        })
    }

    /// Keeps a chare's messages from running. Each instead queues a system task of `on_settled` once it has no
    /// transfer under way.
    pub(crate) fn detain(&self, chare: ChareId, on_settled: impl Fn() -> Task) -> Vec<MessageId> {
        let messages = self.of(chare);
        for &id in &messages {
            self.with_message(id, |parked| parked.ticket = None);
            self.detentions.update(|count| count + 1);
            self.pending.wait_again(id, Resumption::Settled, on_settled());
        }
        messages
    }
}

impl Drop for Parking {
    fn drop(&mut self) {
        self.messages
            .take()
            .into_iter()
            .flatten()
            .for_each(|it| it.message.discard_for(it.chare.index));
    }
}

#[inline(always)]
fn when_full(options: Options) -> Resumption {
    if options.priority.is_urgent() { Resumption::FullAndUrgent } else { Resumption::Full }
}
