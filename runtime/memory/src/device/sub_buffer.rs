//! [`SubBuffer`]: a memory object for a part of an OpenCL buffer.

use std::ops::Range;

use super::driver::RawMemory;
use super::error::Result;
use super::handle::Device;

/// A memory object for some bytes of a buffer. The driver keeps it for the commands that are queued with it, so
/// it may be dropped before they have run.
pub(crate) struct SubBuffer {
    device: Device,
    pub(super) raw: RawMemory,
    /// The bytes of the whole buffer that this one covers.
    pub(super) bytes: Range<usize>,
}

impl SubBuffer {
    /// The smallest sub-buffer that has `bytes` and begins with a whole element, or `None` if the back end has
    /// no sub-buffers. The device restricts where one may begin, so it may have some earlier bytes too.
    ///
    /// # Safety
    ///
    /// `buffer` must be a live allocation of `device`, and `bytes` within it and not empty.
    pub(super) unsafe fn around(
        device: &Device,
        buffer: RawMemory,
        bytes: Range<usize>,
        element_size: usize,
    ) -> Result<Option<Self>> {
        let Some(table) = device.driver().sub_buffers() else { return Ok(None) };
        let bytes = origin(bytes.start, table.alignment(), element_size)..bytes.end;
        // SAFETY: the origin is aligned, and the caller vouches for the rest.
        let raw = unsafe { table.sub_buffer(buffer, bytes.clone()) };
        let raw = raw.map_err(|error| device.failed("make a sub-buffer", error))?;
        Ok(Some(Self { device: device.clone(), raw, bytes }))
    }
}

impl Drop for SubBuffer {
    fn drop(&mut self) {
        let table = self.device.driver().sub_buffers().expect("it has made this one");
        // SAFETY: this driver has made the handle, and this is its last use.
        unsafe { table.release(self.raw) }
    }
}

/// The last offset up to `start` that is a multiple of both sizes. `alignment` is a power of two.
fn origin(start: usize, alignment: usize, element_size: usize) -> usize {
    let common = alignment.min(1 << element_size.trailing_zeros());
    start - start % (element_size / common).saturating_mul(alignment)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_sub_buffer_begins_where_the_device_allows_and_with_a_whole_element() {
        let origins = |size| [0, 1, 31, 32, 33].map(|index| super::origin(index * size, 128, size));
        assert_eq!(origins(4), [0, 0, 0, 128, 128]);
        assert_eq!(origins(12), [0, 0, 0, 384, 384]);
        assert_eq!(origins(256), [0, 256, 31 * 256, 32 * 256, 33 * 256]);
    }
}
