//! Saving a job to a folder, and restarting it from there. `docs/checkpoints.md` has the format.

mod consignment;
mod failures;
mod folder;
mod manifest;
mod names;
mod part;
mod plan;
mod restart;
mod save;
mod snapshot;
mod version1;

use std::path::Path;

pub(crate) use manifest::SerialCounters;
pub(crate) use plan::Restorer;
pub(crate) use restart::Restarting;
pub(crate) use save::Saving;
use serde::{Deserialize, Serialize};
pub(crate) use snapshot::Snapshot;

use crate::chare::migration::migratable::Migratable;
use crate::chare::object::cx::Cx;
use crate::chare::waiting::callback::Callback;
use crate::message::Handlers;
use crate::scheduler::PeLocal;

type Result<T = ()> = std::result::Result<T, String>;

pub(crate) fn register(handlers: &mut Handlers) {
    save::register(handlers);
    restart::register(handlers);
}

/// What the callback of a [checkpoint](Cx::checkpoint) is told.
#[doc(alias = "CkCheckpointStatusMsg")]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Checkpointed {
    /// It is whole, and on disk.
    Written,
    /// This job has been restarted from it.
    Restarted,
    /// It was not written, for these causes, and the one before it stands. The job goes on.
    Failed(String),
}

impl<C: Migratable> Cx<C> {
    /// Saves the whole job in `folder` at the next quiescence, for [`+restart`](crate::Job::restart).
    /// Every chare must be [`Migratable`], and all processes must see the folder.
    ///
    /// `callback` is sent when that is done or has failed, and again after each restart. A failure is
    /// also reported on standard error, and ends the job if the callback [exits](Callback::exit) or
    /// [ignores](Callback::ignore) it. A job that exits before the checkpoint is taken fails.
    #[doc(alias = "CkStartCheckpoint")]
    pub fn checkpoint(&self, folder: impl AsRef<Path>, callback: Callback<Checkpointed>) {
        Saving::with(|it| it.request(folder.as_ref(), callback));
    }
}

/// Makes an error that names a file.
fn about<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> String {
    move |cause| format!("{}: {cause}", path.display())
}
