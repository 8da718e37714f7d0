//! The function that runs the user's code.
//!
//! That code is pasted as text, after formatting, so that rustc quotes it as the user wrote it.

use proc_macro2::TokenStream;
use quote::quote;

use super::{literal, scope, stub};
use crate::lower::{Fragment, Gives, Run};
use crate::model::Chare;
use crate::model::sdag::{Code, Line, Mention, Scope, Script, Source};

/// How the stand-in for a fragment's code is printed.
const PLACEHOLDER: &str = "__code! {}";
/// How a statement that puts a variable back begins.
const PUT_BACK: &str = "*__scopes";

/// `run_fragment`, with a placeholder for each fragment's code.
pub fn function(chare: &Chare, script: &Script, fragments: &[Fragment]) -> TokenStream {
    let numbers = (0..fragments.len()).map(literal);
    let arms = fragments.iter().map(|fragment| match fragment {
        Fragment::Run(run) => arm(chare, script, run),
        Fragment::Drop(dead) => {
            let places = dead.iter().map(|&(slot, scope)| scope::place(scope, slot));
            quote!(#(#places.take();)* __rt::Value::Done)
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
        ) -> __rt::Result<__rt::Value> {
            #body
        }
    }
}

fn arm(chare: &Chare, script: &Script, run @ Run { code, gives, kept }: &Run) -> TokenStream {
    let (source, pasted) = match &code.source {
        Source::Pasted(pasted) => (quote!(__code! {}), Some(pasted)),
        Source::Method(method) => (stub::call(chare, script, method, run), None),
    };
    let take = code.mentions.iter().map(|Mention { variable, .. }| {
        let (name, place) = (&variable.name, scope::place(variable.scope, variable.slot));
        quote!(#[allow(unused)] let mut #name = #place.take().unwrap();)
    });
    let put_back: TokenStream = (kept.iter())
        .map(|(variable, _)| {
            let (name, place) = (&variable.name, scope::place(variable.scope, variable.slot));
            quote!(*#place = ::core::option::Option::Some(#name);)
        })
        .collect();
    let rest = match *gives {
        Gives::Nothing => {
            // The closure catches a `return`. Elsewhere it would only get in the way: a variable
            // that it moves and then assigns would stay moved.
            let run = if pasted.is_some_and(|pasted| pasted.mentions_return) {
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
            quote!(#run #[allow(unreachable_code)] { #put_back __rt::Value::Done })
        }
        Gives::Truth => {
            quote!(let __value: bool = #source; #put_back __rt::Value::Truth(__value))
        }
        // rustc would make it an `i32`. This type has room for both `i64` and `u64`.
        Gives::Number if pasted.is_some_and(|pasted| pasted.is_bare_integer) => {
            quote!(let __value: i128 = #source; __rt::Value::number(__value))
        }
        Gives::Number => quote!(let __value = #source; #put_back __rt::Value::number(__value)),
        Gives::Variable(number) => {
            let ty = &script.loop_variables[number].ty;
            let scope = scope::value(chare, Scope::For(number), [quote!(__value)]);
            quote! {
                let __value: #ty = #source;
                #put_back
                __scopes.push(#scope);
                __rt::Value::Done
            }
        }
    };
    quote!(#(#take)* #rest)
}

/// Replaces the placeholders in `formatted`, and ends each line of the user's with its position.
pub fn paste(formatted: &str, fragments: &[Fragment]) -> String {
    let mut runs = fragments.iter().filter_map(|fragment| match fragment {
        Fragment::Run(Run { code: Code { source: Source::Pasted(pasted), .. }, kept, .. }) => {
            Some((pasted, kept))
        }
        _ => None,
    });
    let (mut kept, mut is_putting_back) = ([].iter(), false);
    let mut pasted = String::new();
    for line in formatted.lines() {
        is_putting_back |= line.trim_start().starts_with(PUT_BACK);
        if let Some((before, after)) = line.split_once(PLACEHOLDER)
            && let Some((code, variables)) = runs.next()
        {
            pasted += &cited(before, &code.lines, after);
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

fn cited(before: &str, lines: &[Line], after: &str) -> String {
    let mut cited = before.to_owned();
    for (number, Line { text, origin }) in (1..).zip(lines) {
        let after = if number == lines.len() { after } else { "" };
        cited += &match text.trim_end() {
            "" => format!("{after}\n"),
            text => format!("{text}{after} // {}\n", origin.short()),
        };
    }
    cited
}
