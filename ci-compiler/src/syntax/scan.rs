//! The pass before the parser.
//!
//! It blanks out comments and the insides of literals, byte for byte so that positions hold, and
//! proves that brackets balance and nest within bounds. The grammar relies on both: it recurses
//! only at brackets, and it recovers from a mistake by skipping over them.

use std::collections::HashMap;
use std::ops::Range;

use pest::Parser;

use crate::diagnostic::Diagnostic;
use crate::source::{SourceFile, Span};

const MAX_NESTING: usize = 64;

#[derive(pest_derive::Parser)]
#[grammar = "syntax/scan.pest"]
struct Scanner;

pub struct Scanned {
    pub code: String,
    /// Lines of documentation, by the offset of the token that they come before.
    pub docs: HashMap<usize, Vec<String>>,
}

pub fn scan(file: &SourceFile) -> Result<Scanned, Vec<Diagnostic>> {
    if let Some(at) = file.text.find('\0') {
        let error = Diagnostic::error(file.span(at..at + 1), "this is not a text file");
        return Err(vec![error.help("save it as UTF-8, or as UTF-16 with a byte-order mark")]);
    }
    let mut errors = Vec::new();
    match scan_pieces(file, &mut errors) {
        Ok(scanned) if errors.is_empty() => return Ok(scanned),
        // The branches of a conditional need not balance, so a directive is the better explanation.
        Err(error) if errors.is_empty() => errors.push(error),
        _ => {}
    }
    Err(errors)
}

fn scan_pieces(file: &SourceFile, directives: &mut Vec<Diagnostic>) -> Result<Scanned, Diagnostic> {
    let mut code = file.text.clone();
    let mut comments = Vec::new();
    let mut brackets = Brackets { file, open: Vec::new(), misaligned: None };

    for piece in Scanner::parse(Rule::pieces, &file.text).expect("the scanner matches any text") {
        let (text, range) = (piece.as_str(), piece.as_span().start()..piece.as_span().end());
        match piece.as_rule() {
            Rule::doc_line | Rule::doc_block => {
                comments.push((range.end, doc_lines(text)));
                blank(&mut code, range, "");
            }
            Rule::comment => blank(&mut code, range, ""),
            Rule::literal => blank(&mut code, range, "\""),
            Rule::unclosed => {
                let (what, len) =
                    if text.starts_with('"') { ("string", 1) } else { ("comment", 2) };
                let span = file.span(range.start..range.start + len);
                return Err(Diagnostic::error(span, format!("this {what} is never closed")));
            }
            Rule::directive => directives.extend(piece.into_inner().map(|name| {
                let span = file.span(range.start..name.as_span().end());
                Diagnostic::unsupported(span, "preprocessor directives")
            })),
            Rule::open => brackets.open(range.start)?,
            Rule::close => brackets.close(range.start)?,
            Rule::end => brackets.drop_angles(),
            _ => {}
        }
    }
    brackets.finish()?;
    Ok(Scanned { docs: attach(comments, &code), code })
}

fn blank(code: &mut String, range: Range<usize>, quote: &str) {
    let spaces = " ".repeat(range.len() - 2 * quote.len());
    code.replace_range(range, &[quote, &spaces, quote].concat());
}

fn doc_lines(comment: &str) -> Vec<String> {
    let tidy = |line: &str| line.strip_prefix(' ').unwrap_or(line).trim_end().to_owned();
    if let Some(line) = comment.strip_prefix("///") {
        return vec![tidy(line)];
    }
    let lines = comment["/**".len()..comment.len() - "*/".len()].trim().lines();
    lines.map(str::trim_start).map(|line| tidy(line.strip_prefix('*').unwrap_or(line))).collect()
}

fn attach(comments: Vec<(usize, Vec<String>)>, code: &str) -> HashMap<usize, Vec<String>> {
    let mut docs = HashMap::<_, Vec<_>>::new();
    let mut token = 0;
    for (end, lines) in comments {
        if end > token {
            token = code.len() - code[end..].trim_start().len();
        }
        docs.entry(token).or_default().extend(lines);
    }
    docs
}

/// The brackets that are open, as offsets.
///
/// `<` may be a comparison, so it counts towards the depth but need not be closed.
struct Brackets<'a> {
    file: &'a SourceFile,
    open: Vec<usize>,
    /// The first pair of braces indented differently: where a missing one is likely to belong.
    misaligned: Option<(usize, usize)>,
}

impl Brackets<'_> {
    fn open(&mut self, at: usize) -> Result<(), Diagnostic> {
        // No template argument holds a brace, so an open `<` was a comparison.
        if self.bracket(at) == '{' {
            self.drop_angles();
        }
        if self.open.len() == MAX_NESTING {
            let message = format!("brackets are nested more than {MAX_NESTING} deep");
            return Err(Diagnostic::error(self.span(at), message));
        }
        self.open.push(at);
        Ok(())
    }

    fn close(&mut self, at: usize) -> Result<(), Diagnostic> {
        let closer = self.bracket(at);
        if closer == '>' {
            if self.in_angles() {
                self.open.pop();
            }
            return Ok(());
        }
        self.drop_angles();
        let Some(start) = self.open.pop() else {
            let error = Diagnostic::error(self.span(at), format!("this `{closer}` closes nothing"));
            return Err(self.with_misaligned(error));
        };
        match (self.bracket(start), closer) {
            ('(', ')') | ('[', ']') => Ok(()),
            ('{', '}') => {
                if self.file.indentation(start) != self.file.indentation(at) {
                    self.misaligned.get_or_insert((start, at));
                }
                Ok(())
            }
            ('{', _) => {
                Err(Diagnostic::error(self.span(at), format!("this `{closer}` closes nothing")))
            }
            _ => Err(self.never_closed(start).related(self.span(at), "it is still open here")),
        }
    }

    fn finish(mut self) -> Result<(), Diagnostic> {
        self.drop_angles();
        self.open.last().map_or(Ok(()), |&at| Err(self.with_misaligned(self.never_closed(at))))
    }

    fn drop_angles(&mut self) {
        while self.in_angles() {
            self.open.pop();
        }
    }

    fn in_angles(&self) -> bool {
        self.open.last().is_some_and(|&at| self.bracket(at) == '<')
    }

    fn never_closed(&self, at: usize) -> Diagnostic {
        Diagnostic::error(self.span(at), format!("this `{}` is never closed", self.bracket(at)))
    }

    fn with_misaligned(&self, error: Diagnostic) -> Diagnostic {
        let Some((start, end)) = self.misaligned else { return error };
        error
            .related(self.span(start), "the mistake may be in the block that opens here")
            .related(self.span(end), "this closes it, but is indented differently")
    }

    fn bracket(&self, at: usize) -> char {
        char::from(self.file.text.as_bytes()[at])
    }

    fn span(&self, at: usize) -> Span {
        self.file.span(at..at + 1)
    }
}
