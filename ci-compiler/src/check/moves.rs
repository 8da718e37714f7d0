//! Finds the variables that a fragment of Rust plainly does not move, if they are `Vec`s or `String`s.
//!
//! Generated code reuses the memory of such a variable after its last use. That would not compile if the fragment had moved it,
//! so any doubt counts as a move.

use std::collections::HashSet;

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};

/// Methods of `Vec`, `String` and slices that take a reference.
const BORROWING_METHODS: [&str; 17] = [
    "as_bytes",
    "as_mut_slice",
    "as_slice",
    "as_str",
    "chunks",
    "chunks_exact",
    "clone",
    "contains",
    "first",
    "get",
    "is_empty",
    "iter",
    "iter_mut",
    "last",
    "len",
    "to_vec",
    "windows",
];

/// Macros whose arguments are plain expressions.
const PLAIN_MACROS: [&str; 7] =
    ["assert", "assert_eq", "debug_assert", "debug_assert_eq", "eprintln", "format", "println"];

/// The words of a fragment that stand anywhere but in a plain borrow.
#[derive(Default)]
pub struct PossibleMoves(HashSet<String>);

impl PossibleMoves {
    pub fn of(tokens: TokenStream) -> Self {
        let mut moves = Self::default();
        moves.collect(tokens, true);
        moves
    }

    /// Whether the fragment leaves the variable of this name in place.
    pub fn leaves(&self, name: &str) -> bool {
        !self.0.contains(name) && !self.0.contains("move")
    }

    /// `is_rust` is false within a macro, which may give the tokens any meaning.
    fn collect(&mut self, tokens: TokenStream, is_rust: bool) {
        let tokens = Vec::from_iter(tokens);
        for (place, token) in tokens.iter().enumerate() {
            let (before, after) = (&tokens[..place], &tokens[place + 1..]);
            match token {
                TokenTree::Ident(_) if is_rust && is_borrow(before, after) => {}
                TokenTree::Ident(word) => _ = self.0.insert(word.to_string()),
                TokenTree::Group(group) => {
                    let is_opaque = matches!(before, [.., TokenTree::Ident(name), bang]
                        if is_punct(bang, '!') && !PLAIN_MACROS.iter().any(|it| name == it));
                    self.collect(group.stream(), is_rust && !is_opaque);
                }
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
        }
    }
}

/// Whether the word between these tokens is indexed, has a borrowing method called, or is referenced as a whole.
fn is_borrow(before: &[TokenTree], after: &[TokenTree]) -> bool {
    match after {
        [TokenTree::Group(group), ..] => match group.delimiter() {
            Delimiter::Bracket => true,
            // The body of a `for`.
            Delimiter::Brace => ends_in_reference(before),
            Delimiter::Parenthesis | Delimiter::None => false,
        },
        [dot, TokenTree::Ident(method), ..] if is_punct(dot, '.') => {
            BORROWING_METHODS.iter().any(|it| method == it)
        }
        [] => ends_in_reference(before),
        [next, ..] => (is_punct(next, ',') || is_punct(next, ';')) && ends_in_reference(before),
    }
}

/// Whether the tokens end in `&` or `&mut`, and not in `&&`.
fn ends_in_reference(tokens: &[TokenTree]) -> bool {
    match tokens {
        [rest @ .., TokenTree::Ident(word)] => word == "mut" && ends_in_reference(rest),
        [.., TokenTree::Punct(first), _]
            if first.as_char() == '&' && first.spacing() == Spacing::Joint =>
        {
            false
        }
        [.., last] => is_punct(last, '&'),
        [] => false,
    }
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_borrows_leave_a_variable_in_place() {
        let leaves = |code: &str| PossibleMoves::of(code.parse().unwrap()).leaves("v");
        for code in [
            "self.take(step, &v);",
            "for x in &v { f(v.contains(x)) }",
            "f(&mut v, v.len()); g(&v[1..])",
            "for x in v.iter() { assert_eq!(v[0], *x); println!(\"{v:?}\") }",
        ] {
            assert!(leaves(code), "{code}");
        }
        for code in [
            "f(&v); self.kept = v;",
            "f(&v.into_boxed_slice())",
            "let v = v[0];",
            "a && v",
            "for x in v {}",
            "spawn(move || v.len())",
            "spawn(move |x| f(&v))",
            "consume!(&v)",
            "assert!(f(v))",
        ] {
            assert!(!leaves(code), "{code}");
        }
    }
}
