//! [`Trimming`]: has the parts of a PE give back the memory that bursts have left in them.

use std::cell::Cell;

use crate::chare::entry::parking::Parking;
use crate::chare::lifecycle::dormancy::Dormancy;
use crate::chare::lifecycle::seeds::Seeds;
use crate::chare::migration::departure::Departures;
use crate::chare::object::directory::Directory;
use crate::chare::ordering::outbox::Outbox;
use crate::chare::ordering::tree_query::TreeQueries;
use crate::chare::waiting::executor::Executor;
use crate::chare::waiting::reply::Replies;
use crate::chare::waiting::timers::Timers;
use crate::scheduler::{Scheduler, part};

/// A PE that is never idle trims after so many tasks.
const LONGEST_INTERVAL: u64 = 1 << 20;

part! {
    /// The part of a PE that [trims](crate::trim) the others: when it has been idle for a whole detection round, and
    /// now and then if it is busy.
    pub(super) struct Trimming {
        uses(
            scheduler: Scheduler, directory: Directory, queries: TreeQueries, outbox: Outbox, dormancy: Dormancy,
            parking: Parking, executor: Executor, replies: Replies, timers: Timers, departures: Departures, seeds: Seeds,
        );
        tasks_at_last_trim: Cell<u64>,
    }
}

impl Trimming {
    #[inline]
    pub(super) fn trim_if_overdue(&self) {
        if self.scheduler.tasks_run() - self.tasks_at_last_trim.get() > LONGEST_INTERVAL {
            self.trim();
        }
    }

    #[cold]
    pub(super) fn trim(&self) {
        self.tasks_at_last_trim.set(self.scheduler.tasks_run());
        self.scheduler.trim();
        self.directory.trim();
        self.queries.trim();
        self.outbox.trim();
        self.dormancy.sweep();
        self.parking.trim();
        self.executor.trim();
        self.replies.trim();
        self.timers.trim();
        self.departures.trim();
        self.seeds.trim();
        charmeuse_memory::trim_caches();
    }
}
