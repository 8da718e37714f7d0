//! A chare's trait impls, with a `todo!()` for each method.

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::outline::Outline;
use crate::emit::generics::{self, Template};
use crate::emit::sdag;
use crate::emit::signature::{self, Output, Signature};
use crate::model::{Chare, Returns};
use crate::names;

/// Returns the generated names that they need in scope.
pub fn write(chare: &Chare, outline: &mut Outline) -> Vec<Ident> {
    let (name, ty) = (&chare.declared.name, generics::ty(chare));
    let Template { declared, bounds, .. } = Template::new(&chare.generics);
    let entries = generics::entries_trait(chare);
    let head = quote!(impl<#declared> #entries for #ty where #bounds);
    outline.add_impl(head, signature::of_chare(chare).iter().map(method));

    let mut generated = vec![names::entries_trait(name), names::proxy(name)];
    for (template, signatures) in signature::of_templates(chare) {
        generated.push(names::entry_trait(name, &template.declared.name));
        let Template { declared: own, bounds: own_bounds, .. } = Template::new(&template.generics);
        let entry = generics::trait_of(chare, template);
        let head = quote!(impl<#declared #own> #entry for #ty where #bounds #own_bounds);
        outline.add_impl(head, signatures.iter().map(method));
    }
    if chare.is_array_map {
        let head = quote!(impl<#declared> ::charmeuse::ArrayMap for #ty where #bounds);
        let key = quote! { type Key = usize; };
        let pe_of = quote! { fn pe_of(&self, index: Self::Key) -> usize { todo!() } };
        outline.add_impl(head, [key, pe_of]);
    }
    generated
}

fn method(signature: &Signature) -> TokenStream {
    let Signature { name, parameters, output, regular, origin, cpp, .. } = signature;
    let (asyncness, returns) = match output {
        Output::Chare => (None, quote!(-> Self)),
        Output::Now(returns) => (None, arrow(returns)),
        Output::Later(returns) => (Some(quote!(async)), arrow(returns)),
    };
    let (attribute, name) = match regular {
        Some(regular) => (quote!(#[::charmeuse::entry(post)]), *regular),
        None => (quote!(#[::charmeuse::entry]), name),
    };
    let docs = cpp.map(|cpp| sdag::quotation(cpp, &origin.short()));
    quote! {
        #docs
        #attribute
        #asyncness fn #name(#parameters) #returns {
            todo!()
        }
    }
}

fn arrow(returns: &Returns) -> TokenStream {
    match returns {
        Returns::Nothing => quote!(),
        Returns::Value(ty) => quote!(-> #ty),
    }
}
