//! Emits the traits that the user's type implements: `…Entries`, and one more for each entry
//! template.

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::generics;
use super::printer::Printer;
use super::signature::{Output, Signature};
use super::trait_methods;
use super::{assumptions, docs};
use crate::model::{Chare, Method, Syntax};
use crate::names;

pub fn emit(chare: &Chare, printer: &Printer) -> Vec<String> {
    let (declared, parameters) = (&chare.declared, &chare.generics.parameters);
    let summary = format!("The methods that `{}` implements.", declared.name);
    // For a template, a `Chare` supertrait would hide the associated types from generic code.
    let supertraits = match chare.generics.is_empty() {
        true => quote!(::charmeuse::Chare),
        false => quote!(::core::marker::Sized + 'static),
    };
    let (own_docs, name) = (docs(declared, &summary), names::entries_trait(&declared.name));
    let assumed = assumptions::supertraits(chare);
    let head = quote!(#own_docs pub trait #name<#(#parameters),*>: #supertraits #assumed);
    let mut traits = vec![print(&head, &trait_methods::of_chare(chare), printer)];

    for (method, signatures) in trait_methods::of_templates(chare) {
        let summary =
            format!("The entry template `{}` of `{}`.", method.declared.ci_name, declared.name);
        let docs = docs(&method.declared, &summary);
        let name = names::entry_trait(&declared.name, &method.declared.name);
        let parameters = generics::all_parameters(chare, method);
        let head = quote!(#docs pub trait #name<#(#parameters),*>: ::core::marker::Sized + 'static);
        traits.push(print(&head, &signatures, printer));
    }
    traits
}

/// Emits the path of a user's method. A trait method's is fully qualified, so that an inherent method of
/// the same name is not called instead.
pub fn path(chare: &Chare, method: &Method, name: &Ident) -> TokenStream {
    let (ty, entries) = (generics::ty(chare), generics::trait_of(chare, method));
    match chare.syntax {
        Syntax::Ci => quote!(<#ty as #entries>::#name),
        Syntax::Rust { .. } => quote!(#ty::#name),
    }
}

/// Formats a trait, with each method's `.ci` line in a trailing comment. rustc quotes that line
/// when a method is missing or mistyped, but does not quote doc comments.
fn print(head: &TokenStream, signatures: &[Signature], printer: &Printer) -> String {
    let methods = signatures.iter().map(|Signature { docs, name, parameters, output, .. }| {
        let output = match output {
            Output::Chare => quote!(impl ::charmeuse::Constructed<Self>),
            Output::Sync(returns) => super::types::outcome(returns),
            Output::Async(returns) => {
                let outcome = super::types::outcome(returns);
                quote!(impl ::core::future::Future<Output = #outcome>)
            }
        };
        quote!(#docs fn #name(#parameters) -> #output;)
    });
    let comments = signatures.iter().map(|Signature { origin, hint, .. }| match hint {
        Some(hint) => format!("{}: {hint}", origin.short()),
        None => origin.short(),
    });
    printer.commented(quote!(#head { #(#methods)* }), |line| line.starts_with("fn "), comments)
}
