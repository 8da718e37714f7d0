//! The AST of SDAG bodies.

use super::{Name, Parameter, Type};
use crate::source::Span;

/// An SDAG statement. Its fragments of code are not parsed yet, and are kept as spans.
pub enum Statement {
    Serial {
        /// The string after the keyword, with its quotes.
        label: Option<Span>,
        /// The code, with its braces.
        block: Span,
    },
    /// Statements in braces of their own, such as one branch of an `overlap`.
    List(Vec<Statement>),
    /// A `case`, or a lone `when`, which is a case with one arm.
    Case(Vec<When>),
    If {
        condition: Span,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    /// `for`, or `while`, which has only the condition.
    Loop {
        start: Option<ForInit>,
        condition: Option<Span>,
        step: Option<Span>,
        body: Vec<Statement>,
    },
    Forall {
        index: Name,
        low: Span,
        high: Span,
        stride: Span,
        body: Vec<Statement>,
    },
    Overlap(Vec<Statement>),
}

impl Statement {
    /// Lists the statements of `body` and all that are nested in them, in source order.
    pub fn all(body: &[Self]) -> Vec<&Self> {
        let mut all = Vec::new();
        for statement in body {
            all.push(statement);
            match statement {
                Self::Serial { .. } => {}
                Self::Case(arms) => all.extend(arms.iter().flat_map(|arm| Self::all(&arm.body))),
                Self::If { then, otherwise, .. } => {
                    all.extend([then, otherwise].into_iter().flat_map(|it| Self::all(it)))
                }
                Self::Loop { body, .. }
                | Self::Forall { body, .. }
                | Self::List(body)
                | Self::Overlap(body) => all.extend(Self::all(body)),
            }
        }
        all
    }

    /// Lists what the statement itself waits for.
    pub fn triggers(&self) -> impl Iterator<Item = &Trigger> {
        let arms = if let Self::Case(arms) = self { &arms[..] } else { &[] };
        arms.iter().flat_map(|arm| &arm.triggers)
    }
}

/// The initialiser of a `for`: an expression, or the declaration of a variable.
pub enum ForInit {
    Code(Span),
    Variable { ty: Box<Type>, name: Name, value: Span },
}

/// A `when` statement, with the triggers that it waits for and its body.
pub struct When {
    pub keyword: Span,
    pub triggers: Vec<Trigger>,
    pub body: Vec<Statement>,
}

/// One entry that a `when` waits for, such as `ghost[step](int step)`.
pub struct Trigger {
    pub entry: Name,
    pub refnum: Option<Span>,
    pub parameters: Vec<Parameter>,
}
