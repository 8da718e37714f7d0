//! A post entry's parameters, which the trait only lends, as the regular entry needs them later.
//!
//! One that the user declares by value is cloned. One declared as a reference costs nothing.

use proc_macro2::{Ident, Span};
use syn::spanned::Spanned;
use syn::{FnArg, ImplItemFn, Pat, parse_quote, parse_quote_spanned};

use super::parameter::Parameter;

/// Turns each by-value parameter into a reference, and clones it first thing if it is `needed`.
pub fn borrow_parameters(method: &mut ImplItemFn, needed: impl Fn(&Pat) -> bool) {
    let mut clones = Vec::new();
    for (position, input) in method.sig.inputs.iter_mut().enumerate() {
        let FnArg::Typed(parameter) = input else { continue };
        // A buffer here is a mistake that has been reported.
        if Parameter(parameter).is_reference() || Parameter(parameter).is_buffer() {
            continue;
        }
        let lent = Ident::new(&format!("_lent{position}"), Span::mixed_site());
        let (pattern, ty) =
            (std::mem::replace(&mut *parameter.pat, parse_quote!(#lent)), &parameter.ty);
        let attributes = parameter.attrs.clone();
        parameter.attrs.retain(|attribute| attribute.path().is_ident("cfg"));
        if !matches!(pattern, Pat::Wild(_)) && needed(&pattern) {
            clones.push(
                parse_quote!(#(#attributes)* let #pattern = ::core::clone::Clone::clone(#lent);),
            );
        }
        *parameter.ty = parse_quote_spanned!(ty.span()=> &#ty);
    }
    method.block.stmts.splice(0..0, clones);
}
