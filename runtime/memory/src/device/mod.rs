//! GPUs, and the host as a stand-in for one, behind one table of operations.
//!
//! A back end (`cuda`, `opencl`, `host`) implements all of `Driver`, or is not built. The other types
//! own a driver's handles, and each keeps its [`Device`] open. They do not know who else uses a piece
//! of memory: the storage and its handles, a layer above, see to that.

mod allocation;
mod backend;
#[cfg(feature = "cuda")]
mod cuda;
mod driver;
mod error;
mod handle;
mod host;
#[cfg(feature = "opencl")]
mod opencl;
mod pinned;
mod queue;
mod queue_uses;
mod signals;
mod sub_buffer;

pub(crate) use allocation::{CopyEnd, DeviceAllocation, copy};
pub use backend::{Backend, UnknownBackend};
pub use driver::{NativeMemory, NativeQueue};
pub use error::{DeviceError, Result};
pub use handle::Device;
pub(crate) use pinned::PinnedBlock;
pub use pinned::PinnedReuse;
pub use queue::{CopyNumber, Queue, QueueCompletion, QueueEvent, QueueExt};
pub use signals::keeping_handlers;
pub(crate) use sub_buffer::SubBuffer;
