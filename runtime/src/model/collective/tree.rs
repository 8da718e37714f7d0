//! Spanning trees over processes, so that no PE sends or receives more than a few frames per collective.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::provider::{PeId, ProcessId, Topology};

pub(super) const BRANCHING: u32 = 4;

/// Divides `processes` among a few children: each child, and the processes that it answers for.
pub(crate) fn delegate(processes: Range<u32>) -> impl Iterator<Item = (ProcessId, Range<u32>)> {
    let (end, share) = (processes.end, (processes.len() as u32).div_ceil(BRANCHING).max(1));
    (processes.step_by(share as usize))
        .map(move |child| (ProcessId(child), child + 1..end.min(child + share)))
}

/// Which PEs take part.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Reach {
    Pes,
    /// The first of each process.
    Processes,
}

/// In the fixed tree, each process's first PE is the parent of its others, and of the first PEs of
/// a few processes. Its root is PE 0.
pub(super) fn parent(topology: Topology, pe: PeId) -> Option<PeId> {
    let process = topology.process_of(pe);
    if pe != topology.first_pe(process) {
        return Some(topology.first_pe(process));
    }
    Some(topology.first_pe(ProcessId(process.0.checked_sub(1)? / BRANCHING)))
}

pub(super) fn children(topology: Topology, pe: PeId, reach: Reach) -> impl Iterator<Item = PeId> {
    let process = topology.process_of(pe);
    let (mut processes, mut neighbours) = (0..0, 0..0);
    if pe == topology.first_pe(process) {
        let first = process.0 * BRANCHING + 1;
        processes = first..topology.processes.min(first + BRANCHING);
        if reach == Reach::Pes {
            neighbours = pe.0 + 1..pe.0 + topology.per_process;
        }
    }
    processes.map(move |child| topology.first_pe(ProcessId(child))).chain(neighbours.map(PeId))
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
        for (processes, per_process) in (1..30).flat_map(|count| [(count, 1), (count, 3)]) {
            let topology = Topology { processes, per_process };
            let pes = || (0..topology.pes()).map(PeId);
            for pe in pes() {
                let mut expected = Vec::from_iter(children(topology, pe, Reach::Pes));
                expected.sort();
                assert!(pes().filter(|&child| parent(topology, child) == Some(pe)).eq(expected));
                assert_eq!(parent(topology, pe).is_none(), pe == crate::provider::ROOT_PE);
            }
        }
    }
}
