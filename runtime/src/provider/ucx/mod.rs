//! The `ucx` provider: one UCP worker per PE, driven by that PE.
//!
//! A frame is an active message, unless one of the [`lanes`] in shared memory has room for it. An
//! offer is an active message sent by rendezvous: the receiver keeps its descriptor, and a fetch
//! hands UCX that descriptor and the posted memory.

mod context;
mod lane;
mod lanes;
mod library;
mod link;
mod operation;
mod worker;

use std::sync::Arc;

use context::Context;
pub(crate) use library::Library;
use serde::{Deserialize, Serialize};

use super::{Link, PeId, ProcessId, Result, Topology, sync};

/// How to reach a PE.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Address {
    worker: Vec<u8>,
    segment: Option<lanes::SegmentKey>,
}

/// Opens a link for each PE of process `me`. `exchange` turns their addresses into those of all
/// the job's PEs.
pub(crate) fn open(
    library: Library,
    topology: Topology,
    me: ProcessId,
    exchange: impl FnOnce(Vec<Address>) -> Result<Vec<Address>>,
) -> Result<Vec<Box<dyn Link>>> {
    let context = Context::new(library)?;
    let links = topology.pes_of(me).map(|pe| link::Link::new(&context, PeId(pe), topology.pes()));
    let (links, mine): (Vec<_>, _) = links.collect::<Result<_>>()?;
    let all: Arc<[Address]> = exchange(mine)?.into();
    Ok(links.into_iter().map(|link| Box::new(link.knowing(all.clone())) as _).collect())
}
