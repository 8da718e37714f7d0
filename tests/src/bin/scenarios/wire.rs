//! Values whose `Serialize` or `Deserialize` is faulty, on each way to another process.

use charmeuse::prelude::*;
use serde::de::{self, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use crate::wire_ci;

pub fn start(way: &str, quirk: &str) {
    let (listeners, value) = (wire_ci::ListenerProxy::create(), Quirk::named(quirk));
    match way {
        "call" => listeners.at(1).take(value),
        "broadcast" => listeners.take(value),
        "payload" => listeners.at(1).with_payload(value, Vec::new()),
        "broadcast-payload" => listeners.with_payload(value, Vec::new()),
        "readonly" => wire_ci::QUIRK.set(value),
        "reduction" => listeners.reduce(quirk),
        "callback" => listeners.at(1).call_back(quirk, listeners.at(0).callbacks().take()),
        _ => panic!("no way is called {way}"),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Quirk {
    Unwritable,
    Unreadable,
    /// Writes four bytes that it does not read. They say that a payload of four bytes follows, which
    /// the real payload's length then fills, so the frame as a whole is well formed.
    Surplus,
    /// Reads a byte that it has not written.
    Shortfall,
}

impl Quirk {
    fn named(name: &str) -> Self {
        match name {
            "write" => Self::Unwritable,
            "read" => Self::Unreadable,
            "surplus" => Self::Surplus,
            "shortfall" => Self::Shortfall,
            _ => panic!("no quirk is called {name}"),
        }
    }
}

impl Serialize for Quirk {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Unwritable => Err(ser::Error::custom("the ink is dry")),
            Self::Surplus => (*self as u8, 4_u32.to_ne_bytes()).serialize(serializer),
            Self::Unreadable | Self::Shortfall => (*self as u8).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Quirk {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Quirk;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a quirk")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut bytes: A) -> Result<Quirk, A::Error> {
                match bytes.next_element::<u8>()? {
                    Some(it) if it == Quirk::Surplus as u8 => Ok(Quirk::Surplus),
                    Some(it) if it == Quirk::Shortfall as u8 => {
                        bytes.next_element::<u8>().map(|_| Quirk::Shortfall)
                    }
                    _ => Err(de::Error::custom("the page is torn")),
                }
            }
        }
        deserializer.deserialize_tuple(2, Visitor)
    }
}

pub struct Listener;

impl wire_ci::ListenerEntries for Listener {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn take(&mut self, _cx: &Cx<Self>, _value: Quirk) {}

    #[entry]
    fn with_payload(&mut self, cx: &Cx<Self>, _value: Quirk, bytes: &[u8]) {
        assert!(bytes.is_empty(), "PE {} has a payload that was never sent", cx.pe());
    }

    #[entry]
    fn reduce(&mut self, cx: &Cx<Self>, quirk: String) {
        let keep_first = reduce::With(|_: &mut Quirk, _: Quirk| ());
        cx.contribute(Quirk::named(&quirk), keep_first, cx.collection().at(0).callbacks().take());
    }

    #[entry]
    fn call_back(&mut self, _cx: &Cx<Self>, quirk: String, callback: Callback<Quirk>) {
        callback.send(Quirk::named(&quirk));
    }
}
