//! [`Wire`]: what a PE keeps for the frames that it writes and reads.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;

use charmeuse_memory::{Source, Task};
use charmeuse_net::PeId;

use super::format::LONGEST_BUFFERED;
use super::lending::{Lending, send_receipt};
use super::options::{Options, Refnum};
use super::payload::Receipt;
use crate::scheduler::{PeLocal, Priority, Scheduler, part};

part! {
    /// The part of a PE that holds the payloads which other processes have yet to receive, and the options of
    /// the message that is being handled.
    pub(crate) struct Wire {
        uses(pub(super) scheduler: Scheduler);
        pub(super) lending: Lending = Lending::new(&scheduler),
        /// In a simulation, the payloads of the frame that is being written or read within a process.
        pub(super) shared_payloads: RefCell<VecDeque<Source>>,
        /// The options of the message that is being handled.
        pub(crate) options: Cell<Options>,
    }
}

impl Wire {
    /// Whether what is sent with `options` goes to `to` as it is, and is not serialised.
    #[inline]
    pub(crate) fn moves_to(&self, to: PeId, options: &Options) -> bool {
        self.scheduler.moves_to(to) || (options.must_move && self.scheduler.world.is_local(to))
    }

    /// Makes `options` the current ones during `work`.
    #[inline]
    pub(crate) fn with_options<R>(&self, options: Options, work: impl FnOnce() -> R) -> R {
        let outer = self.options.replace(options);
        let result = work();
        self.options.set(outer);
        result
    }

    /// Sets the reference number that the running code sees, and returns the one before.
    #[inline(always)]
    pub(crate) fn replace_refnum(&self, refnum: Option<Refnum>) -> Option<Refnum> {
        self.options.replace(Options { refnum, ..self.options.get() }).refnum
    }

    /// Has this PE run `task` under `options`, when their priority says.
    pub(crate) fn queue(&self, options: Options, task: Task) {
        if options.is_plain() {
            return self.scheduler.enqueue(task);
        }
        let run = Self::task(move |this| this.with_options(options, || task.run()));
        self.scheduler.enqueue_with(options.priority, run);
    }

    /// As [`queue`](Self::queue), on any PE of this process.
    pub(crate) fn queue_on(&self, to: PeId, options: Options, task: Task) {
        if options.priority == Priority::NORMAL {
            let run = move |this: &Self| this.with_options(options, || task.run());
            return self.scheduler.run_on(to, Self::bind(run));
        }
        let queue = move |this: &Self| this.queue(options, task);
        if to == self.scheduler.me() {
            queue(self);
        } else if options.priority.is_urgent() {
            self.scheduler.run_next_on(to, Self::task(queue));
        } else {
            self.scheduler.run_on(to, Self::bind(queue));
        }
    }

    /// A task that goes on with the current message later, under the same options. If they have a priority, it only
    /// queues `task` with that.
    #[inline(always)]
    pub(crate) fn keeping_options(&self, task: Task) -> Task {
        let options = self.options.get();
        if options.is_plain() { task } else { Self::queued_with(options, task) }
    }

    /// A task that [queues](Self::queue) `task`.
    #[cold]
    pub(crate) fn queued_with(options: Options, task: Task) -> Task {
        Self::task(move |this| this.queue(options, task))
    }

    /// The longest [buffered payload](super::Encoder::buffered_payload) that is sure to be copied into its frame.
    #[inline]
    pub(crate) fn longest_copied(&self) -> usize {
        self.scheduler.longest_inline().min(LONGEST_BUFFERED)
    }

    /// A part of the payload that this PE holds for `receipt`.
    pub(crate) fn held_part(&self, receipt: Receipt, range: Range<usize>) -> Option<Source> {
        self.lending.held_part(receipt, range)
    }

    /// Tells the sender of a payload that it has been received.
    pub(crate) fn send_receipt(&self, receipt: Receipt) {
        send_receipt(&self.scheduler, receipt);
    }

    /// Has this PE send `receipt` once `source` and its clones are gone.
    pub(crate) fn with_receipt(&self, source: Source, receipt: Option<Receipt>) -> Source {
        let Some(receipt) = receipt else { return source };
        let mailbox = self.scheduler.mailbox().clone();
        source.with_release_hook(move |_| {
            _ = mailbox.submit(Self::task(move |this| this.send_receipt(receipt)))
        })
    }

    /// Does a piece of the copy that a borrower of this PE's memory is making, and tells whether there was one.
    #[inline]
    pub(crate) fn help_borrower(&self) -> bool {
        self.lending.help()
    }
}
