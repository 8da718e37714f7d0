//! Lowers SDAG statements to a state machine: a flat list of steps, which run fragments of the
//! user's code.
//!
//! A fragment moves the variables that it uses out of their scopes. It puts back only those that
//! are live afterwards, so that the last use of a variable may move it. A variable that dies in any
//! other way is dropped before the next statement, unless its scope is left first.

mod initialised;
mod liveness;
#[cfg(test)]
mod tests;
pub mod waits;

use std::ops::Range;

use self::initialised::MaybeInitialised;
use self::liveness::LiveVariables;
use crate::model::sdag::{
    Code, Counter, Scope, SdagProgram, StackSlot, Statement, Variable, VariableUse, When,
};
use crate::model::{Chare, SourceLine};

/// The position of a step in [`StateMachine::steps`].
pub type Label = usize;
/// The position of a fragment in [`StateMachine::fragments`].
pub type FragmentId = usize;

/// The lowered form of all the SDAG entries of one chare.
#[derive(Default)]
pub struct StateMachine<'a> {
    /// The first step of each SDAG entry.
    pub starts: Vec<Label>,
    /// The counters, each with the steps of its loop. Those of an inner loop come first.
    pub counters: Vec<(&'a Counter, Range<Label>)>,
    pub steps: Vec<Step<'a>>,
    pub fragments: Vec<Fragment<'a>>,
}

/// One step of the state machine. The runtime's `Step` documents each.
pub enum Step<'a> {
    Run(FragmentId),
    /// Runs a `serial` block, which a trace shows under this label or line.
    Serial(FragmentId, &'a str),
    Unless(FragmentId, Label),
    Jump(Label),
    Case(Vec<Arm<'a>>),
    Leave(usize),
    Overlap {
        branches: Vec<Label>,
        join: Label,
    },
    Forall {
        low: FragmentId,
        high: FragmentId,
        stride: FragmentId,
        join: Label,
    },
    End,
}

/// One `when` of a [`Step::Case`]: the triggers that it waits for, and the first step of its body.
pub struct Arm<'a> {
    /// Each trigger, with the fragment that gives its reference number.
    pub awaited: Vec<(usize, Option<FragmentId>)>,
    pub body: Label,
    pub origin: &'a SourceLine,
}

/// A piece of generated code that a step runs.
pub enum Fragment<'a> {
    Code(CodeFragment<'a>),
    /// Drops these dead variables, some of which may have been moved already.
    Drop(Vec<(StackSlot, Scope)>),
}

/// A fragment of the user's code, with how it treats variables.
pub struct CodeFragment<'a> {
    pub code: &'a Code,
    pub result_kind: ResultKind,
    /// How many scopes belong to the ancestors of the branch that runs it.
    pub outer_scopes: usize,
    /// The variables that the fragment puts back, each with the line of its next use.
    pub kept: Vec<(&'a Variable, &'a SourceLine)>,
}

/// The kind of value that a fragment evaluates to.
#[derive(Clone, Copy)]
pub enum ResultKind {
    Nothing,
    Bool,
    Number,
    /// The initial value of the loop variable with this number. The fragment opens that variable's
    /// scope.
    Variable(usize),
}

pub fn machine<'a>(chare: &'a Chare, sdag: &'a SdagProgram) -> StateMachine<'a> {
    let mut lowering = Lowering {
        machine: StateMachine::default(),
        initialised: MaybeInitialised::new(chare, sdag),
        outer_scopes: 0,
    };
    for (number, body) in sdag.bodies.iter().enumerate() {
        lowering.machine.starts.push(lowering.next());
        lowering.initialised.enter(Scope::Entry(number), 0);
        lowering.sequence(body, 1, &LiveVariables::default());
        lowering.initialised.leave(0);
        lowering.push(Step::End);
    }
    lowering.machine
}

/// The state of lowering one chare.
struct Lowering<'a> {
    machine: StateMachine<'a>,
    /// The variables that may hold a value before the next step.
    initialised: MaybeInitialised,
    /// How many scopes belong to the ancestors of the branch that takes the next step.
    outer_scopes: usize,
}

/// In these methods, `depth` is the number of open scopes, and `later` holds the variables that are
/// used after the statement or concurrently with it.
impl<'a> Lowering<'a> {
    fn sequence(&mut self, statements: &'a [Statement], depth: usize, later: &LiveVariables<'a>) {
        for (statement, later) in statements.iter().zip(later.after_each(statements, depth)) {
            self.statement(statement, depth, &later);
        }
    }

    fn statement(&mut self, statement: &'a Statement, depth: usize, later: &LiveVariables<'a>) {
        if matches!(statement, Statement::Overlap(branches) if branches.is_empty()) {
            return;
        }
        let from_here = later.with([statement], depth);
        self.drop_dead(&from_here);
        match statement {
            Statement::Run(code) => {
                let fragment = self.fragment(code, ResultKind::Nothing, later);
                self.push(Step::Run(fragment));
            }
            Statement::Serial(code, name) => {
                let fragment = self.fragment(code, ResultKind::Nothing, later);
                self.push(Step::Serial(fragment, name));
            }
            Statement::Case(arms) => self.case(arms, depth, later),
            Statement::If { condition, then, otherwise } => {
                let either = later.with(then.iter().chain(otherwise), depth);
                let condition = self.fragment(condition, ResultKind::Bool, &either);
                let (test, before) = (self.reserve(), self.initialised.clone());
                self.sequence(then, depth, later);
                let after_then = std::mem::replace(&mut self.initialised, before);
                let skip = (!otherwise.is_empty()).then(|| self.reserve());
                self.machine.steps[test] = Step::Unless(condition, self.next());
                self.sequence(otherwise, depth, later);
                self.jump_here(skip);
                self.initialised.or(after_then);
            }
            Statement::Loop { condition, counters, body } => {
                let top = self.next();
                let test = condition.as_ref().map(|code| {
                    (self.fragment(code, ResultKind::Bool, &from_here), self.reserve())
                });
                self.sequence(body, depth, &from_here);
                self.push(Step::Jump(top));
                let steps = top..self.next();
                self.machine.counters.extend(counters.iter().rev().map(|it| (it, steps.clone())));
                if let Some((condition, test)) = test {
                    self.machine.steps[test] = Step::Unless(condition, self.next());
                }
            }
            Statement::Let { variable, value, body } => {
                let result_kind = ResultKind::Variable(*variable);
                let value = self.fragment(value, result_kind, &later.with(body, depth));

                self.push(Step::Run(value));
                self.initialised.enter(Scope::For(*variable), depth);
                self.sequence(body, depth + 1, later);
                self.initialised.leave(depth);
                self.push(Step::Leave(1));
            }
            Statement::Forall { index, low, high, stride, body } => {
                let [low, high, stride] = [low, high, &**stride].map(|code| self.number(code));
                let (fork, without_iterations) = (self.reserve(), self.initialised.clone());
                let around = std::mem::replace(&mut self.outer_scopes, depth);
                self.sequence(body, depth + 1, &later.with(body, depth));
                self.outer_scopes = around;
                self.push(Step::End);
                self.machine.steps[fork] = Step::Forall { low, high, stride, join: self.next() };
                self.machine.counters.push((&**index, fork..self.next()));
                self.initialised = without_iterations;
            }
            Statement::Overlap(branches) => self.overlap(branches, depth, later),
        }
    }

    fn overlap(&mut self, branches: &'a [Vec<Statement>], depth: usize, later: &LiveVariables<'a>) {
        let (fork, before) = (self.reserve(), self.initialised.clone());
        let (mut starts, mut after) = (Vec::new(), before.clone());
        let around = std::mem::replace(&mut self.outer_scopes, depth);
        for (branch, later) in branches.iter().zip(later.beside_each(branches, depth)) {
            starts.push(self.next());
            self.initialised = before.clone();
            self.sequence(branch, depth, &later);
            // The other branches may run or wait before the next statement does.
            self.drop_dead(&later);
            self.push(Step::End);
            after.and(&self.initialised);
        }
        self.machine.steps[fork] = Step::Overlap { branches: starts, join: self.next() };
        (self.initialised, self.outer_scopes) = (after, around);
    }

    fn case(&mut self, whens: &'a [When], depth: usize, later: &LiveVariables<'a>) {
        let (case, before) = (self.reserve(), self.initialised.clone());
        let (mut arms, mut exits, mut afters) = (Vec::new(), Vec::new(), Vec::new());
        for When { origin, awaited, body } in whens {
            if !arms.is_empty() {
                exits.push(self.reserve());
                afters.push(std::mem::replace(&mut self.initialised, before.clone()));
            }
            for (depth, awaited) in (depth..).zip(awaited) {
                self.initialised.enter(Scope::Trigger(awaited.trigger), depth);
            }
            let scopes = awaited.len();
            let awaited = awaited
                .iter()
                .map(|it| (it.trigger, it.refnum.as_ref().map(|code| self.number(code))))
                .collect();
            arms.push(Arm { awaited, body: self.next(), origin });
            self.sequence(body, depth + scopes, later);
            self.initialised.leave(depth);
            self.push(Step::Leave(scopes));
        }
        self.machine.steps[case] = Step::Case(arms);
        self.jump_here(exits);
        afters.into_iter().for_each(|after| self.initialised.or(after));
    }

    fn drop_dead(&mut self, live: &LiveVariables) {
        let dead = self.initialised.take_dead(live);
        if !dead.is_empty() {
            let fragment = self.add(Fragment::Drop(dead));
            self.push(Step::Run(fragment));
        }
    }

    fn fragment(
        &mut self,
        code: &'a Code,
        result_kind: ResultKind,
        later: &LiveVariables<'a>,
    ) -> FragmentId {
        let mut kept = Vec::new();
        for VariableUse { variable, origin, .. } in &code.variable_uses {
            // A stall report reads the index of a `forall` at any step of its turn.
            match later
                .next_use(variable.slot)
                .or((variable.scope == Scope::Index).then_some(origin))
            {
                Some(origin) => kept.push((variable, origin)),
                None => self.initialised.remove(variable.slot),
            }
        }
        self.add(Fragment::Code(CodeFragment {
            code,
            result_kind,
            outer_scopes: self.outer_scopes,
            kept,
        }))
    }

    /// Adds a fragment that computes a bound or a reference number. It puts all its variables back,
    /// so that the runtime may evaluate such fragments in any order, and repeatedly.
    fn number(&mut self, code: &'a Code) -> FragmentId {
        self.fragment(code, ResultKind::Number, &LiveVariables::of(code))
    }

    fn add(&mut self, fragment: Fragment<'a>) -> FragmentId {
        self.machine.fragments.push(fragment);
        self.machine.fragments.len() - 1
    }

    fn push(&mut self, step: Step<'a>) {
        self.machine.steps.push(step);
    }

    fn next(&self) -> Label {
        self.machine.steps.len()
    }

    /// Adds a placeholder for a step whose forward label is not known yet.
    fn reserve(&mut self) -> Label {
        self.push(Step::End);
        self.next() - 1
    }

    fn jump_here(&mut self, reserved: impl IntoIterator<Item = Label>) {
        for label in reserved {
            self.machine.steps[label] = Step::Jump(self.next());
        }
    }
}
