//! Errors and warnings about the input.

#[cfg(feature = "cli")]
pub mod json;
mod render;
mod spelling;

use std::collections::HashSet;

pub use self::render::report;
use crate::source::{SourceMap, Span};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Severity {
    Error,
    Warning,
}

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

    /// Refuses valid Charm++. `constructs` is a plural, such as "templates".
    pub fn unsupported(span: Span, constructs: &str) -> Self {
        Self::error(span, format!("{constructs} are not supported"))
    }

    /// Points at a second place that explains the first.
    pub fn related(mut self, span: Span, label: &'static str) -> Self {
        self.related.push((span, label));
        self
    }

    /// Points at the definition of the macro, if any, that the faulty text came out of.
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

    fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Moves the spans from preprocessed text to what the user wrote.
    fn traced(mut self, sources: &SourceMap) -> Self {
        for (span, _) in &mut self.related {
            *span = sources.trace(*span).span;
        }
        let written = sources.trace(self.span);
        self.span = written.span;
        self.in_macro(written.expanded_macro.map(|name| sources.trace(name).span))
    }
}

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

    /// Records a failure and lets the caller go on to find more.
    pub fn report<T>(&mut self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.push(diagnostic)).ok()
    }

    /// `None` once there is an error, so that `?` stops before the next phase.
    pub fn gate(&self) -> Option<()> {
        (!self.has_error).then_some(())
    }

    /// Puts the diagnostics at their true positions and in source order, without repeats.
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
