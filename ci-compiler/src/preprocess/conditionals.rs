//! Tracks the nesting of `#if` directives in one file, and which branches are skipped.

use super::limits::MAX_NESTING;
use crate::diagnostic::Diagnostic;
use crate::source::Span;

/// The stack of `#if` directives that are open in one file.
#[derive(Default)]
pub struct Conditionals(Vec<Conditional>);

/// One `#if` whose `#endif` has not been reached.
struct Conditional {
    start: Span,
    state: BranchState,
    else_branch: Option<Span>,
}

/// Whether a conditional's taken branch is still to come, current, or past.
#[derive(Clone, Copy, PartialEq)]
enum BranchState {
    /// No branch has been taken yet.
    Seeking,
    Taking,
    /// An earlier branch was taken, or the whole conditional is inside a skipped branch.
    Done,
}

impl Conditionals {
    pub fn is_skipping(&self) -> bool {
        self.0.last().is_some_and(|open| open.state != BranchState::Taking)
    }

    /// Whether the branch that has just begun is taken if its condition holds.
    pub fn is_seeking(&self) -> bool {
        self.0.last().is_some_and(|open| open.state == BranchState::Seeking)
    }

    pub fn take_branch(&mut self) {
        if let Some(open) = self.0.last_mut() {
            open.state = BranchState::Taking;
        }
    }

    pub fn begin_if(&mut self, start: Span) -> Result<(), Diagnostic> {
        if self.0.len() == MAX_NESTING {
            let message = format!("conditionals are nested more than {MAX_NESTING} deep");
            return Err(Diagnostic::error(start, message));
        }
        let state = if self.is_skipping() { BranchState::Done } else { BranchState::Seeking };
        self.0.push(Conditional { start, state, else_branch: None });
        Ok(())
    }

    pub fn begin_elif(&mut self, span: Span) -> Result<(), Diagnostic> {
        self.next_branch(span).map(drop)
    }

    pub fn begin_else(&mut self, span: Span) -> Result<(), Diagnostic> {
        self.next_branch(span).map(|open| open.else_branch = Some(span))
    }

    pub fn end_if(&mut self, span: Span) -> Result<(), Diagnostic> {
        self.0.pop().map(drop).ok_or_else(|| stray(span))
    }

    pub fn finish(self) -> Result<(), Diagnostic> {
        let Some(open) = self.0.last() else { return Ok(()) };
        let error = Diagnostic::error(open.start, "this conditional is never closed");
        Err(error.help("add `#endif` before the end of this file"))
    }

    fn next_branch(&mut self, span: Span) -> Result<&mut Conditional, Diagnostic> {
        let open = self.0.last_mut().ok_or_else(|| stray(span))?;
        if let Some(else_branch) = open.else_branch {
            let error = Diagnostic::error(span, "no branch can follow `#else`");
            return Err(error.related(else_branch, "the `#else` is here"));
        }
        if open.state == BranchState::Taking {
            open.state = BranchState::Done;
        }
        Ok(open)
    }
}

fn stray(span: Span) -> Diagnostic {
    Diagnostic::error(span, "no `#if` is open here")
}
