//! Finds names that are declared twice.

use std::collections::HashMap;

use crate::diagnostic::Diagnostic;
use crate::source::Span;
use crate::syntax::tree::Name;

/// The names given so far to one kind of declaration in one scope.
pub struct Unique {
    noun: &'static str,
    taken: HashMap<String, Span>,
}

impl Unique {
    pub fn new(noun: &'static str) -> Self {
        Self { noun, taken: HashMap::new() }
    }

    pub fn claim(&mut self, name: &Name) -> Result<(), Diagnostic> {
        match self.taken.insert(name.text.clone(), name.span) {
            Some(earlier) => Err(twice(self.noun, name, earlier)),
            None => Ok(()),
        }
    }
}

pub fn twice(noun: &str, name: &Name, earlier: Span) -> Diagnostic {
    Diagnostic::error(name.span, format!("{noun} `{}` is declared twice", name.text))
        .related(earlier, "the first is here")
}
