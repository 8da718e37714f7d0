//! [`WallTime`]: an instant that can be stored and sent.

use std::ops::Sub;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// An instant by the wall clock. Unlike an [`Instant`](std::time::Instant), it can be in a message,
/// and in a chare that moves or is saved.
///
/// Times from two hosts agree as well as their clocks do. A difference is never negative, and one
/// across a restart includes the time in which the job did not run.
///
/// ```
/// # use charmeuse::{Job, WallTime, rpc};
/// # Job::new().pes(2).call::<(), _>(async |_| {
/// let began = WallTime::now();
/// let (returned, latency) = rpc(1, began, |_, began| (began, began.elapsed())).await;
/// println!("the request took {latency:?}");
/// assert_eq!(returned, began);
/// # }).unwrap();
/// ```
#[doc(alias = "CkWallTimer")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WallTime(SystemTime);

impl WallTime {
    /// The present instant.
    pub fn now() -> Self {
        Self(SystemTime::now())
    }

    /// The time since this instant.
    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }
}

impl Sub for WallTime {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.duration_since(earlier.0).unwrap_or_default()
    }
}
