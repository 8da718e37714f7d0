//! What a message and a `when` have to agree on.

use serde::{Deserialize, Serialize};

use crate::message::Refnum;

/// A trigger and a reference number, which a message has or a `when` wants. To want no reference number is to take any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename = "Key")]
pub struct Key {
    pub(super) trigger: u32,
    pub(super) refnum: Option<Refnum>,
}

impl Key {
    #[inline]
    pub(super) fn any(self) -> Self {
        Self { refnum: None, ..self }
    }

    /// Whether a message that is this will do for one who wants `wanted`.
    #[inline]
    pub(super) fn is_wanted_as(self, wanted: Self) -> bool {
        wanted.trigger == self.trigger && (wanted.refnum.is_none() || wanted.refnum == self.refnum)
    }
}
