//! Makes the replacement for one use of a macro.

use std::{mem, slice};

use super::Preprocessor;
use super::definition::{Body, Content, Macro, Part};
use super::expand::Place;
use super::macros::Builtin;
use super::token::{self, Gap, Token};
use crate::diagnostic::Diagnostic;
use crate::lexer::{self, Kind, Strings};
use crate::source::Written;

struct Call {
    /// The macro's name, with the origin that all the tokens of its body get.
    name: Token,
    arguments: Vec<Vec<Token>>,
    /// Each argument is expanded when that is first needed.
    expanded: Vec<Option<Vec<Token>>>,
    variadic: Option<usize>,
}

impl Preprocessor<'_> {
    pub(super) fn substitute(
        &mut self,
        name: &Token,
        definition: &Macro,
        arguments: Vec<Vec<Token>>,
    ) -> Result<Vec<Token>, Diagnostic> {
        let parts = match &definition.body {
            Body::Builtin(builtin) => {
                let value = vec![self.builtin(*builtin, name)];
                return self.budget.spend(&value, name).map(|()| value);
            }
            Body::Parts { parts, .. } => parts,
        };
        // The outermost macro is the one that the user can see.
        let expanded_macro = name.origin.expanded_macro.or(Some(definition.name.span()));
        let mut call = Call {
            name: Token { origin: Written { expanded_macro, ..name.origin }, ..name.clone() },
            expanded: vec![None; arguments.len()],
            variadic: definition.arity.filter(|it| it.is_variadic).map(|it| it.parameters - 1),
            arguments,
        };
        self.replace(parts, &mut call)
    }

    fn builtin(&self, builtin: Builtin, name: &Token) -> Token {
        let (path, line) = self.sources.locate(name.span());
        match builtin {
            Builtin::One => Token::made(Kind::Number, "1", name.origin),
            Builtin::File => Token::string(path, name.origin),
            Builtin::Line => Token::made(Kind::Number, &line.to_string(), name.origin),
        }
    }

    fn replace(&mut self, parts: &[Part], call: &mut Call) -> Result<Vec<Token>, Diagnostic> {
        let mut replacement: Vec<Token> = Vec::new();
        // Where the operands that `##` is joining began. Any of them may be empty.
        let mut chain = 0;
        let mut gap = Gap::None;
        for (index, part) in parts.iter().enumerate() {
            let is_operand = part.is_pasted || parts.get(index + 1).is_some_and(|it| it.is_pasted);
            let mut tokens = match part.content {
                Content::Parameter(index) if is_operand => call.arguments[index].clone(),
                _ => self.content(&part.content, call)?,
            };
            self.budget.spend(&tokens, &call.name)?;

            if !part.is_pasted {
                chain = replacement.len();
                if index > 0 {
                    gap = gap.max(part.gap);
                }
            }
            let is_variadic =
                matches!(part.content, Content::Parameter(index) if Some(index) == call.variadic);
            match (&replacement[chain..], tokens.first_mut()) {
                // GCC's `, ## __VA_ARGS__` pastes nothing, and drops a comma that nothing follows.
                ([.., left], Some(_)) if is_variadic && left.is(",") => {}
                ([.., left], None) if is_variadic && left.is(",") => drop(replacement.pop()),
                ([.., left], Some(right)) => {
                    *right = paste(left, right, &call.name)?;
                    self.budget.spend(slice::from_ref(right), &call.name)?;
                    replacement.pop();
                }
                ([], Some(first)) => first.gap = mem::take(&mut gap),
                (_, None) => {}
            }
            replacement.extend(tokens);
        }
        Ok(replacement)
    }

    fn content(&mut self, content: &Content, call: &mut Call) -> Result<Vec<Token>, Diagnostic> {
        let origin = call.name.origin;
        Ok(match *content {
            Content::Token(ref token) => vec![Token { origin, ..token.clone() }],
            Content::Parameter(index) => self.expanded_argument(index, call)?.to_vec(),
            Content::Stringified(index) => {
                vec![Token::string(&token::spell(&call.arguments[index]), origin)]
            }
            Content::Optional(ref parts) => {
                // Only a variadic macro has this, and the variadic parameter is the last.
                let is_absent = self.expanded_argument(call.arguments.len() - 1, call)?.is_empty();
                if is_absent { Vec::new() } else { self.replace(parts, call)? }
            }
        })
    }

    fn expanded_argument<'c>(
        &mut self,
        index: usize,
        call: &'c mut Call,
    ) -> Result<&'c [Token], Diagnostic> {
        Ok(match &mut call.expanded[index] {
            Some(expanded) => expanded,
            slot => slot.insert(self.expand(call.arguments[index].clone(), Place::Isolated)?),
        })
    }
}

fn paste(left: &Token, right: &Token, name: &Token) -> Result<Token, Diagnostic> {
    let text = [&*left.text, &*right.text].concat();
    match lexer::first(&text, Strings::OneLine) {
        Some((kind, len)) if len == text.len() && !kind.is_blank() && kind != Kind::Unclosed => {
            Ok(Token { gap: left.gap, ..Token::made(kind, &text, name.origin) })
        }
        _ => Err(name
            .error(format!("`##` cannot make one token of `{}` and `{}`", left.text, right.text))),
    }
}
