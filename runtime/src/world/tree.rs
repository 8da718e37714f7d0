//! Spanning trees, so that no PE sends or receives more than a few frames per collective.
//!
//! A tree joins processes. One PE of each, its *leader*, talks to other processes, and is the parent of
//! the other PEs of its process. A PE relays only between two entries, and main chares often run long
//! ones. So PE 0 is a leaf of every tree over PEs that it is not the root of.

use std::ops::Range;

use charmeuse_net::{PeId, ProcessId};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::membership::World;

const BRANCHING: u32 = 4;

/// Divides the nodes that follow the first of `nodes` into the subtrees of that node's children. Each
/// subtree begins with its own root. The last node is always a leaf.
pub(crate) fn subtrees(nodes: Range<u32>) -> impl Iterator<Item = Range<u32>> {
    let (below, end) = (nodes.start + 1..nodes.end, nodes.end);
    let size = (below.len() as u32).div_ceil(BRANCHING).max(1);
    below.step_by(size as usize).map(move |child| child..end.min(child + size))
}

/// The parent of `node` in the tree over `0..count`, and its subtree. `None` if it is not in the tree.
pub(crate) fn locate(node: u32, count: u32) -> Option<(Option<u32>, Range<u32>)> {
    let (mut parent, mut subtree) = (None, 0..count);
    while subtree.start != node {
        parent = Some(subtree.start);
        subtree = subtrees(subtree).find(|child| child.contains(&node))?;
    }
    Some((parent, subtree))
}

/// Which PEs a [`SpanningTree`] takes in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Reach {
    Pes,
    /// The root, and the first PE of every other process.
    Processes,
}

/// A tree over a range of PEs, of which each can work out its own part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SpanningTree {
    pub(crate) root: PeId,
    pub(crate) pes: Range<u32>,
    pub(crate) reach: Reach,
}

/// The neighbours of one PE in a [`SpanningTree`].
#[derive(Default)]
pub(crate) struct Neighbours {
    pub(crate) parent: Option<PeId>,
    /// The children that lead other processes.
    pub(crate) remote_children: SmallVec<[PeId; BRANCHING as usize]>,
    /// The PEs of this process that this one leads, itself among them.
    pub(crate) led: Range<u32>,
}

impl Neighbours {
    pub(crate) fn children(&self, me: PeId) -> impl Iterator<Item = PeId> {
        let local = self.led.clone().map(PeId).filter(move |&pe| pe != me);
        self.remote_children.iter().copied().chain(local)
    }
}

impl SpanningTree {
    /// A tree over the whole job, with this PE as its root.
    pub(crate) fn from_here(world: &World, reach: Reach) -> Self {
        Self { root: world.me(), pes: 0..world.pe_count(), reach }
    }

    /// This PE's neighbours, or `None` if it is not in the tree or the tree is not in the job.
    pub(crate) fn neighbours(&self, world: &World) -> Option<Neighbours> {
        let (me, contains) = (world.me(), |pe: PeId| self.pes.contains(&pe.0));
        if self.pes.end > world.pe_count() || !contains(self.root) || !contains(me) {
            return None;
        }
        let members = |process| {
            let all = world.pes_of(process);
            all.start.max(self.pes.start)..all.end.min(self.pes.end)
        };
        let root = world.process_of(self.root).0;
        let leader = |process: ProcessId| match self.reach {
            _ if process.0 == root => self.root,
            Reach::Pes => PeId(members(process).end - 1),
            Reach::Processes => PeId(members(process).start),
        };
        let process = world.process();
        if leader(process) != me {
            let parent = Some(leader(process));
            return (self.reach == Reach::Pes)
                .then(|| Neighbours { parent, ..Neighbours::default() });
        }

        // Node 0 is the root's process, and the others follow from the last down to the first.
        let [first, last] =
            [self.pes.start, self.pes.end - 1].map(|pe| world.process_of(PeId(pe)).0);
        let leader_at = |node: u32| match node {
            0 => self.root,
            _ if last + 1 - node > root => leader(ProcessId(last + 1 - node)),
            _ => leader(ProcessId(last - node)),
        };
        let own =
            if process.0 == root { 0 } else { last - process.0 + u32::from(process.0 > root) };
        let (parent, subtree) = locate(own, last - first + 1)?;
        Some(Neighbours {
            parent: parent.map(leader_at),
            remote_children: subtrees(subtree).map(|child| leader_at(child.start)).collect(),
            led: if self.reach == Reach::Pes { members(process) } else { me.0..me.0 + 1 },
        })
    }
}

#[cfg(test)]
mod tests {
    use charmeuse_net::Topology;

    use super::*;

    /// Appends the PEs of a subtree after checking that each names its parent, and returns its depth.
    fn walk(tree: &SpanningTree, topology: Topology, pe: PeId, reached: &mut Vec<u32>) -> u32 {
        let of = |pe| tree.neighbours(&World::new(0, topology, pe)).unwrap();
        reached.push(pe.0);
        assert!(of(pe).remote_children.len() <= BRANCHING as usize);
        let depths = Vec::from_iter(of(pe).children(pe).map(|child| {
            assert_eq!(of(child).parent, Some(pe));
            1 + walk(tree, topology, child, reached)
        }));
        assert!(pe != PeId(0) || pe == tree.root || depths.is_empty(), "PE 0 relays");
        depths.into_iter().max().unwrap_or(0)
    }

    #[test]
    fn any_root_reaches_each_pe_of_a_range_once_in_few_hops() {
        for (processes, per_process) in [(1, 1), (1, 4), (2, 1), (3, 2), (7, 3), (23, 1)] {
            let topology = Topology { processes, per_process };
            for pes in [0..topology.pes(), topology.pes() / 3..topology.pes().div_ceil(2)] {
                for root in pes.clone().map(PeId) {
                    let tree = SpanningTree { root, pes: pes.clone(), reach: Reach::Pes };
                    let mut reached = Vec::new();
                    assert!(
                        walk(&tree, topology, root, &mut reached) <= processes.ilog(BRANCHING) + 2
                    );
                    reached.sort_unstable();
                    assert!(reached.into_iter().eq(pes.clone()));
                }
            }
        }
    }

    #[test]
    fn a_tree_over_processes_has_their_first_pes_and_no_others() {
        let (topology, mut reached) = (Topology { processes: 6, per_process: 2 }, Vec::new());
        let tree = SpanningTree { root: PeId(0), pes: 0..12, reach: Reach::Processes };
        walk(&tree, topology, tree.root, &mut reached);
        assert_eq!(reached, [0, 10, 8, 6, 4, 2]);
        assert!(tree.neighbours(&World::new(0, topology, PeId(3))).is_none());
    }
}
