//! Emits the SDAG support of a chare that has SDAG entries or triggers.

mod counters;
mod fragment;
mod places;
mod scope;
mod steps;
mod stub;
mod table;
mod waits;
mod whens;

use proc_macro2::{Literal, TokenStream};
use quote::quote;

use self::fragment::Fragments;
pub use self::stub::{cpp_docs, signatures as stubs};
use super::generics::{self, SplitGenerics};
use super::message;
use super::printer::Printer;
use crate::model::sdag::{Scope, SdagProgram};
use crate::model::{Chare, Entry, EntryKind, Method, Parameter, Shape, Syntax, Transfer, Type};
use crate::{lower, names};

/// Returns three formatted sections: the scope enum, the impl that the runtime drives, and the
/// types behind `cx.when()` and `cx.signal()`.
pub fn emit(chare: &Chare, sdag: &SdagProgram, printer: &Printer) -> [String; 3] {
    let name = &chare.declared.name;
    let (scope, whens, signals) = (names::scope(name), names::whens(name), names::signals(name));
    let (ty, machine) = (generics::ty(chare), lower::machine(chare, sdag));
    let SplitGenerics { declared, used, bounds } = match machine.fragments.is_empty() {
        true => SplitGenerics::with_entries_bound(chare),
        false => SplitGenerics::around_users_code(chare),
    };
    let waits = lower::waits::waits(sdag, &machine.steps);
    let (table, holds_variable) = (table::emit(chare, &machine, &waits), waits::function(&waits));
    let mut fragments = Fragments::new(chare, sdag, &machine.fragments);
    let functions = steps::functions(&machine, &mut fragments);
    let read_counter = counters::function(&machine);
    let sdag_impl = quote! {
        impl<#declared> __rt::HasSdag for #ty where #bounds {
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
            #read_counter
            #holds_variable
            #functions
        }
    };
    let format = |items| printer.print(items);
    [
        format(scope::emit(chare, sdag)),
        fragments.paste(&format(sdag_impl)),
        format(whens::emit(chare)),
    ]
}

/// Emits the body of a trigger's `call`, which hands the parameters to a waiting `when` or buffers
/// them.
pub fn trigger(
    chare: &Chare,
    method: &Method,
    number: usize,
    receiver: &TokenStream,
) -> TokenStream {
    let (cx, refnum) = (method.fresh_local("cx"), refnum(chare, method));
    let scope =
        scope::value(chare, Scope::Trigger(number), method.parameters.iter().map(received_value));
    let number = literal(number);
    quote!(__rt::trigger(#receiver, #cx, #number, #refnum, || #scope))
}

/// Emits the body of an SDAG entry's `call`, which starts the entry's state machine.
pub fn start(chare: &Chare, method: &Method, number: usize, receiver: &TokenStream) -> TokenStream {
    let cx = method.fresh_local("cx");
    let scope =
        scope::value(chare, Scope::Entry(number), method.parameters.iter().map(received_value));
    let number = literal(number);
    quote!(__rt::start(#receiver, #cx, #number, #scope))
}

/// Emits the body of the proxy's method for a `[local]` SDAG entry or trigger.
pub fn call_local(chare: &Chare, Entry { method, kind, .. }: &Entry) -> TokenStream {
    // The runtime numbers the SDAG entries after the triggers.
    let (scope, number, refnum) = match *kind {
        EntryKind::Trigger(number) => (Scope::Trigger(number), number, refnum(chare, method)),
        EntryKind::Sdag(number) => {
            let none = quote!(::core::option::Option::None);
            (Scope::Entry(number), chare.triggers().count() + number, none)
        }
        _ => unreachable!("any other `[local]` entry is a `LocalEntry`"),
    };
    let variables = scope::value(chare, scope, method.parameters.iter().map(message::owned));
    let (ty, arrays, number) =
        (generics::ty(chare), message::truncate_arrays(method), literal(number));
    quote!(#arrays __rt::call_local_sdag::<#ty>(&self.0, #number, #refnum, #variables))
}

fn received_value(Parameter { name, transfer, .. }: &Parameter) -> TokenStream {
    if *transfer == Transfer::NoCopy { quote!(#name.into_buffer()) } else { quote!(#name) }
}

fn refnum(chare: &Chare, method: &Method) -> TokenStream {
    match (method.refnum(), chare.syntax, method.parameters.first()) {
        (Some(Parameter { name, .. }), ..) => quote!(__rt::refnum(#name)),
        // Only rustc knows whether a name in Rust is an alias of an integer.
        (
            None,
            Syntax::Rust { .. },
            Some(Parameter { name, ty: Type::User(..), shape: Shape::Value, .. }),
        ) => quote!({
            use __rt::NoInteger as _;
            __rt::FirstArgument(&#name).refnum()
        }),
        _ => quote!(::core::option::Option::None),
    }
}

fn literal(number: usize) -> Literal {
    Literal::usize_unsuffixed(number)
}
