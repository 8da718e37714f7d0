//! GPUs and their stand-ins, behind one table of operations.
//!
//! A back end implements all of `Driver`, or is not built. The types here own its
//! handles. They know nothing of who else uses a piece of memory, which is `buffer`'s part.

#[cfg(feature = "cuda")]
mod cuda;
mod device;
mod driver;
mod error;
mod host;
mod kind;
mod memory;
#[cfg(feature = "opencl")]
mod opencl;
mod pinned;
mod queue;
mod signals;

pub use device::Device;
pub(crate) use driver::CopyAddress;
pub use driver::{NativeMemory, NativeQueue};
pub use error::DeviceError;
pub use error::Result;
pub use kind::Backend;
pub(crate) use memory::Allocation;
pub use pinned::{Pinned, PinnedReuse};
pub use queue::{CopyNumber, QueueEvent};
pub use queue::{Queue, QueueCompletion, QueueExt};
pub use signals::keeping_handlers;

/// Host memory from here is aligned for any element of a buffer.
const ALIGN: usize = 4 << 10;
