//! Learning when a buffer that was sent is free again.

use std::cell::RefCell;

use charmeuse_memory::Source;
use slab::Slab;

use crate::scheduler::{PeLocal, Scheduler, part};
use crate::trim::Trim;

part! {
    /// The part of a PE that waits for the last handle to a sent buffer to be dropped, which another thread may
    /// do.
    pub(crate) struct SourceWatches {
        uses(scheduler: Scheduler);
        waiting: RefCell<Slab<OnReleased>>,
    }
}

/// Takes back a buffer that has been sent.
type OnReleased = Box<dyn FnOnce(Source)>;

impl SourceWatches {
    /// Returns a handle to the memory of `source`. Once that and its clones are gone, this PE calls `then`.
    pub(crate) fn watch(&self, source: Source, then: impl FnOnce(Source) + 'static) -> Source {
        let (place, mailbox) =
            (self.waiting.borrow_mut().insert(Box::new(then)), self.scheduler.mailbox().clone());
        source.with_release_hook(move |source| {
            _ = mailbox.submit(Self::task(move |this| {
                let then = this.waiting.borrow_mut().remove(place);
                this.waiting.borrow_mut().trim();
                then(source);
            }));
        })
    }
}
