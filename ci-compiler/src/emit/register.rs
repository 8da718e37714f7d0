//! The function that tells a runtime about a module and those that it imports.

use proc_macro2::TokenStream;
use quote::quote;

use crate::model::{Chare, ChareKind, Init, Module, Per};
use crate::names;

pub fn emit(module: &Module) -> TokenStream {
    let imports = &module.imports;
    let readonlies = module.readonlies.iter().map(|readonly| &readonly.declared.name);
    let inits = module.inits.iter().map(init);
    let chares = module.chares.iter().map(chare);
    quote! {
        #[doc(hidden)]
        pub fn __register(registry: &mut __rt::Registry) {
            if registry.module(::core::module_path!()) {
                #(super::#imports::__register(registry);)*
                #(registry.readonly(&#readonlies);)*
                #(#inits)*
                #(#chares)*
            }
        }
    }
}

fn init(Init { per, ci_name, path, origin }: &Init) -> TokenStream {
    let register = match per {
        Per::Process => quote!(init_node),
        Per::Pe => quote!(init_proc),
    };
    let name = format!("{ci_name} ({})", origin.short());
    quote!(registry.#register(#name, |init| ::charmeuse::Outcome::into_result(#path(init)));)
}

fn chare(chare: &Chare) -> TokenStream {
    let marker = |method| names::marker(&chare.declared.name, method);
    let new = marker(&chare.constructor.declared.name);
    let constructor = match chare.kind {
        ChareKind::Main => quote!(),
        ChareKind::Singleton => quote!(registry.chare_constructor::<#new>();),
        ChareKind::Array => quote!(registry.array_constructor::<#new>();),
        ChareKind::Group => quote!(registry.group_constructor::<#new>();),
        ChareKind::NodeGroup => quote!(registry.node_constructor::<#new>();),
    };
    let entries = chare.entries.iter().map(|entry| {
        let register =
            if entry.callback().is_some() { quote!(callback_entry) } else { quote!(entry) };
        let marker = marker(&entry.method.declared.name);
        quote!(registry.#register::<#marker>();)
    });
    quote!(#constructor #(#entries)*)
}
