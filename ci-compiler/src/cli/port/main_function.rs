//! Writes the `fn main` of a ported crate.

use proc_macro2::TokenStream;
use quote::quote;

use super::definitions::Definitions;
use crate::model::{Chare, Generic, Instance, Module, Primitive};
use crate::names;

/// Adds the function that runs `main`. A template is run as the last instance that a file names, or else with arguments
/// that are marked as placeholders.
pub fn write(main: &Chare, modules: &[Module], definitions: &mut Definitions) {
    let Chare { path, generics, declared, .. } = main;
    let (mark, ty) = match last_instance(main, modules) {
        _ if generics.is_empty() => (quote!(), quote!(#path)),
        Some(Instance { arguments, .. }) => (quote!(), quote!(#path<#(#arguments),*>)),
        None => {
            let arguments = generics.parameters.iter().map(any_argument);
            let what = format!("the arguments of the template at {}", declared.origin.short());
            (definitions.mark_as(&what), quote!(#path<#(#arguments),*>))
        }
    };
    definitions.module_tree.add(quote! {
        #mark
        fn main() -> ::std::process::ExitCode { charmeuse::run::<#ty>() }
    });
}

fn last_instance<'a>(main: &Chare, modules: &'a [Module]) -> Option<&'a Instance> {
    let register = names::register_chare(&main.declared.name);
    let mut instances = Vec::new();
    modules
        .iter()
        .for_each(|it| it.root.visit(&mut |namespace| instances.extend(&namespace.instances)));
    instances.into_iter().rfind(|it| it.register.segments.last() == Some(&register))
}

/// Returns an argument that meets every bound that a main chare can put on the parameter.
fn any_argument(parameter: &Generic) -> TokenStream {
    match parameter.constant {
        None => quote!(f64),
        Some(Primitive::BOOL) => quote!(false),
        Some(_) => quote!(1),
    }
}
