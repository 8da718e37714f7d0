//! Parses the arguments of `#[entry]`, and decides which of its three forms applies.

use proc_macro2::{Ident, TokenStream};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Result, Signature, Token, parenthesized, token};

use super::Errors;
use super::parameter::{self, Parameter};

const USAGE: &str = "expected `#[entry]`, `#[entry(post)]` or `#[entry(tag(buffer = expr, ...))]`";

/// The form of an `#[entry]` attribute: plain, `post` or `tag(...)`.
pub enum EntryForm {
    Regular,
    Post,
    /// `#[entry(tag(...))]`, with its tags, or with `None` if they failed to parse.
    Tagged(Option<Vec<Tag>>),
}

/// One `buffer = value` pair inside `tag(...)`.
pub struct Tag {
    pub buffer: Ident,
    pub value: Expr,
}

impl EntryForm {
    /// Returns the form that the arguments ask for or, after an error, the one that fits the
    /// method.
    pub fn choose(arguments: TokenStream, signature: &Signature, errors: &mut Errors) -> Self {
        if is_constructor(signature) {
            if !arguments.is_empty() {
                errors.add(arguments, "a constructor has no post entry; write `#[entry]`");
            }
            return Self::Regular;
        }
        let post = parameter::all(signature).find(Parameter::is_post);
        match (syn::parse2(arguments), post) {
            (Ok(Self::Post), _) => Self::Post,
            (Ok(form), None) => form,
            (Ok(_), Some(post)) => {
                errors.add(post.0, "only a post entry takes `&mut Post`; write `#[entry(post)]`");
                Self::Post
            }
            (Err(error), post) => {
                errors.0.push(error);
                match post {
                    Some(_) => Self::Post,
                    None if parameter::all(signature).any(|it| it.is_buffer()) => {
                        Self::Tagged(None)
                    }
                    None => Self::Regular,
                }
            }
        }
    }
}

/// Whether the method is `new`, or an overload of it. An entry too can have a name like `new_step`.
pub fn is_constructor(signature: &Signature) -> bool {
    let could_be_entry = signature.receiver().is_some()
        || signature.asyncness.is_some()
        || parameter::all(signature).any(|it| it.is_async_cx() || it.is_post());
    signature.ident == "new" || (signature.ident.to_string().starts_with("new_") && !could_be_entry)
}

impl Parse for EntryForm {
    fn parse(input: ParseStream) -> Result<Self> {
        if input.is_empty() {
            return Ok(Self::Regular);
        }
        let word: Ident = input.parse().map_err(|error| Error::new(error.span(), USAGE))?;
        let form = if word == "post" {
            Self::Post
        } else if word == "tag" && input.peek(token::Paren) {
            let tags;
            parenthesized!(tags in input);
            let tags = tags.parse_terminated(Tag::parse, Token![,])?;
            Self::Tagged(Some(tags.into_iter().collect()))
        } else {
            return Err(Error::new(word.span(), USAGE));
        };
        input.parse::<Option<Token![,]>>()?;
        if input.is_empty() { Ok(form) } else { Err(input.error(USAGE)) }
    }
}

impl Parse for Tag {
    fn parse(input: ParseStream) -> Result<Self> {
        if !(input.peek(Ident::peek_any) && input.peek2(Token![=])) {
            return Err(input.error("expected a buffer's name and its tag, as in `buffer = 7`"));
        }
        let buffer = Ident::parse_any(input)?;
        input.parse::<Token![=]>()?;
        Ok(Self { buffer, value: input.parse()? })
    }
}
