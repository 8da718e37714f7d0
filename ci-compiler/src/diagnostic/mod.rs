//! Diagnostics: the errors and warnings that every phase reports about the input.
//!
//! A diagnostic's spans may point into preprocessed text until [`Diagnostics::finish`] maps them
//! back to the user's files.

#[cfg(feature = "cli")]
pub mod json;
mod render;
mod spelling;

use std::collections::HashSet;

pub use self::render::report;
use crate::source::{SourceMap, Span};

/// Whether a diagnostic stops the compilation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Severity {
    Error,
    Warning,
}

/// An error or a warning, with its source location and any notes.
#[derive(Clone)]
pub struct Diagnostic {
    severity: Severity,
    span: Span,
    message: String,
    related: Vec<(Span, &'static str)>,
    help: Option<String>,
}

impl Diagnostic {
    pub fn error(span: Span, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { severity: Severity::Error, span, message, related: Vec::new(), help: None }
    }

    pub fn warning(span: Span, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(span, message) }
    }

    /// Makes the error for valid Charm++ that is not supported. `constructs` is a plural, such as
    /// "templates".
    pub fn unsupported(span: Span, constructs: &str) -> Self {
        Self::error(span, format!("{constructs} are not supported"))
    }

    /// Adds a labelled secondary span that explains the primary one.
    pub fn related(mut self, span: Span, label: &'static str) -> Self {
        self.related.push((span, label));
        self
    }

    /// Adds a secondary span for the macro, if any, whose expansion produced the faulty text.
    pub fn in_macro(mut self, name: Option<Span>) -> Self {
        self.related.extend(name.map(|name| (name, "in the expansion of this macro")));
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Suggests the candidate that `typed` is most like, if one is close.
    pub fn suggest(self, typed: &str, candidates: impl IntoIterator<Item: AsRef<str>>) -> Self {
        match spelling::closest(typed, candidates) {
            Some(name) => self.help(format!("did you mean `{}`?", name.as_ref())),
            None => self,
        }
    }

    /// The primary span, and the message with its help, for a caller that cannot show more.
    pub fn summary(&self) -> (Span, String) {
        let help = self.help.as_ref().map(|help| format!("; {help}"));
        (self.span, format!("{}{}", self.message, help.unwrap_or_default()))
    }

    fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Maps the spans from preprocessed text back to the user's files.
    fn traced(mut self, sources: &SourceMap) -> Self {
        for (span, _) in &mut self.related {
            *span = sources.trace(*span).span;
        }
        let written = sources.trace(self.span);
        self.span = written.span;
        self.in_macro(written.expanded_macro.map(|name| sources.trace(name).span))
    }
}

/// The diagnostics that have been reported so far.
#[derive(Default)]
pub struct Diagnostics {
    all: Vec<Diagnostic>,
    has_error: bool,
}

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.has_error |= diagnostic.is_error();
        self.all.push(diagnostic);
    }

    /// Records the error in `result`, if any, so that the caller can continue and find more.
    pub fn report<T>(&mut self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.push(diagnostic)).ok()
    }

    pub fn has_error(&self) -> bool {
        self.has_error
    }

    /// Returns the diagnostics with spans in the user's files, in source order and without
    /// duplicates.
    pub fn finish(self, sources: &SourceMap) -> Vec<Diagnostic> {
        let mut seen = HashSet::new();
        let mut all: Vec<_> = (self.all.into_iter().map(|it| it.traced(sources)))
            .filter(|it| seen.insert((it.span, it.severity, it.message.clone())))
            .collect();
        all.sort_by_key(|diagnostic| diagnostic.span);
        all
    }
}

impl Extend<Diagnostic> for Diagnostics {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, diagnostics: I) {
        diagnostics.into_iter().for_each(|diagnostic| self.push(diagnostic));
    }
}

impl IntoIterator for Diagnostics {
    type Item = Diagnostic;
    type IntoIter = std::vec::IntoIter<Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.all.into_iter()
    }
}
