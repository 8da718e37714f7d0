//! Names the methods that stand for the C++ inside SDAG, and finds the words that it mentions.

use std::collections::HashMap;

use heck::ToSnakeCase;
use proc_macro2::Ident;
use quote::format_ident;

use super::claims::Claims;

/// The names of one entry's methods.
pub struct StubNames {
    entry: Ident,
    /// How many statements of each keyword have been named.
    counts: HashMap<&'static str, usize>,
}

/// A statement that has code, such as `run_for_2`.
pub struct Stem(Ident);

impl StubNames {
    pub fn new(entry: &Ident) -> Self {
        Self { entry: entry.clone(), counts: HashMap::new() }
    }

    pub fn numbered(&mut self, keyword: &'static str) -> Stem {
        let count = self.counts.entry(keyword).or_default();
        *count += 1;
        Stem(format_ident!("{}_{keyword}_{count}", self.entry))
    }

    /// A block goes by its label, if that has any words.
    pub fn serial(&mut self, label: Option<&str>) -> Stem {
        let words = label.unwrap_or_default().replace(|c: char| !c.is_ascii_alphanumeric(), " ");
        match words.to_snake_case() {
            words if words.is_empty() => self.numbered("serial"),
            words => Stem(format_ident!("{}_{words}", self.entry)),
        }
    }
}

impl Stem {
    /// The method for one `part` of the statement, such as `_step`.
    pub fn claim(&self, part: &str, claims: &mut Claims) -> Ident {
        claims.claim(&format_ident!("{}{part}", self.0))
    }
}

/// The words that are not a member or the end of a path. Those in comments and strings count too,
/// which costs the method a parameter at worst.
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
