//! Forwards what the PEs record for `+trace` and `+stats` up the tree of processes, to the [`Collector`].

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use charmeuse_net::launch::ProcessTree;
use charmeuse_net::threads::EventFd;

use super::collector::Collector;
use crate::scheduler::recorder::{PendingEvents, Record, Recording, RecordingOptions};

/// A PE that hands over a record blocks while this many are queued.
const QUEUED: usize = 16;
/// How often the supervisor takes the events that the PEs have recorded and not yet handed over.
const SWEEP: Duration = Duration::from_millis(500);

/// The supervisor's end of the queue of records.
pub(super) struct RecordForwarder {
    queued: mpsc::Receiver<Record>,
    pending: PendingEvents,
    swept: Vec<Record>,
    /// When to take the PEs' pending events next. This is `None` unless the job has a timeline.
    next_sweep: Option<Instant>,
    collector: Option<Collector>,
}

impl RecordForwarder {
    /// Makes both ends of the queue. There is no end for the PEs unless something is to be recorded.
    pub(super) fn new(
        wanted: Option<RecordingOptions>,
        epoch: (Instant, Duration),
        collector: Option<Collector>,
        wakeup: Arc<EventFd>,
    ) -> (Self, Option<Recording>) {
        let ((queue, queued), pending) = (mpsc::sync_channel(QUEUED), PendingEvents::default());
        let hand_over = Arc::new(move |record| {
            _ = queue.send(record);
            wakeup.signal();
        });
        let recording = wanted.map(|wanted| Recording {
            wanted,
            epoch,
            hand_over,
            pending: pending.clone(),
            ticker: Some(Arc::default()),
        });
        let next_sweep = wanted.filter(|it| it.timeline).map(|_| Instant::now() + SWEEP);
        (Self { queued, pending, swept: Vec::new(), next_sweep, collector }, recording)
    }

    pub(super) fn until_sweep(&self) -> Option<Duration> {
        self.next_sweep.map(|time| time.saturating_duration_since(Instant::now()))
    }

    pub(super) fn pass_on(&mut self, record: Record, peers: &mut ProcessTree) {
        match &mut self.collector {
            Some(collector) => collector.take(record),
            None => peers.send_to_parent(&record),
        }
    }

    /// Forwards what is left when a job is abandoned, as its PEs may never hand that over. If the file is slow,
    /// only the older events reach it.
    pub(super) fn sweep_now(&mut self, peers: &mut ProcessTree) {
        self.sweep_until(Instant::now() + SWEEP, peers);
    }

    fn sweep_until(&mut self, deadline: Instant, peers: &mut ProcessTree) {
        let mut last = std::mem::take(&mut self.swept);
        last.extend(self.queued.try_iter().take(QUEUED).chain(self.pending.take()));
        for record in last {
            if matches!(record, Record::Statistics(..)) || Instant::now() < deadline {
                self.pass_on(record, peers);
            }
        }
    }

    /// Forwards one record of this process, and tells whether there was one.
    pub(super) fn pass_on_next(&mut self, peers: &mut ProcessTree) -> bool {
        if self.swept.is_empty() && self.until_sweep() == Some(Duration::ZERO) {
            (self.swept, self.next_sweep) = (self.pending.take(), Some(Instant::now() + SWEEP));
        }
        let next = self.swept.pop().or_else(|| self.queued.try_recv().ok());
        next.map(|record| self.pass_on(record, peers)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use rustix::fs::{MemfdFlags, memfd_create};

    use super::*;
    use crate::Job;

    #[test]
    fn an_abandoned_job_writes_what_was_handed_over_while_there_is_time() {
        let written = |time_left| {
            let file = memfd_create("trace", MemfdFlags::CLOEXEC).unwrap();
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            let (job, wakeup) = (Job::new().trace(&path), Arc::new(EventFd::new().unwrap()));
            let (epoch, collector) = ((Instant::now(), Duration::ZERO), Collector::new(&job).ok());
            let (mut records, recording) =
                RecordForwarder::new(job.recording(), epoch, collector, wakeup);
            records.swept.push(Record::Events("swept, ".into()));
            (recording.unwrap().hand_over)(Record::Events("queued".into()));
            records.sweep_until(Instant::now() + time_left, &mut ProcessTree::default());
            std::fs::read_to_string(path).unwrap()
        };
        assert!(written(Duration::from_secs(3600)).ends_with("}swept, queued"));
        assert!(written(Duration::ZERO).ends_with('}'));
    }
}
