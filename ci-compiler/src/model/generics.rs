//! The parameters of a template, and what generated code asks of them.

use proc_macro2::Ident;

use super::{Argument, Primitive, Type};

/// Empty for what is not a template.
#[derive(Default)]
pub struct Generics {
    pub parameters: Vec<Generic>,
    /// Only what travels is bounded, so that a parameter may also be a policy or a chare.
    pub bounds: Vec<(Type, Bound)>,
    /// The user's own bounds.
    pub given: Vec<syn::WherePredicate>,
}

impl Generics {
    pub fn is_empty(&self) -> bool {
        self.parameters.is_empty()
    }
}

pub struct Generic {
    pub name: Ident,
    /// The type of a constant.
    pub constant: Option<Primitive>,
}

impl Generic {
    /// The parameter as an argument.
    pub fn argument(&self) -> Argument {
        match self.constant {
            Some(_) => Argument::Generic(self.name.clone()),
            None => Argument::Type(Type::Generic(self.name.clone())),
        }
    }
}

/// The runtime's trait of the same name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Bound {
    Param,
    Plain,
    UserIndex,
}
