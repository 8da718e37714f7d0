//! Work that waits for a device.
//!
//! The PE polls, since a driver's own callbacks are slow and stop the queue. It does so less often the
//! longer nothing has finished, which adds a sixteenth to a wait at most, and lets it sleep.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use charmeuse_memory::device;
use charmeuse_memory::device::QueueEvent;

const LONGEST_PAUSE: Duration = Duration::from_micros(500);

type Continuation = Box<dyn FnOnce()>;

/// The events in devices' queues that one PE waits for, each with what follows it.
#[derive(Default)]
pub(super) struct DeviceEvents {
    /// The events of each queue, in the queue's order. No list is empty.
    by_queue: Vec<VecDeque<(QueueEvent, Continuation)>>,
    /// When an event was last added or completed, and when to poll next. `None` if there are no events.
    times: Option<(Instant, Instant)>,
}

impl DeviceEvents {
    pub(super) fn next_poll(&self) -> Option<Instant> {
        self.times.map(|(_, next)| next)
    }

    pub(super) fn add(&mut self, now: Instant, event: QueueEvent, then: Continuation) {
        let is_its_queue = |events: &&mut VecDeque<(QueueEvent, _)>| {
            events.front().is_some_and(|(first, _)| first.queue() == event.queue())
        };
        match self.by_queue.iter_mut().find(is_its_queue) {
            Some(events) => events.push_back((event, then)),
            None => self.by_queue.push([(event, then)].into()),
        }
        self.times = Some((now, now));
    }

    /// Polls if that is due, and returns what follows the events that are complete.
    pub(super) fn take_complete(
        &mut self,
        now: Instant,
        is_complete: impl Fn(&QueueEvent) -> device::Result<bool>,
    ) -> device::Result<Vec<Continuation>> {
        let mut due = Vec::new();
        let Some((changed, _)) = self.times.filter(|&(_, next)| next <= now) else {
            return Ok(due);
        };
        for events in &mut self.by_queue {
            while events.front().map_or(Ok(false), |(event, _)| is_complete(event))? {
                due.extend(events.pop_front().map(|(_, then)| then));
            }
        }
        self.by_queue.retain(|events| !events.is_empty());
        let changed = if due.is_empty() { changed } else { now };
        let next = now + LONGEST_PAUSE.min((now - changed) / 16);
        self.times = (!self.by_queue.is_empty()).then_some((changed, next));
        Ok(due)
    }
}
