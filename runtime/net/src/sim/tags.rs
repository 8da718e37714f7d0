//! One PE's tag matching in the simulation. Messages are matched in order, and finish in any.

use std::collections::{BTreeMap, VecDeque};

use charmeuse_memory::{Buffer, SendBuffer};

use super::rng::SimTime;
use crate::interfaces::{OperationId, Reception};
use crate::topology::PeId;

/// A tagged message.
pub(super) struct Message {
    pub(super) data: SendBuffer<u8>,
    /// The PE that waits for `data` to be taken, unless `data` is a copy.
    pub(super) sender: Option<PeId>,
}

type Post = (OperationId, Buffer<u8>);

/// A step in the life of a tagged message.
pub(super) enum TagEvent {
    Arrive(u64, Message),
    /// A post completes. If it has no message, it was cancelled.
    Finish(Post, Option<Message>),
    Taken(SendBuffer<u8>),
}

/// A PE's unmatched messages and posts, by their tags, and its completions.
#[derive(Default)]
pub(super) struct Tags {
    /// When the last message for each PE and tag arrives, as far as that is still to come.
    pub(super) arrivals: BTreeMap<(PeId, u64), SimTime>,
    pub(super) messages: BTreeMap<u64, VecDeque<Message>>,
    posts: BTreeMap<u64, VecDeque<Post>>,
    pub(super) received: VecDeque<Reception>,
    pub(super) taken: u64,
}

fn take<T>(queues: &mut BTreeMap<u64, VecDeque<T>>, tag: u64, position: usize) -> Option<T> {
    let mut queue = queues.remove(&tag)?;
    let taken = queue.remove(position);
    queues.extend((!queue.is_empty()).then_some((tag, queue)));
    taken
}

impl Tags {
    /// Acts on an event at `me`, and returns the one that follows. A received source goes to `taken`.
    pub(super) fn handle(
        &mut self,
        me: PeId,
        event: TagEvent,
        taken: &mut Vec<SendBuffer<u8>>,
    ) -> Option<(PeId, TagEvent)> {
        match event {
            TagEvent::Arrive(tag, message) => match take(&mut self.posts, tag, 0) {
                Some(post) => return Some((me, TagEvent::Finish(post, Some(message)))),
                None => self.messages.entry(tag).or_default().push_back(message),
            },
            TagEvent::Finish((id, mut sink), message) => {
                let sent = message.as_ref().map(|message| message.data.len());
                if let Some((message, room)) =
                    message.as_ref().zip(sink.get_mut(..sent.unwrap_or(0)))
                {
                    room.copy_from_slice(&message.data);
                }
                self.received.push_back(Reception { id, sink, sent });
                return message.and_then(|it| Some((it.sender?, TagEvent::Taken(it.data))));
            }
            TagEvent::Taken(source) => {
                self.taken += 1;
                taken.push(source);
            }
        }
        None
    }

    /// Adds a post, and returns its completion if a message waits for it.
    pub(super) fn post(&mut self, tag: u64, post: Post) -> Option<TagEvent> {
        match take(&mut self.messages, tag, 0) {
            Some(message) => return Some(TagEvent::Finish(post, Some(message))),
            None => self.posts.entry(tag).or_default().push_back(post),
        }
        None
    }

    /// Removes a post that has met no message, and returns its completion.
    pub(super) fn cancel(&mut self, id: OperationId) -> Option<TagEvent> {
        let (tag, position) = (self.posts.iter())
            .find_map(|(&tag, queue)| Some((tag, queue.iter().position(|post| post.0 == id)?)))?;
        Some(TagEvent::Finish(take(&mut self.posts, tag, position)?, None))
    }
}
