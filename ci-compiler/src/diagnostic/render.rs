//! Renders diagnostics as text, in rustc's style.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Element, Group, Level, Origin, Renderer, Snippet};

use super::{Diagnostic, Severity};
use crate::source::{SourceFile, SourceMap, Span};

/// The most diagnostics that a report shows. With more, the input is probably not a `.ci` file.
const MAX_SHOWN: usize = 50;

/// The most bytes in one excerpt, so that the cost of a diagnostic does not grow with its file.
const MAX_EXCERPT: usize = 4096;

/// Renders up to [`MAX_SHOWN`] diagnostics, in source order. Errors are chosen before warnings.
pub fn report(diagnostics: &[Diagnostic], sources: &SourceMap, renderer: &Renderer) -> String {
    let mut shown: Vec<_> = diagnostics.iter().collect();
    shown.sort_by_key(|diagnostic| !diagnostic.is_error());
    shown.truncate(MAX_SHOWN);
    shown.sort_by_key(|diagnostic| diagnostic.span);

    let hidden = diagnostics.len() - shown.len();
    let rest = (hidden > 0).then(|| format!("note: {hidden} more not shown"));
    let shown = shown.iter().map(|diagnostic| diagnostic.render(sources, renderer));
    shown.chain(rest).collect::<Vec<_>>().join("\n\n")
}

impl Diagnostic {
    pub(super) fn render(&self, sources: &SourceMap, renderer: &Renderer) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let mut excerpts = vec![Excerpt::new(sources, self.span, None)];
        for &(span, label) in &self.related {
            let excerpt = Excerpt::new(sources, span, Some(label));
            match excerpts.iter_mut().find(|other| other.is_near(&excerpt)) {
                Some(other) => other.merge(excerpt),
                None => excerpts.push(excerpt),
            }
        }
        let group = Group::with_title(level.primary_title(&self.message))
            .elements(excerpts.into_iter().map(Excerpt::into_element))
            .elements(self.help.iter().map(|help| Level::HELP.message(help)));
        renderer.render(&[group])
    }
}

/// Whole lines of a file, and the ranges to underline in them.
struct Excerpt<'a> {
    file: &'a SourceFile,
    lines: Range<usize>,
    /// The ranges to underline, each with its label. The primary span has none.
    marks: Vec<(Range<usize>, Option<&'static str>)>,
}

impl<'a> Excerpt<'a> {
    fn new(sources: &'a SourceMap, span: Span, label: Option<&'static str>) -> Self {
        let file = sources.file_of(span);
        let mut mark = file.range(span);
        let first_line = file.line_around(mark.start);
        let mut lines = first_line.start..file.line_around(mark.end).end;
        if lines.len() > MAX_EXCERPT {
            mark.end = mark.end.min(first_line.end);
            lines = first_line;
        }
        Self { file, lines, marks: vec![(mark, label)] }
    }

    fn is_near(&self, other: &Self) -> bool {
        std::ptr::eq(self.file, other.file) && self.lines_with(other).len() <= MAX_EXCERPT
    }

    fn merge(&mut self, other: Self) {
        self.lines = self.lines_with(&other);
        self.marks.extend(other.marks);
    }

    fn lines_with(&self, other: &Self) -> Range<usize> {
        self.lines.start.min(other.lines.start)..self.lines.end.max(other.lines.end)
    }

    fn into_element(self) -> Element<'a> {
        let Self { file, lines, marks } = self;
        let line = file.line(lines.start);
        if lines.len() > MAX_EXCERPT {
            let column = file.column(marks[0].0.start);
            return Origin::path(&file.path).line(line).char_column(column).into();
        }
        let annotations = marks.into_iter().map(|(mark, label)| {
            let kind = label.map_or(AnnotationKind::Primary, |_| AnnotationKind::Context);
            kind.span(mark.start - lines.start..mark.end - lines.start).label(label)
        });
        let snippet = Snippet::source(&file.text[lines.clone()]).line_start(line);
        snippet.path(&file.path).annotations(annotations).into()
    }
}
