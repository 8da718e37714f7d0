//! Substitutes the arguments of one macro invocation into the macro's body, and applies `#` and
//! `##`.

use std::{mem, slice};

use super::Preprocessor;
use super::definition::{Body, BodyPart, Builtin, Macro, PartContent};
use super::expand::ExpansionContext;
use super::token::{self, Gap, Token};
use crate::diagnostic::Diagnostic;
use crate::lexer::{self, StringMode, TokenKind};
use crate::source::TextOrigin;

/// One invocation of a macro, with its arguments.
struct Invocation {
    /// The macro's name, with the origin that all the tokens of its body get.
    name: Token,
    arguments: Vec<Vec<Token>>,
    /// The macro-expanded form of each argument, computed on first use.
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
        let mut invocation = Invocation {
            name: Token { origin: TextOrigin { expanded_macro, ..name.origin }, ..name.clone() },
            expanded: vec![None; arguments.len()],
            variadic: definition.arity.filter(|it| it.is_variadic).map(|it| it.parameters - 1),
            arguments,
        };
        self.replace(parts, &mut invocation)
    }

    fn builtin(&self, builtin: Builtin, name: &Token) -> Token {
        let (path, line) = self.sources.locate(name.span());
        match builtin {
            Builtin::One => Token::synthesised(TokenKind::Number, "1", name.origin),
            Builtin::File => Token::string(path, name.origin),
            Builtin::Line => Token::synthesised(TokenKind::Number, &line.to_string(), name.origin),
        }
    }

    fn replace(
        &mut self,
        parts: &[BodyPart],
        invocation: &mut Invocation,
    ) -> Result<Vec<Token>, Diagnostic> {
        let mut replacement: Vec<Token> = Vec::new();
        // `chain` is where the operands that `##` is joining begin in `replacement`. Any of them
        // may be empty.
        let mut chain = 0;
        let mut gap = Gap::None;
        for (index, part) in parts.iter().enumerate() {
            let is_operand = part.is_pasted || parts.get(index + 1).is_some_and(|it| it.is_pasted);
            let mut tokens = match part.content {
                PartContent::Parameter(index) if is_operand => invocation.arguments[index].clone(),
                _ => self.content(&part.content, invocation)?,
            };
            self.budget.spend(&tokens, &invocation.name)?;

            if !part.is_pasted {
                chain = replacement.len();
                if index > 0 {
                    gap = gap.max(part.gap);
                }
            }
            let is_variadic = matches!(part.content, PartContent::Parameter(index) if Some(index) == invocation.variadic);
            match (&replacement[chain..], tokens.first_mut()) {
                // GCC's `, ## __VA_ARGS__` pastes nothing, and drops a comma that nothing follows.
                ([.., left], Some(_)) if is_variadic && left.is(",") => {}
                ([.., left], None) if is_variadic && left.is(",") => drop(replacement.pop()),
                ([.., left], Some(right)) => {
                    *right = paste(left, right, &invocation.name)?;
                    self.budget.spend(slice::from_ref(right), &invocation.name)?;
                    replacement.pop();
                }
                ([], Some(first)) => first.gap = mem::take(&mut gap),
                (_, None) => {}
            }
            replacement.extend(tokens);
        }
        Ok(replacement)
    }

    fn content(
        &mut self,
        content: &PartContent,
        invocation: &mut Invocation,
    ) -> Result<Vec<Token>, Diagnostic> {
        let origin = invocation.name.origin;
        Ok(match *content {
            PartContent::Token(ref token) => vec![Token { origin, ..token.clone() }],
            PartContent::Parameter(index) => self.expanded_argument(index, invocation)?.to_vec(),
            PartContent::Stringified(index) => {
                vec![Token::string(&token::spell(&invocation.arguments[index]), origin)]
            }
            PartContent::Optional(ref parts) => {
                // Only a variadic macro has this, and the variadic parameter is the last.
                let is_absent =
                    self.expanded_argument(invocation.arguments.len() - 1, invocation)?.is_empty();
                if is_absent { Vec::new() } else { self.replace(parts, invocation)? }
            }
        })
    }

    fn expanded_argument<'c>(
        &mut self,
        index: usize,
        invocation: &'c mut Invocation,
    ) -> Result<&'c [Token], Diagnostic> {
        Ok(match &mut invocation.expanded[index] {
            Some(expanded) => expanded,
            slot => slot.insert(
                self.expand(invocation.arguments[index].clone(), ExpansionContext::Isolated)?,
            ),
        })
    }
}

fn paste(left: &Token, right: &Token, name: &Token) -> Result<Token, Diagnostic> {
    let text = [&*left.text, &*right.text].concat();
    match lexer::first_token(&text, StringMode::SingleLine) {
        Some((kind, len))
            if len == text.len() && !kind.is_blank() && kind != TokenKind::Unclosed =>
        {
            Ok(Token { gap: left.gap, ..Token::synthesised(kind, &text, name.origin) })
        }
        _ => Err(name
            .error(format!("`##` cannot make one token of `{}` and `{}`", left.text, right.text))),
    }
}
