#![doc = include_str!("mod.md")]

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
