//! A chare, with all that it inherits.

use super::sdag::Script;
use super::{
    Bound, ChareKind, Constructor, Declared, Entry, Generics, Init, LocalEntry, Method, Origin,
    Path, Proxy, Returns, Role, Type,
};

pub struct Chare {
    pub declared: Declared,
    /// Of the user's type.
    pub path: Path,
    pub generics: Generics,
    pub kind: ChareKind,
    /// `usize` for anything but an array.
    pub index: Type,
    /// Whether this is a group that places the elements of arrays.
    pub is_array_map: bool,
    /// The proxies that this chare's converts to.
    pub bases: Vec<Proxy>,
    /// A main chare has exactly one.
    pub constructors: Vec<Constructor>,
    pub entries: Vec<Entry>,
    pub local_entries: Vec<LocalEntry>,
    /// Present if any entry is a trigger or has an SDAG body.
    pub script: Option<Script>,
    /// Those of a template, which run for each instance.
    pub inits: Vec<Init>,
}

/// A place where a declaration names a type.
pub struct Use<'a> {
    pub ty: &'a Type,
    /// What the type must be, if it travels.
    pub bound: Option<Bound>,
    pub origin: &'a Origin,
}

impl Chare {
    /// The triggers with their numbers, in order.
    pub fn triggers(&self) -> impl Iterator<Item = (usize, &Method)> {
        self.entries.iter().filter_map(|entry| match entry.role {
            Role::Trigger(number) => Some((number, &entry.method)),
            _ => None,
        })
    }

    /// The SDAG entries with their numbers, in order.
    pub fn sdag_entries(&self) -> impl Iterator<Item = (usize, &Method)> {
        self.entries.iter().filter_map(|entry| match entry.role {
            Role::Sdag(number) => Some((number, &entry.method)),
            _ => None,
        })
    }

    /// The constructor that a message can create its element with.
    pub fn bare_constructor(&self) -> Option<&Method> {
        self.constructors.iter().map(|it| &it.method).find(|it| it.parameters.is_empty())
    }

    pub fn methods(&self) -> impl Iterator<Item = &Method> {
        let constructors = self.constructors.iter().map(|it| &it.method);
        let entries = self.entries.iter().map(|it| &it.method);
        constructors.chain(entries).chain(self.local_entries.iter().map(|it| &it.method))
    }

    /// Every type that the chare names, with the method that names it.
    pub fn uses(&self) -> impl Iterator<Item = (Option<&Method>, Use<'_>)> {
        let origin = &self.declared.origin;
        let index = Use { ty: &self.index, bound: Some(Bound::UserIndex), origin };
        let variables = self.script.iter().flat_map(|script| &script.loop_variables);
        let variables =
            variables.map(|it| Use { ty: &it.ty, bound: Some(Bound::Param), origin: &it.origin });

        let constructors = self.constructors.iter().map(|it| (&it.method, &Returns::Nothing));
        let entries = self.entries.iter().map(|it| (&it.method, it.returns()));
        let sent = constructors
            .chain(entries)
            .flat_map(|(method, returns)| method.uses(returns).map(move |it| (Some(method), it)));
        let local = self.local_entries.iter().flat_map(|LocalEntry { method, returns }| {
            method.uses(returns).map(move |it| (Some(method), Use { bound: None, ..it }))
        });
        [(None, index)].into_iter().chain(sent).chain(local).chain(variables.map(|it| (None, it)))
    }
}
