//! The *pieces* of a cut in memory, and which keeper needs which of them for a restart.

use std::collections::{BTreeMap, BTreeSet};

use charmeuse_net::launch::keepers::MemberId;
use serde::{Deserialize, Serialize};

use super::membership::{Epoch, Membership};

/// Names a cut in memory. Later ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct CutId {
    pub(super) epoch: Epoch,
    /// How many cuts were begun before it in that epoch.
    pub(super) serial: u64,
    /// How many processes the job had.
    pub(super) processes: u32,
}

/// One file of a cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Part {
    Manifest,
    /// The images of this process's PEs.
    Process(u32),
}

/// Names one file of one cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub(crate) cut: CutId,
    pub(crate) part: Part,
}

impl CutId {
    pub(super) fn piece_count(self) -> usize {
        self.processes as usize + 1
    }

    /// The pieces that process `rank` reads when the job restarts on `processes`, each of as many PEs as before.
    ///
    /// A restart shares the old PEs' chares out in blocks, and what no chare owns in turns.
    pub(super) fn read_by(self, rank: u32, processes: u32) -> BTreeSet<Piece> {
        let (rank, old, new) = (u64::from(rank), u64::from(self.processes), u64::from(processes));
        let block = rank * old / new..((rank + 1) * old).div_ceil(new);
        let in_turns = (rank..old).step_by(new as usize);
        let parts = block.chain(in_turns).map(|process| Part::Process(process as u32));
        let parts = parts.chain((rank == 0).then_some(Part::Manifest));
        parts.map(|part| Piece { cut: self, part }).collect()
    }
}

/// Which keepers hold each piece.
#[derive(Default)]
pub(super) struct Holders(BTreeMap<CutId, BTreeMap<Part, BTreeSet<MemberId>>>);

/// For each keeper, the pieces that it is to send, with their receivers.
pub(super) type Transfers = BTreeMap<MemberId, Vec<(Piece, MemberId)>>;

impl Holders {
    pub(super) fn add(&mut self, holder: MemberId, Piece { cut, part }: Piece) {
        self.0.entry(cut).or_default().entry(part).or_default().insert(holder);
    }

    /// The latest cut of which no piece is missing.
    pub(super) fn latest_whole(&self) -> Option<CutId> {
        let mut cuts = self.0.iter().rev();
        cuts.find(|(cut, parts)| parts.len() == cut.piece_count()).map(|(cut, _)| *cut)
    }

    /// The transfers after which each process of the latest roster has what it reads of `cut`, and each piece has two copies again.
    pub(super) fn plan(mut self, cut: CutId, membership: &Membership) -> Transfers {
        let (roster, mut transfers) = (membership.latest().1, Transfers::new());
        let sources = self.0.remove(&cut).unwrap_or_default();
        let mut copies = sources.clone();
        let mut copy = |part, to: MemberId, copies: &mut BTreeSet<MemberId>| {
            if copies.insert(to) {
                let is_near = |from| membership.members[from].host == membership.members[&to].host;
                let load = |from| transfers.get(from).map_or(0, Vec::len);
                let from = sources[&part].iter().min_by_key(|&from| (!is_near(from), load(from)));
                let from = *from.expect("the cut is whole");
                transfers.entry(from).or_default().push((Piece { cut, part }, to));
            }
        };
        for (rank, &reader) in (0..).zip(roster.computing()) {
            for Piece { part, .. } in cut.read_by(rank, roster.processes) {
                copy(part, reader, copies.get_mut(&part).expect("the cut is whole"));
            }
        }
        for (&part, holders) in &mut copies {
            let first = *holders.first().expect("the cut is whole");
            let (partner, host_of) =
                (membership.partner(roster, first), |id| membership.members[&id].host);
            let is_on_one_host = holders.iter().all(|&id| host_of(id) == host_of(first));
            if holders.len() == 1 || (is_on_one_host && host_of(partner) != host_of(first)) {
                copy(part, partner, holders);
            }
        }
        transfers
    }
}
