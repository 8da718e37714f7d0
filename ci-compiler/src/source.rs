//! Decoded input files, and positions in them.

use std::iter;
use std::ops::Range;
use std::path::Path;

use encoding_rs::{UTF_8, WINDOWS_1252};

/// A range of bytes in the [`SourceMap`]. Spans sort in source order, across files too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    start: usize,
    end: usize,
}

impl Span {
    /// The given bytes of this span, less any that lie past its end.
    pub fn part(self, range: Range<usize>) -> Self {
        let at = |offset| self.end.min(self.start + offset);
        Self { start: at(range.start), end: at(range.end) }
    }
}

/// All input files, laid end to end in one space of offsets.
#[derive(Default)]
pub struct SourceMap {
    files: Vec<SourceFile>,
}

impl SourceMap {
    pub fn add(&mut self, path: &Path, bytes: &[u8]) {
        // The gap keeps the end of one file distinct from the start of the next.
        let base = self.files.last().map_or(0, |last| last.base + last.text.len() + 1);
        let text = decode(bytes);
        let line_starts = iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1));
        self.files.push(SourceFile {
            // The path ends up in line comments, which a control character could break.
            path: path.to_string_lossy().replace(char::is_control, "?"),
            line_starts: line_starts.collect(),
            text,
            base,
        });
    }

    pub fn files(&self) -> impl Iterator<Item = &SourceFile> {
        self.files.iter()
    }

    pub fn file_of(&self, span: Span) -> &SourceFile {
        &self.files[self.files.partition_point(|file| file.base <= span.start) - 1]
    }

    /// The path and the line where `span` begins.
    pub fn locate(&self, span: Span) -> (&str, usize) {
        let file = self.file_of(span);
        (&file.path, file.line(file.range(span).start))
    }

    pub fn text(&self, span: Span) -> &str {
        let file = self.file_of(span);
        &file.text[file.range(span)]
    }
}

/// One file's text, with `\n` for every line ending.
pub struct SourceFile {
    pub path: String,
    pub text: String,
    base: usize,
    line_starts: Vec<usize>,
}

impl SourceFile {
    pub fn span(&self, range: Range<usize>) -> Span {
        Span { start: self.base + range.start, end: self.base + range.end }
    }

    pub fn range(&self, span: Span) -> Range<usize> {
        span.start - self.base..span.end - self.base
    }

    /// The number, counted from 1, of the line that holds `offset`.
    pub fn line(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    /// The white space that begins the line that holds `offset`.
    pub fn indentation(&self, offset: usize) -> &str {
        let line = &self.text[self.line_starts[self.line(offset) - 1]..];
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }
}

fn decode(bytes: &[u8]) -> String {
    // `decode` lets a byte-order mark overrule this choice.
    let encoding = if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    encoding.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}
