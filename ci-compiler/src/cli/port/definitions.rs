//! Writes the structs, constants and functions of a ported crate, each once and in its own module.

use std::collections::{BTreeMap, HashSet};

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::aliases::CratePath;
use super::missing::{self, MissingItems};
use super::module_tree::ModuleTree;
use crate::emit::generics;
use crate::model::{Bound, Chare, Field, Generic, Init, Message, SourceLine, Type};

/// The items of the ported crate that have been written so far.
pub struct Definitions<'a> {
    missing: &'a MissingItems<'a>,
    pub module_tree: ModuleTree,
    /// Every name that the crate gives to a type or a module.
    pub names: HashSet<Ident>,
    /// How many items are marked PLACEHOLDER.
    pub placeholders: usize,
    pub needs_bytemuck: bool,
    /// The structs that are defined, each with the head of its inherent `impl`.
    structs: BTreeMap<CratePath, TokenStream>,
    /// The functions and constants that are defined.
    values: HashSet<CratePath>,
}

/// The description of a struct to define.
struct Struct<'a> {
    crate_path: &'a CratePath,
    attributes: TokenStream,
    generics: &'a [Generic],
    /// Gives `= default`, or nothing, for each generic parameter.
    default: fn(&Generic) -> TokenStream,
    fields: Vec<TokenStream>,
}

impl<'a> Struct<'a> {
    fn new(crate_path: &'a CratePath, attributes: TokenStream, generics: &'a [Generic]) -> Self {
        Self { crate_path, attributes, generics, default: |_| quote!(), fields: Vec::new() }
    }
}

impl<'a> Definitions<'a> {
    pub fn new(missing: &'a MissingItems<'a>) -> Self {
        Self {
            missing,
            module_tree: ModuleTree::default(),
            names: HashSet::new(),
            placeholders: 0,
            needs_bytemuck: false,
            structs: BTreeMap::new(),
            values: HashSet::new(),
        }
    }

    pub fn message(&mut self, Message { path, generics, fields, origin }: &Message) {
        let (crate_path, origin) = (&path.segments, origin.short());
        let docs = format!(" The message at {origin}. Add the other fields of its C++ class.");
        let derives = self.derives(crate_path, &[]).filter(|_| fields.is_empty());
        let derives =
            derives.unwrap_or(quote!(#[derive(Clone, ::serde::Serialize, ::serde::Deserialize)]));
        let fields = fields.iter().map(|Field { name, ty, is_array, .. }| match is_array {
            true => quote!(pub #name: ::std::vec::Vec<#ty>),
            false => quote!(pub #name: #ty),
        });
        let bare = Struct::new(crate_path, quote!(#[doc = #docs] #derives), &generics.parameters);
        self.define(Struct { fields: fields.collect(), ..bare });
    }

    pub fn chare(&mut self, Chare { declared, path, generics, .. }: &Chare) {
        let docs = format!(" The chare at {}. Its state goes here.", declared.origin.short());
        let (crate_path, generics) = (&path.segments, &generics.parameters);
        let derives = self
            .derives(crate_path, &[])
            .unwrap_or(quote!(#[derive(::serde::Serialize, ::serde::Deserialize)]));
        let unbounded = serde_for_any(generics);
        self.define(Struct::new(crate_path, quote!(#[doc = #docs] #derives #unbounded), generics));
    }

    /// Defines a placeholder for each missing type and constant, and the re-exports.
    pub fn placeholders(&mut self) {
        let missing = self.missing;
        for alias in missing.aliases.iter() {
            let (name, module) = alias.split_last().expect("a path has a name");
            self.module_tree.module(module).imports.extend(quote!(pub use crate::#name;));
        }
        for (crate_path, needed) in &missing.types {
            let is_in_prelude = matches!(&crate_path[..], [name] if name == "Checkpointed");
            if !self.structs.contains_key(crate_path) && !is_in_prelude {
                self.placeholder(crate_path, &needed.generics(), needed.origin);
            }
        }
        for (crate_path, (ty, origin)) in &missing.constants {
            let (mark, name) = (self.mark("constant", origin), crate_path.last());
            let is_plain = missing
                .crate_path(ty)
                .is_some_and(|crate_path| self.must_be(&crate_path, Bound::Plain));
            let value = if is_plain { quote!(#ty { unknown: 0 }) } else { zero(ty) };
            self.value(crate_path, quote!(#mark pub const #name: #ty = #value;));
        }
    }

    fn placeholder(&mut self, crate_path: &CratePath, generics: &[Generic], origin: &SourceLine) {
        let (mark, derives) = (self.mark("type", origin), self.derives(crate_path, generics));
        let mut placeholder = Struct::new(crate_path, quote!(#mark #derives), generics);
        // Defaults let the type be named with fewer arguments.
        placeholder.default = |generic| {
            let default = generic.constant.map_or(quote!(()), |ty| zero(&Type::Primitive(ty)));
            quote!(= #default)
        };
        if self.must_be(crate_path, Bound::Plain) {
            self.needs_bytemuck = true;
            placeholder.fields.push(quote!(pub unknown: u8));
            placeholder.attributes.extend(quote! {
                #[derive(::bytemuck::Pod, ::bytemuck::Zeroable)]
                #[repr(transparent)]
            });
        }
        self.define(placeholder);
        if generics::types(generics).next().is_some() {
            let (name, module) = crate_path.split_last().expect("a path has a name");
            let (ty, module_tree) =
                (generics::applied(name, generics), self.module_tree.module(module));
            module_tree.add(
                quote!(impl<#(#generics),*> Clone for #ty { fn clone(&self) -> Self { *self } }),
            );
            module_tree.add(quote!(impl<#(#generics),*> Copy for #ty {}));
        }
    }

    pub fn init(&mut self, Init { owner, path, arguments, origin, .. }: &Init) {
        let owner =
            owner.as_ref().and_then(|owner| self.missing.crate_path(owner)).unwrap_or_default();
        let crate_path = self.missing.aliases.resolve(&[owner, path.segments.clone()].concat());
        let generics =
            missing::generics(arguments.iter().map(|it| self.missing.constant_type(it, &[])));
        let (name, docs) =
            (crate_path.last(), format!(" Runs at start-up, as {} says.", origin.short()));
        let function = quote! {
            #[doc = #docs]
            pub fn #name<#(#generics),*>(init: &::charmeuse::Init) { todo!() }
        };
        self.value(&crate_path, function);
    }

    fn mark(&mut self, what: &str, origin: &SourceLine) -> TokenStream {
        self.mark_as(&format!("the C++ {what} that {} names", origin.short()))
    }

    /// Counts a placeholder, and returns the doc comment that marks it.
    pub fn mark_as(&mut self, what: &str) -> TokenStream {
        self.placeholders += 1;
        let docs = format!(" PLACEHOLDER for {what}.");
        quote!(#[doc = #docs])
    }

    fn must_be(&self, crate_path: &CratePath, bound: Bound) -> bool {
        self.missing.types.get(crate_path).is_some_and(|needed| needed.bounds.contains(&bound))
    }

    /// Returns every derive that a use of a fieldless struct could need, or `None` if no
    /// declaration uses the struct.
    ///
    /// A struct with type parameters among its `generics` can be sent whatever its arguments are, and so has `Clone` and
    /// `Copy` written out: a derive would ask them of each argument.
    fn derives(&self, crate_path: &CratePath, generics: &[Generic]) -> Option<TokenStream> {
        let unbounded = serde_for_any(generics);
        let copy = unbounded.is_none().then(|| quote!(Clone, Copy,));
        self.missing.types.contains_key(crate_path).then(|| {
            quote! {
                #[derive(#copy Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
                #[derive(::serde::Serialize, ::serde::Deserialize)]
                #unbounded
            }
        })
    }

    fn define(&mut self, Struct { crate_path, attributes, generics, default, mut fields }: Struct) {
        if self.structs.contains_key(crate_path) {
            return;
        }
        let (name, module) = crate_path.split_last().expect("a path has a name");
        let (ty, types) =
            (generics::applied(name, generics), Vec::from_iter(generics::types(generics)));
        if !types.is_empty() {
            let phantom = generics::phantom(generics);
            fields.push(quote!(pub _types: #phantom));
        }
        self.structs.insert(crate_path.clone(), quote!(impl<#(#generics),*> #ty));
        self.names.extend(crate_path.iter().chain(generics.iter().map(|it| &it.name)).cloned());

        let (is_index, defaults) =
            (self.must_be(crate_path, Bound::UserIndex), generics.iter().map(default));
        let module_tree = self.module_tree.module(module);
        module_tree
            .add(quote!(#attributes pub struct #name<#(#generics #defaults),*> { #(#fields),* }));
        if is_index {
            module_tree.add(quote! {
                impl<#(#generics),*> ::charmeuse::UserIndex for #ty
                where #(#types: ::charmeuse::Param + ::core::fmt::Debug),* {}
            });
        }
    }

    /// Adds a function or a constant to its module, or to an `impl` if its parent is a struct.
    fn value(&mut self, crate_path: &CratePath, item: TokenStream) {
        if !self.values.insert(crate_path.clone()) {
            return;
        }
        let parent = &crate_path[..crate_path.len() - 1];
        self.names.extend(parent.iter().cloned());
        match self.structs.get(parent) {
            Some(head) => {
                self.module_tree.module(&parent[..parent.len() - 1]).add_impl(head.clone(), [item])
            }
            None => self.module_tree.module(parent).add(item),
        }
    }
}

/// Returns the attribute that keeps serde's derives from putting bounds on a struct's type parameters, if it has any.
fn serde_for_any(generics: &[Generic]) -> Option<TokenStream> {
    generics::types(generics).next().map(|_| quote!(#[serde(bound = "")]))
}

fn zero(ty: &Type) -> TokenStream {
    match ty {
        &Type::BOOL => quote!(false),
        Type::Primitive(ty) if ty.is_float() => quote!(0.0),
        Type::Primitive(_) => quote!(0),
        _ => quote!(#ty {}),
    }
}
