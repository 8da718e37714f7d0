//! Finds the macros in a run of tokens, collects their arguments, and rescans their replacements.

use std::rc::Rc;
use std::{mem, slice};

use super::Preprocessor;
use super::cursor::Cursor;
use super::definition::{Arity, Macro};
use super::directive::ReadContext;
use super::token::{Gap, Token};
use crate::diagnostic::Diagnostic;
use crate::lexer::TokenKind;

/// Where the tokens that are being expanded come from.
pub enum ExpansionContext<'c, 'f> {
    /// A file's text. A macro's arguments may continue into the rest of the file.
    Text(&'c mut Cursor<'f>),
    /// The condition of an `#if`, in which the operand of `defined` is not expanded.
    Condition,
    /// A macro's argument, or the operand of `#include`.
    Isolated,
}

/// The tokens that an expansion has yet to scan.
struct PendingTokens<'c, 'f> {
    /// A stack, with the next item on top.
    items: Vec<Item>,
    /// The spacing before the macro name just replaced, which the next token inherits.
    gap: Gap,
    context: ExpansionContext<'c, 'f>,
}

/// An element of the stack of pending tokens.
enum Item {
    Token(Token),
    /// The end of this macro's replacement.
    End(Rc<Macro>),
}

impl PendingTokens<'_, '_> {
    fn push(&mut self, tokens: Vec<Token>) {
        self.items.extend(tokens.into_iter().rev().map(Item::Token));
    }

    fn is_before_parenthesis(&self) -> bool {
        let next = self.items.iter().rev().find_map(|item| match item {
            Item::Token(token) => Some(token),
            Item::End(_) => None,
        });
        match (next, &self.context) {
            (Some(token), _) => token.is("("),
            (None, ExpansionContext::Text(cursor)) => cursor.is_before_parenthesis(),
            (None, _) => false,
        }
    }

    fn is_operand_of_defined(&self, before: &[Token]) -> bool {
        matches!(self.context, ExpansionContext::Condition)
            && match before {
                [.., operator, open] if open.is("(") => operator.is("defined"),
                [.., operator] => operator.is("defined"),
                [] => false,
            }
    }
}

impl Preprocessor<'_> {
    /// Expands tokens that the user wrote outside any macro.
    pub(super) fn expand_use(
        &mut self,
        tokens: Vec<Token>,
        context: ExpansionContext,
    ) -> Result<Vec<Token>, Diagnostic> {
        self.budget.begin_use();
        self.expand(tokens, context)
    }

    pub(super) fn expand(
        &mut self,
        tokens: Vec<Token>,
        context: ExpansionContext,
    ) -> Result<Vec<Token>, Diagnostic> {
        let mut pending = PendingTokens { items: Vec::new(), gap: Gap::None, context };
        pending.push(tokens);
        let mut expanded = Vec::new();
        while let Some(token) = self.next_pending(&mut pending) {
            let is_used = |definition: &Rc<Macro>| {
                !pending.is_operand_of_defined(&expanded)
                    && (definition.arity.is_none() || pending.is_before_parenthesis())
            };
            let Some(definition) = self.named_by(&token).cloned().filter(is_used) else {
                expanded.push(token);
                continue;
            };
            let arguments = match definition.arity {
                Some(arity) => self.arguments(&token, &definition, arity, &mut pending)?,
                None => Vec::new(),
            };
            self.budget.descend(&token)?;
            let replacement = self.substitute(&token, &definition, arguments)?;
            definition.is_active.set(true);
            pending.items.push(Item::End(definition));
            pending.push(replacement);
            pending.gap = token.gap;
        }
        Ok(expanded)
    }

    fn named_by(&self, token: &Token) -> Option<&Rc<Macro>> {
        if token.kind == TokenKind::Word && !token.is_unexpandable {
            self.macros.get(&token.text)
        } else {
            None
        }
    }

    fn next_pending(&mut self, pending: &mut PendingTokens) -> Option<Token> {
        loop {
            match pending.items.pop()? {
                Item::Token(mut token) => {
                    token.gap = token.gap.max(mem::take(&mut pending.gap));
                    token.is_unexpandable |=
                        self.named_by(&token).is_some_and(|it| it.is_active.get());
                    return Some(token);
                }
                Item::End(definition) => {
                    definition.is_active.set(false);
                    self.budget.ascend();
                }
            }
        }
    }

    /// Returns the next token of an argument list. When the pending tokens run out, it reads on in
    /// the file, if there is one.
    fn next_in_arguments(
        &mut self,
        pending: &mut PendingTokens,
    ) -> Result<Option<Token>, Diagnostic> {
        let token = self.next_pending(pending);
        let (None, ExpansionContext::Text(cursor)) = (&token, &mut pending.context) else {
            return Ok(token);
        };
        let mut gap = Gap::None;
        while let Some(lexeme) = self.next_in_file(cursor, ReadContext::Arguments)? {
            match lexeme.kind {
                TokenKind::Newline => gap = Gap::Newline,
                kind if kind.is_blank() => gap = gap.max(Gap::Space),
                _ => return Ok(Some(Token::new(lexeme, gap))),
            }
        }
        Ok(None)
    }

    /// Takes the parentheses after `name`, and returns an argument for each parameter.
    fn arguments(
        &mut self,
        name: &Token,
        definition: &Macro,
        Arity { parameters, is_variadic }: Arity,
        pending: &mut PendingTokens,
    ) -> Result<Vec<Vec<Token>>, Diagnostic> {
        let (mut arguments, mut argument) = (Vec::new(), Vec::new());
        let mut depth = 0;
        self.next_in_arguments(pending)?;
        loop {
            let Some(token) = self.next_in_arguments(pending)? else {
                return Err(name.error(format!("the arguments of `{}` have no `)`", name.text)));
            };
            self.budget.spend(slice::from_ref(&token), name)?;
            let takes_commas = is_variadic && arguments.len() + 1 == parameters;
            match &*token.text {
                ")" if depth == 0 => break,
                "," if depth == 0 && !takes_commas => {
                    arguments.push(mem::take(&mut argument));
                    continue;
                }
                "(" => depth += 1,
                ")" => depth -= 1,
                _ => {}
            }
            argument.push(token);
        }
        if parameters > 0 || !arguments.is_empty() || !argument.is_empty() {
            arguments.push(argument);
        }

        let (given, needed) = (arguments.len(), parameters - usize::from(is_variadic));
        if given < needed || given > parameters {
            let least = if is_variadic { "at least " } else { "" };
            let plural = if needed == 1 { "" } else { "s" };
            let message =
                format!("`{}` takes {least}{needed} argument{plural}, not {given}", name.text);
            return Err(name.error(message).related(definition.name.span(), "it is defined here"));
        }
        arguments.resize(parameters, Vec::new());
        Ok(arguments)
    }
}
