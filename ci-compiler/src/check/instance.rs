//! Instances of template chares and of entry templates.

use std::collections::HashMap;

use proc_macro2::Ident;

use super::Checker;
use super::lineage::Lineage;
use super::members::Member;
use super::scope::Scope;
use super::signature::Signature;
use super::types::{Budget, Encoding};
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, Generic, Instance, Path, Root, Type};
use crate::names;
use crate::syntax::tree::{self, EntryInstance};

type Result<T> = std::result::Result<T, Diagnostic>;

const NOT_INSTANTIATED: &str = "so it is not instantiated";

impl<'a> Checker<'a> {
    pub(super) fn chare_instance(&mut self, ty: &tree::Type) -> Result<Option<Instance>> {
        self.budget = Budget::FULL;
        let (name, origin) = (ty.path.split().1, self.origin(ty.span));
        let (register, arguments) = match self.find_chare(&ty.path, name)? {
            Some((_, chare)) if chare.generics.is_empty() => {
                let error = Diagnostic::error(ty.span, format!("`{name}` is not a template"));
                return Err(error.related(chare.name.span, "declared here"));
            }
            Some((id, _)) => {
                let item = &self.program[id];
                (
                    self.generated(item.place, names::register_chare(&item.name)),
                    self.bind(id, ty)?.0,
                )
            }
            None if self.may_be_unseen() => {
                let register = names::register_chare(&names::chare(name));
                (unseen(&ty.path, register), self.arguments(&ty.arguments)?)
            }
            None => {
                self.warn_of_missing(&ty.path, name, NOT_INSTANTIATED);
                return Ok(None);
            }
        };
        Ok(Some(Instance { register, arguments, origin }))
    }

    pub(super) fn entry_instance(&mut self, written: &EntryInstance) -> Result<Option<Instance>> {
        self.budget = Budget::FULL;
        let EntryInstance { chare: ty, name, .. } = written;
        let (chare_name, origin) = (ty.path.split().1, self.origin(name.span));
        let Some((id, chare)) = self.find_chare(&ty.path, chare_name)? else {
            // Arguments cannot be deduced from a declaration that is out of sight.
            if written.arguments.is_empty() || !self.may_be_unseen() {
                self.warn_of_missing(&ty.path, chare_name, NOT_INSTANTIATED);
                return Ok(None);
            }
            let register =
                names::register_entry(&names::chare(chare_name), &names::entry(&name.text));
            let arguments =
                [self.arguments(&ty.arguments)?, self.arguments(&written.arguments)?].concat();
            return Ok(Some(Instance { register: unseen(&ty.path, register), arguments, origin }));
        };

        let outer = self.bind(id, ty)?.0;
        let (members, lineage) = (self.members(id, chare), self.lineage(id, chare));
        let mut mistake = None;
        for &place in members.templates.get(&*name.text).into_iter().flatten() {
            let member = &members.entries[place];
            match self.entry_arguments(written, member, &lineage) {
                Ok(own) => {
                    let item = &self.program[id];
                    let register =
                        self.generated(item.place, names::register_entry(&item.name, &member.name));
                    return Ok(Some(Instance {
                        register,
                        arguments: [outer, own].concat(),
                        origin,
                    }));
                }
                Err(error) => {
                    mistake = Some(error.related(member.entry.name.span, "declared here"))
                }
            }
        }
        Err(mistake.unwrap_or_else(|| {
            let message = format!("`{chare_name}` has no entry template `{}`", name.text);
            Diagnostic::error(name.span, message).suggest(&name.text, members.templates.keys())
        }))
    }

    /// The arguments as they are given, or else as the parameters' types show them.
    fn entry_arguments(
        &mut self,
        written: &EntryInstance,
        member: &Member<'a>,
        lineage: &Lineage<'a>,
    ) -> Result<Vec<Argument>> {
        let (declared, span) = (&member.entry.parameters, written.name.span);
        let has_pack = declared.last().is_some_and(|last| last.ty.is_pack);
        let fixed = declared.len() - usize::from(has_pack);
        if written.parameters.len() < fixed || written.parameters.len() > fixed && !has_pack {
            return Err(Diagnostic::error(span, "the template has another number of parameters"));
        }
        if !written.arguments.is_empty() {
            let scope = Scope::new(self.program[member.declarer].place);
            self.budget = Budget::FULL;
            return Ok(self.bind_in(scope, &member.entry.generics, &written.arguments, span)?.0);
        }

        let resolve = |parameter: &tree::Parameter| self.pointee(&parameter.ty, Encoding::Raw);
        let mut given: Vec<_> = written.parameters.iter().map(resolve).collect::<Result<_>>()?;
        if has_pack {
            let pack = Type::Tuple(given.split_off(fixed));
            given.push(pack);
        }
        let Signature(patterns) = self.signature_of(member, lineage);
        let mut deduced = HashMap::new();
        for (pattern, given) in patterns.iter().zip(&given) {
            pattern.0.iter().for_each(|pattern| deduce(pattern, given, &mut deduced));
        }
        let argument = |Generic { name, .. }| {
            deduced.get(&name).cloned().ok_or_else(|| {
                Diagnostic::error(span, format!("the parameters do not show what `{name}` is"))
                    .help(format!("give the arguments, as in `{}<int>(...)`", written.name.text))
            })
        };
        self.entry_scope(member, lineage).1.into_iter().map(argument).collect()
    }
}

/// A generated function of some module that is out of sight, all of which are in scope.
fn unseen(chare: &tree::Path, function: Ident) -> Path {
    let namespaces = chare.split().0.iter().map(|it| names::escaped(it));
    Path { root: Root::Here, segments: namespaces.chain([function]).collect() }
}

/// Notes what stands in `given` wherever `pattern` has a template's parameter.
fn deduce(pattern: &Type, given: &Type, deduced: &mut HashMap<Ident, Argument>) {
    if let Type::Generic(name) = pattern {
        deduced.entry(name.clone()).or_insert_with(|| Argument::Type(given.clone()));
        return;
    }
    for (pattern, given) in pattern.parts().iter().zip(given.parts()) {
        deduce(pattern, given, deduced);
    }
    for pair in pattern.arguments().iter().zip(given.arguments()) {
        match pair {
            (Argument::Type(pattern), Argument::Type(given)) => deduce(pattern, given, deduced),
            (Argument::Generic(name), given) => _ = deduced.insert(name.clone(), given.clone()),
            _ => {}
        }
    }
}
