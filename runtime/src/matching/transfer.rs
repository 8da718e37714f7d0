//! The messages on a PE that wait for buffers, and the moving of their data.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;

use slab::Slab;
use smallvec::SmallVec;

use super::{Carried, Offer, Payload, Posting, Tag, Waiter};
use crate::buffer::{Buffer, ElementType, Plain, Sink, Source, Task};
use crate::provider::FetchId;
use crate::scheduler::{Scheduler, Site};

/// A waiting message's place on its PE.
#[derive(Clone, Copy)]
pub(crate) struct MessageId(u32);

/// One buffer of a message goes through these in order.
enum State {
    Unposted(Payload),
    Moving,
    Full(Sink),
}

struct Slot {
    state: State,
    /// For reports.
    tag: Option<Tag>,
}

struct Waiting {
    site: Site,
    slots: SmallVec<[Slot; 1]>,
    /// Taken when the last slot is full.
    resume: Option<Task>,
}

type AfterFetch = Box<dyn FnOnce(&Transfers, Sink)>;

pub(crate) struct Transfers {
    scheduler: Rc<Scheduler>,
    waiting: RefCell<Slab<Waiting>>,
    fetches: RefCell<Slab<AfterFetch>>,
}

impl Transfers {
    pub(crate) fn new(scheduler: Rc<Scheduler>) -> Self {
        Self { scheduler, waiting: RefCell::default(), fetches: RefCell::default() }
    }

    #[inline]
    pub(super) fn open(
        &self,
        site: Site,
        payloads: impl IntoIterator<Item = Payload>,
        resume: impl FnOnce(MessageId) -> Task,
    ) -> MessageId {
        let slot = |payload| Slot { state: State::Unposted(payload), tag: None };
        let slots = payloads.into_iter().map(slot).collect();
        let mut waiting = self.waiting.borrow_mut();
        let id = MessageId(waiting.vacant_key().try_into().expect("under 2^32 waiting messages"));
        waiting.insert(Waiting { site, slots, resume: Some(resume(id)) });
        id
    }

    #[inline]
    fn with_message<R>(&self, waiter: Waiter, work: impl FnOnce(&mut Waiting, usize) -> R) -> R {
        work(&mut self.waiting.borrow_mut()[waiter.message.0 as usize], waiter.buffer as usize)
    }

    pub(super) fn note_tag(&self, waiter: Waiter, tag: Tag) {
        self.with_message(waiter, |message, buffer| message.slots[buffer].tag = Some(tag));
    }

    /// Moves a payload into the buffer that it has met.
    pub(crate) fn fill(&self, waiter: Waiter, Posting { sink, truncates }: Posting) {
        let (element, state) = self.with_message(waiter, |message, buffer| {
            let state = std::mem::replace(&mut message.slots[buffer].state, State::Moving);
            (message.site.method.posts[buffer].element, state)
        });
        let State::Unposted(payload) = state else { unreachable!("a match meets one post") };
        if sink.element() != element {
            let (sent, posted) = (element.name(), sink.element().name());
            return self.fail(waiter, format!("holds {sent}, but a buffer of {posted} was posted"));
        }
        let fits = payload.byte_len() <= sink.byte_capacity();
        if !fits && !truncates {
            let (sent, room) =
                (payload.byte_len() / element.size, sink.byte_capacity() / element.size);
            let cause = format!(
                "has {sent} elements, but the posted buffer has room for {room}; post a larger one, \
                 or `buffer.truncating()` to take just the beginning"
            );
            return self.fail(waiter, cause);
        }
        match payload.0 {
            Carried::Here(source) => self.copy(waiter, source, sink),
            Carried::Offered(mut offer) if fits => {
                let receipt = offer.receipt.take();
                self.fetch(&offer, sink, move |this, sink| {
                    receipt.into_iter().for_each(|receipt| this.scheduler.enqueue(receipt));
                    this.complete(waiter, sink);
                });
            }
            // The network moves all of an offer or nothing.
            Carried::Offered(offer) => {
                self.stage(*offer, element, move |this, source| this.copy(waiter, source, sink));
            }
        }
    }

    #[inline]
    fn copy(&self, waiter: Waiter, source: Source, mut sink: Sink) {
        sink.fill(&source);
        drop(source);
        self.complete(waiter, sink);
    }

    #[inline]
    fn complete(&self, waiter: Waiter, sink: Sink) {
        self.with_message(waiter, |message, buffer| {
            message.slots[buffer].state = State::Full(sink);
            if message.slots.iter().all(|slot| matches!(slot.state, State::Full(_))) {
                self.scheduler.enqueue(message.resume.take().expect("the last slot fills once"));
            }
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
        self.fetch(&offer, Sink::scratch(element, offer.bytes), move |this, sink| {
            then(this, this.with_receipt(sink.into(), receipt));
        });
    }

    /// Has this PE run `receipt` once `source` and its clones are gone.
    pub(crate) fn with_receipt(&self, source: Source, receipt: Option<Task>) -> Source {
        let Some(receipt) = receipt else { return source };
        let mailbox = self.scheduler.mailbox();
        source.watched(move |_| _ = mailbox.submit(receipt))
    }

    fn fetch(&self, offer: &Offer, mut sink: Sink, then: impl FnOnce(&Self, Sink) + 'static) {
        sink.set_byte_len(offer.bytes);
        let id = FetchId(self.fetches.borrow_mut().insert(Box::new(then)));
        self.scheduler.with_link(|link| link.fetch(offer.id, sink, id));
    }

    pub(crate) fn on_fetched(&self, id: FetchId, sink: Sink) {
        let then = self.fetches.borrow_mut().remove(id.0);
        then(self, sink);
    }

    /// The buffers of a message whose `resume` task is running.
    #[inline]
    pub(crate) fn collect(&self, message: MessageId) -> Filled {
        let mut slots = self.waiting.borrow_mut().remove(message.0 as usize).slots;
        slots.reverse();
        Filled(slots)
    }

    /// Ends the job, saying what is wrong with the parameter that `waiter` stands for.
    #[cold]
    pub(super) fn fail(&self, waiter: Waiter, predicate: impl Display) {
        self.with_message(waiter, |message, buffer| {
            let name = message.site.method.posts[buffer].name;
            let tag = message.slots[buffer].tag.map(|tag| format!(" ({tag})")).unwrap_or_default();
            self.scheduler.fail_at(message.site, format!("`{name}`{tag} {predicate}"));
        });
    }
}

/// The full buffers of a message, last first.
#[derive(Default)]
pub struct Filled(SmallVec<[Slot; 1]>);

impl Filled {
    /// The buffer of the next `nocopypost` parameter, whose element type is `T`.
    #[inline]
    pub fn take<T: Plain>(&mut self) -> Buffer<T> {
        match self.0.pop() {
            Some(Slot { state: State::Full(sink), .. }) => Buffer::from_sink(sink),
            _ => unreachable!("an entry takes each of its full buffers once"),
        }
    }
}
