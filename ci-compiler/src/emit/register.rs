//! Emits the functions that register a module's declarations, and the instances of templates, with
//! the runtime.

use proc_macro2::TokenStream;
use quote::quote;

use super::generics::{self, SplitGenerics};
use super::printer::Printer;
use super::{assumptions, marker, resume};
use crate::model::{
    Chare, ChareKind, Destination, Entry, Import, Init, InitScope, Instance, Module, Namespace,
    Proxy,
};
use crate::names;

pub fn module(module: &Module, printer: &Printer) -> String {
    let imports = module.imports.iter().map(|import| &import.name);
    let inits = module.inits.iter().map(init);
    let contents = contents(&module.root);
    // For `uses(...)`, `include_ci!` adds a `__uses` of its own, which hides this one.
    let function = quote! {
        mod __by_default {
            pub(super) fn __uses(_: &mut super::__rt::Registry) {}
        }
        use self::__by_default::*;
        #[doc(hidden)]
        pub fn __register(registry: &mut __rt::Registry) {
            if registry.module(::core::module_path!()) {
                #(super::#imports::__register(registry);)*
                __uses(registry);
                #(#inits)*
                #contents
            }
        }
    };
    let imports = module.imports.iter().map(|Import { name, origin, .. }| {
        format!("{}: `{name}` must be in scope beside `include_ci!`", origin.short())
    });
    printer.commented(function, needs_source_comment, imports.chain(source_comments(&module.root)))
}

pub fn namespace(namespace: &Namespace, printer: &Printer) -> String {
    let contents = contents(namespace);
    let function = quote! {
        #[allow(unused_variables)]
        pub(super) fn __register(registry: &mut __rt::Registry) {
            #contents
        }
    };
    printer.commented(function, needs_source_comment, source_comments(namespace))
}

pub fn contents(
    Namespace { readonlies, chares, instances, children, .. }: &Namespace,
) -> TokenStream {
    let readonlies = readonlies.iter().map(|readonly| &readonly.declared.name);
    let chares = chares.iter().filter(|chare| chare.generics.is_empty()).map(chare);
    let instances = instances.iter().map(
        |Instance { register, arguments, .. }| quote!(#register::<#(#arguments),*>(registry);),
    );
    let children = children.keys();
    quote! {
        #(__rt::probe!(registry, readonly #readonlies);)*
        #(#chares)*
        #(#instances)*
        #(self::#children::__register(registry);)*
    }
}

/// Whether `line` starts the registration of an import or of an instance, which gets a `.ci` line
/// as its comment.
fn needs_source_comment(line: &str) -> bool {
    line.contains("__register") && !line.starts_with("pub") && !line.starts_with("self::")
}

fn source_comments(namespace: &Namespace) -> impl Iterator<Item = String> {
    namespace.instances.iter().map(|instance| instance.origin.short())
}

/// Emits the generic functions that register an instance of a template chare, or of one of its
/// entry templates.
pub fn templates(chare: &Chare) -> TokenStream {
    let name = &chare.declared.name;
    let function = |name, SplitGenerics { declared, bounds, .. }, body| {
        quote! {
            #[doc(hidden)]
            pub fn #name<#declared>(registry: &mut __rt::Registry) where #bounds {
                #body
            }
        }
    };
    let whole = (!chare.generics.is_empty()).then(|| {
        let (ty, inits, body) =
            (generics::ty(chare), chare.inits.iter().map(init), self::chare(chare));
        let body = quote!(if registry.is_new::<#ty>() { #(#inits)* #body });
        function(names::register_chare(name), SplitGenerics::with_entries_bound(chare), body)
    });
    let templates = chare.entries.iter().filter(|it| !it.method.generics.is_empty()).map(|it| {
        let register = names::register_entry(name, &it.method.declared.name);
        function(register, SplitGenerics::of_method(chare, &it.method), entries(chare, &[it]))
    });
    quote!(#whole #(#templates)*)
}

fn init(Init { scope, ci_name, owner, path, arguments, origin }: &Init) -> TokenStream {
    let register = match scope {
        InitScope::Process => quote!(init_node),
        InitScope::Pe => quote!(init_proc),
    };
    let name = format!("{ci_name} ({})", origin.short());
    let owner = owner.iter();
    let function = quote!(#(<#owner>::)* #path::<#(#arguments),*>);
    quote!(registry.#register(#name, |init| ::charmeuse::Outcome::into_result(#function(init)));)
}

fn chare(chare: &Chare) -> TokenStream {
    let constructors = chare.constructors.iter().map(|constructor| {
        let (ty, new) = (generics::ty(chare), marker::name(chare, &constructor.method));
        match chare.kind {
            ChareKind::Main => quote!(registry.main_chare::<#ty>();),
            ChareKind::Singleton => quote!(registry.chare_constructor::<#new>();),
            ChareKind::Array => quote!(registry.array_constructor::<#new>();),
            ChareKind::Group => quote!(registry.group_constructor::<#new>();),
            ChareKind::NodeGroup => quote!(registry.node_constructor::<#new>();),
        }
    });
    let plain = Vec::from_iter(chare.entries.iter().filter(|it| it.method.generics.is_empty()));
    let entries = entries(chare, &plain);
    let ty = generics::ty(chare);
    let resume = resume::register(chare);
    assumptions::guarded(
        chare,
        quote!(#(#constructors)* #entries #resume __rt::probe!(registry, #ty);),
    )
}

/// Registers some entries, and how to pack their messages if the chare is `Migratable`.
fn entries(chare: &Chare, entries: &[&Entry]) -> TokenStream {
    let (ty, markers) =
        (generics::ty(chare), entries.iter().map(|it| marker::name(chare, &it.method)));
    let probe =
        (!entries.is_empty()).then(|| quote!(__rt::probe!(registry, entries #ty: #(#markers),*);));
    entries.iter().map(|it| entry(chare, it)).chain(probe).collect()
}

fn entry(chare: &Chare, entry: &Entry) -> TokenStream {
    let register = if entry.callback().is_some() { quote!(callback_entry) } else { quote!(entry) };
    let marker = marker::name(chare, &entry.method);
    let inherits = entry.inherits.iter().map(|(base, name)| {
        let base = Proxy { destination: Destination::Element, ..chare.bases[*base].clone() };
        quote!(registry.inherit::<#base, #marker>(#name);)
    });
    quote!(registry.#register::<#marker>(); #(#inherits)*)
}
