//! [`External`]: sending from threads that are not PEs.

use std::fmt;
use std::sync::Arc;

use super::pe::Pe;
use crate::provider::threads::Mailbox;

/// Lets any thread use proxies, callbacks and readonlies, by running a closure on the PE that made
/// this handle with [`Cx::external`](crate::Cx::external).
///
/// While one exists the job is never reported as stalled, since its thread may yet send.
#[derive(Clone)]
#[expect(clippy::redundant_allocation, reason = "the outer count is that of the handles")]
pub struct External(Arc<Arc<Mailbox>>);

/// The job has ended, so the closure was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the job has ended")]
#[non_exhaustive]
pub struct JobEnded;

impl External {
    pub(crate) fn new(mailbox: Arc<Mailbox>) -> Self {
        Self(Arc::new(mailbox))
    }

    pub(crate) fn has_clones(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Queues `work`, which runs between two entries unless the job ends first.
    ///
    /// # Errors
    ///
    /// If the job has ended already.
    pub fn run(&self, work: impl FnOnce() + Send + 'static) -> Result<(), JobEnded> {
        self.0.submit(Pe::task(|pe| pe.pause.admit(pe, |_| work()))).map_err(|_| JobEnded)
    }
}

impl fmt::Debug for External {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("External").finish_non_exhaustive()
    }
}
