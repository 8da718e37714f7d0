//! Parses `#define` directives into macro definitions.

use std::cell::Cell;
use std::collections::HashMap;
use std::slice;

use super::token::{self, Gap, Token, expected};
use crate::diagnostic::Diagnostic;
use crate::lexer::TokenKind;

/// The definition of a preprocessor macro.
pub struct Macro {
    pub name: Token,
    /// The parameters of a function-like macro, or `None` for an object-like one.
    pub arity: Option<Arity>,
    pub body: Body,
    /// Whether the macro's replacement is being rescanned, during which it is not expanded again.
    pub is_active: Cell<bool>,
}

/// How many arguments a function-like macro takes.
#[derive(Clone, Copy)]
pub struct Arity {
    /// The number of parameters, including a variadic one.
    pub parameters: usize,
    pub is_variadic: bool,
}

/// What a macro expands to.
pub enum Body {
    Builtin(Builtin),
    Parts {
        parts: Vec<BodyPart>,
        /// The whole definition, for comparing it with another.
        spelling: String,
    },
}

/// The value of a predefined macro: `1`, the current file or the current line.
#[derive(Clone, Copy, PartialEq)]
pub enum Builtin {
    One,
    File,
    Line,
}

/// One element of a macro's replacement list, with the spacing before it.
pub struct BodyPart {
    pub content: PartContent,
    pub gap: Gap,
    /// Whether `##` joins this element to the previous one.
    pub is_pasted: bool,
}

/// A token of a replacement list, or a construct that is replaced by arguments.
pub enum PartContent {
    Token(Token),
    Parameter(usize),
    /// `#parameter`
    Stringified(usize),
    /// `__VA_OPT__(...)`
    Optional(Vec<BodyPart>),
}

impl Macro {
    pub fn new(name: Token, arity: Option<Arity>, body: Body) -> Self {
        Self { name, arity, body, is_active: Cell::new(false) }
    }

    pub fn parse(directive: &Token, operands: &[Token]) -> Result<Self, Diagnostic> {
        let name = name(directive, operands)?;
        if name.is("defined") {
            return Err(name.error("`defined` cannot be the name of a macro"));
        }
        let mut tokens = operands[1..].iter();
        let mut parser = DefinitionParser::default();
        if let Some(open) = operands.get(1).filter(|it| it.is("(") && it.gap == Gap::None) {
            tokens.next();
            parser.parameters(open, &mut tokens)?;
        }
        let parts = parser.parts(tokens.as_slice())?;
        let spelling = token::spell(operands);
        Ok(Self::new(name.clone(), parser.arity, Body::Parts { parts, spelling }))
    }
}

/// Returns the macro name that `operands` must begin with.
pub fn name<'t>(directive: &Token, operands: &'t [Token]) -> Result<&'t Token, Diagnostic> {
    let name = operands.first().filter(|name| name.kind == TokenKind::Word);
    name.ok_or_else(|| expected("a macro's name", operands.first(), directive))
}

/// A parser for the parameter list and the replacement list of one `#define`.
#[derive(Default)]
struct DefinitionParser<'t> {
    indices: HashMap<&'t str, usize>,
    arity: Option<Arity>,
}

impl<'t> DefinitionParser<'t> {
    fn parameters(
        &mut self,
        open: &'t Token,
        tokens: &mut slice::Iter<'t, Token>,
    ) -> Result<(), Diagnostic> {
        let mut is_variadic = false;
        let mut separator = open;
        if let Some(close) = tokens.as_slice().first().filter(|next| next.is(")")) {
            separator = close;
            tokens.next();
        }
        while !separator.is(")") {
            let (name, dots) = match tokens.as_slice() {
                [dots, ..] if dots.is("...") => ("__VA_ARGS__", 0),
                [name, dots, ..] if name.kind == TokenKind::Word && dots.is("...") => {
                    (&*name.text, 1)
                }
                [name, ..] if name.kind == TokenKind::Word => (&*name.text, 0),
                rest => return Err(expected("a parameter", rest.first(), separator)),
            };
            let last = tokens.nth(dots).expect("it was just matched");
            if self.indices.insert(name, self.indices.len()).is_some() {
                return Err(last.error(format!("there are two parameters called `{name}`")));
            }
            is_variadic = last.is("...");
            separator = match tokens.next() {
                Some(next) if next.is(")") || next.is(",") && !is_variadic => next,
                next if is_variadic => return Err(expected("`)`", next, last)),
                next => return Err(expected("`,` or `)`", next, last)),
            };
        }
        self.arity = Some(Arity { parameters: self.indices.len(), is_variadic });
        Ok(())
    }

    fn parts(&self, tokens: &[Token]) -> Result<Vec<BodyPart>, Diagnostic> {
        if let Some(paste) = tokens.first().into_iter().chain(tokens.last()).find(|it| it.is("##"))
        {
            return Err(paste.error("`##` needs something on both sides"));
        }
        let (mut parts, mut is_pasted) = (Vec::new(), false);
        let mut tokens = tokens.iter();
        while let Some(token) = tokens.next() {
            if !token.is("##") {
                let content = self.content(token, &mut tokens)?;
                parts.push(BodyPart { content, gap: token.gap, is_pasted });
            }
            is_pasted = token.is("##");
        }
        Ok(parts)
    }

    fn content(
        &self,
        token: &Token,
        rest: &mut slice::Iter<Token>,
    ) -> Result<PartContent, Diagnostic> {
        let index = |token: &Token| self.indices.get(&*token.text).copied();
        let is_attribute = || rest.as_slice().first().is_some_and(|it| it.is("[") || it.is("!"));
        match (&*token.text, self.arity) {
            ("#", Some(_)) if !is_attribute() => {
                let next = rest.next();
                let index =
                    next.and_then(index).ok_or_else(|| expected("a parameter", next, token));
                index.map(PartContent::Stringified)
            }
            ("__VA_OPT__", Some(Arity { is_variadic: true, .. })) => {
                self.parts(optional(token, rest)?).map(PartContent::Optional)
            }
            _ => Ok(index(token)
                .map_or_else(|| PartContent::Token(token.clone()), PartContent::Parameter)),
        }
    }
}

/// Takes the parentheses after `__VA_OPT__`, and returns what is inside them.
fn optional<'t>(
    keyword: &Token,
    rest: &mut slice::Iter<'t, Token>,
) -> Result<&'t [Token], Diagnostic> {
    let next = rest.next();
    let open = next.filter(|it| it.is("(")).ok_or_else(|| expected("`(`", next, keyword))?;
    let (inside, mut depth) = (rest.as_slice(), 0);
    for (len, token) in rest.enumerate() {
        match &*token.text {
            ")" if depth == 0 => return Ok(&inside[..len]),
            ")" => depth -= 1,
            "(" => depth += 1,
            "__VA_OPT__" => return Err(token.error("`__VA_OPT__` cannot be nested")),
            _ => {}
        }
    }
    Err(open.error("this `(` is never closed"))
}
