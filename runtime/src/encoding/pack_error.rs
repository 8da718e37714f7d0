//! [`PackError`]: why a chare, or a value of a checkpoint, cannot be packed or unpacked.

use std::fmt::Display;

use super::codec;

/// Why something cannot be packed or unpacked. The text of each error includes that of its source, and calls
/// the thing "it", since the caller names that.
#[derive(Debug, thiserror::Error)]
pub enum PackError {
    /// A value's `Serialize` has failed.
    #[error("it cannot be serialised: {0}")]
    Unwritable(#[source] codec::Error),
    /// A value's `Deserialize` has failed.
    #[error("it cannot be deserialised: {0}")]
    Unreadable(#[source] codec::Error),
    /// A value of a checkpoint cannot be read as the type that it has in this program.
    #[error(transparent)]
    Changed(codec::Error),
    /// Bytes are left after the last value.
    #[error("it reads fewer bytes than it has written")]
    LeftOver,
    /// A saved message has a parameter that its entry does not.
    #[error("it was saved with the marshalled parameter `{0}`, which its entry does not have")]
    ParameterGone(String),
    /// An entry has a parameter that its saved message does not.
    #[error("the parameter `{0}` was not saved")]
    ParameterNotSaved(String),
    /// The error is in the named part.
    #[error("{0}: {1}")]
    Within(String, #[source] Box<Self>),
    /// A higher layer has refused, for this reason.
    #[error("{0}")]
    Refused(String),
}

impl PackError {
    /// Says which part of the thing the error is in.
    pub(crate) fn within(self, part: impl Display) -> Self {
        Self::Within(part.to_string(), Box::new(self))
    }
}

impl From<String> for PackError {
    fn from(reason: String) -> Self {
        Self::Refused(reason)
    }
}

impl From<&str> for PackError {
    fn from(reason: &str) -> Self {
        Self::Refused(reason.into())
    }
}
