//! Expands `#[chare]`: it takes the `impl` block apart, has `charmeuse-ci` generate what a `.ci` file would, and
//! expands each `#[entry]` as usual.
//!
//! Bodies are passed on unopened, and the block is emitted even after a mistake, for the reasons that `entry` gives.

use charmeuse_ci::rust_syntax::{ChareDeclaration, ChareItems, EntryDeclaration};
use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream, Parser};
use syn::{
    Attribute, Error, Expr, ExprLit, FnArg, ImplItem, Lit, LitInt, Meta, Result, Signature, Token,
    Visibility, braced,
};

use crate::{entry, lints};

const USAGE: &str = "`#[chare]` belongs on a block such as `impl Tile { ... }`, with no trait and no generics; \
    a template is declared in a `.ci` file";

pub fn expand(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let Block { attributes, name, items } = match syn::parse2(item.clone()) {
        Ok(block) => block,
        Err(error) => return [error.into_compile_error(), item].into_iter().collect(),
    };
    let mut collected = Collected::default();
    for item in items {
        match item {
            Item::Method(method) => {
                collected.add(*method).unwrap_or_else(|error| collected.errors.push(error))
            }
            Item::Other(tokens) => collected.methods.extend(tokens),
        }
    }
    collected.check_post_entries();
    let Collected { methods, entries, mut errors, .. } = collected;
    let generated = syn::parse2(arguments)
        .and_then(|arguments| ChareDeclaration { arguments, name: name.clone(), entries }.expand());
    let generated = generated.map_err(|error| errors.push(error)).ok().map(
        |ChareItems { named, anonymous }| {
            let lints = lints::allowed_in_generated_code();
            quote!(#lints const _: () = { #anonymous }; #named)
        },
    );
    let errors = errors.iter().map(Error::to_compile_error);
    quote!(#(#errors)* #generated #(#attributes)* impl #name { #methods })
}

/// An `impl` block.
struct Block {
    attributes: Vec<Attribute>,
    name: Ident,
    items: Vec<Item>,
}

/// One item of a [`Block`].
enum Item {
    Method(Box<Method>),
    Other(TokenStream),
}

/// A function in a [`Block`].
struct Method {
    attributes: Vec<Attribute>,
    visibility: Visibility,
    signature: Signature,
    /// The body, or a semicolon.
    end: TokenTree,
}

impl Parse for Block {
    fn parse(input: ParseStream) -> Result<Self> {
        let (attributes, inside) = (Attribute::parse_outer(input)?, input.fork());
        let name = input.parse::<Token![impl]>().and_then(|_| input.parse());
        let name = name
            .ok()
            .filter(|_| input.peek(syn::token::Brace))
            .ok_or_else(|| inside.error(USAGE))?;
        let (inside, mut items);
        braced!(inside in input);
        items = Vec::new();
        while !inside.is_empty() {
            let is_method = inside.fork().parse::<Method>().is_ok();
            items.push(match is_method {
                true => Item::Method(inside.parse()?),
                false => Item::Other(inside.parse::<ImplItem>()?.into_token_stream()),
            });
        }
        Ok(Self { attributes, name, items })
    }
}

impl Parse for Method {
    fn parse(input: ParseStream) -> Result<Self> {
        let attributes = Attribute::parse_outer(input)?;
        Ok(Self {
            attributes,
            visibility: input.parse()?,
            signature: input.parse()?,
            end: input.parse()?,
        })
    }
}

impl ToTokens for Method {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { attributes, visibility, signature, end } = self;
        tokens.extend(quote!(#(#attributes)* #visibility #signature #end));
    }
}

/// What has been made of a block's items so far.
#[derive(Default)]
struct Collected {
    methods: TokenStream,
    entries: Vec<EntryDeclaration>,
    /// The entries that have a post entry, written out or by `tag`.
    posted: Vec<Ident>,
    errors: Vec<Error>,
}

impl Collected {
    fn add(&mut self, mut method: Method) -> Result<()> {
        let is_entry =
            |it: &Attribute| it.path().segments.last().is_some_and(|it| it.ident == "entry");
        let Some(position) = method.attributes.iter().position(is_entry) else {
            method.to_tokens(&mut self.methods);
            return Ok(());
        };
        let EntryArguments { attributes, form } = match &method.attributes.remove(position).meta {
            Meta::Path(_) => EntryArguments::default(),
            list => list.require_list()?.parse_args()?,
        };
        if let Some(condition) = method.attributes.iter().find(|it| it.path().is_ident("cfg")) {
            return Err(Error::new_spanned(
                condition,
                "an entry cannot be conditional, since its proxy method is not",
            ));
        }
        let (signature, docs) =
            (method.signature.clone(), method.attributes.iter().filter_map(doc_line).collect());
        let is_constructor =
            entry::is_constructor(&signature) && attributes.iter().all(|it| it.0 != "trigger");
        let entry = EntryDeclaration { docs, attributes, is_constructor, signature };
        self.posted.extend(form.as_ref().map(|_| entry.signature.ident.clone()));

        let has_body = matches!(method.end, TokenTree::Group(_));
        if entry.has("trigger") == has_body {
            let message = match has_body {
                true => {
                    "a trigger has only its parameters, as in `fn halo(step: usize, row: Vec<f64>);`"
                }
                false => {
                    "an entry without a body is an `#[entry(trigger)]`, which `cx.when()` awaits"
                }
            };
            return Err(Error::new(entry.signature.ident.span(), message));
        }
        if !method.signature.generics.params.is_empty() {
            let message = "an entry cannot be generic here; a template is declared in a `.ci` file";
            return Err(Error::new_spanned(&method.signature.generics, message));
        }
        if entry.has("threaded") && method.signature.asyncness.is_none() {
            return Err(Error::new(
                entry.signature.ident.span(),
                "a threaded entry is an `async fn`",
            ));
        }
        for input in &mut method.signature.inputs {
            let FnArg::Typed(parameter) = input else { continue };
            parameter
                .attrs
                .retain(|it| !it.path().is_ident("nocopy") && !it.path().is_ident("section"));
        }
        self.methods.extend(match &form {
            _ if has_body => entry::expand(form.to_token_stream(), method.into_token_stream()),
            Some(tag) => entry::trigger_post_entry(tag.to_token_stream(), method.signature),
            None => TokenStream::new(),
        });
        if form.is_none_or(|form| !form.path().is_ident("post")) {
            self.entries.push(entry);
        }
        Ok(())
    }

    fn check_post_entries(&mut self) {
        let posting = self.entries.iter().filter(|it| {
            entry::has_buffer(&it.signature) && !it.is_constructor && !it.has("local")
        });
        let posting = Vec::from_iter(posting.map(|it| &it.signature.ident));
        for name in posting.iter().filter(|name| !self.posted.contains(name)) {
            let message = format!(
                "`{name}` takes a posted buffer, so it needs `#[entry(tag(...))]` or an `#[entry(post)] fn {name}`"
            );
            self.errors.push(Error::new(name.span(), message));
        }
        for name in self.posted.iter().filter(|name| !posting.contains(name)) {
            self.errors.push(Error::new(
                name.span(),
                format!("no entry `{name}` takes a `Buffer<T>`, so there is nothing to post"),
            ));
        }
    }
}

fn doc_line(attribute: &Attribute) -> Option<String> {
    match &attribute.meta.require_name_value().ok().filter(|it| it.path.is_ident("doc"))?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value()),
        _ => None,
    }
}

/// The arguments of an `#[entry]` in a `#[chare]` block.
#[derive(Default)]
struct EntryArguments {
    /// What a `.ci` file would have in square brackets.
    attributes: Vec<(Ident, Vec<(Ident, u32)>)>,
    /// `post` or `tag(...)`.
    form: Option<Meta>,
}

impl Parse for EntryArguments {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut all = Self::default();
        for argument in input.parse_terminated(Meta::parse, Token![,])? {
            let name = argument.path().require_ident()?.clone();
            match &argument {
                _ if (name == "post" || name == "tag") && all.form.is_none() => {
                    all.form = Some(argument)
                }
                Meta::Path(_) => all.attributes.push((name, Vec::new())),
                _ if name == "aggregate" => {
                    let size = LitInt::parse.parse2(argument.require_list()?.tokens.clone())?;
                    all.attributes.push((
                        name,
                        vec![(Ident::new("maxItems", size.span()), size.base10_parse()?)],
                    ));
                }
                _ => return Err(Error::new_spanned(argument, format!("`{name}` takes no value"))),
            }
        }
        Ok(all)
    }
}
