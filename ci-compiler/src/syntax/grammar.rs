//! The parser that pest generates from the grammar, and helpers to walk its parse tree.

/// The pest parser for `.ci` files.
#[derive(pest_derive::Parser)]
#[grammar = "syntax/grammar.pest"]
#[grammar = "syntax/sdag.pest"]
pub struct Grammar;

/// A node of the parse tree.
pub type Pair<'a> = pest::iterators::Pair<'a, Rule>;

pub fn children<'a>(pair: &Pair<'a>, rule: Rule) -> impl Iterator<Item = Pair<'a>> + use<'a> {
    pair.clone().into_inner().filter(move |child| child.as_rule() == rule)
}

pub fn optional<'a>(pair: &Pair<'a>, rule: Rule) -> Option<Pair<'a>> {
    children(pair, rule).next()
}

pub fn required<'a>(pair: &Pair<'a>, rule: Rule) -> Pair<'a> {
    optional(pair, rule).expect("the grammar requires this child")
}
