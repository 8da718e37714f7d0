use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::net::SocketAddr;
use std::num::NonZeroU8;
use std::ops::{Bound, Range};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use serde::de::{DeserializeOwned, Error as _, SeqAccess, Visitor};
use serde::ser::SerializeTuple;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::encoding::codec::encode;
use crate::encoding::document::Document;

/// Declares types that derive all that the tests need.
macro_rules! types {
    ($($item:item)*) => {
        $(#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)] $item)*
    };
}

/// Saves a value, and reads it as a `T` from a copy of the document's bytes.
fn read_as<T: DeserializeOwned>(saved: &impl Serialize) -> Result<T, String> {
    let copy: Document = postcard::from_bytes(&encode(&Document::of(saved).unwrap())).unwrap();
    copy.read().map_err(|error| error.to_string())
}

#[track_caller]
fn round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
    assert_eq!(read_as(&value), Ok(value));
}

#[track_caller]
fn refused<T: DeserializeOwned + Debug>(saved: &impl Serialize, cause: &str) {
    let error = read_as::<T>(saved).unwrap_err();
    assert!(error.contains(cause), "{error}");
}

types! {
    enum Tree<T> {
        Empty,
        Leaf(T),
        Pair(Box<Self>, Box<Self>),
        Node { children: Vec<Self>, marks: BTreeMap<u8, Option<T>> },
    }
}

fn tree() -> impl Strategy<Value = Tree<i16>> {
    let leaf = prop_oneof![Just(Tree::Empty), any::<i16>().prop_map(Tree::Leaf)];
    leaf.prop_recursive(5, 60, 4, |inner| {
        let marks = prop::collection::btree_map(any::<u8>(), any::<Option<i16>>(), 0..3);
        prop_oneof![
            (inner.clone(), inner.clone()).prop_map(|(a, b)| Tree::Pair(a.into(), b.into())),
            (prop::collection::vec(inner, 0..4), marks)
                .prop_map(|(children, marks)| Tree::Node { children, marks }),
        ]
    })
}

/// A tag, and then a value whose type depends on it.
#[derive(Clone, Debug, PartialEq)]
enum Dynamic {
    Nothing,
    Number(u32),
    List(Vec<Self>),
}

impl Serialize for Dynamic {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut pair = serializer.serialize_tuple(2)?;
        match self {
            Self::Nothing => {
                pair.serialize_element(&0_u8).and_then(|()| pair.serialize_element(&()))
            }
            Self::Number(it) => {
                pair.serialize_element(&1_u8).and_then(|()| pair.serialize_element(it))
            }
            Self::List(it) => {
                pair.serialize_element(&2_u8).and_then(|()| pair.serialize_element(it))
            }
        }?;
        pair.end()
    }
}

impl<'de> Deserialize<'de> for Dynamic {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Pair;

        impl<'de> Visitor<'de> for Pair {
            type Value = Dynamic;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a tag and a value")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut pair: A) -> Result<Dynamic, A::Error> {
                let value = match pair.next_element::<u8>()? {
                    Some(0) => pair.next_element()?.map(|()| Dynamic::Nothing),
                    Some(1) => pair.next_element()?.map(Dynamic::Number),
                    _ => pair.next_element()?.map(Dynamic::List),
                };
                value.ok_or(A::Error::custom("no value"))
            }
        }

        deserializer.deserialize_tuple(2, Pair)
    }
}

fn dynamic() -> impl Strategy<Value = Dynamic> {
    let leaf = prop_oneof![Just(Dynamic::Nothing), any::<u32>().prop_map(Dynamic::Number)];
    leaf.prop_recursive(4, 40, 5, |it| prop::collection::vec(it, 0..5).prop_map(Dynamic::List))
}

types! {
    struct Sparse {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        first: Option<u8>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        second: Option<u8>,
    }
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn a_recursive_type_is_described_once_and_its_values_are_postcards(trees in prop::collection::vec(tree(), 0..4)) {
        let Document { schema, bytes } = Document::of(&trees).unwrap();
        // The count of earlier values, and the usage of the outermost.
        prop_assert_eq!(&bytes[2..], postcard::to_stdvec(&trees).unwrap());
        prop_assert!(schema.unwrap().types.len() < 30);
        round_trip(trees);
    }

    #[test]
    fn values_of_varying_types_and_fields_come_back(
        values in prop::collection::vec(dynamic(), 0..5),
        pairs: Vec<(Option<u8>, Option<u8>)>,
    ) {
        let sparse = Vec::from_iter(pairs.into_iter().map(|(first, second)| Sparse { first, second }));
        round_trip((values.clone(), sparse, values));
    }

    #[test]
    fn a_recursive_type_is_found_by_name(saved in tree()) {
        mod after {
            types! {
                pub enum Tree<T> {
                    Node { marks: super::BTreeMap<u8, Option<T>>, children: Vec<Self> },
                    Pair(Box<Self>, Box<Self>),
                    Leaf(T),
                    Empty,
                }
            }
        }
        let changed = read_as::<after::Tree<i16>>(&saved).unwrap();
        prop_assert_eq!(read_as(&changed), Ok(saved));
    }
}

#[test]
fn the_standard_librarys_types_come_back() {
    let address: SocketAddr = "[::1]:80".parse().unwrap();
    round_trip((Duration::new(1, 2), SystemTime::UNIX_EPOCH, address, PathBuf::from("a"), 'é'));
    round_trip((Range { start: 1, end: 2 }, [Bound::Unbounded, Bound::Excluded(1)], [0_u8; 0]));
    round_trip(([Ok(1_i128), Err("e".to_owned())], NonZeroU8::MAX, std::ffi::OsString::from("b")));
}

types! {
    #[serde(try_from = "RawSpan")]
    struct Span { start: u8, end: u8 }
    struct RawSpan { start: u8, end: u8 }
    #[serde(from = "u32")]
    struct Id(u32);
    #[serde(transparent)]
    struct Word(String);
    #[serde(untagged)]
    enum Untagged { Number(u8), Both { id: Word, tree: Tree<u8> } }
    #[serde(tag = "kind")]
    enum Tagged { Plain, Sized { len: usize } }
    struct Wrapper(Span);
    #[serde(rename_all = "UPPERCASE")]
    struct Attributes {
        spans: Vec<Option<Span>>,
        wrapper: Wrapper,
        id: Id,
        word: Word,
        #[serde(skip)]
        cache: u8,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
        #[serde(serialize_with = "serde_bytes::serialize")]
        written_as_bytes: Vec<u8>,
        #[serde(deserialize_with = "serde_bytes::deserialize")]
        read_as_bytes: Vec<u8>,
        untagged: Vec<Untagged>,
        tagged: Vec<Tagged>,
    }
}

impl TryFrom<RawSpan> for Span {
    type Error = &'static str;

    fn try_from(RawSpan { start, end }: RawSpan) -> Result<Self, Self::Error> {
        if start <= end { Ok(Self { start, end }) } else { Err("the span ends before it starts") }
    }
}

impl From<u32> for Id {
    fn from(number: u32) -> Self {
        Self(number)
    }
}

#[test]
fn serdes_attributes_work() {
    let (span, word) = (Span { start: 1, end: 2 }, Word("w".into()));
    round_trip(Attributes {
        spans: vec![None, Some(span.clone())],
        wrapper: Wrapper(span),
        id: Id(3),
        word: word.clone(),
        cache: 0,
        bytes: vec![4],
        written_as_bytes: vec![5, 6],
        read_as_bytes: vec![7, 8],
        untagged: vec![Untagged::Both { id: word, tree: Tree::Leaf(9) }, Untagged::Number(1)],
        tagged: vec![Tagged::Sized { len: 2 }, Tagged::Plain],
    });
    refused::<Span>(&Span { start: 2, end: 1 }, "the span ends before it starts");
}

mod before {
    types! {
        pub struct Meters(pub f64);
        pub struct Wing(pub Meters);
        pub struct Plane { pub spans: Vec<Option<Meters>>, pub seats: u16 }
        pub struct Point(pub u8, pub u8);
        pub enum Gear { Up, Down(u8) }
    }
}

#[test]
fn renames_and_defaults_are_the_programs_to_declare() {
    types! {
        #[serde(rename = "Meters")]
        struct Metres(f64);
        struct Plane {
            #[serde(alias = "seats")]
            places: u16,
            #[serde(default)]
            crew: u8,
            spans: Vec<Option<Metres>>,
        }
        struct Point(u8, u8, #[serde(default)] u8);
        enum Gear { #[serde(alias = "Down")] Lowered(u8), Up }
    }
    let plane = before::Plane { spans: vec![Some(before::Meters(1.0))], seats: 2 };
    assert_eq!(read_as(&plane), Ok(Plane { places: 2, crew: 0, spans: vec![Some(Metres(1.0))] }));
    assert_eq!(read_as(&before::Point(1, 2)), Ok(Point(1, 2, 0)));
    assert_eq!(
        read_as(&[before::Gear::Up, before::Gear::Down(1)]),
        Ok([Gear::Up, Gear::Lowered(1)])
    );
}

#[test]
fn any_other_change_is_refused_with_its_place_and_both_types() {
    types! {
        struct Feet(f64);
        struct Wing(Feet);
        struct Plane { spans: Vec<Option<Feet>>, seats: u16 }
        struct Point(u8);
        enum Gear { Up(u8), Down }
    }
    let (meters, units) =
        (before::Meters(1.0), "saved as the newtype `Meters`, and is now the newtype `Feet`");
    let plane = before::Plane { spans: vec![Some(meters.clone())], seats: 2 };
    refused::<Plane>(&plane, &format!("in `spans`: it was {units}"));
    refused::<Wing>(&before::Wing(meters.clone()), units);
    refused::<f64>(&meters, "saved as the newtype `Meters`, and is now `f64`");
    refused::<Feet>(&1.0, "saved as `f64`, and is now the newtype `Feet`");
    refused::<Point>(&before::Point(1, 2), "saved as the tuple struct `Point`, and is now");
    refused::<Gear>(&before::Gear::Up, "in `Up`: it was saved as `()`, and is now `u8`");
    refused::<Gear>(&before::Gear::Down(0), "in `Down`: it was saved as `u8`, and is now `()`");
    refused::<BTreeSet<u8>>(&vec![1_u8, 1], "`Vec<u8>`, and is now the sequence `BTreeSet<u8>`");
    round_trip(vec![Some(Box::new(BTreeSet::from([1_u8, 2])))]);
    refused::<Vec<u32>>(&vec![50_i32], "saved as `i32`, and is now `u32`");
    refused::<Vec<u8>>(
        &[1_u8, 2],
        "saved as the tuple `[u8; 2]`, and is now the sequence `Vec<u8>`",
    );
    refused::<Option<u8>>(&1_u8, "saved as `u8`, and is now the option `Option<u8>`");
    refused::<[u8; 1]>(&[1_u8, 2], "of length 2, and is now `[u8; 1]`");
    refused::<[u8; 3]>(&[1_u8, 2], "of length 2, and is now `[u8; 3]`");
    refused::<BTreeMap<i8, u8>>(&BTreeMap::from([(1_u8, 1_u8)]), "saved as `u8`, and is now `i8`");
    refused::<crate::SendBuffer<u32>>(&crate::SendBuffer::from(vec![1_f32]), "[f32] of size 4");
}
