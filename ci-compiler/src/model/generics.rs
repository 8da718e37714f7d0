//! The model of template parameters, and of the trait bounds that generated code puts on types.

use proc_macro2::Ident;

use super::{Argument, Primitive, SourceLine, Type};

/// The generic parameters and bounds of a declaration, which are empty unless it is a template.
#[derive(Default)]
pub struct Generics {
    pub parameters: Vec<Generic>,
    /// The inferred bounds. Only types that are sent get one, so a parameter may also be a policy
    /// or a chare.
    pub bounds: Vec<(Type, Bound)>,
    /// The bounds from `Builder::bound`.
    pub user_bounds: Vec<syn::WherePredicate>,
}

impl Generics {
    pub fn is_empty(&self) -> bool {
        self.parameters.is_empty()
    }
}

/// One template parameter: a type or a constant.
pub struct Generic {
    pub name: Ident,
    /// The type of a constant parameter, or `None` for a type parameter.
    pub constant: Option<Primitive>,
}

impl Generic {
    /// Returns the argument that refers to this parameter.
    pub fn argument(&self) -> Argument {
        match self.constant {
            Some(_) => Argument::Generic(self.name.clone()),
            None => Argument::Type(Type::Generic(self.name.clone())),
        }
    }
}

/// A runtime trait that a type must implement. Each variant has its trait's name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Bound {
    Param,
    Plain,
    UserIndex,
}

/// One use of a type in a declaration.
pub struct TypeUse<'a> {
    pub ty: &'a Type,
    /// The trait that the type must implement, if values of it are sent.
    pub bound: Option<Bound>,
    pub origin: &'a SourceLine,
}
