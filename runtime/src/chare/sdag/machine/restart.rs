//! Restores a machine from a checkpoint, whose script may differ from this program's.

use super::super::branch::{Scopes, SdagBranchId};
use super::super::translation::{Refusal, Translation};
use super::Machine;
use super::stored::Stored;

impl<S> Machine<S> {
    /// The step of each branch that waits for a message.
    pub(in super::super) fn waiting_steps(&self) -> impl Iterator<Item = u32> {
        let waiting = self.branches.iter().filter(|(_, it)| !it.waits.is_empty());
        waiting.filter_map(|(_, it)| Some(it.position?.step))
    }

    /// Restores a saved machine with each branch at the counterpart of its wait. `holds` tells whether a branch has one of
    /// the script's variables.
    pub(in super::super) fn translated(
        (mut branches, mut messages, mut waits): Stored<S>,
        translation: &Translation,
        holds: fn(u32, &mut Scopes<'_, S>) -> bool,
    ) -> Result<Self, Refusal> {
        // A branch has one waiter for each arm.
        let mut waiting = Vec::new();
        for &(branch, ..) in waits.iter().filter(|(_, arm, _)| *arm == 0) {
            waiting.push((branch, branches.get(branch).ok_or(Refusal::Corrupt)?.0.step));
        }
        for &(branch, step) in &waiting {
            let mut next = Some(branch);
            for position in translation.positions(step)? {
                let branch = next.and_then(|it| branches.get_mut(it)).ok_or(Refusal::Corrupt)?;
                (branch.0, next) = (position, branch.1);
            }
        }
        for (key, _) in &mut messages {
            translation.renumber(key)?;
        }
        for (.., demand) in &mut waits {
            for key in demand {
                translation.renumber(key)?;
            }
        }
        let mut machine = Self::restore((branches, messages, waits)).ok_or(Refusal::Corrupt)?;
        for (branch, step) in waiting {
            Scopes::of(&mut machine.branches, SdagBranchId(branch), |scopes| {
                translation.check_variables(step, &mut |variable| holds(variable, scopes))
            })?;
        }
        Ok(machine)
    }
}
