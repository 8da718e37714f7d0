//! Copies within a process that may have a device at either end.
//!
//! Within one device, or from pinned memory to a device, that is one copy. Any other goes through pinned memory.

use charmeuse_memory::device::{Device, Queue, QueueExt};
use charmeuse_memory::{DeviceCopy, Sink, Source};

use crate::scheduler::{PeLocal, Scheduler};

/// What follows a transfer, which is given the buffer that has been filled.
pub(crate) type AfterTransfer = Box<dyn FnOnce(Sink)>;

/// Whether a device copies from `source` to `sink` in one step.
pub(super) fn is_one_copy(source: &Source, sink: &Sink) -> bool {
    match (source.home_queue(), sink.home_queue()) {
        (Some(from), Some(to)) => from.device() == to.device(),
        (None, Some(_)) => source.is_pinned(),
        (_, None) => false,
    }
}

/// Fills `sink` with `source`, which fits, in one piece. If either is on a device, `then` is called later.
pub(super) fn copy_whole(
    scheduler: &Scheduler,
    source: Source,
    mut sink: Sink,
    then: AfterTransfer,
) {
    match source.home_queue().or(sink.home_queue()).map(|queue| queue.device().clone()) {
        None => {
            sink.fill(&source);
            drop(source);
            then(sink);
        }
        Some(_) if is_one_copy(&source, &sink) => start_copy(scheduler, source, sink, then),
        Some(device) => {
            // The source goes back to its sender only when the sink is full.
            let held = source.clone();
            let then = Box::new(move |sink| {
                drop(held);
                then(sink);
            });
            pin(scheduler, &device, source, move |pinned| {
                Scheduler::with(|it| copy_whole(it, pinned, sink, then))
            });
        }
    }
}

/// Calls `then` with a copy of `source` in the device's pinned memory.
fn pin(
    scheduler: &Scheduler,
    device: &Device,
    source: Source,
    then: impl FnOnce(Source) + 'static,
) {
    let Some(mut pinned) = scheduler.unless_failed(Sink::pinned(device, source.byte_len())) else {
        return;
    };
    if source.home_queue().is_some() {
        return start_copy(scheduler, source, pinned, Box::new(|pinned| then(pinned.into())));
    }
    pinned.fill(&source);
    then(pinned.into());
}

fn start_copy(scheduler: &Scheduler, source: Source, sink: Sink, then: AfterTransfer) {
    let Some(copy) = scheduler.unless_failed(DeviceCopy::start(source, sink)) else { return };
    scheduler.after_event(copy.event(), move || {
        _ = Scheduler::with(|it| it.unless_failed(copy.finish())).map(then)
    });
}

/// Calls `then` once the work so far of `queue` is done.
pub(crate) fn after_work_of(scheduler: &Scheduler, queue: &Queue, then: impl FnOnce() + 'static) {
    if let Some(event) = scheduler.unless_failed(queue.record_event()) {
        scheduler.after_event(event, then);
    }
}

/// Calls `then` with the bytes of `source`, in memory that the network can send from.
pub(super) fn expose(scheduler: &Scheduler, source: Source, then: impl FnOnce(Source) + 'static) {
    match source.home_queue().cloned() {
        None => then(source),
        Some(queue) if source.byte_len() > 0 && scheduler.network_reaches(source.backend()) => {
            after_work_of(scheduler, &queue, || then(source));
        }
        Some(queue) => pin(scheduler, queue.device(), source, then),
    }
}
