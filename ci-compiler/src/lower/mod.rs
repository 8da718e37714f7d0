//! From SDAG statements to a state machine: a flat list of steps, which run fragments of code.
//!
//! A fragment takes the variables that it mentions out of their scopes. It puts back only those
//! that are needed later, so that the last use of a variable may move it. A variable that dies
//! in any other way is dropped before the next statement, unless its scope is left first.

mod held;
mod liveness;
#[cfg(test)]
mod tests;

use self::held::Held;
use self::liveness::Live;
use crate::model::sdag::{Code, Mention, Scope, Script, Slot, Statement, Variable, When};
use crate::model::{Chare, Origin};

/// An index into the steps.
pub type Label = usize;
/// An index into the fragments.
pub type FragmentId = usize;

#[derive(Default)]
pub struct Machine<'a> {
    /// The first step of each SDAG entry.
    pub starts: Vec<Label>,
    pub steps: Vec<Step<'a>>,
    pub fragments: Vec<Fragment<'a>>,
}

/// The runtime's own `Step` says what each one does.
pub enum Step<'a> {
    Run(FragmentId),
    Unless(FragmentId, Label),
    Jump(Label),
    Case(Vec<Arm<'a>>),
    Leave(usize),
    Overlap { branches: Vec<Label>, join: Label },
    Forall { low: FragmentId, high: FragmentId, stride: FragmentId, join: Label },
    End,
}

pub struct Arm<'a> {
    /// Each trigger, with the fragment that gives its reference number.
    pub wanted: Vec<(usize, Option<FragmentId>)>,
    pub body: Label,
    pub origin: &'a Origin,
}

pub enum Fragment<'a> {
    Run(Run<'a>),
    /// Empties these fields, some of which may be empty already.
    Drop(Vec<(Slot, Scope)>),
}

/// A fragment of the user's code.
pub struct Run<'a> {
    pub code: &'a Code,
    pub gives: Gives,
    /// The variables that it puts back, each with a place that needs it.
    pub kept: Vec<(&'a Variable, &'a Origin)>,
}

#[derive(Clone, Copy)]
pub enum Gives {
    Nothing,
    Truth,
    Number,
    /// The first value of the loop variable with this number, whose scope the fragment opens.
    Variable(usize),
}

pub fn machine<'a>(chare: &'a Chare, script: &'a Script) -> Machine<'a> {
    let mut lowering = Lowering { machine: Machine::default(), held: Held::new(chare, script) };
    for (number, body) in script.bodies.iter().enumerate() {
        lowering.machine.starts.push(lowering.next());
        lowering.held.enter(Scope::Entry(number), 0);
        lowering.sequence(body, 1, &Live::default());
        lowering.held.leave(0);
        lowering.push(Step::End);
    }
    lowering.machine
}

struct Lowering<'a> {
    machine: Machine<'a>,
    /// As it is before the next step.
    held: Held,
}

/// In these methods, `depth` is the number of open scopes, and `later` is what may be needed
/// after or beside the statement.
impl<'a> Lowering<'a> {
    fn sequence(&mut self, statements: &'a [Statement], depth: usize, later: &Live<'a>) {
        for (statement, later) in statements.iter().zip(later.after_each(statements, depth)) {
            self.statement(statement, depth, &later);
        }
    }

    fn statement(&mut self, statement: &'a Statement, depth: usize, later: &Live<'a>) {
        if matches!(statement, Statement::Overlap(branches) if branches.is_empty()) {
            return;
        }
        let from_here = later.with([statement], depth);
        self.drop_dead(&from_here);
        match statement {
            Statement::Run(code) => {
                let fragment = self.fragment(code, Gives::Nothing, later);
                self.push(Step::Run(fragment));
            }
            Statement::Case(arms) => self.case(arms, depth, later),
            Statement::If { condition, then, otherwise } => {
                let either = later.with(then.iter().chain(otherwise), depth);
                let condition = self.fragment(condition, Gives::Truth, &either);
                let (test, before) = (self.reserve(), self.held.clone());
                self.sequence(then, depth, later);
                let after_then = std::mem::replace(&mut self.held, before);
                let skip = (!otherwise.is_empty()).then(|| self.reserve());
                self.machine.steps[test] = Step::Unless(condition, self.next());
                self.sequence(otherwise, depth, later);
                self.jump_here(skip);
                self.held.or(after_then);
            }
            Statement::Loop { condition, body } => {
                let top = self.next();
                let test = condition
                    .as_ref()
                    .map(|code| (self.fragment(code, Gives::Truth, &from_here), self.reserve()));
                self.sequence(body, depth, &from_here);
                self.push(Step::Jump(top));
                if let Some((condition, test)) = test {
                    self.machine.steps[test] = Step::Unless(condition, self.next());
                }
            }
            Statement::Let { variable, value, body } => {
                let gives = Gives::Variable(*variable);
                let value = self.fragment(value, gives, &later.with(body, depth));
                self.push(Step::Run(value));
                self.held.enter(Scope::For(*variable), depth);
                self.sequence(body, depth + 1, later);
                self.held.leave(depth);
                self.push(Step::Leave(1));
            }
            Statement::Forall { low, high, stride, body } => {
                let [low, high, stride] = [low, high, stride].map(|code| self.number(code));
                let (fork, without_turns) = (self.reserve(), self.held.clone());
                self.sequence(body, depth + 1, &later.with(body, depth));
                self.push(Step::End);
                self.machine.steps[fork] = Step::Forall { low, high, stride, join: self.next() };
                self.held = without_turns;
            }
            Statement::Overlap(branches) => self.overlap(branches, depth, later),
        }
    }

    fn overlap(&mut self, branches: &'a [Vec<Statement>], depth: usize, later: &Live<'a>) {
        let (fork, before) = (self.reserve(), self.held.clone());
        let (mut starts, mut after) = (Vec::new(), before.clone());
        for (branch, later) in branches.iter().zip(later.beside_each(branches, depth)) {
            starts.push(self.next());
            self.held = before.clone();
            self.sequence(branch, depth, &later);
            // The other branches may run or wait before the next statement does.
            self.drop_dead(&later);
            self.push(Step::End);
            after.and(&self.held);
        }
        self.machine.steps[fork] = Step::Overlap { branches: starts, join: self.next() };
        self.held = after;
    }

    fn case(&mut self, whens: &'a [When], depth: usize, later: &Live<'a>) {
        let (case, before) = (self.reserve(), self.held.clone());
        let (mut arms, mut exits, mut afters) = (Vec::new(), Vec::new(), Vec::new());
        for When { origin, wanted, body } in whens {
            if !arms.is_empty() {
                exits.push(self.reserve());
                afters.push(std::mem::replace(&mut self.held, before.clone()));
            }
            for (depth, wanted) in (depth..).zip(wanted) {
                self.held.enter(Scope::Trigger(wanted.trigger), depth);
            }
            let scopes = wanted.len();
            let wanted = wanted
                .iter()
                .map(|it| (it.trigger, it.refnum.as_ref().map(|code| self.number(code))))
                .collect();
            arms.push(Arm { wanted, body: self.next(), origin });
            self.sequence(body, depth + scopes, later);
            self.held.leave(depth);
            self.push(Step::Leave(scopes));
        }
        self.machine.steps[case] = Step::Case(arms);
        self.jump_here(exits);
        afters.into_iter().for_each(|after| self.held.or(after));
    }

    fn drop_dead(&mut self, live: &Live) {
        let dead = self.held.take_dead(live);
        if !dead.is_empty() {
            let fragment = self.add(Fragment::Drop(dead));
            self.push(Step::Run(fragment));
        }
    }

    fn fragment(&mut self, code: &'a Code, gives: Gives, later: &Live<'a>) -> FragmentId {
        let mut kept = Vec::new();
        for Mention { variable, .. } in &code.mentions {
            match later.mention(variable.slot) {
                Some(origin) => kept.push((variable, origin)),
                None => self.held.remove(variable.slot),
            }
        }
        self.add(Fragment::Run(Run { code, gives, kept }))
    }

    /// Puts everything back, so that the runtime may compute numbers in any order, and again.
    fn number(&mut self, code: &'a Code) -> FragmentId {
        self.fragment(code, Gives::Number, &Live::of(code))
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

    /// Makes room for a step that names a label further on.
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
