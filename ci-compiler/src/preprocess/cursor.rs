//! A position in a file that is being preprocessed.

use std::{iter, mem};

use super::conditionals::Conditionals;
use super::include::ENCODING_HELP;
use super::token::{Gap, Token};
use crate::diagnostic::Diagnostic;
use crate::lexer::{self, Kind, Strings};
use crate::source::{SourceFile, Span};

#[derive(Clone, Copy)]
pub struct Lexeme<'f> {
    pub kind: Kind,
    pub text: &'f str,
    pub span: Span,
}

pub struct Cursor<'f> {
    pub file: &'f SourceFile,
    pub conditionals: Conditionals,
    at: usize,
    /// Whether only white space and comments come before `at` on its line.
    is_line_blank: bool,
}

impl<'f> Cursor<'f> {
    pub fn new(file: &'f SourceFile) -> Self {
        Self { file, conditionals: Conditionals::default(), at: 0, is_line_blank: true }
    }

    pub fn next(&mut self, strings: Strings) -> Result<Option<Lexeme<'f>>, Diagnostic> {
        let Some((kind, len)) = lexer::first(self.rest(), strings) else { return Ok(None) };
        let (text, span) = (&self.rest()[..len], self.file.span(self.at..self.at + len));
        if kind == Kind::Unclosed && (strings == Strings::ManyLines || text.starts_with("/*")) {
            return Err(lexer::unclosed(text, span));
        }
        let is_ignored =
            matches!(kind, Kind::Comment | Kind::Doc) || self.conditionals.is_skipping();
        if self.file.is_malformed
            && !is_ignored
            && let Some(at) = text.find(char::REPLACEMENT_CHARACTER)
        {
            let bytes = span.part(at..at + char::REPLACEMENT_CHARACTER.len_utf8());
            return Err(Diagnostic::error(bytes, "these bytes are not UTF-8")
                .help(format!("only a comment may have such bytes; {ENCODING_HELP}")));
        }
        self.at += len;
        self.is_line_blank = kind == Kind::Newline || self.is_line_blank && kind.is_blank();
        Ok(Some(Lexeme { kind, text, span }))
    }

    /// Rust's `#[attribute]` and `#![attribute]` are no directives.
    pub fn is_at_directive(&self) -> bool {
        self.is_line_blank
            && (self.rest().strip_prefix('#'))
                .is_some_and(|rest| !rest.trim_start_matches([' ', '\t']).starts_with(['[', '!']))
    }

    /// Takes the tokens up to the end of the line, but not its `\n`.
    pub fn line(&mut self) -> Result<Vec<Token>, Diagnostic> {
        let (mut tokens, mut gap) = (Vec::new(), Gap::None);
        while !self.rest().starts_with('\n')
            && let Some(lexeme) = self.next(Strings::OneLine)?
        {
            if lexeme.kind.is_blank() {
                gap = Gap::Space;
            } else {
                tokens.push(Token::new(lexeme, mem::take(&mut gap)));
            }
        }
        Ok(tokens)
    }

    /// Whether `(` is the next thing that is not white space or a comment.
    pub fn is_before_parenthesis(&self) -> bool {
        let after_blank = |rest: &&'f str| {
            let (kind, len) = lexer::first(rest, Strings::OneLine)?;
            kind.is_blank().then(|| &rest[len..])
        };
        iter::successors(Some(self.rest()), after_blank)
            .last()
            .is_some_and(|it| it.starts_with('('))
    }

    fn rest(&self) -> &'f str {
        &self.file.text[self.at..]
    }
}
