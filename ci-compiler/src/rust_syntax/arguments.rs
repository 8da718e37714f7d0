//! The arguments of `#[chare(...)]`.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Error, Result, Token, Type, parenthesized, token};

use crate::syntax::ast::ChareKind;

const USAGE: &str = "expected `main`, `array`, `array(Index)`, `group`, `nodegroup`, `map`, `pub`, `uses(...)` or \
    `readonly(NAME: Type)`";

/// What the attribute says of a chare.
pub struct ChareArguments {
    pub(super) kind: ChareKind,
    /// An array's index, unless that is `usize`.
    pub(super) index: Option<Type>,
    pub(super) is_map: bool,
    pub(super) is_public: bool,
    pub(super) uses: Uses,
    pub(super) readonlies: Vec<(Ident, Type)>,
}

impl Parse for ChareArguments {
    fn parse(input: ParseStream) -> Result<Self> {
        let (kind, (index, is_map, is_public, uses, readonlies)) =
            (ChareKind::Singleton, Default::default());
        let mut all = Self { kind, index, is_map, is_public, uses, readonlies };
        while !input.is_empty() {
            all.parse_one(input)?;
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(all)
    }
}

impl ChareArguments {
    fn parse_one(&mut self, input: ParseStream) -> Result<()> {
        let word = Ident::parse_any(input).map_err(|error| Error::new(error.span(), USAGE))?;
        let inside;
        let kind = match word.to_string().as_str() {
            "main" => ChareKind::Main,
            "array" if input.peek(token::Paren) => {
                parenthesized!(inside in input);
                self.index = Some(inside.parse()?);
                ChareKind::Array
            }
            "array" => ChareKind::Array,
            "group" | "map" => ChareKind::Group,
            "nodegroup" => ChareKind::NodeGroup,
            "pub" => {
                self.is_public = true;
                return Ok(());
            }
            "uses" => return self.uses.parse_list(input),
            "readonly" => {
                parenthesized!(inside in input);
                let one = |input: ParseStream| {
                    Ok((input.parse()?, input.parse::<Token![:]>().and_then(|_| input.parse())?))
                };
                self.readonlies.extend(inside.parse_terminated(one, Token![,])?);
                return Ok(());
            }
            _ => return Err(Error::new(word.span(), USAGE)),
        };
        self.is_map = word == "map";
        match std::mem::replace(&mut self.kind, kind) {
            ChareKind::Singleton => Ok(()),
            _ => Err(Error::new(word.span(), "a chare is of one kind")),
        }
    }
}

/// The chares that another one, or a `.ci` module, brings into a job. As tokens, it is the function `__uses` that
/// generated code calls.
#[derive(Default)]
pub struct Uses(pub Vec<Type>);

impl Uses {
    /// Adds the types in the parentheses that follow `uses`.
    ///
    /// # Errors
    ///
    /// If there is no such list.
    pub fn parse_list(&mut self, input: ParseStream) -> Result<()> {
        let inside;
        parenthesized!(inside in input);
        self.0.extend(inside.parse_terminated(Type::parse, Token![,])?);
        Ok(())
    }
}

impl ToTokens for Uses {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let functions = self
            .0
            .iter()
            .map(|ty| quote_spanned!(ty.span()=> <#ty as ::charmeuse::Program>::register));
        tokens.extend(quote! {
            fn __uses(_registry: &mut ::charmeuse::__private::Registry) {
                #(#functions(_registry);)*
            }
        });
    }
}
