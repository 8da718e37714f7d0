//! Keeps the meaning of fragments such as `$value:expr`, for an entry that a `macro_rules!` writes.
//!
//! rustc wraps a fragment in an invisible group, and ignores that group once a procedural macro has
//! taken it apart from its neighbours: `$value * 2` becomes `3 + 4 * 2`. A visible group that the macro
//! never opens keeps its contents as they are. So the method's body is passed on unopened, and in the
//! rest, which has to be parsed, parentheses replace the invisible groups that matter.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::quote;
use syn::{Expr, ImplItemFn, Result, Type};

/// Parses a method with an empty block in place of its body, and returns the body beside it.
pub fn split_off_body(item: TokenStream) -> Result<(ImplItemFn, Group)> {
    let mut tokens = Vec::from_iter(item);
    match tokens.pop() {
        Some(TokenTree::Group(last)) if last.delimiter() == Delimiter::Brace => {
            let head = parenthesise(tokens.into_iter().collect());
            Ok((syn::parse2(quote!(#head {}))?, last))
        }
        // The body, or the whole method, is itself a fragment.
        Some(TokenTree::Group(last)) if last.delimiter() == Delimiter::None => {
            split_off_body(tokens.into_iter().chain(last.stream()).collect())
        }
        _ => Err(syn::Error::new(Span::call_site(), "expected a method with a body")),
    }
}

/// Puts each fragment in parentheses whose operators a neighbouring token could otherwise split.
pub fn parenthesise(stream: TokenStream) -> TokenStream {
    let tokens = Vec::from_iter(stream);
    let convert = |(at, token): (usize, &TokenTree)| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
            let is_exposed = !stands_alone(tokens[..at].last(), tokens.get(at + 1));
            if is_exposed && has_operators(group) {
                // A mixed-site span keeps `unused_parens` from firing on these parentheses.
                regroup(group, Delimiter::Parenthesis, group.span().resolved_at(Span::mixed_site()))
            } else {
                regroup(group, Delimiter::None, group.span())
            }
        }
        TokenTree::Group(group) if has_fragment(group) => {
            regroup(group, group.delimiter(), group.span())
        }
        _ => token.clone(),
    };
    tokens.iter().enumerate().map(convert).collect()
}

fn regroup(group: &Group, delimiter: Delimiter, span: Span) -> TokenTree {
    let mut new = Group::new(delimiter, parenthesise(group.stream()));
    new.set_span(span);
    new.into()
}

fn has_fragment(group: &Group) -> bool {
    group.stream().into_iter().any(|token| {
        matches!(token, TokenTree::Group(inner) if inner.delimiter() == Delimiter::None || has_fragment(&inner))
    })
}

/// Whether only separators surround a fragment. Such a fragment needs no parentheses, which
/// `stringify!` would show.
fn stands_alone(before: Option<&TokenTree>, after: Option<&TokenTree>) -> bool {
    let is = |token: Option<&TokenTree>, marks: &str| matches!(token, Some(TokenTree::Punct(punct)) if marks.contains(punct.as_char()));
    let is_separated =
        (before.is_none() || is(before, ",;:")) && (after.is_none() || is(after, ",;"));
    is_separated || (is(before, "<") && is(after, ">"))
}

/// Whether a fragment is an expression or a type that binds less tightly than a method call.
fn has_operators(fragment: &Group) -> bool {
    match syn::parse2(fragment.stream()) {
        Ok(Expr::Group(_)) => fragment
            .stream()
            .into_iter()
            .any(|it| matches!(it, TokenTree::Group(inner) if has_operators(&inner))),
        Ok(expr) => matches!(
            expr,
            Expr::Assign(_)
                | Expr::Binary(_)
                | Expr::Break(_)
                | Expr::Cast(_)
                | Expr::Closure(_)
                | Expr::Field(_)
                | Expr::If(_)
                | Expr::Match(_)
                | Expr::Range(_)
                | Expr::RawAddr(_)
                | Expr::Reference(_)
                | Expr::Return(_)
                | Expr::Struct(_)
                | Expr::Unary(_)
        ),
        Err(_) => {
            matches!(syn::parse2(fragment.stream()), Ok(Type::TraitObject(object)) if object.bounds.len() > 1)
        }
    }
}
