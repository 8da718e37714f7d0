//! Text that the preprocessor assembles from parts of other texts, with the origin of each part.

use std::ops::Range;

use super::Span;

/// The place in an earlier text that a part of a derived text comes from.
#[derive(Clone, Copy, PartialEq)]
pub struct TextOrigin {
    /// The text itself or, if a macro produced it, the macro's name at its invocation.
    pub span: Span,
    /// The name of that macro in its definition.
    pub expanded_macro: Option<Span>,
}

impl From<Span> for TextOrigin {
    fn from(span: Span) -> Self {
        Self { span, expanded_macro: None }
    }
}

/// A run of derived text with one origin. It extends from `start` to the next segment.
pub(super) struct Segment {
    pub(super) start: usize,
    origin: TextOrigin,
}

impl Segment {
    /// Returns the origin of the part of `range` that lies in this segment.
    pub(super) fn origin_of(&self, range: &Range<usize>) -> TextOrigin {
        let within = range.start.saturating_sub(self.start)..range.end - self.start;
        match self.origin.expanded_macro {
            Some(_) => self.origin,
            None => self.origin.span.part(within).into(),
        }
    }
}

/// A derived text under construction.
#[derive(Default)]
pub struct DerivedText {
    pub(super) text: String,
    pub(super) segments: Vec<Segment>,
}

impl DerivedText {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn push(&mut self, text: &str, origin: TextOrigin) {
        let follows_on = self.follows_on(origin);
        match self.segments.last_mut() {
            Some(last) if follows_on => last.origin.span.end = origin.span.end,
            Some(last) if last.origin == origin && origin.expanded_macro.is_some() => {}
            _ => self.segments.push(Segment { start: self.text.len(), origin }),
        }
        self.text.push_str(text);
    }

    /// Whether this text ends with a verbatim copy of what comes just before `next` in its file.
    pub fn follows_on(&self, next: TextOrigin) -> bool {
        self.segments.last().is_some_and(|Segment { start, origin }| {
            origin.expanded_macro.or(next.expanded_macro).is_none()
                && origin.span.end == next.span.start
                && origin.span.end - origin.span.start == self.text.len() - start
        })
    }

    /// Turns one ASCII character into a space.
    pub fn blank_out(&mut self, at: usize) {
        self.text.replace_range(at..=at, " ");
    }
}
