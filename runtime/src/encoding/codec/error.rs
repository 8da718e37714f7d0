//! The error of writing or reading a value.

use std::fmt::Display;

/// Why a value could not be written or read. It is boxed, so that a `Result` stays in registers.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<CodecFailure>);

/// Why a value could not be encoded or decoded.
#[derive(Debug, thiserror::Error)]
enum CodecFailure {
    #[error(transparent)]
    Format(postcard::Error),
    #[error("{0}")]
    Custom(String),
    #[error("its `Deserialize` does not read exactly what its `Serialize` writes")]
    Asymmetric,
    /// With the names of the fields and variants that lead to the value, the innermost first.
    #[error("in `{}`: {}", Vec::from_iter(.0.iter().rev().map(String::as_str)).join("."), .1)]
    Within(Vec<String>, Error),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// The error for a value that was read from more or fewer bytes than were written for it.
    #[cold]
    pub(crate) fn asymmetric() -> Self {
        Self(Box::new(CodecFailure::Asymmetric))
    }

    /// Adds that the value is part of the field or variant with this name, unless that is empty.
    #[cold]
    pub(crate) fn within(mut self, name: &str) -> Self {
        match &mut *self.0 {
            _ if name.is_empty() => {}
            CodecFailure::Within(path, _) => path.push(name.into()),
            _ => return Self(Box::new(CodecFailure::Within(vec![name.into()], self))),
        }
        self
    }
}

impl From<postcard::Error> for Error {
    #[cold]
    fn from(error: postcard::Error) -> Self {
        Self(Box::new(CodecFailure::Format(error)))
    }
}

impl serde::ser::Error for Error {
    #[cold]
    fn custom<T: Display>(text: T) -> Self {
        Self(Box::new(CodecFailure::Custom(text.to_string())))
    }
}

impl serde::de::Error for Error {
    #[cold]
    fn custom<T: Display>(text: T) -> Self {
        serde::ser::Error::custom(text)
    }

    /// Only a checkpoint gives a struct its fields by name.
    #[cold]
    fn missing_field(field: &'static str) -> Self {
        Self::custom(format_args!(
            "the field `{field}` was not saved, and has no `#[serde(default)]`"
        ))
    }
}
