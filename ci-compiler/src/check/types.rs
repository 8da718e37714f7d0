//! Resolves types by where they are used, and by what their names mean.

use super::Checker;
use super::std_types::{self, Template};
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, Destination, Path, Proxy, Root, Type};
use crate::names;
use crate::source::Span;
use crate::syntax::tree;

/// Bounds a type once templates' parameters and defaults are filled in, which can double it at
/// each step, or go round for ever.
const MAX_PARTS: usize = 500;

const MAP_TYPE_HELP: &str = "define that type, or choose another with `Builder::map_type`";

type Result<T> = std::result::Result<T, Diagnostic>;

/// Whether values of a type go through serde, whose limits then apply.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Serde,
    Raw,
}

/// What is left of the size allowed to the type being resolved.
pub struct Budget(usize);

impl Budget {
    pub const FULL: Self = Self(MAX_PARTS);

    fn spend(&mut self, parts: usize, span: Span) -> Result<()> {
        self.0 = self.0.checked_sub(parts).ok_or_else(|| {
            Diagnostic::error(span, format!("this type has more than {MAX_PARTS} parts"))
        })?;
        Ok(())
    }
}

impl Checker<'_> {
    pub(super) fn marshalled(&mut self, ty: &tree::Type) -> Result<Type> {
        refuse_pointer(ty)?;
        self.pointee(ty, Encoding::Serde)
    }

    /// As [`marshalled`](Self::marshalled), where a pointer to a message may stand too.
    pub(super) fn marshalled_or_message(&mut self, ty: &tree::Type) -> Result<Type> {
        if !is_message(ty) {
            refuse_pointer(ty)?;
        }
        self.pointee(ty, Encoding::Serde)
    }

    /// Resolves the element type of a buffer.
    pub(super) fn plain_data(&mut self, ty: &tree::Type) -> Result<Type> {
        refuse_pointer(ty)?;
        require_plain_data(self.pointee(ty, Encoding::Raw)?, ty)
    }

    /// Resolves what is left of a type without its stars.
    pub(super) fn pointee(&mut self, ty: &tree::Type, encoding: Encoding) -> Result<Type> {
        self.budget = Budget::FULL;
        self.named(ty, encoding)
    }

    /// Resolves a type within another. What a pointer leads to travels with it.
    pub(super) fn part(&mut self, ty: &tree::Type, encoding: Encoding) -> Result<Type> {
        self.budget.spend(ty.pointers, ty.span)?;
        let pointee = self.named(ty, encoding)?;
        Ok((0..ty.pointers).fold(pointee, |pointee, _| Type::boxed(pointee)))
    }

    fn named(&mut self, ty: &tree::Type, encoding: Encoding) -> Result<Type> {
        self.budget.spend(1, ty.span)?;
        if let Some(bound) = self.scope.binding(&ty.path).cloned() {
            return self.bound(ty, bound);
        }
        let type_map = &self.options.type_map;
        if let Some(mapped) = type_map.whole(ty) {
            return Ok(mapped);
        }
        if let Some(mapped) = type_map.template(ty) {
            return mapped.with(ty, self.arguments(&ty.arguments)?);
        }
        let name = ty.path.split().1;
        if let Some(item) = self.item(&ty.path, name)? {
            return Ok(Type::Declared(self.struct_of(item), self.bind(item, ty)?.0));
        }
        if let Some(known) = std_types::name(&ty.path) {
            // Bare, a name such as `Vec` or `set` is some class of the user's.
            let is_bare =
                ty.arguments.is_empty() && ty.path.plain().is_some_and(|it| it != "CkCallback");
            if let Some(template) = Template::named(known).filter(|_| !is_bare) {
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

    fn bound(&mut self, ty: &tree::Type, bound: Argument) -> Result<Type> {
        std_types::check_arity(ty, 0)?;
        let Argument::Type(bound) = bound else {
            return Err(Diagnostic::error(ty.span, format!("`{ty}` is a constant, not a type")));
        };
        let mut parts = 0;
        bound.visit(&mut |_| parts += 1);
        self.budget.spend(parts, ty.span)?;
        Ok(bound)
    }

    fn proxy(&mut self, ty: &tree::Type, name: &str, destination: Destination) -> Result<Proxy> {
        let Some((item, chare)) = self.find_chare(&ty.path, name)? else {
            let proxy = names::proxy(&names::chare(name));
            if !self.program.is_forward(name) && !self.may_be_unseen() {
                self.warn_of_missing(&ty.path, name, &format!("so `{proxy}` is left to rustc"));
            }
            let (path, arguments) =
                (self.undeclared(&ty.path, proxy), self.arguments(&ty.arguments)?);
            return Ok(Proxy { path, arguments, destination, is_seen: false });
        };
        if destination == Destination::Section && !chare.kind.is_collection() {
            let message = format!("`{name}` is a single chare, so it has no sections");
            return Err(Diagnostic::error(ty.span, message));
        }
        let arguments = self.bind(item, ty)?.0;
        Ok(self.proxy_of(item, arguments, destination))
    }

    fn user_type(&mut self, ty: &tree::Type) -> Result<Type> {
        let (qualifiers, name) = ty.path.split();
        let refusal = match ty.path.plain() {
            Some("void") => Some("`void` is not the type of any value"),
            Some("CkArgMsg") => Some(ARG_MSG),
            Some("long double" | "double long") => None,
            Some(keywords) if std_types::is_builtin(keywords) => {
                Some("these keywords make no type")
            }
            _ => None,
        };
        if let Some(refusal) = refusal {
            return Err(Diagnostic::error(ty.span, refusal));
        }
        let mut arguments = self.arguments(&ty.arguments)?;
        let owner = qualifiers.first().and_then(|first| self.scope.bindings.get(first.as_str()));
        let renamed = if let Some(owner) = owner {
            arguments.insert(0, owner.clone());
            names::joined(&ty.path.segments[1..])
        } else if std_types::is_cpp_only(&ty.path) || self.is_inside_item(&ty.path) {
            names::joined(&ty.path.segments)
        } else {
            return Ok(Type::User(self.undeclared(&ty.path, names::escaped(name)), arguments));
        };
        let given = if owner.is_some() { format!("<{}>", qualifiers[0]) } else { String::new() };
        let message =
            format!("`{}` has no counterpart in Rust, so it is `{renamed}{given}`", ty.path);
        self.diagnostics.push(Diagnostic::warning(ty.span, message).help(MAP_TYPE_HELP));
        self.open_namespaces();
        Ok(Type::User(Path { root: Root::Here, segments: vec![renamed] }, arguments))
    }

    /// Whether `path` names a type within the class of a chare or a message.
    fn is_inside_item(&self, path: &tree::Path) -> bool {
        let Some(owner) = path.parent() else { return false };
        matches!(self.item(&owner, owner.split().1), Ok(Some(_)))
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

/// Whether it is a message where it is the only parameter, or is returned.
pub fn is_message(ty: &tree::Type) -> bool {
    let is_builtin = |name| name == "void" || std_types::is_builtin(name);
    ty.pointers == 1 && !ty.path.plain().is_some_and(is_builtin)
}

fn refuse_pointer(ty: &tree::Type) -> Result<()> {
    match ty.pointers {
        0 => Ok(()),
        _ if ty.is_pointer_to("CkArgMsg") => Err(Diagnostic::error(ty.span, ARG_MSG)),
        _ if is_message(ty) => Err(Diagnostic::error(ty.span, "a pointer cannot be sent")
            .help("a message is an entry's only parameter; beside others, leave out the `*`")),
        _ => Err(Diagnostic::error(ty.span, "a pointer cannot be sent")
            .help("declare an array with its length, as in `int values[n]`")),
    }
}

/// The user's types pass here; rustc checks those.
pub fn require_plain_data(resolved: Type, written: &tree::Type) -> Result<Type> {
    let mut element = &resolved;
    while let Type::Array(inner, _) = element {
        element = inner;
    }
    let is_users = matches!(
        element,
        Type::Generic(_) | Type::Declared(..) | Type::User(..) | Type::Verbatim(..)
    );
    if is_users || matches!(element, Type::Primitive(_)) && *element != Type::BOOL {
        return Ok(resolved);
    }
    let message = format!("`{written}` is not plain data, so a buffer cannot hold it");
    Err(Diagnostic::error(written.span, message)
        .help("use numbers or a `bytemuck::Pod` struct, or send it as an ordinary parameter"))
}
