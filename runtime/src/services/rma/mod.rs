//! One-sided access: reading and writing another PE's memory with no entry of its own.
//!
//! A [`Segment`] holds plain data, and a [`GlobalPtr`] into it can be sent anywhere. The data is
//! reached only by copies ([`rput`], [`rget`]) and [`atomic`] operations, so no access is unsafe.
//! Puts and gets that race give some mix of their bytes.
//!
//! ```
//! # use charmeuse::prelude::*;
//! use charmeuse::completion::{AsFuture, Eager};
//! use charmeuse::rma::{Segment, rget, rput};
//!
//! # charmeuse_test_library::sample::in_four_workers(async |cx| {
//! // In each of four elements.
//! let segment = Segment::<u64>::zeroed(1);
//! let cells = cx.world().allreduce(segment.ptr(), reduce::Set).await?;
//! rput(7, cells[(cx.index() + 1) % 4], AsFuture)?.await;
//! cx.world().barrier().await?;
//! assert_eq!(rget(segment.ptr(), Eager(AsFuture))?.await, 7);
//! # Ok(()) });
//! ```
//!
//! A pointer is [local](GlobalPtr::is_local) if this PE can map its segment. Then the data moves
//! within the call, and an [eager](crate::completion) completion is signalled there too. Other
//! accesses have no order until they complete.

mod access;
pub mod atomic;
mod direct;
mod events;
mod key_cache;
mod pointer;
mod remote;
mod segment;
mod table;

pub use access::{rget, rget_buffer, rput, rput_buffer, rput_slice};
pub use direct::Descriptor;
pub use events::{Events, PutCompletion};
pub(crate) use key_cache::KeyCache;
pub use pointer::GlobalPtr;
pub(crate) use remote::RemoteAccesses;
pub use segment::Segment;
pub(crate) use table::SegmentTable;

use crate::chare::ordering::tree_query::QueryMessage;
use crate::message::Handlers;

pub(crate) fn register(handlers: &mut Handlers) {
    handlers.add::<QueryMessage<segment::FreeSegment>>();
    handlers.add::<remote::AccessMessage>();
    handlers.add::<remote::DataMessage>();
}
