//! The type that stands for a method, and what the runtime knows about the method.

use proc_macro2::{Literal, TokenStream};
use quote::quote;

use super::generics::{self, Template};
use crate::model::{Chare, Memory, Method, Parameter, Transfer};
use crate::names;

pub fn name(chare: &Chare, method: &Method) -> TokenStream {
    let name = names::marker(&chare.declared.name, &method.declared.name);
    generics::applied(name, generics::both(chare, method))
}

/// `impl __rt::Trait for Marker`, up to the brace.
pub fn implements(chare: &Chare, method: &Method, implemented: TokenStream) -> TokenStream {
    let (marker, Template { declared, bounds, .. }) =
        (name(chare, method), Template::of_method(chare, method));
    quote!(impl<#declared> __rt::#implemented for #marker where #bounds)
}

/// `params` is the type of all that is marshalled.
pub fn emit(chare: &Chare, method: &Method, params: &TokenStream) -> TokenStream {
    let (marker, ty) =
        (names::marker(&chare.declared.name, &method.declared.name), generics::ty(chare));
    let parameters: Vec<_> = generics::both(chare, method).collect();
    let phantom = generics::phantom(parameters.iter().copied());
    let definition = match parameters[..] {
        [] => quote!(enum #marker {}),
        _ => quote!(struct #marker<#(#parameters),*>(#phantom);),
    };
    let head = implements(chare, method, quote!(Method));
    let count = |transfer| Literal::usize_unsuffixed(method.sent_as(transfer).count());
    let (views, posts) = (count(Transfer::Viewed), count(Transfer::Posted));
    let info = info(chare, method);
    quote! {
        #definition
        #head {
            type Chare = #ty;
            type Params = #params;
            type Views = [__rt::Payload; #views];
            type Posts = [__rt::Payload; #posts];
            const INFO: &'static __rt::MethodInfo = #info;
        }
    }
}

/// What the runtime needs to name a method in its errors and to check its buffers.
pub fn info(chare: &Chare, method: &Method) -> TokenStream {
    let buffers = |transfer| {
        let buffers =
            method.sent_as(transfer).map(|Parameter { ci_name, ty, memory, .. }| match memory {
                Memory::Host => quote!(__rt::BufferInfo::of::<#ty>(#ci_name)),
                Memory::Anywhere => quote!(__rt::BufferInfo::device::<#ty>(#ci_name)),
            });
        quote!(&[#(#buffers),*])
    };
    let (views, posts) = (buffers(Transfer::Viewed), buffers(Transfer::Posted));
    let ty = generics::ty(chare);
    let (chare, name) = (&chare.declared.ci_name, &method.declared.ci_name);
    let declared = method.declared.origin.to_string();
    quote! {
        &__rt::MethodInfo {
            chare: #chare,
            name: #name,
            declared: #declared,
            views: #views,
            posts: #posts,
            index: __rt::show_index::<#ty>,
        }
    }
}
