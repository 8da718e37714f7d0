//! One source text, with conversions from byte offsets to lines and columns.

use std::cell::OnceCell;
use std::iter;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::Span;
use super::derived::Segment;

/// One file's text, with `\n` for every line ending.
pub struct SourceFile {
    /// The path as it is shown to the user.
    pub path: String,
    /// The path in the file system.
    pub location: PathBuf,
    pub text: String,
    /// Whether the file had bytes that could not be decoded. Each U+FFFD in the text may stand for some.
    pub is_malformed: bool,
    /// The origins of a derived text's parts. A file that was read from disk has none.
    pub(super) segments: Vec<Segment>,
    /// The offset of this text in the source map.
    base: usize,
    line_starts: OnceCell<Vec<usize>>,
    /// The offsets of UTF-8 continuation bytes, which do not count as columns.
    continuations: OnceCell<Vec<usize>>,
}

impl SourceFile {
    pub(super) fn new(
        path: &Path,
        text: String,
        is_malformed: bool,
        segments: Vec<Segment>,
        base: usize,
    ) -> Self {
        Self {
            // The path ends up in line comments, which a control character could break.
            path: path.to_string_lossy().replace(char::is_control, "?"),
            location: path.to_owned(),
            segments,
            text,
            is_malformed,
            base,
            line_starts: OnceCell::new(),
            continuations: OnceCell::new(),
        }
    }

    /// Returns the file's directory, which is searched first for the files that it refers to.
    pub fn dir(&self) -> &Path {
        self.location.parent().unwrap_or(&self.location)
    }

    pub fn span(&self, range: Range<usize>) -> Span {
        Span { start: self.base + range.start, end: self.base + range.end }
    }

    pub fn whole(&self) -> Span {
        self.span(0..self.text.len())
    }

    pub fn range(&self, span: Span) -> Range<usize> {
        span.start - self.base..span.end - self.base
    }

    /// The number, counted from 1, of the line that holds `offset`.
    pub fn line(&self, offset: usize) -> usize {
        self.line_starts().partition_point(|&start| start <= offset)
    }

    /// The number, counted from 1, of the character at `offset` within its line.
    pub fn column(&self, offset: usize) -> usize {
        let continuations = self.continuations.get_or_init(|| {
            (0..self.text.len()).filter(|&at| !self.text.is_char_boundary(at)).collect()
        });
        let characters_before = |end| end - continuations.partition_point(|&at| at < end);
        characters_before(offset) - characters_before(self.line_around(offset).start) + 1
    }

    /// The line that holds `offset`, without its `\n`.
    pub fn line_around(&self, offset: usize) -> Range<usize> {
        let (starts, line) = (self.line_starts(), self.line(offset));
        starts[line - 1]..starts.get(line).map_or(self.text.len(), |next| next - 1)
    }

    /// The white space that begins the line that holds `offset`.
    pub fn indentation(&self, offset: usize) -> &str {
        let line = &self.text[self.line_around(offset)];
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }

    fn line_starts(&self) -> &[usize] {
        self.line_starts.get_or_init(|| {
            let ends = memchr::memchr_iter(b'\n', self.text.as_bytes());
            iter::once(0).chain(ends.map(|at| at + 1)).collect()
        })
    }
}
