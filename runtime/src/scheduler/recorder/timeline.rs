//! [`Timeline`]: one PE's events, as it records them.
//!
//! A PE only stores numbers and addresses. The supervisor of its process [turns them into text](super::json) later, since that takes
//! many times as long as a short message does.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroU64;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::statistics::EntryPhase;
use crate::scheduler::site::Site;
use crate::world::World;

/// A time since the job's start, or the length of one.
pub(crate) type Nanos = u64;

/// An arrow must begin and end inside a slice, and a viewer may round a time by a nanosecond.
pub(super) const TICK: Nanos = 2;
/// How many events of one kind a PE gathers before it hands its timeline over.
const PIECE: usize = 1024;

/// The start of an arrow in a trace: where and when something was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(super) pe: PeId,
    pub(super) nanos: NonZeroU64,
}

impl Stamp {
    #[inline]
    pub(super) fn new(pe: PeId, time: Nanos) -> Self {
        Self { pe, nanos: NonZeroU64::new(time).unwrap_or(NonZeroU64::MIN) }
    }
}

/// What an event is, for viewers that filter by that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Category {
    Entry,
    Idle,
    Message,
    Posting,
    Transfer,
    Migration,
    Reduction,
    User,
}

/// A small value of any type, with the function that shows it. Unlike a `Box<dyn Display>`, it takes no allocation.
#[derive(Clone, Copy)]
pub(crate) struct LazyText {
    pub(crate) words: [u64; 2],
    pub(crate) show: fn([u64; 2], &mut fmt::Formatter<'_>) -> fmt::Result,
}

impl fmt::Display for LazyText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.show)(self.words, f)
    }
}

/// What a viewer shows of a selected slice.
#[derive(Default)]
pub(crate) struct Details {
    pub(crate) chare: Option<Site>,
    pub(crate) tag: Option<LazyText>,
    pub(crate) bytes: Option<usize>,
}

impl Details {
    pub(crate) fn of_chare(site: Site) -> Self {
        Self { chare: Some(site), ..Self::default() }
    }
}

/// When a slice began and ended, and the start of the arrow that leads to it.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) began: Nanos,
    pub(super) ended: Nanos,
    pub(super) cause: Option<Stamp>,
}

impl Span {
    #[inline]
    pub(super) fn new(began: Nanos, ended: Nanos) -> Self {
        Self { began, ended, cause: None }
    }

    /// The span of something that takes no time, with room for an arrow to start one tick in.
    #[inline]
    pub(super) fn of_mark(time: Nanos) -> Self {
        Self::new(time, time + 2 * TICK)
    }
}

/// The track that a slice is shown on.
#[derive(Clone, Copy)]
pub(super) enum Track {
    Pe,
    /// A track of its own, for a slice that others may overlap.
    Own,
}

/// A slice that is neither a method's run, a send nor idleness.
pub(super) struct Slice {
    pub(super) category: Category,
    pub(super) name: Cow<'static, str>,
    pub(super) span: Span,
    pub(super) details: Details,
    pub(super) track: Track,
}

/// Some consecutive events of one PE. The frequent kinds have lists of their own, which keeps each of those small.
pub(crate) struct Timeline {
    pub(super) world: World,
    /// How many events the PE's earlier timelines had.
    pub(super) earlier: u64,
    /// The runs of constructors and regular entries.
    pub(super) runs: Vec<(Site, Span)>,
    /// The runs of post entries and `serial` blocks.
    pub(super) phases: Vec<(Site, Span, EntryPhase)>,
    pub(super) sends: Vec<Nanos>,
    pub(super) idle: Vec<[Nanos; 2]>,
    pub(super) slices: Vec<Slice>,
}

impl Timeline {
    pub(super) fn new(world: World) -> Self {
        let (runs, phases, sends, idle, slices) = Default::default();
        Self { world, earlier: 0, runs, phases, sends, idle, slices }
    }

    #[inline(always)]
    fn lens(&self) -> [usize; 5] {
        [self.runs.len(), self.phases.len(), self.sends.len(), self.idle.len(), self.slices.len()]
    }

    pub(super) fn len(&self) -> usize {
        self.lens().into_iter().sum()
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.lens().into_iter().fold(0, |all, len| all | len) >= PIECE
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        fn of<T>(list: &Vec<T>) -> usize {
            list.capacity() * size_of::<T>()
        }
        let names = self.slices.iter().map(|it| it.name.len()).sum::<usize>();
        of(&self.runs)
            + of(&self.phases)
            + of(&self.sends)
            + of(&self.idle)
            + of(&self.slices)
            + names
    }

    /// Takes the events out, if there are any, and leaves room for as many again.
    pub(super) fn take(&mut self) -> Option<Self> {
        let count = self.len() as u64;
        let next = || Self {
            world: self.world,
            earlier: self.earlier + count,
            runs: Vec::with_capacity(self.runs.len()),
            phases: Vec::with_capacity(self.phases.len()),
            sends: Vec::with_capacity(self.sends.len()),
            idle: Vec::with_capacity(self.idle.len()),
            slices: Vec::with_capacity(self.slices.len()),
        };
        (count > 0).then(next).map(|next| std::mem::replace(self, next))
    }
}
