//! What tells overloads apart.

use std::collections::HashMap;

use super::Checker;

use super::types::Encoding;
use crate::model::Type;
use crate::syntax::tree::{Argument, Parameter};

/// The parameters' types in Rust, each with whether it is an array. A faulty type is absent.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Signature(pub Vec<(Option<Type>, bool)>);

impl Checker<'_> {
    pub(super) fn signature(&mut self, parameters: &[Parameter]) -> Signature {
        let resolve = |parameter: &Parameter| {
            (self.pointee(&parameter.ty, Encoding::Raw).ok(), parameter.dimension.is_some())
        };
        Signature(parameters.iter().map(resolve).collect())
    }
}

/// The types as they are written, such as `int, double[]`. `long` and `long long` are two overloads
/// by this alone.
pub fn spelling(parameters: &[Parameter]) -> String {
    let spell = |Parameter { ty, dimension, .. }: &Parameter| {
        format!("{ty}{}{}", "*".repeat(ty.pointers), if dimension.is_some() { "[]" } else { "" })
    };
    parameters.iter().map(spell).collect::<Vec<_>>().join(", ")
}

/// The words that make an overload's suffix.
pub fn words(parameters: &[Parameter]) -> Vec<String> {
    fn collect(ty: &crate::syntax::tree::Type, words: &mut Vec<String>) {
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

/// Finds entries, by their places in a list, from their names and signatures.
#[derive(Default)]
pub struct Overloads<'a>(HashMap<(&'a str, Signature), Vec<(String, usize)>>);

impl<'a> Overloads<'a> {
    pub fn insert(&mut self, name: &'a str, signature: Signature, spelling: String, place: usize) {
        self.0.entry((name, signature)).or_default().push((spelling, place));
    }

    /// Of those with this signature, the one that is spelt alike, or else the first.
    pub fn get(&self, name: &str, signature: Signature, spelling: &str) -> Option<usize> {
        let all = self.0.get(&(name, signature))?;
        all.iter().find(|(known, _)| known == spelling).or(all.first()).map(|(_, place)| *place)
    }
}
