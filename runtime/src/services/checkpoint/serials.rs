//! The counts from which PEs make ids. A checkpoint keeps them, so that a restart gives no id twice.

use serde::{Deserialize, Serialize};

use crate::chare::call::multicast::Multicasts;
use crate::chare::lifecycle::collections::Collections;
use crate::chare::lifecycle::singletons::Singletons;
use crate::chare::waiting::timers::Timers;
use crate::matching::Matcher;
use crate::scheduler::part;

/// For each kind of id that PEs make, how many one PE has made, or the most that any has.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Serials {
    pub(super) collections: u32,
    pub(super) singletons: u64,
    pub(super) multicasts: u64,
    pub(super) posts: u64,
    pub(super) timers: u64,
}

impl Serials {
    pub(super) fn max(self, other: Self) -> Self {
        Self {
            collections: self.collections.max(other.collections),
            singletons: self.singletons.max(other.singletons),
            multicasts: self.multicasts.max(other.multicasts),
            posts: self.posts.max(other.posts),
            timers: self.timers.max(other.timers),
        }
    }
}

part! {
    /// The part of a PE that reads and sets the counts which a checkpoint keeps as [`Serials`].
    pub(crate) struct SerialCounters {
        uses(
            matcher: Matcher, timers: Timers, multicasts: Multicasts, singletons: Singletons,
            collections: Collections,
        );
    }
}

impl SerialCounters {
    pub(super) fn get(&self) -> Serials {
        Serials {
            collections: self.collections.created.get(),
            singletons: self.singletons.created.get(),
            multicasts: self.multicasts.sent.get(),
            posts: self.matcher.posts_made.get(),
            timers: self.timers.made.get(),
        }
    }

    pub(super) fn set(&self, serials: Serials) {
        self.collections.created.set(serials.collections);
        self.singletons.created.set(serials.singletons);
        self.multicasts.sent.set(serials.multicasts);
        self.matcher.posts_made.set(serials.posts);
        self.timers.made.set(serials.timers);
    }
}
