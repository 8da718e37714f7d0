//! The error type of all operations on a device.

use super::backend::Backend;

/// Why a device cannot do something. Calls that allocate or wait return this error. A failure
/// during a transfer, or in the work before a [`when_done`](super::Queue::when_done), ends the job
/// instead.
///
/// Once a copy or a kernel has failed, so does every later copy or wait on its queue, and any copy
/// of that queue's memory on another queue. A call that fails returns only when the device has
/// stopped using the call's host memory. If the driver cannot confirm that within a minute, the
/// process aborts.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the fields")]
pub enum DeviceError {
    /// The back end is not built, its driver is missing or does not start, or it has no such device.
    #[error("cannot use {backend}: {cause}")]
    Unavailable { backend: Backend, cause: String },
    /// The device is full, or has reached its [limit](super::Device::set_memory_limit).
    #[error("{device} has no room for {bytes} more bytes")]
    OutOfMemory { device: String, bytes: usize },
    /// The host cannot allocate so much, or cannot pin it.
    #[error("the host has no room for {bytes} more bytes")]
    OutOfHostMemory { bytes: usize },
    /// The driver has reported an error. It may be that of an earlier kernel.
    #[error("{device} failed to {doing}: {cause}")]
    Failed { device: String, doing: &'static str, cause: String },
}

/// The outcome of an operation on a device.
pub type Result<T> = std::result::Result<T, DeviceError>;
