//! Memory that moves through the runtime, behind safe types.
//!
//! [`Storage`](storage::Storage) owns or borrows memory. [`Sink`] and [`Source`] are the untyped
//! exclusive and shared handles to it that the upper layers work with; [`Buffer`] and
//! [`SendBuffer`] are their typed faces.

#![allow(unsafe_code)]

mod element;
mod owned;
mod pool;
mod recent;
mod region;
mod scoped;
mod section;
mod shared;
mod storage;
mod strides;
mod task;
mod words;

pub use element::{ElementType, Plain};
pub use owned::Buffer;
pub(crate) use owned::Excess;
pub(crate) use pool::Pool;
pub use pool::Registrar;
pub(crate) use recent::Recent;
pub use region::Region;
pub(crate) use scoped::Scoped;
pub use section::{RegionError, Selection};
pub use shared::SendBuffer;
pub(crate) use storage::{Sink, Source};
pub use task::Task;
pub use words::SharedMemory;
pub(crate) use words::{Access, Update, Width, Words};
