//! Evaluates the conditions of `#if`, `#ifdef`, `#elif` and the like.

use super::directive::Directive;
use super::expand::ExpansionContext;
use super::header::HeaderName;
use super::integer::Integer;
use super::limits::MAX_NESTING;
use super::token::{Token, expected};
use super::{Preprocessor, definition};
use crate::diagnostic::Diagnostic;
use crate::lexer::TokenKind;
use crate::source::SourceFile;

/// The binary operators, from the loosest to the tightest.
const LEVELS: [&[&str]; 12] = [
    &[","],
    &["?"],
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

impl Preprocessor<'_> {
    /// Evaluates a directive's condition. A malformed condition is reported, and counts as false.
    pub(super) fn evaluate_condition(
        &mut self,
        &Directive { name, operands, .. }: &Directive,
        file: &SourceFile,
    ) -> Result<bool, Diagnostic> {
        let is_defined =
            || definition::name(name, operands).map(|it| self.macros.is_defined(&it.text));
        let result = match &*name.text {
            "else" => Ok(true),
            "ifdef" | "elifdef" => is_defined(),
            "ifndef" | "elifndef" => is_defined().map(|is_defined| !is_defined),
            _ => {
                let rest = &self.expand_use(operands.to_vec(), ExpansionContext::Condition)?;
                Evaluator { preprocessor: self, file, previous: name, rest, depth: 0 }.condition()
            }
        };
        Ok(self.diagnostics.report(result).unwrap_or(false))
    }
}

/// Whether an operand's value is used. In `0 && x` it is not, so `x` may divide by zero.
#[derive(Clone, Copy, PartialEq)]
enum ValueUse {
    Used,
    Unused,
}

impl ValueUse {
    fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self::Unused }
    }
}

/// A precedence-climbing parser that evaluates one macro-expanded condition.
struct Evaluator<'a> {
    preprocessor: &'a Preprocessor<'a>,
    file: &'a SourceFile,
    previous: &'a Token,
    rest: &'a [Token],
    depth: usize,
}

impl<'a> Evaluator<'a> {
    fn condition(mut self) -> Result<bool, Diagnostic> {
        let result = self.expression(0, ValueUse::Used)?;
        match self.rest {
            [] => Ok(result.is_true()),
            _ => Err(self.expected("an operator")),
        }
    }

    /// Evaluates an expression whose operators are of precedence `level` or tighter.
    fn expression(&mut self, level: usize, value: ValueUse) -> Result<Integer, Diagnostic> {
        if self.depth == MAX_NESTING {
            let message = format!("this condition is nested more than {MAX_NESTING} deep");
            return Err(self.previous.error(message));
        }
        self.depth += 1;
        let mut left = self.operand(value)?;
        while let Some(operator) = self.rest.first()
            && let Some(own) =
                (level..LEVELS.len()).find(|&it| LEVELS[it].contains(&&*operator.text))
        {
            self.skip(1);
            left = if operator.is("?") {
                let yes = self.expression(0, value.only_if(left.is_true()))?;
                self.expect(":")?;
                left.choose(yes, self.expression(own, value.only_if(!left.is_true()))?)
            } else {
                let is_decided = operator.is(if left.is_true() { "||" } else { "&&" });
                let right = self.expression(own + 1, value.only_if(!is_decided))?;
                match left.binary(&operator.text, right) {
                    Some(result) => result,
                    None if value == ValueUse::Unused => left,
                    None => return Err(operator.error("this divides by zero")),
                }
            };
        }
        self.depth -= 1;
        Ok(left)
    }

    fn operand(&mut self, value: ValueUse) -> Result<Integer, Diagnostic> {
        let is_operand = |token: &Token| {
            token.kind != TokenKind::Punctuation
                || ["(", "+", "-", "!", "~"].contains(&&*token.text)
        };
        let token = self.next_if(is_operand).ok_or_else(|| self.expected("an expression"))?;
        match (token.kind, &*token.text) {
            (_, "(") => {
                let inside = self.expression(0, value)?;
                self.expect(")").map(|()| inside)
            }
            (TokenKind::Punctuation, operator) => {
                Ok(self.expression(LEVELS.len(), value)?.unary(operator))
            }
            (_, "defined") => self.defined().map(Integer::from),
            (_, "__has_include") => self.has_include().map(Integer::from),
            (TokenKind::Word, name) if self.rest.first().is_some_and(|next| next.is("(")) => {
                Err(token.error(format!("there is no macro called `{name}`")))
            }
            (TokenKind::Word, name) => Ok(Integer::from(name == "true")),
            (_, text) => Integer::parse(text)
                .ok_or_else(|| token.error(format!("`{text}` is not an integer of 64 bits"))),
        }
    }

    fn defined(&mut self) -> Result<bool, Diagnostic> {
        let open = self.next_if(|token| token.is("("));
        let name = definition::name(self.previous, self.rest)?;
        self.skip(1);
        if open.is_some() {
            self.expect(")")?;
        }
        Ok(self.preprocessor.macros.is_defined(&name.text))
    }

    fn has_include(&mut self) -> Result<bool, Diagnostic> {
        self.expect("(")?;
        let (header, len) = HeaderName::parse(self.previous, self.rest)?;
        self.skip(len);
        self.expect(")")?;
        Ok(header.search(self.file, self.preprocessor.options).is_some())
    }

    fn skip(&mut self, len: usize) {
        (self.previous, self.rest) = (&self.rest[len - 1], &self.rest[len..]);
    }

    fn next_if(&mut self, is_wanted: impl Fn(&Token) -> bool) -> Option<&'a Token> {
        self.rest.first().filter(|token| is_wanted(token)).inspect(|_| self.skip(1))
    }

    fn expect(&mut self, text: &str) -> Result<(), Diagnostic> {
        let token = self.next_if(|token| token.is(text));
        token.map(drop).ok_or_else(|| self.expected(&format!("`{text}`")))
    }

    fn expected(&self, wanted: &str) -> Diagnostic {
        expected(wanted, self.rest.first(), self.previous)
    }
}
