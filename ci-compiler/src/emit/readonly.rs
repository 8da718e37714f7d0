//! Emits the `static` for a readonly variable.

use proc_macro2::TokenStream;
use quote::quote;

use super::docs;
use crate::model::{DeclarationInfo, Readonly};

pub fn emit(
    Readonly { declared, ty, is_copied }: &Readonly,
    visibility: &TokenStream,
) -> TokenStream {
    let DeclarationInfo { ci_name, name, .. } = declared;
    let docs = docs(declared, &format!("The readonly `{ci_name}`."));
    let (holder, new) = if *is_copied {
        (quote!(Readonly), quote!(readonly))
    } else {
        (quote!(SharedReadonly), quote!(shared_readonly))
    };
    quote! {
        #docs
        #visibility static #name: ::charmeuse::#holder<#ty> = __rt::#new(::core::module_path!(), #ci_name);
    }
}
