//! [`Shape`]: which processes have a control socket between them.

use crate::topology::ProcessId;

/// How many children a process has under a launcher.
const BRANCHING: u32 = 4;

/// The shape of a job's tree of control sockets. A parent always has a lower number than its children.
#[derive(Clone, Copy, Default)]
pub(super) enum Shape {
    /// Process 0 is the parent of all others, which it has started.
    #[default]
    Star,
    /// The processes are numbered level by level, and each has up to [`BRANCHING`] children.
    Levels,
}

impl Shape {
    pub(super) fn parent(self, child: ProcessId) -> Option<ProcessId> {
        let before = child.0.checked_sub(1)?;
        Some(match self {
            Self::Star => ProcessId::FIRST,
            Self::Levels => ProcessId(before / BRANCHING),
        })
    }

    /// The neighbour of `from` that is on the way to `to`, unless those two are the same.
    pub(super) fn next_hop(self, from: ProcessId, to: ProcessId) -> Option<ProcessId> {
        let mut ancestors = std::iter::successors(Some(to), |&process| self.parent(process));
        let child = ancestors.find(|&process| self.parent(process) == Some(from));
        child.or(self.parent(from)).filter(|_| from != to)
    }
}

/// The children of a process in [`Shape::Levels`].
pub(super) fn level_children(parent: ProcessId, processes: u32) -> impl Iterator<Item = ProcessId> {
    let first = parent.0.saturating_mul(BRANCHING).saturating_add(1);
    (first..processes).take(BRANCHING as usize).map(ProcessId)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_goes_up_to_the_common_ancestor_and_down_again() {
        let path = |shape: Shape, from, to| {
            let next = |&at: &_| shape.next_hop(at, ProcessId(to));
            Vec::from_iter(std::iter::successors(Some(ProcessId(from)), next).map(|it| it.0))
        };
        assert_eq!(path(Shape::Star, 3, 7), [3, 0, 7]);
        assert_eq!(path(Shape::Levels, 21, 6), [21, 5, 1, 6]);
        assert_eq!(path(Shape::Levels, 5, 20), [5, 1, 0, 4, 20]);
        assert_eq!(path(Shape::Levels, 5, 5), [5]);
    }
}
