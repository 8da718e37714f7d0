//! How a sender's arguments become a message.

use proc_macro2::{Ident, Literal, TokenStream};
use quote::quote;

use super::types::pack;
use crate::model::{Length, Memory, Method, Operator, Parameter, Shape, Transfer, Type};

/// The parts of a function that turns its arguments into a message.
pub struct Sent {
    pub parameters: TokenStream,
    /// Statements that cut each array to its length and then build the message.
    pub prelude: TokenStream,
    /// The variable that holds the message.
    pub message: Ident,
}

impl Sent {
    pub fn new(method: &Method) -> Self {
        Self::with_params(method, |params| params)
    }

    /// `wrap` adds to the marshalled parameters what the runtime sends along with them.
    pub fn with_params(method: &Method, wrap: impl FnOnce(TokenStream) -> TokenStream) -> Self {
        let params = wrap(pack(method.sent_as(Transfer::Marshalled).map(owned)));
        let views = method.sent_as(Transfer::Viewed).map(|parameter| &parameter.name);
        let posts = method.sent_as(Transfer::Posted).map(|parameter| &parameter.name);
        let arrays = cut_arrays(method);
        let message = method.local("message");
        let prelude = quote! {
            #arrays
            let #message =
                __rt::Message { params: #params, views: [#(#views),*], posts: [#(#posts),*] };
        };
        Self { parameters: parameters(method), prelude, message }
    }
}

/// What a sender declares.
pub fn parameters(method: &Method) -> TokenStream {
    let parameters = method.given().iter().map(parameter);
    quote!(#(#parameters),*)
}

/// The arguments of a call that gives each default.
pub fn defaulted(method: &Method) -> TokenStream {
    let arguments = method.given().iter().map(|Parameter { name, default, .. }| match default {
        Some(default) => quote!(#default),
        None => quote!(#name),
    });
    quote!(#(#arguments),*)
}

/// Statements that shadow each array with as much of it as is sent.
pub fn cut_arrays(method: &Method) -> TokenStream {
    method.parameters.iter().filter_map(cut_to_length).collect()
}

pub fn parameter(Parameter { name, ty, shape, transfer, memory, .. }: &Parameter) -> TokenStream {
    match (shape, transfer) {
        (Shape::Value, _) if ty.is_copy() => quote!(#name: #ty),
        (Shape::Value, _) => quote!(#name: impl ::charmeuse::Arg<#ty>),
        (Shape::Array(_), Transfer::Marshalled) => quote!(#name: &[#ty]),
        (Shape::Array(_), _) if *memory == Memory::Anywhere => {
            quote!(#name: impl ::core::convert::Into<::charmeuse::device::DeviceSendBuffer<#ty>>)
        }
        (Shape::Array(_), _) => {
            quote!(#name: impl ::core::convert::Into<::charmeuse::SendBuffer<#ty>>)
        }
    }
}

/// The value that is sent for a marshalled parameter.
pub fn owned(Parameter { name, ty, shape, .. }: &Parameter) -> TokenStream {
    match shape {
        Shape::Value if *ty == Type::SectionInfo => quote!(__rt::no_section()),
        Shape::Value if !ty.is_copy() => quote!(::charmeuse::Arg::into_owned(#name)),
        _ => quote!(#name),
    }
}

fn cut_to_length(parameter: &Parameter) -> Option<TokenStream> {
    let Parameter { ci_name, name, shape: Shape::Array(len), transfer, memory, .. } = parameter
    else {
        return None;
    };
    let len = match len.as_ref().map(|len| length(len, 0)) {
        Some(len) => quote!(::core::option::Option::Some(#len)),
        None => quote!(::core::option::Option::None),
    };
    Some(match transfer {
        Transfer::Marshalled => quote!(let #name = __rt::array(#ci_name, #name, #len);),
        _ if *memory == Memory::Anywhere => {
            quote!(let #name = __rt::device_payload(#ci_name, #name.into(), #len);)
        }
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
