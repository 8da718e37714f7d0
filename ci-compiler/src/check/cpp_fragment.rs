//! Handles fragments of C++ inside SDAG. Each becomes a stub: a trait method that the user writes
//! in Rust.
//!
//! The C++ is never parsed. This module names the stubs, and finds the words that may be SDAG
//! variables.

use std::collections::HashMap;

use heck::ToSnakeCase;
use proc_macro2::Ident;
use quote::format_ident;

use super::name_allocator::NameAllocator;

/// A generator of names for the stubs of one SDAG entry.
pub struct StubNames {
    entry: Ident,
    /// How many statements of each keyword have been named.
    counts: HashMap<&'static str, usize>,
}

/// The start of the names of one statement's stubs, such as `run_for_2`.
pub struct StubPrefix(Ident);

impl StubNames {
    pub fn new(entry: &Ident) -> Self {
        Self { entry: entry.clone(), counts: HashMap::new() }
    }

    pub fn numbered(&mut self, keyword: &'static str) -> StubPrefix {
        let count = self.counts.entry(keyword).or_default();
        *count += 1;
        StubPrefix(format_ident!("{}_{keyword}_{count}", self.entry))
    }

    /// Names a `serial` block after its label, or numbers it if the label has no words.
    pub fn serial(&mut self, label: Option<&str>) -> StubPrefix {
        let words = label.unwrap_or_default().replace(|c: char| !c.is_ascii_alphanumeric(), " ");
        match words.to_snake_case() {
            words if words.is_empty() => self.numbered("serial"),
            words => StubPrefix(format_ident!("{}_{words}", self.entry)),
        }
    }
}

impl StubPrefix {
    /// Allocates the name of the stub for one `part` of the statement, such as `_step`.
    pub fn allocate(&self, part: &str, allocator: &mut NameAllocator) -> Ident {
        allocator.allocate(&format_ident!("{}{part}", self.0))
    }
}

/// Finds the words of C++ `code` that do not follow `.`, `->` or `::`. Words in comments and
/// strings count too, which at worst gives the stub an extra parameter.
pub fn free_words(code: &str) -> impl Iterator<Item = &str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut rest = code;
    let words = std::iter::from_fn(move || {
        let (before, from) = rest.split_at(rest.find(is_word)?);
        let word;
        (word, rest) = from.split_at(from.find(|c| !is_word(c)).unwrap_or(from.len()));
        Some((before, word))
    });
    let is_free = |before: &str| ![".", "->", "::"].iter().any(|it| before.ends_with(it));
    words.filter_map(move |(before, word)| is_free(before).then_some(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_not_free() {
        let words: Vec<_> = free_words("a.n + m->k[i] /* done. */ * ns::x(n)").collect();
        assert_eq!(words, ["a", "m", "i", "done", "ns", "n"]);
    }
}
