//! Expands `#[charmeuse::test]` into a `#[test]` that runs the function under a layout of PEs and processes.

use charmeuse_ci::rust_syntax::Uses;
use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::Parser;
use syn::{Error, Expr, ItemFn, Result, parse_quote};

pub fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let ([mut pes, mut processes, mut seeds, mut balancer, mut timeout], mut uses) =
        ([const { None::<Expr> }; 5], Uses::default());
    let parser = syn::meta::parser(|argument| {
        let slot = match argument.path.require_ident()?.to_string().as_str() {
            "pes" => &mut pes,
            "processes" => &mut processes,
            "sim" => &mut seeds,
            "balancer" => &mut balancer,
            "timeout" => &mut timeout,
            "uses" => return uses.parse_list(argument.input),
            _ => {
                return Err(argument
                    .error("expected `pes = N`, `processes = N`, `sim = SEEDS`, `balancer = \"NAME\"`, `timeout = SECONDS` or `uses(...)`"));
            }
        };
        match slot.replace(argument.value()?.parse()?) {
            None => Ok(()),
            Some(_) => Err(argument.error("this is given twice")),
        }
    });
    parser.parse2(arguments)?;

    let mut function: ItemFn = syn::parse2(item)?;
    let (attributes, name, Uses(chares)) =
        (std::mem::take(&mut function.attrs), &function.sig.ident, uses);
    let outcome = match (function.sig.asyncness, function.sig.inputs.len()) {
        (None, 0) if chares.is_empty() => quote!(#name()),
        (Some(_), 1) => quote! {
            ::charmeuse::Job::new().call::<(#(#chares,)*), _>(async |cx| ::charmeuse::Outcome::into_result(#name(cx).await))?
        },
        _ => {
            let message = "a test is a `fn` without parameters, or an `async fn` that takes `cx: &AsyncCx<Caller>` and may have `uses`";
            return Err(Error::new_spanned(&function.sig, message));
        }
    };
    let outcome = if function.sig.asyncness.is_some() {
        outcome
    } else {
        quote!(::charmeuse::Outcome::into_result(#outcome))
    };
    let seeds = seeds.map(|seeds| parse_quote!(::std::vec::Vec::from_iter(#seeds)));
    let [pes, processes, seeds, balancer, timeout] = [pes, processes, seeds, balancer, timeout]
        .map(|given| match given {
            Some(value) => quote!(::core::option::Option::Some(#value)),
            None => quote!(::core::option::Option::None),
        });
    Ok(quote! {
        #[::core::prelude::v1::test]
        #(#attributes)*
        fn #name() {
            #function
            ::charmeuse::__private::TestArguments { pes: #pes, processes: #processes, sim: #seeds, balancer: #balancer, timeout: #timeout }
                .run(|| #outcome);
        }
    })
}
