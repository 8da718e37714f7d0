//! One-sided access: reading and writing another PE's memory without running an entry there.
//!
//! A [`Segment`] holds plain data, and a [`GlobalPtr`] into it can be sent anywhere. The data is
//! reached only by copies ([`rput`], [`rget`]) and [`atomic`] operations, so no access is `unsafe`.
//! The last argument of each call says how you learn of its [completion](crate::completion).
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
//! A put completes when its data is there for any PE to read; [`Events`] asks for its two other
//! events. Accesses that have not completed have no order, and puts and gets that race give some
//! mix of their bytes.
//!
//! [Quiescence](crate::Cx::quiescence) waits for all accesses. Nothing slows down a loop that
//! starts remote ones, so await a [`Promise`](crate::completion::Promise) now and then, as the
//! example `gups` does.
//!
//! # Local and remote pointers
//!
//! If a pointer is [local](GlobalPtr::is_local), the data moves within the call, and an
//! [eager](crate::completion::Eager) completion is signalled there too.
//!
//! | operation | through a local pointer | through any other |
//! |---|---|---|
//! | put, get | loads and stores | the network's put or get; over TCP, the owner's PE must be between entries |
//! | [`atomic`] | the caller's processor does it | the owner's processor does it, between entries; the operations of one entry travel together |
//! | copy between [`Descriptor`]s | loads and stores | a put or a get, or both if neither pointer is local |
//! | [remote event](Events::remote) | a message | a message, which is sent when the put has completed |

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
