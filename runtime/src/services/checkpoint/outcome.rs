//! [`Checkpointed`]: what the program is told of a checkpoint.

use serde::{Deserialize, Serialize};

#[doc = include_str!("outcome.md")]
#[doc(alias = "CkCheckpointStatusMsg")]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Checkpointed {
    /// The checkpoint is whole, and on disk.
    Written,
    /// This job has been restarted from the checkpoint. The callback is told so after each restart.
    Restarted,
    /// The checkpoint was not written, for these causes. One possible cause is that another
    /// [`checkpoint`](crate::Cx::checkpoint) is under way. The previous checkpoint stands, and the
    /// job goes on.
    ///
    /// A failure is also a warning on standard error. It ends the job if the callback is
    /// [`Callback::exit`](crate::Callback::exit) or [`Callback::ignore`](crate::Callback::ignore).
    Failed(String),
}
