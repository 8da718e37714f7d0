//! What carries messages and data between PEs, behind tables of operations.
//!
//! A table is a trait without default methods, so a provider has all of it or none, and the table
//! exists once per provider however many endpoints there are. The scheduler calls [`threads`]
//! statically, so that its send and poll are inlined.
//!
//! | provider | reaches | [`Tasks`] | [`Frames`] | [`Transfers`] |
//! |---|---|---|---|---|
//! | [`threads`] | this process | yes | | |
//! | [`ucx`] | other processes | | yes | yes |

#![allow(unsafe_code)]

pub(crate) mod launch;
#[cfg(test)]
mod loom_tests;
mod sleep;
mod sync;
pub(crate) mod threads;
mod topology;
pub(crate) mod ucx;
mod wait;

use std::os::fd::BorrowedFd;

use serde::{Deserialize, Serialize};
pub(crate) use topology::{PeId, ProcessId, Topology};
pub(crate) use wait::wait_for;

use crate::buffer::{Registrar, Sink, Source, Task};

/// A failure of a provider or of the launch. The job cannot go on after one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Error(String);

impl Error {
    fn system(doing: &str, cause: impl Into<std::io::Error>) -> Self {
        Self(format!("cannot {doing}: {}", cause.into()))
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Whether there was anything to do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Activity {
    Idle,
    Busy,
}

impl Activity {
    pub(crate) fn busy_if(busy: bool) -> Self {
        if busy { Self::Busy } else { Self::Idle }
    }
}

/// Closures, moved reliably between PEs that share memory.
pub(crate) trait Tasks {
    /// Never blocks. The receiver may stay asleep until the sender's next poll.
    fn send(&mut self, to: PeId, work: impl FnOnce() + Send + 'static);

    /// Makes progress.
    fn poll(&mut self);

    /// A task that a PE has sent.
    fn receive(&mut self) -> Option<Task>;

    /// Opens the mailbox, and returns the tasks that were submitted to it. The caller does this
    /// whenever it has mail, or some senders are not heard.
    fn collect(&mut self) -> Vec<Task>;

    /// A descriptor that becomes readable when there is something to poll, or `None` if there is
    /// already. Call it between two polls.
    fn arm(&mut self) -> Option<BorrowedFd<'_>>;
}

/// A string of bytes in two pieces. The tail is empty, or all of the sender's.
#[derive(Default)]
pub(crate) struct Frame {
    pub(crate) head: Vec<u8>,
    pub(crate) tail: Vec<u8>,
}

/// Strings of bytes, carried reliably and in no promised order.
pub(crate) trait Frames {
    /// As [`Tasks::send`]. It may take the memory of the head, which must not be empty. Bulky
    /// data at the end goes in the tail, which saves a copy on each side.
    fn send(&mut self, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()>;

    /// Makes progress, on transfers too. A caller that has been idle since its last poll will poll
    /// again at once, so the provider may put off costly checks.
    fn poll(&mut self, caller: Activity) -> Result<Activity>;

    /// Replaces `frame` with one that has arrived, and tells whether there was one.
    fn receive(&mut self, frame: &mut Frame) -> bool;

    /// As [`Tasks::arm`], once everything has been received.
    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>>;
}

/// Names an offer to the PE that it was made to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct OfferId {
    from: PeId,
    serial: u64,
}

/// The caller's name for a fetch.
#[derive(Clone, Copy)]
pub(crate) struct FetchId(pub(crate) usize);

/// Bulk data that stays with its sender until the receiver has somewhere to put it.
pub(crate) trait Transfers {
    /// Holds `source` until `to` has fetched it. An unfetched offer delays nothing else.
    fn offer(&mut self, to: PeId, source: Source) -> Result<OfferId>;

    /// Starts moving an offer, which need not have arrived yet, into a sink of the same length.
    fn fetch(&mut self, offer: OfferId, sink: Sink, id: FetchId) -> Result<()>;

    /// A fetch that a poll has completed.
    fn next_fetched(&mut self) -> Option<(FetchId, Sink)>;

    /// How many offers made here have been fetched, and their sources let go.
    fn offers_taken(&self) -> u64;
}

/// The steps of an orderly close. All processes finish one before any starts the next.
#[derive(Clone, Copy)]
pub(crate) enum Closing {
    /// Finish what was sent, and discard what arrives.
    Drain,
    Disconnect,
}

/// One PE's connection to the PEs of other processes.
pub(crate) trait Link: Frames + Transfers + Send {
    fn registrar(&self) -> Box<dyn Registrar>;

    /// Works on a step of closing, and tells whether this link has done its part. Peers may need
    /// further calls to finish theirs. A link dropped before the end leaks what is in flight.
    fn close(&mut self, step: Closing) -> Result<bool>;
}
