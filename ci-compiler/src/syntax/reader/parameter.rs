//! Parameters, with their types and lengths.

use super::Reader;
use crate::diagnostic::Diagnostic;
use crate::syntax::grammar::{Pair, Rule, children, optional, required};
use crate::syntax::tree::{
    Argument, Dimension, Expression, Mutability, Operator, Parameter, Transfer, Type,
};

/// Bounds the depth of an expression's tree, which later phases walk recursively.
const MAX_OPERATORS: usize = 64;

impl Reader<'_> {
    /// The parameters among the children of `parent`, of which `(void)` has none.
    pub(super) fn parameters(&mut self, parent: &Pair) -> Vec<Parameter> {
        let all: Vec<_> = children(parent, Rule::parameter).collect();
        match &all[..] {
            [only] if only.as_str().trim_end() == "void" => Vec::new(),
            _ => all.iter().map(|parameter| self.parameter(parameter)).collect(),
        }
    }

    fn parameter(&mut self, pair: &Pair) -> Parameter {
        self.refuse_unsupported(pair);
        let transfer = match optional(pair, Rule::transfer) {
            None => Transfer::Marshalled,
            Some(keyword) if keyword.as_str() == "nocopy" => Transfer::Viewed,
            Some(keyword) => {
                if keyword.as_str() == "nocopydevice" {
                    self.refuse(&keyword, "`nocopydevice` parameters");
                }
                Transfer::Posted
            }
        };
        Parameter {
            span: self.span(pair),
            transfer,
            ty: self.ty(&required(pair, Rule::ty)),
            name: optional(pair, Rule::name).map(|name| self.name(&name)),
            dimension: optional(pair, Rule::dimension).map(|pair| self.dimension(&pair)),
        }
    }

    pub(super) fn ty(&mut self, pair: &Pair) -> Type {
        self.refuse_unsupported(pair);
        let words = |rule| children(pair, rule).map(|word| word.as_str()).collect::<Vec<_>>();
        let arguments = pair.clone().into_inner().filter_map(|child| match child.as_rule() {
            Rule::ty => Some(Argument::Type(self.ty(&child))),
            Rule::number => Some(Argument::Number(self.number(&child))),
            Rule::negative => Some(Argument::Number(-self.number(&required(&child, Rule::number)))),
            _ => None,
        });
        // A `const` after the star is the pointer's own.
        let mut pointee = pair.clone().into_inner().take_while(|it| it.as_rule() != Rule::star);
        let is_const = pointee.any(|it| it.as_rule() == Rule::qualifier && it.as_str() == "const");
        Type {
            arguments: arguments.collect(),
            span: self.span(pair),
            name: words(Rule::builtin).join(" ") + &words(Rule::name).join("::"),
            pointers: children(pair, Rule::star).count(),
            is_reference: optional(pair, Rule::reference).is_some(),
            mutability: if is_const { Mutability::Const } else { Mutability::Mutable },
        }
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
        let text = text.trim_end_matches(['u', 'l']);
        let (digits, radix) = match text.strip_prefix("0x") {
            Some(digits) => (digits, 16),
            None if text.starts_with('0') => (text, 8),
            None => (text, 10),
        };
        let value = i64::from_str_radix(digits, radix).map_err(|_| {
            let message = format!("this is not a base-{radix} number that fits in 63 bits");
            Diagnostic::error(self.span(pair), message)
        });
        self.diagnostics.report(value).unwrap_or_default()
    }
}
