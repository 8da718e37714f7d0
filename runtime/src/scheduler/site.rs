//! How reports name an entry and its chare.

use std::fmt;

use crate::buffer::{ElementType, Plain};

/// A constructor or entry, as the `.ci` file declares it.
#[derive(Debug)]
pub struct MethodInfo {
    /// The chare's name.
    pub chare: &'static str,
    /// The method's name.
    pub name: &'static str,
    /// File and line.
    pub declared: &'static str,
    /// Its `nocopy` parameters.
    pub views: &'static [BufferInfo],
    /// Its `nocopypost` parameters.
    pub posts: &'static [BufferInfo],
}

/// A `nocopy` or `nocopypost` parameter.
#[derive(Debug)]
pub struct BufferInfo {
    pub(crate) name: &'static str,
    pub(crate) element: &'static ElementType,
}

impl BufferInfo {
    /// The parameter `name`, an array of `T`.
    pub const fn of<T: Plain>(name: &'static str) -> Self {
        Self { name, element: ElementType::of::<T>() }
    }
}

/// A method of one chare.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub(crate) method: &'static MethodInfo,
    /// In its collection, if it has one.
    pub(crate) index: Option<u64>,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let MethodInfo { chare, name, declared, .. } = self.method;
        write!(f, "chare {chare}")?;
        if let Some(index) = self.index {
            write!(f, "[{index}]")?;
        }
        write!(f, ", entry {name} ({declared})")
    }
}
