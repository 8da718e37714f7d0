//! The model of constructors, entry methods and their parameters.

use proc_macro2::Ident;

use super::{
    Bound, DeclarationInfo, Generics, Memory, Operator, Path, Primitive, Transfer, Type, TypeUse,
};
use crate::names;

/// A checked constructor of a chare.
pub struct Constructor {
    pub method: Method,
    /// What follows `new`, `create` and `insert` in this overload's method names. It is empty for
    /// the first constructor.
    pub suffix: String,
}

/// An entry that a message invokes, or any SDAG entry or trigger.
pub struct Entry {
    pub method: Method,
    pub kind: EntryKind,
    pub delivery_modes: Vec<DeliveryMode>,
    /// Whether this is a `[local]` SDAG entry or trigger, which its proxy calls without a message.
    pub is_local: bool,
    /// What a `[sync]` entry sends back.
    pub reply: Option<ReturnType>,
    /// The ancestors' entries that this one serves, each as a position in `Chare::bases` and the
    /// entry's name there.
    pub inherits: Vec<(usize, String)>,
}

impl Entry {
    /// Returns the return type of the user's method.
    pub fn returns(&self) -> &ReturnType {
        match self.kind {
            EntryKind::WhenIdle => &ReturnType::Value(Type::BOOL),
            _ => self.reply.as_ref().unwrap_or(&ReturnType::Nothing),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.delivery_modes.contains(&DeliveryMode::Shared)
    }

    /// Returns what a callback to this entry carries, or `None` if the entry cannot be a callback's
    /// target.
    pub fn callback(&self) -> Option<CallbackValue<'_>> {
        if self.reply.is_some() || self.is_local || !self.method.is_all_marshalled() {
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
    /// An array alone. The entry's other parameter is its length.
    Counted { array: &'a Parameter },
}

/// What the arrival of a message for an entry does.
#[derive(Clone, Copy, PartialEq)]
pub enum EntryKind {
    /// Calls the user's method.
    Method,
    /// Starts the user's async function.
    Threaded,
    /// Has the user's method called whenever the PE is idle.
    WhenIdle,
    /// Hands the parameters to a `when`. Triggers are numbered from 0 within their chare.
    Trigger(usize),
    /// Starts the SDAG body with this position in `SdagProgram::bodies`.
    Sdag(usize),
}

/// An entry attribute that changes how the runtime delivers the entry's messages.
#[derive(Clone, Copy, PartialEq)]
pub enum DeliveryMode {
    /// The entry takes `&self`, and may run beside others.
    Shared,
    Expedited,
    Inline,
    /// Calls travel in batches of at most this many.
    Batched(u32),
    CreateHere,
    CreateHome,
}

/// A method that is called directly, without a message. All its parameters are single values.
pub struct LocalEntry {
    pub method: Method,
    pub returns: ReturnType,
}

/// The return type of a user's method: `void` or a value.
#[derive(Clone)]
pub enum ReturnType {
    Nothing,
    Value(Type),
}

/// The name and parameters of a constructor or an entry.
pub struct Method {
    pub declared: DeclarationInfo,
    /// The method's own template parameters, without those of its chare.
    pub generics: Generics,
    pub parameters: Vec<Parameter>,
    /// The name of the proxy method that fills in default arguments, if any parameter has one.
    pub defaulted: Option<Ident>,
    /// False of a `[notrace]` method.
    pub is_traced: bool,
}

impl Method {
    /// Lists the types in the method's signature.
    pub fn uses<'a>(&'a self, returns: &'a ReturnType) -> impl Iterator<Item = TypeUse<'a>> {
        let parameters = self.parameters.iter().map(|Parameter { ty, transfer, .. }| {
            (ty, if *transfer == Transfer::Marshalled { Bound::Param } else { Bound::Plain })
        });
        let returned =
            if let ReturnType::Value(ty) = returns { Some((ty, Bound::Param)) } else { None };
        let origin = &self.declared.origin;
        parameters.chain(returned).map(move |(ty, bound)| TypeUse {
            ty,
            bound: Some(bound),
            origin,
        })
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

    /// Returns the parameters that the sender passes, which are all but a leading `CkSectionInfo`.
    pub fn sender_parameters(&self) -> &[Parameter] {
        &self.parameters[usize::from(self.is_section_entry())..]
    }

    /// Lists the parameters that the sender passes and that have no default.
    pub fn required(&self) -> impl Iterator<Item = &Parameter> {
        self.sender_parameters().iter().filter(|parameter| parameter.default.is_none())
    }

    /// The parameter that a `when` compares with its reference number.
    pub fn refnum(&self) -> Option<&Parameter> {
        let is_wide = |ty: Primitive| ty.name().ends_with("128");
        self.sender_parameters()
            .first()
            .filter(|first| first.integer().is_some_and(|ty| !is_wide(ty)))
    }

    /// Whether every parameter is marshalled, and passed by the sender.
    pub fn is_all_marshalled(&self) -> bool {
        !self.is_section_entry()
            && self.parameters.iter().all(|parameter| parameter.transfer == Transfer::Marshalled)
    }

    /// Returns a name for a generated variable that does not clash with any parameter.
    pub fn fresh_local(&self, name: &str) -> Ident {
        names::variable(name, |name| self.parameters.iter().any(|other| other.name == *name))
    }
}

/// A checked parameter of a constructor or an entry.
pub struct Parameter {
    pub ci_name: String,
    pub name: Ident,
    /// The parameter's type or, for an array, that of one element.
    pub ty: Type,
    pub shape: Shape,
    pub transfer: Transfer,
    pub memory: Memory,
    pub default: Option<DefaultValue>,
}

/// The value of a default argument.
pub enum DefaultValue {
    Integer(i128),
    /// A finite number.
    Float(f64),
    Bool(bool),
    String(String),
    /// A constant of the user's, and the numeric type that it is cast to, as C++ would convert it.
    Constant(Path, Option<Primitive>),
    /// `CkCallback::ignore`
    Ignore,
}

impl Parameter {
    /// Whether it is an array that is copied into the message.
    pub fn is_marshalled_array(&self) -> bool {
        matches!((&self.shape, self.transfer), (Shape::Array(_), Transfer::Marshalled))
    }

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

/// Whether a parameter is a single value or an array.
pub enum Shape {
    /// One value, always marshalled.
    Value,
    /// An array, with its length if the sender can compute that from the other parameters.
    Array(Option<Length>),
}

/// An array's length, as integer arithmetic over the method's other parameters.
pub enum Length {
    Literal(i64),
    Parameter(Ident),
    Binary(Box<Length>, Operator, Box<Length>),
}
