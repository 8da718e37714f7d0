//! The structs, constants and functions of a ported crate, each defined once and in its module.

use std::collections::{BTreeMap, HashSet};

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::needs::{self, Home, Needs};
use super::outline::Outline;
use crate::emit::generics;
use crate::model::{Bound, Chare, Field, Generic, Init, Message, Origin, Type};

pub struct Definitions<'a> {
    needs: &'a Needs<'a>,
    pub outline: Outline,
    /// Every name of a type or a module.
    pub names: HashSet<Ident>,
    pub placeholders: usize,
    pub needs_bytemuck: bool,
    /// Those written so far, each with the head of an inherent `impl`.
    structs: BTreeMap<Home, TokenStream>,
    /// The same for functions and constants.
    values: HashSet<Home>,
}

struct Struct<'a> {
    home: &'a Home,
    attributes: TokenStream,
    generics: &'a [Generic],
    /// For each of those, `= default` or nothing.
    default: fn(&Generic) -> TokenStream,
    fields: Vec<TokenStream>,
}

impl<'a> Struct<'a> {
    fn new(home: &'a Home, attributes: TokenStream, generics: &'a [Generic]) -> Self {
        Self { home, attributes, generics, default: |_| quote!(), fields: Vec::new() }
    }
}

impl<'a> Definitions<'a> {
    pub fn new(needs: &'a Needs<'a>) -> Self {
        Self {
            needs,
            outline: Outline::default(),
            names: HashSet::new(),
            placeholders: 0,
            needs_bytemuck: false,
            structs: BTreeMap::new(),
            values: HashSet::new(),
        }
    }

    pub fn message(&mut self, Message { path, generics, fields, origin }: &Message) {
        let (home, origin) = (&path.segments, origin.short());
        let docs = format!(" The message at {origin}. Add the other fields of its C++ class.");
        let derives = self.derives(home).filter(|_| fields.is_empty());
        let derives =
            derives.unwrap_or(quote!(#[derive(Clone, ::serde::Serialize, ::serde::Deserialize)]));
        let fields = fields.iter().map(|Field { name, ty, is_array, .. }| match is_array {
            true => quote!(pub #name: ::std::vec::Vec<#ty>),
            false => quote!(pub #name: #ty),
        });
        let bare = Struct::new(home, quote!(#[doc = #docs] #derives), &generics.parameters);
        self.define(Struct { fields: fields.collect(), ..bare });
    }

    pub fn chare(&mut self, Chare { declared, path, generics, .. }: &Chare) {
        let docs = format!(" The chare at {}. Its state goes here.", declared.origin.short());
        let (home, derives) = (&path.segments, self.derives(&path.segments));
        self.define(Struct::new(home, quote!(#[doc = #docs] #derives), &generics.parameters));
    }

    /// Defines all that is needed and has not been defined.
    pub fn placeholders(&mut self) {
        let needs = self.needs;
        for alias in needs.aliases.iter() {
            let (name, module) = alias.split_last().expect("a path has a name");
            self.outline.module(module).imports.extend(quote!(pub use crate::#name;));
        }
        for (home, needed) in &needs.types {
            if !self.structs.contains_key(home) {
                self.placeholder(home, &needed.generics(), needed.origin);
            }
        }
        for (home, (ty, origin)) in &needs.constants {
            let (mark, name) = (self.mark("constant", origin), home.last());
            let is_plain = needs.home(ty).is_some_and(|home| self.must_be(&home, Bound::Plain));
            let value = if is_plain { quote!(#ty { unknown: 0 }) } else { zero(ty) };
            self.value(home, quote!(#mark pub const #name: #ty = #value;));
        }
    }

    fn placeholder(&mut self, home: &Home, generics: &[Generic], origin: &Origin) {
        let (mark, derives) = (self.mark("type", origin), self.derives(home));
        let mut placeholder = Struct::new(home, quote!(#mark #derives), generics);
        // So that it can be named with fewer arguments.
        placeholder.default = |generic| {
            let default = generic.constant.map_or(quote!(()), |ty| zero(&Type::Primitive(ty)));
            quote!(= #default)
        };
        if self.must_be(home, Bound::Plain) {
            self.needs_bytemuck = true;
            placeholder.fields.push(quote!(pub unknown: u8));
            placeholder.attributes.extend(quote! {
                #[derive(::bytemuck::Pod, ::bytemuck::Zeroable)]
                #[repr(transparent)]
            });
        }
        self.define(placeholder);
    }

    pub fn init(&mut self, Init { owner, path, arguments, origin, .. }: &Init) {
        let owner = owner.as_ref().and_then(|owner| self.needs.home(owner)).unwrap_or_default();
        let home = self.needs.aliases.resolve(&[owner, path.segments.clone()].concat());
        let generics =
            needs::generics(arguments.iter().map(|it| self.needs.constant_type(it, &[])));
        let (name, docs) = (home.last(), format!(" Runs at start-up, as {} says.", origin.short()));
        let function = quote! {
            #[doc = #docs]
            pub fn #name<#(#generics),*>(init: &::charmeuse::Init) { todo!() }
        };
        self.value(&home, function);
    }

    fn mark(&mut self, what: &str, origin: &Origin) -> TokenStream {
        self.placeholders += 1;
        let docs = format!(" PLACEHOLDER for the C++ {what} that {} names.", origin.short());
        quote!(#[doc = #docs])
    }

    fn must_be(&self, home: &Home, bound: Bound) -> bool {
        self.needs.types.get(home).is_some_and(|needed| needed.bounds.contains(&bound))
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

    fn define(&mut self, Struct { home, attributes, generics, default, mut fields }: Struct) {
        if self.structs.contains_key(home) {
            return;
        }
        let (name, module) = home.split_last().expect("a path has a name");
        let (ty, types) =
            (generics::applied(name, generics), Vec::from_iter(generics::types(generics)));
        if !types.is_empty() {
            let phantom = generics::phantom(generics);
            fields.push(quote!(pub _types: #phantom));
        }
        self.structs.insert(home.clone(), quote!(impl<#(#generics),*> #ty));
        self.names.extend(home.iter().chain(generics.iter().map(|it| &it.name)).cloned());

        let (is_index, defaults) =
            (self.must_be(home, Bound::UserIndex), generics.iter().map(default));
        let outline = self.outline.module(module);
        outline
            .add(quote!(#attributes pub struct #name<#(#generics #defaults),*> { #(#fields),* }));
        if is_index {
            outline.add(quote! {
                impl<#(#generics),*> ::charmeuse::UserIndex for #ty
                where #(#types: ::charmeuse::Param + ::core::fmt::Debug),* {}
            });
        }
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
