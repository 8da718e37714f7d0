//! The Rust of a ported crate: a struct and its impls for each chare, and the placeholders.

use std::collections::{BTreeMap, HashSet};

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::outline::Outline;
use super::placeholders::{self, Home, Needs};
use super::tidy::Tidier;
use crate::emit::generics::{self, Template};
use crate::emit::sdag;
use crate::emit::signature::{self, Output, Signature};
use crate::model::{
    Bound, Chare, ChareKind, Field, Generic, Init, Message, Module, Namespace, Origin, Returns,
    Type,
};
use crate::names;

const HEAD: &str = "\
// These lints go quiet as the methods are filled in, and the names made Rust's.
#![allow(dead_code, nonstandard_style, unused_imports, unused_variables)]
";

pub struct Skeleton {
    pub path: &'static str,
    pub code: String,
    pub placeholders: usize,
    pub needs_bytemuck: bool,
}

impl Skeleton {
    pub fn new(modules: &[Module]) -> Self {
        let needs = Needs::of(modules);
        let mut writer = Writer {
            needs: &needs,
            outline: Outline::default(),
            structs: BTreeMap::new(),
            values: HashSet::new(),
            names: HashSet::new(),
            placeholders: 0,
            needs_bytemuck: false,
        };
        let (mut main, mut inits) = (None, Vec::new());
        for module in modules {
            inits.extend(&module.inits);
            module.root.visit(&mut |namespace| {
                writer.namespace(module, namespace);
                inits.extend(namespace.chares.iter().flat_map(|chare| &chare.inits));
                let is_ported = module.origin.path == modules[0].origin.path;
                main = main
                    .or(namespace.chares.iter().find(|it| is_ported && it.kind == ChareKind::Main));
            });
        }
        writer.placeholders();
        inits.into_iter().for_each(|init| writer.init(init));

        let Writer { mut outline, names, placeholders, needs_bytemuck, .. } = writer;
        if let Some(Chare { path, .. }) = main {
            outline
                .add(quote!(fn main() -> ::std::process::ExitCode { charmeuse::run::<#path>() }));
        }
        let mut tidier = Tidier::new(names);
        let items = outline.print(&[], &mut tidier);
        let includes: String = modules
            .iter()
            .map(|it| format!("charmeuse::include_ci!(pub {:?});\n", it.name))
            .collect();
        let mut parts = vec![HEAD.to_owned(), tidier.imports(), includes, items];
        parts.retain(|part| !part.is_empty());
        let path = if main.is_some() { "src/main.rs" } else { "src/lib.rs" };
        Self { path, code: parts.join("\n"), placeholders, needs_bytemuck }
    }
}

struct Writer<'a> {
    needs: &'a Needs<'a>,
    outline: Outline,
    /// Those written so far, each with the head of an inherent `impl`.
    structs: BTreeMap<Home, TokenStream>,
    /// The same for functions and constants.
    values: HashSet<Home>,
    /// Every name of a type or a module.
    names: HashSet<Ident>,
    placeholders: usize,
    needs_bytemuck: bool,
}

impl Writer<'_> {
    fn namespace(&mut self, module: &Module, namespace: &Namespace) {
        for glob in &namespace.globs {
            self.names.extend(glob.segments.iter().cloned());
            self.outline.module(&glob.segments);
        }
        // A message may be declared once without its fields, and again with them.
        let mut messages: Vec<_> = namespace.messages.iter().collect();
        messages.sort_by_key(|message| message.fields.is_empty());
        messages.into_iter().for_each(|message| self.message(message));
        namespace.chares.iter().for_each(|chare| self.chare(module, chare));
    }

    fn message(&mut self, Message { path, generics, fields, origin }: &Message) {
        let docs =
            format!(" The message at {}. Add the other fields of its C++ class.", origin.short());
        let fields = fields.iter().map(|Field { name, ty, is_array, .. }| match is_array {
            true => quote!(pub #name: ::std::vec::Vec<#ty>),
            false => quote!(pub #name: #ty),
        });
        let derives = quote!(#[derive(Clone, ::serde::Serialize, ::serde::Deserialize)]);
        let fields: Vec<_> = fields.collect();
        let derives = if fields.is_empty() {
            self.derives(&path.segments).unwrap_or(derives)
        } else {
            derives
        };
        self.structure(
            &path.segments,
            quote!(#[doc = #docs] #derives),
            &generics.parameters,
            fields,
        );
    }

    fn chare(&mut self, module: &Module, chare: &Chare) {
        let (name, home) = (&chare.declared.name, &chare.path.segments);
        let docs = format!(" The chare at {}. Its state goes here.", chare.declared.origin.short());
        let derives = self.derives(home);
        self.structure(
            home,
            quote!(#[doc = #docs] #derives),
            &chare.generics.parameters,
            Vec::new(),
        );

        let namespace = &home[..home.len() - 1];
        let (outline, ty) = (self.outline.module(namespace), generics::ty(chare));
        let mut generated = vec![names::entries_trait(name), names::proxy(name)];
        let Template { declared, bounds, .. } = Template::new(&chare.generics);
        let entries = generics::entries_trait(chare);
        let head = quote!(impl<#declared> #entries for #ty where #bounds);
        outline.add_impl(head, signature::of_chare(chare).iter().map(method));
        for (template, signatures) in signature::of_templates(chare) {
            self.names.extend(template.generics.parameters.iter().map(|it| it.name.clone()));
            generated.push(names::entry_trait(name, &template.declared.name));
            let Template { declared: own, bounds: own_bounds, .. } =
                Template::new(&template.generics);
            let entry = generics::trait_of(chare, template);
            let head = quote!(impl<#declared #own> #entry for #ty where #bounds #own_bounds);
            outline.add_impl(head, signatures.iter().map(method));
        }
        if chare.is_array_map {
            let head = quote!(impl<#declared> ::charmeuse::ArrayMap for #ty where #bounds);
            let pe_of = quote!(
                fn pe_of(&self, index: Self::Key) -> usize {
                    todo!()
                }
            );
            outline.add_impl(
                head,
                [
                    quote!(
                        type Key = usize;
                    ),
                    pe_of,
                ],
            );
        }
        let module = names::escaped(&module.name);
        outline.imports.extend(quote!(use crate::#module #(::#namespace)*::{#(#generated),*};));
        self.names.extend(generated);
    }

    /// All that any use of a struct without fields can ask of it, if anything mentions it.
    fn derives(&self, home: &Home) -> Option<TokenStream> {
        self.needs.types.contains_key(home).then(|| {
            quote! {
                #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
                #[derive(::serde::Serialize, ::serde::Deserialize)]
            }
        })
    }

    fn structure(
        &mut self,
        home: &Home,
        attributes: TokenStream,
        generics: &[Generic],
        fields: Vec<TokenStream>,
    ) {
        let declared = quote!(#(#generics),*);
        self.define(home, attributes, generics, declared, fields);
    }

    fn define(
        &mut self,
        home: &Home,
        attributes: TokenStream,
        generics: &[Generic],
        declared: TokenStream,
        mut fields: Vec<TokenStream>,
    ) {
        let Some((name, module)) = home.split_last().filter(|_| !self.structs.contains_key(home))
        else {
            return;
        };
        if generics::types(generics).next().is_some() {
            let phantom = generics::phantom(generics);
            fields.push(quote!(pub types: #phantom));
        }
        let ty = generics::applied(name, generics);
        self.structs.insert(home.clone(), quote!(impl<#(#generics),*> #ty));
        self.names.extend(home.iter().chain(generics.iter().map(|it| &it.name)).cloned());
        let outline = self.outline.module(module);
        outline.add(quote!(#attributes pub struct #name<#declared> { #(#fields),* }));
        if self.needs.types.get(home).is_some_and(|it| it.bounds.contains(&Bound::UserIndex)) {
            let types = generics::types(generics);
            let bounds = quote!(#(#types: ::charmeuse::Param + ::core::fmt::Debug),*);
            outline
                .add(quote!(impl<#(#generics),*> ::charmeuse::UserIndex for #ty where #bounds {}));
        }
    }

    fn placeholders(&mut self) {
        let needs = self.needs;
        for (home, needed) in needs.types.iter() {
            if self.structs.contains_key(home) {
                continue;
            }
            let (mark, derives, generics) =
                (self.mark("type", needed.origin), self.derives(home), needed.generics());
            // With defaults, it can be named with fewer arguments.
            let defaults = generics
                .iter()
                .map(|it| it.constant.map_or(quote!(()), |ty| zero(&Type::Primitive(ty))));
            let declared = quote!(#(#generics = #defaults),*);
            let is_plain = self.is_plain(home);
            self.needs_bytemuck |= is_plain;
            let plain = is_plain.then(
                || quote!(#[derive(::bytemuck::Pod, ::bytemuck::Zeroable)] #[repr(transparent)]),
            );
            let fields = is_plain.then(|| quote!(pub unknown: u8)).into_iter().collect();
            self.define(home, quote!(#mark #derives #plain), &generics, declared, fields);
        }
        for (home, (ty, origin)) in &needs.constants {
            let (mark, name) = (self.mark("constant", origin), home.last());
            let is_plain = placeholders::home(ty).is_some_and(|home| self.is_plain(&home));
            let value = if is_plain { quote!(#ty { unknown: 0 }) } else { zero(ty) };
            self.value(home, quote!(#mark pub const #name: #ty = #value;));
        }
    }

    fn is_plain(&self, home: &Home) -> bool {
        self.needs.types.get(home).is_some_and(|it| it.bounds.contains(&Bound::Plain))
    }

    fn mark(&mut self, what: &str, origin: &Origin) -> TokenStream {
        self.placeholders += 1;
        let docs = format!(" PLACEHOLDER for the C++ {what} that {} names.", origin.short());
        quote!(#[doc = #docs])
    }

    fn init(&mut self, Init { owner, path, arguments, origin, .. }: &Init) {
        let owner = owner.as_ref().and_then(placeholders::home).unwrap_or_default();
        let home = [owner, path.segments.clone()].concat();
        let generics =
            placeholders::generics(arguments.iter().map(|it| self.needs.constant_type(it, &[])));
        let (name, docs) = (home.last(), format!(" Runs at start-up, as {} says.", origin.short()));
        let function = quote!(#[doc = #docs] pub fn #name<#(#generics),*>(init: &::charmeuse::Init) { todo!() });
        self.value(&home, function);
    }

    /// Puts a function or a constant in its module, or in an `impl` if that is a struct.
    fn value(&mut self, home: &Home, item: TokenStream) {
        if !self.values.insert(home.clone()) {
            return;
        }
        let parent = &home[..home.len() - 1];
        self.names.extend(parent.iter().cloned());
        match self.structs.get(parent) {
            Some(head) => {
                self.outline.module(&parent[..parent.len() - 1]).add_impl(head.clone(), [item])
            }
            None => self.outline.module(parent).add(item),
        }
    }
}

fn zero(ty: &Type) -> TokenStream {
    match ty {
        &Type::BOOL => quote!(false),
        Type::Primitive(ty) if ty.is_float() => quote!(0.0),
        Type::Primitive(_) => quote!(0),
        _ => quote!(#ty {}),
    }
}

fn method(
    Signature { name, parameters, output, regular, origin, cpp, .. }: &Signature,
) -> TokenStream {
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
