//! Resolves `.ci` types to Rust types.
//!
//! A name is tried, in this order, as a template parameter, a user's mapping, a declared chare or
//! message, a library type and a proxy. Anything else is left for rustc to resolve.

use super::Checker;
use super::encoding::{Encoding, require_plain_data};
use super::std_types::{self, StdTemplate};
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, Destination, Path, PathRoot, Proxy, Type};
use crate::names;
use crate::source::Span;
use crate::syntax::ast;

/// Limits the size of a resolved type. Substituting template arguments and defaults can double a
/// type at each step, or never end.
const MAX_PARTS: usize = 500;

const MAP_TYPE_HELP: &str = "define that type, or choose another with `Builder::map_type`";

type Result<T> = std::result::Result<T, Diagnostic>;

/// How many more parts the type that is being resolved may have.
pub struct SizeBudget(usize);

impl SizeBudget {
    pub const FULL: Self = Self(MAX_PARTS);

    fn spend(&mut self, parts: usize, span: Span) -> Result<()> {
        self.0 = self.0.checked_sub(parts).ok_or_else(|| {
            Diagnostic::error(span, format!("this type has more than {MAX_PARTS} parts"))
        })?;
        Ok(())
    }
}

impl Checker<'_> {
    /// Resolves the type of a marshalled value, which cannot be a pointer.
    pub(super) fn resolve_marshalled(&mut self, ty: &ast::Type) -> Result<Type> {
        reject_pointer(ty)?;
        self.resolve_pointee(ty, Encoding::Serde)
    }

    /// Resolves the type of a marshalled value, or a pointer to a message.
    pub(super) fn resolve_marshalled_or_message(&mut self, ty: &ast::Type) -> Result<Type> {
        if !is_message(ty) {
            reject_pointer(ty)?;
        }
        self.resolve_pointee(ty, Encoding::Serde)
    }

    /// Resolves the element type of a buffer.
    pub(super) fn resolve_plain_data(&mut self, ty: &ast::Type) -> Result<Type> {
        reject_pointer(ty)?;
        require_plain_data(self.resolve_pointee(ty, Encoding::Raw)?, ty)
    }

    /// Resolves an outermost type, ignoring its `*`s.
    pub(super) fn resolve_pointee(&mut self, ty: &ast::Type, encoding: Encoding) -> Result<Type> {
        self.budget = SizeBudget::FULL;
        self.resolve_named(ty, encoding)
    }

    /// Resolves a type nested in another. Each `*` becomes a `Box`.
    pub(super) fn resolve_nested(&mut self, ty: &ast::Type, encoding: Encoding) -> Result<Type> {
        self.budget.spend(ty.pointers, ty.span)?;
        let pointee = self.resolve_named(ty, encoding)?;
        Ok((0..ty.pointers).fold(pointee, |pointee, _| Type::boxed(pointee)))
    }

    fn resolve_named(&mut self, ty: &ast::Type, encoding: Encoding) -> Result<Type> {
        self.budget.spend(1, ty.span)?;
        if let Some(bound) = self.scope.binding(&ty.path).cloned() {
            return self.substitute(ty, bound);
        }
        let type_map = &self.options.type_map;
        if let Some(mapped) = type_map.whole(ty) {
            return Ok(mapped);
        }
        if let Some(mapped) = type_map.template(ty) {
            return mapped.with(ty, self.arguments(&ty.arguments)?);
        }
        let name = ty.path.split().1;
        if let Some(symbol) = self.lookup(&ty.path, name)? {
            return Ok(Type::Declared(self.struct_path(symbol), self.bind(symbol, ty)?.0));
        }
        if let Some(known) = std_types::name(&ty.path) {
            // Without arguments or `std::`, a name such as `Vec` or `set` is the user's class.
            let is_bare =
                ty.arguments.is_empty() && ty.path.as_ident().is_some_and(|it| it != "CkCallback");
            if let Some(template) = StdTemplate::named(known).filter(|_| !is_bare) {
                return self.template(ty, template, encoding);
            }
            if let Some(simple) = std_types::simple(known) {
                return std_types::check_arity(ty, 0).map(|()| simple);
            }
        }
        match proxy_name(name) {
            Some((destination, chare)) => self.proxy(ty, chare, destination).map(Type::Proxy),
            None => self.user_type(ty),
        }
    }

    fn substitute(&mut self, ty: &ast::Type, bound: Argument) -> Result<Type> {
        std_types::check_arity(ty, 0)?;
        let Argument::Type(bound) = bound else {
            return Err(Diagnostic::error(ty.span, format!("`{ty}` is a constant, not a type")));
        };
        let mut parts = 0;
        bound.visit(&mut |_| parts += 1);
        self.budget.spend(parts, ty.span)?;
        Ok(bound)
    }

    fn proxy(&mut self, ty: &ast::Type, name: &str, destination: Destination) -> Result<Proxy> {
        let Some((symbol, chare)) = self.find_chare(&ty.path, name)? else {
            let proxy = names::proxy(&names::chare(name));
            if !self.symbols.is_forward(name) && !self.has_unresolved_import() {
                self.warn_of_missing(&ty.path, name, &format!("so `{proxy}` is left to rustc"));
            }
            let (path, arguments) =
                (self.undeclared_path(&ty.path, proxy), self.arguments(&ty.arguments)?);
            return Ok(Proxy { path, arguments, destination, is_resolved: false });
        };
        if destination == Destination::Section && !chare.kind.is_collection() {
            let message = format!("`{name}` is a single chare, so it has no sections");
            return Err(Diagnostic::error(ty.span, message));
        }
        let arguments = self.bind(symbol, ty)?.0;
        Ok(self.proxy_of(symbol, arguments, destination))
    }

    fn user_type(&mut self, ty: &ast::Type) -> Result<Type> {
        let (qualifiers, name) = ty.path.split();
        let rejection = match ty.path.as_ident() {
            Some("void") => Some("`void` is not the type of any value"),
            Some("CkArgMsg") => Some(ARG_MSG),
            Some("long double" | "double long") => None,
            Some(keywords) if std_types::is_builtin(keywords) => {
                Some("these keywords make no type")
            }
            _ => None,
        };
        if let Some(rejection) = rejection {
            return Err(Diagnostic::error(ty.span, rejection));
        }
        let mut arguments = self.arguments(&ty.arguments)?;
        let owner = qualifiers.first().and_then(|first| self.scope.bindings.get(first.as_str()));
        let renamed = if let Some(owner) = owner {
            arguments.insert(0, owner.clone());
            names::joined(&ty.path.segments[1..])
        } else if std_types::is_cpp_only(&ty.path) || self.is_nested_type(&ty.path) {
            names::joined(&ty.path.segments)
        } else {
            return Ok(Type::User(self.undeclared_path(&ty.path, names::escaped(name)), arguments));
        };
        let given = if owner.is_some() { format!("<{}>", qualifiers[0]) } else { String::new() };
        let message =
            format!("`{}` has no counterpart in Rust, so it is `{renamed}{given}`", ty.path);
        self.diagnostics.push(Diagnostic::warning(ty.span, message).help(MAP_TYPE_HELP));
        self.import_namespaces();
        Ok(Type::User(Path { root: PathRoot::Here, segments: vec![renamed] }, arguments))
    }

    /// Whether `path` names a type within the class of a chare or a message.
    fn is_nested_type(&self, path: &ast::Path) -> bool {
        let Some(owner) = path.parent() else { return false };
        matches!(self.lookup(&owner, owner.split().1), Ok(Some(_)))
    }
}

const ARG_MSG: &str = "`CkArgMsg *` can only be the one parameter of a mainchare's constructor";

fn proxy_name(name: &str) -> Option<(Destination, &str)> {
    let (prefix, chare) = name.split_once('_')?;
    let destination = match prefix {
        "CProxy" => Destination::Whole,
        "CProxyElement" => Destination::Element,
        "CProxySection" => Destination::Section,
        _ => return None,
    };
    Some((destination, chare))
}

/// Whether `ty` is a pointer to a class, which means a message as an entry's only parameter or as
/// its return type.
fn is_message(ty: &ast::Type) -> bool {
    let is_builtin = |name| name == "void" || std_types::is_builtin(name);
    ty.pointers == 1 && !ty.path.as_ident().is_some_and(is_builtin)
}

fn reject_pointer(ty: &ast::Type) -> Result<()> {
    match ty.pointers {
        0 => Ok(()),
        _ if ty.is_pointer_to("CkArgMsg") => Err(Diagnostic::error(ty.span, ARG_MSG)),
        _ if is_message(ty) => Err(Diagnostic::error(ty.span, "a pointer cannot be sent")
            .help("a message is an entry's only parameter; beside others, leave out the `*`")),
        _ => Err(Diagnostic::error(ty.span, "a pointer cannot be sent")
            .help("declare an array with its length, as in `int values[n]`")),
    }
}
