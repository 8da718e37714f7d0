//! [`Post`]: a message's `nocopypost` parameters, from its post entry until its regular entry.

use std::fmt;

use charmeuse_memory::{Buffer, BufferExt, Memory, OverflowPolicy, Plain, Sink};
use smallvec::SmallVec;

use super::tag::Tag;
use crate::message::Payload;
use crate::scheduler::{BufferInfo, Site};

/// A buffer that waits for a message.
pub(crate) struct PostedBuffer {
    pub(crate) sink: Sink,
    pub(crate) excess: OverflowPolicy,
}

/// One `nocopypost` parameter of a message. Its data is in `payload` at first, and at last in `buffer`.
pub(crate) struct PostSlot {
    pub(crate) payload: Option<Payload>,
    pub(crate) tag: Option<Tag>,
    /// This is absent before the payload has met a post, and while the network is filling it.
    pub(crate) buffer: Option<PostedBuffer>,
}

impl PostSlot {
    fn is_decided(&self) -> bool {
        self.tag.is_some() || self.buffer.is_some()
    }
}

#[doc = include_str!("post.md")]
#[doc(alias = "CkNcpyBufferPost")]
pub struct Post {
    pub(super) site: Site,
    pub(crate) slots: SmallVec<[PostSlot; 1]>,
}

impl Post {
    #[inline]
    pub(crate) fn new(site: Site) -> Self {
        Self { site, slots: SmallVec::new() }
    }

    #[inline]
    pub(crate) fn push(&mut self, payload: Payload) {
        self.slots.push(PostSlot { payload: Some(payload), tag: None, buffer: None });
    }

    /// How many elements were sent for parameter `index`.
    ///
    /// # Panics
    ///
    /// If there is no such parameter.
    #[track_caller]
    pub fn sent_len(&self, index: usize) -> usize {
        let element = self.declared(index).element;
        self.slots[index].payload.as_ref().map_or(0, Payload::byte_len) / element.size
    }

    /// Receives parameter `index` into the next buffer posted under `tag`, whether that was
    /// posted earlier or is posted later.
    ///
    /// # Panics
    ///
    /// If there is no such parameter, or it has a tag or buffer already.
    #[doc(alias = "CkMatchBuffer")]
    #[inline]
    #[track_caller]
    pub fn match_buffer(&mut self, index: usize, tag: impl Into<Tag>) {
        self.undecided(index).tag = Some(tag.into());
    }

    /// Receives parameter `index` into `buffer`, with no tag.
    ///
    /// # Panics
    ///
    /// As [`match_buffer`](Self::match_buffer).
    #[track_caller]
    pub fn receive_into<T: Plain>(&mut self, index: usize, buffer: Buffer<T, impl Memory>) {
        self.undecided(index).buffer = Some(buffer.into());
    }

    #[inline]
    #[track_caller]
    fn declared(&self, index: usize) -> &'static BufferInfo {
        let count = self.site.method.posts.len();
        assert!(
            index < count,
            "there is no buffer {index}: the entry has {count}, numbered from 0"
        );
        &self.site.method.posts[index]
    }

    #[inline]
    #[track_caller]
    fn undecided(&mut self, index: usize) -> &mut PostSlot {
        let (name, slot) = (self.declared(index).name, &mut self.slots[index]);
        assert!(
            !slot.is_decided(),
            "buffer {index}, `{name}`, already has {}",
            if slot.tag.is_some() { "a tag" } else { "a buffer" }
        );
        slot
    }

    /// The first parameter that the post entry forgot.
    #[inline]
    pub(super) fn first_undecided(&self) -> Option<usize> {
        self.slots.iter().position(|slot| !slot.is_decided())
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.slots.iter().all(|slot| slot.payload.is_none() && slot.buffer.is_some())
    }

    /// The buffers of a message that is full.
    #[inline]
    pub(crate) fn filled(&mut self) -> Filled<'_> {
        Filled(self.slots.iter_mut())
    }
}

impl fmt::Debug for Post {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = |index| (self.declared(index).name, self.sent_len(index));
        f.debug_map().entries((0..self.slots.len()).map(len)).finish()
    }
}

/// The full buffers of a message.
#[derive(Default)]
pub struct Filled<'a>(std::slice::IterMut<'a, PostSlot>);

impl Filled<'_> {
    /// The buffer of the next `nocopypost` parameter, whose element type is `T`.
    #[inline]
    pub fn take<T: Plain, M: Memory>(&mut self) -> Buffer<T, M> {
        let posted = self.0.next().and_then(|slot| slot.buffer.take());
        Buffer::from_sink(posted.expect("an entry takes each of its buffers once").sink)
    }
}

impl<T, M> From<Buffer<T, M>> for PostedBuffer {
    #[inline]
    fn from(buffer: Buffer<T, M>) -> Self {
        Self { excess: buffer.overflow_policy(), sink: buffer.into_sink() }
    }
}

impl From<Sink> for PostedBuffer {
    fn from(sink: Sink) -> Self {
        Self { sink, excess: OverflowPolicy::Refuse }
    }
}
