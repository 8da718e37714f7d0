//! Branches: places in a script, with their variables.
//!
//! Each instance of an entry is one, and so is each arm of an `overlap` and each turn of a
//! `forall`, which see their parent's variables too.

use serde::{Deserialize, Serialize};
use slab::Slab;

use super::mailboxes::{Mailboxes, WaiterId};
use crate::message::Refnum;

/// Names an [`SdagBranch`] of one chare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct SdagBranchId(pub(super) usize);

/// The SDAG entry that a branch is in, and its next step.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename = "Position")]
pub(super) struct ScriptPosition {
    pub(super) entry: u32,
    pub(super) step: u32,
}

/// Some variables, and the reference number of the message that they are from or are within.
#[derive(Serialize, Deserialize)]
pub(super) struct Scope<S> {
    pub(super) variables: S,
    pub(super) refnum: Option<Refnum>,
}

/// One thread of control in a chare's SDAG.
pub(super) struct SdagBranch<S> {
    /// The branch's next step. One that only receives the message of an async entry's `when` has none.
    pub(super) position: Option<ScriptPosition>,
    pub(super) parent: Option<SdagBranchId>,
    /// How many scopes its ancestors have, and the innermost one's reference number.
    outer_scopes: usize,
    outer_refnum: Option<Refnum>,
    pub(super) scopes: Vec<Scope<S>>,
    pub(super) live_children: usize,
    /// How many children it had when it last forked, for reports. This is not saved, and is then 0.
    pub(super) forked: usize,
    pub(super) waits: Waits,
}

impl<S> SdagBranch<S> {
    pub(super) fn new(position: Option<ScriptPosition>) -> Self {
        let (parent, outer_scopes, outer_refnum, scopes, live_children, waits) = Default::default();
        Self {
            position,
            parent,
            outer_scopes,
            outer_refnum,
            scopes,
            live_children,
            forked: 0,
            waits,
        }
    }

    /// Makes a child of this branch, whose own id is `id`.
    pub(super) fn branch(&mut self, id: SdagBranchId, position: ScriptPosition) -> Self {
        self.live_children += 1;
        let (outer_scopes, outer_refnum) =
            (self.outer_scopes + self.scopes.len(), self.own().refnum());
        Self { parent: Some(id), outer_scopes, outer_refnum, ..Self::new(Some(position)) }
    }

    pub(super) fn own(&mut self) -> OwnScopes<'_, S> {
        OwnScopes { stack: &mut self.scopes, outer_refnum: self.outer_refnum }
    }
}

/// One arm of a `when` that a branch waits in.
#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub(super) branch: SdagBranchId,
    pub(super) arm: usize,
}

/// The messages that wait in a machine, and the `when`s.
pub(super) type Mail<S> = Mailboxes<Scope<S>, Waiter>;

/// The waiters of a branch: one for each arm of the `case` that it waits in.
#[derive(Default)]
pub(super) struct Waits {
    first: Option<WaiterId>,
    others: Vec<WaiterId>,
}

impl Waits {
    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &WaiterId> {
        self.first.iter().chain(&self.others)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, waiter: WaiterId) {
        if self.first.is_none() { self.first = Some(waiter) } else { self.others.push(waiter) }
    }

    /// Whether there is just one waiter, in which case it is removed.
    #[inline(always)]
    pub(super) fn remove_only(&mut self) -> bool {
        self.others.is_empty() && self.first.take().is_some()
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<WaiterId> {
        self.others.pop().or_else(|| self.first.take())
    }
}

/// The variables that a branch's code can see.
pub struct Scopes<'a, S> {
    /// The scopes that the branch has entered itself.
    pub own: OwnScopes<'a, S>,
    /// The scopes of the branch's ancestors.
    pub outer: OuterScopes<'a, S>,
}

/// The scopes that a branch has entered, outermost first.
pub struct OwnScopes<'a, S> {
    pub(super) stack: &'a mut Vec<Scope<S>>,
    outer_refnum: Option<Refnum>,
}

/// The scopes of a branch's ancestors.
pub struct OuterScopes<'a, S> {
    /// The branch's parent, if it has one, and all the branches.
    parent: Option<(SdagBranchId, &'a mut Slab<SdagBranch<S>>)>,
    len: usize,
}

impl<S> Scopes<'_, S> {
    /// Calls `work` with the scopes of one of the branches.
    #[inline(always)]
    pub(super) fn of<R>(
        branches: &mut Slab<SdagBranch<S>>,
        id: SdagBranchId,
        work: impl FnOnce(&mut Scopes<'_, S>) -> R,
    ) -> R {
        let SdagBranch { parent, outer_scopes: len, outer_refnum, .. } = branches[id.0];
        // A child's own scopes are taken out meanwhile, so that its ancestors can be borrowed too.
        let mut taken = None;
        let (stack, parent) = match parent {
            None => (&mut branches[id.0].scopes, None),
            Some(parent) => (
                taken.insert(std::mem::take(&mut branches[id.0].scopes)),
                Some((parent, &mut *branches)),
            ),
        };
        let (own, outer) = (OwnScopes { stack, outer_refnum }, OuterScopes { parent, len });
        let result = work(&mut Scopes { own, outer });
        if let Some(stack) = taken {
            branches[id.0].scopes = stack;
        }
        result
    }

    /// The scope that has `depth` others around it.
    #[inline(always)]
    pub fn at(&mut self, depth: usize) -> &mut S {
        match depth.checked_sub(self.outer.len) {
            Some(place) => &mut self.own.stack[place].variables,
            None => self.outer.at(depth),
        }
    }
}

impl<S> OwnScopes<'_, S> {
    /// The outermost `N` scopes.
    #[inline(always)]
    pub fn first<const N: usize>(&mut self) -> [&mut S; N] {
        let mut scopes = self.stack[..N].iter_mut();
        std::array::from_fn(
            #[inline(always)]
            |_| &mut scopes.next().expect("there are so many").variables,
        )
    }

    /// Enters a scope that is no message's.
    #[inline]
    pub fn enter(&mut self, variables: S) {
        self.stack.push(Scope { variables, refnum: self.refnum() });
    }

    /// Leaves the innermost scope.
    #[inline(always)]
    pub fn leave(&mut self) {
        self.stack.truncate(self.stack.len().checked_sub(1).expect("a scope is left once"));
    }

    #[inline(always)]
    pub(super) fn refnum(&self) -> Option<Refnum> {
        match self.stack.last() {
            Some(scope) => scope.refnum,
            None => self.outer_refnum,
        }
    }
}

impl<S> OuterScopes<'_, S> {
    /// The scope that has `depth` others around it.
    #[inline(always)]
    pub fn at(&mut self, depth: usize) -> &mut S {
        let (parent, branches) = self.parent.as_mut().expect("outer scopes are a parent's");
        find_scope(branches, *parent, depth)
    }
}

fn find_scope<S>(branches: &mut Slab<SdagBranch<S>>, mut id: SdagBranchId, depth: usize) -> &mut S {
    while branches[id.0].outer_scopes > depth {
        id = branches[id.0].parent.expect("outer scopes are a parent's");
    }
    let branch = &mut branches[id.0];
    &mut branch.scopes[depth - branch.outer_scopes].variables
}
