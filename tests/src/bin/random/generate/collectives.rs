//! The actions that involve many elements: broadcasts, multicasts, reductions and `at_sync`.

use std::collections::BTreeSet;

use super::{Draft, Duty, Generator, Past};
use crate::model::Broadcast;
use crate::script::{Action, Actor, ArrayId, Element, Event, Mark, Scripts};

impl Generator<'_> {
    /// Starts the round's `at_sync` step and its arrays' reductions, before anything else can change
    /// who takes part.
    pub(super) fn begin_collectives(&mut self, draft: &mut Draft) {
        let mut plans = Vec::new();
        for array in self.old_arrays.clone() {
            let reduction = self.one_in(3).then(|| self.model.mark());
            let mut duties = Vec::from_iter(
                reduction.map(|reduction| Duty::Contribute { reduction, section: None }),
            );
            duties.extend(
                (self.has_sync && self.model.arrays[array.0].uses_at_sync).then_some(Duty::AtSync),
            );
            if !duties.is_empty() {
                let members = Vec::from_iter(
                    self.model.living.iter().copied().filter(|it| it.array == array),
                );
                members.iter().for_each(|&member| self.claim(member));
                self.reducing.extend(reduction.map(|_| array));
                plans.push((array, members, duties, reduction));
            }
        }
        for (array, members, duties, reduction) in plans {
            self.actions_left += members.len();
            self.broadcast_to(draft, array, &members, &duties);
            reduction.inspect(|&reduction| self.conclude(reduction));
        }
    }

    /// Has a script do one of its duties.
    pub(super) fn discharge(&mut self, draft: &mut Draft) {
        match draft.duties.swap_remove(self.rng.usize(..draft.duties.len())) {
            Duty::DoneInserting(array) => self.put_up_fence(draft, array),
            Duty::Contribute { reduction, section } => {
                let (contributors, inserted) = self.contributions.entry(reduction).or_default();
                contributors.extend(draft.element());
                inserted.extend(&draft.inserted);
                draft.actions.push(Action::Contribute { reduction, section });
            }
            Duty::AtSync => {
                self.claim(draft.element().expect("only elements have this duty"));
                let duties = if self.rng.bool() { draft.pass_on_duties() } else { Vec::new() };
                let past = Past { is_delayed: true, is_resumed: true, ..draft.past.clone() };
                let mut then = self.draft(draft.actor, past, duties);
                then.is_hook = true;
                draft.actions.push(Action::AtSync(self.fill(then)));
            }
        }
    }

    /// Expects the result of a reduction whose contributions have all been drawn.
    pub(super) fn conclude(&mut self, reduction: Mark) {
        let Some((mut contributors, covered)) = self.contributions.remove(&reduction) else {
            return;
        };
        contributors.sort();
        self.expected.required.insert(Event::Reduced(reduction, contributors));
        let past =
            Past { arrays: self.old_arrays.clone(), covered, is_delayed: true, ..Past::default() };
        let mut draft = self.draft(Actor::Main, past, Vec::new());
        if self.rng.bool() {
            self.broadcast(&mut draft);
        }
        let script = self.fill(draft);
        self.on_results.insert(reduction, script);
    }

    pub(super) fn done_inserting(&mut self, draft: &mut Draft) -> Option<()> {
        let array = self.pick(Vec::from_iter(draft.past.inserted.iter().map(|it| it.array)))?;
        self.put_up_fence(draft, array);
        Some(())
    }

    fn put_up_fence(&mut self, draft: &mut Draft, array: ArrayId) {
        draft.past.covered.extend(draft.past.inserted.iter().filter(|it| it.array == array));
        draft.actions.push(Action::DoneInserting(array));
        if self.rng.bool() {
            self.broadcast_to(draft, array, &[], &[]);
        }
    }

    pub(super) fn broadcast(&mut self, draft: &mut Draft) -> Option<()> {
        let array = self.pick(draft.past.arrays.clone())?;
        let covered = &draft.past.covered | &draft.inserted;
        let is_sure = |it: &Element| {
            it.array == array && (self.model.living.contains(it) || covered.contains(it))
        };
        let mut members = Vec::from_iter(self.reachable(&draft.past).into_iter().filter(is_sure));
        members.retain(|_| self.rng.bool());
        members.iter().for_each(|&member| self.claim(member));
        self.broadcast_to(draft, array, &members, &[]);
        Some(())
    }

    /// Broadcasts to an array, with a script for each of `members`, which have been claimed for it.
    fn broadcast_to(
        &mut self,
        draft: &mut Draft,
        array: ArrayId,
        members: &[Element],
        duties: &[Duty],
    ) {
        let (mark, priority, len) = (self.model.mark(), self.priority(), self.length());
        let covered = &(&draft.past.covered | &draft.inserted) | &draft.past.constructed;
        let awaited_by = BTreeSet::from_iter(members.iter().copied());
        self.changes.broadcasts.push(Broadcast {
            mark,
            array,
            sender: draft.actor,
            covered,
            awaited_by,
        });
        let mut scripts = Scripts::new();
        for &member in members {
            let mut past = draft.past_for(Actor::Element(member));
            past.heard.insert(mark);
            past.constructed.extend(&draft.inserted);
            let mut script = self.draft(Actor::Element(member), past, duties.to_vec());
            if self.one_in(4) {
                self.meet(&mut script);
            }
            scripts.insert(member.index, self.fill(script));
        }
        draft.actions.push(Action::Broadcast { array, mark, priority, len, scripts });
        draft.sent.insert(mark);
    }

    /// Multicasts to some elements, which may reduce over their section in this round and later.
    pub(super) fn multicast(&mut self, draft: &mut Draft) -> Option<()> {
        let mut members = self.reachable(&draft.past);
        let array = self.pick(&members)?.array;
        members.retain(|it| it.array == array && !self.one_in(4));
        members.dedup_by_key(|it| it.index);
        members.iter().for_each(|&member| self.claim(member));
        let (section, reduction, priority) =
            (self.model.mark(), self.model.mark(), self.priority());
        let duties = Vec::from_iter(
            (!self.one_in(3)).then_some(Duty::Contribute { reduction, section: Some(section) }),
        );
        let mut scripts = Scripts::new();
        for &member in &members {
            let actor = Actor::Element(member);
            scripts.insert(member.index, self.script(actor, draft.past_for(actor), duties.clone()));
        }
        self.conclude(reduction);
        self.model.sections.insert(section, members);
        self.used_sections.insert(section);
        draft.actions.push(Action::Multicast { array, section, priority, scripts });
        Some(())
    }

    /// Has the members of an earlier round's multicast reduce through the handles that they have kept.
    pub(super) fn reuse_section(&mut self, draft: &mut Draft) -> Option<()> {
        let unused =
            self.model.sections.keys().copied().filter(|it| !self.used_sections.contains(it));
        let (section, reduction) = (self.pick(Vec::from_iter(unused))?, self.model.mark());
        self.used_sections.insert(section);
        for member in self.model.sections[&section].clone() {
            if !self.changes.destroyed.contains(&member) {
                let duty = Duty::Contribute { reduction, section: Some(section) };
                self.call(draft, Actor::Element(member), vec![duty]);
            }
        }
        self.conclude(reduction);
        Some(())
    }
}
