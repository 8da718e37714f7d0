//! The type that `proxy.callbacks()` returns.

use proc_macro2::TokenStream;
use quote::quote;

use super::{docs, types};
use crate::model::Chare;
use crate::names;

pub fn emit(chare: &Chare) -> TokenStream {
    let chare_name = &chare.declared.name;
    let methods = chare.entries.iter().filter(|entry| entry.can_be_callback()).map(|entry| {
        let declared = &entry.declared;
        let docs = docs(declared, &format!("A callback that invokes `{}`.", declared.ci_name));
        let (name, params) = (&declared.name, types::params(entry));
        let marker = names::marker(chare_name, name);
        quote! {
            #docs
            pub fn #name(self) -> ::charmeuse::Callback<#params> {
                __rt::callback::<#marker>(self.0)
            }
        }
    });
    let docs = docs(&chare.declared, &format!("Makes callbacks to `{chare_name}`."));
    let callbacks = names::callbacks(chare_name);
    quote! {
        #docs
        #[derive(::core::clone::Clone, ::core::marker::Copy, ::core::fmt::Debug)]
        pub struct #callbacks(__rt::Target);
        impl #callbacks {
            #(#methods)*
        }
    }
}
