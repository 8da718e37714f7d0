//! The name of a file to include, and the search for it.

use std::path::{Path, PathBuf};

use super::Options;
use super::token::{self, Token, expected};
use crate::diagnostic::Diagnostic;
use crate::lexer::Kind;
use crate::source::{SourceFile, Span};

pub struct Header {
    pub spelling: String,
    pub span: Span,
    form: Form,
}

#[derive(PartialEq)]
enum Form {
    Quoted,
    /// Not looked for beside the file that includes it.
    Angled,
}

impl Header {
    /// Reads the name that `tokens` begin with, and says how many of them it takes.
    pub fn parse(previous: &Token, tokens: &[Token]) -> Result<(Self, usize), Diagnostic> {
        let (spelling, form, len) = match tokens {
            [string, ..] if string.kind == Kind::Literal && string.text.starts_with('"') => {
                (string.text[1..string.text.len() - 1].to_owned(), Form::Quoted, 1)
            }
            [open, rest @ ..] if open.is("<") => {
                let close = rest.iter().position(|token| token.is(">"));
                let close = close.ok_or_else(|| open.error("this `<` is never closed"))?;
                (token::spell(&rest[..close]), Form::Angled, close + 2)
            }
            _ => return Err(expected("`\"file\"` or `<file>`", tokens.first(), previous)),
        };
        if spelling.is_empty() {
            return Err(tokens[0].error("the name of the file is empty"));
        }
        Ok((Self { spelling, span: tokens[0].span().to(tokens[len - 1].span()), form }, len))
    }

    /// The first file of this name or, failing that, the first thing of any kind.
    pub fn search(&self, includer: &SourceFile, options: &Options) -> Option<PathBuf> {
        // Generated input must stay in its own directory.
        if cfg!(fuzzing) && self.spelling.contains('/') {
            return None;
        }
        let path = Path::new(&self.spelling);
        let skipped = usize::from(self.form == Form::Angled && path.is_relative());
        let paths = || options.dirs_from(includer).skip(skipped).map(|dir| dir.join(path));
        paths().find(|path| path.is_file()).or_else(|| paths().find(|path| path.exists()))
    }

    /// A C or C++ header seldom matters to the declarations, and is often out of reach.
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
