//! [`Content`]: a value in a message that does not know its type.

use std::any::{Any, type_name};
use std::borrow::Cow;

use charmeuse_memory::PackContext;

use crate::encoding::document::Document;
use crate::encoding::{PackError, Param, codec};

/// A value that only its receiver knows the type of.
pub(crate) enum Content {
    /// The value has not left its process.
    Moved(Box<dyn AnyParam>),
    /// The value's bytes, which whoever knows its type can decode.
    Encoded(Vec<u8>),
}

impl Content {
    pub(crate) fn new(value: impl Param) -> Self {
        Self::Moved(Box::new(value))
    }

    pub(crate) fn encoding(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Moved(value) => PackContext::detached(|| value.encode()).0.into(),
            Self::Encoded(bytes) => bytes.into(),
        }
    }

    /// The value, which is known to be a `T`. `what` names it if it cannot be read.
    #[track_caller]
    pub(crate) fn take<T: Param>(self, what: &str) -> T {
        let name = type_name::<T>();
        match self {
            Self::Moved(value) => match (value as Box<dyn Any>).downcast() {
                Ok(value) => *value,
                Err(_) => panic!("{what} cannot be read as {name}"),
            },
            Self::Encoded(bytes) => match codec::from_bytes(&bytes) {
                Ok(value) => value,
                Err(error) => panic!("{what} cannot be read as {name}: {error}"),
            },
        }
    }
}

/// An entry's argument of any type, which can be cloned and serialised without knowing that type.
pub(crate) trait AnyParam: Any + Send {
    fn duplicate(&self) -> Box<dyn AnyParam>;
    fn encode(&self) -> Vec<u8>;
    fn describe(&self) -> Result<Document, PackError>;
}

impl<T: Param> AnyParam for T {
    fn duplicate(&self) -> Box<dyn AnyParam> {
        Box::new(self.clone())
    }

    fn encode(&self) -> Vec<u8> {
        codec::encode(self)
    }

    fn describe(&self) -> Result<Document, PackError> {
        Document::of(self)
    }
}
