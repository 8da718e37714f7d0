//! Parses the file name of an `#include`, and searches for that file.

use std::path::{Path, PathBuf};

use super::Options;
use super::token::{self, Token, expected};
use crate::diagnostic::Diagnostic;
use crate::lexer::TokenKind;
use crate::source::{SourceFile, Span};

/// The operand of `#include` or `__has_include`.
pub struct HeaderName {
    pub spelling: String,
    pub span: Span,
    delimiters: Delimiters,
}

/// Whether a header name is written `"file"` or `<file>`.
#[derive(PartialEq)]
enum Delimiters {
    Quoted,
    /// `<file>`, which is not searched for beside the including file.
    Angled,
}

impl HeaderName {
    /// Reads the name that `tokens` begin with, and says how many of them it takes.
    pub fn parse(previous: &Token, tokens: &[Token]) -> Result<(Self, usize), Diagnostic> {
        let (spelling, delimiters, len) = match tokens {
            [string, ..] if string.kind == TokenKind::Literal && string.text.starts_with('"') => {
                (string.text[1..string.text.len() - 1].to_owned(), Delimiters::Quoted, 1)
            }
            [open, rest @ ..] if open.is("<") => {
                let close = rest.iter().position(|token| token.is(">"));
                let close = close.ok_or_else(|| open.error("this `<` is never closed"))?;
                (token::spell(&rest[..close]), Delimiters::Angled, close + 2)
            }
            _ => return Err(expected("`\"file\"` or `<file>`", tokens.first(), previous)),
        };
        if spelling.is_empty() {
            return Err(tokens[0].error("the name of the file is empty"));
        }
        Ok((Self { spelling, span: tokens[0].span().to(tokens[len - 1].span()), delimiters }, len))
    }

    /// Returns the first regular file of this name. Failing that, it returns anything of this name,
    /// such as a directory, for the caller to report.
    pub fn search(&self, includer: &SourceFile, options: &Options) -> Option<PathBuf> {
        // A fuzzer's input must not read files outside its own directory.
        if cfg!(fuzzing) && self.spelling.contains('/') {
            return None;
        }
        let path = Path::new(&self.spelling);
        let skipped = usize::from(self.delimiters == Delimiters::Angled && path.is_relative());
        let paths = || options.dirs_from(includer).skip(skipped).map(|dir| dir.join(path));
        paths().find(|path| path.is_file()).or_else(|| paths().find(|path| path.exists()))
    }

    /// Reports a missing file. Only a `.ci` file is an error: a C or C++ header is often
    /// unavailable, and seldom affects the declarations.
    pub fn not_found(&self) -> Diagnostic {
        let message = format!("cannot find `{}`", self.spelling);
        if Path::new(&self.spelling).extension().is_some_and(|it| it.eq_ignore_ascii_case("ci")) {
            return Diagnostic::error(self.span, message)
                .help("give its directory with `-I` or `Builder::include`");
        }
        Diagnostic::warning(self.span, message + ", so it is left out")
            .help("if its macros are needed, give its directory with `-I` or `Builder::include`")
    }
}
