//! The function that tells a runtime about a module and those that it imports.

use proc_macro2::TokenStream;
use quote::quote;

use crate::model::{Chare, ChareKind, Module};
use crate::names;

pub fn emit(module: &Module) -> TokenStream {
    let imports = &module.imports;
    let readonlies = module.readonlies.iter().map(|readonly| &readonly.declared.name);
    let chares = module.chares.iter().map(chare);
    quote! {
        #[doc(hidden)]
        pub fn __register(registry: &mut __rt::Registry) {
            if registry.module(::core::module_path!()) {
                #(super::#imports::__register(registry);)*
                #(registry.readonly(&#readonlies);)*
                #(#chares)*
            }
        }
    }
}

fn chare(chare: &Chare) -> TokenStream {
    let marker = |method| names::marker(&chare.declared.name, method);
    let new = marker(&chare.constructor.declared.name);
    let constructor = match chare.kind {
        ChareKind::Main => quote!(),
        ChareKind::NodeGroup => quote!(registry.node_constructor::<#new>();),
        _ => quote!(registry.constructor::<#new>();),
    };
    let entries = chare.entries.iter().map(|entry| {
        let register = if entry.can_be_callback() { quote!(callback_entry) } else { quote!(entry) };
        let marker = marker(&entry.declared.name);
        quote!(registry.#register::<#marker>();)
    });
    quote!(#constructor #(#entries)*)
}
