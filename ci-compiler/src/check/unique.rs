//! Finds declarations that would have the same name in Rust.

use std::collections::HashMap;

use proc_macro2::Ident;

use crate::diagnostic::Diagnostic;
use crate::syntax::tree::Name;

/// The Rust names taken so far by one kind of declaration in one scope.
pub struct Unique<'a> {
    noun: &'static str,
    taken: HashMap<Ident, &'a Name>,
}

impl<'a> Unique<'a> {
    pub fn new(noun: &'static str) -> Self {
        Self { noun, taken: HashMap::new() }
    }

    pub fn claim(&mut self, name: &'a Name, rust_name: &Ident) -> Result<(), Diagnostic> {
        let first = *self.taken.entry(rust_name.clone()).or_insert(name);
        if first.span == name.span {
            return Ok(());
        }
        let message = if first.text == name.text {
            format!("{} `{}` is declared twice", self.noun, name.text)
        } else {
            format!("`{}` and `{}` both need the Rust name `{rust_name}`", first.text, name.text)
        };
        Err(Diagnostic::error(name.span, message).related(first.span, "the first is here"))
    }
}
