//! The distributed protocols, as state machines that do no I/O.
//!
//! Each holds one PE's state. Its methods take what has happened, and return what is to be sent or
//! run; a part of [`chare`](crate::chare) or of the [`scheduler`](crate::scheduler) then does that. What
//! waits in a protocol, such as a message or a partial result, is a type parameter.
//!
//! None of these assumes that messages keep their order. The tests of each deliver the messages of a small case in
//! every possible order. [`recovery`] is the exception: it runs between processes, on sockets of its own.

pub(crate) mod broadcast;
pub(crate) mod creation;
pub(crate) mod flow_control;
pub(crate) mod forwarding;
pub(crate) mod location;
mod merge;
#[cfg(test)]
mod orderings;
pub(crate) mod quiescence;
pub(crate) mod recovery;
pub(crate) mod reduction;
pub(crate) mod replay;
pub(crate) mod section;
mod serial_set;
pub(crate) mod timer_hold;
pub(crate) mod work_stealing;

pub(crate) use merge::Merge;
