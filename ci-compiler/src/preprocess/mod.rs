//! The C preprocessor. Its output remembers where each byte was written.
//!
//! It differs from C's where the code in a `.ci` file may be Rust, and in keeping comments.
//!
//! A mistake in one directive is recorded, and work goes on. An `Err` ends it: after a limit or a
//! failed expansion, what follows would only be noise.

mod condition;
mod conditionals;
mod continuations;
mod cursor;
mod definition;
mod directive;
mod expand;
mod header;
mod include;
mod integer;
mod limits;
mod macros;
mod output;
mod substitute;
#[cfg(test)]
mod tests;
mod token;

use std::iter;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use self::cursor::{Cursor, Lexeme};
use self::directive::Within;
use self::expand::Place;
use self::include::Includes;
pub use self::include::Inclusion;
use self::limits::Budget;
use self::macros::Macros;
use self::output::Output;
use self::token::{Gap, Token};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::lexer::Kind;
use crate::source::{SourceFile, SourceMap};

/// What a C compiler takes as `-I` and `-D`.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub include_dirs: Vec<PathBuf>,
    pub defines: Vec<Define>,
}

impl Options {
    /// Where to look for a file that `file` names.
    pub fn dirs_from<'a>(&'a self, file: &'a SourceFile) -> impl Iterator<Item = &'a Path> {
        iter::once(file.dir()).chain(self.include_dirs.iter().map(PathBuf::as_path))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Define {
    /// With its parameters, if it has any.
    pub name: String,
    pub value: String,
}

pub struct Preprocessed {
    /// `None` if there is an error.
    pub text: Option<Rc<SourceFile>>,
    pub inclusions: Vec<Inclusion>,
}

pub fn run(
    file: Rc<SourceFile>,
    options: &Options,
    sources: &mut SourceMap,
    diagnostics: &mut Diagnostics,
) -> Preprocessed {
    if let Some(at) = file.text.find('\0') {
        let error = Diagnostic::error(file.span(at..at + 1), "this is not a text file");
        diagnostics.push(error.help(include::ENCODING_HELP));
        return Preprocessed { text: None, inclusions: Vec::new() };
    }
    // The cursor is what reports malformed bytes.
    if options.defines.is_empty() && !file.is_malformed && is_plain(&file.text) {
        return Preprocessed { text: Some(file), inclusions: Vec::new() };
    }

    let mut preprocessor = Preprocessor {
        options,
        sources,
        diagnostics: Diagnostics::default(),
        macros: Macros::default(),
        budget: Budget::default(),
        includes: Includes::new(&file.location),
        output: Output::default(),
    };
    preprocessor.predefine(file.whole().part(0..0));
    let joined = continuations::join(Rc::clone(&file), preprocessor.sources);
    let result = preprocessor.file(&joined);

    let Preprocessor { diagnostics: mut own, includes, output, .. } = preprocessor;
    let is_sound = own.report(result).and(own.gate()).is_some();
    diagnostics.extend(own);
    let text = is_sound.then(|| sources.add_derived(&file, output.finish()));
    Preprocessed { text, inclusions: includes.finish() }
}

/// Whether preprocessing is sure to leave `text` as it is.
fn is_plain(text: &str) -> bool {
    !text.contains('#')
        && !macros::PREDEFINED.iter().any(|(name, _)| text.contains(name))
        && continuations::find(text).next().is_none()
}

struct Preprocessor<'a> {
    options: &'a Options,
    sources: &'a mut SourceMap,
    diagnostics: Diagnostics,
    macros: Macros,
    budget: Budget,
    includes: Includes,
    output: Output,
}

impl Preprocessor<'_> {
    /// Adds a file, which has no line continuations left, to the output.
    fn file(&mut self, file: &SourceFile) -> Result<(), Diagnostic> {
        let mut cursor = Cursor::new(file);
        while let Some(lexeme) = self.next_in_file(&mut cursor, Within::Text)? {
            let Lexeme { kind, text, span } = lexeme;
            match kind {
                Kind::Word if self.macros.get(text).is_some() => {
                    let name = Token::new(lexeme, Gap::None);
                    for token in self.expand_use(vec![name], Place::Text(&mut cursor))? {
                        self.output.push_token(&token);
                    }
                }
                // A continuation inside a string means something else to Rust, so it is put back.
                Kind::Literal => {
                    let written = self.sources.text(self.sources.trace(span).span);
                    let origin =
                        if written == text { span.into() } else { self.sources.trace(span) };
                    self.output.push(kind, written, origin);
                }
                _ => self.output.push(kind, text, span.into()),
            }
        }
        cursor.conditionals.finish()
    }
}
