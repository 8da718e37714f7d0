//! The `sim` provider: a network in one process's memory, whose every choice comes from a seed.
//!
//! Messages and offers take random times on a simulated clock, so they overtake each other. Nothing
//! is copied into a message for speed, and a source is held until it has been received.

mod network;
mod rng;
mod tables;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::opening::Opening;
use crate::provider::Provider;
use crate::table::Table;
use crate::topology::PeId;
use network::SimEndpoint;
pub use network::{DESCRIPTION, SimNetwork, Tap};
pub use rng::{SimRng, SimTime};

/// The provider's name.
pub const NAME: &str = "sim";

/// How far each poll moves the clock outside a job, where nothing else does.
const TICK: SimTime = SimTime(5_000);

/// The provider `sim`.
pub(crate) struct Sim;

impl Provider for Sim {
    fn name(&self) -> &'static str {
        NAME
    }

    fn probe(&self) -> Result<String> {
        Ok("a simulated network".into())
    }

    fn tables(&self) -> Vec<Table> {
        tables::all()
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        opening
            .require_one_process("the provider `sim` simulates its processes; use `+sim SEED`")?;
        let network =
            Arc::new(Mutex::new(SimNetwork::new(opening.locality.topology.pes(), SimRng::new(0))));
        let open = |me| Box::new(SimEndpoint { network: network.clone(), me, tick: TICK }) as _;
        Ok(opening.pes().map(open).collect())
    }
}

/// An endpoint of a network whose clock the caller moves.
pub fn endpoint(network: &Arc<Mutex<SimNetwork>>, me: PeId) -> Box<dyn Endpoint> {
    Box::new(SimEndpoint { network: network.clone(), me, tick: SimTime(0) })
}
