//! [`TagTable`]: the posts and the tagged messages of one endpoint that have yet to meet.

use std::collections::BTreeMap;

use charmeuse_memory::Buffer;
use rustc_hash::FxHashMap;

use super::link::{Body, Header};
use crate::interfaces::OperationId;
use crate::trim::trim;

/// A tag, and a serial that orders the entries with that tag.
type Key = (u64, u64);

pub(super) type Post = (OperationId, Buffer<u8>);
pub(super) type TaggedMessage = (Header, Body);

/// Unmatched posts and messages. No tag has both.
#[derive(Default)]
pub(super) struct TagTable {
    posts: BTreeMap<Key, Post>,
    keys_of_posts: FxHashMap<OperationId, Key>,
    messages: BTreeMap<Key, TaggedMessage>,
    serials: u64,
}

impl TagTable {
    fn next_key(&mut self, tag: u64) -> Key {
        self.serials += 1;
        (tag, self.serials)
    }

    /// Keeps a post, or returns it with the oldest message for it.
    pub(super) fn post(&mut self, tag: u64, post: Post) -> Option<(Post, TaggedMessage)> {
        if let Some(message) = take_first(&mut self.messages, tag) {
            return Some((post, message));
        }
        let key = self.next_key(tag);
        self.keys_of_posts.insert(post.0, key);
        self.posts.insert(key, post);
        None
    }

    /// Keeps a message, or returns it with the oldest post for it.
    pub(super) fn arrive(&mut self, message: TaggedMessage) -> Option<(Post, TaggedMessage)> {
        let Some(post) = take_first(&mut self.posts, message.0.key) else {
            let key = self.next_key(message.0.key);
            self.messages.insert(key, message);
            return None;
        };
        self.keys_of_posts.remove(&post.0);
        Some((post, message))
    }

    /// Removes a post, unless it has met a message.
    pub(super) fn cancel(&mut self, id: OperationId) -> Option<Post> {
        self.posts.remove(&self.keys_of_posts.remove(&id)?)
    }

    /// The tag and the length of each message.
    pub(super) fn unexpected(&self) -> impl ExactSizeIterator<Item = (u64, usize)> {
        self.messages.iter().map(|(&(tag, _), (_, body))| (tag, body.len()))
    }

    /// Gives back the room that a burst has left.
    pub(super) fn trim(&mut self) {
        trim!(self.keys_of_posts);
    }
}

fn take_first<T>(entries: &mut BTreeMap<Key, T>, tag: u64) -> Option<T> {
    let (&key, _) = entries.range((tag, 0)..=(tag, u64::MAX)).next()?;
    entries.remove(&key)
}
