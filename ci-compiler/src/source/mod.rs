//! The source map: decoded input files, the texts that the preprocessor derives from them, and
//! spans in both.

mod derived;
mod file;
mod read;

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use self::derived::Segment;
pub use self::derived::{DerivedText, TextOrigin};
pub use self::file::SourceFile;
pub use self::read::{ENCODING_HELP, read};

/// A range of bytes in the [`SourceMap`]. Spans sort in source order, across files too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    start: usize,
    end: usize,
}

impl Span {
    /// Returns the smallest span that covers this one and `other`, which must be in the same file.
    pub fn to(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// Returns a byte range within this span, clamped to its end.
    pub fn part(self, range: Range<usize>) -> Self {
        let at = |offset| self.end.min(self.start + offset);
        Self { start: at(range.start), end: at(range.end) }
    }
}

/// All the texts of a compilation, laid end to end in one space of offsets.
#[derive(Default)]
pub struct SourceMap {
    files: Vec<Rc<SourceFile>>,
}

impl SourceMap {
    pub fn add(&mut self, path: &Path, bytes: &[u8]) -> Rc<SourceFile> {
        let (text, is_malformed) = read::decode(bytes);
        self.push(path, text, is_malformed, Vec::new())
    }

    fn push(
        &mut self,
        path: &Path,
        text: String,
        is_malformed: bool,
        segments: Vec<Segment>,
    ) -> Rc<SourceFile> {
        // The gap keeps the end of one file distinct from the start of the next.
        let base = self.files.last().map_or(0, |last| last.whole().end + 1);
        let file = Rc::new(SourceFile::new(path, text, is_malformed, segments, base));
        self.files.push(Rc::clone(&file));
        file
    }

    /// Adds a text that is derived from `original`, and that has its path.
    pub fn add_derived(&mut self, original: &SourceFile, derived: DerivedText) -> Rc<SourceFile> {
        self.push(&original.location, derived.text, original.is_malformed, derived.segments)
    }

    /// Maps `span` back to one of the user's files. A span that ends in another file is cut short.
    pub fn trace(&self, span: Span) -> TextOrigin {
        let file = self.file_of(span);
        if file.segments.is_empty() {
            return span.into();
        }
        let range = file.range(span);
        let origin_at = |offset| {
            let index = file.segments.partition_point(|piece| piece.start <= offset) - 1;
            file.segments[index].origin_of(&range)
        };
        // An empty span after a token marks what that token lacks, so it stays with the token.
        let is_after_token = file.text[..range.start].ends_with(|c: char| !c.is_whitespace());
        let first = origin_at(range.start - usize::from(range.is_empty() && is_after_token));

        let mut span = first.span;
        if !range.is_empty() {
            let end = origin_at(range.end - 1).span.end;
            if (span.end..=self.file_of(span).whole().end).contains(&end) {
                span.end = end;
            }
        }
        TextOrigin { span: self.trace(span).span, ..first }
    }

    pub fn file_of(&self, span: Span) -> &SourceFile {
        &self.files[self.files.partition_point(|file| file.whole().start <= span.start) - 1]
    }

    /// Returns the path and the line in the user's files at which `span` begins.
    pub fn locate(&self, span: Span) -> (&str, usize) {
        let span = self.trace(span).span;
        let file = self.file_of(span);
        (&file.path, file.line(file.range(span).start))
    }

    /// Returns the text of `span` as the parser saw it, with macros expanded.
    pub fn text(&self, span: Span) -> &str {
        let file = self.file_of(span);
        &file.text[file.range(span)]
    }
}
