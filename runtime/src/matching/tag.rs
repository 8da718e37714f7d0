//! [`Tag`]: what a post and a match agree on.

use std::fmt;

use crate::integer::{Integer, in_64_bits};
use crate::scheduler::recorder::LazyText;

/// What a [`Tag`] is made from: an integer, or a tuple of them.
///
/// | value | bits of each field |
/// |---|---|
/// | `a` | 64, signed or not |
/// | `(a, b)` | 32, 32 |
/// | `(a, b, c)` | 32, 16, 16 |
/// | `(a, b, c, d)` | 16 each |
///
/// A tuple's fields must not be negative. A value that does not fit panics.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a tag",
    note = "a tag is an integer, or a tuple of two to four integers such as `(step, side)`"
)]
pub trait TagValue: sealed::Pack {}

mod sealed {
    pub trait Pack {
        /// The bits, and how many fields they came from.
        #[track_caller]
        fn pack(self) -> (u64, u32);
    }
}

#[diagnostic::do_not_recommend]
impl<I: Integer> TagValue for I {}

impl<I: Integer> sealed::Pack for I {
    #[inline]
    fn pack(self) -> (u64, u32) {
        (in_64_bits(self, "a tag"), 1)
    }
}

/// The width of each field, by the number of fields.
const WIDTHS: [&[u32]; 5] = [&[], &[64], &[32, 32], &[32, 16, 16], &[16; 4]];

#[inline]
#[track_caller]
fn pack_fields<const N: usize>(fields: [i128; N]) -> (u64, u32) {
    let mut bits = 0;
    for (field, &width) in fields.into_iter().zip(WIDTHS[N]) {
        let largest = (1 << width) - 1;
        assert!(
            (0..=largest).contains(&field),
            "{field} does not fit its field in a tag of {N} fields, which takes 0 to {largest}"
        );
        bits = bits << width | field as u64;
    }
    (bits, N as u32)
}

macro_rules! tuples {
    ($(($($field:ident $at:tt),*))*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($field: Integer),*> TagValue for ($($field,)*) {}

        impl<$($field: Integer),*> sealed::Pack for ($($field,)*) {
            #[inline]
            fn pack(self) -> (u64, u32) {
                pack_fields([$(self.$at.widen()),*])
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

/// Who shares a tag.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[repr(u32)]
pub(crate) enum Scope {
    Chare,
    Pe,
    Node,
}

/// 64 bits and a scope, under which a [posted](crate::Cx::post_buffer) buffer meets a message.
///
/// | written | is shared by |
/// |---|---|
/// | `23`, `(step, side)`, `Tag::from(23)` | this chare only, so all elements of an array can use the same numbers |
/// | `Tag::pe(23)` | all chares on the PE |
/// | `Tag::node(23)` | all chares in the process |
///
/// [`TagValue`] says what the value can be. Only the bits count:
///
/// ```
/// use charmeuse::Tag;
///
/// assert_eq!(Tag::from(23_u8), Tag::from(23_i64));
/// assert_eq!(Tag::from((0, 5)), Tag::from(5));
/// assert_ne!(Tag::from(23), Tag::pe(23));
/// assert_eq!(Tag::node((7, 2)).to_string(), "node tag (7, 2)");
/// ```
///
/// # Using a tag again
///
/// The n-th post on a tag meets the n-th match on it, so a tag can be used again at any time. But
/// messages have no order, so an iterative program must put the step in its tag. If a halo's tag
/// were only its `side`, this could happen:
///
/// 1. A chare posts a buffer for step 4, and its neighbour sends the halo of step 4.
/// 2. The neighbour has all that it needs, and goes on to send the halo of step 5.
/// 3. That message overtakes the first, and takes the buffer of step 4.
///
/// With the tag `(step, side)`, the message of step 5 waits for its own post.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Tag {
    bits: u64,
    scope: Scope,
    /// Only for showing the tag as it was written.
    #[serde(deserialize_with = "field_count")]
    fields: u32,
}

fn field_count<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    serde::Deserialize::deserialize(deserializer).map(|count: u32| count.clamp(1, 4))
}

impl Tag {
    #[inline]
    #[track_caller]
    pub(crate) fn new(scope: Scope, value: impl TagValue) -> Self {
        let (bits, fields) = value.pack();
        Self { bits, scope, fields }
    }

    /// A tag that all chares on a PE share.
    #[track_caller]
    pub fn pe(value: impl TagValue) -> Self {
        Self::new(Scope::Pe, value)
    }

    /// A tag that all chares in a process share.
    #[track_caller]
    pub fn node(value: impl TagValue) -> Self {
        Self::new(Scope::Node, value)
    }

    pub(crate) fn bits(self) -> u64 {
        self.bits
    }

    /// The first number of a tuple, or the only one.
    pub(crate) fn first_field(self) -> u64 {
        self.bits >> (64 - WIDTHS[self.fields as usize][0])
    }

    pub(crate) fn is_private(self) -> bool {
        self.scope == Scope::Chare
    }

    pub(super) fn scope(self) -> Scope {
        self.scope
    }

    /// The tag as a trace keeps it.
    pub(super) fn to_lazy_text(self) -> LazyText {
        LazyText {
            words: [self.bits, (self.scope as u64) << 32 | u64::from(self.fields)],
            show: |[bits, rest], f| {
                let scope = [Scope::Chare, Scope::Pe, Scope::Node][(rest >> 32) as usize];
                fmt::Display::fmt(&Self { bits, scope, fields: rest as u32 }, f)
            },
        }
    }
}

impl<V: TagValue> From<V> for Tag {
    #[inline]
    #[track_caller]
    fn from(value: V) -> Self {
        Self::new(Scope::Chare, value)
    }
}

impl PartialEq for Tag {
    fn eq(&self, other: &Self) -> bool {
        (self.bits, self.scope) == (other.bits, other.scope)
    }
}

impl Eq for Tag {}

impl std::hash::Hash for Tag {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.bits, self.scope).hash(state);
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.scope {
            Scope::Chare => "tag ",
            Scope::Pe => "PE tag ",
            Scope::Node => "node tag ",
        })?;
        if self.fields == 1 {
            return write!(f, "{}", self.bits as i64);
        }
        let (mut tuple, mut rest) = (f.debug_tuple(""), self.bits);
        for &width in WIDTHS[self.fields as usize] {
            tuple.field(&(rest >> (64 - width)));
            rest <<= width;
        }
        tuple.finish()
    }
}

impl fmt::Debug for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    #[test]
    fn a_trace_shows_a_tag_as_a_report_does() {
        for tag in [Tag::from(-3), Tag::pe((7, 2)), Tag::node((1, 2, 3, 4))] {
            assert_eq!(tag.to_lazy_text().to_string(), tag.to_string());
        }
    }

    #[test]
    fn fields_keep_their_full_width() {
        assert_eq!(Tag::from(-1).to_string(), "tag -1");
        assert_eq!(Tag::from((u32::MAX, 1)).to_string(), "tag (4294967295, 1)");
        assert_eq!(Tag::pe((u32::MAX, 0, u16::MAX)).to_string(), "PE tag (4294967295, 0, 65535)");
        assert_eq!(Tag::from((1, 2, 3, 65535)).to_string(), "tag (1, 2, 3, 65535)");
    }

    #[test]
    fn a_value_that_does_not_fit_is_refused() {
        assert!(catch_unwind(|| Tag::from(1_u128 << 64)).is_err());
        assert!(catch_unwind(|| Tag::from((1_u64 << 32, 0))).is_err());
        assert!(catch_unwind(|| Tag::from((0, -1))).is_err());
        assert!(catch_unwind(|| Tag::from((0, 65536, 0))).is_err());
        assert!(catch_unwind(|| Tag::from((65536, 0, 0, 0))).is_err());
    }
}
