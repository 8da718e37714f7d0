//! The signature of a trait method, from which both the trait and `port`'s impls are printed.

use proc_macro2::{Ident, TokenStream};

use crate::model::{ReturnType, SourceLine};

/// The signature of one trait method that the user implements.
pub struct Signature<'a> {
    pub docs: TokenStream,
    pub name: Ident,
    /// The parameter list, including `self` and `cx`.
    pub parameters: TokenStream,
    pub output: Output,
    /// For a post entry, the name of its regular entry.
    pub regular: Option<&'a Ident>,
    pub origin: &'a SourceLine,
    /// Advice on how to write the method, if it is not an ordinary `#[entry]`.
    pub hint: Option<String>,
    /// For a stub, the C++ fragment that it replaces.
    pub cpp: Option<&'a str>,
}

/// What a trait method returns: a new chare, a value, or a future of a value.
pub enum Output {
    Chare,
    Sync(ReturnType),
    Async(ReturnType),
}
