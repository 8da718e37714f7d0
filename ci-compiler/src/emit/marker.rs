//! Emits marker types. Each constructor and entry has one, whose trait impls describe the method to
//! the runtime.

use proc_macro2::{Literal, TokenStream};
use quote::quote;

use super::generics::{self, SplitGenerics};
use crate::model::{Chare, Memory, Method, Parameter, Transfer};
use crate::names;

pub fn name(chare: &Chare, method: &Method) -> TokenStream {
    let name = names::marker(&chare.declared.name, &method.declared.name);
    generics::applied(name, generics::all_parameters(chare, method))
}

/// Emits `impl __rt::Trait for Marker`, up to the opening brace.
pub fn implements(chare: &Chare, method: &Method, implemented: TokenStream) -> TokenStream {
    let (marker, SplitGenerics { declared, bounds, .. }) =
        (name(chare, method), SplitGenerics::of_method(chare, method));
    quote!(impl<#declared> __rt::#implemented for #marker where #bounds)
}

/// Emits the marker type and its `Method` impl. `params` is the type that holds the marshalled
/// parameters.
pub fn emit(chare: &Chare, method: &Method, params: &TokenStream) -> TokenStream {
    let (marker, ty) =
        (names::marker(&chare.declared.name, &method.declared.name), generics::ty(chare));
    let parameters: Vec<_> = generics::all_parameters(chare, method).collect();
    let phantom = generics::phantom(parameters.iter().copied());
    let definition = match parameters[..] {
        [] => quote!(enum #marker {}),
        _ => quote!(struct #marker<#(#parameters),*>(#phantom);),
    };
    let head = implements(chare, method, quote!(Method));
    let count = |transfer| Literal::usize_unsuffixed(method.sent_as(transfer).count());
    let (views, posts) = (count(Transfer::NoCopy), count(Transfer::Posted));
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

/// Emits the `MethodInfo` with which the runtime names a method in errors and checks its buffers.
pub fn info(chare: &Chare, method: &Method) -> TokenStream {
    let buffers = |transfer| {
        let buffers =
            method.sent_as(transfer).map(|Parameter { ci_name, ty, memory, .. }| match memory {
                Memory::Host => quote!(__rt::BufferInfo::of::<#ty>(#ci_name)),
                Memory::HostOrDevice => quote!(__rt::BufferInfo::device::<#ty>(#ci_name)),
            });
        quote!(&[#(#buffers),*])
    };
    let (views, posts) = (buffers(Transfer::NoCopy), buffers(Transfer::Posted));
    let ty = generics::ty(chare);
    let (chare, name) = (&chare.declared.ci_name, &method.declared.ci_name);
    let (declared, is_traced) = (method.declared.origin.to_string(), method.is_traced);
    quote! {
        &__rt::MethodInfo {
            chare: #chare,
            name: #name,
            declared: #declared,
            views: #views,
            posts: #posts,
            is_traced: #is_traced,
            index: __rt::show_index::<#ty>,
        }
    }
}
