//! Text that is put together from other texts, and the way back to those.

use std::ops::Range;
use std::rc::Rc;

use super::{SourceFile, SourceMap, Span};

/// Where the user wrote some text.
#[derive(Clone, Copy, PartialEq)]
pub struct Written {
    /// The text itself or, if it came out of a macro, the macro's name where it is used.
    pub span: Span,
    /// That macro's name where it is defined.
    pub expanded_macro: Option<Span>,
}

impl From<Span> for Written {
    fn from(span: Span) -> Self {
        Self { span, expanded_macro: None }
    }
}

/// The text from `start` to the next piece.
pub(super) struct Piece {
    start: usize,
    origin: Written,
}

impl Piece {
    /// The origin of as much of `range` as is in this piece.
    fn origin_of(&self, range: &Range<usize>) -> Written {
        let within = range.start.saturating_sub(self.start)..range.end - self.start;
        match self.origin.expanded_macro {
            Some(_) => self.origin,
            None => self.origin.span.part(within).into(),
        }
    }
}

/// A text under construction.
#[derive(Default)]
pub struct Derived {
    text: String,
    pieces: Vec<Piece>,
}

impl Derived {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn push(&mut self, text: &str, origin: Written) {
        let follows_on = self.follows_on(origin);
        match self.pieces.last_mut() {
            Some(last) if follows_on => last.origin.span.end = origin.span.end,
            Some(last) if last.origin == origin && origin.expanded_macro.is_some() => {}
            _ => self.pieces.push(Piece { start: self.text.len(), origin }),
        }
        self.text.push_str(text);
    }

    /// Whether this ends in a copy of what comes right before `next` in its file.
    pub fn follows_on(&self, next: Written) -> bool {
        self.pieces.last().is_some_and(|Piece { start, origin }| {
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

impl SourceMap {
    /// Adds a text that stands for `original`.
    pub fn add_derived(&mut self, original: &SourceFile, derived: Derived) -> Rc<SourceFile> {
        self.push(&original.location, derived.text, original.is_malformed, derived.pieces)
    }

    /// Follows `span` back to a file of the user's. If it ends in another file, it is cut short.
    pub fn trace(&self, span: Span) -> Written {
        let file = self.file_of(span);
        if file.pieces.is_empty() {
            return span.into();
        }
        let range = file.range(span);
        let origin_at = |offset| {
            let index = file.pieces.partition_point(|piece| piece.start <= offset) - 1;
            file.pieces[index].origin_of(&range)
        };
        // An empty span after a token marks what that token lacks, so it stays with the token.
        let is_after_token = file.text[..range.start].ends_with(|c: char| !c.is_whitespace());
        let first = origin_at(range.start - usize::from(range.is_empty() && is_after_token));

        let mut span = first.span;
        if !range.is_empty() {
            let end = origin_at(range.end - 1).span.end;
            if (span.end..=self.file_of(span).whole().end).contains(&end) {
                span.end = end;
            }
        }
        Written { span: self.trace(span).span, ..first }
    }
}
