//! Memory that the other processes of a host can read, so that a transfer to them is one copy.
//!
//! A process's [`SharedHeap`] is a sparse file in memory, which has no name and so cannot be left behind.
//! Others map it read-only through `/proc`. A sender *lends* bytes of it, and holds them until they
//! are given back, as it would hold them for another thread.
//!
//! A heap begins with a [`Board`], by which a sender helps to copy what it has lent. Only that writes to
//! another's heap, through a mapping of its own.

mod foreign;

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::ptr::{self, NonNull};
use std::sync::Arc;

pub(super) use foreign::Borrowed;
pub use foreign::{HeapBorrower, LoanId, PeerHeap};
use parking_lot::Mutex;
use rangemap::RangeSet;
use rustix::fs::{MemfdFlags, Mode, SealFlags, fchmod, fcntl_add_seals, memfd_create};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::board::Board;
use super::storage::Source;

/// Of address space. Only the pages in use take memory.
const BYTES: usize = 1 << if usize::BITS > 32 { 32 } else { 26 };

/// What the board takes: whole pages of any size.
const RESERVED: usize = 64 << 10;
const _: () = assert!(size_of::<Board>() <= RESERVED);

/// All of a heap's file. It is mapped by libc, whose calls UCX watches to keep its caches right.
struct Mapping(NonNull<u8>);

// SAFETY: it only hands out a raw pointer.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(file: &File, protection: i32) -> Option<Self> {
        // What address space there is, the program may need.
        getrlimit(Resource::As).current.is_none().then_some(())?;
        let (flags, fd) = (libc::MAP_SHARED | libc::MAP_NORESERVE, file.as_raw_fd());
        // SAFETY: the mapping is new. A core dump would fill all of its holes.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), BYTES, protection, flags, fd, 0);
            let start = NonNull::new(start).filter(|it| it.as_ptr() != libc::MAP_FAILED)?;
            libc::madvise(start.as_ptr(), BYTES, libc::MADV_DONTDUMP);
            Some(Self(start.cast()))
        }
    }

    /// Where some bytes begin in it, if they do.
    #[inline]
    fn offset_of(&self, bytes: &[u8]) -> Option<usize> {
        bytes.as_ptr().addr().checked_sub(self.0.addr().get()).filter(|&at| at < BYTES)
    }

    /// The other way, if all of them are among what is allocated.
    #[inline]
    fn at(&self, place: usize, bytes: usize) -> Option<NonNull<u8>> {
        // SAFETY: it is within the mapping.
        (place >= RESERVED && place.checked_add(bytes)? <= BYTES)
            .then(|| unsafe { self.0.add(place) })
    }

    /// # Safety
    ///
    /// It must be writable.
    #[inline]
    unsafe fn board(&self) -> &Board {
        // SAFETY: the file begins as zeros, and those pages are never allocated.
        unsafe { self.0.cast().as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whatever points into it keeps it alive.
        unsafe { libc::munmap(self.0.as_ptr().cast(), BYTES) };
    }
}

/// How another process finds a heap.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HeapKey {
    process: u32,
    descriptor: i32,
    /// In another namespace, or later on, those two lead to some other file.
    inode: (u64, u64),
}

impl HeapKey {
    fn map(self, protection: i32) -> Option<Mapping> {
        let path = format!("/proc/{}/fd/{}", self.process, self.descriptor);
        let is_it = |it: Metadata| inode(&it) == self.inode && it.len() >= BYTES as u64;
        // First too, since opening some other file could block.
        is_it(std::fs::metadata(&path).ok()?).then_some(())?;
        let file = File::options().read(true).write(protection & libc::PROT_WRITE != 0).open(path);
        Mapping::new(&file.ok().filter(|file| file.metadata().is_ok_and(is_it))?, protection)
    }
}

fn inode(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

pub struct SharedHeap {
    mapping: Mapping,
    free: Mutex<RangeSet<usize>>,
    pub key: HeapKey,
    _file: File,
}

impl SharedHeap {
    /// `None` if the system or the process's limits allow none.
    pub fn new() -> Option<Arc<Self>> {
        // Beyond this limit, setting the length is a fatal signal and not an error.
        getrlimit(Resource::Fsize).current.is_none_or(|most| most >= BYTES as u64).then_some(())?;
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create("charmeuse", flags).ok()?);
        fchmod(&file, Mode::RUSR | Mode::WUSR).ok()?;
        file.set_len(BYTES as u64).ok()?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL).ok()?;
        let (process, descriptor) = (std::process::id(), file.as_raw_fd());
        Some(Arc::new(Self {
            mapping: Mapping::new(&file, libc::PROT_READ | libc::PROT_WRITE)?,
            free: Mutex::new(RangeSet::from_iter(std::iter::once(RESERVED..BYTES))),
            key: HeapKey { process, descriptor, inode: inode(&file.metadata().ok()?) },
            _file: file,
        }))
    }

    /// Zeros, if there is room for them.
    pub(super) fn allocate(self: &Arc<Self>, bytes: usize) -> Option<Extent> {
        let mut free = self.free.lock();
        // SAFETY: it has no conditions. rustix's own way crashes under valgrind.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
        let bytes = bytes.checked_next_multiple_of(page.try_into().ok()?)?;
        let start = free.iter().find(|gap| gap.len() >= bytes)?.start;
        free.remove(start..start + bytes);
        Some(Extent { heap: self.clone(), range: start..start + bytes })
    }

    /// Where a source on the host is in this heap, if it is.
    #[inline]
    pub fn offset_of(&self, source: &Source) -> Option<usize> {
        self.mapping.offset_of(source.bytes())
    }
}

/// Some pages of a heap.
pub(super) struct Extent {
    heap: Arc<SharedHeap>,
    range: Range<usize>,
}

impl Extent {
    pub(super) fn start(&self) -> NonNull<u8> {
        // SAFETY: the range is within the mapping.
        unsafe { self.heap.mapping.0.add(self.range.start) }
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let (start, bytes) = (self.start().as_ptr().cast(), self.range.len());
        // SAFETY: the pages are this extent's. Unless they read as zeros again, they stay out of use.
        if unsafe { libc::madvise(start, bytes, libc::MADV_REMOVE) } == 0 {
            self.heap.free.lock().insert(self.range.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_pages_join_up_and_are_zeros_again() {
        let heap = SharedHeap::new().unwrap();
        let halves = [(); 2].map(|()| heap.allocate(BYTES / 2 - RESERVED).unwrap());
        assert!(heap.allocate(RESERVED + 1).is_none());
        // SAFETY: the byte is the extent's.
        unsafe { halves[0].start().write(1) };
        drop(halves);
        let whole = heap.allocate(BYTES - RESERVED).unwrap();
        // SAFETY: as above.
        assert_eq!(unsafe { whole.start().read() }, 0);
    }
}
