//! MPI-style ranks: the elements of a 1-D array, or the branches of a group, that send and receive by
//! rank and tag from a `[threaded]` entry. A PE can have any number, since one that awaits lets the
//! others run.
//!
//! ```
//! # use charmeuse::prelude::*;
//! # use charmeuse::ranks::Any;
//! # charmeuse_test_library::sample::in_four_workers(async |cx| {
//! // In each of four elements.
//! let world = cx.world();
//! let right = (world.rank() + 1) % world.size();
//! world.send(&[world.rank() as u64], right, 0).await?;
//! let (token, _status) = world.recv(Buffer::<u64>::zeroed(1), Any, 0).await?;
//! assert_eq!(world.allreduce(token[0], reduce::Sum).await?, 6);
//! # Ok(()) });
//! ```
//!
//! Matching follows MPI. Of two messages from one sender that fit a receive, it takes the first, and
//! of two receives that fit a message, the first takes it. A request is an
//! [`Eventual`](crate::completion::Eventual), and [`completion`](crate::completion) waits for several.
//!
//! # Ranks that move
//!
//! An async entry cannot be serialised, so a rank of a [`Migratable`](crate::Migratable) array names the point where it
//! can be balanced or saved by returning from that entry. Its messages may be in flight then: those that wait for it go
//! along, and the others follow. `docs/ranks.md` has an example.

use crate::message::Handlers;

mod call;
mod collectives;
mod communicator;
mod membership;
mod message;
mod rank;
mod receive;
mod serial;
mod split;
mod traffic;

pub use communicator::{Any, Communicator, Selector};
pub use message::Status;
pub(crate) use traffic::{RANK, Ranks};

pub(crate) fn register(handlers: &mut Handlers) {
    handlers.add::<traffic::RankMessage>();
}
