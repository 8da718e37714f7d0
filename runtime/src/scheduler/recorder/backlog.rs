//! [`Backlog`]: what the PEs of a process have recorded, and its supervisor has yet to write.
//!
//! The more it holds, the longer the PEs run undisturbed, and the more a job that is killed loses. So it holds what can be written in
//! [`LONGEST_LAG`], at the speed that writing has had so far.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use charmeuse_net::PeId;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::json::Prefixes;
use super::statistics::{Totals, Usage};
use super::timeline::Timeline;

const LONGEST_LAG: Duration = Duration::from_millis(500);
/// The bounds of the backlog's room, in bytes. A message takes 64.
const ROOM: RangeInclusive<usize> = if cfg!(test) { 1 << 16 } else { 256 << 10 }..=128 << 20;
/// How much of the weight of earlier writes is left after each new one.
const DECAY: f64 = 0.95;

/// What a process tells the job's first one.
#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    /// JSON.
    Events(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A PE's statistics, once, at its end.
    Statistics(PeId, Totals, Vec<(String, Usage)>),
}

/// The contents of a [`Backlog`].
#[derive(Default)]
struct Queues {
    /// Each timeline comes with its size, and `bytes` is their sum.
    timelines: VecDeque<(Timeline, usize)>,
    bytes: usize,
    /// The PEs' names and statistics, which go before any timeline.
    records: Vec<Record>,
    /// The timelines that the PEs are adding to.
    current: Vec<Arc<Mutex<Timeline>>>,
    /// The sizes of the timelines that were written lately, and the seconds that they took.
    written: (f64, f64),
    is_closed: bool,
}

impl Queues {
    fn push(&mut self, timeline: Timeline) {
        let bytes = timeline.bytes();
        self.bytes += bytes;
        self.timelines.push_back((timeline, bytes));
    }

    fn room(&self) -> usize {
        let (bytes, seconds) = self.written;
        // Before the first write this is NaN, which becomes 0.
        ((bytes / seconds * LONGEST_LAG.as_secs_f64()) as usize).clamp(*ROOM.start(), *ROOM.end())
    }
}

/// Which timeline to write next.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    OldestFirst,
    /// There may not be time for all, and the last events before a failure matter most.
    NewestFirst,
}

/// A bounded queue from a process's recorders to its supervisor.
#[derive(Default)]
pub(crate) struct Backlog {
    queues: Mutex<Queues>,
    has_room: Condvar,
    /// Only the thread that writes takes this lock.
    prefixes: Mutex<Prefixes>,
}

impl Backlog {
    /// Adds a PE's name, and lets each [sweep](Self::sweep) take from its timeline.
    pub(super) fn watch(&self, current: Arc<Mutex<Timeline>>) {
        self.push_record(Record::Events(current.lock().names_to_json()));
        self.queues.lock().current.push(current);
    }

    /// Adds a timeline, once there is room.
    pub(super) fn push(&self, timeline: Timeline) {
        let mut queues = self.queues.lock();
        self.has_room.wait_while(&mut queues, |it| it.bytes >= it.room() && !it.is_closed);
        if !queues.is_closed {
            queues.push(timeline);
        }
    }

    pub(super) fn push_record(&self, record: Record) {
        self.queues.lock().records.push(record);
    }

    /// Adds what the PEs have recorded and not yet handed over, and returns how many timelines then wait.
    pub(crate) fn sweep(&self) -> usize {
        let mut queues = self.queues.lock();
        let swept = Vec::from_iter(queues.current.iter().filter_map(|it| it.lock().take()));
        swept.into_iter().for_each(|timeline| queues.push(timeline));
        queues.timelines.len()
    }

    /// Whether the PEs would soon have to wait.
    pub(crate) fn is_filling_up(&self) -> bool {
        let queues = self.queues.lock();
        queues.bytes >= queues.room() / 4 * 3
    }

    pub(crate) fn pop_record(&self) -> Option<Record> {
        self.queues.lock().records.pop()
    }

    /// Takes a timeline, and turns it into text. The result has the size that it had.
    pub(crate) fn pop_events(&self, order: Order) -> Option<(Record, usize)> {
        let mut queues = self.queues.lock();
        let (timeline, bytes) = match order {
            Order::OldestFirst => queues.timelines.pop_front(),
            Order::NewestFirst => queues.timelines.pop_back(),
        }?;
        queues.bytes -= bytes;
        drop(queues);
        self.has_room.notify_all();
        Some((Record::Events(timeline.to_json(&mut self.prefixes.lock())), bytes))
    }

    /// Says how long it has taken to pop a timeline of this size, and to write it.
    pub(crate) fn on_written(&self, bytes: usize, time: Duration) {
        let (all_bytes, seconds) = &mut self.queues.lock().written;
        (*all_bytes, *seconds) =
            (DECAY * *all_bytes + bytes as f64, DECAY * *seconds + time.as_secs_f64());
        self.has_room.notify_all();
    }

    /// Lets no PE wait any more, since nothing more will be written.
    pub(crate) fn close(&self) {
        *self.queues.lock() = Queues { is_closed: true, ..Queues::default() };
        self.has_room.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use charmeuse_net::Topology;

    use super::*;
    use crate::world::World;

    impl Backlog {
        pub(crate) fn push_sends(&self, count: usize) {
            let world = World::new(0, Topology { processes: 1, per_process: 1 }, PeId(0));
            self.push(Timeline { sends: vec![count as u64; count], ..Timeline::new(world) });
        }
    }

    #[test]
    fn a_pe_waits_for_room_and_loses_nothing() {
        let (backlog, sends, mut written) = (Backlog::default(), ROOM.start() / 8 / 4, 0);
        std::thread::scope(|scope| {
            scope.spawn(|| (0..12).for_each(|_| backlog.push_sends(sends)));
            while written < 12 * sends {
                assert!(backlog.queues.lock().bytes <= *ROOM.start());
                if let Some((Record::Events(text), _)) = backlog.pop_events(Order::OldestFirst) {
                    written += String::from_utf8(text).unwrap().matches("\"send\"").count();
                }
            }
        });
        backlog.close();
        (0..12).for_each(|_| backlog.push_sends(sends));
        assert!(backlog.pop_events(Order::OldestFirst).is_none());
    }

    #[test]
    fn the_room_follows_the_speed_of_writing() {
        let backlog = Backlog::default();
        let rooms = [1, 10, 100, 100_000].map(|millis| {
            (0..500).for_each(|_| backlog.on_written(1_000_000, Duration::from_millis(millis)));
            backlog.queues.lock().room().next_multiple_of(1000) / 100_000
        });
        assert_eq!(rooms, [ROOM.end() / 100_000, 500, 50, 0]);
    }
}
