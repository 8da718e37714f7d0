//! Emits the functions that run a chare's SDAG.
//!
//! `take_steps` is a loop around a `match`, with an arm for each step that can be jumped to or resumed at. It takes every step but
//! those that choose, fork or end. The runtime takes those, and calls `evaluate` for their reference numbers and bounds.

use std::collections::BTreeSet;

use proc_macro2::TokenStream;
use quote::quote;

use super::fragment::Fragments;
use super::literal;
use crate::lower::{Arm, FragmentId, Label, StateMachine, Step};

pub fn functions(machine: &StateMachine, fragments: &mut Fragments) -> TokenStream {
    let (take_steps, evaluate) = (take_steps(machine, fragments), evaluate(machine, fragments));
    quote!(#take_steps #evaluate)
}

fn take_steps(machine: &StateMachine, fragments: &mut Fragments) -> TokenStream {
    let labels = Vec::from_iter(labels(machine));
    let arms = labels.windows(2).map(|pair| {
        let (label, statements) = (literal(pair[0]), block(machine, pair[0]..pair[1], fragments));
        quote!(#label => { #statements })
    });
    quote! {
        // A block needs its braces in the `.ci` file.
        #[allow(unused_braces, unused_labels, clippy::never_loop, clippy::match_single_binding)]
        #[inline]
        fn take_steps(
            &mut self,
            #[allow(unused_variables)] cx: &::charmeuse::Cx<Self>,
            #[allow(unused_mut)] mut __step: u32,
            __scopes: &mut __rt::Scopes<'_, Self::Scope>,
            __steps: &mut __rt::Steps<'_, Self::Scope>,
        ) -> __rt::Result<__rt::Stop> {
            loop {
                match __step {
                    #(#arms)*
                    _ => ::core::unreachable!(),
                }
            }
        }
    }
}

/// The steps at which a block begins, and the end of the last.
fn labels(machine: &StateMachine) -> BTreeSet<Label> {
    let mut labels = BTreeSet::from_iter(machine.starts.iter().copied());
    for (next, step) in (1..).zip(&machine.steps) {
        match step {
            Step::Run(_) | Step::Serial(..) | Step::Leave(_) => {}
            Step::Unless(_, label) => labels.extend([*label]),
            Step::Jump(label) | Step::Forall { join: label, .. } => labels.extend([next, *label]),
            Step::Case(arms) => labels.extend(arms.iter().map(|arm| arm.body).chain([next])),
            Step::Overlap { branches, join } => labels.extend(branches.iter().chain([&next, join])),
            Step::End => labels.extend([next]),
        }
    }
    labels
}

/// Emits steps of which only the last can jump for certain, or wait.
fn block(
    machine: &StateMachine,
    steps: std::ops::Range<Label>,
    fragments: &mut Fragments,
) -> TokenStream {
    let (mut statements, mut has_checked) = (TokenStream::new(), false);
    for place in steps.clone() {
        let (step, here) = (&machine.steps[place], literal(place));
        let must_check = match *step {
            Step::Run(code) | Step::Unless(code, _) => fragments.may_call(code),
            Step::Serial(..) => true,
            // Even a loop that calls nothing has to end with its job.
            Step::Jump(label) => label <= place && !has_checked,
            _ => lone_trigger(step)
                .and_then(|(_, refnum)| refnum)
                .is_some_and(|it| fragments.may_call(it)),
        };
        has_checked |= must_check;
        let check = must_check.then(|| {
            quote!(if __steps.must_stop() { return ::core::result::Result::Ok(__rt::Stop::Halted(#here)); })
        });
        if must_check && !matches!(step, Step::Jump(_)) {
            statements.extend(quote!(__steps.update_refnum(__scopes);));
        }
        statements.extend(match *step {
            Step::Run(code) => {
                let code = fragments.emit(code);
                quote!(#code #check)
            }
            Step::Serial(code, name) => {
                let code = fragments.emit(code);
                quote!({ let __block = __steps.serial(#name); #code __block.end(); } #check)
            }
            Step::Unless(condition, label) => {
                let (condition, label) = (fragments.emit(condition), literal(label));
                quote!(let __holds = #condition; #check if !__holds { __step = #label; continue; })
            }
            Step::Leave(count) => {
                std::iter::repeat_n(quote!(__scopes.own.leave();), count).collect()
            }
            Step::Jump(label) => {
                let label = literal(label);
                return quote!(#statements #check __step = #label;);
            }
            _ => match lone_trigger(step) {
                Some((trigger, refnum)) => {
                    let wait = wait(place, trigger, refnum, fragments);
                    quote!(#wait #check)
                }
                None => {
                    return quote!(#statements return ::core::result::Result::Ok(__rt::Stop::Branches(#here)););
                }
            },
        });
    }
    let next = literal(steps.end);
    quote!(#statements __step = #next;)
}

/// The trigger and the reference number of a `when` that has just one. Its body is the next step.
fn lone_trigger(step: &Step) -> Option<(usize, Option<FragmentId>)> {
    let Step::Case(arms) = step else { return None };
    let [Arm { awaited, .. }] = &arms[..] else { return None };
    if let [only] = awaited[..] { Some(only) } else { None }
}

fn wait(
    place: Label,
    trigger: usize,
    refnum: Option<FragmentId>,
    fragments: &mut Fragments,
) -> TokenStream {
    let (here, trigger) = (literal(place), literal(trigger));
    let wanted = match refnum.map(|it| fragments.emit(it)) {
        Some(refnum) => {
            quote!(let __refnum = #refnum; let __wanted = __steps.numbered(#trigger, __refnum);)
        }
        None => quote!(let __wanted = __steps.any(#trigger);),
    };
    quote! {
        #wanted
        if !__steps.take(__scopes, __wanted) {
            return ::core::result::Result::Ok(__rt::Stop::Lacks(#here, __wanted));
        }
    }
}

fn evaluate(machine: &StateMachine, fragments: &mut Fragments) -> Option<TokenStream> {
    let of_step = |step: &Step| match *step {
        Step::Case(ref arms) if lone_trigger(step).is_none() => {
            arms.iter().flat_map(|arm| &arm.awaited).filter_map(|&(_, refnum)| refnum).collect()
        }
        Step::Forall { low, high, stride, .. } => vec![low, high, stride],
        _ => Vec::new(),
    };
    let arms = Vec::from_iter(machine.steps.iter().flat_map(of_step).map(|expression| {
        let (number, code) = (literal(expression), fragments.emit(expression));
        quote!(#number => #code,)
    }));
    (!arms.is_empty()).then(|| {
        quote! {
            #[allow(unused_braces, unused_labels)]
            fn evaluate(
                &mut self,
                #[allow(unused_variables)] cx: &::charmeuse::Cx<Self>,
                __expression: u32,
                __scopes: &mut __rt::Scopes<'_, Self::Scope>,
            ) -> __rt::Result<i128> {
                ::core::result::Result::Ok(match __expression {
                    #(#arms)*
                    _ => ::core::unreachable!(),
                })
            }
        }
    })
}
