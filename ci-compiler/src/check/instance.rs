//! Checks explicit instantiations of template chares and of entry templates.

use std::collections::HashMap;

use proc_macro2::Ident;

use super::Checker;
use super::encoding::Encoding;
use super::hierarchy::Hierarchy;
use super::members::Member;
use super::scope::Scope;
use super::signature::Signature;
use super::types::SizeBudget;
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, Generic, Instance, Path, PathRoot, Type};
use crate::names;
use crate::syntax::ast::{self, EntryInstance};

type Result<T> = std::result::Result<T, Diagnostic>;

const NOT_INSTANTIATED: &str = "so it is not instantiated";

impl<'a> Checker<'a> {
    pub(super) fn chare_instance(&mut self, ty: &ast::Type) -> Result<Option<Instance>> {
        self.budget = SizeBudget::FULL;
        let (name, origin) = (ty.path.split().1, self.origin(ty.span));
        let (register, arguments) = match self.find_chare(&ty.path, name)? {
            Some((_, chare)) if chare.generics.is_empty() => {
                let error = Diagnostic::error(ty.span, format!("`{name}` is not a template"));
                return Err(error.related(chare.name.span, "declared here"));
            }
            Some((id, _)) => {
                let symbol = &self.symbols[id];
                (
                    self.generated_path(symbol.context, names::register_chare(&symbol.name)),
                    self.bind(id, ty)?.0,
                )
            }
            None if self.has_unresolved_import() => {
                let register = names::register_chare(&names::chare(name));
                (unresolved_path(&ty.path, register), self.arguments(&ty.arguments)?)
            }
            None => {
                self.warn_of_missing(&ty.path, name, NOT_INSTANTIATED);
                return Ok(None);
            }
        };
        Ok(Some(Instance { register, arguments, origin }))
    }

    pub(super) fn entry_instance(&mut self, parsed: &EntryInstance) -> Result<Option<Instance>> {
        self.budget = SizeBudget::FULL;
        let EntryInstance { chare: ty, name, .. } = parsed;
        let (chare_name, origin) = (ty.path.split().1, self.origin(name.span));
        let Some((id, chare)) = self.find_chare(&ty.path, chare_name)? else {
            // Template arguments cannot be deduced without the template's declaration.
            if parsed.arguments.is_empty() || !self.has_unresolved_import() {
                self.warn_of_missing(&ty.path, chare_name, NOT_INSTANTIATED);
                return Ok(None);
            }
            let register =
                names::register_entry(&names::chare(chare_name), &names::entry(&name.text));
            let arguments =
                [self.arguments(&ty.arguments)?, self.arguments(&parsed.arguments)?].concat();
            return Ok(Some(Instance {
                register: unresolved_path(&ty.path, register),
                arguments,
                origin,
            }));
        };

        let outer = self.bind(id, ty)?.0;
        let (members, hierarchy) = (self.members(id, chare), self.hierarchy(id, chare));
        let mut last_error = None;
        for &position in members.templates.get(&*name.text).into_iter().flatten() {
            let member = &members.entries[position];
            match self.entry_arguments(parsed, member, &hierarchy) {
                Ok(own) => {
                    let symbol = &self.symbols[id];
                    let register = self.generated_path(
                        symbol.context,
                        names::register_entry(&symbol.name, &member.name),
                    );
                    return Ok(Some(Instance {
                        register,
                        arguments: [outer, own].concat(),
                        origin,
                    }));
                }
                Err(error) => {
                    last_error = Some(error.related(member.entry.name.span, "declared here"))
                }
            }
        }
        Err(last_error.unwrap_or_else(|| {
            let message = format!("`{chare_name}` has no entry template `{}`", name.text);
            Diagnostic::error(name.span, message).suggest(&name.text, members.templates.keys())
        }))
    }

    /// Returns an entry instance's template arguments: the explicit ones, or else those deduced
    /// from its parameter types.
    fn entry_arguments(
        &mut self,
        parsed: &EntryInstance,
        member: &Member<'a>,
        hierarchy: &Hierarchy<'a>,
    ) -> Result<Vec<Argument>> {
        let (declared, span) = (&member.entry.parameters, parsed.name.span);
        let has_pack = declared.last().is_some_and(|last| last.ty.is_pack);
        let fixed = declared.len() - usize::from(has_pack);
        if parsed.parameters.len() < fixed || parsed.parameters.len() > fixed && !has_pack {
            return Err(Diagnostic::error(span, "the template has another number of parameters"));
        }
        if !parsed.arguments.is_empty() {
            let scope = Scope::new(self.symbols[member.declarer].context);
            self.budget = SizeBudget::FULL;
            return Ok(self.bind_in(scope, &member.entry.generics, &parsed.arguments, span)?.0);
        }

        let resolve =
            |parameter: &ast::Parameter| self.resolve_pointee(&parameter.ty, Encoding::Raw);
        let mut given: Vec<_> = parsed.parameters.iter().map(resolve).collect::<Result<_>>()?;
        if has_pack {
            let pack = Type::Tuple(given.split_off(fixed));
            given.push(pack);
        }
        let Signature(patterns) = self.signature_of(member, hierarchy);
        let mut deduced = HashMap::new();
        for (pattern, given) in patterns.iter().zip(&given) {
            pattern.0.iter().for_each(|pattern| deduce(pattern, given, &mut deduced));
        }
        let argument = |Generic { name, .. }| {
            deduced.get(&name).cloned().ok_or_else(|| {
                Diagnostic::error(span, format!("the parameters do not show what `{name}` is"))
                    .help(format!("give the arguments, as in `{}<int>(...)`", parsed.name.text))
            })
        };
        self.entry_scope(member, hierarchy).1.into_iter().map(argument).collect()
    }
}

/// Returns the path of a generated function in an unresolved import. Generated code glob-imports
/// all such modules, so the path needs no module name.
fn unresolved_path(chare: &ast::Path, function: Ident) -> Path {
    let namespaces = chare.split().0.iter().map(|it| names::escaped(it));
    Path { root: PathRoot::Here, segments: namespaces.chain([function]).collect() }
}

/// Deduces template arguments: records the part of `given` that matches each template parameter in
/// `pattern`.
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
