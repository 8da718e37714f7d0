//! Writes a chare's trait impls for a ported crate, with a `todo!()` for each method.

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::module_tree::ModuleTree;
use crate::emit::generics::{self, SplitGenerics};
use crate::emit::sdag;
use crate::emit::signature::{Output, Signature};
use crate::emit::trait_methods;
use crate::model::{Chare, ReturnType};
use crate::names;

/// Adds the chare's impls to its module, and returns the generated names that they need in scope.
pub fn write(chare: &Chare, module_tree: &mut ModuleTree) -> Vec<Ident> {
    let (name, ty) = (&chare.declared.name, generics::ty(chare));
    let SplitGenerics { declared, bounds, .. } = SplitGenerics::new(&chare.generics);
    let entries = generics::entries_trait(chare);
    let head = quote!(impl<#declared> #entries for #ty where #bounds);
    module_tree.add_impl(head, trait_methods::of_chare(chare).iter().map(method));

    let mut generated = vec![names::entries_trait(name), names::proxy(name)];
    for (template, signatures) in trait_methods::of_templates(chare) {
        generated.push(names::entry_trait(name, &template.declared.name));
        let SplitGenerics { declared: own, bounds: own_bounds, .. } =
            SplitGenerics::new(&template.generics);
        let entry = generics::trait_of(chare, template);
        let head = quote!(impl<#declared #own> #entry for #ty where #bounds #own_bounds);
        module_tree.add_impl(head, signatures.iter().map(method));
    }
    if chare.is_array_map {
        let head = quote!(impl<#declared> ::charmeuse::ArrayMap for #ty where #bounds);
        let key = quote! { type Key = usize; };
        let pe_of = quote! { fn pe_of(&self, index: Self::Key) -> usize { todo!() } };
        module_tree.add_impl(head, [key, pe_of]);
    }
    generated
}

fn method(signature: &Signature) -> TokenStream {
    let Signature { name, parameters, output, regular, origin, cpp, .. } = signature;
    let (asyncness, returns) = match output {
        Output::Chare => (None, quote!(-> Self)),
        Output::Sync(returns) => (None, arrow(returns)),
        Output::Async(returns) => (Some(quote!(async)), arrow(returns)),
    };
    let (attribute, name) = match regular {
        Some(regular) => (quote!(#[::charmeuse::entry(post)]), *regular),
        None => (quote!(#[::charmeuse::entry]), name),
    };
    let docs = cpp.map(|cpp| sdag::cpp_docs(cpp, &origin.short()));
    quote! {
        #docs
        #attribute
        #asyncness fn #name(#parameters) #returns {
            todo!()
        }
    }
}

fn arrow(returns: &ReturnType) -> TokenStream {
    match returns {
        ReturnType::Nothing => quote!(),
        ReturnType::Value(ty) => quote!(-> #ty),
    }
}
