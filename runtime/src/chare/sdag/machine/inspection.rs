//! What a stall report reads of a machine. None of it runs the user's code or changes a branch.

use super::super::branch::{Scopes, ScriptPosition, SdagBranchId};
use super::super::counter::{Counter, CounterKind};
use super::super::script::Script;
use super::super::trigger::Key;
use super::{Machine, arms};
use crate::chare::object::record::{ForallTurn, LoopVariable, SdagHistory, SdagPosition};

/// Reads the counter with some number, as one branch sees it.
type ReadCounter<'a, S> = &'a dyn Fn(usize, &mut Scopes<'_, S>) -> Option<i64>;

impl<S> Machine<S> {
    /// Visits each message that a branch lacks, with where the branch is unless it is an async entry's.
    pub(in super::super) fn visit_whens(
        &mut self,
        script: &Script,
        read: ReadCounter<'_, S>,
        mut visit: impl FnMut(SdagBranchId, Option<SdagPosition>, Key),
    ) {
        for id in Vec::from_iter(self.branches.iter().map(|(id, _)| SdagBranchId(id))) {
            for (arm, waiter_id) in
                Vec::from_iter(self.branches[id.0].waits.iter().copied().enumerate())
            {
                let position =
                    self.branches[id.0].position.map(|at| self.describe(script, read, id, at, arm));
                for key in self.mail.lacked_by(waiter_id) {
                    visit(id, position.clone(), key);
                }
            }
        }
    }

    fn describe(
        &mut self,
        script: &Script,
        read: ReadCounter<'_, S>,
        id: SdagBranchId,
        at: ScriptPosition,
        arm: usize,
    ) -> SdagPosition {
        let (mut loops, mut turn) = (Vec::new(), None);
        let counters = script.counters.iter().enumerate();
        for (number, &Counter { name, kind, ref steps }) in
            counters.filter(|(_, it)| it.steps.contains(&at.step))
        {
            let value = Scopes::of(&mut self.branches, id, |scopes| read(number, scopes));
            if kind == CounterKind::Forall {
                // The branch that has begun a `forall` waits at the step after it.
                let mut outwards = std::iter::successors(self.branches.get(id.0), |it| {
                    self.branches.get(it.parent?.0)
                });
                turn = outwards.find(|it| it.position.is_some_and(|it| it.step == steps.end)).map(
                    |parent| {
                        let all = Some(parent.forked).filter(|&all| all > 0);
                        ForallTurn { name, index: value, left: parent.live_children, all }
                    },
                );
            } else {
                let (step, descends) = (steps.start, kind == CounterKind::Down);
                loops.extend(value.map(|value| LoopVariable { name, step, descends, value }));
            }
        }
        let (entry, declared) =
            (script.entries[at.entry as usize].0, arms(script, at)[arm].declared);
        SdagPosition { entry, declared, step: at.step, loops, turn }
    }

    pub(in super::super) fn history(&self, script: &Script) -> SdagHistory {
        let entries = script.entries.iter().zip(0..u64::BITS);
        SdagHistory {
            started: entries
                .filter(|(_, bit)| self.started >> bit & 1 == 1)
                .map(|(it, _)| it.0)
                .collect(),
            has_gaps: self.is_restored || script.entries.len() > u64::BITS as usize,
        }
    }
}
