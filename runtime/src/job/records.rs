//! Forwards what the PEs record for `+trace` and `+stats` up the tree of processes, to the [`Collector`].
//!
//! Writing a trace takes a core from the PEs, and so disturbs what it measures. So that is put off until a sweep, or until the backlog
//! fills up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use charmeuse_net::launch::ProcessTree;
use charmeuse_net::threads::EventFd;

use super::collector::Collector;
use crate::scheduler::recorder::{Backlog, Order, Record, Recording, RecordingOptions};

/// How often the supervisor writes all that the PEs have recorded.
const SWEEP: Duration = Duration::from_millis(500);

/// The supervisor's end of the backlog.
pub(super) struct RecordForwarder {
    backlog: Arc<Backlog>,
    /// How many of the backlog's timelines were there at the last sweep.
    due: usize,
    order: Order,
    /// This is `None` unless the job has a timeline.
    next_sweep: Option<Instant>,
    collector: Option<Collector>,
}

impl RecordForwarder {
    /// Makes both ends of the backlog. There is no end for the PEs unless something is to be recorded.
    pub(super) fn new(
        wanted: Option<RecordingOptions>,
        epoch: (Instant, Duration),
        collector: Option<Collector>,
        wakeup: Arc<EventFd>,
    ) -> (Self, Option<Recording>) {
        let backlog = Arc::<Backlog>::default();
        let on_added = Arc::new(move |backlog: &Backlog| {
            if backlog.is_filling_up() {
                wakeup.signal();
            }
        });
        let recording = wanted.map(|wanted| Recording {
            wanted,
            epoch,
            backlog: backlog.clone(),
            on_added,
            ticker: Some(Arc::default()),
        });
        let next_sweep = wanted.filter(|it| it.timeline).map(|_| Instant::now() + SWEEP);
        (Self { backlog, due: 0, order: Order::OldestFirst, next_sweep, collector }, recording)
    }

    pub(super) fn until_sweep(&self) -> Option<Duration> {
        self.next_sweep.map(|time| time.saturating_duration_since(Instant::now()))
    }

    /// Makes all that has been recorded so far due.
    pub(super) fn sweep(&mut self) {
        self.due = self.backlog.sweep();
        self.next_sweep = self.next_sweep.map(|_| Instant::now() + SWEEP);
    }

    pub(super) fn pass_on(&mut self, record: Record, peers: &mut ProcessTree) {
        match &mut self.collector {
            Some(collector) => collector.take(record),
            None => peers.send_to_parent(&record),
        }
    }

    /// From now on writes the latest events first, as a failed job has only so much time.
    pub(super) fn on_failure(&mut self) {
        self.order = Order::NewestFirst;
        self.sweep();
    }

    /// Forwards what is left when a job is abandoned, as its PEs may never hand that over.
    pub(super) fn on_abandoned(&mut self, peers: &mut ProcessTree) {
        self.pass_on_until(Instant::now() + SWEEP, peers);
    }

    fn pass_on_until(&mut self, deadline: Instant, peers: &mut ProcessTree) {
        while let Some(record) = self.backlog.pop_record() {
            self.pass_on(record, peers);
        }
        self.on_failure();
        while Instant::now() < deadline && self.pass_on_next(peers) {}
    }

    /// Forwards one record of this process, and tells whether one was due.
    pub(super) fn pass_on_next(&mut self, peers: &mut ProcessTree) -> bool {
        if let Some(record) = self.backlog.pop_record() {
            self.pass_on(record, peers);
            return true;
        }
        if self.until_sweep() == Some(Duration::ZERO) {
            self.sweep();
        }
        let (is_due, began) = (self.due > 0 || self.backlog.is_filling_up(), Instant::now());
        self.due = self.due.saturating_sub(1);
        let Some((events, bytes)) = is_due.then(|| self.backlog.pop_events(self.order)).flatten()
        else {
            return false;
        };
        self.pass_on(events, peers);
        self.backlog.on_written(bytes, began.elapsed());
        true
    }
}

impl Drop for RecordForwarder {
    fn drop(&mut self) {
        self.backlog.close();
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use rustix::fs::{MemfdFlags, memfd_create};

    use super::*;
    use crate::Job;

    #[test]
    fn an_abandoned_job_writes_its_latest_events_first_while_there_is_time() {
        let written = |time_left| {
            let file = memfd_create("trace", MemfdFlags::CLOEXEC).unwrap();
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            let (job, wakeup) = (Job::new().trace(&path), Arc::new(EventFd::new().unwrap()));
            let (epoch, collector) = ((Instant::now(), Duration::ZERO), Collector::new(&job).ok());
            let (mut records, recording) =
                RecordForwarder::new(job.recording(), epoch, collector, wakeup);
            [3, 1]
                .into_iter()
                .for_each(|count| recording.as_ref().unwrap().backlog.push_sends(count));
            records.pass_on_until(Instant::now() + time_left, &mut ProcessTree::default());
            std::fs::read_to_string(path).unwrap()
        };
        let text = written(Duration::from_secs(3600));
        let times = Vec::from_iter(text.split(r#""ts":0.00"#).skip(1).map(|rest| &rest[..1]));
        assert_eq!(times, ["1", "3", "3", "3"]);
        assert_eq!(written(Duration::ZERO).lines().count(), 1);
    }
}
