//! The trait that the user's type implements.

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::{docs, format, types};
use crate::model::{Chare, Entry, Method, Parameter, Returns, Role, Shape, Transfer};
use crate::names;

/// A method of the trait, with the comments that its source lines will end in.
struct Signature {
    tokens: TokenStream,
    citation: String,
    hint: Option<String>,
}

pub fn emit(chare: &Chare) -> String {
    let mut signatures = vec![constructor(&chare.constructor)];
    for entry in &chare.entries {
        let method = &entry.method;
        let receiver = if entry.is_shared() { quote!(&self) } else { quote!(&mut self) };
        signatures.extend(method.has_post_entry().then(|| post_entry(entry, &receiver)));
        signatures.extend(match entry.role {
            Role::Method | Role::WhenIdle => {
                Some(regular_entry(method, entry.returns(), &receiver))
            }
            Role::Threaded => Some(threaded_entry(method, entry.returns())),
            Role::Trigger(_) | Role::Sdag(_) => None,
        });
    }
    for entry in &chare.local_entries {
        signatures.push(regular_entry(&entry.method, &entry.returns, &quote!(&mut self)));
    }

    let declared = &chare.declared;
    let docs = docs(declared, &format!("The methods that `{}` implements.", declared.name));
    let name = names::entries_trait(&declared.name);
    let methods = signatures.iter().map(|signature| &signature.tokens);
    let code = format(quote! {
        #docs
        pub trait #name: ::charmeuse::Chare {
            #(#methods)*
        }
    });
    cite(&code, &signatures)
}

/// The full path of a method, which keeps an inherent one of the same name from being called.
pub fn path(chare: &Chare, method: &Ident) -> TokenStream {
    let name = &chare.declared.name;
    let entries = names::entries_trait(name);
    quote!(<super::#name as #entries>::#method)
}

fn constructor(method: &Method) -> Signature {
    let docs = docs(&method.declared, "The constructor.");
    let cx = method.local("cx");
    let parameters = method.parameters.iter().map(parameter);
    let tokens = quote! {
        #docs
        fn new(#cx: &::charmeuse::Cx<Self>, #(#parameters),*)
            -> impl ::charmeuse::Constructed<Self>;
    };
    Signature { tokens, citation: method.declared.origin.short(), hint: None }
}

fn regular_entry(entry: &Method, returns: &Returns, receiver: &TokenStream) -> Signature {
    let declared = &entry.declared;
    let docs = docs(declared, &format!("The entry `{}`.", declared.ci_name));
    let (name, cx) = (&declared.name, entry.local("cx"));
    let parameters = entry.parameters.iter().map(parameter);
    let outcome = types::outcome(returns);
    let tokens = quote! {
        #docs
        fn #name(#receiver, #cx: &::charmeuse::Cx<Self>, #(#parameters),*) -> impl #outcome;
    };
    Signature { tokens, citation: declared.origin.short(), hint: None }
}

fn threaded_entry(entry: &Method, returns: &Returns) -> Signature {
    let declared = &entry.declared;
    let docs = docs(declared, &format!("The threaded entry `{}`.", declared.ci_name));
    let (name, cx) = (&declared.name, entry.local("cx"));
    let parameters = entry.parameters.iter().map(parameter);
    let outcome = types::outcome(returns);
    let tokens = quote! {
        #docs
        fn #name(#cx: &::charmeuse::AsyncCx<Self>, #(#parameters),*)
            -> impl ::core::future::Future<Output = impl #outcome>;
    };
    let hint = format!("write `#[entry] async fn {name}`");
    Signature { tokens, citation: declared.origin.short(), hint: Some(hint) }
}

fn post_entry(Entry { method: entry, role, .. }: &Entry, receiver: &TokenStream) -> Signature {
    let declared = &entry.declared;
    let docs = docs(declared, &format!("Says where the buffers of `{}` go.", declared.ci_name));
    let (name, cx, post) =
        (names::post_entry(&declared.name), entry.local("cx"), entry.local("post"));
    let parameters =
        entry.parameters.iter().filter(|it| it.transfer != Transfer::Posted).map(lent_parameter);
    let tokens = quote! {
        #docs
        fn #name(
            #receiver,
            #cx: &::charmeuse::Cx<Self>,
            #post: &mut ::charmeuse::Post,
            #(#parameters),*
        ) -> impl ::charmeuse::Outcome;
    };
    let mut hint = format!("write `#[entry(post)] fn {}`", declared.name);
    // `tag` goes on the regular entry, which these lack.
    if !matches!(role, Role::Trigger(_) | Role::Sdag(_)) {
        let tags: Vec<_> =
            entry.sent_as(Transfer::Posted).map(|it| format!("{} = ...", it.name)).collect();
        hint += &format!(" or `#[entry(tag({}))]`", tags.join(", "));
    }
    Signature { tokens, citation: declared.origin.short(), hint: Some(hint) }
}

fn parameter(Parameter { name, ty, shape, transfer, .. }: &Parameter) -> TokenStream {
    match (shape, transfer) {
        (Shape::Value, _) => quote!(#name: #ty),
        (Shape::Array(_), Transfer::Posted) => quote!(#name: ::charmeuse::Buffer<#ty>),
        (Shape::Array(_), _) => quote!(#name: &[#ty]),
    }
}

/// `#[entry]` clones the value for a post entry that declares it without the `&`.
fn lent_parameter(lent @ Parameter { name, ty, shape, .. }: &Parameter) -> TokenStream {
    if let Shape::Value = shape { quote!(#name: &#ty) } else { parameter(lent) }
}

/// Ends each line of each signature with its place in the `.ci` file.
///
/// When a method is missing or mistyped, rustc quotes these lines but not their documentation.
/// Tokens cannot carry comments, so this works on the formatted text.
fn cite(code: &str, signatures: &[Signature]) -> String {
    let mut signatures = signatures.iter();
    let mut current = None;
    let mut cited = String::new();
    for line in code.lines() {
        let begins = line.trim_start().starts_with("fn ");
        if begins {
            current = signatures.next();
        }
        cited += &match current {
            Some(Signature { citation, hint: Some(hint), .. }) if begins => {
                format!("{line} // {citation}: {hint}\n")
            }
            Some(Signature { citation, .. }) => format!("{line} // {citation}\n"),
            None => format!("{line}\n"),
        };
        if line.ends_with(';') {
            current = None;
        }
    }
    cited
}
