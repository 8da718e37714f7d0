//! What a chare with SDAG entries or triggers gets.

mod fragment;
mod scope;
mod stub;
mod table;
mod whens;

use proc_macro2::{Literal, TokenStream};
use quote::quote;

pub use self::stub::{quotation, signatures as stubs};
use super::generics::{self, Template};
use super::printer::Printer;
use crate::model::sdag::{Scope, Script};
use crate::model::{Chare, Method, Parameter, Transfer};
use crate::{lower, names};

/// The sections of the output, formatted.
pub fn emit(chare: &Chare, script: &Script, printer: &Printer) -> [String; 3] {
    let name = &chare.declared.name;
    let (scope, whens, signals) = (names::scope(name), names::whens(name), names::signals(name));
    let (ty, Template { declared, used, bounds }) =
        (generics::ty(chare), Template::implemented(chare));
    let machine = lower::machine(chare, script);
    let table = table::emit(chare, &machine);
    let run_fragment = fragment::function(chare, script, &machine.fragments);
    let scripted = quote! {
        impl<#declared> __rt::Scripted for #ty where #bounds {
            type Scope = #scope<#used>;
            type Whens<'a> = #whens<'a, #used>;
            type Signals<'a> = #signals<'a, #used>;
            const SCRIPT: &'static __rt::Script = &#table;
            fn whens(cx: &::charmeuse::AsyncCx<Self>) -> Self::Whens<'_> {
                #whens(cx)
            }
            fn signals(cx: &::charmeuse::Cx<Self>) -> Self::Signals<'_> {
                #signals(cx)
            }
            fn forall_scope(index: i64) -> Self::Scope {
                #scope::Index { field0: ::core::option::Option::Some(index) }
            }
            #run_fragment
        }
    };
    let format = |items| printer.print(items);
    [
        format(scope::emit(chare, script)),
        fragment::paste(&format(scripted), &machine.fragments),
        format(whens::emit(chare)),
    ]
}

/// The body of a trigger's `call`, in which each parameter is a variable.
pub fn trigger(
    chare: &Chare,
    method: &Method,
    number: usize,
    receiver: &TokenStream,
) -> TokenStream {
    let (cx, refnum) = (method.local("cx"), refnum(method));
    let scope = scope::value(chare, Scope::Trigger(number), method.parameters.iter().map(arrived));
    let number = literal(number);
    quote!(__rt::trigger(#receiver, #cx, #number, #refnum, #scope))
}

/// The same for an SDAG entry.
pub fn start(chare: &Chare, method: &Method, number: usize, receiver: &TokenStream) -> TokenStream {
    let cx = method.local("cx");
    let scope = scope::value(chare, Scope::Entry(number), method.parameters.iter().map(arrived));
    let number = literal(number);
    quote!(__rt::start(#receiver, #cx, #number, #scope))
}

fn arrived(Parameter { name, transfer, .. }: &Parameter) -> TokenStream {
    if *transfer == Transfer::Viewed { quote!(#name.into_buffer()) } else { quote!(#name) }
}

fn refnum(method: &Method) -> TokenStream {
    match method.refnum() {
        Some(Parameter { name, .. }) => quote!(__rt::refnum(#name)),
        None => quote!(::core::option::Option::None),
    }
}

fn literal(number: usize) -> Literal {
    Literal::usize_unsuffixed(number)
}
