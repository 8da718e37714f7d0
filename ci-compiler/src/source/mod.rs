//! Decoded input files, the texts that the preprocessor derives from them, and positions in both.

mod file;
mod read;

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

pub use self::file::SourceFile;
pub use self::read::read;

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

/// Where the user wrote some text.
#[derive(Clone, Copy, PartialEq)]
pub struct Written {
    /// The text itself or, if it came out of a macro, the macro's name where it is used.
    pub span: Span,
    /// That macro's name where it is defined.
    pub expanded_macro: Option<Span>,
}

/// All texts, laid end to end in one space of offsets.
#[derive(Default)]
pub struct SourceMap {
    files: Vec<Rc<SourceFile>>,
}

impl SourceMap {
    pub fn add(&mut self, path: &Path, bytes: &[u8]) -> Rc<SourceFile> {
        // The gap keeps the end of one file distinct from the start of the next.
        let base = self.files.last().map_or(0, |last| last.whole().end + 1);
        let file = Rc::new(SourceFile::new(path, read::decode(bytes), base));
        self.files.push(Rc::clone(&file));
        file
    }

    pub fn file_of(&self, span: Span) -> &SourceFile {
        &self.files[self.files.partition_point(|file| file.whole().start <= span.start) - 1]
    }

    pub fn trace(&self, span: Span) -> Written {
        Written { span, expanded_macro: None }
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
