//! [`UserTokens`]: the way from the user's tokens into the AST, and back.

use std::collections::HashMap;

use proc_macro2::{Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, GenericArgument, PathArguments, Type};

use crate::diagnostic::Diagnostic;
use crate::model::{self, Bound, Primitive, TypeUse};
use crate::source::{self, SourceMap};
use crate::syntax::ast;

/// The spans and types that the AST of one chare stands for.
pub(super) struct UserTokens {
    chare: Ident,
    sources: SourceMap,
    spans: HashMap<source::Span, Span>,
    /// The user's types by their placeholders.
    types: HashMap<String, TokenStream>,
}

impl UserTokens {
    pub(super) fn new(chare: Ident) -> Self {
        Self { chare, sources: SourceMap::default(), spans: HashMap::new(), types: HashMap::new() }
    }

    pub(super) fn sources(&self) -> &SourceMap {
        &self.sources
    }

    /// A span of its own, which the source map locates at the same file and line.
    pub(super) fn span(&mut self, span: Span) -> source::Span {
        let lines = "\n".repeat(span.start().line.saturating_sub(1));
        let end =
            self.sources.add(span.file().as_ref(), lines.as_bytes()).span(lines.len()..lines.len());
        self.spans.insert(end, span);
        end
    }

    pub(super) fn name(&mut self, name: &Ident) -> ast::Name {
        ast::Name { text: name.unraw().to_string(), span: self.span(name.span()) }
    }

    /// The type that a `.ci` file calls `name`.
    pub(super) fn built_in(&mut self, name: &str, span: Span) -> ast::Type {
        let path =
            ast::Path { span: self.span(span), is_global: false, segments: vec![name.into()] };
        ast::Type::named(path, Vec::new())
    }

    /// The type itself if the checker treats it specially, and otherwise a placeholder.
    pub(super) fn ty(&mut self, ty: &Type) -> ast::Type {
        match last_segment(ty).map(|(name, argument)| (name.to_string(), argument)) {
            Some((name, None)) if Primitive::named(&name).is_some() || name == "AnyValue" => {
                self.built_in(&name, ty.span())
            }
            _ => {
                let placeholder = format!("__Type{}", self.types.len());
                let is_self = |name: &Ident| {
                    (name == "Self").then(|| {
                        Ident::new(&self.chare.to_string(), name.span()).into_token_stream()
                    })
                };
                self.types.insert(placeholder.clone(), replace(ty.to_token_stream(), &is_self));
                self.built_in(&placeholder, ty.span())
            }
        }
    }

    pub(super) fn error(&self, diagnostic: &Diagnostic) -> Error {
        let (span, message) = diagnostic.summary();
        Error::new(self.spans.get(&span).copied().unwrap_or_else(Span::call_site), message)
    }

    /// Puts the user's types in place of their placeholders, and spells out the path of the runtime.
    pub(super) fn restore(&self, code: TokenStream) -> TokenStream {
        replace(code, &|name| match name.to_string().as_str() {
            "__rt" => Some(quote!(::charmeuse::__private)),
            name => self.types.get(name).cloned(),
        })
    }

    /// Items that fail to compile, at the user's own tokens, if a type lacks the trait that its use needs.
    pub(super) fn bound_checks(&self, namespace: &model::Namespace) -> TokenStream {
        let uses = namespace.chares.iter().flat_map(|chare| chare.uses().map(|(_, it)| it));
        let check = |TypeUse { ty, bound, .. }| {
            // An index may also be one of the built-in types, which the `Chare` impl knows of.
            let bound = bound.filter(|&bound| bound != Bound::UserIndex)?;
            let ty = self.types.get(&ty.to_token_stream().to_string())?;
            let check = quote_spanned!(ty.span()=> struct __Checked(__Check<#ty>););
            Some(quote!(const _: () = { struct __Check<T: #bound>(T); #check };))
        };
        uses.filter_map(check).collect()
    }
}

fn replace(code: TokenStream, replacement: &impl Fn(&Ident) -> Option<TokenStream>) -> TokenStream {
    let convert = |token| match token {
        TokenTree::Ident(name) => replacement(&name).unwrap_or_else(|| name.into_token_stream()),
        TokenTree::Group(group) => {
            let mut new = Group::new(group.delimiter(), replace(group.stream(), replacement));
            new.set_span(group.span());
            new.into_token_stream()
        }
        other => other.into(),
    };
    code.into_iter().map(convert).collect()
}

/// Looks through parentheses, and through the invisible ones that `macro_rules!` adds.
pub fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        Type::Paren(paren) => ungrouped(&paren.elem),
        _ => ty,
    }
}

/// The last name in a type that is a path, with its first type argument if it has one.
pub(super) fn last_segment(ty: &Type) -> Option<(&Ident, Option<&Type>)> {
    let Type::Path(path) = ungrouped(ty) else { return None };
    let last = path.path.segments.last()?;
    let PathArguments::AngleBracketed(list) = &last.arguments else {
        return Some((&last.ident, None));
    };
    let mut types = list
        .args
        .iter()
        .filter_map(|it| if let GenericArgument::Type(ty) = it { Some(ty) } else { None });
    Some((&last.ident, types.next()))
}

/// Whether a type is, going by its name, a callback or a proxy that is `Copy`. A section's proxy is not.
pub(super) fn is_proxy_or_callback(ty: &Type) -> bool {
    last_segment(ty).is_some_and(|(name, argument)| {
        let is_one = |ty| last_segment(ty).is_some_and(|(name, _)| name == "One");
        name == "Callback" || (name.to_string().ends_with("Proxy") && argument.is_none_or(is_one))
    })
}
