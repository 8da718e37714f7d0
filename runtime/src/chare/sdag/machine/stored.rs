//! A machine's serialised form: its branches, messages and `when`s, and none of the tables that find
//! them. Checkpoints hold it, so it must stay as it is.

use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

use super::super::branch::{Scope, ScriptPosition, SdagBranch, SdagBranchId};
use super::super::trigger::Key;
use super::{Machine, Waiter};

/// Parents come before their children, and a branch is named by its place.
pub(in super::super) type Stored<S> = (
    Vec<(ScriptPosition, Option<usize>, Vec<Scope<S>>)>,
    Vec<(Key, Scope<S>)>,
    Vec<(usize, usize, Vec<Key>)>,
);

/// Leaves out the branches of async entries, which do not go along.
impl<S: Serialize> Serialize for Machine<S> {
    fn serialize<Out: Serializer>(&self, serializer: Out) -> Result<Out::Ok, Out::Error> {
        let mut branches = Vec::from_iter(
            self.branches.iter().filter_map(|(id, it)| Some((id, it.position?, it))),
        );
        branches.sort_by_key(|(.., it)| {
            std::iter::successors(it.parent, |id| self.branches[id.0].parent).count()
        });
        let places =
            FxHashMap::from_iter(branches.iter().map(|&(id, ..)| SdagBranchId(id)).zip(0_usize..));
        let branches =
            branches.iter().map(|(_, at, it)| (at, it.parent.map(|id| places[&id]), &it.scopes));
        let waits = self
            .mail
            .waiters()
            .filter_map(|(demand, it)| Some((places.get(&it.branch)?, it.arm, demand)));
        (Vec::from_iter(branches), Vec::from_iter(self.mail.messages()), Vec::from_iter(waits))
            .serialize(serializer)
    }
}

impl<S> Machine<S> {
    /// The machine that was stored, unless it refers to a branch that it does not have.
    pub(in super::super) fn restore((branches, messages, waits): Stored<S>) -> Option<Self> {
        let mut machine = Self { is_restored: true, ..Self::default() };
        for (position, parent, scopes) in branches {
            let mut branch = match parent {
                Some(parent) => {
                    machine.branches.get_mut(parent)?.branch(SdagBranchId(parent), position)
                }
                None => SdagBranch::new(Some(position)),
            };
            branch.scopes = scopes;
            machine.started |= 1_u64.unbounded_shl(position.entry);
            machine.branches.insert(branch);
        }
        messages.into_iter().for_each(|(key, message)| _ = machine.mail.put(key, message));
        let wait = |(branch, arm, demand): (usize, usize, Vec<Key>)| {
            (branch, arm, machine.mail.wait(&demand, Waiter { branch: SdagBranchId(branch), arm }))
        };
        let mut waiter_ids = Vec::from_iter(waits.into_iter().map(wait));
        waiter_ids.sort_unstable_by_key(|&(_, arm, _)| arm);
        for (branch, _, waiter_id) in waiter_ids {
            machine.branches.get_mut(branch)?.waits.push(waiter_id);
        }
        Some(machine)
    }
}
