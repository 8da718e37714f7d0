//! The table of defined macros, and the predefined ones.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use super::cursor::Cursor;
use super::definition::{Body, Builtin, Macro};
use super::token::Token;
use super::{Define, Preprocessor};
use crate::diagnostic::Diagnostic;
use crate::lexer::TokenKind;
use crate::source::Span;

pub const PREDEFINED: [(&str, Builtin); 3] =
    [("CHARMEUSE", Builtin::One), ("__FILE__", Builtin::File), ("__LINE__", Builtin::Line)];

/// The macros that are currently defined, by name.
#[derive(Default)]
pub struct Macros(HashMap<Rc<str>, Rc<Macro>>);

impl Macros {
    pub fn get(&self, name: &str) -> Option<&Rc<Macro>> {
        self.0.get(name)
    }

    /// Whether `defined(name)` is true. As in GCC, it is for the operator `__has_include`.
    pub fn is_defined(&self, name: &str) -> bool {
        self.0.contains_key(name) || name == "__has_include"
    }

    pub fn undefine(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Defines a macro. Returns a warning if that replaces a different definition.
    fn define(&mut self, new: Macro) -> Option<Diagnostic> {
        let new = Rc::new(new);
        let old = self.0.insert(Rc::clone(&new.name.text), Rc::clone(&new))?;
        let (Body::Parts { spelling: before, .. }, Body::Parts { spelling: after, .. }) =
            (&old.body, &new.body)
        else {
            return None;
        };
        (before != after).then(|| {
            Diagnostic::warning(new.name.span(), format!("macro `{}` is redefined", new.name.text))
                .related(old.name.span(), "it was defined differently here")
        })
    }
}

impl Preprocessor<'_> {
    /// Defines the built-in macros and those of `-D`. `start` serves as the location of the
    /// built-in ones.
    pub(super) fn predefine(&mut self, start: Span) {
        for (name, builtin) in PREDEFINED {
            let name = Token::synthesised(TokenKind::Word, name, start.into());
            self.macros.define(Macro::new(name, None, Body::Builtin(builtin)));
        }
        for Define { name, value } in &self.options.defines {
            let line = format!("#define {name} {value}").replace(char::is_control, " ");
            let file = self.sources.add(Path::new("<command line>"), line.as_bytes());
            if let Some([_, directive, operands @ ..]) =
                self.diagnostics.report(Cursor::new(&file).line()).as_deref()
            {
                self.define(directive, operands);
            }
        }
    }

    pub(super) fn define(&mut self, directive: &Token, operands: &[Token]) {
        if let Some(definition) = self.diagnostics.report(Macro::parse(directive, operands)) {
            self.diagnostics.extend(self.macros.define(definition));
        }
    }
}
