//! [`Reply`]: the future of a callback's value.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::model::call::callback::Callback;
use crate::model::call::content::Content;
use crate::model::call::method::{Method, Param};
use crate::model::chare::Seat;
use crate::model::letter::Letter;
use crate::model::letter::options::Options;
use crate::model::letter::wire::{self, Decoder, Encoder};
use crate::model::pe::Pe;
use crate::model::place::address::JobId;
use crate::provider::PeId;
use crate::scheduler::{MethodInfo, Site};

/// A value that will come in a message: from a `[sync]` entry, or through [`Callback::future`].
///
/// Only a `[threaded]` entry can await it; there is no way to block on it. Dropping it drops the
/// value when that comes.
#[doc(alias = "CkFuture")]
#[must_use = "the call is made anyway, but its value is dropped unless this is awaited"]
pub struct Reply<T> {
    serial: u64,
    /// It stays on its PE.
    value: PhantomData<*const fn() -> T>,
}

enum Progress {
    Unawaited,
    Awaited(Waker, Site),
    Answered(Content),
    Dropped,
}

struct Slot {
    progress: Progress,
    /// The `[sync]` entry that is to answer.
    source: Option<&'static MethodInfo>,
}

/// The replies of one PE that have not been both answered and taken.
#[derive(Default)]
pub(crate) struct Replies {
    slots: RefCell<FxHashMap<u64, Slot>>,
    made: Cell<u64>,
}

impl Replies {
    /// Visits the entries that await a reply, with the entry that should give it.
    pub(crate) fn visit(&self, mut visit: impl FnMut(Site, Option<&'static MethodInfo>)) {
        for slot in self.slots.borrow().values() {
            if let Progress::Awaited(_, site) = slot.progress {
                visit(site, slot.source);
            }
        }
    }

    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        self.slots.take()
    }
}

/// The callback that a `[sync]` call to `M` carries, and its reply.
#[track_caller]
pub fn reply<M: Method, T: Param>() -> (Callback<T>, Reply<T>) {
    Callback::future_of(Some(M::INFO))
}

impl<T> Reply<T> {
    #[track_caller]
    pub(crate) fn new(source: Option<&'static MethodInfo>) -> (ReplyAddress, Self) {
        Pe::with(|pe| {
            let serial = pe.replies.made.replace(pe.replies.made.get() + 1);
            pe.replies
                .slots
                .borrow_mut()
                .insert(serial, Slot { progress: Progress::Unawaited, source });
            let address = ReplyAddress { job: pe.program.job, pe: pe.scheduler.id(), serial };
            (address, Self { serial, value: PhantomData })
        })
    }
}

impl<T: Param> Future for Reply<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let value = Pe::with(|pe| {
            let waiting = Progress::Awaited(context.waker().clone(), pe.tasks.explain_wait());
            let mut slots = pe.replies.slots.borrow_mut();
            let slot = slots.get_mut(&self.serial).expect("a reply is not polled once it is ready");
            let Progress::Answered(value) = std::mem::replace(&mut slot.progress, waiting) else {
                return None;
            };
            slots.remove(&self.serial);
            Some(value)
        });
        value.map_or(Poll::Pending, |value| Poll::Ready(value.take("a reply")))
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        // What the slot held is dropped outside the borrow.
        let _held = Pe::if_any(|pe| {
            let mut slots = pe?.replies.slots.borrow_mut();
            let held =
                std::mem::replace(&mut slots.get_mut(&self.serial)?.progress, Progress::Dropped);
            if let Progress::Answered(_) = held {
                slots.remove(&self.serial);
            }
            Some(held)
        });
    }
}

impl<T> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplyAddress {
    #[serde(serialize_with = "unless_saved")]
    job: JobId,
    pe: PeId,
    serial: u64,
}

fn unless_saved<S: serde::Serializer>(job: &JobId, serializer: S) -> Result<S::Ok, S::Error> {
    crate::buffer::PackContext::refuse_checkpoint(
        "it has the callback of a future, which is not saved",
    )?;
    Serialize::serialize(job, serializer)
}

impl ReplyAddress {
    #[track_caller]
    pub(crate) fn answer(self, options: Options, mut value: Content) {
        Pe::with(|pe| {
            pe.check_job(self.job, "a future");
            // Now, so that a failure to serialise is the sender's.
            if !options.moves_to(pe, self.pe) {
                value = Content::Encoded(value.encoding().into_owned());
            }
            let sender = Seat::with_running(|seat| seat.map(Seat::site));
            let answer = Answer { serial: self.serial, value, sender };
            // A simulation has serialised the value, and need not lose the sender.
            let options = Options { must_move: pe.scheduler.process().is_simulated(), ..options };
            pe.outbox.message(pe, move |pe| answer.send_with(pe, self.pe, options));
        });
    }
}

pub(crate) struct Answer {
    serial: u64,
    value: Content,
    /// Known within a process.
    sender: Option<Site>,
}

impl Letter for Answer {
    fn open(self, pe: &Pe) {
        const TWICE: &str = "a future's callback was sent twice";
        let mut slots = pe.replies.slots.borrow_mut();
        let before = (slots.get_mut(&self.serial))
            .map(|slot| std::mem::replace(&mut slot.progress, Progress::Answered(self.value)));
        let _dropped =
            matches!(before, Some(Progress::Dropped)).then(|| slots.remove(&self.serial));
        drop(slots);
        match (before, self.sender) {
            (Some(Progress::Awaited(waker, _)), _) => waker.wake(),
            (Some(Progress::Unawaited | Progress::Dropped), _) => {}
            (_, Some(sender)) => pe.scheduler.fail_at(sender, TWICE),
            (_, None) => pe.scheduler.fail(TWICE),
        }
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&(self.serial, serde_bytes::Bytes::new(&self.value.encoding())));
    }

    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        let (serial, bytes): (_, &[u8]) = frame.value()?;
        Ok(Self { serial, value: Content::Encoded(bytes.into()), sender: None })
    }
}
