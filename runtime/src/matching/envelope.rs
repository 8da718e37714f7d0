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

/// What a receive takes. `None` fits any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pattern {
    pub(crate) context: Context,
    pub(crate) source: Option<u32>,
    pub(crate) tag: Option<u32>,
}

/// The pattern that fits no other envelope.
impl From<Envelope> for Pattern {
    #[inline]
    fn from(Envelope { context, source, tag }: Envelope) -> Self {
        Self { context, source: Some(source), tag: Some(tag) }
    }
}

impl Pattern {
    /// For a pattern with no wildcard, the four that fit the same envelope.
    pub(crate) fn generalised(self) -> impl Iterator<Item = Self> {
        let with_tags = move |source| [self.tag, None].map(|tag| Self { source, tag, ..self });
        [self.source, None].into_iter().flat_map(with_tags)
    }

    pub(super) fn wildcards(self) -> Wildcards {
        Wildcards { source: self.source.is_none(), tag: self.tag.is_none() }
    }

    #[inline]
    pub(super) fn has_wildcard(self) -> bool {
        self.source.is_none() || self.tag.is_none()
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
        Pattern {
            context,
            source: (!self.source).then_some(source),
            tag: (!self.tag).then_some(tag),
        }
    }
}

/// The hash ends in the tag, as a [`NumberedMap`](super::numbered::NumberedMap) wants it.
impl Hash for Pattern {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let [source, tag] = [self.source, self.tag].map(|it| u64::from(it.unwrap_or(u32::MAX)));
        state.write_u64(self.context.0);
        state.write_u64(source << 32 | tag);
    }
}
