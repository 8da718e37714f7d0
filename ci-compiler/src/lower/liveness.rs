//! Liveness analysis: finds the SDAG variables that later code may still use.
//!
//! A statement keeps alive only variables declared outside it, which are those of the outermost
//! `depth` scopes. A variable declared inside is new each time the statement runs.

use std::collections::BTreeMap;

use crate::model::SourceLine;
use crate::model::sdag::{Code, StackSlot, Statement, Variable, VariableUse};

/// A set of live variables, each with its nearest use.
#[derive(Clone, Default)]
pub struct LiveVariables<'a>(BTreeMap<StackSlot, &'a VariableUse>);

impl<'a> LiveVariables<'a> {
    pub fn of(code: &'a Code) -> Self {
        Self(code.variable_uses.iter().map(|it| (it.variable.slot, it)).collect())
    }

    /// Returns where the variable is next used, or `None` if it is dead.
    pub fn next_use(&self, slot: StackSlot) -> Option<&'a SourceLine> {
        self.0.get(&slot).map(|it| &it.origin)
    }

    pub fn variables(&self) -> impl Iterator<Item = &'a Variable> {
        self.0.values().map(|it| &it.variable)
    }

    /// Returns this set plus the variables that `statements` use.
    pub fn with(&self, statements: impl IntoIterator<Item = &'a Statement>, depth: usize) -> Self {
        let mut nearer = BTreeMap::new();
        for statement in statements {
            each_code(statement, &mut |code| {
                for variable_use in
                    code.variable_uses.iter().filter(|it| it.variable.slot.depth < depth)
                {
                    nearer.entry(variable_use.variable.slot).or_insert(variable_use);
                }
            });
        }
        let mut live = self.clone();
        live.0.extend(nearer);
        live
    }

    /// For each statement of a sequence, returns this set plus the variables that later statements
    /// use.
    pub fn after_each(&self, statements: &'a [Statement], depth: usize) -> Vec<Self> {
        let mut all = self.before_each(statements.iter().rev().map(|it| [it]), depth);
        all.reverse();
        all
    }

    /// For each branch of an `overlap`, returns this set plus the variables that the other branches
    /// use.
    pub fn beside_each(&self, branches: &'a [Vec<Statement>], depth: usize) -> Vec<Self> {
        let mut all = self.before_each(branches, depth);
        for (live, after) in
            all.iter_mut().rev().zip(self.before_each(branches.iter().rev(), depth))
        {
            live.0.extend(after.0);
        }
        all
    }

    /// For each part, returns this set plus the variables that earlier parts use.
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

/// Visits the fragments of a statement, at all depths.
pub fn each_code<'a>(statement: &'a Statement, visit: &mut impl FnMut(&'a Code)) {
    let (own, bodies): (Vec<&Code>, Vec<&Vec<Statement>>) = match statement {
        Statement::Run(code) | Statement::Serial(code, _) => (vec![code], vec![]),
        Statement::Case(arms) => (
            arms.iter().flat_map(|when| &when.awaited).flat_map(|it| &it.refnum).collect(),
            arms.iter().map(|when| &when.body).collect(),
        ),
        Statement::If { condition, then, otherwise } => (vec![condition], vec![then, otherwise]),
        Statement::Loop { condition, body, .. } => (condition.iter().collect(), vec![body]),
        Statement::Let { value, body, .. } => (vec![value], vec![body]),
        Statement::Forall { low, high, stride, body, .. } => (vec![low, high, stride], vec![body]),
        Statement::Overlap(branches) => (vec![], branches.iter().collect()),
    };
    own.into_iter().for_each(&mut *visit);
    bodies.into_iter().flatten().for_each(|statement| each_code(statement, visit));
}
