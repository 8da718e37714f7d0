//! This process's heap, and the allocation of pages from it.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, Mode, SealFlags, fchmod, fcntl_add_seals, memfd_create};
use rustix::process::{Resource, getrlimit};

use super::gaps::Gaps;
use super::mapping::{BYTES, HeapKey, HeapMapping, RESERVED, inode};

/// This process's heap: memory for buffers that the host's other processes can map.
pub struct SharedHeap {
    pub(super) mapping: HeapMapping,
    free: Mutex<Gaps>,
    pub(super) key: HeapKey,
    _file: File,
}

impl SharedHeap {
    /// Makes an empty heap, unless the system or the process's limits forbid it.
    pub fn new() -> Option<Arc<Self>> {
        // Beyond this limit, setting the length is a fatal signal and not an error.
        getrlimit(Resource::Fsize).current.is_none_or(|most| most >= BYTES as u64).then_some(())?;
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create("charmeuse", flags).ok()?);
        fchmod(&file, Mode::RUSR | Mode::WUSR).ok()?;
        file.set_len(BYTES as u64).ok()?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL).ok()?;
        let mut free = Gaps::default();
        free.add(RESERVED..BYTES);
        let (process, descriptor) = (std::process::id(), file.as_raw_fd());
        Some(Arc::new(Self {
            mapping: HeapMapping::new(&file, libc::PROT_READ | libc::PROT_WRITE)?,
            free: Mutex::new(free),
            key: HeapKey { process, descriptor, inode: inode(&file.metadata().ok()?) },
            _file: file,
        }))
    }

    /// Allocates zeroed pages, if the heap has room.
    pub(crate) fn allocate(self: &Arc<Self>, bytes: usize) -> Option<HeapExtent> {
        // SAFETY: `sysconf` has no preconditions. rustix's own way to ask crashes under valgrind.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
        let bytes = bytes.checked_next_multiple_of(page.try_into().ok()?)?;
        let range = self.free.lock().take(bytes)?;
        Some(HeapExtent { heap: self.clone(), range })
    }

    /// The key with which another process of the host opens this heap.
    pub fn key(&self) -> HeapKey {
        self.key
    }

    /// The offset of `bytes` in this heap, if they begin in it.
    #[inline]
    pub fn offset_of(&self, bytes: &impl AsRef<[u8]>) -> Option<usize> {
        self.mapping.offset_of(bytes.as_ref())
    }
}

/// An allocated range of a heap's pages, which dropping frees.
pub(crate) struct HeapExtent {
    heap: Arc<SharedHeap>,
    range: Range<usize>,
}

impl HeapExtent {
    pub(crate) fn start(&self) -> NonNull<u8> {
        // SAFETY: the range comes from the heap's free list, which holds only offsets within the mapping.
        unsafe { self.heap.mapping.0.add(self.range.start) }
    }
}

impl Drop for HeapExtent {
    fn drop(&mut self) {
        let (start, bytes) = (self.start().as_ptr().cast(), self.range.len());
        // SAFETY: the pages are this extent's. Unless they read as zeros again, they stay out of use.
        if unsafe { libc::madvise(start, bytes, libc::MADV_REMOVE) } == 0 {
            self.heap.free.lock().add(self.range.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg_attr(miri, ignore = "Miri has no shared mappings")]
    fn freed_pages_join_up_and_are_zeros_again() {
        let heap = SharedHeap::new().unwrap();
        let halves = [(); 2].map(|()| heap.allocate(BYTES / 2 - RESERVED).unwrap());
        assert!(heap.allocate(RESERVED + 1).is_none());
        // SAFETY: the extent is alive and not empty, so its first byte is mapped, and nothing else uses it.
        unsafe { halves[0].start().write(1) };
        drop(halves);
        let whole = heap.allocate(BYTES - RESERVED).unwrap();
        // SAFETY: the extent is alive and not empty, so its first byte is mapped, and nothing else uses it.
        assert_eq!(unsafe { whole.start().read() }, 0);
    }
}
