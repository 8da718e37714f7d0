//! When each simulated PE next has a turn.

use std::collections::BTreeSet;

use crate::provider::PeId;
use crate::provider::sim::SimTime;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    /// It has something to do, or will have by then.
    Work,
    /// A timer, or the patrol.
    Alarm,
}

#[derive(Clone, Default)]
struct Diary {
    /// When its last turn ends.
    free: SimTime,
    /// A time for each reason, at most.
    due: [Option<SimTime>; 2],
}

pub(super) struct Agenda {
    diaries: Vec<Diary>,
    /// The diaries' times again, by reason and in order.
    turns: [BTreeSet<(SimTime, PeId)>; 2],
}

impl Agenda {
    pub(super) fn new(pes: u32) -> Self {
        Self { diaries: vec![Diary::default(); pes as usize], turns: Default::default() }
    }

    /// Gives `pe` a turn at `time`, or as soon after as it is free, unless it has an earlier one.
    pub(super) fn wake(&mut self, pe: PeId, time: SimTime, reason: Reason) {
        let (diary, turns) = (&mut self.diaries[pe.0 as usize], &mut self.turns[reason as usize]);
        let (time, due) = (time.max(diary.free), &mut diary.due[reason as usize]);
        if due.is_none_or(|due| time < due) {
            due.replace(time).inspect(|&later| _ = turns.remove(&(later, pe)));
            turns.insert((time, pe));
        }
    }

    pub(super) fn occupy(&mut self, pe: PeId, until: SimTime) {
        self.diaries[pe.0 as usize].free = until;
    }

    pub(super) fn has_work(&self) -> bool {
        !self.turns[Reason::Work as usize].is_empty()
    }

    pub(super) fn first(&self) -> Option<(SimTime, PeId)> {
        self.turns.iter().filter_map(BTreeSet::first).min().copied()
    }

    /// Takes the first turn, and forgets any other of that PE's: its turn will tell what it needs.
    pub(super) fn take_first(&mut self) -> Option<(SimTime, PeId)> {
        let (time, pe) = self.first()?;
        for (due, turns) in self.diaries[pe.0 as usize].due.iter_mut().zip(&mut self.turns) {
            due.take().inspect(|&due| _ = turns.remove(&(due, pe)));
        }
        Some((time, pe))
    }
}
