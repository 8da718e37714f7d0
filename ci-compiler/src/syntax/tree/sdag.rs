//! SDAG bodies as they are written.

use super::{Name, Parameter, Type};
use crate::source::Span;

/// An SDAG statement. Code is not examined yet, so a span stands for it.
pub enum Statement {
    Serial {
        /// The string after the keyword, with its quotes.
        label: Option<Span>,
        /// With its braces.
        block: Span,
    },
    /// Statements in braces of their own, such as one branch of an `overlap`.
    List(Vec<Statement>),
    /// A lone `when` is a case of one.
    Case(Vec<When>),
    If {
        condition: Span,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    /// `for`, or `while`, which has only the condition.
    Loop {
        start: Option<Start>,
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

/// The first part of a `for`.
pub enum Start {
    Code(Span),
    Variable { ty: Box<Type>, name: Name, value: Span },
}

pub struct When {
    pub keyword: Span,
    pub triggers: Vec<Trigger>,
    pub body: Vec<Statement>,
}

pub struct Trigger {
    pub entry: Name,
    pub refnum: Option<Span>,
    pub parameters: Vec<Parameter>,
}
