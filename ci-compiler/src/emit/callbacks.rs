//! The type that `proxy.callbacks()` returns, and how a callback's value becomes parameters.

use proc_macro2::TokenStream;
use quote::quote;

use super::{docs, types};
use crate::model::{CallbackValue, Chare, Entry, Transfer};
use crate::names;

pub fn emit(chare: &Chare) -> TokenStream {
    let chare_name = &chare.declared.name;
    let methods = chare.entries.iter().filter_map(|entry| {
        let value = value_type(entry, &entry.callback()?);
        let declared = &entry.method.declared;
        let docs = docs(declared, &format!("A callback that invokes `{}`.", declared.ci_name));
        let name = &declared.name;
        let marker = names::marker(chare_name, name);
        Some(quote! {
            #docs
            pub fn #name(self) -> ::charmeuse::Callback<#value> {
                __rt::callback::<#marker>(self.0)
            }
        })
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

/// `None` if the entry cannot be a callback.
pub fn entry(chare: &Chare, entry: &Entry) -> Option<TokenStream> {
    let (callback, method) = (entry.callback()?, &entry.method);
    let marker = names::marker(&chare.declared.name, &method.declared.name);
    let value = value_type(entry, &callback);
    let params = match callback {
        CallbackValue::Parameters => quote!(value),
        CallbackValue::Counted { array } => {
            let fields = method.sent_as(Transfer::Marshalled).map(|parameter| {
                if parameter.name == array.name { quote!(value) } else { quote!(count) }
            });
            quote! {
                let count = __rt::count(value.len());
                (#(#fields),*)
            }
        }
    };
    Some(quote! {
        impl __rt::CallbackEntry for #marker {
            type Value = #value;
            fn params(value: Self::Value) -> Self::Params {
                #params
            }
        }
    })
}

fn value_type(entry: &Entry, callback: &CallbackValue) -> TokenStream {
    match callback {
        CallbackValue::Parameters => types::params(&entry.method),
        CallbackValue::Counted { array } => types::owned(array),
    }
}
