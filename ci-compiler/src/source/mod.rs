//! Decoded input files, the texts that the preprocessor derives from them, and positions in both.

mod derived;
mod file;
mod read;

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use self::derived::Piece;
pub use self::derived::{Derived, Written};
pub use self::file::SourceFile;
pub use self::read::read;

/// A range of bytes in the [`SourceMap`]. Spans sort in source order, across files too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    start: usize,
    end: usize,
}

impl Span {
    /// This span, `other` and all between them. They must be in one file.
    pub fn to(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// The given bytes of this span, less any that lie past its end.
    pub fn part(self, range: Range<usize>) -> Self {
        let at = |offset| self.end.min(self.start + offset);
        Self { start: at(range.start), end: at(range.end) }
    }
}

/// All texts, laid end to end in one space of offsets.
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
        pieces: Vec<Piece>,
    ) -> Rc<SourceFile> {
        // The gap keeps the end of one file distinct from the start of the next.
        let base = self.files.last().map_or(0, |last| last.whole().end + 1);
        let file = Rc::new(SourceFile::new(path, text, is_malformed, pieces, base));
        self.files.push(Rc::clone(&file));
        file
    }

    pub fn file_of(&self, span: Span) -> &SourceFile {
        &self.files[self.files.partition_point(|file| file.whole().start <= span.start) - 1]
    }

    /// The path and the line where the user wrote what `span` begins with.
    pub fn locate(&self, span: Span) -> (&str, usize) {
        let span = self.trace(span).span;
        let file = self.file_of(span);
        (&file.path, file.line(file.range(span).start))
    }

    /// The text as the parser saw it, with macros expanded.
    pub fn text(&self, span: Span) -> &str {
        let file = self.file_of(span);
        &file.text[file.range(span)]
    }
}
