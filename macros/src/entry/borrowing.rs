//! Rewrites a post entry to borrow its parameters, as its trait requires, because the regular entry
//! needs them later.
//!
//! A parameter that the user declares by value is cloned. One declared as a reference costs
//! nothing.

use proc_macro2::{Ident, Span};
use syn::spanned::Spanned;
use syn::{FnArg, ImplItemFn, Pat, parse_quote, parse_quote_spanned};

use super::parameter::Parameter;

/// Turns each by-value parameter into a reference. If `needed` accepts its pattern, the method
/// starts by cloning it.
pub fn borrow_parameters(method: &mut ImplItemFn, needed: impl Fn(&Pat) -> bool) {
    let mut clones = Vec::new();
    for (position, input) in method.sig.inputs.iter_mut().enumerate() {
        let FnArg::Typed(parameter) = input else { continue };
        // A buffer here is a mistake that has been reported.
        if Parameter(parameter).is_reference() || Parameter(parameter).is_buffer() {
            continue;
        }
        let borrowed = Ident::new(&format!("_lent{position}"), Span::mixed_site());
        let (pattern, ty) =
            (std::mem::replace(&mut *parameter.pat, parse_quote!(#borrowed)), &parameter.ty);
        let attributes = parameter.attrs.clone();
        parameter.attrs.retain(|attribute| attribute.path().is_ident("cfg"));
        if !matches!(pattern, Pat::Wild(_)) && needed(&pattern) {
            clones.push(
                parse_quote!(#(#attributes)* let #pattern = ::core::clone::Clone::clone(#borrowed);),
            );
        }
        *parameter.ty = parse_quote_spanned!(ty.span()=> &#ty);
    }
    method.block.stmts.splice(0..0, clones);
}
