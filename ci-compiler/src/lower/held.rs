//! Which variables may still have a value that is worth dropping.

use std::collections::BTreeMap;

use super::liveness::Live;
use crate::model::sdag::{Scope, Script, Slot};
use crate::model::{Chare, Method, Shape};

/// Leaves out what is known to be `Copy`. Has the unnamed fields of a scope too.
#[derive(Clone)]
pub struct Held<'a> {
    chare: &'a Chare,
    script: &'a Script,
    slots: BTreeMap<Slot, Scope>,
}

impl<'a> Held<'a> {
    pub fn new(chare: &'a Chare, script: &'a Script) -> Self {
        Self { chare, script, slots: BTreeMap::new() }
    }

    pub fn enter(&mut self, scope: Scope, depth: usize) {
        let are_copy = match scope {
            Scope::Entry(number) => are_copy(self.chare.sdag_entries(), number),
            Scope::Trigger(number) => are_copy(self.chare.triggers(), number),
            Scope::For(number) => vec![self.script.loop_variables[number].0.is_copy()],
            Scope::Index => vec![true],
        };
        let fields = (0..are_copy.len()).filter(|&field| !are_copy[field]);
        self.slots.extend(fields.map(|field| (Slot { depth, field }, scope)));
    }

    /// Leaves all but the first `depth` scopes.
    pub fn leave(&mut self, depth: usize) {
        self.slots.retain(|slot, _| slot.depth < depth);
    }

    pub fn remove(&mut self, slot: Slot) {
        self.slots.remove(&slot);
    }

    /// Removes and returns those that are not `live`.
    pub fn take_dead(&mut self, live: &Live) -> Vec<(Slot, Scope)> {
        let all = std::mem::take(&mut self.slots).into_iter();
        let (kept, dead): (Vec<_>, _) = all.partition(|&(slot, _)| live.mention(slot).is_some());
        self.slots.extend(kept);
        dead
    }

    /// Joins a path that runs instead of this one.
    pub fn or(&mut self, other: Self) {
        self.slots.extend(other.slots);
    }

    /// Joins a path that runs as well as this one.
    pub fn and(&mut self, other: &Self) {
        self.slots.retain(|slot, _| other.slots.contains_key(slot));
    }
}

/// For each parameter of the method with this number, whether its variable is known to be `Copy`.
fn are_copy<'a>(methods: impl Iterator<Item = (usize, &'a Method)>, number: usize) -> Vec<bool> {
    let parameters = methods.filter(|it| it.0 == number).flat_map(|it| &it.1.parameters);
    parameters.map(|it| matches!(it.shape, Shape::Value) && it.ty.is_copy()).collect()
}
