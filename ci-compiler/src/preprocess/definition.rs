//! What a `#define` says.

use std::cell::Cell;
use std::collections::HashMap;
use std::slice;

use super::macros::Builtin;
use super::token::{self, Gap, Token, expected};
use crate::diagnostic::Diagnostic;
use crate::lexer::Kind;

pub struct Macro {
    pub name: Token,
    /// `None` if the name is used without parentheses.
    pub arity: Option<Arity>,
    pub body: Body,
    /// Whether its replacement is being rescanned.
    pub is_active: Cell<bool>,
}

#[derive(Clone, Copy)]
pub struct Arity {
    /// With the variadic one.
    pub parameters: usize,
    pub is_variadic: bool,
}

pub enum Body {
    Builtin(Builtin),
    Parts {
        parts: Vec<Part>,
        /// The whole definition, for comparing it with another.
        spelling: String,
    },
}

pub struct Part {
    pub content: Content,
    pub gap: Gap,
    /// Whether `##` comes before it.
    pub is_pasted: bool,
}

pub enum Content {
    Token(Token),
    Parameter(usize),
    /// `#parameter`
    Stringified(usize),
    /// `__VA_OPT__(...)`
    Optional(Vec<Part>),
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
        let mut reader = Reader::default();
        if let Some(open) = operands.get(1).filter(|it| it.is("(") && it.gap == Gap::None) {
            tokens.next();
            reader.parameters(open, &mut tokens)?;
        }
        let parts = reader.parts(tokens.as_slice())?;
        let spelling = token::spell(operands);
        Ok(Self::new(name.clone(), reader.arity, Body::Parts { parts, spelling }))
    }
}

/// The macro that a directive is about.
pub fn name<'t>(directive: &Token, operands: &'t [Token]) -> Result<&'t Token, Diagnostic> {
    let name = operands.first().filter(|name| name.kind == Kind::Word);
    name.ok_or_else(|| expected("a macro's name", operands.first(), directive))
}

#[derive(Default)]
struct Reader<'t> {
    indices: HashMap<&'t str, usize>,
    arity: Option<Arity>,
}

impl<'t> Reader<'t> {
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
                [name, dots, ..] if name.kind == Kind::Word && dots.is("...") => (&*name.text, 1),
                [name, ..] if name.kind == Kind::Word => (&*name.text, 0),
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

    fn parts(&self, tokens: &[Token]) -> Result<Vec<Part>, Diagnostic> {
        if let Some(paste) = tokens.first().into_iter().chain(tokens.last()).find(|it| it.is("##"))
        {
            return Err(paste.error("`##` needs something on both sides"));
        }
        let (mut parts, mut is_pasted) = (Vec::new(), false);
        let mut tokens = tokens.iter();
        while let Some(token) = tokens.next() {
            if !token.is("##") {
                let content = self.content(token, &mut tokens)?;
                parts.push(Part { content, gap: token.gap, is_pasted });
            }
            is_pasted = token.is("##");
        }
        Ok(parts)
    }

    fn content(&self, token: &Token, rest: &mut slice::Iter<Token>) -> Result<Content, Diagnostic> {
        let index = |token: &Token| self.indices.get(&*token.text).copied();
        let is_attribute = || rest.as_slice().first().is_some_and(|it| it.is("[") || it.is("!"));
        match (&*token.text, self.arity) {
            ("#", Some(_)) if !is_attribute() => {
                let next = rest.next();
                let index =
                    next.and_then(index).ok_or_else(|| expected("a parameter", next, token));
                index.map(Content::Stringified)
            }
            ("__VA_OPT__", Some(Arity { is_variadic: true, .. })) => {
                self.parts(optional(token, rest)?).map(Content::Optional)
            }
            _ => Ok(index(token).map_or_else(|| Content::Token(token.clone()), Content::Parameter)),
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
