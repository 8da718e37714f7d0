//! The model of a chare. Inheritance is flattened: a chare lists its bases' entries as its own.

use super::sdag::SdagProgram;
use super::{
    Bound, ChareKind, Constructor, DeclarationInfo, Entry, EntryKind, Generics, Init, LocalEntry,
    Method, Path, Proxy, ReturnType, Type, TypeUse,
};
use crate::names;

/// A checked chare declaration, with all the entries that it inherits.
pub struct Chare {
    pub declared: DeclarationInfo,
    /// The path of the user's struct.
    pub path: Path,
    pub generics: Generics,
    pub kind: ChareKind,
    pub syntax: Syntax,
    /// The type of an array's index, or `usize` for any other kind of chare.
    pub index: Type,
    /// Whether this is a group that places the elements of arrays.
    pub is_array_map: bool,
    /// The proxies of the ancestors, to which this chare's proxy converts.
    pub bases: Vec<Proxy>,
    /// The constructors, of which a main chare has exactly one.
    pub constructors: Vec<Constructor>,
    pub entries: Vec<Entry>,
    pub local_entries: Vec<LocalEntry>,
    /// The SDAG bodies. This is `Some` if any entry is a trigger or has a body.
    pub sdag: Option<SdagProgram>,
    /// A template's `initnode` and `initproc` functions, which run for each instance. Other chares'
    /// are in their module.
    pub inits: Vec<Init>,
}

/// The language that a chare is declared in.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// A `.ci` file. The user implements a generated trait.
    Ci,
    /// An `impl` block under `#[chare]`, whose methods are called as they are. Its proxy is `pub` only if `is_public`.
    Rust { is_public: bool },
}

impl Chare {
    /// The triggers with their numbers, in order.
    pub fn triggers(&self) -> impl Iterator<Item = (usize, &Method)> {
        self.entries.iter().filter_map(|entry| match entry.kind {
            EntryKind::Trigger(number) => Some((number, &entry.method)),
            _ => None,
        })
    }

    /// The SDAG entries with their numbers, in order.
    pub fn sdag_entries(&self) -> impl Iterator<Item = (usize, &Method)> {
        self.entries.iter().filter_map(|entry| match entry.kind {
            EntryKind::Sdag(number) => Some((number, &entry.method)),
            _ => None,
        })
    }

    /// Returns an array's entry `ResumeFromSync()`, which the runtime sends at the end of a step of the balancer.
    pub fn resume_entry(&self) -> Option<&Entry> {
        let is_resume = |entry: &&Entry| {
            let Method { declared, generics, parameters, .. } = &entry.method;
            let name = declared.ci_name.split('(').next().unwrap_or_default();
            names::is_resume_entry(name)
                && parameters.is_empty()
                && generics.is_empty()
                && entry.callback().is_some()
        };
        let is_sent = self.kind == ChareKind::Array && self.syntax == Syntax::Ci;
        self.entries.iter().filter(|_| is_sent).find(is_resume)
    }

    /// Returns the constructor without parameters, which creates an element on demand.
    pub fn default_constructor(&self) -> Option<&Method> {
        self.constructors.iter().map(|it| &it.method).find(|it| it.parameters.is_empty())
    }

    pub fn methods(&self) -> impl Iterator<Item = &Method> {
        let constructors = self.constructors.iter().map(|it| &it.method);
        let entries = self.entries.iter().map(|it| &it.method);
        constructors.chain(entries).chain(self.local_entries.iter().map(|it| &it.method))
    }

    /// Lists every type that the chare uses, each with the method that uses it, if any.
    pub fn uses(&self) -> impl Iterator<Item = (Option<&Method>, TypeUse<'_>)> {
        let origin = &self.declared.origin;
        let index = TypeUse { ty: &self.index, bound: Some(Bound::UserIndex), origin };
        let variables = self.sdag.iter().flat_map(|sdag| &sdag.loop_variables);
        let variables = variables.map(|it| TypeUse {
            ty: &it.ty,
            bound: Some(Bound::Param),
            origin: &it.origin,
        });

        let constructors = self.constructors.iter().map(|it| (&it.method, &ReturnType::Nothing));
        let entries = self.entries.iter().map(|it| (&it.method, it.returns()));
        let sent = constructors
            .chain(entries)
            .flat_map(|(method, returns)| method.uses(returns).map(move |it| (Some(method), it)));
        let local = self.local_entries.iter().flat_map(|LocalEntry { method, returns }| {
            method.uses(returns).map(move |it| (Some(method), TypeUse { bound: None, ..it }))
        });
        [(None, index)].into_iter().chain(sent).chain(local).chain(variables.map(|it| (None, it)))
    }
}
