//! The type that stands for a method, and what the runtime knows about the method.

use proc_macro2::{Ident, Literal, TokenStream};
use quote::quote;

use crate::model::{Chare, Method, Parameter, Transfer};
use crate::names;

pub fn name(chare: &Chare, method: &Method) -> Ident {
    names::marker(&chare.declared.name, &method.declared.name)
}

/// `params` is the type of all that is marshalled.
pub fn emit(chare: &Chare, method: &Method, params: &TokenStream) -> TokenStream {
    let (marker, chare_name) = (name(chare, method), &chare.declared.name);
    let count = |transfer| Literal::usize_unsuffixed(method.sent_as(transfer).count());
    let (views, posts) = (count(Transfer::Viewed), count(Transfer::Posted));
    let info = info(chare, method);
    quote! {
        enum #marker {}
        impl __rt::Method for #marker {
            type Chare = super::#chare_name;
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
        let buffers = method
            .sent_as(transfer)
            .map(|Parameter { ci_name, ty, .. }| quote!(__rt::BufferInfo::of::<#ty>(#ci_name)));
        quote!(&[#(#buffers),*])
    };
    let (views, posts) = (buffers(Transfer::Viewed), buffers(Transfer::Posted));
    let ty = &chare.declared.name;
    let (chare, name) = (&chare.declared.ci_name, &method.declared.ci_name);
    let declared = method.declared.origin.to_string();
    quote! {
        &__rt::MethodInfo {
            chare: #chare,
            name: #name,
            declared: #declared,
            views: #views,
            posts: #posts,
            index: __rt::show_index::<super::#ty>,
        }
    }
}
