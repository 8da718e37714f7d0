//! The marker types that say whether a buffer's memory may be on a device.

/// Where a [`Buffer`](crate::Buffer) or [`SendBuffer`](crate::SendBuffer) may have its elements:
/// [`OnHost`] or [`Anywhere`].
pub trait Memory: sealed::Kind + Copy + Send + Sync + 'static {}

mod sealed {
    pub trait Kind {
        const MAY_BE_DEVICE: bool;
    }
}

/// Marks a buffer in the host's memory, which derefs to a slice. This is the default.
#[derive(Clone, Copy, Debug)]
pub enum OnHost {}

/// Marks a buffer that may be on a device or on the host.
#[derive(Clone, Copy, Debug)]
pub enum Anywhere {}

impl Memory for OnHost {}
impl Memory for Anywhere {}

impl sealed::Kind for OnHost {
    const MAY_BE_DEVICE: bool = false;
}

impl sealed::Kind for Anywhere {
    const MAY_BE_DEVICE: bool = true;
}
