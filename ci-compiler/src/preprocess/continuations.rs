//! Joins each line that ends in a backslash to the next.

use std::ops::Range;
use std::rc::Rc;

use crate::source::{DerivedText, SourceFile, SourceMap};

/// Finds each backslash that ends a line, with its newline. As in GCC, white space may come between
/// them.
pub fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices('\\').filter_map(|(at, _)| {
        let rest = text[at + 1..].trim_start_matches([' ', '\t', '\x0C']).strip_prefix('\n')?;
        Some(at..text.len() - rest.len())
    })
}

pub fn join(file: Rc<SourceFile>, sources: &mut SourceMap) -> Rc<SourceFile> {
    if find(&file.text).next().is_none() {
        return file;
    }
    let mut joined = DerivedText::default();
    let mut keep = |range: Range<usize>| {
        joined.push(&file.text[range.clone()], file.span(range).into());
    };
    let mut start = 0;
    for continuation in find(&file.text) {
        keep(start..continuation.start);
        start = continuation.end;
    }
    keep(start..file.text.len());
    sources.add_derived(&file, joined)
}
