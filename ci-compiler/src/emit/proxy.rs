//! The proxy: the sender's side of a chare.

use proc_macro2::{Ident, Literal, TokenStream};
use quote::quote;

use super::docs;
use super::types::pack;
use crate::model::{Chare, ChareKind, Length, Method, Operator, Parameter, Shape, Transfer};
use crate::names;

pub fn emit(chare: &Chare) -> TokenStream {
    let name = &chare.declared.name;
    let (proxy, callbacks) = (names::proxy(name), names::callbacks(name));
    let docs = docs(&chare.declared, &format!("Sends messages to `{name}`."));
    let whole = match chare.kind {
        ChareKind::Main | ChareKind::Singleton => quote!(::charmeuse::One),
        _ => quote!(::charmeuse::All),
    };
    let creation = creation(chare).map(|methods| quote!(impl #proxy<#whole> { #methods }));
    let senders = chare.entries.iter().map(|entry| sender(chare, entry));
    quote! {
        __rt::proxy! { #docs #proxy = #whole }
        #creation
        impl<__To: ::charmeuse::Destination> #proxy<__To> {
            #(#senders)*
            /// Makes callbacks that invoke an entry at this destination.
            #[inline]
            #[track_caller]
            pub fn callbacks(&self) -> #callbacks {
                #callbacks(__rt::target(&self.0))
            }
        }
    }
}

/// The methods that only a proxy to the whole chare or collection has.
fn creation(chare: &Chare) -> Option<TokenStream> {
    let (name, constructor) = (&chare.declared.name, &chare.constructor);
    let marker = names::marker(name, &constructor.declared.name);
    let Sent { parameters, prelude, message } = Sent::new(constructor);
    let create = |summary, method, placement: TokenStream, call: TokenStream| {
        let docs = docs(&constructor.declared, summary);
        quote! {
            #docs
            #[inline]
            #[track_caller]
            pub fn #method(#placement #parameters) -> Self {
                #prelude
                Self(__rt::#call)
            }
        }
    };
    let proxy = names::proxy(name);
    let at = quote! {
        /// A proxy to one member.
        #[inline]
        #[track_caller]
        pub fn at(&self, index: impl ::charmeuse::Integer) -> #proxy<::charmeuse::One> {
            #proxy(__rt::at::<super::#name>(&self.0, index))
        }
    };
    let (pe, options) = (constructor.local("pe"), constructor.local("options"));
    let methods = match chare.kind {
        ChareKind::Main => return None,
        ChareKind::Singleton => [
            create(
                "Creates the chare on a PE of the runtime's choice.",
                quote!(create),
                quote!(),
                quote!(create_chare::<#marker>(#message)),
            ),
            create(
                "Creates the chare on the given PE.",
                quote!(create_on),
                quote!(#pe: impl ::charmeuse::Integer,),
                quote!(create_chare_on::<#marker>(#pe, #message)),
            ),
        ],
        ChareKind::Array => [
            create(
                "Creates the array, from a number of elements or from `ArrayOptions`.",
                quote!(create),
                quote!(#options: impl ::core::convert::Into<::charmeuse::ArrayOptions>,),
                quote!(create_array::<#marker>(#options.into(), #message)),
            ),
            at,
        ],
        ChareKind::Group => {
            let call = quote!(create_group::<#marker>(#message));
            [create("Creates one member on each PE.", quote!(create), quote!(), call), at]
        }
        ChareKind::NodeGroup => {
            let call = quote!(create_node_group::<#marker>(#message));
            [create("Creates one member in each process.", quote!(create), quote!(), call), at]
        }
    };
    Some(methods.into_iter().collect())
}

fn sender(chare: &Chare, entry: &Method) -> TokenStream {
    let name = &entry.declared.name;
    let marker = names::marker(&chare.declared.name, name);
    let docs = docs(&entry.declared, &format!("Sends `{}`.", entry.declared.ci_name));
    let Sent { parameters, prelude, message } = Sent::new(entry);
    quote! {
        #docs
        #[inline]
        #[track_caller]
        pub fn #name(&self, #parameters) {
            #prelude
            __rt::send::<#marker>(&self.0, #message);
        }
    }
}

/// The parts of a function that turns its arguments into a message.
struct Sent {
    parameters: TokenStream,
    /// Statements that cut each array to its length and then build the message.
    prelude: TokenStream,
    /// The variable that holds the message.
    message: Ident,
}

impl Sent {
    fn new(method: &Method) -> Self {
        let parameters = method.parameters.iter().map(parameter);
        let params = pack(method.sent_as(Transfer::Marshalled).map(owned));
        let views = method.sent_as(Transfer::Viewed).map(|parameter| &parameter.name);
        let posts = method.sent_as(Transfer::Posted).map(|parameter| &parameter.name);
        let arrays = method.parameters.iter().filter_map(cut_to_length);
        let message = method.local("message");
        let prelude = quote! {
            #(#arrays)*
            let #message =
                __rt::Message { params: #params, views: [#(#views),*], posts: [#(#posts),*] };
        };
        Self { parameters: quote!(#(#parameters),*), prelude, message }
    }
}

fn parameter(Parameter { name, ty, shape, transfer, .. }: &Parameter) -> TokenStream {
    match (shape, transfer) {
        (Shape::Value, _) if ty.is_copy() => quote!(#name: #ty),
        (Shape::Value, _) => quote!(#name: impl ::charmeuse::Arg<#ty>),
        (Shape::Array(_), Transfer::Marshalled) => quote!(#name: &[#ty]),
        (Shape::Array(_), _) => {
            quote!(#name: impl ::core::convert::Into<::charmeuse::SendBuffer<#ty>>)
        }
    }
}

fn owned(Parameter { name, ty, shape, .. }: &Parameter) -> TokenStream {
    match shape {
        Shape::Value if !ty.is_copy() => quote!(::charmeuse::Arg::into_owned(#name)),
        _ => quote!(#name),
    }
}

fn cut_to_length(parameter: &Parameter) -> Option<TokenStream> {
    let Parameter { ci_name, name, shape: Shape::Array(len), transfer, .. } = parameter else {
        return None;
    };
    let len = match len.as_ref().map(|len| length(len, 0)) {
        Some(len) => quote!(::core::option::Option::Some(#len)),
        None => quote!(::core::option::Option::None),
    };
    Some(match transfer {
        Transfer::Marshalled => quote!(let #name = __rt::array(#ci_name, #name, #len);),
        _ => quote!(let #name = __rt::payload(#ci_name, #name.into(), #len);),
    })
}

/// Adds parentheses only if the operator binds less tightly than `min_precedence`.
fn length(len: &Length, min_precedence: u8) -> TokenStream {
    match len {
        Length::Literal(value) => {
            let value = Literal::i64_suffixed(*value);
            quote!(__rt::Length::of(#value))
        }
        Length::Parameter(name) => quote!(__rt::Length::of(#name)),
        Length::Binary(left, operator, right) => {
            let (operator, precedence) = match operator {
                Operator::Add => (quote!(+), 0),
                Operator::Subtract => (quote!(-), 0),
                Operator::Multiply => (quote!(*), 1),
                Operator::Divide => (quote!(/), 1),
                Operator::Remainder => (quote!(%), 1),
            };
            let (left, right) = (length(left, precedence), length(right, precedence + 1));
            let binary = quote!(#left #operator #right);
            if precedence < min_precedence { quote!((#binary)) } else { binary }
        }
    }
}
