//! The function that runs the user's code.
//!
//! That code is pasted as text, after formatting, so that rustc quotes it as the user wrote it.

use proc_macro2::TokenStream;
use quote::quote;

use super::{literal, scope};
use crate::lower::{Fragment, Gives};
use crate::model::Chare;
use crate::model::sdag::{Line, Scope, Script};
use crate::names;

/// How the stand-in for a fragment's code is printed.
const PLACEHOLDER: &str = "__code! {}";
/// How a statement that puts a variable back begins.
const PUT_BACK: &str = "*__scopes";

/// `run_fragment`, with a placeholder for each fragment's code.
pub fn function(chare: &Chare, script: &Script, fragments: &[Fragment]) -> TokenStream {
    let scope = names::scope(&chare.declared.name);
    let numbers = (0..fragments.len()).map(literal);
    let arms = fragments.iter().map(|fragment| arm(chare, script, fragment));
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
            __scopes: &mut __rt::Scopes<'_, #scope>,
        ) -> __rt::Result<__rt::Value> {
            #body
        }
    }
}

fn arm(chare: &Chare, script: &Script, Fragment { code, gives, kept }: &Fragment) -> TokenStream {
    let take = code.variables.iter().map(|variable| {
        let (name, place) = (&variable.name, scope::place(variable));
        quote!(#[allow(unused)] let mut #name = #place.take().unwrap();)
    });
    let put_back: TokenStream = (kept.iter())
        .map(|variable| {
            let (name, place) = (&variable.name, scope::place(variable));
            quote!(*#place = ::core::option::Option::Some(#name);)
        })
        .collect();
    let rest = match *gives {
        Gives::Nothing => {
            // The closure catches a `return`. Elsewhere it would only get in the way: a variable
            // that it moves and then assigns would stay moved.
            let run = if code.mentions_return {
                quote! {
                    #[allow(clippy::redundant_closure_call)]
                    (|| -> __rt::Result<()> {
                        __code! {}
                        #[allow(unreachable_code)]
                        ::core::result::Result::Ok(())
                    })()?;
                }
            } else {
                quote!(__code! {})
            };
            quote!(#run #[allow(unreachable_code)] { #put_back __rt::Value::Done })
        }
        Gives::Truth => {
            quote!(let __value: bool = __code! {}; #put_back __rt::Value::Truth(__value))
        }
        Gives::Number => quote!(let __value = __code! {}; #put_back __rt::Value::number(__value)),
        Gives::Variable(number) => {
            let (ty, _) = &script.loop_variables[number];
            let scope = scope::value(chare, Scope::For(number), [quote!(__value)]);
            quote! {
                let __value: #ty = __code! {};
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
    let mut fragments = fragments.iter();
    let mut latest = None;
    let mut pasted = String::new();
    for line in formatted.lines() {
        if let Some((before, after)) = line.split_once(PLACEHOLDER)
            && let Some(fragment) = fragments.next()
        {
            pasted += &cited(before, &fragment.code.lines, after);
            latest = fragment.code.lines.first();
        } else if let Some(Line { origin, .. }) = latest
            && line.trim_start().starts_with(PUT_BACK)
        {
            // This is the line that rustc quotes when the code has moved the variable.
            pasted += &format!("{line} // needed again after {}\n", origin.short());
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
        cited += &match text.trim() {
            "" => format!("{after}\n"),
            _ => format!("{text}{after} // {}\n", origin.short()),
        };
    }
    cited
}
