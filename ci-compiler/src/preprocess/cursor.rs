//! Reads a file token by token for the preprocessor.

use std::{iter, mem};

use super::conditionals::Conditionals;
use super::token::{Gap, Lexeme, Token};
use crate::diagnostic::Diagnostic;
use crate::lexer::{self, StringMode, TokenKind};
use crate::source::{ENCODING_HELP, SourceFile};

/// The read position in one file, with the conditionals that are open there.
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

    pub fn next(&mut self, strings: StringMode) -> Result<Option<Lexeme<'f>>, Diagnostic> {
        let Some((kind, len)) = lexer::first_token(self.rest(), strings) else { return Ok(None) };
        let (text, span) = (&self.rest()[..len], self.file.span(self.at..self.at + len));
        if kind == TokenKind::Unclosed
            && (strings == StringMode::MultiLine || text.starts_with("/*"))
        {
            return Err(lexer::unclosed(text, span));
        }
        let is_ignored =
            matches!(kind, TokenKind::Comment | TokenKind::Doc) || self.conditionals.is_skipping();
        if self.file.is_malformed
            && !is_ignored
            && let Some(at) = text.find(char::REPLACEMENT_CHARACTER)
        {
            let bytes = span.part(at..at + char::REPLACEMENT_CHARACTER.len_utf8());
            return Err(Diagnostic::error(bytes, "these bytes are not UTF-8")
                .help(format!("only a comment may have such bytes; {ENCODING_HELP}")));
        }
        self.at += len;
        self.is_line_blank = kind == TokenKind::Newline || self.is_line_blank && kind.is_blank();
        Ok(Some(Lexeme { kind, text, span }))
    }

    /// Whether a directive starts here. Rust's `#[attribute]` and `#![attribute]` are not
    /// directives.
    pub fn is_at_directive(&self) -> bool {
        self.is_line_blank
            && (self.rest().strip_prefix('#'))
                .is_some_and(|rest| !rest.trim_start_matches([' ', '\t']).starts_with(['[', '!']))
    }

    /// Takes the tokens up to the end of the line, but not its `\n`.
    pub fn line(&mut self) -> Result<Vec<Token>, Diagnostic> {
        let (mut tokens, mut gap) = (Vec::new(), Gap::None);
        while !self.rest().starts_with('\n')
            && let Some(lexeme) = self.next(StringMode::SingleLine)?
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
            let (kind, len) = lexer::first_token(rest, StringMode::SingleLine)?;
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
