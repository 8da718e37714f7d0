//! [`SdagDriver`]: what running SDAG code needs of its PE.

use std::cell::Cell;

use crate::chare::object::directory::Directory;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::runner::Runner;
use crate::chare::waiting::executor::Executor;
use crate::message::{Refnum, Wire};
use crate::scheduler::{Scheduler, part};

part! {
    /// The part of a PE that runs its chares' SDAG.
    pub(crate) struct SdagDriver {
        uses(
            pub(super) scheduler: Scheduler, pub(super) wire: Wire, pub(super) runner: Runner, pub(super) directory: Directory,
            pub(super) executor: Executor,
        );
        pub(super) unclaimed: Cell<usize>,
    }
}

impl SdagDriver {
    /// How many messages on this PE wait for a `when`.
    pub(crate) fn unclaimed(&self) -> usize {
        self.unclaimed.get()
    }

    /// Says which reference number the chare's code sees from here on.
    #[inline(always)]
    pub(super) fn set_refnum(&self, refnum: Option<Refnum>) {
        self.wire.replace_refnum(refnum);
    }

    /// Whether the chare or the job has ended.
    #[inline(always)]
    pub(super) fn must_stop(&self, chare: &ChareRecord) -> bool {
        !chare.is_alive() || self.runner.is_exiting() || self.scheduler.has_ended()
    }
}
