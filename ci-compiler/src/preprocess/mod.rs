//! The C preprocessor. Its output remembers where each byte was written.
//!
//! It differs from C's where the code in a `.ci` file may be Rust, and in keeping comments.
//!
//! An error in one directive is recorded, and preprocessing continues. An `Err` stops it, because
//! after a limit or a failed expansion further errors would only be noise.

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

use self::cursor::Cursor;
use self::directive::ReadContext;
use self::expand::ExpansionContext;
use self::include::Includes;
use self::limits::ExpansionBudget;
use self::macros::Macros;
use self::output::Output;
use self::token::{Gap, Lexeme, Token};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::lexer::TokenKind;
use crate::source::{ENCODING_HELP, SourceFile, SourceMap};

/// The preprocessor's options, which a C compiler takes as `-I` and `-D`.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub include_dirs: Vec<PathBuf>,
    pub defines: Vec<Define>,
}

impl Options {
    /// Lists the directories to search for a file that `file` refers to, starting with its own.
    pub fn dirs_from<'a>(&'a self, file: &'a SourceFile) -> impl Iterator<Item = &'a Path> {
        iter::once(file.dir()).chain(self.include_dirs.iter().map(PathBuf::as_path))
    }
}

/// A macro that is defined before every file, as by `-Dname=value`.
#[derive(Clone, Debug, PartialEq)]
pub struct Define {
    /// The macro's name, with its parameter list if it has one.
    pub name: String,
    pub value: String,
}

/// The result of preprocessing one file.
pub struct Preprocessed {
    /// The preprocessed text, or `None` if there is an error.
    pub text: Option<Rc<SourceFile>>,
    /// The files that it includes, directly or not.
    pub included: Vec<PathBuf>,
}

pub fn run(
    file: Rc<SourceFile>,
    options: &Options,
    sources: &mut SourceMap,
    diagnostics: &mut Diagnostics,
) -> Preprocessed {
    if let Some(at) = file.text.find('\0') {
        let error = Diagnostic::error(file.span(at..at + 1), "this is not a text file");
        diagnostics.push(error.help(ENCODING_HELP));
        return Preprocessed { text: None, included: Vec::new() };
    }
    // A file with malformed bytes takes the slow path, where the cursor reports them.
    if options.defines.is_empty() && !file.is_malformed && needs_no_preprocessing(&file.text) {
        return Preprocessed { text: Some(file), included: Vec::new() };
    }

    let mut preprocessor = Preprocessor {
        options,
        sources,
        diagnostics: Diagnostics::default(),
        macros: Macros::default(),
        budget: ExpansionBudget::default(),
        includes: Includes::new(&file.location),
        output: Output::default(),
    };
    preprocessor.predefine(file.whole().part(0..0));
    let joined = continuations::join(Rc::clone(&file), preprocessor.sources);
    let result = preprocessor.file(&joined);

    let Preprocessor { diagnostics: mut own, includes, output, .. } = preprocessor;
    own.report(result);
    let is_valid = !own.has_error();
    diagnostics.extend(own);
    let text = is_valid.then(|| sources.add_derived(&file, output.finish()));
    Preprocessed { text, included: includes.finish() }
}

/// Whether preprocessing is sure to leave `text` as it is.
fn needs_no_preprocessing(text: &str) -> bool {
    !text.contains('#')
        && !macros::PREDEFINED.iter().any(|(name, _)| text.contains(name))
        && continuations::find(text).next().is_none()
}

/// The state of preprocessing one top-level file and all that it includes.
struct Preprocessor<'a> {
    options: &'a Options,
    sources: &'a mut SourceMap,
    diagnostics: Diagnostics,
    macros: Macros,
    budget: ExpansionBudget,
    includes: Includes,
    output: Output,
}

impl Preprocessor<'_> {
    /// Adds a file, which has no line continuations left, to the output.
    fn file(&mut self, file: &SourceFile) -> Result<(), Diagnostic> {
        let mut cursor = Cursor::new(file);
        while let Some(lexeme) = self.next_in_file(&mut cursor, ReadContext::Text)? {
            let Lexeme { kind, text, span } = lexeme;
            match kind {
                TokenKind::Word if self.macros.get(text).is_some() => {
                    let name = Token::new(lexeme, Gap::None);
                    for token in self.expand_use(vec![name], ExpansionContext::Text(&mut cursor))? {
                        self.output.push_token(&token);
                    }
                }
                // A continuation inside a string means something else to Rust, so it is put back.
                TokenKind::Literal => {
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
