//! The proxy: the sender's side of a chare.

use proc_macro2::TokenStream;
use quote::quote;

use super::message::Sent;
use super::{creation, docs, entries, marker, types};
use crate::model::{Chare, Entry, LocalEntry, Parameter};
use crate::names;

pub fn emit(chare: &Chare) -> TokenStream {
    let name = &chare.declared.name;
    let (proxy, callbacks) = (names::proxy(name), names::callbacks(name));
    let docs = docs(&chare.declared, &format!("Sends messages to `{name}`."));
    let whole = if chare.kind.is_collection() { quote!(All) } else { quote!(One) };
    let creation = creation::emit(chare);
    let senders = chare.entries.iter().map(|entry| sender(chare, entry));
    let callers = chare.local_entries.iter().map(|entry| caller(chare, entry));
    quote! {
        __rt::proxy! { #docs #proxy for super::#name = ::charmeuse::#whole }
        #creation
        impl<__To: ::charmeuse::Destination> #proxy<__To> {
            #(#senders)*
            #(#callers)*
            /// Makes callbacks that invoke an entry at this destination.
            #[inline]
            #[track_caller]
            pub fn callbacks(&self) -> #callbacks where __To: __rt::Addressable {
                #callbacks(__rt::target(&self.0))
            }
        }
    }
}

fn sender(chare: &Chare, Entry { method, reply, .. }: &Entry) -> TokenStream {
    let (name, marker) = (&method.declared.name, marker::name(chare, method));
    let docs = docs(&method.declared, &format!("Sends `{}`.", method.declared.ci_name));
    let attributes = quote!(#docs #[inline] #[track_caller]);
    let Some(returns) = reply else {
        let Sent { parameters, prelude, message } = Sent::new(method);
        let bound = method.is_section_entry().then(|| quote!(where __To: __rt::Sectional));
        return quote! {
            #attributes
            pub fn #name(&self, #parameters) #bound {
                #prelude
                __rt::send::<#marker>(&self.0, #message);
            }
        };
    };
    let (callback, reply) = (method.local("callback"), method.local("reply"));
    let Sent { parameters, prelude, message } =
        Sent::with_params(method, |params| quote!((#params, #callback)));
    quote! {
        #attributes
        pub fn #name(&self, #parameters) -> ::charmeuse::Reply<#returns> where __To: __rt::Single {
            let (#callback, #reply) = __rt::reply::<#marker, #returns>();
            #prelude
            __rt::send::<#marker>(&self.0, #message);
            #reply
        }
    }
}

fn caller(chare: &Chare, LocalEntry { method, returns }: &LocalEntry) -> TokenStream {
    let (name, chare_name) = (&method.declared.name, &chare.declared.name);
    let summary = format!("Calls `{}` directly, on this PE.", method.declared.ci_name);
    let docs = docs(&method.declared, &summary);
    let parameters = method.parameters.iter().map(|Parameter { name, ty, .. }| quote!(#name: #ty));
    let arguments = method.parameters.iter().map(|parameter| &parameter.name);
    let (this, cx) = (method.local("chare"), method.local("cx"));
    let (info, path) = (marker::info(chare, method), entries::path(chare, name));
    let call = types::into_result(returns, quote!(#path(#this, #cx, #(#arguments),*)));
    quote! {
        #docs
        #[inline]
        #[track_caller]
        pub fn #name(
            &self,
            #(#parameters),*
        ) -> ::core::result::Result<#returns, ::charmeuse::LocalError>
        where
            __To: __rt::Near<super::#chare_name>,
        {
            const __INFO: &__rt::MethodInfo = #info;
            __rt::call_local::<super::#chare_name, _>(&self.0, __INFO, |#this, #cx| #call)
        }
    }
}
