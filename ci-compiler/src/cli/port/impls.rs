//! Writes a chare's trait impls for a ported crate, with a `todo!()` for each method.

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::cpp::CppCode;
use super::module_tree::ModuleTree;
use crate::emit::generics::{self, SplitGenerics};
use crate::emit::sdag;
use crate::emit::signature::{Output, Signature};
use crate::emit::trait_methods;
use crate::model::{Chare, ChareKind, EntryKind, ReturnType, Type};
use crate::names;

/// What the impls of one chare depend on, beside its own declaration.
pub struct Program<'a> {
    pub chares: Vec<&'a Chare>,
    pub code: &'a CppCode,
}

/// Adds the chare's impls to its module, and returns the generated names that they need in scope.
pub fn write(chare: &Chare, program: &Program, module_tree: &mut ModuleTree) -> Vec<Ident> {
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
        let key = map_key(chare, program);
        let pe_of = quote! { fn pe_of(&self, index: Self::Key) -> usize { todo!() } };
        module_tree.add_impl(head, [key, pe_of]);
    }
    let head = quote!(impl<#declared> ::charmeuse::Migratable for #ty where #bounds);
    module_tree.add_impl(head, at_sync_members(chare, program.code));
    generated
}

/// Writes a map's `Key`: the index of the array that it is named after, as `CellMap` is after `Cell`, or else of the first.
fn map_key(map: &Chare, program: &Program) -> TokenStream {
    let arrays =
        program.chares.iter().filter(|it| it.kind == ChareKind::Array && !it.index.is_generic());
    let shared_name = |array: &Chare| {
        let name = array.declared.name.to_string();
        if map.declared.name.to_string().contains(&name) { name.len() } else { 0 }
    };
    // A type of the user's is named relative to its array's namespace.
    let is_beside = |array: &Chare| {
        array.path.segments.split_last().map(|it| it.1)
            == map.path.segments.split_last().map(|it| it.1)
    };
    let arrays =
        arrays.filter(|it| is_beside(it) || matches!(it.index, Type::USIZE | Type::Array(..)));
    match arrays.rev().max_by_key(|it| shared_name(it)) {
        Some(Chare { index, declared, .. }) => {
            let docs = format!(
                " The index of `{}`. Change it if this places another array.",
                declared.name
            );
            quote! { #[doc = #docs] type Key = #index; }
        }
        None => quote! { type Key = usize; },
    }
}

/// Writes the members of `Migratable` that an array needs in order to call `at_sync`.
fn at_sync_members(chare: &Chare, code: &CppCode) -> Vec<TokenStream> {
    let class = &chare.declared.ci_name;
    // An array that opts in and never calls `at_sync` holds up all others, so an entry that is merely declared counts only if
    // the class cannot be asked.
    let is_resumed = chare
        .resume_entry()
        .is_some_and(|entry| matches!(entry.kind, EntryKind::Trigger(_)) || !code.has_class(class));
    if chare.kind != ChareKind::Array || !(is_resumed || code.uses_at_sync(class)) {
        return Vec::new();
    }
    let constant = quote! { const USES_AT_SYNC: bool = true; };
    match chare.resume_entry() {
        Some(entry) => {
            let name = &entry.method.declared.ci_name;
            let docs = format!(
                " Call `cx.at_sync()` in place of `AtSync()`. The runtime then sends `{name}`."
            );
            vec![quote!(#[doc = #docs] #constant)]
        }
        None => vec![
            constant,
            quote! { fn resume_from_sync(&mut self, cx: &::charmeuse::Cx<Self>) { todo!() } },
        ],
    }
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
