//! [`Reply`]: the future of a callback's value.

use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};

use charmeuse_memory::PackContext;
use charmeuse_net::PeId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::executor::Executor;
use super::oneshot::{Oneshot, OneshotSlot};
use crate::chare::address::target::JobId;
use crate::chare::entry::content::Content;
use crate::chare::object::record::ChareRecord;
use crate::chare::ordering::outbox::Outbox;
use crate::encoding::Param;
use crate::integer::next_serial;
use crate::message::{ActiveMessage, DecodeResult, Decoder, Encoder, Messenger, Options};
use crate::scheduler::{MethodInfo, PeLocal, Scheduler, Site, part};
use crate::trim::Trim;

/// A value that will come in a message: from a `[sync]` or `[iget]` entry, or through
/// [`Callback::future`](crate::Callback::future).
///
/// The call is sent when it is made, and not when its reply is first awaited, so several can be
/// under way. Only an [async entry](crate::AsyncCx) can await a reply; there is no way to block on
/// one. Dropping it drops the value when that comes.
///
/// # Example
///
/// ```
/// use charmeuse::{Job, prelude::*};
///
/// struct Cell;
///
/// #[chare(array)]
/// impl Cell {
/// #     #[entry]
/// #     fn new(_cx: &Cx<Self>) -> Self { Cell }
///     #[entry]
///     fn mass(&self, cx: &Cx<Self>) -> usize {
///         10 + cx.index()
///     }
/// }
///
/// let mass = Job::new().pes(2).call::<Cell, _>(async |_| {
///     let cells = CellProxy::create(2);
///     let (left, right) = (cells.at(0).mass(), cells.at(1).mass());
///     left.await + right.await
/// });
/// assert_eq!(mass, Ok(21));
/// ```
#[doc(alias = "CkFuture")]
#[must_use = "the call is made anyway, but its value is dropped unless this is awaited"]
pub struct Reply<T> {
    serial: u64,
    content: Oneshot<Content>,
    value: PhantomData<fn() -> T>,
}

/// What a PE keeps for a [`Reply`] until its value comes.
struct PendingReply {
    slot: Weak<OneshotSlot<Content>>,
    /// The async entry that awaits the reply.
    awaited_at: Option<Site>,
    /// The `[sync]` entry that is to answer.
    source: Option<&'static MethodInfo>,
}

part! {
    /// The part of a PE that has the replies which have not been answered.
    pub(crate) struct Replies {
        uses(scheduler: Scheduler, messenger: Messenger, outbox: Outbox, executor: Executor);
        pending: RefCell<FxHashMap<u64, PendingReply>>,
        /// A bit for each reply that was dropped unanswered, in words of 64 serials. That is all it takes to tell
        /// such a reply's answer, which may never come, from a second one.
        abandoned: RefCell<FxHashMap<u64, u64>>,
        made: Cell<u64>,
    }
}

impl Replies {
    /// Visits the entries that await a reply, with the entry that should give it.
    pub(crate) fn visit(&self, mut visit: impl FnMut(Site, Option<&'static MethodInfo>)) {
        for reply in self.pending.borrow().values() {
            reply.awaited_at.into_iter().for_each(|site| visit(site, reply.source));
        }
    }

    pub(crate) fn trim(&self) {
        self.pending.borrow_mut().trim();
        self.abandoned.borrow_mut().trim();
    }

    /// Forgets a reply that has been dropped, if it is this PE's and has not been answered.
    #[cold]
    fn abandon(&self, serial: u64) {
        if let Entry::Occupied(reply) = self.pending.borrow_mut().entry(serial)
            && reply.get().slot.strong_count() == 0
        {
            reply.remove();
            *self.abandoned.borrow_mut().entry(serial / 64).or_default() |= 1 << (serial % 64);
        }
    }

    /// Counts a reply that was abandoned as answered, and tells whether there was one.
    fn answer_abandoned(&self, serial: u64) -> bool {
        let (mut abandoned, bit) = (self.abandoned.borrow_mut(), 1 << (serial % 64));
        let word = abandoned.remove(&(serial / 64)).unwrap_or(0);
        abandoned.extend((word & !bit != 0).then_some((serial / 64, word & !bit)));
        word & bit != 0
    }
}

impl<T> Reply<T> {
    #[track_caller]
    pub(crate) fn new(source: Option<&'static MethodInfo>) -> (ReplyAddress, Self) {
        Replies::with(|replies| {
            let serial = next_serial(&replies.made);
            let (content, slot) = Oneshot::pending();
            let pending = PendingReply { slot: Rc::downgrade(&slot), awaited_at: None, source };
            replies.pending.borrow_mut().insert(serial, pending);
            let world = &replies.scheduler.world;
            let address = ReplyAddress { job: JobId::of(world), pe: world.me(), serial };
            (address, Self { serial, content, value: PhantomData })
        })
    }
}

impl<T: Param> Future for Reply<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let polled = self.content.poll(context);
        if polled.is_pending() {
            Replies::with(|replies| {
                let site = replies.executor.explain_wait();
                if let Some(pending) = replies.pending.borrow_mut().get_mut(&self.serial) {
                    pending.awaited_at = Some(site);
                }
            });
        }
        polled.map(|content| content.take("a reply"))
    }
}

impl<T> Drop for Reply<T> {
    #[inline]
    fn drop(&mut self) {
        if !self.content.is_spent() {
            self.content.discard();
            Replies::try_with(|replies| replies.map(|it| it.abandon(self.serial)));
        }
    }
}

impl<T> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}

/// Where the value of a [`Reply`] is to be sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplyAddress {
    #[serde(serialize_with = "unless_saved")]
    job: JobId,
    pe: PeId,
    serial: u64,
}

fn unless_saved<S: serde::Serializer>(job: &JobId, serializer: S) -> Result<S::Ok, S::Error> {
    PackContext::refuse_checkpoint("it has the callback of a future, which is not saved")?;
    Serialize::serialize(job, serializer)
}

impl ReplyAddress {
    #[track_caller]
    pub(crate) fn answer(self, options: Options, mut value: Content) {
        Replies::with(|replies| {
            self.job.check(&replies.scheduler.world, "a future");
            // Now, so that a failure to serialise is the sender's.
            if !replies.messenger.moves_to(self.pe, &options) {
                value = Content::Encoded(value.encoding().into_owned());
            }
            let sender = ChareRecord::with_running(|record| record.map(ChareRecord::site));
            let answer = ReplyValue { serial: self.serial, value, sender };
            // In a simulation the value is serialised already. Moving the rest keeps `sender`, which reports name.
            let options =
                Options { must_move: replies.scheduler.process().is_simulated(), ..options };
            let send = move |messenger: &Messenger| messenger.send_with(self.pe, answer, options);
            replies.outbox.message(&*replies.messenger, send);
        });
    }
}

/// The active message that brings a [`Reply`] its value.
pub(crate) struct ReplyValue {
    serial: u64,
    value: Content,
    /// The sender is known within a process.
    sender: Option<Site>,
}

impl ActiveMessage for ReplyValue {
    type Handler = Replies;

    fn handle(self, replies: &Replies) {
        const TWICE: &str = "a future's callback was sent twice";
        let pending = replies.pending.borrow_mut().remove(&self.serial);
        match (pending, self.sender) {
            (Some(reply), _) => _ = reply.slot.upgrade().map(|slot| slot.fill(self.value)),
            (None, _) if replies.answer_abandoned(self.serial) => {}
            (None, Some(sender)) => replies.scheduler.fail_at(sender, TWICE),
            (None, None) => replies.scheduler.fail(TWICE),
        }
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&(self.serial, serde_bytes::Bytes::new(&self.value.encoding())));
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        let (serial, bytes): (_, &[u8]) = frame.value()?;
        Ok(Self { serial, value: Content::Encoded(bytes.into()), sender: None })
    }
}
