//! Branches: places in a script, with their variables.
//!
//! Each instance of an entry is one, and so is each arm of an `overlap` and each turn of a
//! `forall`, which see their parent's variables too.

use serde::{Deserialize, Serialize};
use slab::Slab;
use smallvec::SmallVec;

use super::mailboxes::WaiterId;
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
    /// The branch has a waiter for each arm of the `case` that it waits in.
    pub(super) waits: SmallVec<[WaiterId; 1]>,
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
        let (outer_scopes, outer_refnum) = (self.outer_scopes + self.scopes.len(), self.refnum());
        Self { parent: Some(id), outer_scopes, outer_refnum, ..Self::new(Some(position)) }
    }

    fn refnum(&self) -> Option<Refnum> {
        self.scopes.last().map_or(self.outer_refnum, |scope| scope.refnum)
    }

    /// Enters a scope that is no message's.
    pub(super) fn enter(&mut self, variables: S) {
        self.scopes.push(Scope { variables, refnum: self.refnum() });
    }
}

/// The variables that a fragment can see.
pub struct Scopes<'a, S> {
    branches: &'a mut Slab<SdagBranch<S>>,
    branch: SdagBranchId,
    /// The branch's own scopes, taken out of it until this is dropped so that they are found in one step.
    pub(super) own: Vec<Scope<S>>,
    outer_scopes: usize,
    outer_refnum: Option<Refnum>,
}

impl<'a, S> Scopes<'a, S> {
    #[inline]
    pub(super) fn of(branches: &'a mut Slab<SdagBranch<S>>, branch: SdagBranchId) -> Self {
        let &mut SdagBranch { ref mut scopes, outer_scopes, outer_refnum, .. } =
            &mut branches[branch.0];
        Self { own: std::mem::take(scopes), branches, branch, outer_scopes, outer_refnum }
    }

    /// The scope that has `depth` others around it.
    #[inline(always)]
    pub fn at(&mut self, depth: usize) -> &mut S {
        let place = depth.wrapping_sub(self.outer_scopes);
        if place < self.own.len() { &mut self.own[place].variables } else { self.outer(depth) }
    }

    #[inline(never)]
    fn outer(&mut self, depth: usize) -> &mut S {
        let mut id = self.branch;
        while self.branches[id.0].outer_scopes > depth {
            id = self.branches[id.0].parent.expect("outer scopes are a parent's");
        }
        let branch = &mut self.branches[id.0];
        &mut branch.scopes[depth - branch.outer_scopes].variables
    }

    /// Enters a scope.
    #[inline]
    pub fn push(&mut self, variables: S) {
        self.own.push(Scope { variables, refnum: self.refnum() });
    }

    #[inline]
    pub(super) fn refnum(&self) -> Option<Refnum> {
        self.own.last().map_or(self.outer_refnum, |scope| scope.refnum)
    }
}

impl<S> Drop for Scopes<'_, S> {
    #[inline]
    fn drop(&mut self) {
        std::mem::swap(&mut self.branches[self.branch.0].scopes, &mut self.own);
    }
}
