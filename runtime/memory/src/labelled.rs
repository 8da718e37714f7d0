//! Naming a buffer's element type in a checkpoint, as its bytes do not show it.
//!
//! While [`with_element_labels`] runs, a [`Labelled`] value is a newtype struct whose name is its
//! element type and that type's size. At any other time it is just the value.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::fmt;

use parking_lot::RwLock;
use serde::de::{DeserializeSeed, Visitor};
use serde::{Deserializer, Serialize, Serializer};

use crate::element::{ElementType, short_name};
use crate::scoped::Scoped;

thread_local!(static LABELLING: Scoped<()> = const { Scoped::new() });

/// Has the buffers that `work` serialises or deserialises name their element types.
pub fn with_element_labels<R>(work: impl FnOnce() -> R) -> R {
    Scoped::lend(&LABELLING, &(), work)
}

/// Whether a newtype struct with this name is a [`Labelled`] value. No Rust type has such a name.
pub fn is_element_label(name: &str) -> bool {
    name.starts_with('[')
}

/// A value, or the seed of one, that holds elements of the given type as bytes.
pub struct Labelled<V>(pub &'static ElementType, pub V);

impl<V> Labelled<V> {
    fn label(&self) -> Option<&'static str> {
        Scoped::with(&LABELLING, |it| it.is_some()).then(|| label_of(self.0))
    }
}

/// Serde wants names to be static, so the label of each element type is made once and kept.
fn label_of(element: &ElementType) -> &'static str {
    static LABELS: RwLock<BTreeMap<TypeId, &'static str>> = RwLock::new(BTreeMap::new());
    let known = LABELS.read().get(&element.id).copied();
    let make = || &*format!("[{}] of size {}", short_name(element.name()), element.size).leak();
    known.unwrap_or_else(|| LABELS.write().entry(element.id).or_insert_with(make))
}

impl<V: Serialize> Serialize for Labelled<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.label() {
            Some(label) => serializer.serialize_newtype_struct(label, &self.1),
            None => self.1.serialize(serializer),
        }
    }
}

impl<'de, V: DeserializeSeed<'de>> DeserializeSeed<'de> for Labelled<V> {
    type Value = V::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<V::Value, D::Error> {
        match self.label() {
            Some(label) => deserializer.deserialize_newtype_struct(label, self),
            None => self.1.deserialize(deserializer),
        }
    }
}

impl<'de, V: DeserializeSeed<'de>> Visitor<'de> for Labelled<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "elements of type {}", self.0.name())
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.1.deserialize(inner)
    }
}
