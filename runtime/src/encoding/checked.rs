//! Serialises a field with a hash of its value, for `#[serde(with = ...)]`.
//!
//! This is for the few values that are sent seldom and that every PE must have alike. If two PEs differed
//! in an array's layout, for one, each could forward a message to the other for ever.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) fn serialize<T: Hash + Serialize, S: Serializer>(
    value: &T,
    to: S,
) -> Result<S::Ok, S::Error> {
    (value, FxBuildHasher.hash_one(value).to_le_bytes()).serialize(to)
}

pub(crate) fn deserialize<'de, T: Hash + Deserialize<'de>, D: Deserializer<'de>>(
    from: D,
) -> Result<T, D::Error> {
    let (value, hash) = <(T, [u8; 8])>::deserialize(from)?;
    if FxBuildHasher.hash_one(&value).to_le_bytes() != hash {
        return Err(D::Error::custom("it was changed on its way"));
    }
    Ok(value)
}
