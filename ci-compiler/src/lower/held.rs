//! Which variables may still have a value that is worth dropping.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::liveness::Live;
use crate::model::sdag::{Scope, Script, Slot};
use crate::model::{Chare, Method, Shape};

/// Leaves out what is known to be `Copy`. Has the unnamed fields of a scope too.
#[derive(Clone)]
pub struct Held {
    /// For each field of each scope.
    are_copy: Rc<BTreeMap<Scope, Vec<bool>>>,
    slots: BTreeMap<Slot, Scope>,
}

impl Held {
    pub fn new(chare: &Chare, script: &Script) -> Self {
        let entries = chare.sdag_entries().map(|(number, it)| (Scope::Entry(number), are_copy(it)));
        let triggers = chare.triggers().map(|(number, it)| (Scope::Trigger(number), are_copy(it)));
        let loops = script.loop_variables.iter().enumerate();
        let loops = loops.map(|(number, it)| (Scope::For(number), vec![it.ty.is_copy()]));
        Self {
            are_copy: Rc::new(entries.chain(triggers).chain(loops).collect()),
            slots: BTreeMap::new(),
        }
    }

    pub fn enter(&mut self, scope: Scope, depth: usize) {
        let are_copy = &self.are_copy[&scope];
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

/// For each parameter, whether its variable is known to be `Copy`.
fn are_copy(method: &Method) -> Vec<bool> {
    method.parameters.iter().map(|it| matches!(it.shape, Shape::Value) && it.ty.is_copy()).collect()
}
