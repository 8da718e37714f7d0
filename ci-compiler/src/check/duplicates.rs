//! Detects names that are declared twice in one scope.

use std::collections::HashMap;

use crate::diagnostic::Diagnostic;
use crate::source::Span;
use crate::syntax::ast::Name;

/// The names declared so far for one kind of declaration in one scope.
pub struct DuplicateChecker {
    noun: &'static str,
    taken: HashMap<String, Span>,
}

impl DuplicateChecker {
    pub fn new(noun: &'static str) -> Self {
        Self { noun, taken: HashMap::new() }
    }

    pub fn declare(&mut self, name: &Name) -> Result<(), Diagnostic> {
        match self.taken.insert(name.text.clone(), name.span) {
            Some(earlier) => Err(duplicate_error(self.noun, name, earlier)),
            None => Ok(()),
        }
    }
}

pub fn duplicate_error(noun: &str, name: &Name, earlier: Span) -> Diagnostic {
    Diagnostic::error(name.span, format!("{noun} `{}` is declared twice", name.text))
        .related(earlier, "the first is here")
}
