//! Analyses a fragment of Rust inside SDAG: checks its syntax, and finds the identifiers that may
//! be SDAG variables.

use std::ops::Range;

use proc_macro2::{Ident, Spacing, TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::{BinOp, Block, Expr, ExprBinary, ExprField, Lit, Member};

use super::moves::PossibleMoves;
use crate::diagnostic::Diagnostic;
use crate::model::sdag::CounterKind;
use crate::names;
use crate::source::Span;
use crate::syntax::ast::Name;

/// syn can recurse once per token of a statement, as in `- - - x`. Code that could go deeper than
/// this is left for rustc to check.
const MAX_DEPTH: usize = 512;

/// The deepest that brackets may nest. The scanner has a limit too, but it reads comments and
/// literals as C does, so it can see other brackets than Rust's lexer.
const MAX_NESTING: usize = 64;

/// The Rust syntax that a fragment must have.
#[derive(Clone, Copy)]
pub enum FragmentSyntax {
    /// Statements within braces.
    Block,
    Expression,
}

/// What the analysis of one Rust fragment found.
#[derive(Default)]
pub struct FragmentInfo {
    /// The identifiers that may name a variable: those that are not a field, a method or a later
    /// segment of a path, and those that format strings capture.
    pub free: Vec<Name>,
    /// Whether the text is just an integer literal without a suffix, perhaps negated.
    pub is_bare_integer: bool,
    pub moves: PossibleMoves,
    /// The byte ranges of the literals in the text, in order.
    literals: Vec<Range<usize>>,
}

impl FragmentInfo {
    /// Splits `text` at the line ends that are not inside a literal. Gives each part's offset too.
    pub fn lines<'t>(&self, text: &'t str) -> Vec<(usize, &'t str)> {
        let is_in_literal = |at: usize| {
            let next = self.literals.partition_point(|literal| literal.end <= at);
            self.literals.get(next).is_some_and(|literal| literal.contains(&at))
        };
        let ends = text.match_indices('\n').map(|(at, _)| at).filter(|&at| !is_in_literal(at));
        let mut next = 0;
        ends.chain([text.len()])
            .map(|end| {
                let start = std::mem::replace(&mut next, end + 1);
                (start, &text[start..end])
            })
            .collect()
    }

    fn collect(&mut self, tokens: TokenStream, span: Span) {
        // `operator` holds the punctuation just before the current token, such as `..`.
        let (mut operator, mut spacing) = (String::new(), Spacing::Alone);
        for token in tokens {
            let range = token.span().byte_range();
            match token {
                TokenTree::Punct(punct) => {
                    if spacing == Spacing::Alone {
                        operator.clear();
                    }
                    operator.push(punct.as_char());
                    spacing = punct.spacing();
                    continue;
                }
                TokenTree::Ident(_) if continues_a_name(&operator) => {}
                TokenTree::Ident(ident) => {
                    self.free.push(Name { text: ident.to_string(), span: span.part(range) });
                }
                TokenTree::Literal(literal) => {
                    let (text, span) = (literal.to_string(), span.part(range.clone()));
                    self.free.extend(captures(&text).map(|it| Name { text: captured(it), span }));
                    self.literals.push(range);
                }
                TokenTree::Group(group) => self.collect(group.stream(), span),
            }
            operator.clear();
        }
    }
}

/// An operand that can be read without running any of the user's code.
pub enum Operand {
    /// As in `self.step`.
    Field(Member),
    Word(Ident),
}

/// Finds what a loop's `condition` compares with a bound, and the way that each of those must be counting.
pub fn counted_operands(condition: &str) -> Vec<(Operand, CounterKind)> {
    let is_shallow =
        |tokens: &TokenStream| depth(tokens.clone(), MAX_NESTING).is_some_and(|it| it <= MAX_DEPTH);
    let tokens = condition.parse().ok().filter(is_shallow);
    tokens.and_then(|it| syn::parse2(it).ok()).map_or(Vec::new(), |it| comparisons(&it))
}

fn comparisons(condition: &Expr) -> Vec<(Operand, CounterKind)> {
    let (left, operator, right) = match condition {
        Expr::Paren(inner) => return comparisons(&inner.expr),
        Expr::Binary(ExprBinary { left, op, right, .. }) => (&**left, op, &**right),
        _ => return Vec::new(),
    };
    let is_mirrored = matches!(left, Expr::Lit(_));
    let (counter, bound) = if is_mirrored { (right, left) } else { (left, right) };
    let ascends = match operator {
        BinOp::And(_) | BinOp::Or(_) => {
            return [left, right].into_iter().flat_map(comparisons).collect();
        }
        BinOp::Lt(_) | BinOp::Le(_) => !is_mirrored,
        BinOp::Gt(_) | BinOp::Ge(_) => is_mirrored,
        BinOp::Ne(_) => {
            !matches!(bound, Expr::Lit(it) if matches!(&it.lit, Lit::Int(it) if it.base10_digits() == "0"))
        }
        _ => return Vec::new(),
    };
    let word = |expression: &Expr| match expression {
        Expr::Path(it) => it.path.get_ident().cloned(),
        _ => None,
    };
    let operand = match counter {
        Expr::Field(ExprField { base, member, .. }) => {
            word(base).filter(|base| base == "self").map(|_| Operand::Field(member.clone()))
        }
        _ => word(counter).map(Operand::Word),
    };
    Vec::from_iter(
        operand.map(|it| (it, if ascends { CounterKind::Up } else { CounterKind::Down })),
    )
}

/// Checks and analyses the fragment `text`, which is the source text of `span`.
pub fn analyse(text: &str, span: Span, syntax: FragmentSyntax) -> Result<FragmentInfo, Diagnostic> {
    let tokens: TokenStream = text.parse().map_err(|error: proc_macro2::LexError| {
        let start = error.span().byte_range().start;
        Diagnostic::error(span.part(start..start), "this is not valid Rust")
    })?;
    let Some(depth) = depth(tokens.clone(), MAX_NESTING) else {
        return Err(Diagnostic::error(span.part(0..0), "this code is nested too deeply"));
    };
    if depth <= MAX_DEPTH {
        parse(tokens.clone(), syntax).map_err(|error| {
            // syn has no token to point at when the text ends too soon.
            let range = Some(error.span().byte_range()).filter(|range| !range.is_empty());
            let span = span.part(range.unwrap_or(text.len()..text.len()));
            Diagnostic::error(span, format!("this is not valid Rust: {error}"))
        })?;
    }
    let mut words = FragmentInfo {
        is_bare_integer: is_bare_integer(tokens.clone()),
        moves: PossibleMoves::of(tokens.clone()),
        ..FragmentInfo::default()
    };
    words.collect(tokens, span);
    Ok(words)
}

fn parse(tokens: TokenStream, syntax: FragmentSyntax) -> syn::Result<()> {
    let parser = |input: ParseStream| match syntax {
        FragmentSyntax::Block => input.parse::<Block>().map(drop),
        FragmentSyntax::Expression => input.parse::<Expr>().map(drop),
    };
    parser.parse2(tokens)
}

fn is_bare_integer(tokens: TokenStream) -> bool {
    let mut tokens = tokens.into_iter().peekable();
    tokens.next_if(|token| matches!(token, TokenTree::Punct(sign) if sign.as_char() == '-'));
    let (Some(TokenTree::Literal(literal)), None) = (tokens.next(), tokens.next()) else {
        return false;
    };
    matches!(Lit::new(literal), Lit::Int(integer) if integer.suffix().is_empty())
}

/// An upper bound on the depth of the syntax tree, or `None` if brackets nest past `nesting`.
fn depth(tokens: TokenStream, nesting: usize) -> Option<usize> {
    let (mut deepest, mut len, mut inner) = (0, 0, 0);
    for token in tokens {
        match token {
            TokenTree::Punct(punct) if punct.as_char() == ';' => (len, inner) = (0, 0),
            TokenTree::Group(group) => {
                inner = inner.max(depth(group.stream(), nesting.checked_sub(1)?)?);
            }
            _ => {}
        }
        len += 1;
        deepest = deepest.max(len + inner);
    }
    Some(deepest)
}

/// Whether an identifier after `operator` is a field, a method, a path's segment or a lifetime.
fn continues_a_name(operator: &str) -> bool {
    operator.ends_with('.') && !operator.ends_with("..")
        || operator.ends_with("::")
        || operator.ends_with('\'')
}

/// Returns the identifier that a format string's capture refers to: `{type}` refers to `r#type`.
fn captured(name: &str) -> String {
    let may_be_keyword = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_lowercase());
    let raw = format!("r#{name}");
    if may_be_keyword && names::escaped(name) == raw { raw } else { name.to_owned() }
}

/// Finds the names that a format string captures, as `{name}` or `{:name$}`.
fn captures(literal: &str) -> impl Iterator<Item = &str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let after_brace =
        literal.split('{').skip(1).filter_map(move |it| it.split(|c| !is_word(c)).next());
    let before_dollar =
        literal.rsplit('$').skip(1).filter_map(move |it| it.rsplit(|c| !is_word(c)).next());
    after_brace.chain(before_dollar)
}
