//! Charm++'s four posting calls under their own names, for ported code.
//!
//! Here a plain integer has Charm++'s scope: the PE, or for the `Node` calls the process. A
//! [`Tag`] keeps the scope that it has.

#![allow(non_snake_case)]

use charmeuse_memory::{Buffer, Memory, Plain};

use super::entry::parking::Posted;
use super::object::record::ChareRecord;
use crate::matching::{Post, Tag, TagValue};

/// A [`Tag`], or a value to make one from.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a tag",
    note = "a tag is a `Tag`, an integer, or a tuple of two to four integers"
)]
pub trait CkTag: sealed::Scoped {}

#[diagnostic::do_not_recommend]
impl<V: sealed::Scoped> CkTag for V {}

mod sealed {
    use super::{Tag, TagValue};

    pub trait Scoped {
        #[track_caller]
        fn or_pe(self) -> Tag;
        #[track_caller]
        fn or_node(self) -> Tag;
    }

    impl Scoped for Tag {
        #[inline]
        fn or_pe(self) -> Tag {
            self
        }

        fn or_node(self) -> Tag {
            self
        }
    }

    impl<V: TagValue> Scoped for V {
        fn or_pe(self) -> Tag {
            Tag::pe(self)
        }

        fn or_node(self) -> Tag {
            Tag::node(self)
        }
    }
}

/// [`Cx::post_buffer`](crate::Cx::post_buffer) for the running chare, by default on a PE's tag.
#[track_caller]
pub fn CkPostBuffer<T: Plain, M: Memory>(buffer: Buffer<T, M>, tag: impl CkTag) -> Posted<T, M> {
    let tag = tag.or_pe();
    ChareRecord::with_running(|record| {
        Posted::new(record.expect("only a constructor or an entry can post"), buffer, tag)
    })
}

/// [`Post::match_buffer`], by default on a PE's tag.
#[inline]
#[track_caller]
pub fn CkMatchBuffer(post: &mut Post, index: usize, tag: impl CkTag) {
    post.match_buffer(index, tag.or_pe());
}

/// [`CkPostBuffer`], by default on a process's tag.
#[track_caller]
pub fn CkPostNodeBuffer<T: Plain, M: Memory>(
    buffer: Buffer<T, M>,
    tag: impl CkTag,
) -> Posted<T, M> {
    CkPostBuffer(buffer, tag.or_node())
}

/// [`CkMatchBuffer`], by default on a process's tag.
#[track_caller]
pub fn CkMatchNodeBuffer(post: &mut Post, index: usize, tag: impl CkTag) {
    CkMatchBuffer(post, index, tag.or_node());
}
