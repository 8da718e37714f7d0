//! Emits a chare's proxy type, with a method that sends or calls each entry.

use proc_macro2::TokenStream;
use quote::quote;

use super::generics::{self, SplitGenerics};
use super::message::{self, SenderParts};
use super::{creation, docs, entries, marker, sdag, types};
use crate::model::{Chare, Entry, LocalEntry, Method, Parameter, Proxy};
use crate::names;

/// Emits the methods and conversions of the type that [`definition`] declares.
pub fn emit(chare: &Chare) -> TokenStream {
    let name = &chare.declared.name;
    let (proxy, callbacks) = (names::proxy(name), names::callbacks(name));
    let SplitGenerics { declared, used, bounds } = SplitGenerics::with_entries_bound(chare);
    let creation = creation::emit(chare);
    let send_methods = chare.entries.iter().map(|entry| match entry.is_local {
        true => local_sdag_method(chare, entry),
        false => send_method(chare, entry),
    });
    let local_methods = chare.local_entries.iter().map(|entry| local_method(chare, entry));
    let phantom = (!chare.generics.is_empty()).then(|| quote!(::core::marker::PhantomData));
    let conversions = chare.bases.iter().map(|Proxy { path, arguments, .. }| {
        quote! {
            impl<#declared __To: ::charmeuse::Destination> ::core::convert::From<#proxy<#used __To>>
                for #path<#(#arguments,)* __To>
            {
                #[inline]
                fn from(derived: #proxy<#used __To>) -> Self {
                    Self::from(derived.0)
                }
            }
        }
    });
    quote! {
        #creation
        impl<#declared __To: ::charmeuse::Destination> #proxy<#used __To> where #bounds {
            #(#send_methods)*
            #(#local_methods)*
            /// Makes callbacks that invoke an entry at this destination.
            #[inline]
            #[track_caller]
            pub fn callbacks(&self) -> #callbacks<#used> where __To: __rt::Addressable {
                #callbacks(__rt::target(&self.0), #phantom)
            }
        }
        #(#conversions)*
    }
}

pub fn definition(chare: &Chare, visibility: &TokenStream) -> TokenStream {
    let (name, ty) = (&chare.declared.name, generics::ty(chare));
    let (proxy, docs) =
        (names::proxy(name), docs(&chare.declared, &format!("Sends messages to `{name}`.")));
    let whole = if chare.kind.is_collection() { quote!(All) } else { quote!(One) };
    if chare.generics.is_empty() {
        return quote!(__rt::proxy! { #docs #visibility #proxy for #ty = ::charmeuse::#whole });
    }
    let SplitGenerics { declared, used, bounds } = SplitGenerics::new(&chare.generics);
    let types = generics::types(&chare.generics.parameters);
    quote! {
        __rt::proxy! {
            #docs #visibility #proxy [#declared] [#used] [#(#types,)*] for #ty = ::charmeuse::#whole where #bounds
        }
    }
}

/// The description of a proxy method that invokes an entry.
struct ProxyMethod<'a> {
    method: &'a Method,
    summary: String,
    /// Emits the declaration of one parameter.
    parameter: fn(&Parameter) -> TokenStream,
    output: TokenStream,
    /// The trait that the proxy's destination must implement, if the method is not for all
    /// destinations.
    bound: Option<TokenStream>,
    body: TokenStream,
}

impl ProxyMethod<'_> {
    /// Emits the method, and a second one that fills in default arguments if there are any.
    fn emit(self, chare: &Chare) -> TokenStream {
        let Self { method, summary, parameter, output, bound, body } = self;
        let SplitGenerics { declared, used, bounds } =
            SplitGenerics::of_entry_template(chare, method);
        let bound = bound.map(|bound| quote!(__To: #bound));
        let function = |name, summary: &str, parameters: Vec<&Parameter>, body| {
            let (docs, parameters) =
                (docs(&method.declared, summary), parameters.into_iter().map(parameter));
            quote! {
                #docs
                #[inline]
                #[track_caller]
                pub fn #name<#declared>(&self, #(#parameters),*) #output where #bounds #bound {
                    #body
                }
            }
        };
        let name = &method.declared.name;
        let full = function(name, &summary, method.sender_parameters().iter().collect(), body);
        let defaulted = method.defaulted.as_ref().map(|defaulted| {
            let (summary, arguments) =
                (format!("`{name}` with its default arguments."), message::defaulted(method));
            function(
                defaulted,
                &summary,
                method.required().collect(),
                quote!(self.#name::<#used>(#arguments)),
            )
        });
        quote!(#full #defaulted)
    }
}

fn send_method(chare: &Chare, Entry { method, reply, .. }: &Entry) -> TokenStream {
    let marker = marker::name(chare, method);
    let check = (!method.generics.is_empty()).then(|| quote!(__rt::check_registered::<#marker>();));
    let send = |SenderParts { prelude, message, .. }| quote!(#check #prelude __rt::send::<#marker>(&self.0, #message););
    let (output, bound, body) = match reply {
        None => {
            let bound = method.is_section_entry().then(|| quote!(__rt::Sectional));
            (quote!(), bound, send(SenderParts::new(method)))
        }
        Some(returns) => {
            let (callback, reply) = (method.fresh_local("callback"), method.fresh_local("reply"));
            let send =
                send(SenderParts::with_params(method, |params| quote!((#params, #callback))));
            let body = quote! {
                let (#callback, #reply) = __rt::reply::<#marker, #returns>();
                #send
                #reply
            };
            (quote!(-> ::charmeuse::Reply<#returns>), Some(quote!(__rt::Single)), body)
        }
    };
    let summary = format!("Sends `{}`.", method.declared.ci_name);
    ProxyMethod { method, summary, parameter: message::parameter, output, bound, body }.emit(chare)
}

fn local_sdag_method(chare: &Chare, entry @ Entry { method, .. }: &Entry) -> TokenStream {
    let ty = generics::ty(chare);
    ProxyMethod {
        method,
        summary: format!("Calls `{}` without a message, on this PE.", method.declared.ci_name),
        parameter: message::parameter,
        output: quote!(-> ::core::result::Result<(), ::charmeuse::LocalError>),
        bound: Some(quote!(__rt::Near<#ty>)),
        body: sdag::call_local(chare, entry),
    }
    .emit(chare)
}

fn local_method(chare: &Chare, LocalEntry { method, returns }: &LocalEntry) -> TokenStream {
    let arguments = method.parameters.iter().map(|parameter| &parameter.name);
    let (this, cx, ty) =
        (method.fresh_local("chare"), method.fresh_local("cx"), generics::ty(chare));
    let (info, path) =
        (marker::info(chare, method), entries::path(chare, method, &method.declared.name));
    let call = types::into_result(returns, quote!(#path(#this, #cx, #(#arguments),*)));
    ProxyMethod {
        method,
        summary: format!("Calls `{}` directly, on this PE.", method.declared.ci_name),
        parameter: |Parameter { name, ty, .. }| quote!(#name: #ty),
        output: quote!(-> ::core::result::Result<#returns, ::charmeuse::LocalError>),
        bound: Some(quote!(__rt::Near<#ty>)),
        body: quote!(__rt::call_local::<#ty, _>(&self.0, const { #info }, |#this, #cx| #call)),
    }
    .emit(chare)
}
