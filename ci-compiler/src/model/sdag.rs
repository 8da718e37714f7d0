//! The model of SDAG bodies, in which triggers and variables are resolved, and `for` is reduced to
//! `Let` and `Loop`.
//!
//! Variables live in a stack of scopes, numbered by depth. An entry's parameters are at depth 0.

use proc_macro2::Ident;

use super::{SourceLine, Type};

/// All the SDAG bodies of one chare.
pub struct SdagProgram {
    /// The body of each SDAG entry.
    pub bodies: Vec<Vec<Statement>>,
    pub loop_variables: Vec<LoopVariable>,
}

/// A variable that a `for` declares.
pub struct LoopVariable {
    pub ci_name: String,
    pub ty: Type,
    pub origin: SourceLine,
}

/// A value that tells the turns of a loop apart, which a stall report shows if it is an integer.
pub struct Counter {
    pub name: String,
    pub place: CounterPlace,
    pub kind: CounterKind,
}

/// Where a [`Counter`] is kept.
pub enum CounterPlace {
    Field(syn::Member),
    Variable(Variable),
}

/// How a [`Counter`] changes. The runtime's type of this name has the same variants.
#[derive(Clone, Copy)]
pub enum CounterKind {
    Up,
    Down,
    Forall,
}

/// A checked SDAG statement.
pub enum Statement {
    /// Runs the initialiser or the step of a `for`.
    Run(Code),
    /// Runs a block of the user's code. The text is its label in quotes, or else its line in parentheses.
    Serial(Code, String),
    Case(Vec<When>),
    If {
        condition: Code,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    Loop {
        condition: Option<Code>,
        counters: Vec<Counter>,
        body: Vec<Statement>,
    },
    /// Declares one of the `loop_variables`, in a scope around `body`.
    Let {
        variable: usize,
        value: Code,
        body: Vec<Statement>,
    },
    /// Runs `body` concurrently for each index, in a scope that holds the index.
    Forall {
        index: Box<Counter>,
        low: Code,
        high: Code,
        stride: Box<Code>,
        body: Vec<Statement>,
    },
    Overlap(Vec<Vec<Statement>>),
}

/// A `when` statement, or one arm of a `case`.
///
/// It opens a scope for each trigger. Reference numbers are evaluated outside all those scopes.
pub struct When {
    pub origin: SourceLine,
    pub awaited: Vec<AwaitedTrigger>,
    pub body: Vec<Statement>,
}

/// One trigger that a `when` waits for, with the reference number that it must have.
pub struct AwaitedTrigger {
    pub trigger: usize,
    pub refnum: Option<Code>,
}

/// A fragment of the user's code: a block or an expression.
pub struct Code {
    pub source: CodeSource,
    /// The SDAG variables that the fragment uses, each once.
    pub variable_uses: Vec<VariableUse>,
}

impl Code {
    /// Whether the fragment may call a function or a macro, by the look of it.
    pub fn may_call(&self) -> bool {
        match &self.source {
            CodeSource::Rust(rust) => rust.lines.iter().any(|line| line.text.contains(['(', '!'])),
            CodeSource::Cpp(_) => true,
        }
    }
}

/// The text of a fragment, by its language.
pub enum CodeSource {
    Rust(RustCode),
    Cpp(Stub),
}

/// A fragment of Rust, which is pasted into the generated code.
pub struct RustCode {
    /// The fragment's lines, of which there is at least one.
    pub lines: Vec<CodeLine>,
    pub has_return: bool,
    /// Whether the fragment is just an integer literal without a suffix, perhaps negated.
    pub is_bare_integer: bool,
}

/// A trait method that the user writes in place of a fragment of C++.
pub struct Stub {
    pub name: Ident,
    pub cpp: String,
    pub origin: SourceLine,
}

/// The first use of an SDAG variable within a fragment.
pub struct VariableUse {
    pub variable: Variable,
    pub origin: SourceLine,
    /// Whether the fragment plainly does not move the variable, if that is a `Vec` or a `String`.
    pub is_borrow: bool,
}

/// One line of a Rust fragment. Lines that a string literal spans count as one, so a comment can
/// always be appended.
pub struct CodeLine {
    pub text: String,
    pub origin: SourceLine,
}

/// An SDAG variable: a parameter of an entry or a trigger, a loop variable or a `forall` index.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variable {
    pub name: Ident,
    pub scope: Scope,
    pub slot: StackSlot,
}

/// The position of a variable in the stack of scopes. It is unique among the variables that are in
/// scope together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StackSlot {
    pub depth: usize,
    pub field: usize,
}

/// The kind of an SDAG scope, which says what variables it holds. The runtime relies on the order of
/// these variants when it reads a checkpoint.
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
