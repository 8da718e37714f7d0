//! Emits `run_fragment`, the function through which the runtime runs the user's code inside SDAG.
//!
//! That code is pasted as text, after formatting, so that rustc quotes it as the user wrote it.

use proc_macro2::TokenStream;
use quote::quote;

use super::{literal, scope, stub};
use crate::lower::{CodeFragment, Fragment, ResultKind};
use crate::model::Chare;
use crate::model::sdag::{Code, CodeLine, CodeSource, Scope, SdagProgram, VariableUse};

/// The formatted text of the macro call that marks where a fragment's code is pasted.
const PLACEHOLDER: &str = "__code! {}";
/// The start of a formatted statement that moves a variable back into its scope.
const PUT_BACK: &str = "*__scopes";

/// Emits `run_fragment`, with a placeholder for each fragment's code.
pub fn function(chare: &Chare, sdag: &SdagProgram, fragments: &[Fragment]) -> TokenStream {
    let numbers = (0..fragments.len()).map(literal);
    let arms = fragments.iter().map(|fragment| match fragment {
        Fragment::Code(run) => arm(chare, sdag, run),
        Fragment::Drop(dead) => {
            let field_refs = dead.iter().map(|&(slot, scope)| scope::field_ref(scope, slot));
            quote!(#(#field_refs.take();)* __rt::FragmentValue::Done)
        }
    });
    let body = if fragments.is_empty() {
        quote!(::core::unreachable!())
    } else {
        quote! {
            ::core::result::Result::Ok(match __fragment {
                #(#numbers => { #arms })*
                _ => ::core::unreachable!(),
            })
        }
    };
    quote! {
        // A block needs its braces in the `.ci` file.
        #[allow(unused_braces)]
        fn run_fragment(
            &mut self,
            #[allow(unused_variables)] cx: &::charmeuse::Cx<Self>,
            __fragment: u32,
            __scopes: &mut __rt::Scopes<'_, Self::Scope>,
        ) -> __rt::Result<__rt::FragmentValue> {
            #body
        }
    }
}

fn arm(
    chare: &Chare,
    sdag: &SdagProgram,
    run @ CodeFragment { code, result_kind, kept }: &CodeFragment,
) -> TokenStream {
    let (source, pasted) = match &code.source {
        CodeSource::Rust(pasted) => (quote!(__code! {}), Some(pasted)),
        CodeSource::Cpp(method) => (stub::call(chare, sdag, method, run), None),
    };
    let take = code.variable_uses.iter().map(|VariableUse { variable, .. }| {
        let (name, field_ref) = (&variable.name, scope::field_ref(variable.scope, variable.slot));
        quote!(#[allow(unused)] let mut #name = #field_ref.take().unwrap();)
    });
    let put_back: TokenStream = (kept.iter())
        .map(|(variable, _)| {
            let (name, field_ref) =
                (&variable.name, scope::field_ref(variable.scope, variable.slot));
            quote!(*#field_ref = ::core::option::Option::Some(#name);)
        })
        .collect();
    let rest = match *result_kind {
        ResultKind::Nothing => {
            // The closure catches a `return`. It is used only then, because a variable that a
            // closure moves and then assigns stays moved.
            let run = if pasted.is_some_and(|pasted| pasted.has_return) {
                quote! {
                    #[allow(clippy::redundant_closure_call)]
                    (|| -> __rt::Result<()> {
                        __code! {}
                        #[allow(unreachable_code)]
                        ::core::result::Result::Ok(())
                    })()?;
                }
            } else if pasted.is_some() {
                source
            } else {
                quote!(#source;)
            };
            quote!(#run #[allow(unreachable_code)] { #put_back __rt::FragmentValue::Done })
        }
        ResultKind::Bool => {
            quote!(let __value: bool = #source; #put_back __rt::FragmentValue::Truth(__value))
        }
        // rustc would infer `i32` for a bare literal, whereas `i128` holds any `i64` or `u64`.
        ResultKind::Number if pasted.is_some_and(|pasted| pasted.is_bare_integer) => {
            quote!(let __value: i128 = #source; __rt::FragmentValue::number(__value))
        }
        ResultKind::Number => {
            quote!(let __value = #source; #put_back __rt::FragmentValue::number(__value))
        }
        ResultKind::Variable(number) => {
            let ty = &sdag.loop_variables[number].ty;
            let scope = scope::value(chare, Scope::For(number), [quote!(__value)]);
            quote! {
                let __value: #ty = #source;
                #put_back
                __scopes.push(#scope);
                __rt::FragmentValue::Done
            }
        }
    };
    quote!(#(#take)* #rest)
}

/// Replaces the placeholders in `formatted` with the user's code, and ends each line of that with
/// its `.ci` line.
pub fn paste(formatted: &str, fragments: &[Fragment]) -> String {
    let mut runs = fragments.iter().filter_map(|fragment| match fragment {
        Fragment::Code(CodeFragment {
            code: Code { source: CodeSource::Rust(pasted), .. },
            kept,
            ..
        }) => Some((pasted, kept)),
        _ => None,
    });
    let (mut kept, mut is_putting_back) = ([].iter(), false);
    let mut pasted = String::new();
    for line in formatted.lines() {
        is_putting_back |= line.trim_start().starts_with(PUT_BACK);
        if let Some((before, after)) = line.split_once(PLACEHOLDER)
            && let Some((code, variables)) = runs.next()
        {
            pasted += &annotated(before, &code.lines, after);
            kept = variables.iter();
        } else if is_putting_back
            && line.ends_with([';', ','])
            && let Some((_, needed)) = kept.next()
        {
            // rustc quotes the line with the variable's name when the code has moved it. The
            // statement may be wrapped, so that need not be its first.
            is_putting_back = false;
            pasted += &format!("{line} // needed again at {}\n", needed.short());
        } else {
            pasted += &format!("{line}\n");
        }
    }
    pasted
}

fn annotated(before: &str, lines: &[CodeLine], after: &str) -> String {
    let mut annotated = before.to_owned();
    for (number, CodeLine { text, origin }) in (1..).zip(lines) {
        let after = if number == lines.len() { after } else { "" };
        annotated += &match text.trim_end() {
            "" => format!("{after}\n"),
            text => format!("{text}{after} // {}\n", origin.short()),
        };
    }
    annotated
}
