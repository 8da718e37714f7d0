//! This process's heap, and the allocation of pages from it.

use std::fs::File;
use std::io;
use std::ops::Range;

use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{
    FallocateFlags, MemfdFlags, Mode, SealFlags, fallocate, fchmod, fcntl_add_seals, memfd_create,
};
use rustix::process::{Resource, getrlimit};

use super::file_key::FileKey;
use super::gaps::Gaps;
use super::mapping::{BYTES, HeapKey, HeapMapping, RESERVED, has_spare_addresses};
use crate::element::LARGEST_ALIGNMENT;
use crate::pages::PageSizes;

/// This process's heap: memory for buffers that the host's other processes can map.
pub struct SharedHeap {
    pub(super) mapping: HeapMapping,
    free: Mutex<Gaps>,
    /// The size of the kernel's pages, which several extents may share.
    page: usize,
    pub(super) key: HeapKey,
    file: File,
}

impl SharedHeap {
    /// Makes an empty heap, unless the system or the process's limits forbid it.
    pub fn new() -> Option<Arc<Self>> {
        has_spare_addresses().then(|| Self::with_room(BYTES - RESERVED).ok())?
    }

    /// Makes an empty heap from which at least `room` bytes can be allocated.
    pub(super) fn with_room(room: usize) -> io::Result<Arc<Self>> {
        let bytes = room.checked_next_multiple_of(RESERVED).and_then(|it| it.checked_add(RESERVED));
        let bytes = bytes.ok_or(io::ErrorKind::OutOfMemory)?;
        // Beyond this limit, setting the length is a fatal signal and not an error.
        if getrlimit(Resource::Fsize).current.is_some_and(|most| most < bytes as u64) {
            let cause = format!("its {bytes} bytes are more than `ulimit -f` allows");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create("charmeuse", flags)?);
        fchmod(&file, Mode::RUSR | Mode::WUSR)?;
        file.set_len(bytes as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        let mut free = Gaps::default();
        free.add(RESERVED..bytes);
        Ok(Arc::new(Self {
            mapping: HeapMapping::new(&file, libc::PROT_READ | libc::PROT_WRITE)?,
            free: Mutex::new(free),
            page: PageSizes::of_system().page,
            key: HeapKey(FileKey::of(&file)?),
            file,
        }))
    }

    /// Allocates zeros at the largest alignment of an element, if the heap has room.
    pub(crate) fn allocate(self: &Arc<Self>, bytes: usize) -> Option<HeapExtent> {
        let range = self.free.lock().take(bytes.checked_next_multiple_of(LARGEST_ALIGNMENT)?)?;
        Some(HeapExtent { heap: self.clone(), range })
    }

    /// The whole pages in a range, which may be none.
    fn pages_in(&self, range: Range<usize>) -> Range<usize> {
        let start = range.start.next_multiple_of(self.page).min(range.end);
        start..(range.end / self.page * self.page).max(start)
    }

    /// Gives whole pages back to the kernel, and tells whether they are zeros again.
    ///
    /// # Safety
    ///
    /// The pages must be in the heap, and in use by no one.
    unsafe fn remove(&self, pages: Range<usize>) -> bool {
        // `MADV_REMOVE` does the same, but qemu-user ignores it and reports success.
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        pages.is_empty()
            || fallocate(&self.file, flags, pages.start as u64, pages.len() as u64).is_ok()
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

/// An allocated range of a heap, which dropping frees.
pub(crate) struct HeapExtent {
    pub(super) heap: Arc<SharedHeap>,
    pub(super) range: Range<usize>,
}

impl HeapExtent {
    pub(crate) fn start(&self) -> NonNull<u8> {
        // SAFETY: the range comes from the heap's free list, which holds only offsets within the mapping.
        unsafe { self.heap.mapping.start.add(self.range.start) }
    }
}

impl Drop for HeapExtent {
    fn drop(&mut self) {
        let (heap, Range { start, end }) = (&self.heap, self.range.clone());
        let own = heap.pages_in(start..end);
        // SAFETY: all of these bytes are this extent's. Unless they read as zeros again, they stay out of use.
        unsafe {
            if !heap.remove(own.clone()) {
                return;
            }
            self.start().write_bytes(0, own.start - start);
            heap.mapping.start.add(own.end).write_bytes(0, end - own.end);
        }
        let mut free = heap.free.lock();
        let gap = free.add(start..end);
        if own != (start..end) {
            // A page that it has shared goes with the last extent in it.
            let touched = start / heap.page * heap.page..end.next_multiple_of(heap.page);
            // SAFETY: these pages are in a gap, which the lock keeps free.
            unsafe {
                heap.remove(heap.pages_in(touched.start.max(gap.start)..touched.end.min(gap.end)))
            };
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

    #[test]
    #[cfg_attr(miri, ignore = "Miri has no shared mappings")]
    fn extents_share_a_page_of_64_kib_which_goes_with_the_last() {
        const BLOCK: usize = 12 << 10;
        let mut heap = SharedHeap::new().unwrap();
        Arc::get_mut(&mut heap).unwrap().page = 64 << 10;
        let used = || 512 * std::os::unix::fs::MetadataExt::blocks(&heap.file.metadata().unwrap());
        let mut extents = Vec::from_iter((0..16).map(|_| heap.allocate(BLOCK).unwrap()));
        // SAFETY: each extent has this many bytes, and nothing else uses them.
        let bytes =
            |it: &HeapExtent| unsafe { std::slice::from_raw_parts_mut(it.start().as_ptr(), BLOCK) };
        extents.iter().for_each(|extent| bytes(extent).fill(7));
        assert_eq!(used(), 192 << 10);

        // This one straddles the first two pages.
        let kept = extents.swap_remove(5);
        drop(extents);
        assert_eq!((used(), &*bytes(&kept)), (128 << 10, &[7; BLOCK][..]));
        assert_eq!(bytes(&heap.allocate(BLOCK).unwrap()), [0; BLOCK]);
        drop(kept);
        assert_eq!(used(), 0);
    }
}
