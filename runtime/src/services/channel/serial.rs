//! A [`Channel`] as part of its chare's state. A checkpoint stores this, so a change here needs a new version of its format.
//!
//! The handle has what names the channel. What waits in its end is packed [after the state](super::ENDS).

use std::any::type_name;
use std::marker::PhantomData;

use charmeuse_memory::{Plain, SendBuffer};
use charmeuse_net::PeId;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::Channel;
use super::address::{ChannelName, EndKey};
use super::attachment::NewEnd;
use super::end::EndRoute;
use super::traffic::Channels;
use crate::chare::address::rebase::Rebase;
use crate::chare::object::record::ChareRecord;
use crate::scheduler::PeLocal;

const ONLY_IN_STATE: &str =
    "a channel can only be serialised in the state of the chare that has opened it";

#[derive(Serialize, Deserialize)]
#[serde(rename = "Channel", bound = "")]
struct PackedChannel<T: Plain> {
    key: EndKey,
    number: u64,
    other: EndKey,
    other_pe: PeId,
    other_name: String,
    /// An empty buffer, which puts the element type in a checkpoint's schema. So a restart is refused if that type has changed.
    elements: SendBuffer<T>,
}

/// This fails unless the runtime is packing the chare that has opened the channel.
impl<T: Plain> Serialize for Channel<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (key, ChannelName { peer, number, .. }) = (self.end.key, &self.end.name);
        if !ChareRecord::with_in_serde(|chare| chare.is_some_and(|it| it.id == key.chare)) {
            return Err(ser::Error::custom(ONLY_IN_STATE));
        }
        let Some(EndRoute::Forwarded(other, other_pe)) = self.end.route.get() else {
            return Err(ser::Error::custom(format!("{} is not connected", self.end.name)));
        };
        self.end.times_packed.update(|count| count + 1);
        let (other_name, elements) = (peer.to_string(), SendBuffer::<T>::from(Vec::new()));
        PackedChannel { key, number: *number, other, other_pe, other_name, elements }
            .serialize(serializer)
    }
}

impl<'de, T: Plain> Deserialize<'de> for Channel<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let PackedChannel::<T> { key, number, other, other_pe, other_name, .. } =
            Deserialize::deserialize(deserializer)?;
        let open = |chare: &ChareRecord, channels: &Channels| {
            let name = ChannelName { site: chare.site(), peer: other_name.into(), number };
            let new = NewEnd {
                name,
                element_name: type_name::<T>(),
                device: None,
                can_move: true,
                key: Some(key),
            };
            let end = channels.find(key).is_none().then(|| channels.open(chare, new))?;
            // Any PE passes a message on, so after a restart it may as well be this one.
            let pe = Rebase::adjust(other_pe, |rebase, pe| {
                *pe = rebase.home(other.chare).unwrap_or(end.address.pe)
            });
            channels.connect(&end, EndRoute::Forwarded(other, pe));
            Some(end)
        };
        let end = ChareRecord::with_in_serde(|chare| {
            chare
                .filter(|it| it.id == key.chare)
                .and_then(|chare| Channels::with(|it| open(chare, it)))
        });
        end.map(|end| Self { end, element: PhantomData })
            .ok_or_else(|| de::Error::custom(ONLY_IN_STATE))
    }
}
