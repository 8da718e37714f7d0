//! [`ActiveMessage`], and the table that numbers its types alike in all processes of a job.

use std::any::{TypeId, type_name};
use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};

use charmeuse_memory::Task;
use rustc_hash::FxHashMap;

use super::decoder::Decoder;
use super::encoder::Encoder;
use super::format::{DecodeResult, HandlerId};
use crate::scheduler::PeLocal;

/// Something that one PE tells another, with the code that acts on it there.
pub(crate) trait ActiveMessage: Sized + Send + 'static {
    /// The part of the receiving PE that handles it.
    type Handler: PeLocal;

    /// False of the messages that watch the job, which quiescence does not count. They are sent by
    /// [`send_urgent`](super::Messenger::send_urgent).
    const IS_WORK: bool = true;
    /// Whether flow control may hold it back. If not, it has no payloads.
    const IS_PACED: bool = Self::IS_WORK;
    /// Whether it is handled while the PE [holds frames](super::Messenger::hold_frames) back.
    const IS_START: bool = false;

    fn handle(self, handler: &Self::Handler);

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>);

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self>;

    /// Decodes the rest of a frame, and handles it or queues it.
    fn receive(frame: Decoder<'_>) -> DecodeResult<()> {
        decode_and_handle::<Self>(frame)
    }

    /// How reports name it.
    fn describe() -> String {
        type_name::<Self>().into()
    }

    /// The report for sending it in a job that has not added it to its [`Handlers`].
    fn why_unregistered() -> String {
        format!("{} has no handler in this job", Self::describe())
    }

    /// One closure type for all the ways that a message is queued, so that it is compiled once.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn into_work(self) -> impl FnOnce() + Send + 'static {
        move || Self::Handler::with(|handler| self.handle(handler))
    }
}

/// What [`ActiveMessage::receive`] does by default.
pub(crate) fn decode_and_handle<M: ActiveMessage>(mut frame: Decoder<'_>) -> DecodeResult<()> {
    let message = M::decode(&mut frame)?;
    frame.end()?;
    if frame.count_arrival(M::IS_WORK, M::IS_PACED) {
        M::Handler::with(|handler| message.handle(handler));
    } else {
        frame.queue(Task::new(message.into_work()), M::IS_PACED);
    }
    Ok(())
}

/// Implements an active message's `encode` and `decode` with serde.
macro_rules! encoded_by_serde {
    () => {
        fn encode<'a>(&'a self, frame: &mut $crate::message::Encoder<'a>) {
            frame.value(self);
        }

        fn decode(frame: &mut $crate::message::Decoder<'_>) -> $crate::message::DecodeResult<Self> {
            frame.value()
        }
    };
}
pub(crate) use encoded_by_serde;

/// One type of [`ActiveMessage`], as a value.
pub(super) struct MessageType {
    id: TypeId,
    name: &'static str,
    pub(super) is_start: bool,
    pub(super) describe: fn() -> String,
    pub(super) receive: fn(Decoder<'_>) -> DecodeResult<()>,
}

/// The types of active message in a program, numbered in the order that they were added.
#[derive(Default)]
pub(crate) struct Handlers {
    ids: FxHashMap<TypeId, HandlerId>,
    types: Vec<MessageType>,
}

impl Handlers {
    /// Adds a type of message, unless it has been added before.
    pub(crate) fn add<M: ActiveMessage>(&mut self) {
        let (id, name) = (TypeId::of::<M>(), type_name::<M>());
        self.insert(MessageType {
            id,
            name,
            is_start: M::IS_START,
            describe: M::describe,
            receive: M::receive,
        });
    }

    fn insert(&mut self, new: MessageType) {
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
