//! Errors and warnings about the input, and how they are shown.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::source::{SourceMap, Span};

/// Past this many, a report only counts: the input is probably not a `.ci` file.
const MAX_SHOWN: usize = 50;

#[derive(Clone, Copy, PartialEq)]
enum Severity {
    Error,
    Warning,
}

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

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Suggests the candidate that `typed` is most like, if one is close.
    pub fn suggest(self, typed: &str, candidates: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let typed = typed.to_lowercase();
        let closest = candidates
            .into_iter()
            .map(|name| (strsim::osa_distance(&typed, &name.as_ref().to_lowercase()), name))
            .min_by_key(|(distance, _)| *distance)
            .filter(|(distance, _)| *distance <= typed.len().div_ceil(4).min(3));
        match closest {
            Some((_, name)) => self.help(format!("did you mean `{}`?", name.as_ref())),
            None => self,
        }
    }

    fn render(&self, sources: &SourceMap) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let primary = sources.file_of(self.span);
        let mut snippets =
            vec![(primary, vec![AnnotationKind::Primary.span(primary.range(self.span))])];
        for &(span, label) in &self.related {
            let file = sources.file_of(span);
            let annotation = AnnotationKind::Context.span(file.range(span)).label(label);
            if std::ptr::eq(file, primary) {
                snippets[0].1.push(annotation);
            } else {
                snippets.push((file, vec![annotation]));
            }
        }
        let group = Group::with_title(level.primary_title(&self.message))
            .elements(snippets.into_iter().map(|(file, annotations)| {
                Snippet::source(&file.text).path(&file.path).annotations(annotations)
            }))
            .elements(self.help.iter().map(|help| Level::HELP.message(help)));
        Renderer::plain().render(&[group])
    }
}

#[derive(Default)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    /// Records a failure and lets the caller go on to find more.
    pub fn report<T>(&mut self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.push(diagnostic)).ok()
    }

    /// `None` once there is an error, so that `?` stops before the next phase.
    pub fn gate(&self) -> Option<()> {
        self.0.iter().all(|diagnostic| diagnostic.severity == Severity::Warning).then_some(())
    }

    pub fn render(mut self, sources: &SourceMap) -> String {
        self.0.sort_by_key(|diagnostic| diagnostic.span);
        let hidden = self.0.len().saturating_sub(MAX_SHOWN);
        let shown = self.0.iter().take(MAX_SHOWN).map(|diagnostic| diagnostic.render(sources));
        let rest = (hidden > 0).then(|| format!("note: {hidden} more not shown"));
        shown.chain(rest).collect::<Vec<_>>().join("\n\n")
    }
}

impl Extend<Diagnostic> for Diagnostics {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, diagnostics: I) {
        self.0.extend(diagnostics);
    }
}
