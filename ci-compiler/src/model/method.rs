//! Constructors, entries and their parameters.

use proc_macro2::Ident;

use super::{Bound, Declared, Generics, Memory, Operator, Path, Primitive, Transfer, Type, Use};
use crate::names;

pub struct Constructor {
    pub method: Method,
    /// What follows `new`, `create` and `insert` in its names. Empty for the first.
    pub suffix: String,
}

/// An entry that a message invokes.
pub struct Entry {
    pub method: Method,
    pub role: Role,
    pub manners: Vec<Manner>,
    /// What a `[sync]` entry sends back.
    pub reply: Option<Returns>,
    /// The entries that it stands in for: each by its chare's place in the `bases`, and its name.
    pub inherits: Vec<(usize, String)>,
}

impl Entry {
    /// What the user's method returns.
    pub fn returns(&self) -> &Returns {
        match self.role {
            Role::WhenIdle => &Returns::Value(Type::BOOL),
            _ => self.reply.as_ref().unwrap_or(&Returns::Nothing),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.manners.contains(&Manner::Shared)
    }

    /// `None` if the entry cannot be a callback.
    pub fn callback(&self) -> Option<CallbackValue<'_>> {
        if self.reply.is_some() || !self.method.is_plain() {
            return None;
        }
        let is_value = |parameter: &Parameter| matches!(parameter.shape, Shape::Value);
        match &self.method.parameters[..] {
            all if all.iter().all(is_value) => Some(CallbackValue::Parameters),
            [_] => Some(CallbackValue::Parameters),
            [array, count] | [count, array] if array.is_as_long_as(count) => {
                Some(CallbackValue::Counted { array })
            }
            _ => None,
        }
    }
}

/// What a callback to an entry carries.
pub enum CallbackValue<'a> {
    /// The parameters as they are.
    Parameters,
    /// An array, from which the other parameter follows.
    Counted { array: &'a Parameter },
}

/// What the arrival of an entry's message does.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Calls the user's method.
    Method,
    /// Starts the user's async function.
    Threaded,
    /// Has the user's method called whenever the PE is idle.
    WhenIdle,
    /// Hands the parameters to a `when`. Triggers are numbered from 0 within their chare.
    Trigger(usize),
    /// Starts the body that has this number in the chare's script.
    Sdag(usize),
}

/// One way in which an entry's delivery departs from the ordinary.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// The entry takes `&self`, and may run beside others.
    Shared,
    Expedited,
    Inline,
    /// Calls travel in batches of at most this many.
    Batched(u32),
    CreateHere,
    CreateHome,
}

/// An entry that is called directly, without a message. All its parameters are single values.
pub struct LocalEntry {
    pub method: Method,
    pub returns: Returns,
}

#[derive(Clone)]
pub enum Returns {
    Nothing,
    Value(Type),
}

/// A constructor or an entry.
pub struct Method {
    pub declared: Declared,
    /// Its own, beside those of its chare.
    pub generics: Generics,
    pub parameters: Vec<Parameter>,
    /// The proxy's method that leaves out the parameters that have defaults, if any has.
    pub defaulted: Option<Ident>,
}

impl Method {
    /// The types in its signature.
    pub fn uses<'a>(&'a self, returns: &'a Returns) -> impl Iterator<Item = Use<'a>> {
        let parameters = self.parameters.iter().map(|Parameter { ty, transfer, .. }| {
            (ty, if *transfer == Transfer::Marshalled { Bound::Param } else { Bound::Plain })
        });
        let returned =
            if let Returns::Value(ty) = returns { Some((ty, Bound::Param)) } else { None };
        let origin = &self.declared.origin;
        parameters.chain(returned).map(move |(ty, bound)| Use { ty, bound: Some(bound), origin })
    }

    /// The parameters that travel in the given way, in order.
    pub fn sent_as(&self, transfer: Transfer) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(move |parameter| parameter.transfer == transfer)
    }

    pub fn has_post_entry(&self) -> bool {
        self.sent_as(Transfer::Posted).next().is_some()
    }

    /// Whether a multicast fills in the first parameter.
    pub fn is_section_entry(&self) -> bool {
        self.parameters.first().is_some_and(|first| first.ty == Type::SectionInfo)
    }

    /// The parameters that the sender gives.
    pub fn given(&self) -> &[Parameter] {
        &self.parameters[usize::from(self.is_section_entry())..]
    }

    /// Those of them that have no default.
    pub fn required(&self) -> impl Iterator<Item = &Parameter> {
        self.given().iter().filter(|parameter| parameter.default.is_none())
    }

    /// The parameter that a `when` compares with its reference number.
    pub fn refnum(&self) -> Option<&Parameter> {
        let is_wide = |ty: Primitive| ty.name().ends_with("128");
        self.given().first().filter(|first| first.integer().is_some_and(|ty| !is_wide(ty)))
    }

    /// Whether everything is marshalled, and given by the sender.
    pub fn is_plain(&self) -> bool {
        !self.is_section_entry()
            && self.parameters.iter().all(|parameter| parameter.transfer == Transfer::Marshalled)
    }

    /// A name for a generated variable that none of the parameters has.
    pub fn local(&self, name: &str) -> Ident {
        names::variable(name, |name| self.parameters.iter().any(|other| other.name == *name))
    }
}

pub struct Parameter {
    pub ci_name: String,
    pub name: Ident,
    /// For an array, the type of one element.
    pub ty: Type,
    pub shape: Shape,
    pub transfer: Transfer,
    pub memory: Memory,
    pub default: Option<Value>,
}

/// A default argument.
pub enum Value {
    Integer(i128),
    /// Finite.
    Float(f64),
    Bool(bool),
    String(String),
    /// A constant of the user's, and the number that it is converted to, as in C++.
    Constant(Path, Option<Primitive>),
    /// `CkCallback::ignore`
    Ignore,
}

impl Parameter {
    fn integer(&self) -> Option<Primitive> {
        match (&self.shape, &self.ty) {
            (Shape::Value, &Type::Primitive(ty)) if ty.is_integer() => Some(ty),
            _ => None,
        }
    }

    fn is_as_long_as(&self, count: &Self) -> bool {
        matches!(&self.shape, Shape::Array(Some(Length::Parameter(name))) if *name == count.name)
    }
}

pub enum Shape {
    /// One value, always marshalled.
    Value,
    /// An array, with its length if the sender can compute that from the other parameters.
    Array(Option<Length>),
}

pub enum Length {
    Literal(i64),
    Parameter(Ident),
    Binary(Box<Length>, Operator, Box<Length>),
}
