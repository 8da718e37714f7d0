//! [`Envelope`]: what a message of a channel or a rank is matched by, and the [`Pattern`] that a receive asks for.

use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

/// Keeps one group's messages from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(bytemuck::Pod, bytemuck::Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct Context(pub(crate) u64);

/// The group, the sender and the tag of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[derive(Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct Envelope {
    pub(crate) context: Context,
    pub(crate) source: u32,
    pub(crate) tag: u32,
}

/// What a receive takes. Its fields are whole words, as a copy of smaller ones would wait for the stores that have made them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pattern {
    pub(crate) context: Context,
    source: u64,
    tag: u64,
}

/// The source or the tag of a pattern that any will fit.
const ANY: u64 = u64::MAX;

/// The pattern that fits no other envelope.
impl From<Envelope> for Pattern {
    #[inline]
    fn from(Envelope { context, source, tag }: Envelope) -> Self {
        Self::new(context, Some(source), Some(tag))
    }
}

impl Pattern {
    /// `None` fits any.
    #[inline]
    pub(crate) fn new(context: Context, source: Option<u32>, tag: Option<u32>) -> Self {
        Self { context, source: source.map_or(ANY, u64::from), tag: tag.map_or(ANY, u64::from) }
    }

    pub(crate) fn source(self) -> Option<u32> {
        self.source.try_into().ok()
    }

    pub(crate) fn tag(self) -> Option<u32> {
        self.tag.try_into().ok()
    }

    /// For a pattern with no wildcard, the four that fit the same envelope.
    pub(crate) fn generalised(self) -> impl Iterator<Item = Self> {
        let with_tags = move |source| [self.tag, ANY].map(|tag| Self { source, tag, ..self });
        [self.source, ANY].into_iter().flat_map(with_tags)
    }

    pub(super) fn wildcards(self) -> Wildcards {
        Wildcards { source: self.source == ANY, tag: self.tag == ANY }
    }

    #[inline]
    pub(super) fn has_wildcard(self) -> bool {
        self.source == ANY || self.tag == ANY
    }
}

/// Which parts of a pattern fit anything.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Wildcards {
    source: bool,
    tag: bool,
}

impl Wildcards {
    /// The one pattern with these wildcards that fits `envelope`.
    pub(super) fn applied_to(self, Envelope { context, source, tag }: Envelope) -> Pattern {
        Pattern::new(context, (!self.source).then_some(source), (!self.tag).then_some(tag))
    }
}

/// The hash ends in the tag, as a [`NumberedMap`](super::numbered::NumberedMap) wants it.
impl Hash for Pattern {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.context.0);
        state.write_u64((self.source << 32) ^ self.tag);
    }
}
