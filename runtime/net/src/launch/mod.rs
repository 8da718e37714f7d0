//! Starting a job's processes, or finding those that a launcher has started, and keeping them in step.
//!
//! However they start, the processes end up in a tree of sockets under process 0. Those
//! [`Line`](line::Line)s carry addresses, the end of the job and barriers, and a closed one shows a
//! death at once, whatever the PEs and the launcher do. No entry's message uses them.

mod detect;
mod ending;
mod exit_hook;
mod host;
mod inherited;
mod line;
mod peers;
mod pmi;
mod pmix;
mod rank_marker;
mod relay;
mod rendezvous;
mod spawn;
mod undelivered;

use std::os::fd::BorrowedFd;

pub use detect::{Protocol, copies, protocol};
pub use ending::Ending;
pub use exit_hook::ExitHook;
pub use host::HostIdentity;
pub use peers::{ControlEvent, ProcessTree};
pub use spawn::args;
pub use undelivered::{ElementHash, Undelivered};

use super::{ProcessId, Result};

const NO_ANSWER: &str = "no answer came in time (see `+timeout`); every process must reach `run`";

/// A program such as `mpirun` or `srun` that has started this process, and keeps a few strings for
/// the job.
trait Launcher {
    fn me(&self) -> ProcessId;
    fn processes(&self) -> u32;

    /// Publishes a value of at most 800 letters, digits and punctuation other than `=` and `;`.
    fn put(&mut self, key: &str, value: &str) -> Result<()>;
    /// Waits for all processes, after which each can get what the others have put.
    fn fence(&mut self) -> Result<()>;
    fn get(&mut self, from: ProcessId, key: &str) -> Result<String>;

    /// Becomes readable if the launcher is gone.
    fn lifeline(&self) -> BorrowedFd<'_>;
    /// Says that this process is about to end as it should.
    fn finalize(&mut self);
    /// Asks for all processes to be ended.
    fn abort(&mut self);
}
