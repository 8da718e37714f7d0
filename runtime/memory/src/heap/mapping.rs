//! A heap's file mapped into this process, and the key by which another process finds that file.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::file_key::FileKey;
use crate::lockfree::shared_copy::SharedCopy;

/// The size of a heap for buffers. It is address space: only the pages in use take memory.
pub(super) const BYTES: usize = 1 << if usize::BITS > 32 { 32 } else { 26 };

/// The bytes at the start of a heap that hold its `SharedCopy`: whole pages, whatever their size.
pub(super) const RESERVED: usize = 64 << 10;
const _: () = assert!(size_of::<SharedCopy>() <= RESERVED);

/// Whether this process can spare [`BYTES`] of address space. Under a limit, the program may need all that there is.
pub(super) fn has_spare_addresses() -> bool {
    getrlimit(Resource::As).current.is_none()
}

/// A mapping of a heap's whole file. It is made through libc, whose calls networks watch for their caches.
pub(super) struct HeapMapping {
    pub(super) start: NonNull<u8>,
    /// The length, which is at least [`RESERVED`].
    pub(super) bytes: usize,
}

// SAFETY: a mapping only hands out raw pointers, whose users synchronise themselves.
unsafe impl Send for HeapMapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for HeapMapping {}

impl HeapMapping {
    pub(super) fn new(file: &File, protection: i32) -> io::Result<Self> {
        let bytes = usize::try_from(file.metadata()?.len()).ok().filter(|&it| it >= RESERVED);
        let bytes = bytes.ok_or(io::ErrorKind::InvalidData)?;
        let (flags, fd) = (libc::MAP_SHARED | libc::MAP_NORESERVE, file.as_raw_fd());
        // SAFETY: the mapping is new. It is left out of core dumps, which would fill all of its holes.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), bytes, protection, flags, fd, 0);
            let start = NonNull::new(start).filter(|it| it.as_ptr() != libc::MAP_FAILED);
            let start = start.ok_or_else(io::Error::last_os_error)?;
            libc::madvise(start.as_ptr(), bytes, libc::MADV_DONTDUMP);
            Ok(Self { start: start.cast(), bytes })
        }
    }

    /// The offset of `bytes` in the mapping, if they begin in it.
    #[inline]
    pub(super) fn offset_of(&self, bytes: &[u8]) -> Option<usize> {
        bytes.as_ptr().addr().checked_sub(self.start.addr().get()).filter(|&at| at < self.bytes)
    }

    /// The address of the bytes at an offset, if they all lie in the part that is allocated from.
    #[inline]
    pub(super) fn at(&self, offset: usize, bytes: usize) -> Option<NonNull<u8>> {
        // SAFETY: the offset has just been checked against the mapping's size.
        (offset >= RESERVED && offset.checked_add(bytes)? <= self.bytes)
            .then(|| unsafe { self.start.add(offset) })
    }

    /// # Safety
    ///
    /// The mapping must be writable.
    #[inline]
    pub(super) unsafe fn shared_copy(&self) -> &SharedCopy {
        // SAFETY: zeros are a valid `SharedCopy`, which is all atomics, and no buffer gets those pages.
        unsafe { self.start.cast().as_ref() }
    }
}

impl Drop for HeapMapping {
    fn drop(&mut self) {
        // SAFETY: whatever points into the mapping keeps it alive, so nothing does any more.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.bytes) };
    }
}

/// What another process needs to open a heap.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HeapKey(pub(super) FileKey);

impl HeapKey {
    pub(super) fn map(self, protection: i32) -> io::Result<HeapMapping> {
        HeapMapping::new(&self.0.open(protection & libc::PROT_WRITE != 0)?, protection)
    }
}
