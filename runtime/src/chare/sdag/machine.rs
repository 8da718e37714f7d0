//! The state of a chare's SDAG: plain data, which can be serialised between any two messages.

mod inspection;
mod restart;
pub(super) mod stored;

use charmeuse_memory::push_in_place;
use slab::Slab;
use smallvec::SmallVec;

use super::branch::{Mail, Scope, Scopes, ScriptPosition, SdagBranch, SdagBranchId, Waiter};
use super::mailboxes::{Put, WaiterId};
use super::script::{Arm, Script, Step, Wanted};
use super::steps::Stop;
use super::trigger::Key;
use crate::chare::object::outcome::Result;
use crate::message::Refnum;
use crate::trim::Trim;

/// The most stacks of scopes that a machine keeps for later branches. That covers an `overlap` of a box's six sides.
const MOST_SPARE_STACKS: usize = 8;

/// What a [`Machine`] needs of its chare: to run its compiled code.
pub(super) trait CompiledCode<S> {
    /// Runs a branch from `position` on, for as long as it goes straight on.
    fn take_steps(
        &mut self,
        position: ScriptPosition,
        scopes: &mut Scopes<'_, S>,
        mail: &mut Mail<S>,
    ) -> Result<Stop>;
    /// Evaluates a reference number or a bound, of the branch that has just stopped.
    fn evaluate(&mut self, expression: u32, scopes: &mut Scopes<'_, S>) -> Result<i128>;
    fn forall_scope(index: i64) -> S;
}

/// One chare's running SDAG: its branches and the messages that they have yet to take.
pub(super) struct Machine<S> {
    branches: Slab<SdagBranch<S>>,
    mail: Mail<S>,
    /// The branches that can go on. The last runs first.
    ready: Vec<SdagBranchId>,
    /// Async entries' branches that have had their message.
    served: Vec<SdagBranchId>,
    /// The empty stacks of scopes that ended branches have left, for new ones.
    spare_stacks: Vec<Vec<Scope<S>>>,
    /// For reports, a bit for each of the first 64 entries that is set once the entry has started.
    started: u64,
    /// The machine has been deserialised, and knows nothing of the entries that had ended by then.
    is_restored: bool,
}

impl<S> Default for Machine<S> {
    fn default() -> Self {
        let (branches, mail, ready, served, spare_stacks) = Default::default();
        Self { branches, mail, ready, served, spare_stacks, started: 0, is_restored: false }
    }
}

#[inline]
fn arms(script: &Script, position: ScriptPosition) -> &'static [Arm] {
    let Step::Case(arms) = script.steps[position.step as usize] else {
        unreachable!("a branch waits at a `case`")
    };
    arms
}

#[inline(always)]
fn key_of(wanted: &Wanted, evaluate: impl FnOnce(u32) -> Result<i128>) -> Result<Key> {
    let number = wanted.refnum.map(evaluate).transpose()?;
    Ok(Key { trigger: wanted.trigger, refnum: number.map(Refnum::new) })
}

impl<S> Machine<S> {
    #[inline]
    pub(super) fn unclaimed(&self) -> usize {
        self.mail.len()
    }

    pub(super) fn unclaimed_keys(&self) -> impl Iterator<Item = Key> {
        self.mail.keys()
    }

    pub(super) fn start(&mut self, script: &Script, entry: u32, parameters: Scope<S>) {
        let mut branch =
            SdagBranch::new(Some(ScriptPosition { entry, step: script.entries[entry as usize].1 }));
        branch.scopes = self.spare_stacks.pop().unwrap_or_default();
        branch.scopes.push(parameters);
        self.started |= 1_u64.unbounded_shl(entry);
        self.ready.push(SdagBranchId(self.branches.insert(branch)));
    }

    /// Gives a message to the `when` that waits for it, or keeps it. If this returns a branch, the caller must [run](Self::run) that.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn receive(
        &mut self,
        script: &Script,
        key: Key,
        variables: impl FnOnce() -> S,
    ) -> Option<SdagBranchId> {
        // Usually one `when` waits, for one message.
        if let Some(Waiter { branch: id, .. }) = self.mail.lone_for(key)
            && let SdagBranch { position: Some(position), waits, scopes, .. } =
                &mut self.branches[id.0]
            && waits.remove_only()
        {
            self.mail.cancel(WaiterId::Lone);
            // The body of a `when` follows it.
            position.step += 1;
            push_in_place(scopes, || Scope { variables: variables(), refnum: key.refnum });
            return Some(id);
        }
        if self.mail.has_no_use_for(key) {
            self.mail.keep(key, || Scope { variables: variables(), refnum: key.refnum });
        } else {
            self.deliver(script, key.trigger, key.refnum, variables());
        }
        None
    }

    /// As [`receive`](Self::receive), whatever waits. It takes the key in parts, which keeps the caller's in registers.
    #[inline(never)]
    fn deliver(&mut self, script: &Script, trigger: u32, refnum: Option<Refnum>, message: S) {
        let key = Key { trigger, refnum };
        let waiter = match self.mail.put(key, Scope { variables: message, refnum: key.refnum }) {
            Put::Kept => return,
            Put::Wanted(waiter, message) => {
                self.branches[waiter.branch.0].scopes.push(message);
                waiter
            }
            Put::Completes(waiter, demand) => {
                self.mail.take_present(&demand, &mut self.branches[waiter.branch.0].scopes);
                waiter
            }
        };
        let branch = &mut self.branches[waiter.branch.0];
        while let Some(waiter_id) = branch.waits.pop() {
            self.mail.cancel(waiter_id);
        }
        match &mut branch.position {
            Some(position) => {
                position.step = arms(script, *position)[waiter.arm].body;
                self.ready.push(waiter.branch);
            }
            None => self.served.push(waiter.branch),
        }
    }

    /// Runs until every branch waits, beginning with `first`.
    #[inline(always)]
    pub(super) fn run(
        &mut self,
        script: &Script,
        code: &mut impl CompiledCode<S>,
        mut first: Option<SdagBranchId>,
    ) -> Result<()> {
        while let Some(branch) = first.take().or_else(|| self.ready.pop()) {
            self.run_branch(script, code, branch)?;
        }
        Ok(())
    }

    /// Runs a branch until it waits, forks or ends.
    #[inline(always)]
    fn run_branch(
        &mut self,
        script: &Script,
        code: &mut impl CompiledCode<S>,
        id: SdagBranchId,
    ) -> Result<()> {
        let mut position = self.branches[id.0].position.expect("it is the script's");
        let stop = Scopes::of(
            &mut self.branches,
            id,
            #[inline(always)]
            |scopes| code.take_steps(position, scopes, &mut self.mail),
        )?;
        let (Stop::Halted(step) | Stop::Lacks(step, _) | Stop::Branches(step)) = stop;
        position.step = step;
        let branch = &mut self.branches[id.0];
        branch.position = Some(position);
        match stop {
            Stop::Halted(_) => {}
            Stop::Lacks(_, key) => {
                branch.waits.push(self.mail.wait_for_one(key, Waiter { branch: id, arm: 0 }))
            }
            Stop::Branches(_) => self.branch(script, code, id, position)?,
        }
        Ok(())
    }

    /// Takes a step that chooses, forks or ends.
    #[inline(never)]
    fn branch<H: CompiledCode<S>>(
        &mut self,
        script: &Script,
        code: &mut H,
        id: SdagBranchId,
        ScriptPosition { entry, step }: ScriptPosition,
    ) -> Result<()> {
        let mut evaluate =
            |expression| Scopes::of(&mut self.branches, id, |it| code.evaluate(expression, it));
        let step = match script.steps[step as usize] {
            Step::Case(arms) => {
                let mut keys = SmallVec::<[Key; 2]>::new();
                for wanted in arms.iter().flat_map(|arm| arm.wanted) {
                    keys.push(key_of(wanted, &mut evaluate)?);
                }
                let Some(arm) = self.take_or_wait(id, arms, &keys) else { return Ok(()) };
                self.ready.push(id);
                arms[arm].body
            }
            Step::Overlap { branches, join } => {
                self.fork(id, entry, branches.iter().map(|&step| (step, None)));
                join
            }
            Step::Forall { low, high, stride, join } => {
                let mut bound = |expression| -> Result<i64> {
                    let number = evaluate(expression)?;
                    Ok(number.try_into().map_err(|_| "a `forall` counts in `i64`")?)
                };
                let indices = indices(bound(low)?, bound(high)?, bound(stride)?)?;
                self.fork(id, entry, indices.map(|index| (step + 1, Some(H::forall_scope(index)))));
                join
            }
            Step::End => {
                self.end(id);
                return Ok(());
            }
            Step::Run | Step::Unless(_) | Step::Jump(_) | Step::Leave(_) => {
                unreachable!("a branch takes those steps by itself")
            }
        };
        self.branches[id.0].position = Some(ScriptPosition { entry, step });
        Ok(())
    }

    /// Gives a branch the messages that `demand` asks for, if all are there.
    #[inline]
    fn take(&mut self, id: SdagBranchId, demand: &[Key]) -> bool {
        self.mail.take(demand, &mut self.branches[id.0].scopes)
    }

    #[inline(always)]
    fn wait(&mut self, branch: SdagBranchId, arm: usize, demand: &[Key]) {
        let waiter_id = self.mail.wait(demand, Waiter { branch, arm });
        self.branches[branch.0].waits.push(waiter_id);
    }

    /// The first arm whose messages the branch can take. `keys` are those of all arms in turn.
    #[inline]
    fn take_or_wait(&mut self, id: SdagBranchId, arms: &[Arm], keys: &[Key]) -> Option<usize> {
        let demands = || arms.iter().scan(keys, |rest, arm| rest.split_off(..arm.wanted.len()));
        let met = demands().position(|demand| self.take(id, demand));
        if met.is_none() {
            demands().enumerate().for_each(|(arm, demand)| self.wait(id, arm, demand));
        }
        met
    }

    /// Starts the branches, in order, and has `parent` go on after all of them.
    fn fork(
        &mut self,
        parent: SdagBranchId,
        entry: u32,
        branches: impl Iterator<Item = (u32, Option<S>)>,
    ) {
        let others = self.ready.len();
        for (step, variables) in branches {
            let mut child = self.branches[parent.0].branch(parent, ScriptPosition { entry, step });
            child.scopes = self.spare_stacks.pop().unwrap_or_default();
            variables.into_iter().for_each(|variables| child.own().enter(variables));
            self.ready.push(SdagBranchId(self.branches.insert(child)));
        }
        self.branches[parent.0].forked = self.ready.len() - others;
        self.ready[others..].reverse();
        self.ready.extend((self.ready.len() == others).then_some(parent));
    }

    fn end(&mut self, id: SdagBranchId) {
        let SdagBranch { parent, scopes, .. } = self.branches.remove(id.0);
        self.keep_stack(scopes);
        if let Some(parent) = parent {
            self.branches[parent.0].live_children -= 1;
            self.ready.extend((self.branches[parent.0].live_children == 0).then_some(parent));
        } else if self.branches.is_empty() {
            // There may be millions of chares whose SDAG is over.
            self.spare_stacks = Vec::new();
        }
        self.trim();
    }

    /// Drops the variables of a branch that has ended.
    #[inline]
    fn keep_stack(&mut self, mut scopes: Vec<Scope<S>>) {
        scopes.clear();
        if self.spare_stacks.len() < MOST_SPARE_STACKS && scopes.capacity() > 0 {
            self.spare_stacks.push(scopes);
        }
    }

    /// Gives back the room of a burst of branches.
    #[inline]
    fn trim(&mut self) {
        self.branches.trim();
        self.ready.trim();
    }

    /// Makes a branch that receives one message for an async entry.
    #[inline]
    pub(super) fn listen(&mut self, key: Key) -> SdagBranchId {
        let mut branch = SdagBranch::new(None);
        branch.scopes = self.spare_stacks.pop().unwrap_or_default();
        let id = SdagBranchId(self.branches.insert(branch));
        if !self.take(id, &[key]) {
            self.wait(id, 0, &[key]);
        }
        id
    }

    pub(super) fn has_message(&self, listener: SdagBranchId) -> bool {
        !self.branches[listener.0].scopes.is_empty()
    }

    /// Ends a listener, and returns its message if it had one. A retired machine has none left.
    #[inline]
    pub(super) fn stop_listening(&mut self, listener: SdagBranchId) -> Option<Scope<S>> {
        let mut branch = self.branches.try_remove(listener.0)?;
        branch.waits.iter().for_each(|&waiter_id| self.mail.cancel(waiter_id));
        self.trim();
        let message = branch.scopes.pop();
        self.keep_stack(branch.scopes);
        message
    }

    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    #[inline]
    pub(super) fn has_served(&self) -> bool {
        !self.served.is_empty()
    }

    pub(super) fn take_served(&mut self) -> impl Iterator<Item = SdagBranchId> {
        self.served.drain(..)
    }
}

/// From `low` to `high` inclusive, downwards for a negative stride.
fn indices(low: i64, high: i64, stride: i64) -> Result<impl Iterator<Item = i64>> {
    if stride == 0 {
        return Err("the stride of a `forall` is 0".into());
    }
    let all = std::iter::successors(Some(low), move |index| index.checked_add(stride));
    Ok(all.take_while(move |&index| if stride > 0 { index <= high } else { index >= high }))
}

#[cfg(test)]
mod tests;
