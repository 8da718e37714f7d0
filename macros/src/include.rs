//! Expands `include_ci!` into a module that includes the generated file from `OUT_DIR`.

use charmeuse_ci::rust_syntax::Uses;
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::{Error, LitStr, Result, Token, Visibility};

use crate::lints;

const NO_BUILD_SCRIPT: &str = "`include_ci!` needs a build script: create build.rs, \
    and call `charmeuse_ci::compile(\"src/<file>.ci\")` in its `main`";

const USAGE: &str = "expected the name of a `.ci` module, as in `include_ci!(\"hello\")`";

pub fn expand(input: TokenStream) -> Result<TokenStream> {
    let (visibility, name, uses) = arguments.parse2(input)?;
    let module = module_name(&name)?;
    let doc = format!(" Generated from the `.ci` module `{}`.", name.value());
    let file = format!("/charmeuse/{}.rs", name.value());
    let body = quote_spanned! {name.span()=>
        ::core::include!(::core::concat!(::core::env!("OUT_DIR", #NO_BUILD_SCRIPT), #file));
    };
    // An included file cannot have inner attributes.
    let lints = lints::allowed_in_generated_code();
    Ok(quote! {
        #[doc = #doc]
        #lints
        #visibility mod #module {
            #body
            #uses
        }
    })
}

fn arguments(input: ParseStream) -> Result<(Visibility, LitStr, Uses)> {
    let visibility = input.parse()?;
    let name = input.parse().map_err(|error| Error::new(error.span(), USAGE))?;
    let mut uses = Uses::default();
    if input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
        let word: Ident = input.parse()?;
        if word != "uses" {
            return Err(Error::new(
                word.span(),
                "expected `uses(...)`, with chares that `#[chare]` declares",
            ));
        }
        uses.parse_list(input)?;
    }
    Ok((visibility, name, uses))
}

/// Escapes keywords as `charmeuse-ci` does when one module refers to another.
fn module_name(literal: &LitStr) -> Result<Ident> {
    let (name, span) = (literal.value(), literal.span());
    let is_identifier = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_identifier {
        let message = "expected the name that follows `module` or `mainmodule` in the `.ci` file, \
            not a file name";
        return Err(Error::new(span, message));
    }
    Ok(match name.as_str() {
        "self" | "Self" | "crate" | "super" | "_" => format_ident!("{name}_", span = span),
        // syn does not know that the 2024 edition reserves `gen`.
        _ if name == "gen" || syn::parse_str::<Ident>(&name).is_err() => {
            Ident::new_raw(&name, span)
        }
        _ => Ident::new(&name, span),
    })
}

#[cfg(test)]
mod tests {
    use quote::ToTokens;
    use syn::ItemMod;

    use super::*;

    fn module(input: TokenStream) -> ItemMod {
        syn::parse2(expand(input).unwrap()).unwrap()
    }

    #[test]
    fn keeps_the_visibility() {
        assert!(matches!(module(quote!("m")).vis, Visibility::Inherited));
        assert_eq!(module(quote!(pub(crate) "m")).vis.to_token_stream().to_string(), "pub (crate)");
    }

    #[test]
    fn escapes_the_module_but_not_its_file() {
        for (name, escaped) in [("myMod", "myMod"), ("type", "r#type"), ("self", "self_")] {
            let module = module(quote!(#name));
            assert_eq!(module.ident, escaped);
            let code = module.to_token_stream().to_string();
            assert!(code.contains(&format!("\"/charmeuse/{name}.rs\"")), "{code}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_module_name() {
        for name in ["src/post.ci", "my-module", "2d", ""] {
            assert!(expand(quote!(#name)).unwrap_err().to_string().contains("not a file name"));
        }
        assert_eq!(expand(quote!(post)).unwrap_err().to_string(), USAGE);
    }
}
