//! The error type of all operations on a device.

use super::backend::Backend;

/// Why a device cannot do something.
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
