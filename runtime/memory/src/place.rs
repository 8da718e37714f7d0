//! Whose memory a buffer is in: as a type, and at run time.

use std::sync::Arc;

use super::storage::{Sink, Source, Storage};
use crate::device::{Allocation, Backend, CopyAddress, Queue};

/// Where a [`Buffer`](crate::Buffer) or [`SendBuffer`](crate::SendBuffer) may have its elements:
/// [`OnHost`] or [`Anywhere`].
pub trait Memory: sealed::Kind + Copy + Send + Sync + 'static {}

mod sealed {
    pub trait Kind {
        const MAY_BE_DEVICE: bool;
    }
}

/// In the host's memory, so the buffer derefs to a slice. This is the default.
#[derive(Clone, Copy, Debug)]
pub enum OnHost {}

/// On a device or on the host.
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

#[derive(Clone)]
pub(super) enum Place {
    Host,
    Pinned,
    /// So many bytes into an allocation.
    Device(Arc<Allocation>, usize),
}

impl Place {
    /// The allocation's queue, if it is on a device.
    #[inline]
    pub(super) fn home_queue(&self) -> Option<&Queue> {
        if let Self::Device(allocation, _) = self { Some(allocation.home_queue()) } else { None }
    }

    pub(super) fn advanced(&self, bytes: usize) -> Self {
        match self {
            Self::Device(allocation, at) => Self::Device(allocation.clone(), at + bytes),
            place => place.clone(),
        }
    }
}

impl Storage {
    /// Where byte `at` is, for a device's copy.
    pub(super) fn spot(&self, at: usize) -> CopyAddress {
        match &self.place {
            Place::Device(allocation, first) => allocation.spot(first + at),
            _ => {
                CopyAddress::Host(self.contiguous().map_addr(|address| address.saturating_add(at)))
            }
        }
    }
}

impl Source {
    /// The queue whose work a transfer must follow, if the memory is on a device.
    #[inline]
    pub fn home_queue(&self) -> Option<&Queue> {
        self.storage.place.home_queue()
    }

    pub fn is_pinned(&self) -> bool {
        matches!(self.storage.place, Place::Pinned)
    }

    /// The back end whose memory it is in.
    #[inline]
    pub fn backend(&self) -> Backend {
        self.home_queue().map_or(Backend::Host, |home| home.device().backend())
    }

    /// Its address and length, for a network that reaches its [back end](Self::backend).
    #[inline]
    pub fn raw(&self) -> *const [u8] {
        assert!(self.backend() != Backend::OpenCl, "OpenCL's memory has no address");
        std::ptr::slice_from_raw_parts(self.storage.raw_start().as_ptr(), self.byte_len())
    }
}

/// As for a [`Source`].
impl Sink {
    #[inline]
    pub fn home_queue(&self) -> Option<&Queue> {
        self.0.home_queue()
    }

    #[inline]
    pub fn backend(&self) -> Backend {
        self.0.backend()
    }

    #[inline]
    pub fn raw(&mut self) -> *mut [u8] {
        self.0.raw().cast_mut()
    }
}
