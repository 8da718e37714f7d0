//! Splits C++ into its outermost classes and functions, each as a list of tokens.
//!
//! The C++ is neither preprocessed nor parsed. Only braces and a few words are matched, so any text is accepted.

use std::fmt;
use std::rc::Rc;

use crate::lexer::{self, StringMode, TokenKind};

/// A token of C++. It displays as its place, such as `Cell.C:12`.
pub struct Token {
    pub text: String,
    file: Rc<str>,
    line: usize,
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Lists the tokens of a text that starts at `line`, without comments and preprocessor directives.
pub fn tokens(mut text: &str, file: &str, mut line: usize) -> Vec<Token> {
    let (file, mut tokens) = (Rc::from(file), Vec::new());
    let (mut is_directive, mut previous) = (false, "");
    while let Some((kind, len)) = lexer::first_token(text, StringMode::SingleLine) {
        let token;
        (token, text) = text.split_at(text.ceil_char_boundary(len));
        is_directive = match kind {
            TokenKind::Newline => is_directive && previous == "\\",
            _ => is_directive || token == "#",
        };
        if !is_directive && !kind.is_blank() {
            tokens.push(Token { text: token.to_owned(), file: Rc::clone(&file), line });
        }
        if kind != TokenKind::Space {
            previous = token;
        }
        line += token.matches('\n').count();
    }
    tokens
}

/// A class with all its members, a function outside any class, or the C++ of one SDAG entry.
pub struct Definition {
    /// The class that this is, or is a member of.
    pub class: Option<String>,
    pub tokens: Vec<Token>,
}

impl Definition {
    /// Splits the tokens of a file. Namespaces are looked through, and declarations without braces are left out.
    pub fn split(tokens: Vec<Token>) -> Vec<Self> {
        let (mut all, mut current, mut depth) = (Vec::new(), Vec::<Token>::new(), 0_usize);
        let mut tokens = tokens.into_iter().peekable();
        while let Some(token) = tokens.next() {
            let is_namespace =
                || current.first().is_some_and(|it| matches!(&*it.text, "namespace" | "extern"));
            match (&*token.text, depth) {
                (";" | "}", 0) => current.clear(),
                ("{", 0) if is_namespace() && position(&current, &["("]).is_none() => {
                    current.clear()
                }
                (text, _) => {
                    depth = depth + usize::from(text == "{") - usize::from(text == "}");
                    // A constructor goes on after the braces of an initialiser.
                    let is_last = text == "}"
                        && depth == 0
                        && !tokens.peek().is_some_and(|next| matches!(&*next.text, "," | "{"));
                    current.push(token);
                    if is_last {
                        let tokens = std::mem::take(&mut current);
                        all.push(Self { class: class_of(head(&tokens)), tokens });
                    }
                }
            }
        }
        all
    }

    /// Returns the tokens before the first brace, which for a class include its bases.
    pub fn head(&self) -> &[Token] {
        head(&self.tokens)
    }

    /// Lists the calls of a function, each as the position of its name and the tokens within its parentheses.
    pub fn calls(&self, function: &str) -> impl Iterator<Item = (usize, &[Token])> {
        let starts = (0..self.tokens.len())
            .filter(move |&at| starts_with(&self.tokens[at..], &[function, "("]));
        starts.map(|at| {
            let (rest, mut depth) = (&self.tokens[at + 2..], 1);
            let is_end = |token: &Token| {
                depth += i32::from(token.text == "(") - i32::from(token.text == ")");
                depth == 0
            };
            (at, &rest[..rest.iter().position(is_end).unwrap_or(rest.len())])
        })
    }
}

pub fn starts_with(tokens: &[Token], texts: &[&str]) -> bool {
    tokens.iter().map(|token| &*token.text).take(texts.len()).eq(texts.iter().copied())
}

/// Finds the first run of tokens with these texts.
pub fn position(tokens: &[Token], texts: &[&str]) -> Option<usize> {
    (0..tokens.len()).find(|&at| starts_with(&tokens[at..], texts))
}

fn head(tokens: &[Token]) -> &[Token] {
    &tokens[..position(tokens, &["{"]).unwrap_or(tokens.len())]
}

/// Finds `X` in the head of `class X : ...`, or of `void X::f(...)`.
fn class_of(head: &[Token]) -> Option<String> {
    let texts: Vec<_> = head.iter().map(|token| &*token.text).collect();
    let name = match position(head, &["("]) {
        Some(parenthesis) => match &texts[..parenthesis] {
            [outer @ .., ">" | ">>", "::", _] => {
                // The class is a template, and the function's return type may be one too.
                let mut depth = texts[outer.len()].len();
                let is_start = |text: &&str| {
                    depth = depth + text.matches('>').count() - usize::from(*text == "<");
                    depth == 0
                };
                outer[..outer.len() - outer.iter().rev().position(is_start)? - 1].last()?
            }
            [.., class, "::", _] => class,
            _ => return None,
        },
        None => {
            let declared = texts.split(|text| *text == ":").next()?;
            declared.get(declared.iter().rposition(|it| matches!(*it, "class" | "struct"))? + 1)?
        }
    };
    Some((*name).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classes(text: &str) -> Vec<String> {
        let all = Definition::split(tokens(text, "a.C", 1));
        all.into_iter().map(|it| it.class.unwrap_or("-".into())).collect()
    }

    #[test]
    fn each_definition_has_its_class() {
        let text = r#"
            #define OPEN \
                { class Hidden
            class Forward; // class Comment {
            namespace md {
            template <class T> struct Tile final : public CBase_Tile<T> { void f() { g("}"); } };
            Cell::Cell(int n) : size{n}, step{0} { usesAtSync = true; }
            }
            template <class T> std::vector<T> Grid<std::vector<T>>::row() const { return {}; }
            extern "C" { static void helper(Cell::Mode mode) {} }
        "#;
        assert_eq!(classes(text), ["Tile", "Cell", "Grid", "-"]);
    }

    #[test]
    fn text_that_is_not_cpp_is_harmless() {
        assert_eq!(
            classes("} } > :: f ( {} class {} ::f() {} \u{e9}\u{20ac} ' \" \n { /*"),
            ["-", "-", "-"]
        );
    }
}
