//! Checked SDAG: every trigger and variable is resolved, and `for` is spelt out.
//!
//! Variables live in a stack of scopes, numbered by depth. An entry's parameters are at depth 0.

use proc_macro2::Ident;

use super::{Origin, Type};

pub struct Script {
    /// The body of each SDAG entry.
    pub bodies: Vec<Vec<Statement>>,
    pub loop_variables: Vec<LoopVariable>,
}

/// A variable that a `for` declares.
pub struct LoopVariable {
    pub ci_name: String,
    pub ty: Type,
    pub origin: Origin,
}

pub enum Statement {
    /// Rust statements.
    Run(Code),
    Case(Vec<When>),
    If {
        condition: Code,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    Loop {
        condition: Option<Code>,
        body: Vec<Statement>,
    },
    /// Opens a scope for one of the script's loop variables.
    Let {
        variable: usize,
        value: Code,
        body: Vec<Statement>,
    },
    /// Opens a scope for the index.
    Forall {
        low: Code,
        high: Code,
        stride: Code,
        body: Vec<Statement>,
    },
    Overlap(Vec<Vec<Statement>>),
}

/// Opens a scope for each trigger. Reference numbers are computed outside them all.
pub struct When {
    pub origin: Origin,
    pub wanted: Vec<Wanted>,
    pub body: Vec<Statement>,
}

pub struct Wanted {
    pub trigger: usize,
    pub refnum: Option<Code>,
}

/// A block or an expression.
pub struct Code {
    pub source: Source,
    /// The variables that it mentions, each once.
    pub mentions: Vec<Mention>,
}

pub enum Source {
    Pasted(Pasted),
    Method(Stub),
}

/// The user's own Rust.
pub struct Pasted {
    /// Never empty.
    pub lines: Vec<Line>,
    pub mentions_return: bool,
    /// Whether it is just an integer literal without a suffix, perhaps negated.
    pub is_bare_integer: bool,
}

/// A method for the user to write in place of some C++.
pub struct Stub {
    pub name: Ident,
    pub cpp: String,
    pub origin: Origin,
}

/// A variable, and where some code first names it.
pub struct Mention {
    pub variable: Variable,
    pub origin: Origin,
}

/// A line, or several that a string joins, so that a comment can safely follow.
pub struct Line {
    pub text: String,
    pub origin: Origin,
}

#[derive(Clone)]
pub struct Variable {
    pub name: Ident,
    pub scope: Scope,
    pub slot: Slot,
}

/// Tells apart the variables that are in scope at one point.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub depth: usize,
    pub field: usize,
}

/// What a scope holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// The index of a `forall`.
    Index,
    /// The parameters of the SDAG entry with this number.
    Entry(usize),
    /// The parameters of the trigger with this number.
    Trigger(usize),
    /// The loop variable with this number.
    For(usize),
}
