//! The actions that create, insert, move and destroy elements.

use std::collections::BTreeSet;

use super::{Draft, Duty, Generator, Past};
use crate::model::{ArrayKind, Birth};
use crate::script::{Action, Actor, ArrayId, EXTENT, Element, Scripts};

const MOST_ARRAYS: usize = 6;

impl Generator<'_> {
    fn kind(&self, array: ArrayId) -> ArrayKind {
        self.model.arrays[array.0]
    }

    /// The elements with this index in a family that are alive at any time in the round.
    fn relatives(&self, family: ArrayId, index: usize) -> Vec<Element> {
        let all = self.model.living.iter().chain(self.changes.born.keys());
        all.filter(|it| it.index == index && self.kind(it.array).family == family)
            .copied()
            .collect()
    }

    /// The script's element, unless the round destroys it.
    pub(super) fn surviving(&self, draft: &Draft) -> Option<Element> {
        draft.element().filter(|it| !self.changes.destroyed.contains(it))
    }

    /// Whether a new element in this place cannot come before one whose PE is checked.
    fn follows_founder(&self, draft: &Draft, family: ArrayId, index: usize) -> bool {
        let founder = self.founders.get(&(family, index));
        founder.is_none_or(|it| draft.inserted.contains(it) || draft.past.constructed.contains(it))
    }

    /// The duty of a new element to call `at_sync`. `None` if that is left to a race.
    fn sync_duty(&self, draft: &Draft, uses_at_sync: bool) -> Option<Vec<Duty>> {
        if !uses_at_sync || !self.has_sync || draft.past.is_resumed {
            return Some(Vec::new());
        }
        draft.duties.contains(&Duty::AtSync).then(|| vec![Duty::AtSync])
    }

    /// The past of a new element's constructor. It finds those that its creator has made before.
    fn past_for_constructor(&self, draft: &Draft, element: Element) -> Past {
        let mut past = draft.past_for(Actor::Element(element));
        let family = self.kind(element.array).family;
        let is_relative =
            |it: &&Element| it.index == element.index && self.kind(it.array).family == family;
        past.constructed.extend(draft.inserted.iter().filter(is_relative));
        past
    }

    pub(super) fn insert(&mut self, draft: &mut Draft) -> Option<()> {
        let own = draft.element().filter(|_| self.rng.bool());
        let array = own.map(|it| it.array).or_else(|| self.pick(draft.past.arrays.clone()))?;
        let ArrayKind { uses_at_sync, family } = self.kind(array);
        let is_gone = |it: &Element| draft.past.destroyed.contains(it);
        let is_free = |&index: &usize| {
            self.relatives(family, index).iter().all(|it| it.array != array || is_gone(it))
                && self.follows_founder(draft, family, index)
        };
        let index = self.pick(Vec::from_iter((0..EXTENT).filter(is_free)))?;
        let mut duties = self.sync_duty(draft, uses_at_sync)?;
        if self.reducing.contains(&array) {
            draft.element().filter(|it| it.array == array && draft.is_reducing)?;
            duties.extend(draft.duties.iter().filter(|it| it.is_arrays_reduction()));
        }

        let (relatives, element) =
            (self.relatives(family, index), Element { array, index, life: self.model.mark() });
        let mut after = &draft.past.heard | &draft.sent;
        after.extend(self.model.seen.get(&draft.actor).into_iter().flatten());
        self.changes.born.insert(element, Birth::Inserted { after });
        if !draft.past.is_delayed && relatives.iter().all(|it| it.array != array) {
            self.addressable.insert(element);
        }
        self.claim(element);
        let past = self.past_for_constructor(draft, element);
        let (mut constructor, mut on) = (self.draft(Actor::Element(element), past, duties), None);
        if relatives.iter().all(is_gone) && !self.one_in(4) {
            self.founders.insert((family, index), element);
            on = (!self.one_in(4)).then(|| self.rng.usize(..self.setting.pes));
            let home = family.is_on_every_pe().then(|| index % self.setting.pes);
            constructor.actions.extend(on.or(home).map(Action::BeOn));
        }
        self.meet(&mut constructor);
        draft.actions.push(Action::Insert { on, constructor: self.fill(constructor) });
        draft.inserted.insert(element);
        draft.past.inserted.insert(element);
        Some(())
    }

    pub(super) fn create(&mut self, draft: &mut Draft) -> Option<()> {
        let array = Some(ArrayId(self.model.arrays.len())).filter(|it| it.0 < MOST_ARRAYS)?;
        let (uses_at_sync, is_full) = (self.one_in(3), !self.one_in(3));
        let anchor = self.pick(draft.past.arrays.clone()).filter(|_| !self.one_in(3));
        let family = anchor.map_or(array, |anchor| self.kind(anchor).family);
        let mut duties =
            self.sync_duty(draft, uses_at_sync).filter(|it| is_full || it.is_empty())?;
        (!is_full || (0..EXTENT).all(|index| self.follows_founder(draft, family, index)))
            .then_some(())?;
        self.model.arrays.push(ArrayKind { uses_at_sync, family });
        draft.past.arrays.insert(array);

        let reduction = (is_full && self.one_in(3)).then(|| self.model.mark());
        if let Some(reduction) = reduction {
            self.reducing.insert(array);
            duties.push(Duty::Contribute { reduction, section: None });
        }
        let indices = if is_full { 0..EXTENT } else { 0..0 };
        let originals =
            Vec::from_iter(indices.map(|index| Element { array, index, life: self.model.mark() }));
        for &element in &originals {
            self.changes.born.insert(element, Birth::Original);
            self.addressable.insert(element);
            self.claim(element);
        }
        let mut elements = Scripts::new();
        for &element in &originals {
            let past = self.past_for_constructor(draft, element);
            let mut constructor = self.draft(Actor::Element(element), past, duties.clone());
            self.meet(&mut constructor);
            elements.insert(element.index, self.fill(constructor));
        }
        reduction.inspect(|&reduction| self.conclude(reduction));
        draft.actions.push(Action::Create { array, uses_at_sync, anchor, elements });
        draft.inserted.extend(originals.into_iter().filter(|_| anchor.is_some()));
        draft.duties.extend((!is_full).then_some(Duty::DoneInserting(array)));
        Some(())
    }

    pub(super) fn destroy(&mut self, draft: &mut Draft) -> Option<()> {
        // The way here may wait for the step, which waits for such an element.
        let element = self.surviving(draft).filter(|it| !draft.past.owing_sync.contains(it))?;
        let behind_it = draft.past.runners.iter().filter(|&&it| it == element).count();
        (self.claims[&element] == behind_it).then_some(())?;
        self.changes.destroyed.insert(element);
        draft.past.destroyed.insert(element);
        draft.actions.push(Action::Destroy);
        // A successor is inserted as often as not, and takes part in what this one still owes.
        if self.rng.bool() {
            self.insert(draft);
        }
        draft.duties.retain(|it| matches!(it, Duty::DoneInserting(_)));
        draft.is_reducing = false;
        Some(())
    }

    pub(super) fn migrate(&mut self, draft: &mut Draft) -> Option<()> {
        let element = self.surviving(draft).filter(|_| !draft.has_moved)?;
        draft.has_moved = true;
        self.claim(element);
        let duties = if self.rng.bool() { draft.pass_on_duties() } else { Vec::new() };
        let (pe, may_be_refused) =
            (self.rng.usize(..self.setting.pes), self.has_sync || draft.is_hook);
        let mut then = self.draft(draft.actor, draft.past_for(draft.actor), duties);
        then.is_hook = true;
        draft.actions.push(Action::Move { pe, may_be_refused, then: self.fill(then) });
        Some(())
    }

    /// Has an element check that its family is on its PE.
    pub(super) fn meet(&mut self, draft: &mut Draft) -> Option<()> {
        let element = draft.element()?;
        let is_there =
            |it: &Element| self.model.living.contains(it) || draft.past.constructed.contains(it);
        let sure = BTreeSet::from_iter(self.reachable(&draft.past).into_iter().filter(is_there));
        let relatives = self.relatives(self.kind(element.array).family, element.index);
        let relative = self.pick(
            relatives.into_iter().filter(|it| it.array != element.array && sure.contains(it)),
        )?;
        self.claim(relative);
        draft.actions.push(Action::Meet(relative));
        Some(())
    }
}
