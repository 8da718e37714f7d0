//! Declares the parameters of templates, and binds them to arguments.

use std::collections::HashSet;
use std::rc::Rc;

use quote::format_ident;

use super::Checker;
use super::duplicates::DuplicateChecker;
use super::encoding::Encoding;
use super::scope::Scope;
use super::std_types::as_type;
use super::symbols::SymbolId;
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, Bound, Generic, Primitive, Type, TypeUse};
use crate::names;
use crate::source::Span;
use crate::syntax::ast::{self, GenericKind};

/// Limits a template's parameters, since every item generated for it repeats them all.
const MAX_GENERICS: usize = 64;

type Result<T> = std::result::Result<T, Diagnostic>;

impl<'a> Checker<'a> {
    /// Declares a template's parameters. Returns the scope inside the template, and the parameters
    /// with Rust names that differ from those of `outer`.
    pub(super) fn declare(
        &mut self,
        parsed: &'a [ast::Generic],
        outer: &[Generic],
    ) -> (Rc<Scope<'a>>, Vec<Generic>) {
        if parsed.is_empty() {
            return (self.scope.clone(), Vec::new());
        }
        self.diagnostics.extend(parsed.get(MAX_GENERICS).map(|extra| {
            let message = format!("a template has at most {MAX_GENERICS} parameters");
            Diagnostic::error(extra.name.span, message)
        }));
        let (mut scope, mut unique) =
            (Scope::clone(&self.scope), DuplicateChecker::new("template parameter"));
        let mut generics = Vec::<Generic>::new();
        for generic in parsed.iter().take(MAX_GENERICS) {
            self.diagnostics.report(unique.declare(&generic.name));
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

    /// Returns the bounds that `Builder::bound` gave the template `name` of the current namespace.
    pub(super) fn user_bounds(&self, name: &ast::Name) -> Vec<syn::WherePredicate> {
        let path = [self.context.namespace, std::slice::from_ref(&name.text)].concat().join("::");
        self.options.bounds.get(&path).cloned().unwrap_or_default()
    }

    /// Resolves the type of a constant parameter. Rust allows few types there, and a `typedef`
    /// cannot be seen through, so any other type becomes `usize`.
    fn constant_type(&mut self, ty: &ast::Type) -> Primitive {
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

    /// Binds the parameters of a chare or a message to the arguments of `ty`. Returns the
    /// arguments, and the scope inside that instance.
    pub(super) fn bind(
        &mut self,
        symbol: SymbolId,
        ty: &ast::Type,
    ) -> Result<(Vec<Argument>, Scope<'a>)> {
        let symbol = &self.symbols[symbol];
        self.bind_in(Scope::new(symbol.context), symbol.generics, &ty.arguments, ty.span)
            .map_err(|error| error.related(symbol.ci_name.span, "declared here"))
    }

    /// Binds `generics` to arguments. `scope` is that of the template's declaration, in which
    /// default arguments are resolved.
    pub(super) fn bind_in(
        &mut self,
        mut scope: Scope<'a>,
        generics: &'a [ast::Generic],
        mut parsed: &[ast::Argument],
        span: Span,
    ) -> Result<(Vec<Argument>, Scope<'a>)> {
        let mut arguments = Vec::new();
        for generic in generics.iter().take(MAX_GENERICS) {
            let argument = match (&generic.kind, parsed.split_off_first(), &generic.default) {
                (GenericKind::FunctionPointer, ..) => continue,
                (GenericKind::Pack, first, _) => {
                    let all: Vec<_> =
                        first.into_iter().chain(std::mem::take(&mut parsed)).collect();
                    Argument::Type(self.pack(all, Encoding::Raw)?)
                }
                (_, Some(given), _) => self.argument_for(generic, given)?,
                (_, None, Some(default)) => self.with_scope(&Rc::new(scope.clone()), |this| {
                    this.argument_for(generic, default)
                })?,
                (_, None, None) => {
                    let message = format!("this needs an argument for `{}`", generic.name.text);
                    return Err(Diagnostic::error(span, message));
                }
            };
            scope.bindings.insert(&generic.name.text, argument.clone());
            arguments.push(argument);
        }
        match parsed.first() {
            Some(extra) => {
                Err(Diagnostic::error(extra.span(), "no template parameter is left for this"))
            }
            None => Ok((arguments, scope)),
        }
    }

    fn argument_for(&mut self, generic: &ast::Generic, given: &ast::Argument) -> Result<Argument> {
        match &generic.kind {
            GenericKind::Constant(ty) => {
                let ty = self.constant_type(ty);
                self.constant(given, ty)
            }
            _ => self.type_argument(as_type(given)?),
        }
    }

    fn type_argument(&mut self, ty: &ast::Type) -> Result<Argument> {
        match ty.is("void") {
            true => Ok(Argument::Type(Type::Tuple(Vec::new()))),
            false => self.resolve_nested(ty, Encoding::Raw).map(Argument::Type),
        }
    }

    /// Resolves a list of types to a tuple. A lone parameter pack is already bound to a tuple.
    pub(super) fn pack<'w>(
        &mut self,
        parsed: impl IntoIterator<Item = &'w ast::Argument>,
        encoding: Encoding,
    ) -> Result<Type> {
        let types: Vec<_> = parsed.into_iter().map(as_type).collect::<Result<_>>()?;
        match types[..] {
            [only] if only.is_pack => self.resolve_nested(only, encoding),
            _ => types
                .iter()
                .map(|ty| self.resolve_nested(ty, encoding))
                .collect::<Result<_>>()
                .map(Type::Tuple),
        }
    }

    pub(super) fn constant(&mut self, parsed: &ast::Argument, ty: Primitive) -> Result<Argument> {
        let error =
            || Diagnostic::error(parsed.span(), format!("expected a constant `{}`", ty.name()));
        let number = match parsed {
            ast::Argument::Number(number, _) => *number,
            ast::Argument::Type(name) if name.is("true") => 1,
            ast::Argument::Type(name) if name.is("false") => 0,
            ast::Argument::Type(name) => {
                let last = name.path.split().1;
                return match self.scope.binding(&name.path) {
                    Some(Argument::Type(_)) => Err(error()),
                    Some(bound) => Ok(bound.clone()),
                    None if !name.arguments.is_empty() || super::std_types::is_builtin(last) => {
                        Err(error())
                    }
                    None => Ok(Argument::Constant(
                        self.undeclared_path(&name.path, names::escaped(last)),
                        ty,
                    )),
                };
            }
        };
        match ty {
            Primitive::BOOL => Ok(Argument::Bool(number != 0)),
            _ if ty.wrap(number.into()) == number.into() => Ok(Argument::Number(number)),
            _ => Err(error()),
        }
    }

    /// Resolves the arguments of a template whose declaration is unknown. serde's limits are not
    /// applied, and the name of a constant is treated as that of a type.
    pub(super) fn arguments(&mut self, parsed: &[ast::Argument]) -> Result<Vec<Argument>> {
        let argument = |parsed: &ast::Argument| match parsed {
            ast::Argument::Number(number, _) => Ok(Argument::Number(*number)),
            ast::Argument::Type(ty) => match self.scope.binding(&ty.path) {
                Some(bound) if bound.as_type().is_none() => Ok(bound.clone()),
                _ if ty.is("true") || ty.is("false") => Ok(Argument::Bool(ty.is("true"))),
                _ => self.type_argument(ty),
            },
        };
        parsed.iter().map(argument).collect()
    }
}

/// Infers the trait bounds that generated code needs on the types that depend on template
/// parameters.
pub fn bounds<'a>(uses: impl Iterator<Item = TypeUse<'a>>) -> Vec<(Type, Bound)> {
    let needed = uses.filter_map(|TypeUse { ty, bound, .. }| match ty {
        // Proxies and callbacks can be sent whatever their arguments are.
        Type::Proxy(_) | Type::Callback(_) => None,
        _ => Some((ty, bound.filter(|_| ty.is_generic())?)),
    });
    let mut seen = HashSet::new();
    needed.filter(|it| seen.insert(*it)).map(|(ty, bound)| (ty.clone(), bound)).collect()
}
