//! Transfers with a device at either end.
//!
//! Within one device that is one copy. Otherwise the receiver asks for the data in chunks, a few at a
//! time. Each goes through pinned memory wherever the network cannot reach the device, so the copy
//! of one overlaps the crossing of the next. A sender copies nothing before it is asked, so a message
//! that waits for its post takes no memory.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use super::fetches::AfterFetch;
use super::{Payload, Transfers};
use crate::backend::{Device, Queue, QueueExt};
use crate::buffer::{DeviceCopy, Sink, SinkChunks, Source};

/// Long enough that a copy's start-up is small beside it.
const CHUNK: usize = 1 << 20;
/// How many chunks of one transfer are under way.
const WINDOW: usize = 4;
/// How many transfers to one PE are. Each finishes whatever the program does, so others can wait.
const MOST_CROSSINGS: usize = 64;

pub(crate) type AfterPull = Box<dyn FnOnce(Payload)>;

/// Data that another process holds, and sends as it is asked.
pub(crate) struct Remote {
    /// Has the sequel called later, with just those bytes.
    pub(crate) pull: Box<dyn Fn(Range<usize>, AfterPull) + Send>,
    /// Whether the network reaches it where it is.
    pub(crate) is_direct: bool,
}

pub(super) enum Origin {
    Here(Source),
    There(Remote),
}

/// One transfer in chunks.
struct Crossing {
    origin: Origin,
    chunk: usize,
    under_way: Cell<usize>,
    /// Taken at the end.
    target: RefCell<Option<(SinkChunks, AfterFetch)>>,
}

#[derive(Default)]
pub(super) struct Crossings {
    started: usize,
    queued: VecDeque<Crossing>,
}

/// Whether the two take just one of a device's copies.
fn are_adjacent(source: &Source, sink: &Sink) -> bool {
    match (source.home_queue(), sink.home_queue()) {
        (Some(from), Some(to)) => from.device() == to.device(),
        (None, Some(_)) => source.is_pinned(),
        (_, None) => false,
    }
}

impl Transfers {
    /// Fills `sink` with as much of `source` as fits. If either is on a device, `then` is called later.
    pub(super) fn copy(&self, mut source: Source, mut sink: Sink, then: AfterFetch) {
        source.truncate(sink.byte_capacity());
        if source.home_queue().or(sink.home_queue()).is_none() || are_adjacent(&source, &sink) {
            return self.hop(source, sink, then);
        }
        sink.set_byte_len(source.byte_len());
        self.cross(Origin::Here(source), sink, then);
    }

    /// The same in one piece, for a source that fits.
    pub(super) fn hop(&self, source: Source, mut sink: Sink, then: AfterFetch) {
        match source.home_queue().or(sink.home_queue()).map(|home| home.device().clone()) {
            None => {
                sink.fill(&source);
                drop(source);
                then(self, sink);
            }
            Some(_) if are_adjacent(&source, &sink) => self.queue_copy(source, sink, then),
            Some(device) => {
                // So that the source returns only when the sink is full.
                let held = source.clone();
                let then = Box::new(move |this: &Self, sink| {
                    drop(held);
                    then(this, sink);
                });
                self.pin(&device, source, move |this, pinned| this.hop(pinned, sink, then));
            }
        }
    }

    /// Calls `then` with a copy of `source` in the device's pinned memory.
    fn pin(&self, device: &Device, source: Source, then: impl FnOnce(&Self, Source) + 'static) {
        let pinned = Sink::pinned(device, source.byte_len());
        let Some(mut pinned) = self.scheduler.unless_failed(pinned) else { return };
        if source.home_queue().is_some() {
            return self.queue_copy(
                source,
                pinned,
                Box::new(|this, pinned| then(this, pinned.into())),
            );
        }
        pinned.fill(&source);
        then(self, pinned.into());
    }

    fn queue_copy(&self, source: Source, sink: Sink, then: AfterFetch) {
        let Some(copying) = self.scheduler.unless_failed(DeviceCopy::start(source, sink)) else {
            return;
        };
        let this = self.shared();
        self.scheduler.after(copying.event(), move || {
            if let Some(sink) = this.scheduler.unless_failed(copying.finish()) {
                then(&this, sink);
            }
        });
    }

    /// Calls `then` once the work so far of `queue` is done.
    pub(crate) fn after_work_of(&self, queue: &Queue, then: impl FnOnce(&Self) + 'static) {
        if let Some(mark) = self.scheduler.unless_failed(queue.record_event()) {
            let this = self.shared();
            self.scheduler.after(mark, move || then(&this));
        }
    }

    /// Calls `then` with the bytes of `source`, where the network can take them.
    pub(crate) fn expose(&self, source: Source, then: impl FnOnce(Source) + 'static) {
        match source.home_queue().cloned() {
            None => then(source),
            Some(home) if source.byte_len() > 0 && self.scheduler.reaches(source.backend()) => {
                self.after_work_of(&home, |_| then(source));
            }
            Some(home) => self.pin(home.device(), source, |_, pinned| then(pinned)),
        }
    }

    /// Fills `sink` to its length from the beginning of `origin`, and later calls `then`.
    pub(super) fn cross(&self, origin: Origin, sink: Sink, then: AfterFetch) {
        let is_direct = matches!(origin, Origin::There(Remote { is_direct: true, .. }))
            && (sink.home_queue().is_none() || self.scheduler.reaches(sink.backend()));
        self.crossings.borrow_mut().queued.push_back(Crossing {
            origin,
            chunk: if is_direct { usize::MAX } else { CHUNK },
            under_way: Cell::new(0),
            target: RefCell::new(Some((SinkChunks::new(sink), then))),
        });
        self.start_crossing();
    }

    fn start_crossing(&self) {
        let mut crossings = self.crossings.borrow_mut();
        if crossings.started < MOST_CROSSINGS
            && let Some(crossing) = crossings.queued.pop_front()
        {
            crossings.started += 1;
            drop(crossings);
            self.advance(&Rc::new(crossing));
        }
    }

    fn advance(&self, crossing: &Rc<Crossing>) {
        let Crossing { chunk, under_way, target, .. } = &**crossing;
        let next = || target.borrow_mut().as_mut()?.0.take(*chunk);
        while under_way.get() < WINDOW
            && let Some((range, part)) = next()
        {
            under_way.update(|count| count + 1);
            self.carry(crossing, range, part);
        }
        if under_way.get() == 0
            && let Some((parts, then)) = target.take()
        {
            self.crossings.borrow_mut().started -= 1;
            match parts.join() {
                Some(sink) => then(self, sink),
                None => self.scheduler.fail("the provider has kept a buffer that it returned"),
            }
            self.start_crossing();
        }
    }

    fn carry(&self, crossing: &Rc<Crossing>, range: Range<usize>, part: Sink) {
        let whole = crossing.clone();
        let then = Box::new(move |this: &Self, part: Sink| {
            drop(part);
            whole.under_way.update(|count| count - 1);
            this.advance(&whole);
        });
        match &crossing.origin {
            Origin::Here(source) => {
                self.hop(source.part(range).expect("chunks are whole pages"), part, then);
            }
            Origin::There(remote) => {
                let this = self.shared();
                (remote.pull)(range, Box::new(move |chunk| this.unload(chunk, part, then)));
            }
        }
    }

    fn unload(&self, mut chunk: Payload, part: Sink, then: AfterFetch) {
        if chunk.byte_len() != part.byte_len() {
            return self.scheduler.fail("a chunk came that is not as long as was asked");
        }
        match chunk.take_offer() {
            Some(offer) => self.fetch_into(offer, part, then),
            None => self.hop(chunk.into_source(), part, then),
        }
    }
}
