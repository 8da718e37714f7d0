//! Emits the types that `cx.when()` and `cx.signal()` return, with which Rust code awaits or fires
//! a trigger.

use proc_macro2::TokenStream;
use quote::quote;

use super::{literal, refnum, scope};
use crate::emit::generics::{self, SplitGenerics};
use crate::emit::{docs, message, types};
use crate::model::sdag::Scope;
use crate::model::{Chare, Method};
use crate::names;

pub fn emit(chare: &Chare) -> TokenStream {
    let name = &chare.declared.name;
    let (whens, signals) = (names::whens(name), names::signals(name));
    let whens_docs = docs(&chare.declared, &format!("Waits for the triggers of `{name}`."));
    let signals_docs = docs(&chare.declared, &format!("Lets a `{name}` fire its own triggers."));
    let (ty, SplitGenerics { declared, used, bounds }) =
        (generics::ty(chare), SplitGenerics::with_entries_bound(chare));
    let waits = chare.triggers().map(|(number, method)| when(chare, method, number));
    let plain = chare.triggers().filter(|(_, method)| method.is_all_marshalled());
    let fires = plain.map(|(number, method)| signal(chare, method, number));
    quote! {
        #whens_docs
        pub struct #whens<'a, #declared>(&'a ::charmeuse::AsyncCx<#ty>) where #bounds;
        #[allow(clippy::needless_lifetimes)]
        impl<'a, #declared> #whens<'a, #used> where #bounds {
            #(#waits)*
        }
        #signals_docs
        pub struct #signals<'a, #declared>(&'a ::charmeuse::Cx<#ty>) where #bounds;
        impl<#declared> #signals<'_, #used> where #bounds {
            #(#fires)*
        }
    }
}

fn when(chare: &Chare, method: &Method, number: usize) -> TokenStream {
    let (name, chare_type) = (&method.declared.name, generics::ty(chare));
    let docs = docs(&method.declared, &format!("Waits for `{}`.", method.declared.ci_name));
    let ty = types::pack(method.parameters.iter().map(types::owned));
    let fields = scope::field_names(method.parameters.len());
    let pattern = scope::value(chare, Scope::Trigger(number), &fields);
    let values =
        method.parameters.iter().zip(&fields).map(|(it, field)| types::to_owned(it, field));
    let (number, value) = (literal(number), types::pack(values));
    quote! {
        #docs
        pub fn #name(self) -> ::charmeuse::When<'a, #chare_type, #ty> {
            __rt::when(self.0, #number, |scope| match scope {
                #pattern => #value,
                _ => ::core::unreachable!(),
            })
        }
    }
}

fn signal(chare: &Chare, method: &Method, number: usize) -> TokenStream {
    let name = &method.declared.name;
    let summary = format!("Fires `{}` without a message.", method.declared.ci_name);
    let docs = docs(&method.declared, &summary);
    let (parameters, arrays) = (message::parameters(method), message::truncate_arrays(method));
    let scope =
        scope::value(chare, Scope::Trigger(number), method.parameters.iter().map(message::owned));
    let (number, refnum) = (literal(number), refnum(chare, method));
    quote! {
        #docs
        #[inline]
        #[track_caller]
        pub fn #name(self, #parameters) {
            #arrays
            __rt::signal(self.0, #number, #refnum, #scope);
        }
    }
}
