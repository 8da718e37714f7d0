//! Emits what a stall report needs in order to show how far each loop has come.

use proc_macro2::TokenStream;
use quote::quote;

use super::{literal, scope};
use crate::lower::StateMachine;
use crate::model::sdag::{Counter, CounterKind, CounterPlace};

/// Emits the table of the counters, in which those of an outer loop come first.
pub fn table(machine: &StateMachine) -> TokenStream {
    let rows = machine.counters.iter().rev().map(|(Counter { name, kind, .. }, steps)| {
        let kind = match kind {
            CounterKind::Up => quote!(Up),
            CounterKind::Down => quote!(Down),
            CounterKind::Forall => quote!(Forall),
        };
        let [start, end] = [steps.start, steps.end].map(literal);
        quote!(__rt::Counter { name: #name, kind: __rt::CounterKind::#kind, steps: #start..#end })
    });
    quote!(&[#(#rows),*])
}

/// Emits the function that reads a counter by its place in the [`table`], if there is any.
pub fn function(machine: &StateMachine) -> Option<TokenStream> {
    let numbers = (0..machine.counters.len()).map(literal);
    let values = machine.counters.iter().rev().map(|(counter, _)| match &counter.place {
        CounterPlace::Field(field) => quote!(&__chare?.#field),
        CounterPlace::Variable(variable) => {
            let field = scope::field_ref(variable.scope, variable.slot);
            quote!(#field.as_ref()?)
        }
    });
    (!machine.counters.is_empty()).then(|| {
        quote! {
            fn read_counter(
                __chare: ::core::option::Option<&Self>,
                __counter: usize,
                __scopes: &mut __rt::Scopes<'_, Self::Scope>,
            ) -> ::core::option::Option<i64> {
                #[allow(unused_imports)]
                use __rt::PeekFallback as _;
                match __counter {
                    #(#numbers => __rt::Peek(#values).integer(),)*
                    _ => ::core::unreachable!(),
                }
            }
        }
    })
}
