//! Tracks which SDAG variables may still hold a value, so that dead ones are dropped early.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::liveness::LiveVariables;
use crate::model::sdag::{Scope, SdagProgram, StackSlot};
use crate::model::{Chare, Method, Shape};

/// The variables that may hold a value at one point of the program.
///
/// Unnamed parameters are included. Variables known to be `Copy` are not, since they need no drop.
#[derive(Clone)]
pub struct MaybeInitialised {
    /// Whether each field of each scope is known to be `Copy`.
    are_copy: Rc<BTreeMap<Scope, Vec<bool>>>,
    slots: BTreeMap<StackSlot, Scope>,
}

impl MaybeInitialised {
    pub fn new(chare: &Chare, sdag: &SdagProgram) -> Self {
        let entries = chare.sdag_entries().map(|(number, it)| (Scope::Entry(number), are_copy(it)));
        let triggers = chare.triggers().map(|(number, it)| (Scope::Trigger(number), are_copy(it)));
        let loops = sdag.loop_variables.iter().enumerate();
        let loops = loops.map(|(number, it)| (Scope::For(number), vec![it.ty.is_copy()]));
        Self {
            are_copy: Rc::new(entries.chain(triggers).chain(loops).collect()),
            slots: BTreeMap::new(),
        }
    }

    pub fn enter(&mut self, scope: Scope, depth: usize) {
        let are_copy = &self.are_copy[&scope];
        let fields = (0..are_copy.len()).filter(|&field| !are_copy[field]);
        self.slots.extend(fields.map(|field| (StackSlot { depth, field }, scope)));
    }

    /// Forgets the variables of all but the outermost `depth` scopes.
    pub fn leave(&mut self, depth: usize) {
        self.slots.retain(|slot, _| slot.depth < depth);
    }

    pub fn remove(&mut self, slot: StackSlot) {
        self.slots.remove(&slot);
    }

    /// Removes and returns the variables that are not `live`.
    pub fn take_dead(&mut self, live: &LiveVariables) -> Vec<(StackSlot, Scope)> {
        let all = std::mem::take(&mut self.slots).into_iter();
        let (kept, dead): (Vec<_>, _) = all.partition(|&(slot, _)| live.next_use(slot).is_some());
        self.slots.extend(kept);
        dead
    }

    /// Merges in an alternative path. A variable may hold a value if it may after either path.
    pub fn or(&mut self, other: Self) {
        self.slots.extend(other.slots);
    }

    /// Merges in a concurrent path. A variable may hold a value only if it may after both paths.
    pub fn and(&mut self, other: &Self) {
        self.slots.retain(|slot, _| other.slots.contains_key(slot));
    }
}

/// For each parameter, whether its variable is known to be `Copy`.
fn are_copy(method: &Method) -> Vec<bool> {
    method.parameters.iter().map(|it| matches!(it.shape, Shape::Value) && it.ty.is_copy()).collect()
}
