//! The scanner, a pass that simplifies the text before it is parsed.
//!
//! The scanner turns comments, white space and the insides of literals into spaces, byte for byte
//! so that positions hold. It also checks that brackets balance and nest within bounds. The grammar
//! relies on both: it recurses only at brackets, and it recovers from an error by skipping over
//! them.

use std::collections::HashMap;
use std::ops::Range;

use crate::diagnostic::Diagnostic;
use crate::lexer::{self, StringMode, TokenKind};
use crate::source::{SourceFile, Span};

const MAX_NESTING: usize = 64;

/// The scanner's output: the text to parse, and the doc comments that were removed from it.
pub struct Scanned {
    pub code: String,
    /// Lines of documentation, by the offset of the token that they come before.
    pub docs: HashMap<usize, Vec<String>>,
}

pub fn scan(file: &SourceFile) -> Result<Scanned, Diagnostic> {
    let mut code = String::with_capacity(file.text.len());
    let mut comments = Vec::new();
    let mut brackets = Brackets { file, open: Vec::new(), braces: Vec::new() };

    let mut at = 0;
    while let Some((kind, len)) = lexer::first_token(&file.text[at..], StringMode::MultiLine) {
        let range = at..at + len;
        at = range.end;
        match kind {
            TokenKind::Doc => {
                comments.push((range.end, doc_lines(&file.text[range.clone()])));
                blank(&mut code, len, "");
            }
            TokenKind::Comment | TokenKind::Space | TokenKind::Newline => blank(&mut code, len, ""),
            TokenKind::Literal => blank(&mut code, len, "\""),

            // A control character is invisible, so otherwise the error would blame the `[` of a
            // terminal's colour code.
            TokenKind::Punctuation if file.text[range.clone()].starts_with(char::is_control) => {
                let code = file.text.as_bytes()[range.start];
                let message = format!("the control character U+{code:04X} cannot be here");
                return Err(Diagnostic::error(file.span(range), message)
                    .help("delete it; text that is copied from a terminal may have colour codes"));
            }
            TokenKind::Punctuation => {
                code += &file.text[range.clone()];
                brackets.punctuation(range)?;
            }
            TokenKind::Unclosed => {
                return Err(lexer::unclosed(&file.text[range.clone()], file.span(range)));
            }
            TokenKind::Word | TokenKind::Number | TokenKind::Lifetime => code += &file.text[range],
        }
    }
    brackets.finish()?;
    Ok(Scanned { docs: attach(comments, &code), code })
}

fn blank(code: &mut String, len: usize, quote: &str) {
    code.push_str(quote);
    code.extend(std::iter::repeat_n(' ', len - 2 * quote.len()));
    code.push_str(quote);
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

/// A checker that brackets balance, which holds the offsets of the open ones.
///
/// `<` may be a comparison, so it counts towards the depth but need not be closed.
struct Brackets<'a> {
    file: &'a SourceFile,
    open: Vec<usize>,
    /// The pairs of braces that have closed.
    braces: Vec<(usize, usize)>,
}

impl Brackets<'_> {
    fn punctuation(&mut self, range: Range<usize>) -> Result<(), Diagnostic> {
        // `<<` and `<=` open nothing, but `>>` and `>=` may close lists of template arguments.
        match &self.file.text.as_bytes()[range.clone()] {
            b"{" | b"(" | b"[" | b"<" => self.open(range.start),
            b"}" | b")" | b"]" | b">" | b">=" => self.close(range.start),
            b">>" | b">>=" => self.close(range.start).and_then(|()| self.close(range.start + 1)),
            b";" => {
                self.drop_angles();
                Ok(())
            }
            _ => Ok(()),
        }
    }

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
                self.braces.push((start, at));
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

    /// Adds a note on the first pair of braces that are indented differently, where a missing brace
    /// probably belongs.
    fn with_misaligned(&self, error: Diagnostic) -> Diagnostic {
        let is_misaligned = |&&(start, end): &&(usize, usize)| {
            self.file.line(start) != self.file.line(end)
                && self.file.indentation(start) != self.file.indentation(end)
        };
        let Some(&(start, end)) = self.braces.iter().find(is_misaligned) else { return error };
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
