//! Starting a job's processes, or finding those that a launcher has started, and ending them together.
//!
//! With `+n`, process 0 starts the others before a provider opens any socket, and keeps a Unix socket to each
//! (`spawn`). They start from `main`, or as workers that never reach it (`worker`). Processes that are running
//! already use their launcher or a [`Bootstrap`] only to find each other, and connect in a tree of sockets (`connect`).
//! Either way the result is a [`ProcessTree`] under process 0.
//!
//! Its control sockets carry addresses, the job's [`Ending`], barriers and traces, but never an
//! entry's message. A closed one, or a pidfd, shows a death at once, whatever the PEs and the launcher
//! do. The thread that called `run` sleeps on them while the PEs work. When the PEs have stopped, that
//! thread closes their endpoints in two [steps](crate::CloseStep), with a barrier after each during
//! which it keeps making progress.

mod bootstrap;
mod connect;
mod control_socket;
mod detect;
mod directory;
mod ending;
pub mod exit_hook;
mod host;
mod inherited;
pub mod keepers;
mod launched;
mod launcher;
#[cfg(feature = "mpi")]
mod mpi;
mod pmi;
mod pmix;
mod process_tree;
mod rank_marker;
mod relay;
mod shape;
mod spawn;
mod undelivered;
mod worker;

pub use bootstrap::{Bootstrap, Joined};
pub use detect::{Protocol, copies, protocol};
pub(crate) use directory::{Directory, ListingId, Round, Topic};
pub use ending::{Ending, FailureReport};
pub use host::{HostIdentity, SharedMemoryUse};
pub use launched::{Launched, START_TIMEOUT};
pub use process_tree::{ControlEvent, ProcessTree, raise_descriptor_limit};
pub use spawn::{SpawnArgs, args};
pub use undelivered::{ElementHash, Undelivered};
pub use worker::WorkerMain;
