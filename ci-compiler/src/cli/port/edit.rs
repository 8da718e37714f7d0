//! Edits of the project's copies of the `.ci` files.

use std::ops::Range;

use crate::source::{SourceFile, SourceMap, Span};
use crate::syntax::ast::Name;

/// A replacement of a range of text, which is usually empty, in one of the user's files.
#[derive(Clone)]
pub struct Edit<'a> {
    pub file: &'a SourceFile,
    range: Range<usize>,
    text: String,
}

impl<'a> Edit<'a> {
    /// Inserts `text` after `span`. Returns `None` if that is from a macro's body, or if the file has bytes that writing it
    /// again would lose.
    pub fn after(span: Span, text: String, sources: &'a SourceMap) -> Option<Self> {
        let written = sources.trace(span);
        let file = sources.file_of(written.span);
        let is_verbatim = sources.text(written.span) == sources.text(span);
        let end = file.range(written.span).end;
        (is_verbatim && !file.is_malformed).then_some(Self { file, range: end..end, text })
    }

    /// Puts `parameter` first in the list that follows an entry's name, or the reference number of its `when`.
    pub fn first_parameter(
        name: &Name,
        refnum: Option<Span>,
        parameter: &str,
        sources: &'a SourceMap,
    ) -> Option<Self> {
        let Self { file, range, .. } =
            Self::after(refnum.unwrap_or(name.span), String::new(), sources)?;
        let rest =
            file.text[range.end..].trim_start_matches(|c: char| c.is_whitespace() || c == ']');
        let list = rest.strip_prefix('(')?;
        let after_void = list.trim_start().strip_prefix("void").unwrap_or(list).trim_start();
        let start = file.text.len() - list.len();
        let (end, separator) = match after_void.starts_with(')') {
            true => (file.text.len() - after_void.len(), ""),
            false => (start, ", "),
        };
        Some(Self { file, range: start..end, text: format!("{parameter}{separator}") })
    }
}

/// Returns the text of `file` with those of the `edits` that are for it. An edit that is there twice is made once.
pub fn apply(file: &SourceFile, edits: &[Edit]) -> String {
    let mut edits: Vec<_> = edits.iter().filter(|it| it.file.location == file.location).collect();
    edits.sort_by_key(|it| it.range.start);
    edits.dedup_by_key(|it| it.range.start);
    let mut text = file.text.clone();
    edits.into_iter().rev().for_each(|it| text.replace_range(it.range.clone(), &it.text));
    text
}
