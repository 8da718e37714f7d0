//! The sockets, files and child processes of a resilient job's *keepers*.
//!
//! A keeper is a process that runs none of the program's entries. It starts a *compute process* that does, holds copies
//! of the job's state, and talks to the other keepers. Unlike a [`ProcessTree`](super::ProcessTree), any keeper can reach any
//! other for as long as both live, so the loss of one cuts nobody off.
//!
//! All calls here block. A keeper gives each socket a thread, and collects their events in one channel.

mod address;
mod child;
mod gate;
mod memory_file;
mod mesh;
mod socket;

pub use address::{Address, Exposure, Listener};
pub use child::{ChildProcess, is_compute_process, is_ignored, parent_socket, take_keeper_socket};
pub use gate::{DialError, Gate, Secret};
pub use memory_file::MemoryFile;
pub use mesh::{MemberId, Mesh, MeshEvent};
pub use socket::MessageSocket;

use crate::error::{Error, Result};

/// These threads only move bytes, and a large job's leader has thousands.
const STACK_BYTES: usize = 256 << 10;

/// Starts a thread that nothing waits for.
pub fn detach(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    // Starting a thread is much code, which a box lets all callers share.
    let work: Box<dyn FnOnce() + Send> = Box::new(work);
    let thread = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(work);
    thread.map(drop).map_err(|cause| Error::system("start a thread", cause))
}
