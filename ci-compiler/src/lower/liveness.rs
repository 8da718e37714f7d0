//! Which variables may still be needed.
//!
//! Only variables declared outside a statement count for it. One declared inside is new each time
//! the statement runs. Those outside are the ones in the first `depth` scopes.

use std::collections::BTreeMap;

use crate::model::Origin;
use crate::model::sdag::{Code, Slot, Statement};

/// Each with the nearest place that needs it.
#[derive(Clone, Default)]
pub struct Live<'a>(BTreeMap<Slot, &'a Origin>);

impl<'a> Live<'a> {
    pub fn of(code: &'a Code) -> Self {
        Self(code.mentions.iter().map(|it| (it.variable.slot, &it.origin)).collect())
    }

    /// Where the variable is needed, if it is.
    pub fn mention(&self, slot: Slot) -> Option<&'a Origin> {
        self.0.get(&slot).copied()
    }

    /// These, and what `statements` mention.
    pub fn with(&self, statements: impl IntoIterator<Item = &'a Statement>, depth: usize) -> Self {
        let mut nearer = BTreeMap::new();
        for statement in statements {
            each_code(statement, &mut |code| {
                for mention in code.mentions.iter().filter(|it| it.variable.slot.depth < depth) {
                    nearer.entry(mention.variable.slot).or_insert(&mention.origin);
                }
            });
        }
        let mut live = self.clone();
        live.0.extend(nearer);
        live
    }

    /// For each statement of a sequence: these, and what the statements after it mention.
    pub fn after_each(&self, statements: &'a [Statement], depth: usize) -> Vec<Self> {
        let mut all = self.before_each(statements.iter().rev().map(|it| [it]), depth);
        all.reverse();
        all
    }

    /// For each branch of an overlap: these, and what the other branches mention.
    pub fn beside_each(&self, branches: &'a [Vec<Statement>], depth: usize) -> Vec<Self> {
        let mut all = self.before_each(branches, depth);
        for (live, after) in
            all.iter_mut().rev().zip(self.before_each(branches.iter().rev(), depth))
        {
            live.0.extend(after.0);
        }
        all
    }

    /// For each part: these, and what the parts before it mention.
    fn before_each(
        &self,
        parts: impl IntoIterator<Item: IntoIterator<Item = &'a Statement>>,
        depth: usize,
    ) -> Vec<Self> {
        let mut live = self.clone();
        let before = |part| {
            let next = live.with(part, depth);
            std::mem::replace(&mut live, next)
        };
        parts.into_iter().map(before).collect()
    }
}

fn each_code<'a>(statement: &'a Statement, visit: &mut impl FnMut(&'a Code)) {
    let (own, bodies): (Vec<&Code>, Vec<&Vec<Statement>>) = match statement {
        Statement::Run(code) => (vec![code], vec![]),
        Statement::Case(arms) => (
            arms.iter().flat_map(|when| &when.wanted).flat_map(|it| &it.refnum).collect(),
            arms.iter().map(|when| &when.body).collect(),
        ),
        Statement::If { condition, then, otherwise } => (vec![condition], vec![then, otherwise]),
        Statement::Loop { condition, body } => (condition.iter().collect(), vec![body]),
        Statement::Let { value, body, .. } => (vec![value], vec![body]),
        Statement::Forall { low, high, stride, body } => (vec![low, high, stride], vec![body]),
        Statement::Overlap(branches) => (vec![], branches.iter().collect()),
    };
    own.into_iter().for_each(&mut *visit);
    bodies.into_iter().flatten().for_each(|statement| each_code(statement, visit));
}
