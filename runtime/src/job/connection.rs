//! [`Connection`]: the open providers of one process.

use charmeuse_net::launch::ProcessTree;
use charmeuse_net::{Providers, Result, Transport};

use super::handshake::Handshake;
use super::routing::Choice;

/// One process's way to the others, before its PEs take it over.
pub(super) struct Connection {
    pub(super) choice: Choice,
    /// What the providers stand on, for reports.
    pub(super) description: String,
    /// A transport for each PE.
    pub(super) transports: Vec<Transport>,
}

impl Connection {
    pub(super) fn open(
        choice: Choice,
        handshake: &Handshake,
        providers: &Providers,
        peers: &mut ProcessTree,
    ) -> Result<Self> {
        let description = choice.routing.describe()?;
        let transports = choice.routing.open(handshake.locality(), providers, peers)?;
        Ok(Self { choice, description, transports })
    }
}
