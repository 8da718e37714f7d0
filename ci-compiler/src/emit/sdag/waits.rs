//! Emits what a restart needs in order to find a saved wait, and to check that its variables were saved.

use proc_macro2::{Literal, TokenStream};
use quote::quote;
use syn::ext::IdentExt;

use super::{literal, scope};
use crate::lower::waits::{Construct, Wait, Waits};

/// Emits the fields of the `Script` that describe its waits.
pub fn tables(Waits { constructs, waits, variables }: &Waits) -> TokenStream {
    let (constructs, waits) = (constructs.iter().map(construct), waits.iter().map(wait));
    let variables = variables.iter().map(|it| it.name.unraw().to_string());
    quote! {
        constructs: &[#(__rt::Construct::#constructs),*],
        waits: &[#(#waits),*],
        variables: &[#(#variables),*],
    }
}

fn construct(construct: &Construct) -> TokenStream {
    match *construct {
        Construct::When { step, arm } => {
            let [step, arm] = [step, arm].map(literal);
            quote!(When { step: #step, arm: #arm })
        }
        Construct::If => quote!(If),
        Construct::Else => quote!(Else),
        Construct::Loop => quote!(Loop),
        Construct::For { variable, number } => {
            let number = literal(number);
            quote!(For { variable: #variable, number: #number })
        }
        Construct::Forall { index, join } => {
            let join = literal(join);
            quote!(Forall { index: #index, join: #join })
        }
        Construct::Overlap { join } => {
            let join = literal(join);
            quote!(Overlap { join: #join })
        }
        Construct::Branch => quote!(Branch),
    }
}

fn wait(Wait { step, within, heads, body, needs }: &Wait) -> TokenStream {
    let [within, needs] = [within, needs].map(|places| places.iter().copied().map(literal));
    let (step, [heads, body]) =
        (literal(*step), [heads, body].map(|it| Literal::u32_unsuffixed(it.0)));
    quote! {
        __rt::Wait { step: #step, within: &[#(#within),*], heads: #heads, body: #body, needs: &[#(#needs),*] }
    }
}

/// Emits the function that tells whether one of the variables in the [`tables`] has a value, if there are any.
pub fn function(Waits { variables, .. }: &Waits) -> Option<TokenStream> {
    let numbers = (0..variables.len()).map(literal);
    let fields = variables.iter().map(|it| scope::field_ref(it.scope, it.slot));
    (!variables.is_empty()).then(|| {
        quote! {
            fn holds_variable(__variable: u32, __scopes: &mut __rt::Scopes<'_, Self::Scope>) -> bool {
                match __variable {
                    #(#numbers => #fields.is_some(),)*
                    _ => ::core::unreachable!(),
                }
            }
        }
    })
}
