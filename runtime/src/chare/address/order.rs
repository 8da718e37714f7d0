//! The order of an array's indices, which `Set`, `Concat` and `Ordered` follow.
//!
//! A user's index type is sorted by its `Ord`, but need not implement that. Without one, its order is
//! read from its serialised form: fields in turn, variants as declared, and sequences and strings as
//! in a dictionary. That is what `#[derive(Ord)]` gives.

use std::cmp::Ordering;
use std::fmt::Display;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize, ser};

use crate::encoding::type_hash::TypeHash;
use crate::scheduler::{PackedIndex, PeLocal, pe_local};

/// Compares two indices of a user's type by its `Ord`.
pub(crate) type Comparer = fn(PackedIndex, PackedIndex) -> Ordering;

/// An index, in a form that any PE can sort without knowing its array.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SortKey(KeyForm);

/// What a [`SortKey`] is compared by.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum KeyForm {
    /// An integer, or a point of a grid.
    Grid(PackedIndex),
    /// A value of this user's type, which implements `Ord`.
    Comparable(TypeHash, PackedIndex),
    /// A value of any other user's type.
    Bytes(#[serde(with = "serde_bytes")] Box<[u8]>),
}

/// The part of a PE that has the `Ord` of each index type of the program's own.
pub(crate) struct IndexOrders(pub(crate) Arc<FxHashMap<TypeHash, Comparer>>);

pe_local!(IndexOrders);

fn comparer(index_type: TypeHash) -> Option<Comparer> {
    IndexOrders::with(|orders| orders.0.get(&index_type).copied())
}

impl SortKey {
    #[inline]
    pub(super) fn of_grid(code: PackedIndex) -> Self {
        Self(KeyForm::Grid(code))
    }

    pub(super) fn of_user<I: Serialize + 'static>(
        code: PackedIndex,
        unpack: impl FnOnce() -> I,
    ) -> Self {
        Self(match comparer(TypeHash::of::<I>()) {
            Some(_) => KeyForm::Comparable(TypeHash::of::<I>(), code),
            None => KeyForm::Bytes(key_bytes(&unpack())),
        })
    }

    /// The index, unless it is of a user's type.
    #[inline]
    pub(crate) fn in_grid(&self) -> Option<PackedIndex> {
        let KeyForm::Grid(code) = self.0 else { return None };
        Some(code)
    }

    /// Sorts values by their indices, which are all of one array.
    pub(crate) fn sort<T>(values: &mut [(Self, T)]) {
        let compare = values.first().and_then(|(Self(form), _)| match form {
            KeyForm::Comparable(index_type, _) => comparer(*index_type),
            KeyForm::Grid(_) | KeyForm::Bytes(_) => None,
        });
        values.sort_by(|(Self(a), _), (Self(b), _)| match (a, b, compare) {
            (KeyForm::Grid(a), KeyForm::Grid(b), _) => a.cmp(b),
            (KeyForm::Comparable(_, a), KeyForm::Comparable(_, b), Some(compare)) => {
                compare(*a, *b)
            }
            (KeyForm::Bytes(a), KeyForm::Bytes(b), _) => a.cmp(b),
            _ => Ordering::Equal,
        });
    }
}

fn key_bytes(index: &impl Serialize) -> Box<[u8]> {
    let mut writer = KeyWriter(Vec::new());
    index.serialize(&mut writer).expect("the index has been serialised before");
    writer.0.into()
}

/// Writes bytes whose order is that of the values. No value's bytes are a prefix of another's.
struct KeyWriter(Vec<u8>);

/// Ends a sequence, and so sorts it before any that goes on.
const END: u8 = 0;
/// Precedes each element of a sequence.
const MORE: u8 = 1;

/// Why a user's index has no sort key, in the words of its `Serialize`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Error(String);

impl ser::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self(message.to_string())
    }
}

type Result<T = ()> = std::result::Result<T, Error>;

impl KeyWriter {
    fn write(&mut self, bytes: impl IntoIterator<Item = u8>) -> Result {
        self.0.extend(bytes);
        Ok(())
    }

    fn variant(&mut self, number: u32) -> Result<&mut Self> {
        self.write(number.to_be_bytes()).map(|()| self)
    }
}

macro_rules! integers {
    ($($method:ident $integer:ty,)*) => {$(
        fn $method(self, value: $integer) -> Result {
            self.write(value.abs_diff(<$integer>::MIN).to_be_bytes())
        }
    )*};
}

impl ser::Serializer for &mut KeyWriter {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    integers! {
        serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64, serialize_i128 i128,
        serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64, serialize_u128 u128,
    }

    fn serialize_bool(self, value: bool) -> Result {
        self.write([value.into()])
    }

    fn serialize_f32(self, value: f32) -> Result {
        self.serialize_f64(value.into())
    }

    /// Floats sort as by `total_cmp`.
    fn serialize_f64(self, value: f64) -> Result {
        let bits = value.to_bits();
        self.serialize_u64(if value.is_sign_negative() { !bits } else { bits | 1 << 63 })
    }

    fn serialize_char(self, value: char) -> Result {
        self.serialize_u32(value.into())
    }

    fn serialize_str(self, value: &str) -> Result {
        self.serialize_bytes(value.as_bytes())
    }

    fn serialize_bytes(self, value: &[u8]) -> Result {
        self.collect_seq(value)
    }

    fn serialize_none(self) -> Result {
        self.write([END])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        self.write([MORE]).and_then(|()| value.serialize(self))
    }

    fn serialize_unit(self) -> Result {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Result {
        Ok(())
    }

    fn serialize_unit_variant(self, _: &str, number: u32, _: &str) -> Result {
        self.variant(number).map(drop)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        number: u32,
        _: &str,
        value: &T,
    ) -> Result {
        value.serialize(self.variant(number)?)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self> {
        Ok(self)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self> {
        Ok(self)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self> {
        Ok(self)
    }

    fn serialize_tuple_variant(self, _: &str, number: u32, _: &str, _: usize) -> Result<Self> {
        self.variant(number)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self> {
        Ok(self)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self> {
        Ok(self)
    }

    fn serialize_struct_variant(self, _: &str, number: u32, _: &str, _: usize) -> Result<Self> {
        self.variant(number)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// Implements the traits for values that have a fixed number of fields.
macro_rules! fields {
    ($($compound:ident $method:ident($($name:ty)?),)*) => {$(
        impl ser::$compound for &mut KeyWriter {
            type Ok = ();
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Result {
                value.serialize(&mut **self)
            }

            fn end(self) -> Result {
                Ok(())
            }
        }
    )*};
}

fields! {
    SerializeTuple serialize_element(),
    SerializeTupleStruct serialize_field(),
    SerializeTupleVariant serialize_field(),
    SerializeStruct serialize_field(&'static str),
    SerializeStructVariant serialize_field(&'static str),
}

impl ser::SerializeSeq for &mut KeyWriter {
    type Ok = ();
    type Error = Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        self.write([MORE]).and_then(|()| value.serialize(&mut **self))
    }

    fn end(self) -> Result {
        self.write([END])
    }
}

impl ser::SerializeMap for &mut KeyWriter {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
        self.write([MORE]).and_then(|()| key.serialize(&mut **self))
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        value.serialize(&mut **self)
    }

    fn end(self) -> Result {
        self.write([END])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
    enum Index {
        Root,
        Slab(i32),
        Path(Vec<u16>, bool),
        Named { name: String, level: Option<i8>, mark: char },
        Table(BTreeMap<u8, i64>, [u64; 2]),
    }

    fn index() -> impl Strategy<Value = Index> {
        use prop::collection::{btree_map, vec};
        let name = vec(prop::sample::select(&['\0', 'a', 'b', 'é']), 0..3);
        prop_oneof![
            Just(Index::Root),
            (-300..300).prop_map(Index::Slab),
            (vec(254..258_u16, 0..3), any::<bool>()).prop_map(|(path, is)| Index::Path(path, is)),
            (name, prop::option::of(-2..2_i8), any::<char>()).prop_map(|(name, level, mark)| {
                Index::Named { name: name.into_iter().collect(), level, mark }
            }),
            (btree_map(0..2_u8, -1..1_i64, 0..3), any::<[u64; 2]>())
                .prop_map(|(table, pair)| Index::Table(table, pair)),
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn keys_sort_as_the_derived_order_does(a in index(), b in index(), x: f64, y: f64) {
            prop_assert_eq!(key_bytes(&a).cmp(&key_bytes(&b)), a.cmp(&b));
            prop_assert_eq!(key_bytes(&x).cmp(&key_bytes(&y)), x.total_cmp(&y));
        }
    }
}
