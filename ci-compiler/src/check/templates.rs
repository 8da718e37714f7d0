//! Declares the parameters of templates, and binds them to arguments.

use std::collections::HashSet;
use std::rc::Rc;

use quote::format_ident;

use super::Checker;
use super::program::ItemId;
use super::scope::Scope;
use super::std_types::as_type;
use super::types::Encoding;
use super::unique::Unique;
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, Bound, Generic, Primitive, Type, Use};
use crate::names;
use crate::source::Span;
use crate::syntax::tree::{self, GenericKind};

/// Every generated item of a template repeats them all.
const MAX_GENERICS: usize = 64;

type Result<T> = std::result::Result<T, Diagnostic>;

impl<'a> Checker<'a> {
    /// The scope inside a template that stands in the current one, and its parameters in Rust.
    /// Those avoid the names of the `outer` ones.
    pub(super) fn declare(
        &mut self,
        written: &'a [tree::Generic],
        outer: &[Generic],
    ) -> (Rc<Scope<'a>>, Vec<Generic>) {
        if written.is_empty() {
            return (self.scope.clone(), Vec::new());
        }
        self.diagnostics.extend(written.get(MAX_GENERICS).map(|extra| {
            let message = format!("a template has at most {MAX_GENERICS} parameters");
            Diagnostic::error(extra.name.span, message)
        }));
        let (mut scope, mut unique) =
            (Scope::clone(&self.scope), Unique::new("template parameter"));
        let mut generics = Vec::<Generic>::new();
        for generic in written.iter().take(MAX_GENERICS) {
            self.diagnostics.report(unique.claim(&generic.name));
            let constant = match &generic.kind {
                GenericKind::Type | GenericKind::Pack => None,
                GenericKind::Constant(ty) => Some(self.constant_type(ty)),
                GenericKind::FunctionPointer => continue,
            };
            let mut name = names::escaped(&generic.name.text);
            while outer.iter().chain(&generics).any(|other| other.name == name) {
                name = format_ident!("{}_", name);
            }
            let declared = Generic { name, constant };
            scope.bindings.insert(&generic.name.text, declared.argument());
            generics.push(declared);
        }
        (Rc::new(scope), generics)
    }

    /// The user's bounds for the template of this name in the current namespace.
    pub(super) fn given_bounds(&self, name: &tree::Name) -> Vec<syn::WherePredicate> {
        let path = [self.place.namespace, std::slice::from_ref(&name.text)].concat().join("::");
        self.options.bounds.get(&path).cloned().unwrap_or_default()
    }

    /// Rust has constant parameters of few types, and the compiler cannot see through a `typedef`.
    fn constant_type(&mut self, ty: &tree::Type) -> Primitive {
        let mapped = self.options.type_map.whole(ty);
        match mapped.or_else(|| super::std_types::simple(super::std_types::name(&ty.path)?)) {
            Some(Type::Primitive(primitive)) if !primitive.is_float() => primitive,
            _ => {
                let message = format!("a constant parameter of type `{ty}` is a `usize` in Rust");
                let help = "choose another integer type with `Builder::map_type`";
                self.diagnostics.push(Diagnostic::warning(ty.span, message).help(help));
                Primitive::USIZE
            }
        }
    }

    /// The arguments that `ty` gives a chare or a message, and the scope inside that instance.
    pub(super) fn bind(
        &mut self,
        item: ItemId,
        ty: &tree::Type,
    ) -> Result<(Vec<Argument>, Scope<'a>)> {
        let item = &self.program[item];
        self.bind_in(Scope::new(item.place), item.generics, &ty.arguments, ty.span)
            .map_err(|error| error.related(item.written.span, "declared here"))
    }

    /// `scope` is where the template is declared, which its defaults are read in.
    pub(super) fn bind_in(
        &mut self,
        mut scope: Scope<'a>,
        generics: &'a [tree::Generic],
        mut written: &[tree::Argument],
        span: Span,
    ) -> Result<(Vec<Argument>, Scope<'a>)> {
        let mut arguments = Vec::new();
        for generic in generics.iter().take(MAX_GENERICS) {
            let argument = match (&generic.kind, written.split_off_first(), &generic.default) {
                (GenericKind::FunctionPointer, ..) => continue,
                (GenericKind::Pack, first, _) => {
                    let all: Vec<_> =
                        first.into_iter().chain(std::mem::take(&mut written)).collect();
                    Argument::Type(self.pack(all, Encoding::Raw)?)
                }
                (_, Some(given), _) => self.argument_for(generic, given)?,
                (_, None, Some(default)) => self
                    .within(&Rc::new(scope.clone()), |this| this.argument_for(generic, default))?,
                (_, None, None) => {
                    let message = format!("this needs an argument for `{}`", generic.name.text);
                    return Err(Diagnostic::error(span, message));
                }
            };
            scope.bindings.insert(&generic.name.text, argument.clone());
            arguments.push(argument);
        }
        match written.first() {
            Some(extra) => {
                Err(Diagnostic::error(extra.span(), "no template parameter is left for this"))
            }
            None => Ok((arguments, scope)),
        }
    }

    fn argument_for(
        &mut self,
        generic: &tree::Generic,
        given: &tree::Argument,
    ) -> Result<Argument> {
        match &generic.kind {
            GenericKind::Constant(ty) => {
                let ty = self.constant_type(ty);
                self.constant(given, ty)
            }
            _ => self.type_argument(as_type(given)?),
        }
    }

    fn type_argument(&mut self, ty: &tree::Type) -> Result<Argument> {
        match ty.is("void") {
            true => Ok(Argument::Type(Type::Tuple(Vec::new()))),
            false => self.part(ty, Encoding::Raw).map(Argument::Type),
        }
    }

    /// The tuple that stands for any number of types. A pack is one already.
    pub(super) fn pack<'w>(
        &mut self,
        written: impl IntoIterator<Item = &'w tree::Argument>,
        encoding: Encoding,
    ) -> Result<Type> {
        let types: Vec<_> = written.into_iter().map(as_type).collect::<Result<_>>()?;
        match types[..] {
            [only] if only.is_pack => self.part(only, encoding),
            _ => types
                .iter()
                .map(|ty| self.part(ty, encoding))
                .collect::<Result<_>>()
                .map(Type::Tuple),
        }
    }

    pub(super) fn constant(&mut self, written: &tree::Argument, ty: Primitive) -> Result<Argument> {
        let mistake =
            || Diagnostic::error(written.span(), format!("expected a constant `{}`", ty.name()));
        let number = match written {
            tree::Argument::Number(number, _) => *number,
            tree::Argument::Type(name) if name.is("true") => 1,
            tree::Argument::Type(name) if name.is("false") => 0,
            tree::Argument::Type(name) => {
                let last = name.path.split().1;
                return match self.scope.binding(&name.path) {
                    Some(Argument::Type(_)) => Err(mistake()),
                    Some(bound) => Ok(bound.clone()),
                    None if !name.arguments.is_empty() || super::std_types::is_builtin(last) => {
                        Err(mistake())
                    }
                    None => Ok(Argument::Constant(
                        self.undeclared(&name.path, names::escaped(last)),
                        ty,
                    )),
                };
            }
        };
        match ty {
            Primitive::BOOL => Ok(Argument::Bool(number != 0)),
            _ if ty.wrap(number.into()) == number.into() => Ok(Argument::Number(number)),
            _ => Err(mistake()),
        }
    }

    /// The arguments of a template that is out of sight. What it does with them is unknown, so
    /// serde's limits do not apply, and a constant's name passes for a type's.
    pub(super) fn arguments(&mut self, written: &[tree::Argument]) -> Result<Vec<Argument>> {
        let argument = |written: &tree::Argument| match written {
            tree::Argument::Number(number, _) => Ok(Argument::Number(*number)),
            tree::Argument::Type(ty) => match self.scope.binding(&ty.path) {
                Some(bound) if bound.as_type().is_none() => Ok(bound.clone()),
                _ if ty.is("true") || ty.is("false") => Ok(Argument::Bool(ty.is("true"))),
                _ => self.type_argument(ty),
            },
        };
        written.iter().map(argument).collect()
    }
}

/// What generated code must ask of the types that mention a template's parameters.
pub fn bounds<'a>(uses: impl Iterator<Item = Use<'a>>) -> Vec<(Type, Bound)> {
    let needed = uses.filter_map(|Use { ty, bound, .. }| match ty {
        // These can be sent whatever their arguments are.
        Type::Proxy(_) | Type::Callback(_) => None,
        _ => Some((ty, bound.filter(|_| ty.is_generic())?)),
    });
    let mut seen = HashSet::new();
    needed.filter(|it| seen.insert(*it)).map(|(ty, bound)| (ty.clone(), bound)).collect()
}
