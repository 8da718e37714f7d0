//! The tokens that directives and macros work on.

use std::rc::Rc;

use crate::diagnostic::Diagnostic;
use crate::lexer::TokenKind;
use crate::source::{Span, TextOrigin};

/// A token that borrows its text from the file. It may be white space or a comment.
#[derive(Clone, Copy)]
pub struct Lexeme<'f> {
    pub kind: TokenKind,
    pub text: &'f str,
    pub span: Span,
}

/// A preprocessing token, with its origin and the spacing before it.
#[derive(Clone)]
pub struct Token {
    pub kind: TokenKind,
    pub text: Rc<str>,
    pub origin: TextOrigin,
    pub gap: Gap,
    /// Whether this is a macro's name that occurred in its own expansion. C never expands such a
    /// token afterwards.
    pub is_unexpandable: bool,
}

/// The white space and comments before a token, reduced to nothing, a space or a newline.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    #[default]
    None,
    Space,
    Newline,
}

impl Token {
    pub fn new(lexeme: Lexeme, gap: Gap) -> Self {
        Self { gap, ..Self::synthesised(lexeme.kind, lexeme.text, lexeme.span.into()) }
    }

    pub fn synthesised(kind: TokenKind, text: &str, origin: TextOrigin) -> Self {
        Self { kind, text: text.into(), origin, gap: Gap::None, is_unexpandable: false }
    }

    /// Makes a string literal that holds `text`.
    pub fn string(text: &str, origin: TextOrigin) -> Self {
        let escaped = text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        Self::synthesised(TokenKind::Literal, &format!("\"{escaped}\""), origin)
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

/// Makes an "expected ..." error at `found`, or at `previous` if the line has ended.
pub fn expected(wanted: &str, found: Option<&Token>, previous: &Token) -> Diagnostic {
    match found {
        Some(found) => found.error(format!("expected {wanted}, found `{}`", found.text)),
        None => previous.error(format!("expected {wanted} after `{}`", previous.text)),
    }
}

/// Joins tokens into one line, with a space for each gap between them.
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
