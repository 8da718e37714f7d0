//! What `+stats` counts on a PE.

use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::scheduler::site::MethodInfo;

/// Which part of an entry runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum EntryPhase {
    Regular,
    Post,
    /// A `serial` block of its SDAG, with that block's label or line.
    Serial(&'static str),
}

impl EntryPhase {
    /// How traces and statistics name this part of `method`.
    pub(super) fn name(self, MethodInfo { chare, name, .. }: &MethodInfo) -> String {
        match self {
            Self::Regular => format!("{chare}::{name}"),
            Self::Post => format!("{chare}::{name} (post)"),
            Self::Serial(block) => format!("{chare}::{name} {block}"),
        }
    }
}

/// How much one method has been used.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) runs: u64,
    /// The method's time, without that of the methods that it has called directly.
    pub(crate) time: Duration,
    pub(crate) longest: Duration,
    /// The chare that had the longest run.
    pub(crate) longest_in: String,
    /// The size of the arguments that were sent to it.
    pub(crate) bytes: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.runs += other.runs;
        self.time += other.time;
        if other.longest > self.longest {
            (self.longest, self.longest_in) = (other.longest, other.longest_in);
        }
        self.bytes += other.bytes;
    }
}

/// Whether a post came before the match that it has met.
#[derive(Clone, Copy)]
pub(crate) enum Timing {
    Early,
    Late,
}

/// How one PE has spent its time, and when its posts came.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) life: Duration,
    pub(crate) in_entries: Duration,
    pub(crate) idle: Duration,
    pub(crate) early_posts: u64,
    pub(crate) late_posts: u64,
}
