//! The `ucx` provider: one UCP worker per PE, driven by that PE.
//!
//! A frame is an active message. An offer is an active message sent by rendezvous: the receiver
//! keeps its descriptor, and a fetch hands UCX that descriptor and the posted memory.

mod context;
mod library;
mod operation;
mod worker;

use std::sync::Arc;

use context::Context;
pub(crate) use library::Library;
use worker::Worker;

use super::{Link, PeId, Result};

/// A worker's address, as UCX packs it.
pub(crate) type Address = Vec<u8>;

/// Opens a link for each of `pes`. `exchange` turns their addresses into those of all the job's PEs.
pub(crate) fn open(
    library: Library,
    pes: impl Iterator<Item = PeId>,
    exchange: impl FnOnce(Vec<Address>) -> Result<Vec<Address>>,
) -> Result<Vec<Box<dyn Link>>> {
    let context = Context::new(library)?;
    let workers: Vec<_> = pes.map(|pe| Worker::new(&context, pe)).collect::<Result<_>>()?;
    let mine = workers.iter().map(Worker::address).collect::<Result<_>>()?;
    let all: Arc<[Address]> = exchange(mine)?.into();
    Ok(workers.into_iter().map(|worker| Box::new(worker.knowing(all.clone())) as _).collect())
}
