//! Emits the model's types and values as Rust tokens, and packs marshalled parameters into tuples.

use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, format_ident, quote};

use crate::model::{
    Argument, Container, DefaultValue, Destination, Memory, Method, Mutability, Parameter, Path,
    PathRoot, Primitive, Proxy, ReturnType, Shape, Transfer, Type,
};

/// serde implements its traits for tuples up to this length.
const MAX_TUPLE_LEN: usize = 16;

impl ToTokens for Type {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(match self {
            Self::Primitive(primitive) => quote!(#primitive),
            Self::String => quote!(::std::string::String),
            Self::Container(container, arguments) => quote!(#container<#(#arguments),*>),
            Self::Tuple(fields) => quote!((#(#fields,)*)),
            Self::Array(element, len) => quote!([#element; #len]),
            Self::Proxy(proxy) => proxy.to_token_stream(),
            Self::Callback(values) => {
                let values = pack(values);
                quote!(::charmeuse::Callback<#values>)
            }
            Self::SendBuffer(element) => quote!(::charmeuse::SendBuffer<#element>),
            Self::SectionHandle | Self::SectionInfo => quote!(::charmeuse::SectionHandle),
            Self::Reference(Mutability::Const, target) => quote!(&#target),
            Self::Reference(Mutability::Mutable, target) => quote!(&mut #target),
            Self::Slice(element) => quote!([#element]),
            Self::Args => quote!(::charmeuse::Args),
            Self::AnyValue => quote!(::charmeuse::AnyValue),
            Self::Generic(name) => quote!(#name),
            Self::Declared(path, arguments) | Self::User(path, arguments) => {
                applied(path, arguments)
            }
            Self::Verbatim(text, arguments) => {
                applied(text.parse::<TokenStream>().expect("it was parsed as a type"), arguments)
            }
        });
    }
}

fn applied(name: impl ToTokens, arguments: &[impl ToTokens]) -> TokenStream {
    if arguments.is_empty() { quote!(#name) } else { quote!(#name<#(#arguments),*>) }
}

impl ToTokens for Primitive {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        format_ident!("{}", self.name()).to_tokens(tokens);
    }
}

impl ToTokens for Path {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let root = match self.root {
            PathRoot::Here => quote!(),
            PathRoot::Includer(depth) => std::iter::repeat_n(quote!(super::), depth + 1).collect(),
            PathRoot::Crate => quote!(crate::),
        };
        let segments = &self.segments;
        tokens.extend(quote!(#root #(#segments)::*));
    }
}

impl ToTokens for DefaultValue {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Integer(integer) => Literal::i128_unsuffixed(*integer).to_tokens(tokens),
            Self::Float(float) => Literal::f64_unsuffixed(*float).to_tokens(tokens),
            Self::Bool(truth) => truth.to_tokens(tokens),
            Self::String(text) => tokens.extend(quote!(::std::string::String::from(#text))),
            Self::Constant(path, None) => path.to_tokens(tokens),
            Self::Constant(path, Some(number)) => tokens.extend(quote!(#path as #number)),
            Self::Ignore => tokens.extend(quote!(::charmeuse::Callback::ignore())),
        }
    }
}

impl ToTokens for Argument {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Type(ty) => ty.to_tokens(tokens),
            Self::Number(number) => Literal::i64_unsuffixed(*number).to_tokens(tokens),
            Self::Bool(value) => value.to_tokens(tokens),
            Self::Generic(name) => name.to_tokens(tokens),
            // Without braces, Rust takes a path of several segments for a type.
            Self::Constant(path, _) if path.root == PathRoot::Here && path.segments.len() == 1 => {
                path.to_tokens(tokens)
            }
            Self::Constant(path, _) => tokens.extend(quote!({ #path })),
        }
    }
}

impl ToTokens for Container {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(match self {
            Self::Vec => quote!(::std::vec::Vec),
            Self::VecDeque => quote!(::std::collections::VecDeque),
            Self::Option => quote!(::core::option::Option),
            Self::Box => quote!(::std::boxed::Box),
            Self::Arc => quote!(::std::sync::Arc),
            Self::BTreeMap => quote!(::std::collections::BTreeMap),
            Self::BTreeSet => quote!(::std::collections::BTreeSet),
            Self::HashMap => quote!(::std::collections::HashMap),
            Self::HashSet => quote!(::std::collections::HashSet),
        });
    }
}

impl ToTokens for Proxy {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let destination = match self.destination {
            Destination::Whole => None,
            Destination::Element => Some(quote!(::charmeuse::One)),
            Destination::Section => Some(quote!(::charmeuse::Section)),
        };
        let arguments = self.arguments.iter().map(ToTokens::to_token_stream).chain(destination);
        tokens.extend(applied(&self.path, &arguments.collect::<Vec<_>>()));
    }
}

impl ToTokens for ReturnType {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Nothing => tokens.extend(quote!(())),
            Self::Value(ty) => ty.to_tokens(tokens),
        }
    }
}

/// Emits the return type of a trait method, which accepts a value or a `Result` of it.
pub fn outcome(returns: &ReturnType) -> TokenStream {
    match returns {
        ReturnType::Nothing => quote!(impl ::charmeuse::Outcome),
        ReturnType::Value(ty) => quote!(impl ::charmeuse::Returned<#ty>),
    }
}

/// Emits code that converts the return value of a user's method into a `Result`.
pub fn into_result(returns: &ReturnType, call: TokenStream) -> TokenStream {
    match returns {
        ReturnType::Nothing => quote!(::charmeuse::Outcome::into_result(#call)),
        ReturnType::Value(ty) => quote!(::charmeuse::Returned::<#ty>::into_result(#call)),
    }
}

/// Emits the type in which the receiver's code owns a parameter.
pub fn owned(Parameter { ty, shape, transfer, memory, .. }: &Parameter) -> TokenStream {
    match (shape, transfer) {
        (Shape::Value, _) => quote!(#ty),
        (Shape::Array(_), Transfer::Marshalled) => quote!(::std::vec::Vec<#ty>),
        (Shape::Array(_), Transfer::NoCopy) => quote!(::charmeuse::SendBuffer<#ty>),
        (Shape::Array(_), Transfer::Posted) => match memory {
            Memory::Host => quote!(::charmeuse::Buffer<#ty>),
            Memory::HostOrDevice => quote!(::charmeuse::device::DeviceBuffer<#ty>),
        },
    }
}

/// Emits the type that holds a parameter while it travels or waits. It serialises as the [`owned`] one does.
pub fn carried(parameter @ Parameter { ty, .. }: &Parameter) -> TokenStream {
    if parameter.is_marshalled_array() { quote!(__rt::Parcel<#ty>) } else { owned(parameter) }
}

/// Emits code that turns a parameter's `value` from its [`carried`] type into its [`owned`] one.
pub fn to_owned(parameter: &Parameter, value: impl ToTokens) -> TokenStream {
    if parameter.is_marshalled_array() { quote!(#value.into_vec()) } else { quote!(#value) }
}

/// Emits the reverse of [`to_owned`].
pub fn to_carried(parameter: &Parameter, value: impl ToTokens) -> TokenStream {
    if parameter.is_marshalled_array() {
        quote!(__rt::Parcel::from(#value))
    } else {
        quote!(#value)
    }
}

/// Emits the type that holds all of a method's marshalled parameters.
pub fn params(method: &Method) -> TokenStream {
    pack(method.sent_as(Transfer::Marshalled).map(carried))
}

/// Joins types, values or patterns into one: `()`, the item itself, a tuple, or nested tuples.
pub fn pack(items: impl IntoIterator<Item: ToTokens>) -> TokenStream {
    let items: Vec<_> = items.into_iter().map(ToTokens::into_token_stream).collect();
    match &items[..] {
        [only] => only.clone(),
        _ if items.len() <= MAX_TUPLE_LEN => quote!((#(#items),*)),
        _ => pack_chunks(&items),
    }
}

fn pack_chunks(items: &[TokenStream]) -> TokenStream {
    pack(items.chunks(MAX_TUPLE_LEN).map(pack).collect::<Vec<_>>())
}
