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
