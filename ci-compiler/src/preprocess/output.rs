//! The preprocessed text, as it grows.

use super::token::{Gap, Token};
use crate::lexer::{self, Kind, Strings};
use crate::source::{Derived, Written};

#[derive(Default)]
pub struct Output {
    text: Derived,
    /// Where the last token starts, unless something blank has followed it.
    last_token: Option<usize>,
    /// Where the doc comments since the last token start.
    docs: Vec<usize>,
}

impl Output {
    pub fn push(&mut self, kind: Kind, text: &str, origin: Written) {
        if !self.text.follows_on(origin) && self.would_fuse_with(text) {
            self.push_gap(" ", origin);
        }
        let start = self.text.text().len();
        self.text.push(text, origin);
        self.last_token = (!kind.is_blank()).then_some(start);
        match kind {
            Kind::Doc => self.docs.push(start),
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

    /// Leaves the latest doc comments to whatever token comes next.
    pub fn keep_docs(&mut self) {
        self.docs.clear();
    }

    /// Makes plain comments of the latest doc comments: their subject never reaches the parser.
    pub fn drop_docs(&mut self) {
        self.docs.drain(..).for_each(|start| self.text.blank_out(start + "//".len()));
    }

    pub fn finish(self) -> Derived {
        self.text
    }

    fn push_gap(&mut self, gap: &str, next: Written) {
        let origin = next.expanded_macro.map_or(next.span.part(0..0).into(), |_| next);
        self.text.push(gap, origin);
        self.last_token = None;
    }

    /// Tokens that expansion brings together must stay apart, as `-` and `-` do in `- -x`.
    fn would_fuse_with(&self, next: &str) -> bool {
        self.last_token.is_some_and(|start| {
            let last = &self.text.text()[start..];
            lexer::first(&[last, next].concat(), Strings::ManyLines)
                .is_some_and(|(_, len)| len != last.len())
        })
    }
}
