//! When each simulated PE next has a turn.

use std::collections::BTreeSet;

use charmeuse_net::PeId;
use charmeuse_net::sim::SimTime;

/// Why a PE is to have a turn.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    /// The PE has something to do, or will have by then.
    Work,
    /// A timer of the PE is due, or the next detection round.
    Timer,
}

/// When one PE can run, and when it wants to.
#[derive(Clone, Default)]
struct WakeTimes {
    /// When the PE's last turn ends.
    free: SimTime,
    /// The time of its next turn for each [`Reason`].
    due: [Option<SimTime>; 2],
}

/// The coming turns of all PEs.
pub(super) struct TurnSchedule {
    by_pe: Vec<WakeTimes>,
    /// The times in `by_pe` again, by reason and sorted.
    turns: [BTreeSet<(SimTime, PeId)>; 2],
}

impl TurnSchedule {
    pub(super) fn new(pes: u32) -> Self {
        Self { by_pe: vec![WakeTimes::default(); pes as usize], turns: Default::default() }
    }

    /// Gives `pe` a turn at `time`, or as soon after as it is free, unless it has an earlier one.
    pub(super) fn wake(&mut self, pe: PeId, time: SimTime, reason: Reason) {
        let (times, turns) = (&mut self.by_pe[pe.0 as usize], &mut self.turns[reason as usize]);
        let (time, due) = (time.max(times.free), &mut times.due[reason as usize]);
        if due.is_none_or(|due| time < due) {
            due.replace(time).inspect(|&later| _ = turns.remove(&(later, pe)));
            turns.insert((time, pe));
        }
    }

    pub(super) fn occupy(&mut self, pe: PeId, until: SimTime) {
        self.by_pe[pe.0 as usize].free = until;
    }

    pub(super) fn has_work(&self) -> bool {
        !self.turns[Reason::Work as usize].is_empty()
    }

    pub(super) fn first(&self) -> Option<(SimTime, PeId)> {
        self.turns.iter().filter_map(BTreeSet::first).min().copied()
    }

    /// Takes the earliest turn, and forgets that PE's other one. The turn's outcome says when the PE runs next.
    pub(super) fn take_first(&mut self) -> Option<(SimTime, PeId)> {
        let (time, pe) = self.first()?;
        for (due, turns) in self.by_pe[pe.0 as usize].due.iter_mut().zip(&mut self.turns) {
            due.take().inspect(|&due| _ = turns.remove(&(due, pe)));
        }
        Some((time, pe))
    }
}
