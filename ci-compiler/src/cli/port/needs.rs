//! Works out, from how a `.ci` file uses them, the types and constants that it does not declare.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use proc_macro2::Ident;
use quote::format_ident;
use syn::ext::IdentExt;

use crate::model::{
    Argument, Bound, Generic, Init, Module, Namespace, Origin, Path, Primitive, Type, Use, Value,
};
use crate::names;

/// A path from the root of the ported crate.
pub type Home = Vec<Ident>;

/// What a file needs from the user. An unqualified name is put at the root, which all namespaces see.
#[derive(Default)]
pub struct Needs<'a> {
    /// Those that stand for chares and messages too, if any declaration mentions them.
    pub types: BTreeMap<Home, NeededType<'a>>,
    pub constants: BTreeMap<Home, (Type, &'a Origin)>,
}

pub struct NeededType<'a> {
    /// For each template argument, its type if it is a constant.
    slots: Vec<Option<Primitive>>,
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

/// A type, or the arguments of an instance or a function, where some declaration names them.
struct Mention<'a> {
    ty: Option<&'a Type>,
    arguments: &'a [Argument],
    bound: Option<Bound>,
    /// The template parameters in scope.
    generics: [&'a [Generic]; 2],
    origin: &'a Origin,
}

impl<'a> Mention<'a> {
    fn of(Use { ty, bound, origin }: Use<'a>, generics: [&'a [Generic]; 2]) -> Self {
        Self { ty: Some(ty), arguments: &[], bound, generics, origin }
    }

    fn of_arguments(arguments: &'a [Argument], origin: &'a Origin) -> Self {
        Self { ty: None, arguments, bound: None, generics: [&[], &[]], origin }
    }

    /// Every type within it.
    fn types(&self) -> Vec<&'a Type> {
        let mut types = Vec::new();
        let outermost =
            self.ty.into_iter().chain(self.arguments.iter().filter_map(Argument::as_type));
        outermost.for_each(|ty| ty.visit(&mut |part| types.push(part)));
        types
    }
}

impl<'a> Needs<'a> {
    pub fn of(modules: &'a [Module]) -> Self {
        let mut needs = Self::default();
        let mut mentions = Vec::new();
        for module in modules {
            mentions.extend(
                module
                    .inits
                    .iter()
                    .map(|Init { arguments, origin, .. }| Mention::of_arguments(arguments, origin)),
            );
            module.root.visit(&mut |namespace| needs.collect(namespace, &mut mentions));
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
            for home in mention.types().into_iter().filter_map(home) {
                needs.types.entry(home).and_modify(|needed| needed.bounds.extend(&bounds));
            }
        }
        needs
    }

    fn collect(&mut self, namespace: &'a Namespace, mentions: &mut Vec<Mention<'a>>) {
        let plain = |ty, origin| Use { ty, bound: Some(Bound::Param), origin };
        let readonlies = namespace.readonlies.iter().map(|it| plain(&it.ty, &it.declared.origin));
        mentions.extend(readonlies.map(|it| Mention::of(it, [&[], &[]])));
        mentions.extend(
            namespace.instances.iter().map(|it| Mention::of_arguments(&it.arguments, &it.origin)),
        );
        for message in &namespace.messages {
            let fields = message.fields.iter().map(|field| plain(&field.ty, &field.origin));
            mentions.extend(fields.map(|it| Mention::of(it, [&message.generics.parameters, &[]])));
        }
        for chare in &namespace.chares {
            let origin = &chare.declared.origin;
            mentions.extend(
                chare.bases.iter().map(|base| Mention::of_arguments(&base.arguments, origin)),
            );
            mentions.extend(
                chare.inits.iter().map(|init| Mention::of_arguments(&init.arguments, origin)),
            );
            for (method, it) in chare.uses() {
                let own = method.map_or(&[][..], |method| &method.generics.parameters);
                mentions.push(Mention::of(it, [&chare.generics.parameters, own]));
            }
            for method in chare.methods() {
                self.constants.extend(method.parameters.iter().filter_map(
                    |it| match &it.default {
                        Some(Value::Constant(path, _)) => {
                            Some((path.segments.clone(), (it.ty.clone(), &method.declared.origin)))
                        }
                        _ => None,
                    },
                ));
            }
        }
    }

    fn note_constants(&mut self, mention: &Mention<'a>) {
        let lists = mention.types().into_iter().map(|ty| (home(ty), ty.arguments()));
        for (owner, arguments) in lists.chain([(None, mention.arguments)]) {
            let slots =
                owner.and_then(|owner| self.types.get(&owner)).map_or(&[][..], |it| &it.slots);
            for (place, argument) in arguments.iter().enumerate() {
                let (path, ty) = match (argument, slots.get(place)) {
                    (Argument::Constant(path, ty), _) => (path, ty),
                    (Argument::Type(Type::User(path, _)), Some(Some(ty))) => (path, ty),
                    _ => continue,
                };
                self.constants
                    .entry(path.segments.clone())
                    .or_insert((Type::Primitive(*ty), mention.origin));
            }
        }
    }

    fn note_types(&mut self, mention: &Mention<'a>) {
        for ty in mention.types() {
            let Some(home) = home(ty) else { continue };
            let given: Vec<_> =
                ty.arguments().iter().map(|it| self.constant_type(it, &mention.generics)).collect();
            let new =
                NeededType { slots: Vec::new(), bounds: HashSet::new(), origin: mention.origin };
            let slots = &mut self.types.entry(home).or_insert(new).slots;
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
            Argument::Type(ty) => match self.constants.get(&home(ty)?)? {
                (Type::Primitive(ty), _) => Some(*ty),
                _ => None,
            },
        }
    }
}

/// Where the ported crate must define the type, if it must.
pub fn home(ty: &Type) -> Option<Home> {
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
/// in the place of a module.
pub fn renamings(modules: &[Module]) -> Vec<(String, String)> {
    let Needs { types, .. } = Needs::of(modules);
    let included: BTreeSet<_> = modules.iter().map(|module| names::escaped(&module.name)).collect();
    let is_inside_type = |home: &&Home| (1..home.len()).any(|len| types.contains_key(&home[..len]));
    let misplaced = types.keys().filter(|home| is_inside_type(home) || included.contains(&home[0]));
    let rename = |home: &Home| {
        let mut words: Vec<_> = home.iter().map(|segment| segment.unraw().to_string()).collect();
        let written = words.join("::");
        words.extend((home.len() == 1).then(|| "Type".to_owned()));
        (written, names::joined(&words).to_string())
    };
    misplaced.map(rename).collect()
}
