//! MPI-style ranks: the elements of a 1-D array, or the branches of a group, that send and receive by
//! rank and tag from a `[threaded]` entry. A PE can have any number, since one that awaits lets the
//! others run.
//!
//! ```
//! use charmeuse::ranks::{Any, Communicator};
//! use charmeuse::{Buffer, TransferError, reduce};
//!
//! // `world` is what `cx.world()` gives.
//! async fn ring(world: Communicator) -> Result<u64, TransferError> {
//!     let right = (world.rank() + 1) % world.size();
//!     world.send(&[world.rank() as u64], right, 0).await?;
//!     let (token, _status) = world.recv(Buffer::<u64>::zeroed(1), Any, 0).await?;
//!     world.allreduce(token[0], reduce::Sum).await
//! }
//! ```
//!
//! Matching follows MPI. Of two messages from one sender that fit a receive, it takes the first, and
//! of two receives that fit a message, the first takes it.

mod collectives;
mod communicator;
mod rank;
mod receive;

pub use communicator::{Any, Communicator, Selector, Status};
pub(super) use rank::Ranks;

#[doc(no_inline)]
pub use super::completion::{Eventual, wait_all, wait_any};
use crate::model::letter::registry::Registry;

pub(super) fn register(registry: &mut Registry) {
    registry.letter::<rank::Message>();
}
