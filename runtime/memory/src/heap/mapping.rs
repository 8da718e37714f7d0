//! A heap's file mapped into this process, and the key by which another process finds that file.

use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::ptr::{self, NonNull};

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use crate::lockfree::shared_copy::SharedCopy;

/// The size of every heap. It is address space: only the pages in use take memory.
pub(super) const BYTES: usize = 1 << if usize::BITS > 32 { 32 } else { 26 };

/// The bytes at the start of a heap that hold its `SharedCopy`: whole pages, whatever their size.
pub(super) const RESERVED: usize = 64 << 10;
const _: () = assert!(size_of::<SharedCopy>() <= RESERVED);

/// A mapping of a heap's whole file. It is made through libc, whose calls UCX watches for its caches.
pub(super) struct HeapMapping(pub(super) NonNull<u8>);

// SAFETY: a mapping only hands out raw pointers, whose users synchronise themselves.
unsafe impl Send for HeapMapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for HeapMapping {}

impl HeapMapping {
    pub(super) fn new(file: &File, protection: i32) -> Option<Self> {
        // Under a limit on address space, the program may need all that there is.
        getrlimit(Resource::As).current.is_none().then_some(())?;
        let (flags, fd) = (libc::MAP_SHARED | libc::MAP_NORESERVE, file.as_raw_fd());
        // SAFETY: the mapping is new. It is left out of core dumps, which would fill all of its holes.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), BYTES, protection, flags, fd, 0);
            let start = NonNull::new(start).filter(|it| it.as_ptr() != libc::MAP_FAILED)?;
            libc::madvise(start.as_ptr(), BYTES, libc::MADV_DONTDUMP);
            Some(Self(start.cast()))
        }
    }

    /// The offset of `bytes` in the mapping, if they begin in it.
    #[inline]
    pub(super) fn offset_of(&self, bytes: &[u8]) -> Option<usize> {
        bytes.as_ptr().addr().checked_sub(self.0.addr().get()).filter(|&at| at < BYTES)
    }

    /// The address of the bytes at an offset, if they all lie in the part that buffers come from.
    #[inline]
    pub(super) fn at(&self, offset: usize, bytes: usize) -> Option<NonNull<u8>> {
        // SAFETY: the offset has just been checked against the mapping's size.
        (offset >= RESERVED && offset.checked_add(bytes)? <= BYTES)
            .then(|| unsafe { self.0.add(offset) })
    }

    /// # Safety
    ///
    /// The mapping must be writable.
    #[inline]
    pub(super) unsafe fn shared_copy(&self) -> &SharedCopy {
        // SAFETY: zeros are a valid `SharedCopy`, which is all atomics, and no buffer gets those pages.
        unsafe { self.0.cast().as_ref() }
    }
}

impl Drop for HeapMapping {
    fn drop(&mut self) {
        // SAFETY: whatever points into the mapping keeps it alive, so nothing does any more.
        unsafe { libc::munmap(self.0.as_ptr().cast(), BYTES) };
    }
}

/// What another process needs to open a heap: the owner's process id and its descriptor of the file.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HeapKey {
    pub(super) process: u32,
    pub(super) descriptor: i32,
    /// The file's identity. In another namespace, or later on, the two numbers above name some other file.
    pub(super) inode: (u64, u64),
}

impl HeapKey {
    pub(super) fn map(self, protection: i32) -> Option<HeapMapping> {
        let path = format!("/proc/{}/fd/{}", self.process, self.descriptor);
        let is_it = |it: Metadata| inode(&it) == self.inode && it.len() >= BYTES as u64;
        // The file is checked before it is opened too, since opening some other file could block.
        is_it(std::fs::metadata(&path).ok()?).then_some(())?;
        let file = File::options().read(true).write(protection & libc::PROT_WRITE != 0).open(path);
        HeapMapping::new(&file.ok().filter(|file| file.metadata().is_ok_and(is_it))?, protection)
    }
}

pub(super) fn inode(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}
