//! Entry signatures, which tell overloads apart and match overrides and `when` clauses to entries.

use std::collections::HashMap;

use super::Checker;
use super::encoding::Encoding;
use crate::model::Type;
use crate::syntax::ast::{Argument, Parameter};

/// The Rust types of an entry's parameters, each with whether it is an array.
///
/// A type that failed to resolve is `None`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Signature(pub Vec<(Option<Type>, bool)>);

impl Checker<'_> {
    pub(super) fn signature(&mut self, parameters: &[Parameter]) -> Signature {
        let resolve = |parameter: &Parameter| {
            (self.resolve_pointee(&parameter.ty, Encoding::Raw).ok(), parameter.dimension.is_some())
        };
        Signature(parameters.iter().map(resolve).collect())
    }
}

/// Returns the parameter types as the source spells them, such as `int, double[]`. Only this tells
/// `f(long)` from `f(long long)`, whose Rust types are equal.
pub fn spelling(parameters: &[Parameter]) -> String {
    let spell = |Parameter { ty, dimension, .. }: &Parameter| {
        format!("{ty}{}{}", "*".repeat(ty.pointers), if dimension.is_some() { "[]" } else { "" })
    };
    parameters.iter().map(spell).collect::<Vec<_>>().join(", ")
}

/// Lists the words of the parameter types, from which an overload's suffix is made.
pub fn words(parameters: &[Parameter]) -> Vec<String> {
    fn collect(ty: &crate::syntax::ast::Type, words: &mut Vec<String>) {
        words.push(ty.path.split().1.to_owned());
        for argument in &ty.arguments {
            match argument {
                Argument::Type(ty) => collect(ty, words),
                Argument::Number(number, _) => words.push(number.to_string()),
            }
        }
    }
    let mut words = Vec::new();
    for parameter in parameters {
        collect(&parameter.ty, &mut words);
        words.extend(parameter.dimension.as_ref().map(|_| "array".to_owned()));
    }
    words
}

/// A map from an entry's name and signature to its position in a list of members.
#[derive(Default)]
pub struct Overloads<'a>(HashMap<(&'a str, Signature), Vec<(String, usize)>>);

impl<'a> Overloads<'a> {
    pub fn insert(
        &mut self,
        name: &'a str,
        signature: Signature,
        spelling: String,
        position: usize,
    ) {
        self.0.entry((name, signature)).or_default().push((spelling, position));
    }

    /// Finds the entry with this name and signature. Among several, it prefers the same spelling,
    /// and then the first.
    pub fn get(&self, name: &str, signature: Signature, spelling: &str) -> Option<usize> {
        let all = self.0.get(&(name, signature))?;
        all.iter()
            .find(|(known, _)| known == spelling)
            .or(all.first())
            .map(|(_, position)| *position)
    }
}
