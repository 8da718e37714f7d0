//! Values in postcard's format with a [`Schema`] beside them, so that a changed program reads them
//! correctly or not at all.
//!
//! The schema is recorded while the values are written, from the calls that their `Serialize` makes.
//! It therefore fits hand-written and generic implementations and every serde attribute, and it says
//! nothing of what no value has: an unused variant, or the elements of sequences that are all empty.
//!
//! Each [`Type`] is listed once. It has a [`Part`] for each of its fields or variants, or for its
//! elements, which says what type all values in that position have. If a hand-written `Serialize` puts
//! a value of a second type there, the part *varies*: from that value on, each one in that position
//! is preceded by the number of its [`LabelledType`]. So is each outermost value. Writer and reader both
//! count the values that they pass, at all depths, to agree on where a part begins to vary.

mod builder;
mod deserializer;
mod serializer;
#[cfg(test)]
mod tests;
mod types;

pub(crate) use builder::SchemaBuilder;
pub(crate) use deserializer::{Input, ScopeVariants};
pub(crate) use serializer::write;
pub(crate) use types::Schema;
use types::{Form, LabelledType, Part, SDAG_SCOPE, Type};
