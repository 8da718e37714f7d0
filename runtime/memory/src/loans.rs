//! [`Loans`]: the parts that a region or a field has lent, arranged so that a check looks only at those nearby.
//!
//! The loans of each mode are in a k-d tree over the first corners of their boxes. A node divides its share of the
//! grid in the middle of one axis, so the depth is logarithmic in the grid's size whatever the order of the loans.
//!
//! A loan is returned by any thread, without the lender's knowledge. So returned loans stay in the tree until the next
//! sweep, and sweeps are just rare enough to add a constant cost to each operation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::selection::IndexBox;
use crate::storage::{AccessMode, LoanToken};

/// A leaf is divided when it has this many loans. It must be a power of two.
const LEAF_CAPACITY: usize = 16;

/// A lent box, with the token that tells whether it has been returned.
pub(crate) type Loan = (IndexBox, Arc<LoanToken>);

/// Every loan of one lender that is alive, and some that have been returned.
#[derive(Default)]
pub(crate) struct Loans {
    writable: Node,
    shared: Node,
    calls_until_sweep: usize,
}

/// Some loans of one mode.
#[derive(Default)]
struct Node {
    /// A box around all of them, unless there are none.
    bounds: Option<IndexBox>,
    /// Whether a search has found all of them returned, which spares later searches the visit.
    is_returned: AtomicBool,
    contents: Contents,
}

/// The loans of a [`Node`].
enum Contents {
    Leaf(Vec<Loan>),
    /// The loans that begin in the lower half of the node's cell on this axis, and those that begin in the upper.
    Halves(usize, Box<[Node; 2]>),
}

impl Default for Contents {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

impl Loans {
    /// Records a loan from a grid of this shape.
    pub(crate) fn add(&mut self, shape: &[usize], loan: Loan) {
        let tree = match loan.1.mode {
            AccessMode::Write => &mut self.writable,
            AccessMode::Read => &mut self.shared,
        };
        tree.add(&mut IndexBox::whole(shape), loan);
    }

    /// The box of a live loan that rules out this use of `wanted`. If there is none, all accesses through
    /// returned loans that would have ruled it out have happened before this call.
    #[inline]
    pub(crate) fn conflict(&self, wanted: &IndexBox, mode: AccessMode) -> Option<&IndexBox> {
        let shared = || (mode == AccessMode::Write).then(|| self.shared.find(wanted))?;
        self.writable.find(wanted).or_else(shared)
    }

    /// Sweeps the returned loans out, if enough calls of this have passed to pay for that.
    #[inline]
    pub(crate) fn forget_returned(&mut self) {
        let is_all_returned = self.writable.is_all_returned() && self.shared.is_all_returned();
        if self.calls_until_sweep > 0 && !is_all_returned {
            self.calls_until_sweep -= 1;
        } else if !self.is_empty() {
            self.calls_until_sweep =
                LEAF_CAPACITY + (self.writable.sweep() + self.shared.sweep()) / 2;
        }
    }

    /// Whether it has no loans, not even returned ones.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.writable.bounds.is_none() && self.shared.bounds.is_none()
    }

    /// The loans of one mode that have not been returned.
    pub(crate) fn live(&self, mode: AccessMode) -> Vec<&Loan> {
        let mut unvisited =
            vec![if mode == AccessMode::Write { &self.writable } else { &self.shared }];
        let mut live = Vec::new();
        while let Some(node) = unvisited.pop() {
            match &node.contents {
                Contents::Leaf(loans) => live.extend(loans.iter().filter(|it| !it.1.is_returned())),
                Contents::Halves(_, halves) => unvisited.extend(halves.iter().rev()),
            }
        }
        live
    }
}

impl Node {
    /// Whether it is known to have no live loan.
    #[inline]
    fn is_all_returned(&self) -> bool {
        self.bounds.is_none() || self.is_returned.load(Ordering::Acquire)
    }

    /// Adds a loan. `cell` is the node's share of the grid, and is used up on the way down.
    fn add(&mut self, cell: &mut IndexBox, loan: Loan) {
        *self.is_returned.get_mut() = false;
        loan.0.add_to(&mut self.bounds);
        match &mut self.contents {
            Contents::Halves(axis, halves) => {
                let is_upper = cell.keep_half(*axis, loan.0.start(*axis));
                halves[usize::from(is_upper)].add(cell, loan);
            }
            Contents::Leaf(loans) => {
                loans.push(loan);
                // Loans that all begin at one element cannot be divided, so that is tried only as they double.
                if loans.len() >= LEAF_CAPACITY
                    && loans.len().is_power_of_two()
                    && let Some(axis) = widest_axis(loans)
                {
                    let loans = std::mem::take(loans);
                    self.contents = Contents::Halves(axis, Box::default());
                    loans.into_iter().for_each(|loan| self.add(&mut cell.clone(), loan));
                }
            }
        }
    }

    /// The box of a live loan that overlaps `wanted`.
    #[inline]
    fn find(&self, wanted: &IndexBox) -> Option<&IndexBox> {
        (self.bounds.as_ref()?.overlaps(wanted) && !self.is_all_returned())
            .then(|| self.search(wanted))?
    }

    fn search(&self, wanted: &IndexBox) -> Option<&IndexBox> {
        let (found, is_returned) = match &self.contents {
            Contents::Leaf(loans) => {
                let mut live = loans.iter().filter(|it| !it.1.is_returned()).peekable();
                let is_returned = live.peek().is_none();
                (live.map(|(lent, _)| lent).find(|lent| lent.overlaps(wanted)), is_returned)
            }
            Contents::Halves(_, halves) => (
                halves.iter().find_map(|it| it.find(wanted)),
                halves.iter().all(Self::is_all_returned),
            ),
        };
        if is_returned {
            // Another thread that sees this must see the borrowers' accesses too.
            self.is_returned.store(true, Ordering::Release);
        }
        found
    }

    /// Drops the returned loans, and counts the others.
    fn sweep(&mut self) -> usize {
        self.bounds = None;
        let live = match &mut self.contents {
            Contents::Leaf(loans) => {
                loans.retain(|(_, token)| !token.is_returned());
                loans.shrink_to(LEAF_CAPACITY.max(2 * loans.len()));
                loans.iter().for_each(|(lent, _)| lent.add_to(&mut self.bounds));
                return loans.len();
            }
            Contents::Halves(_, halves) => {
                let live = halves.iter_mut().map(Self::sweep).sum();
                halves.iter().flat_map(|it| &it.bounds).for_each(|it| it.add_to(&mut self.bounds));
                live
            }
        };
        if live == 0 {
            *self = Self::default();
        }
        live
    }
}

/// The axis on which the first corners of some loans are furthest apart, unless they are all the same.
fn widest_axis(loans: &[Loan]) -> Option<usize> {
    let spread = |axis| {
        let starts = loans.iter().map(|(lent, _)| lent.start(axis));
        starts.clone().max().zip(starts.min()).map_or(0, |(last, first)| last - first)
    };
    (0..loans.first()?.0.rank()).max_by_key(|&axis| spread(axis)).filter(|&axis| spread(axis) > 0)
}
