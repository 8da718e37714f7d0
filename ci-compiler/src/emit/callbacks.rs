//! Emits the type that `proxy.callbacks()` returns, and the code that turns a callback's value into
//! an entry's parameters.

use proc_macro2::TokenStream;
use quote::quote;

use super::generics::{self, SplitGenerics};
use super::{docs, marker, types};
use crate::model::{CallbackValue, Chare, Entry, Parameter, Shape, Transfer, Type};
use crate::names;

pub fn emit(chare: &Chare) -> TokenStream {
    let name = &chare.declared.name;
    let methods = chare.entries.iter().filter_map(|entry| method(chare, entry));
    let docs = docs(&chare.declared, &format!("Makes callbacks to `{name}`."));
    let (callbacks, SplitGenerics { declared, used, bounds }) =
        (names::callbacks(name), SplitGenerics::with_entries_bound(chare));
    let phantom =
        (!chare.generics.is_empty()).then(|| generics::phantom(&chare.generics.parameters));
    quote! {
        #docs
        #[derive(::core::clone::Clone, ::core::marker::Copy, ::core::fmt::Debug)]
        pub struct #callbacks<#declared>(__rt::Target, #phantom);
        impl<#declared> #callbacks<#used> where #bounds {
            #(#methods)*
        }
    }
}

fn method(chare: &Chare, entry @ Entry { method, .. }: &Entry) -> Option<TokenStream> {
    let (value, marker) = (value_type(entry, &entry.callback()?), marker::name(chare, method));
    let summary = format!("A callback that invokes `{}`.", method.declared.ci_name);
    let (docs, name) = (docs(&method.declared, &summary), &method.declared.name);
    let SplitGenerics { declared, bounds, .. } = SplitGenerics::of_entry_template(chare, method);
    Some(match method.parameters[..] {
        [Parameter { ty: Type::AnyValue, shape: Shape::Value, .. }] => quote! {
            #docs
            #[inline]
            pub fn #name<#declared __T: ::charmeuse::Param>(self) -> ::charmeuse::Callback<__T> where #bounds {
                __rt::any_callback::<#marker, __T>(self.0)
            }
        },
        _ => quote! {
            #docs
            #[inline]
            pub fn #name<#declared>(self) -> ::charmeuse::Callback<#value> where #bounds {
                __rt::callback::<#marker>(self.0)
            }
        },
    })
}

/// Emits the entry's `CallbackEntry` impl, or `None` if the entry cannot be a callback's target.
pub fn entry(chare: &Chare, entry: &Entry) -> Option<TokenStream> {
    let (callback, method) = (entry.callback()?, &entry.method);
    let head = marker::implements(chare, method, quote!(CallbackEntry));
    let value = value_type(entry, &callback);
    let params = match callback {
        CallbackValue::Parameters => match &method.parameters[..] {
            [only] => types::to_carried(only, quote!(value)),
            _ => quote!(value),
        },
        CallbackValue::Counted { array } => {
            let fields = method.sent_as(Transfer::Marshalled).map(|parameter| {
                match parameter.name == array.name {
                    true => types::to_carried(array, quote!(value)),
                    false => quote!(count),
                }
            });
            quote! {
                let count = __rt::count(value.len());
                (#(#fields),*)
            }
        }
    };
    Some(quote! {
        #head {
            type Value = #value;
            fn params(value: Self::Value) -> Self::Params {
                #params
            }
        }
    })
}

fn value_type(entry: &Entry, callback: &CallbackValue) -> TokenStream {
    match callback {
        CallbackValue::Parameters => types::pack(entry.method.parameters.iter().map(types::owned)),
        CallbackValue::Counted { array } => types::owned(array),
    }
}
