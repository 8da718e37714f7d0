//! Spanning trees over processes, so that no PE sends or receives more than a few frames per collective.

use std::ops::Range;

use crate::provider::ProcessId;

const BRANCHING: u32 = 4;

/// Divides `processes` among a few children: each child, and the processes that it answers for.
pub(super) fn delegate(processes: Range<u32>) -> impl Iterator<Item = (ProcessId, Range<u32>)> {
    let (end, share) = (processes.end, (processes.len() as u32).div_ceil(BRANCHING).max(1));
    (processes.step_by(share as usize))
        .map(move |child| (ProcessId(child), child + 1..end.min(child + share)))
}

/// Where `process` is in the tree that gathers from `processes` to the first of them.
pub(super) struct Gathering {
    pub(super) parent: Option<ProcessId>,
    pub(super) children: usize,
}

impl Gathering {
    pub(super) fn of(process: ProcessId, processes: Range<u32>) -> Self {
        let (rank, count) = (process.0 - processes.start, processes.len() as u32);
        let parent =
            rank.checked_sub(1).map(|before| ProcessId(processes.start + before / BRANCHING));
        let children = count.saturating_sub(rank * BRANCHING + 1).min(BRANCHING) as usize;
        Self { parent, children }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Appends the processes reached, and returns the depth.
    fn spread(processes: Range<u32>, reached: &mut Vec<u32>) -> u32 {
        assert!(delegate(processes.clone()).count() <= BRANCHING as usize);
        let depths = delegate(processes).map(|(child, rest)| {
            reached.push(child.0);
            1 + spread(rest, reached)
        });
        depths.max().unwrap_or(0)
    }

    #[test]
    fn delegation_reaches_each_process_once_in_few_hops() {
        for end in (3..100).chain([4099]) {
            let mut reached = Vec::new();
            assert!(spread(3..end, &mut reached) <= end.ilog(BRANCHING) + 1);
            assert!(reached.into_iter().eq(3..end));
        }
    }

    #[test]
    fn a_parent_expects_just_those_who_name_it() {
        for end in 4..60 {
            let place = |process| Gathering::of(ProcessId(process), 3..end);
            for process in 3..end {
                let children =
                    (3..end).filter(|&child| place(child).parent == Some(ProcessId(process)));
                assert_eq!(place(process).children, children.count());
                assert_eq!(place(process).parent.is_none(), process == 3);
            }
        }
    }
}
