//! GPUs and their stand-ins, behind one table of operations.
//!
//! A back end implements all of [`Driver`](driver::Driver), or is not built. The types here own its
//! handles. They know nothing of who else uses a piece of memory, which is `buffer`'s part.

#![allow(unsafe_code)]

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
pub(crate) use driver::Spot;
pub use driver::{NativeMemory, NativeQueue};
pub use error::DeviceError;
pub(crate) use error::Result;
pub use kind::Backend;
pub(crate) use memory::Allocation;
pub(crate) use pinned::{Pinned, Reuse};
pub use queue::Queue;
pub(crate) use queue::{Mark, Serial};
pub(crate) use signals::keeping_handlers;

/// Host memory from here is aligned for any element of a buffer.
const ALIGN: usize = 4 << 10;
