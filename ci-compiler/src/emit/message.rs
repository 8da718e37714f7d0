//! Emits the code that turns a sender's arguments into a message.

use proc_macro2::{Ident, Literal, TokenStream};
use quote::quote;

use super::types::pack;
use crate::model::{Length, Memory, Method, Operator, Parameter, Shape, Transfer, Type};

/// The pieces of a generated function that builds a message from its arguments.
pub struct SenderParts {
    pub parameters: TokenStream,
    /// Statements that cut each array to its length and then build the message.
    pub prelude: TokenStream,
    /// The variable that holds the message.
    pub message: Ident,
}

impl SenderParts {
    pub fn new(method: &Method) -> Self {
        Self::with_params(method, |params| params)
    }

    /// Like [`new`](Self::new), but `wrap` adds what is sent with the marshalled parameters, such
    /// as a reply callback.
    pub fn with_params(method: &Method, wrap: impl FnOnce(TokenStream) -> TokenStream) -> Self {
        let params = wrap(pack(method.sent_as(Transfer::Marshalled).map(owned)));
        let views = method.sent_as(Transfer::NoCopy).map(|parameter| &parameter.name);
        let posts = method.sent_as(Transfer::Posted).map(|parameter| &parameter.name);
        let arrays = truncate_arrays(method);
        let message = method.fresh_local("message");
        let prelude = quote! {
            #arrays
            let #message =
                __rt::Message { params: #params, views: [#(#views),*], posts: [#(#posts),*] };
        };
        Self { parameters: parameters(method), prelude, message }
    }
}

/// Emits the parameter list of a sending method.
pub fn parameters(method: &Method) -> TokenStream {
    let parameters = method.sender_parameters().iter().map(parameter);
    quote!(#(#parameters),*)
}

/// Emits the arguments of a call that uses every default argument.
pub fn defaulted(method: &Method) -> TokenStream {
    let arguments =
        method.sender_parameters().iter().map(|Parameter { name, default, .. }| match default {
            Some(default) => quote!(#default),
            None => quote!(#name),
        });
    quote!(#(#arguments),*)
}

/// Emits statements that shadow each array parameter with the part of it that is sent.
pub fn truncate_arrays(method: &Method) -> TokenStream {
    method.parameters.iter().filter_map(truncate_array).collect()
}

pub fn parameter(Parameter { name, ty, shape, transfer, memory, .. }: &Parameter) -> TokenStream {
    match (shape, transfer) {
        (Shape::Value, _) if ty.is_copy() => quote!(#name: #ty),
        (Shape::Value, _) => quote!(#name: impl ::charmeuse::Arg<#ty>),
        (Shape::Array(_), Transfer::Marshalled) => quote!(#name: &[#ty]),
        (Shape::Array(_), _) if *memory == Memory::HostOrDevice => {
            quote!(#name: impl ::core::convert::Into<::charmeuse::device::DeviceSendBuffer<#ty>>)
        }
        (Shape::Array(_), _) => {
            quote!(#name: impl ::core::convert::Into<::charmeuse::SendBuffer<#ty>>)
        }
    }
}

/// Emits the owned value that is sent for a marshalled parameter.
pub fn owned(Parameter { name, ty, shape, .. }: &Parameter) -> TokenStream {
    match shape {
        Shape::Value if *ty == Type::SectionInfo => quote!(__rt::no_section()),
        Shape::Value if !ty.is_copy() => quote!(::charmeuse::Arg::into_owned(#name)),
        _ => quote!(#name),
    }
}

fn truncate_array(parameter: &Parameter) -> Option<TokenStream> {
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
        _ if *memory == Memory::HostOrDevice => {
            quote!(let #name = __rt::device_payload(#ci_name, #name.into(), #len);)
        }
        _ => quote!(let #name = __rt::payload(#ci_name, #name.into(), #len);),
    })
}

/// Emits a length expression, in parentheses if its operator binds less tightly than
/// `min_precedence`.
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
