//! Works out, from how a `.ci` file uses them, the types and constants that it does not declare.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use proc_macro2::Ident;
use quote::format_ident;
use syn::ext::IdentExt;

use super::aliases::Aliases;
use super::mentions::{self, Mention};
use crate::model::{Argument, Bound, Destination, Generic, Module, Origin, Path, Primitive, Type};
use crate::names;

/// A path from the root of the ported crate.
pub type Home = Vec<Ident>;

/// What a file needs from the user. An unqualified name is put at the root, which all namespaces see.
#[derive(Default)]
pub struct Needs<'a> {
    /// Those that stand for chares and messages too, if any declaration mentions them.
    pub types: BTreeMap<Home, NeededType<'a>>,
    pub constants: BTreeMap<Home, (Type, &'a Origin)>,
    pub aliases: Aliases,
}

pub struct NeededType<'a> {
    /// For each template argument, its type if it is a constant.
    slots: Vec<Option<Primitive>>,
    /// Each path that leads to it.
    paths: BTreeSet<Home>,
    pub bounds: HashSet<Bound>,
    pub origin: &'a Origin,
}

impl NeededType<'_> {
    pub fn generics(&self) -> Vec<Generic> {
        generics(self.slots.iter().copied())
    }
}

/// `T0`, `const N1` and so on.
pub fn generics(slots: impl Iterator<Item = Option<Primitive>>) -> Vec<Generic> {
    let letter = |constant: Option<_>| if constant.is_some() { 'N' } else { 'T' };
    let generic = |(place, constant)| Generic {
        name: format_ident!("{}{}", letter(constant), place),
        constant,
    };
    slots.enumerate().map(generic).collect()
}

impl<'a> Needs<'a> {
    pub fn of(modules: &'a [Module]) -> Self {
        let mut needs = Self { aliases: Aliases::of(modules), ..Self::default() };
        let mut mentions = Vec::new();
        for module in modules {
            mentions.extend(module.inits.iter().map(Mention::of_init));
            module.root.visit(&mut |namespace| mentions.extend(mentions::within(namespace)));
        }
        for Mention { ty, default, origin, .. } in &mentions {
            if let (Some(ty), Some(path)) = (ty, default) {
                let home = needs.aliases.resolve(&path.segments);
                needs.constants.insert(home, ((*ty).clone(), origin));
            }
        }
        // A name is a constant if any use shows it to be, and so are the names used in its place.
        mentions.iter().for_each(|mention| needs.note_constants(mention));
        mentions.iter().for_each(|mention| needs.note_types(mention));
        mentions.iter().for_each(|mention| needs.note_constants(mention));
        needs.types.retain(|home, _| !needs.constants.contains_key(home));

        // Which argument a template's bound falls on is not traced, so each gets them all.
        let is_generic = |mention: &&Mention| mention.ty.is_some_and(Type::is_generic);
        let inherited: HashSet<_> =
            mentions.iter().filter(is_generic).filter_map(|it| it.bound).collect();
        for mention in &mentions {
            let bounds = if mention.ty.is_some() {
                mention.bound.into_iter().collect()
            } else {
                inherited.clone()
            };
            for ty in mention.types() {
                let Some(home) = needs.home(ty) else { continue };
                needs.types.entry(home).and_modify(|needed| needed.bounds.extend(&bounds));
            }
        }
        needs
    }

    fn note_constants(&mut self, mention: &Mention<'a>) {
        let lists = mention.types().into_iter().map(|ty| (self.home(ty), ty.arguments()));
        for (owner, arguments) in
            Vec::from_iter(lists).into_iter().chain([(None, mention.arguments)])
        {
            let slots =
                owner.and_then(|owner| self.types.get(&owner)).map_or(&[][..], |it| &it.slots);
            for (place, argument) in arguments.iter().enumerate() {
                let (path, ty) = match (argument, slots.get(place)) {
                    (Argument::Constant(path, ty), _) => (path, ty),
                    (Argument::Type(Type::User(path, _)), Some(Some(ty))) => (path, ty),
                    _ => continue,
                };
                // A default converts to its parameter's type, but a template's argument does not.
                let (home, ty) = (self.aliases.resolve(&path.segments), Type::Primitive(*ty));
                let constant = self.constants.entry(home).or_insert((ty.clone(), mention.origin));
                constant.0 = ty;
            }
        }
    }

    fn note_types(&mut self, mention: &Mention<'a>) {
        for ty in mention.types() {
            let Some(path) = path(ty) else { continue };
            let mut given: Vec<_> =
                ty.arguments().iter().map(|it| self.constant_type(it, &mention.generics)).collect();
            // A proxy to an element or a section says so with one more argument.
            if matches!(ty, Type::Proxy(proxy) if proxy.destination != Destination::Whole) {
                given.push(None);
            }
            let new = NeededType {
                slots: Vec::new(),
                paths: BTreeSet::new(),
                bounds: HashSet::new(),
                origin: mention.origin,
            };
            let NeededType { slots, paths, .. } =
                self.types.entry(self.aliases.resolve(&path)).or_insert(new);
            paths.insert(path);
            slots.resize(slots.len().max(given.len()), None);
            for (slot, given) in slots.iter_mut().zip(given) {
                // A bare number fits any integer type, so another use has the last word.
                *slot =
                    if *slot == Some(Primitive::I64) { given.or(*slot) } else { slot.or(given) };
            }
        }
    }

    /// `None` if the argument is a type.
    pub fn constant_type(&self, argument: &Argument, generics: &[&[Generic]]) -> Option<Primitive> {
        match argument {
            Argument::Number(_) => Some(Primitive::I64),
            Argument::Bool(_) => Some(Primitive::BOOL),
            Argument::Constant(_, ty) => Some(*ty),
            Argument::Generic(name) => {
                generics.iter().copied().flatten().find(|it| it.name == *name)?.constant
            }
            Argument::Type(ty) => match self.constants.get(&self.home(ty)?)? {
                (Type::Primitive(ty), _) => Some(*ty),
                _ => None,
            },
        }
    }

    /// Where the ported crate must define the type, if it must.
    pub fn home(&self, ty: &Type) -> Option<Home> {
        Some(self.aliases.resolve(&path(ty)?))
    }
}

/// How generated code reaches a type that the ported crate must define.
fn path(ty: &Type) -> Option<Home> {
    match ty {
        Type::User(Path { segments, .. }, _) if segments[0] == "std" => None,
        Type::User(path, _) | Type::Declared(path, _) => Some(path.segments.clone()),
        Type::Proxy(proxy) if !proxy.is_seen => Some(proxy.path.segments.clone()),
        // One of the `renamings`.
        Type::Verbatim(text, _) => syn::parse_str(text).ok().map(|name| vec![name]),
        _ => None,
    }
}

/// New names for the types that Rust cannot have where the file has them: inside another type, or
/// in the place of a module. Each is given by its path, less the first `omitted` segments.
pub fn renamings(modules: &[Module], omitted: usize) -> Vec<(String, String)> {
    let Needs { types, .. } = Needs::of(modules);
    let included: BTreeSet<_> = modules.iter().map(|module| names::escaped(&module.name)).collect();
    let is_inside_type = |home: &Home| (1..home.len()).any(|len| types.contains_key(&home[..len]));
    let words = |path: &[Ident]| Vec::from_iter(path.iter().map(|it| it.unraw().to_string()));
    let mut renamings = Vec::new();
    for (home, needed) in &types {
        if !is_inside_type(home) && !included.contains(&home[0]) {
            continue;
        }
        let mut name = words(home);
        name.extend((home.len() == 1).then(|| "Type".to_owned()));
        let paths = needed.paths.iter().filter(|path| path.len() > omitted);
        renamings
            .extend(paths.map(|path| {
                (words(&path[omitted..]).join("::"), names::joined(&name).to_string())
            }));
    }
    renamings
}
