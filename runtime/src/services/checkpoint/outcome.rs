//! [`Checkpointed`]: what the program is told of a checkpoint.

use serde::{Deserialize, Serialize};

/// What the callback of a [checkpoint](crate::Cx::checkpoint) is told.
#[doc(alias = "CkCheckpointStatusMsg")]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Checkpointed {
    /// The checkpoint is whole, and on disk.
    Written,
    /// This job has been restarted from the checkpoint.
    Restarted,
    /// The checkpoint was not written, for these causes, and the one before it stands. The job goes on.
    Failed(String),
}
