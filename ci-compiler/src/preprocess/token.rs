//! The tokens that directives and macros work on.

use std::rc::Rc;

use super::cursor::Lexeme;
use crate::diagnostic::Diagnostic;
use crate::lexer::Kind;
use crate::source::{Span, Written};

#[derive(Clone)]
pub struct Token {
    pub kind: Kind,
    pub text: Rc<str>,
    pub origin: Written,
    pub gap: Gap,
    /// Set on a macro's name that turned up in its own expansion. It is never expanded afterwards.
    pub is_inert: bool,
}

/// What is left of the white space and comments before a token.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    #[default]
    None,
    Space,
    Newline,
}

impl Token {
    pub fn new(lexeme: Lexeme, gap: Gap) -> Self {
        Self { gap, ..Self::made(lexeme.kind, lexeme.text, lexeme.span.into()) }
    }

    pub fn made(kind: Kind, text: &str, origin: Written) -> Self {
        Self { kind, text: text.into(), origin, gap: Gap::None, is_inert: false }
    }

    /// A string literal that holds `text`.
    pub fn string(text: &str, origin: Written) -> Self {
        let escaped = text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        Self::made(Kind::Literal, &format!("\"{escaped}\""), origin)
    }

    pub fn is(&self, text: &str) -> bool {
        *self.text == *text
    }

    pub fn span(&self) -> Span {
        self.origin.span
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(self.span(), message).in_macro(self.origin.expanded_macro)
    }
}

/// The error for `found`, or for there being nothing after `previous`.
pub fn expected(wanted: &str, found: Option<&Token>, previous: &Token) -> Diagnostic {
    match found {
        Some(found) => found.error(format!("expected {wanted}, found `{}`", found.text)),
        None => previous.error(format!("expected {wanted} after `{}`", previous.text)),
    }
}

/// The tokens on one line, with a space for each gap between them.
pub fn spell(tokens: &[Token]) -> String {
    let mut line = String::new();
    for token in tokens {
        if token.gap != Gap::None && !line.is_empty() {
            line.push(' ');
        }
        line += &token.text;
    }
    line
}
