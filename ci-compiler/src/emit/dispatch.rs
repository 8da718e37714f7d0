//! The receiver's side: for each method, a marker type that calls it with a message's contents.

use proc_macro2::{Ident, Literal, TokenStream};
use quote::quote;

use super::chare::state;
use super::types;
use crate::model::{Chare, Method, Parameter, Shape, Transfer};
use crate::names;

pub fn constructor(chare: &Chare) -> TokenStream {
    let method = &chare.constructor;
    let name = &chare.declared.name;
    let (marker, definition) = marker(chare, method);
    let (cx, params) = (method.local("cx"), params_pattern(method));
    let views = binding(method, "views", Transfer::Viewed);
    let call = call(chare, &method.declared.name);
    let arguments = arguments(method, Pass::Regular);
    quote! {
        #definition
        impl __rt::Constructor for #marker {
            fn construct(
                #cx: &::charmeuse::Cx<super::#name>,
                #params: Self::Params,
                #views: &Self::Views,
            ) -> __rt::Result<super::#name> {
                ::charmeuse::Constructed::into_result(#call(#cx, #(#arguments),*))
            }
        }
    }
}

pub fn entry(chare: &Chare, entry: &Method) -> TokenStream {
    let name = &chare.declared.name;
    let (marker, definition) = marker(chare, entry);
    let (this, cx, params) = (entry.local("chare"), entry.local("cx"), params_pattern(entry));
    let state = state(chare, quote!(super::#name));
    let target = quote!(#this: &mut #state, #cx: &::charmeuse::Cx<super::#name>);
    let views = binding(entry, "views", Transfer::Viewed);

    let post_entry = entry.has_post_entry().then(|| {
        let post = entry.local("post");
        let call = call(chare, &names::post_entry(&entry.declared.name));
        let arguments = arguments(entry, Pass::Post);
        quote! {
            fn post(
                #target,
                #post: &mut ::charmeuse::Post,
                #params: &Self::Params,
                #views: &Self::Views,
            ) -> __rt::Result<()> {
                ::charmeuse::Outcome::into_result(#call(#this, #cx, #post, #(#arguments),*))
            }
        }
    });

    let mutable = entry.has_post_entry().then(|| quote!(mut));
    let filled = binding(entry, "filled", Transfer::Posted);
    let call = call(chare, &entry.declared.name);
    let arguments = arguments(entry, Pass::Regular);
    quote! {
        #definition
        impl __rt::Entry for #marker {
            fn call(
                #target,
                #params: Self::Params,
                #views: &Self::Views,
                #mutable #filled: __rt::Filled,
            ) -> __rt::Result<()> {
                ::charmeuse::Outcome::into_result(#call(#this, #cx, #(#arguments),*))
            }
            #post_entry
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
    let (chare, name) = (&chare.declared.ci_name, &method.declared.ci_name);
    let declared = method.declared.origin.to_string();
    quote! {
        &__rt::MethodInfo {
            chare: #chare, name: #name, declared: #declared, views: #views, posts: #posts
        }
    }
}

/// The marker's name and its definition.
fn marker(chare: &Chare, method: &Method) -> (Ident, TokenStream) {
    let name = &chare.declared.name;
    let marker = names::marker(name, &method.declared.name);
    let count = |transfer| Literal::usize_unsuffixed(method.sent_as(transfer).count());
    let (views, posts) = (count(Transfer::Viewed), count(Transfer::Posted));
    let (params, info) = (types::params(method), info(chare, method));
    let definition = quote! {
        enum #marker {}
        impl __rt::Method for #marker {
            type Chare = super::#name;
            type Params = #params;
            type Views = [__rt::Payload; #views];
            type Posts = [__rt::Payload; #posts];
            const INFO: &'static __rt::MethodInfo = #info;
        }
    };
    (marker, definition)
}

/// The full path keeps an inherent method of the same name from being called instead.
fn call(chare: &Chare, method: &Ident) -> TokenStream {
    let name = &chare.declared.name;
    let entries = names::entries_trait(name);
    quote!(<super::#name as #entries>::#method)
}

fn params_pattern(method: &Method) -> TokenStream {
    types::pack(method.sent_as(Transfer::Marshalled).map(|parameter| &parameter.name))
}

/// Binds the buffers that travel in one way, or ignores them if there are none.
fn binding(method: &Method, name: &str, transfer: Transfer) -> TokenStream {
    let name = method.local(name);
    if method.sent_as(transfer).next().is_some() { quote!(#name) } else { quote!(_) }
}

/// The post entry borrows the message, which the regular entry later consumes.
#[derive(Clone, Copy)]
enum Pass {
    Post,
    Regular,
}

fn arguments(method: &Method, pass: Pass) -> Vec<TokenStream> {
    let (views, filled) = (method.local("views"), method.local("filled"));
    let mut view_indices = (0..).map(Literal::usize_unsuffixed);
    let argument = |Parameter { name, shape, transfer, .. }: &Parameter| {
        Some(match (transfer, shape, pass) {
            (Transfer::Posted, _, Pass::Post) => return None,
            (Transfer::Posted, _, Pass::Regular) => quote!(#filled.take()),
            (Transfer::Viewed, ..) => {
                let index = view_indices.next();
                quote!(#views[#index].view())
            }
            (_, Shape::Array(_), Pass::Regular) => quote!(&#name),
            (_, Shape::Array(_), Pass::Post) | (_, Shape::Value, _) => quote!(#name),
        })
    };
    method.parameters.iter().filter_map(argument).collect()
}
