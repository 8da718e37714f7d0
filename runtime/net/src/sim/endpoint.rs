//! One PE's endpoint on the simulated network.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;

use super::network::SimNetwork;
use super::rng::SimTime;
use crate::endpoint::{Activity, Endpoint};
use crate::error::Result;
use crate::topology::PeId;

/// A handle to the shared network. Each poll moves the clock by `tick`.
pub(crate) struct SimEndpoint {
    pub(super) network: Arc<Mutex<SimNetwork>>,
    pub(super) me: PeId,
    pub(super) tick: SimTime,
}

impl SimEndpoint {
    /// How many fetches wait for an offer that has not arrived.
    pub(crate) fn awaited_offers(&self) -> usize {
        self.network.lock().node(self.me).fetches.len()
    }
}

impl Endpoint for SimEndpoint {
    fn poll(&mut self, _: Activity) -> Result<Activity> {
        // Dropping a source can send, so it is done after the lock is gone.
        let mut taken = Vec::new();
        let mut network = self.network.lock();
        network.now = network.now + self.tick;
        network.poll(self.me, &mut taken)
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        Ok(None)
    }

    fn route(&mut self, _: PeId) -> Result<String> {
        Ok("the simulated network".into())
    }

    fn drain(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn disconnect(&mut self) -> Result<bool> {
        let undelivered = self.network.lock().close(self.me);
        drop(undelivered);
        Ok(true)
    }
}
