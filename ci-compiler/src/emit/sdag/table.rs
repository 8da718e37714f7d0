//! Emits the table that describes a chare's SDAG steps. By it the runtime chooses, forks and joins, and checks a checkpoint.

use proc_macro2::TokenStream;
use quote::quote;

use super::{counters, literal, waits};
use crate::emit::marker;
use crate::lower::waits::Waits;
use crate::lower::{Arm, StateMachine, Step};
use crate::model::Chare;

pub fn emit(chare: &Chare, machine: &StateMachine, waits: &Waits) -> TokenStream {
    let info = |(_, method)| {
        let marker = marker::name(chare, method);
        quote!(<#marker as __rt::Method>::INFO)
    };
    let (entries, triggers) = (chare.sdag_entries().map(info), chare.triggers().map(info));
    let starts = machine.starts.iter().copied().map(literal);
    let (steps, counters) = (machine.steps.iter().map(step), counters::table(machine));
    let waits = waits::tables(waits);
    quote! {
        __rt::Script {
            entries: &[#((#entries, #starts)),*],
            triggers: &[#(#triggers),*],
            steps: &[#(__rt::Step::#steps),*],
            counters: #counters,
            #waits
        }
    }
}

fn step(step: &Step) -> TokenStream {
    match *step {
        Step::Run(_) | Step::Serial(..) => quote!(Run),
        Step::Unless(_, label) => {
            let label = literal(label);
            quote!(Unless(#label))
        }
        Step::Jump(label) => {
            let label = literal(label);
            quote!(Jump(#label))
        }
        Step::Case(ref arms) => {
            let arms = arms.iter().map(arm);
            quote!(Case(&[#(#arms),*]))
        }
        Step::Leave(scopes) => {
            let scopes = literal(scopes);
            quote!(Leave(#scopes))
        }
        Step::Overlap { ref branches, join } => {
            let (branches, join) = (branches.iter().copied().map(literal), literal(join));
            quote!(Overlap { branches: &[#(#branches),*], join: #join })
        }
        Step::Forall { low, high, stride, join } => {
            let [low, high, stride, join] = [low, high, stride, join].map(literal);
            quote!(Forall { low: #low, high: #high, stride: #stride, join: #join })
        }
        Step::End => quote!(End),
    }
}

fn arm(Arm { awaited, body, origin }: &Arm) -> TokenStream {
    let awaited = awaited.iter().map(|&(trigger, refnum)| {
        let trigger = literal(trigger);
        let refnum = refnum.map(literal).map_or(quote!(None), |refnum| quote!(Some(#refnum)));
        quote!(__rt::Wanted { trigger: #trigger, refnum: ::core::option::Option::#refnum })
    });
    let (body, declared) = (literal(*body), origin.to_string());
    quote!(__rt::Arm { wanted: &[#(#awaited),*], body: #body, declared: #declared })
}
