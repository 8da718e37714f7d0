//! A field's blocks as buffers, to send and to post.

use std::ops::{Range, RangeBounds};

use charmeuse_memory::{
    AccessMode, Buffer, BufferExt, DeviceBuffer, DeviceSendBuffer, Plain, SendBuffer, SendBufferExt,
};
use ndarray::Dimension;

use super::access::Mode;
use super::error::Result;
use super::host::{self, PROVIDED};
use super::status::Side;
use super::{Field, FieldError, HostData, Status};

impl<T: Plain, D: Dimension, H: HostData<T, D>> Field<T, D, H> {
    /// Some blocks to send, from the device if that is fresh and otherwise from the host. Nothing is
    /// copied, unless they come from a wrapper's host side.
    ///
    /// Until the buffer and its clones are dropped, the field can be read but not written.
    ///
    /// # Errors
    ///
    /// If the range is bad, any of it is [lent](Self::lend), or the status is
    /// [`Undefined`](Status::Undefined).
    pub fn share(&mut self, blocks: impl RangeBounds<usize>) -> Result<DeviceSendBuffer<T>> {
        let block_range = self.block_range(self.checked(blocks)?);
        let store = match self.fresh_side(&block_range.blocks, AccessMode::Read)? {
            Side::Device => self.device.as_mut(),
            Side::Host if H::IS_BORROWED => {
                let copy = Vec::from_iter(self.host.elements(block_range)?.iter().copied());
                return Ok(SendBuffer::<T>::from(copy).anywhere());
            }
            Side::Host => host::store(&mut self.host),
        };
        Ok(SendBuffer::from_source(store.expect(PROVIDED).share(block_range.bytes)?))
    }

    /// The side that a loan of `blocks` comes from.
    fn fresh_side(&mut self, blocks: &Range<usize>, usage: AccessMode) -> Result<Side> {
        match self.status {
            Status::Undefined => return Err(FieldError::Undefined),
            Status::Blank => self.sync(Side::Host, Mode::ReadOnly)?,
            _ => self.check_loans(blocks, usage)?,
        }
        Ok(if self.status.is_fresh(Side::Device) { Side::Device } else { Side::Host })
    }

    /// Fails if a loan from either side could meet a use of `blocks`, so that no outcome depends on
    /// the side that it came from.
    pub(super) fn check_loans(&mut self, blocks: &Range<usize>, usage: AccessMode) -> Result<()> {
        let bytes = self.bytes(blocks);
        let stores = host::store(&mut self.host).into_iter().chain(&mut self.device);
        for store in stores.filter(|store| store.has_loans()) {
            store.check_loans(&bytes, usage)?;
        }
        Ok(())
    }
}

impl<T: Plain, D: Dimension> Field<T, D> {
    /// Some blocks to post, on the device if that is fresh and otherwise on the host. That side
    /// becomes the only fresh one. A wrapper cannot lend, since a post may outlive its borrow.
    ///
    /// Until the buffer is dropped, the field can only lend, share and force-copy its other blocks.
    ///
    /// # Errors
    ///
    /// If the range is bad, any of it is out, or the status is [`Undefined`](Status::Undefined).
    pub fn lend(&mut self, blocks: impl RangeBounds<usize>) -> Result<DeviceBuffer<T>> {
        let blocks = self.checked(blocks)?;
        let (side, bytes) = (self.fresh_side(&blocks, AccessMode::Write)?, self.bytes(&blocks));
        let store = if side == Side::Device { &mut self.device } else { &mut self.host.store };
        let sink = store.as_mut().expect(PROVIDED).lend(bytes)?;
        self.status = Status::only(side);
        Ok(Buffer::from_sink(sink))
    }
}
