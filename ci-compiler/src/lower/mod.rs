//! From SDAG statements to a state machine: a flat list of steps, which run fragments of code.
//!
//! A fragment takes the variables that it mentions out of their scopes. It puts back only those
//! that are needed later, so that the last use of a variable may move it.

mod liveness;
#[cfg(test)]
mod tests;

use self::liveness::Live;
use crate::model::Origin;
use crate::model::sdag::{Code, Script, Statement, Variable, When};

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

pub struct Fragment<'a> {
    pub code: &'a Code,
    pub gives: Gives,
    /// The variables that it puts back.
    pub kept: Vec<&'a Variable>,
}

#[derive(Clone, Copy)]
pub enum Gives {
    Nothing,
    Truth,
    Number,
    /// The first value of the loop variable with this number, whose scope the fragment opens.
    Variable(usize),
}

pub fn machine(script: &Script) -> Machine<'_> {
    let mut machine = Machine::default();
    for body in &script.bodies {
        let start = machine.strand(body, 1, &Live::default());
        machine.starts.push(start);
    }
    machine
}

/// In these methods, `depth` is the number of open scopes, and `later` is what may be needed
/// after or beside the statement.
impl<'a> Machine<'a> {
    /// An entry's body, a branch or an iteration.
    fn strand(&mut self, body: &'a [Statement], depth: usize, later: &Live) -> Label {
        let start = self.next();
        self.sequence(body, depth, later);
        self.steps.push(Step::End);
        start
    }

    fn sequence(&mut self, statements: &'a [Statement], depth: usize, later: &Live) {
        for (statement, later) in statements.iter().zip(later.after_each(statements, depth)) {
            self.statement(statement, depth, &later);
        }
    }

    fn statement(&mut self, statement: &'a Statement, depth: usize, later: &Live) {
        match statement {
            Statement::Run(code) => {
                let fragment = self.fragment(code, Gives::Nothing, later);
                self.steps.push(Step::Run(fragment));
            }
            Statement::Case(arms) => self.case(arms, depth, later),
            Statement::If { condition, then, otherwise } => {
                let either = later.with(then, depth).with(otherwise, depth);
                let condition = self.fragment(condition, Gives::Truth, &either);
                let test = self.reserve();
                self.sequence(then, depth, later);
                let skip = (!otherwise.is_empty()).then(|| self.reserve());
                self.steps[test] = Step::Unless(condition, self.next());
                self.sequence(otherwise, depth, later);
                self.jump_here(skip);
            }
            Statement::Loop { condition, body } => {
                let again = later.with([statement], depth);
                let top = self.next();
                let test = condition
                    .as_ref()
                    .map(|code| (self.fragment(code, Gives::Truth, &again), self.reserve()));
                self.sequence(body, depth, &again);
                self.steps.push(Step::Jump(top));
                if let Some((condition, test)) = test {
                    self.steps[test] = Step::Unless(condition, self.next());
                }
            }
            Statement::Let { variable, value, body } => {
                let gives = Gives::Variable(*variable);
                let value = self.fragment(value, gives, &later.with(body, depth));
                self.steps.push(Step::Run(value));
                self.sequence(body, depth + 1, later);
                self.steps.push(Step::Leave(1));
            }
            Statement::Forall { low, high, stride, body } => {
                let [low, high, stride] = [low, high, stride].map(|code| self.number(code));
                let fork = self.reserve();
                self.strand(body, depth + 1, &later.with(body, depth));
                self.steps[fork] = Step::Forall { low, high, stride, join: self.next() };
            }
            Statement::Overlap(branches) if branches.is_empty() => {}
            Statement::Overlap(branches) => {
                let fork = self.reserve();
                let branches = (branches.iter().zip(later.beside_each(branches, depth)))
                    .map(|(branch, later)| self.strand(branch, depth, &later))
                    .collect();
                self.steps[fork] = Step::Overlap { branches, join: self.next() };
            }
        }
    }

    fn case(&mut self, whens: &'a [When], depth: usize, later: &Live) {
        let case = self.reserve();
        let (mut arms, mut exits) = (Vec::new(), Vec::new());
        for When { origin, wanted, body } in whens {
            if !arms.is_empty() {
                exits.push(self.reserve());
            }
            let scopes = wanted.len();
            let wanted = wanted
                .iter()
                .map(|it| (it.trigger, it.refnum.as_ref().map(|code| self.number(code))))
                .collect();
            arms.push(Arm { wanted, body: self.next(), origin });
            self.sequence(body, depth + scopes, later);
            self.steps.push(Step::Leave(scopes));
        }
        self.steps[case] = Step::Case(arms);
        self.jump_here(exits);
    }

    fn fragment(&mut self, code: &'a Code, gives: Gives, later: &Live) -> FragmentId {
        let kept = code.variables.iter().filter(|variable| later.contains(variable)).collect();
        self.fragments.push(Fragment { code, gives, kept });
        self.fragments.len() - 1
    }

    /// Puts everything back, so that the runtime may compute numbers in any order, and again.
    fn number(&mut self, code: &'a Code) -> FragmentId {
        self.fragment(code, Gives::Number, &Live::of(code))
    }

    fn next(&self) -> Label {
        self.steps.len()
    }

    /// Makes room for a step that names a label further on.
    fn reserve(&mut self) -> Label {
        self.steps.push(Step::End);
        self.next() - 1
    }

    fn jump_here(&mut self, reserved: impl IntoIterator<Item = Label>) {
        for label in reserved {
            self.steps[label] = Step::Jump(self.next());
        }
    }
}
