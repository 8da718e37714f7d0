//! Serialises diagnostics for editors, in the format of rustc's `--error-format=json`.

use std::iter;

use annotate_snippets::Renderer;
use serde::Serialize;

use super::Diagnostic;
use crate::source::{SourceMap, Span};

/// One diagnostic, or one of its notes, in rustc's JSON format.
#[derive(Serialize)]
pub struct Message<'a> {
    level: &'static str,
    message: &'a str,
    spans: Vec<Location<'a>>,
    children: Vec<Message<'a>>,
    rendered: Option<String>,
}

/// A span in rustc's JSON format. Lines and columns are counted from 1.
#[derive(Serialize)]
struct Location<'a> {
    file_name: &'a str,
    line_start: usize,
    column_start: usize,
    line_end: usize,
    column_end: usize,
    is_primary: bool,
    label: Option<&'static str>,
}

impl<'a> Message<'a> {
    pub fn new(diagnostic: &'a Diagnostic, sources: &'a SourceMap) -> Self {
        let level = if diagnostic.is_error() { "error" } else { "warning" };
        let related = diagnostic.related.iter().map(|&(span, label)| (span, Some(label)));
        let spans = iter::once((diagnostic.span, None)).chain(related);
        Self {
            spans: spans.map(|(span, label)| Location::new(sources, span, label)).collect(),
            children: diagnostic.help.iter().map(|help| Self::bare("help", help)).collect(),
            rendered: Some(diagnostic.render(sources, &Renderer::plain()) + "\n"),
            ..Self::bare(level, &diagnostic.message)
        }
    }

    /// Makes an error that has no source location.
    pub fn failure(message: &'a str) -> Self {
        Self { rendered: Some(format!("error: {message}\n")), ..Self::bare("error", message) }
    }

    fn bare(level: &'static str, message: &'a str) -> Self {
        Self { level, message, spans: Vec::new(), children: Vec::new(), rendered: None }
    }

    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("strings and numbers serialise") + "\n"
    }
}

impl<'a> Location<'a> {
    fn new(sources: &'a SourceMap, span: Span, label: Option<&'static str>) -> Self {
        let file = sources.file_of(span);
        let range = file.range(span);
        Self {
            file_name: &file.path,
            line_start: file.line(range.start),
            column_start: file.column(range.start),
            line_end: file.line(range.end),
            column_end: file.column(range.end),
            is_primary: label.is_none(),
            label,
        }
    }
}
