//! Accumulates the preprocessed text, and records the origin of each part.

use super::token::{Gap, Token};
use crate::lexer::{self, StringMode, TokenKind};
use crate::source::{DerivedText, TextOrigin};

/// The preprocessed text so far.
#[derive(Default)]
pub struct Output {
    text: DerivedText,
    /// The offset of the last token, unless white space or a comment has followed it.
    last_token: Option<usize>,
    /// The offsets of the doc comments since the last token.
    docs: Vec<usize>,
}

impl Output {
    pub fn push(&mut self, kind: TokenKind, text: &str, origin: TextOrigin) {
        if !self.text.follows_on(origin) && self.would_fuse_with(text) {
            self.push_gap(" ", origin);
        }
        let start = self.text.text().len();
        self.text.push(text, origin);
        self.last_token = (!kind.is_blank()).then_some(start);
        match kind {
            TokenKind::Doc => self.docs.push(start),
            _ if kind.is_blank() => {}
            _ => self.docs.clear(),
        }
    }

    pub fn push_token(&mut self, token: &Token) {
        match token.gap {
            Gap::None => {}
            Gap::Space => self.push_gap(" ", token.origin),
            Gap::Newline => self.push_gap("\n", token.origin),
        }
        self.push(token.kind, &token.text, token.origin);
    }

    /// Keeps the latest doc comments for the next token, whatever directive comes first.
    pub fn keep_docs(&mut self) {
        self.docs.clear();
    }

    /// Turns the latest doc comments into plain ones, because what they document never reaches the
    /// parser.
    pub fn drop_docs(&mut self) {
        self.docs.drain(..).for_each(|start| self.text.blank_out(start + "//".len()));
    }

    pub fn finish(self) -> DerivedText {
        self.text
    }

    fn push_gap(&mut self, gap: &str, next: TextOrigin) {
        let origin = next.expanded_macro.map_or(next.span.part(0..0).into(), |_| next);
        self.text.push(gap, origin);
        self.last_token = None;
    }

    /// Whether `next` would merge with the last token into a different one, as `-` and `-` would in
    /// `- -x`.
    fn would_fuse_with(&self, next: &str) -> bool {
        self.last_token.is_some_and(|start| {
            let last = &self.text.text()[start..];
            lexer::first_token(&[last, next].concat(), StringMode::MultiLine)
                .is_some_and(|(_, len)| len != last.len())
        })
    }
}
