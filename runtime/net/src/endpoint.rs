//! What every provider's endpoints can do, whichever tables it has.

use std::any::{Any, type_name};
use std::os::fd::BorrowedFd;

use charmeuse_memory::{FastAny, downcast_mut};

use crate::error::Result;
use crate::topology::PeId;

/// Whether a poll found anything to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Nothing happened.
    Idle,
    /// Something happened.
    Busy,
}

impl Activity {
    /// `Busy` if `busy` is true, and otherwise `Idle`.
    #[inline]
    pub fn busy_if(busy: bool) -> Self {
        if busy { Self::Busy } else { Self::Idle }
    }
}

/// One PE's state in a provider, which the operations of that provider's tables are given.
///
/// No operation may block, but for [looking up](crate::AddressBook::look_up) a peer's address as it first sends to that.
/// After an error the endpoint is only dropped, and one that is dropped
/// before it has [disconnected](Self::disconnect) must leak any memory that a peer can still reach.
#[allow(clippy::missing_errors_doc, reason = "any error means that the network has failed")]
pub trait Endpoint: Any + Send + FastAny {
    /// Makes progress for all tables, and is `Busy` whenever an operation has finished. A caller that
    /// has been `Idle` since its last poll will poll again at once, so costly checks can be put off.
    fn poll(&mut self, caller: Activity) -> Result<Activity>;

    /// A descriptor that becomes readable when there is something to poll, or `None` if there may
    /// be already. It is called once everything has been received, and may be called again before the next poll.
    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>>;

    /// How `to` is reached, for `+info`. This may connect to it.
    fn route(&mut self, to: PeId) -> Result<String>;

    /// The first step of closing: works on finishing what was sent, discards what arrives, and
    /// tells whether its own part is done. It is called until all endpoints of the job have said so.
    fn drain(&mut self) -> Result<bool>;

    /// The second step of closing, which is called in the same way: closes its connections.
    fn disconnect(&mut self) -> Result<bool>;
}

impl dyn Endpoint {
    /// The endpoint as its provider's own type, for that provider's tables.
    ///
    /// # Panics
    ///
    /// If it is another provider's.
    #[inline]
    #[track_caller]
    pub fn state<T: Endpoint>(&mut self) -> &mut T {
        match downcast_mut(self) {
            Some(state) => state,
            None => {
                panic!("a table for {} was given another provider's endpoint", type_name::<T>())
            }
        }
    }
}

/// The steps of an orderly close. All processes finish one before any starts the next.
#[derive(Clone, Copy, PartialEq)]
pub enum CloseStep {
    /// [`Endpoint::drain`].
    Drain,
    /// [`Endpoint::disconnect`].
    Disconnect,
}

impl CloseStep {
    /// The steps, in order.
    pub const ALL: [Self; 2] = [Self::Drain, Self::Disconnect];

    /// Works on this step for each of `endpoints`, and tells whether all have done their part.
    pub fn progress(self, endpoints: &mut [Box<dyn Endpoint>]) -> Result<bool> {
        endpoints.iter_mut().try_fold(true, |others_done, endpoint| {
            let done = match self {
                Self::Drain => endpoint.drain()?,
                Self::Disconnect => endpoint.disconnect()?,
            };
            Ok(done && others_done)
        })
    }
}
