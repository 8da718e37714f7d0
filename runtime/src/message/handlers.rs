//! [`Handlers`]: the table that numbers the types of active message alike in all processes of a job.

use std::any::TypeId;
use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;

use super::decoder::Decoder;
use super::format::{DecodeResult, HandlerId};

/// One type of active message, as a value.
pub(super) struct MessageType {
    pub(super) id: TypeId,
    pub(super) name: &'static str,
    pub(super) is_start: bool,
    pub(super) describe: fn() -> String,
    pub(super) receive: fn(&mut Decoder<'_>) -> DecodeResult<()>,
}

/// The types of active message in a program, numbered in the order that they were added.
#[derive(Default)]
pub(crate) struct Handlers {
    ids: FxHashMap<TypeId, HandlerId>,
    types: Vec<MessageType>,
}

impl Handlers {
    pub(super) fn insert(&mut self, new: MessageType) {
        if let Entry::Vacant(id) = self.ids.entry(new.id) {
            id.insert(HandlerId(self.types.len().try_into().expect("under 2^32 types of message")));
            self.types.push(new);
        }
    }

    pub(super) fn id_of(&self, message: TypeId) -> Option<HandlerId> {
        self.ids.get(&message).copied()
    }

    #[inline]
    pub(super) fn get(&self, id: HandlerId) -> Option<&MessageType> {
        self.types.get(id.0 as usize)
    }

    /// The type of the message in a frame that has no options.
    pub(crate) fn name_in(&self, frame: &[u8]) -> Option<&'static str> {
        Some(self.get(HandlerId(u32::from_ne_bytes(*frame.first_chunk()?)))?.name)
    }
}

/// Equal for tables that number their types alike, and were compiled alike: frames name types by their ids.
impl Hash for Handlers {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.types.iter().for_each(|it| (it.name, it.id).hash(state));
    }
}
