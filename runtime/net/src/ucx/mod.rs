//! The `ucx` provider: one UCP worker per PE, driven by that PE. There is no communication thread, and
//! connections open on first use.
//!
//! - A frame is an active message.
//! - An offer is an active message sent by rendezvous. The receiver keeps its descriptor until a fetch
//!   names the memory, and then calls `ucp_am_recv_data_nbx`.
//! - UCX's callbacks only queue events. The worker owns each operation's memory until UCX is done with
//!   it, and leaks that memory if the job is abandoned.
//! - Closing takes two steps: decline all offers and flush, and then close the connections.

mod config;
mod context;
mod endpoint;
mod library;
mod memory;
mod operation;
mod printed;
mod process;
mod segments;
mod settings;
mod tables;
mod tags;
#[cfg(all(test, not(miri)))]
mod tests;
mod worker;

use std::sync::Arc;

use charmeuse_memory::device::Backend;

use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::launch::Topic;
use crate::opening::Opening;
use crate::private_interfaces::{BestPath, Survey};
use crate::provider::Provider;
use crate::table::{Flags, Table};
use config::Config;
use context::{Estimates, UcpContext};
use endpoint::{PeAddress, UcxEndpoint};
use library::{Library, dotted};
use process::ProcessState;
pub use settings::asks_for_no_shared_memory;
use worker::Worker;

/// The provider's name.
pub(crate) const NAME: &str = "ucx";

/// The provider `ucx`.
pub(crate) struct Ucx;

impl Provider for Ucx {
    fn name(&self) -> &'static str {
        NAME
    }

    fn probe(&self) -> Result<String> {
        Ok(format!("UCX {}", dotted(Library::load()?.version)))
    }

    fn tables(&self) -> Vec<Table> {
        tables::all().into_iter().chain([Table::new::<dyn Survey>(&Ucx, Flags::NONE)]).collect()
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        let estimates = Estimates {
            endpoints: opening.pe_count(),
            workers_on_host: opening.on_this_host().len(),
        };
        open_in(&UcpContext::new(&config_for(opening)?, estimates)?, opening)
    }
}

fn config_for(opening: &Opening<'_>) -> Result<Config> {
    let mut config = Config::read(Library::load()?)?;
    settings::adjust(&mut config, &opening.locality).map(|()| config)
}

fn open_in(context: &Arc<UcpContext>, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
    let process = ProcessState::new(opening);
    let open = |pe| opening.near(pe, || Worker::new(context, &process.workers));
    let workers = opening.pes().map(open).collect::<Result<Vec<_>>>()?;
    let address =
        |worker| Ok(postcard::to_stdvec(&PeAddress::of(worker)?).expect("an address serialises"));
    let book =
        opening.publish_on(Topic::Ucx, workers.iter().map(address).collect::<Result<_>>()?)?;
    let finish = |(pe, worker)| Box::new(UcxEndpoint::new(pe, worker, &process, book.clone())) as _;
    Ok(opening.pes().zip(workers).map(finish).collect())
}

impl Survey for Ucx {
    fn best_path(&self) -> Result<BestPath> {
        let (config, alone) =
            (Config::read(Library::load()?)?, Estimates { endpoints: 1, workers_on_host: 1 });
        let context = UcpContext::with_wakeup(&config, alone, false)?;
        Ok(BestPath {
            name: context.rdma_resource().unwrap_or("tcp").into(),
            uses_sockets: context.rdma_resource().is_none(),
            fabric: None,
            endpoints: None,
            moves_gpu_memory: context.most_devices(Backend::Cuda) > 0,
        })
    }
}
