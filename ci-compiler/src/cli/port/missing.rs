//! Infers the types and constants that a `.ci` file uses but does not declare, from how it uses
//! them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use proc_macro2::Ident;
use quote::format_ident;
use syn::ext::IdentExt;

use super::aliases::{Aliases, CratePath};
use super::references::{self, Reference};
use crate::model::{
    Argument, Bound, Destination, Generic, Module, Path, Primitive, SourceLine, Type,
};
use crate::names;

/// The types and constants that the ported crate must define.
///
/// An item with an unqualified name is put at the crate's root, where all namespaces see it.
#[derive(Default)]
pub struct MissingItems<'a> {
    /// The types, which include each chare and message that some declaration refers to.
    pub types: BTreeMap<CratePath, MissingType<'a>>,
    pub constants: BTreeMap<CratePath, (Type, &'a SourceLine)>,
    pub aliases: Aliases,
}

/// What is known about one type that the ported crate must define.
pub struct MissingType<'a> {
    /// For each template parameter, its type if it is a constant.
    parameter_kinds: Vec<Option<Primitive>>,
    /// Every path by which the file refers to the type.
    paths: BTreeSet<CratePath>,
    pub bounds: HashSet<Bound>,
    pub origin: &'a SourceLine,
}

impl MissingType<'_> {
    pub fn generics(&self) -> Vec<Generic> {
        generics(self.parameter_kinds.iter().copied())
    }
}

/// Makes generic parameters named `T0`, `const N1` and so on.
pub fn generics(parameter_kinds: impl Iterator<Item = Option<Primitive>>) -> Vec<Generic> {
    let letter = |constant: Option<_>| if constant.is_some() { 'N' } else { 'T' };
    let generic = |(position, constant)| Generic {
        name: format_ident!("{}{}", letter(constant), position),
        constant,
    };
    parameter_kinds.enumerate().map(generic).collect()
}

impl<'a> MissingItems<'a> {
    pub fn of(modules: &'a [Module]) -> Self {
        let mut missing = Self { aliases: Aliases::of(modules), ..Self::default() };
        let mut references = Vec::new();
        for module in modules {
            references.extend(module.inits.iter().map(Reference::of_init));
            module.root.visit(&mut |namespace| references.extend(references::within(namespace)));
        }
        for Reference { ty, default, origin, .. } in &references {
            if let (Some(ty), Some(path)) = (ty, default) {
                let crate_path = missing.aliases.resolve(&path.segments);
                missing.constants.insert(crate_path, ((*ty).clone(), origin));
            }
        }
        // A name is a constant if any use shows that it is. So is any other name that is passed for
        // the same template parameter, which the second pass finds.
        references.iter().for_each(|reference| missing.note_constants(reference));
        references.iter().for_each(|reference| missing.note_types(reference));
        references.iter().for_each(|reference| missing.note_constants(reference));
        missing.types.retain(|crate_path, _| !missing.constants.contains_key(crate_path));

        // The bounds of templates are not traced to single arguments, so each argument gets all.
        let is_generic = |reference: &&Reference| reference.ty.is_some_and(Type::is_generic);
        let inherited: HashSet<_> =
            references.iter().filter(is_generic).filter_map(|it| it.bound).collect();
        for reference in &references {
            let bounds = if reference.ty.is_some() {
                reference.bound.into_iter().collect()
            } else {
                inherited.clone()
            };
            for ty in reference.types() {
                let Some(crate_path) = missing.crate_path(ty) else { continue };
                missing.types.entry(crate_path).and_modify(|needed| needed.bounds.extend(&bounds));
            }
        }
        missing
    }

    fn note_constants(&mut self, reference: &Reference<'a>) {
        let lists = reference.types().into_iter().map(|ty| (self.crate_path(ty), ty.arguments()));
        for (owner, arguments) in
            Vec::from_iter(lists).into_iter().chain([(None, reference.arguments)])
        {
            let parameter_kinds = owner
                .and_then(|owner| self.types.get(&owner))
                .map_or(&[][..], |it| &it.parameter_kinds);
            for (position, argument) in arguments.iter().enumerate() {
                let (path, ty) = match (argument, parameter_kinds.get(position)) {
                    (Argument::Constant(path, ty), _) => (path, ty),
                    (Argument::Type(Type::User(path, _)), Some(Some(ty))) => (path, ty),
                    _ => continue,
                };
                // A default converts to its parameter's type, but a template's argument does not.
                let (crate_path, ty) = (self.aliases.resolve(&path.segments), Type::Primitive(*ty));
                let constant =
                    self.constants.entry(crate_path).or_insert((ty.clone(), reference.origin));
                constant.0 = ty;
            }
        }
    }

    fn note_types(&mut self, reference: &Reference<'a>) {
        for ty in reference.types() {
            let Some(path) = path(ty) else { continue };
            let mut given: Vec<_> = ty
                .arguments()
                .iter()
                .map(|it| self.constant_type(it, &reference.generics))
                .collect();
            // A proxy to an element or a section says so with one more argument.
            if matches!(ty, Type::Proxy(proxy) if proxy.destination != Destination::Whole) {
                given.push(None);
            }
            let new = MissingType {
                parameter_kinds: Vec::new(),
                paths: BTreeSet::new(),
                bounds: HashSet::new(),
                origin: reference.origin,
            };
            let MissingType { parameter_kinds, paths, .. } =
                self.types.entry(self.aliases.resolve(&path)).or_insert(new);
            paths.insert(path);
            parameter_kinds.resize(parameter_kinds.len().max(given.len()), None);
            for (kind, given) in parameter_kinds.iter_mut().zip(given) {
                // A literal counts as `i64` but fits any integer type, so any other use overrides
                // it.
                *kind =
                    if *kind == Some(Primitive::I64) { given.or(*kind) } else { kind.or(given) };
            }
        }
    }

    /// Returns the type of a constant argument, or `None` if the argument is a type.
    pub fn constant_type(&self, argument: &Argument, generics: &[&[Generic]]) -> Option<Primitive> {
        match argument {
            Argument::Number(_) => Some(Primitive::I64),
            Argument::Bool(_) => Some(Primitive::BOOL),
            Argument::Constant(_, ty) => Some(*ty),
            Argument::Generic(name) => {
                generics.iter().copied().flatten().find(|it| it.name == *name)?.constant
            }
            Argument::Type(ty) => match self.constants.get(&self.crate_path(ty)?)? {
                (Type::Primitive(ty), _) => Some(*ty),
                _ => None,
            },
        }
    }

    /// Returns the path at which the ported crate must define `ty`, or `None` if it is not the
    /// crate's to define.
    pub fn crate_path(&self, ty: &Type) -> Option<CratePath> {
        Some(self.aliases.resolve(&path(ty)?))
    }
}

/// Returns the path by which generated code refers to a type that the ported crate must define.
fn path(ty: &Type) -> Option<CratePath> {
    match ty {
        Type::User(Path { segments, .. }, _) if segments[0] == "std" => None,
        Type::User(path, _) | Type::Declared(path, _) => Some(path.segments.clone()),
        Type::Proxy(proxy) if !proxy.is_resolved => Some(proxy.path.segments.clone()),
        // Only `renamings` maps types in a ported project.
        Type::Verbatim(text, _) => syn::parse_str(text).ok().map(|name| vec![name]),
        _ => None,
    }
}

/// Returns `map_type` pairs for the types that Rust cannot have where the file puts them: inside
/// another type, or under a generated module's name. Each key is a path without its first `omitted`
/// segments.
pub fn renamings(modules: &[Module], omitted: usize) -> Vec<(String, String)> {
    let MissingItems { types, .. } = MissingItems::of(modules);
    let included: BTreeSet<_> = modules.iter().map(|module| names::escaped(&module.name)).collect();
    let is_inside_type = |crate_path: &CratePath| {
        (1..crate_path.len()).any(|len| types.contains_key(&crate_path[..len]))
    };
    let words = |path: &[Ident]| Vec::from_iter(path.iter().map(|it| it.unraw().to_string()));
    let mut renamings = Vec::new();
    for (crate_path, needed) in &types {
        if !is_inside_type(crate_path) && !included.contains(&crate_path[0]) {
            continue;
        }
        let mut name = words(crate_path);
        name.extend((crate_path.len() == 1).then(|| "Type".to_owned()));
        let paths = needed.paths.iter().filter(|path| path.len() > omitted);
        renamings
            .extend(paths.map(|path| {
                (words(&path[omitted..]).join("::"), names::joined(&name).to_string())
            }));
    }
    renamings
}
