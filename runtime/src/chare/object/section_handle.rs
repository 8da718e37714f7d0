//! A member's side of a section's reductions: its handles, and what it remembers of them for its destruction and for
//! stall reports.

use std::cell::RefCell;
use std::collections::VecDeque;

use charmeuse_memory::Scoped;
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use crate::chare::address::ids::ChareId;
use crate::chare::address::rebase::{rebased, without_obsolete};
use crate::chare::address::target::{EntryId, JobId};
use crate::protocol::section::MulticastNode;

/// How many multicasts an element remembers that it has not contributed to.
const REMEMBERED: usize = 256;
/// How many multicasts an element remembers that it has contributed to.
const REMEMBERED_USED: usize = 8;

/// Names one multicast in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct MulticastId {
    pub(crate) sender: PeId,
    pub(crate) serial: u64,
    /// The entry that it calls, for reports.
    pub(crate) entry: EntryId,
    pub(crate) members: usize,
}

impl MulticastId {
    /// The least and the greatest id.
    pub(crate) const MIN: Self = Self { sender: PeId(0), serial: 0, entry: EntryId(0), members: 0 };
    pub(crate) const MAX: Self = Self {
        sender: PeId(u32::MAX),
        serial: u64::MAX,
        entry: EntryId(u32::MAX),
        members: usize::MAX,
    };
}

/// One member's place in the tree of one multicast.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub(crate) struct TreePosition {
    pub(crate) job: JobId,
    pub(crate) multicast: MulticastId,
    pub(crate) home: MulticastNode,
    pub(crate) member: ChareId,
}

// After a restart the multicast's tree is gone, so all its members report to one PE.
rebased!(TreePosition, |rebase, TreePosition { multicast, home, .. }| {
    *home = MulticastNode {
        pe: PeId(multicast.sender.0 % rebase.pes),
        parent: None,
        inputs: multicast.members,
    };
});

/// One member's part in the reductions that follow one multicast to a [`Section`](crate::Section).
///
/// An entry gets a handle if its first parameter is a `CkSectionInfo`, or
/// `#[section] handle: SectionHandle` under [`#[chare]`](macro@crate::chare). Such an entry can
/// only be multicast, and the caller leaves that parameter out. The member passes the handle to
/// [`Cx::contribute_to`](crate::Cx::contribute_to) or [`Cx::barrier_in`](crate::Cx::barrier_in).
///
/// A handle can be kept, serialised, and used many times. The n-th contributions through the
/// handles of one multicast make up a reduction. So a member need not contribute in the order of
/// the multicasts, but all members must use handles from the same multicast.
///
/// # Example
///
/// ```
/// use charmeuse::{Job, prelude::*};
///
/// struct Tile;
///
/// #[chare(array([usize; 2]))]
/// impl Tile {
/// #     #[entry]
/// #     fn new(_cx: &Cx<Self>) -> Self { Tile }
///     #[entry]
///     fn add_up(&self, cx: &Cx<Self>, #[section] mut row: SectionHandle, to: Callback<usize>) {
///         let [y, x] = cx.index();
///         cx.contribute_to(&mut row, 10 * y + x, reduce::Sum, to);
///     }
/// }
///
/// let sum = Job::new().pes(2).call::<Tile, _>(async |_| {
///     let row = TileProxy::create((3, 3)).section((0..3).map(|x| (2, x)));
///     Callback::ask(|sum| row.add_up(sum)).await
/// });
/// assert_eq!(sum, Ok(20 + 21 + 22));
/// ```
///
/// # Destroyed members
///
/// An element that is destroyed drops out of the reductions that it has not contributed to. That
/// covers every handle that it still holds, and the last 256 that it has dropped unused.
///
/// The element's PE remembers a dropout until it has heard of 65,536 others. If the other members
/// leave their handles unused for longer, a reduction through them ends in a stall report.
#[doc(alias = "CkSectionInfo")]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SectionHandle {
    /// A handle has no position only on the way to its member.
    pub(crate) position: Option<TreePosition>,
    pub(crate) contributions: u64,
}

/// What a sender puts where the multicast will put each member's handle.
pub fn no_section() -> SectionHandle {
    SectionHandle { position: None, contributions: 0 }
}

/// An element that is being destroyed, and the handles that it has dropped so far.
type Destroying = (ChareId, RefCell<Vec<Membership>>);

thread_local!(static DESTROYING: Scoped<Destroying> = const { Scoped::new() });

/// A handle that an element holds when it is destroyed counts, however old its multicast is.
impl Drop for SectionHandle {
    fn drop(&mut self) {
        Scoped::with(&DESTROYING, |destroying| {
            if let Some((element, dropped)) = destroying
                && let Some(position) = self.position.take_if(|it| it.member == *element)
            {
                dropped
                    .borrow_mut()
                    .push(Membership { position, contributions: self.contributions });
            }
        });
    }
}

/// How many contributions an element has made after one multicast.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub(crate) position: TreePosition,
    pub(crate) contributions: u64,
}

/// The latest multicasts that have given a member a handle. The runtime cannot know when the last
/// copy of a handle is gone, so it bounds their number.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Memberships {
    /// The multicasts that the element has not contributed to, the oldest first.
    #[serde(deserialize_with = "without_obsolete")]
    unused: VecDeque<TreePosition>,
    #[serde(deserialize_with = "without_obsolete")]
    used: VecDeque<Membership>,
    has_forgotten: bool,
}

impl Memberships {
    pub(crate) fn is_empty(&self) -> bool {
        self.unused.is_empty() && self.used.is_empty()
    }

    /// The multicasts to `member`, each with the reduction that it would contribute to next. Those that it has not
    /// contributed to come first, the newest of them first. A branch that a restart has copied has another's too.
    pub(crate) fn newest_first(&self, member: ChareId) -> impl Iterator<Item = (MulticastId, u64)> {
        let used = self.used.iter().map(|it| (&it.position, it.contributions));
        let all = self.unused.iter().rev().map(|it| (it, 0)).chain(used);
        all.filter(move |(it, _)| it.member == member).map(|(it, number)| (it.multicast, number))
    }

    /// Whether it has had more multicasts than it remembers.
    pub(crate) fn has_forgotten(&self) -> bool {
        self.has_forgotten
    }

    /// Notes a multicast that is about to be delivered.
    pub(crate) fn add(&mut self, position: TreePosition) {
        if self.unused.len() == REMEMBERED {
            self.has_forgotten |= self.unused.pop_front().is_some();
        }
        self.unused.push_back(position);
    }

    /// Notes a contribution, and tells whether the element may have had its multicast.
    pub(crate) fn note(&mut self, position: &TreePosition, mut contributions: u64) -> bool {
        let mut may_have_had = true;
        if let Some(at) =
            self.used.iter().position(|it| it.position.multicast == position.multicast)
        {
            contributions =
                self.used.remove(at).map_or(0, |it| it.contributions).max(contributions);
        } else if let Some(at) =
            self.unused.iter().rposition(|it| it.multicast == position.multicast)
        {
            self.unused.remove(at);
        } else {
            may_have_had = self.has_forgotten;
        }
        if self.used.len() == REMEMBERED_USED {
            self.has_forgotten |= self.used.pop_front().is_some();
        }
        self.used.push_back(Membership { position: position.clone(), contributions });
        may_have_had
    }

    /// Calls `drop_state`, which drops all that a destroyed `element` holds and returns what it remembers.
    /// Gives each multicast that the element has to drop out of.
    pub(crate) fn at_destruction(
        element: ChareId,
        drop_state: impl FnOnce() -> Self,
    ) -> Vec<Membership> {
        let destroying = (element, RefCell::default());
        let Self { unused, used, .. } = Scoped::lend(&DESTROYING, &destroying, drop_state);
        let mut all = destroying.1.into_inner();
        all.extend(unused.into_iter().map(|position| Membership { position, contributions: 0 }));
        all.extend(used);
        // Of several copies of a handle, the one that has contributed most counts.
        all.sort_unstable_by_key(|it| (it.position.multicast, std::cmp::Reverse(it.contributions)));
        all.dedup_by_key(|it| it.position.multicast);
        all
    }
}
