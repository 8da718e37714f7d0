//! Describes each `when` and `case` of a chare, so that a changed program can find it after a restart.
//!
//! The statements are visited in the order in which they are lowered. So the *n*th wait is the *n*th `Case` step, and
//! likewise for the statements that fork.

use std::collections::BTreeMap;

use super::liveness::{LiveVariables, each_code};
use super::{Label, Step};
use crate::model::sdag::{Code, CodeSource, SdagProgram, Statement, Variable, When};

/// The waits of one chare, with what they refer to.
#[derive(Default)]
pub struct Waits<'a> {
    pub constructs: Vec<Construct<'a>>,
    pub waits: Vec<Wait>,
    pub variables: Vec<&'a Variable>,
}

/// A statement, or a part of one, that may enclose a wait. The runtime's type of this name documents the variants.
pub enum Construct<'a> {
    When { step: Label, arm: usize },
    If,
    Else,
    Loop,
    For { variable: &'a str, number: usize },
    Forall { index: &'a str, join: Label },
    Overlap { join: Label },
    Branch,
}

/// A `when` or a `case`. The runtime's type of this name documents the fields.
pub struct Wait {
    pub step: Label,
    pub within: Vec<usize>,
    pub heads: TextHash,
    pub body: TextHash,
    pub needs: Vec<usize>,
}

/// The 32-bit FNV-1a hash of some code without its white space. Checkpoints hold these, so it must stay as it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TextHash(pub u32);

impl TextHash {
    const EMPTY: Self = Self(0x811c_9dc5);

    fn with<'a>(self, all: impl IntoIterator<Item = &'a Code>) -> Self {
        all.into_iter().fold(self, |hash, code| match &code.source {
            CodeSource::Rust(rust) => {
                rust.lines.iter().fold(hash, |hash, it| hash.and(&it.text)).and(";")
            }
            CodeSource::Cpp(stub) => hash.and(&stub.cpp).and(";"),
        })
    }

    fn and(self, text: &str) -> Self {
        let bytes = text.bytes().filter(|byte| !byte.is_ascii_whitespace());
        Self(bytes.fold(self.0, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)))
    }
}

/// Describes the waits of `sdag`, which has been lowered to `steps`.
pub fn waits<'a>(sdag: &'a SdagProgram, steps: &[Step]) -> Waits<'a> {
    let labels = steps.iter().enumerate().rev().filter_map(|(label, step)| match *step {
        Step::Case(_) => Some(label),
        Step::Overlap { join, .. } | Step::Forall { join, .. } => Some(join),
        _ => None,
    });
    let (found, within, places) = Default::default();
    let mut visitor = Visitor { sdag, labels: labels.collect(), found, within, places };
    let outermost = Context { depth: 1, heads: TextHash::EMPTY, later: LiveVariables::default() };
    sdag.bodies.iter().for_each(|body| visitor.sequence(body, &outermost));
    visitor.found
}

/// What surrounds a statement.
#[derive(Clone)]
struct Context<'a> {
    /// The number of open scopes.
    depth: usize,
    heads: TextHash,
    /// The variables that are used after the statement, by its branch or by an ancestor. What runs beside it does not count:
    /// that has waits of its own, or has ended.
    later: LiveVariables<'a>,
}

impl<'a> Context<'a> {
    /// The context within a construct that opens some scopes, and whose head has this code.
    fn inner(&self, scopes: usize, head: impl IntoIterator<Item = &'a Code>) -> Self {
        Self { depth: self.depth + scopes, heads: self.heads.with(head), later: self.later.clone() }
    }
}

/// The state of describing one chare.
struct Visitor<'a> {
    sdag: &'a SdagProgram,
    /// The step of each wait and the join of each fork that have yet to be visited. The next is last.
    labels: Vec<Label>,
    found: Waits<'a>,
    /// The places of the open constructs.
    within: Vec<usize>,
    places: BTreeMap<&'a Variable, usize>,
}

impl<'a> Visitor<'a> {
    fn sequence(&mut self, statements: &'a [Statement], context: &Context<'a>) {
        for (place, later) in
            context.later.after_each(statements, context.depth).into_iter().enumerate()
        {
            self.statement(
                &statements[place],
                statements.get(place + 1),
                &Context { later, ..*context },
            );
        }
    }

    fn statement(
        &mut self,
        statement: &'a Statement,
        next: Option<&'a Statement>,
        context: &Context<'a>,
    ) {
        match statement {
            Statement::Run(_) | Statement::Serial(..) => {}
            Statement::Case(whens) => self.case(whens, next, context),
            Statement::If { condition, then, otherwise } => {
                let inner = context.inner(0, [condition]);
                self.enclose(Construct::If, |this| this.sequence(then, &inner));
                self.enclose(Construct::Else, |this| this.sequence(otherwise, &inner));
            }
            Statement::Loop { .. } => {
                self.enclose(Construct::Loop, |this| this.turn(statement, context))
            }
            Statement::Let { variable: number, value, body } => {
                let (variable, inner) =
                    (&self.sdag.loop_variables[*number].ci_name, context.inner(1, [value]));
                let construct = Construct::For { variable, number: *number };
                self.enclose(construct, |this| body.iter().for_each(|it| this.turn(it, &inner)));
            }
            Statement::Forall { index, low, high, stride, body } => {
                let construct = Construct::Forall { index: &index.name, join: self.label() };
                self.enclose(construct, |this| {
                    this.sequence(body, &context.inner(1, [low, high, stride]))
                });
            }
            Statement::Overlap(branches) if branches.is_empty() => {}
            Statement::Overlap(branches) => {
                let construct = Construct::Overlap { join: self.label() };
                self.enclose(construct, |this| {
                    for branch in branches {
                        this.enclose(Construct::Branch, |this| this.sequence(branch, context));
                    }
                });
            }
        }
    }

    /// Visits the body of a loop, after which the whole loop may run again.
    fn turn(&mut self, statement: &'a Statement, context: &Context<'a>) {
        let Statement::Loop { condition, body, .. } = statement else {
            unreachable!("a `Let` encloses only its loop")
        };
        let later = context.later.with([statement], context.depth);
        self.sequence(body, &Context { later, ..context.inner(0, condition) });
    }

    fn case(&mut self, whens: &'a [When], next: Option<&'a Statement>, context: &Context<'a>) {
        let refnums = |when: &'a When| when.awaited.iter().flat_map(|it| &it.refnum);
        let bodies = whens.iter().flat_map(|when| &when.body);
        let mut code = Vec::new();
        bodies.clone().for_each(|statement| each_code(statement, &mut |it| code.push(it)));
        if let (true, Some(Statement::Serial(block, _))) = (code.is_empty(), next) {
            code.push(block);
        }
        let needs = context.later.with(bodies, context.depth);
        let wait = Wait {
            step: self.label(),
            within: self.within.clone(),
            heads: context.heads.with(whens.iter().flat_map(refnums)),
            body: TextHash::EMPTY.with(code),
            needs: needs.variables().map(|it| self.place_of(it)).collect(),
        };
        let step = wait.step;
        self.found.waits.push(wait);
        for (arm, when) in whens.iter().enumerate() {
            let inner = context.inner(when.awaited.len(), refnums(when));
            self.enclose(Construct::When { step, arm }, |this| this.sequence(&when.body, &inner));
        }
    }

    /// Has `visit` visit what a construct encloses. The construct is listed only if that has a wait.
    fn enclose(&mut self, construct: Construct<'a>, visit: impl FnOnce(&mut Self)) {
        let waits = self.found.waits.len();
        self.within.push(self.found.constructs.len());
        self.found.constructs.push(construct);
        visit(self);
        self.within.pop();
        if self.found.waits.len() == waits {
            self.found.constructs.pop();
        }
    }

    fn label(&mut self) -> Label {
        self.labels.pop().expect("each wait and each fork has been lowered to one step")
    }

    fn place_of(&mut self, variable: &'a Variable) -> usize {
        *self.places.entry(variable).or_insert_with(|| {
            self.found.variables.push(variable);
            self.found.variables.len() - 1
        })
    }
}
