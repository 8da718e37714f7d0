//! Builds the AST of parameters, types, template arguments and array lengths.

use super::AstBuilder;
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{
    Argument, Dimension, Expression, Memory, Mutability, Operator, Parameter, Path, Transfer, Type,
    without_unit,
};
use crate::syntax::grammar::{Pair, Rule, children, optional, required};

/// Bounds the depth of an expression's tree, which later phases walk recursively.
const MAX_OPERATORS: usize = 64;

/// The most parameters of one entry, which is the least that C++ guarantees. Naming them takes
/// quadratic time.
const MAX_PARAMETERS: usize = 256;

impl AstBuilder<'_> {
    /// Builds the parameters among the children of `parent`. `(void)` gives none.
    pub(super) fn parameters(&mut self, parent: &Pair) -> Vec<Parameter> {
        let all: Vec<_> = children(parent, Rule::parameter).collect();
        if let Some(extra) = all.get(MAX_PARAMETERS) {
            let message = format!("an entry has at most {MAX_PARAMETERS} parameters");
            self.diagnostics.push(Diagnostic::error(self.span(extra), message));
        }
        match &all[..] {
            [only] if only.as_str().trim_end() == "void" => Vec::new(),
            _ => all.iter().map(|parameter| self.parameter(parameter)).collect(),
        }
    }

    fn parameter(&mut self, pair: &Pair) -> Parameter {
        self.reject_unsupported(pair);
        let (transfer, memory) = match optional(pair, Rule::transfer).map(|it| it.as_str()) {
            None => (Transfer::Marshalled, Memory::Host),
            Some("nocopy") => (Transfer::NoCopy, Memory::Host),
            Some("nocopypost") => (Transfer::Posted, Memory::Host),
            Some(_) => (Transfer::Posted, Memory::HostOrDevice),
        };
        Parameter {
            span: self.span(pair),
            transfer,
            memory,
            ty: self.ty(&required(pair, Rule::ty)),
            name: optional(pair, Rule::name).map(|name| self.name(&name)),
            dimension: optional(pair, Rule::dimension).map(|pair| self.dimension(&pair)),
            default: optional(pair, Rule::default)
                .map(|it| self.span(&required(&it, Rule::expression))),
        }
    }

    pub(super) fn ty(&mut self, pair: &Pair) -> Type {
        let span = self.span(pair);
        let mut ty = Type::named(Path { span, is_global: false, segments: Vec::new() }, Vec::new());
        for child in pair.clone().into_inner() {
            match (child.as_rule(), ty.path.segments.last_mut()) {
                (Rule::builtin, Some(words)) => words.extend([" ", child.as_str()]),
                (Rule::builtin, None) => ty.path.segments.push(child.as_str().to_owned()),
                (Rule::path, _) => ty.path = self.path(&child),
                (Rule::arguments, _) => ty.arguments = self.arguments(pair),
                (Rule::tuple, _) => ty = Type { mutability: ty.mutability, ..self.tuple(&child) },
                (Rule::star, _) => ty.pointers += 1,
                // `&&` is an rvalue reference, which is treated as a value.
                (Rule::reference, _) => ty.is_reference = !ty.is_reference,
                (Rule::pack, _) => ty.is_pack = true,
                // A `const` after the star is the pointer's own.
                _ if child.as_str() == "const" && ty.pointers == 0 => {
                    ty.mutability = Mutability::Const;
                }
                _ => {}
            }
        }
        ty
    }

    /// Builds a tuple in Rust's syntax as a `std::tuple`. As in Rust, one type without a comma is just that type.
    fn tuple(&mut self, pair: &Pair) -> Type {
        let mut members = Vec::from_iter(children(pair, Rule::ty).map(|it| self.ty(&it)));
        if members.len() == 1 && optional(pair, Rule::comma).is_none() {
            return members.remove(0);
        }
        let segments = vec!["std".to_owned(), "tuple".to_owned()];
        let path = Path { span: self.span(pair), is_global: false, segments };
        Type::named(path, members.into_iter().map(Argument::Type).collect())
    }

    /// Builds the template arguments among the children of `parent`.
    pub(super) fn arguments(&mut self, parent: &Pair) -> Vec<Argument> {
        let all = children(parent, Rule::arguments).flat_map(|it| children(&it, Rule::argument));
        all.filter_map(|argument| self.argument(&argument)).collect()
    }

    pub(super) fn argument(&mut self, pair: &Pair) -> Option<Argument> {
        let (span, inner) = (self.span(pair), pair.clone().into_inner().next()?);
        Some(match inner.as_rule() {
            Rule::ty => Argument::Type(self.ty(&inner)),
            Rule::number => Argument::Number(self.number(&inner), span),
            Rule::signed => {
                let sign = if inner.as_str().starts_with('-') { -1 } else { 1 };
                Argument::Number(sign * self.number(&required(&inner, Rule::number)), span)
            }
            _ => {
                self.reject(pair, "strings and fractions as template arguments");
                return None;
            }
        })
    }

    pub(super) fn dimension(&mut self, pair: &Pair) -> Dimension {
        let span = self.span(pair);
        let mut sum = optional(pair, Rule::sum);
        if sum.is_some() && pair.as_str().matches(['+', '-', '*', '/', '%']).count() > MAX_OPERATORS
        {
            let message = format!("this length has more than {MAX_OPERATORS} operators");
            self.diagnostics.push(Diagnostic::error(span, message));
            sum = None;
        }
        Dimension { span, length: sum.map(|sum| self.expression(sum)) }
    }

    fn expression(&mut self, pair: Pair) -> Expression {
        match pair.as_rule() {
            Rule::number => return Expression::Number(self.number(&pair)),
            Rule::name => return Expression::Name(pair.as_str().to_owned()),
            _ => {}
        }
        let mut parts = pair.into_inner();
        let mut left = self.expression(parts.next().expect("a sum or a product has an operand"));
        while let (Some(operator), Some(right)) = (parts.next(), parts.next()) {
            let operator = match operator.as_str() {
                "+" => Operator::Add,
                "-" => Operator::Subtract,
                "*" => Operator::Multiply,
                "/" => Operator::Divide,
                _ => Operator::Remainder,
            };
            left = Expression::Binary(Box::new(left), operator, Box::new(self.expression(right)));
        }
        left
    }

    /// Reads an integer as C does, where a leading zero means octal.
    fn number(&mut self, pair: &Pair) -> i64 {
        let text = pair.as_str().to_ascii_lowercase();
        let (text, unit) = without_unit(text.trim_end_matches(['u', 'l']));
        let (digits, radix) = match text.strip_prefix("0x") {
            Some(digits) => (digits, 16),
            None if text.starts_with('0') => (text, 8),
            None => (text, 10),
        };
        let value =
            i64::from_str_radix(digits, radix).ok().and_then(|it| it.checked_mul(unit.into()));
        let value = value.ok_or_else(|| {
            let message = format!("this is not a base-{radix} number that fits in 63 bits");
            Diagnostic::error(self.span(pair), message)
        });
        self.diagnostics.report(value).unwrap_or_default()
    }
}
