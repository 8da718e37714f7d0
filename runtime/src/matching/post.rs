//! [`Post`]: what a post entry decides.

use smallvec::SmallVec;

use super::{Payload, Posting, Tag};
use crate::buffer::{Buffer, Plain};
use crate::scheduler::BufferInfo;

pub(super) enum Choice {
    Match(Tag),
    Into(Posting),
}

struct Incoming {
    bytes: usize,
    choice: Option<Choice>,
}

/// A message's `nocopypost` parameters, numbered from 0, as its post entry sees them.
///
/// The post entry must give each of them a tag or a buffer, once. Its choices take effect together
/// when it returns.
pub struct Post {
    declared: &'static [BufferInfo],
    incoming: SmallVec<[Incoming; 2]>,
}

impl Post {
    #[inline]
    pub(crate) fn new(declared: &'static [BufferInfo], payloads: &[Payload]) -> Self {
        let incoming = |payload: &Payload| Incoming { bytes: payload.byte_len(), choice: None };
        Self { declared, incoming: payloads.iter().map(incoming).collect() }
    }

    /// How many elements were sent for parameter `index`.
    ///
    /// # Panics
    ///
    /// If there is no such parameter.
    #[track_caller]
    pub fn sent_len(&self, index: usize) -> usize {
        let element = self.declared(index).element;
        self.incoming[index].bytes / element.size
    }

    /// Receives parameter `index` into the next buffer posted under `tag`, whether that was
    /// posted earlier or is posted later.
    ///
    /// # Panics
    ///
    /// If there is no such parameter, or it has a tag or buffer already.
    #[doc(alias = "CkMatchBuffer")]
    #[track_caller]
    pub fn match_buffer(&mut self, index: usize, tag: impl Into<Tag>) {
        self.choose(index, Choice::Match(tag.into()));
    }

    /// Receives parameter `index` into `buffer`, with no tag.
    ///
    /// # Panics
    ///
    /// As [`match_buffer`](Self::match_buffer).
    #[track_caller]
    pub fn receive_into<T: Plain>(&mut self, index: usize, buffer: Buffer<T>) {
        self.choose(index, Choice::Into(buffer.into()));
    }

    #[track_caller]
    fn declared(&self, index: usize) -> &'static BufferInfo {
        let count = self.declared.len();
        assert!(
            index < count,
            "there is no buffer {index}: the entry has {count}, numbered from 0"
        );
        &self.declared[index]
    }

    #[inline]
    #[track_caller]
    fn choose(&mut self, index: usize, choice: Choice) {
        let name = self.declared(index).name;
        let earlier = self.incoming[index].choice.replace(choice);
        assert!(earlier.is_none(), "buffer {index}, `{name}`, already has a tag or a buffer");
    }

    /// Says which parameter the post entry forgot, if any.
    #[inline]
    pub(crate) fn check_complete(&self) -> Result<(), String> {
        let forgotten = self.incoming.iter().position(|incoming| incoming.choice.is_none());
        forgotten.map_or(Ok(()), |index| {
            Err(format!(
                "the post entry left `{}` unmatched; call `post.match_buffer({index}, tag)` or \
                 `post.receive_into({index}, buffer)`",
                self.declared[index].name
            ))
        })
    }

    #[inline]
    pub(super) fn into_choices(self) -> impl Iterator<Item = Choice> {
        self.incoming.into_iter().map(|incoming| incoming.choice.expect("checked to be complete"))
    }
}

impl std::fmt::Debug for Post {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let lens = (0..).zip(self.declared).map(|(index, info)| (info.name, self.sent_len(index)));
        f.debug_map().entries(lens).finish()
    }
}

impl<T> From<Buffer<T>> for Posting {
    #[inline]
    fn from(buffer: Buffer<T>) -> Self {
        Self { sink: buffer.sink, truncates: buffer.truncates }
    }
}
