//! Memory that the other processes of a host can read, so that a transfer to them is one copy.
//!
//! A process's [`Heap`] is a sparse file in memory, which has no name and so cannot be left behind.
//! Others map it read-only through `/proc`. A sender *lends* bytes of it, and holds them until they
//! are given back, as it would hold them for another thread.

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use parking_lot::Mutex;
use rangemap::RangeSet;
use rustix::fs::{MemfdFlags, Mode, SealFlags, fchmod, fcntl_add_seals, memfd_create};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::element::ElementType;
use super::storage::{Source, Storage};

/// Of address space. Only the pages in use take memory.
const BYTES: usize = 1 << if usize::BITS > 32 { 32 } else { 26 };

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
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whatever points into it keeps it alive.
        unsafe { libc::munmap(self.0.as_ptr().cast(), BYTES) };
    }
}

/// How another process finds a heap.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct HeapKey {
    process: u32,
    descriptor: i32,
    /// In another namespace, or later on, those two lead to some other file.
    inode: (u64, u64),
}

fn inode(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

pub(crate) struct Heap {
    mapping: Mapping,
    free: Mutex<RangeSet<usize>>,
    pub(crate) key: HeapKey,
    _file: File,
}

impl Heap {
    /// `None` if the system or the process's limits allow none.
    pub(crate) fn new() -> Option<Arc<Self>> {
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
            free: Mutex::new(RangeSet::from_iter(std::iter::once(0..BYTES))),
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
    pub(crate) fn place_of(&self, source: &Source) -> Option<usize> {
        let at = source.bytes().as_ptr().addr().checked_sub(self.mapping.0.addr().get())?;
        (at < BYTES).then_some(at)
    }
}

/// Some pages of a heap.
pub(super) struct Extent {
    heap: Arc<Heap>,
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

/// Another process's heap. It stays readable when that process has ended.
pub(crate) struct ForeignHeap(Mapping);

impl ForeignHeap {
    pub(crate) fn open(key: HeapKey) -> Option<Arc<Self>> {
        let path = format!("/proc/{}/fd/{}", key.process, key.descriptor);
        let is_it = |it: Metadata| inode(&it) == key.inode && it.len() >= BYTES as u64;
        // First too, since opening some other file could block.
        is_it(std::fs::metadata(&path).ok()?).then_some(())?;
        let file = File::open(path).ok().filter(|file| file.metadata().is_ok_and(is_it))?;
        Some(Arc::new(Self(Mapping::new(&file, libc::PROT_READ)?)))
    }
}

/// The number that a sender gives to what it has lent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LoanId(pub(crate) u32);

/// A PE that lends from its heap, as one borrower sees it.
pub(crate) struct Lender {
    heap: Arc<ForeignHeap>,
    give_back: Box<dyn Fn(LoanId) + Send + Sync>,
}

impl Lender {
    /// `give_back` is called on whichever thread drops the last handle to a loan.
    pub(crate) fn new(
        heap: Arc<ForeignHeap>,
        give_back: impl Fn(LoanId) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { heap, give_back: Box::new(give_back) })
    }

    /// The bytes that it has said that it lends. `None` if they are out of bounds or misaligned.
    #[inline]
    pub(crate) fn borrow(
        self: &Arc<Self>,
        loan: LoanId,
        element: &'static ElementType,
        (at, bytes): (usize, usize),
    ) -> Option<Source> {
        (at.checked_add(bytes)? <= BYTES && at & (element.align - 1) == 0).then_some(())?;
        let borrowed = Borrowed { lender: self.clone(), loan };
        // SAFETY: the bytes are within the mapping, which starts on a page and which `borrowed` keeps.
        // The job's processes are one program, whose lender holds a `Source` of them until then.
        Some(Source::new(unsafe {
            Storage::borrowed(borrowed, element, self.heap.0.0.add(at), bytes)
        }))
    }
}

/// A loan, which dropping gives back.
pub(super) struct Borrowed {
    lender: Arc<Lender>,
    loan: LoanId,
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        (self.lender.give_back)(self.loan);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::super::Pool;
    use super::*;
    use crate::{Buffer, SendBuffer};

    const WORDS: &ElementType = ElementType::of::<u64>();

    #[test]
    fn a_loan_is_read_in_place_is_never_writable_and_is_given_back_once() {
        let (heap, (returns, returned)) = (Heap::new().unwrap(), mpsc::channel());
        let lender =
            Lender::new(ForeignHeap::open(heap.key).unwrap(), move |it| returns.send(it).unwrap());
        let [_first, mut buffer] =
            Pool::new(None, Some(heap.clone())).serve(|| [(); 2].map(|()| Buffer::zeroed(1000)));
        buffer.fill(7_u64);
        let source = SendBuffer::from(buffer).source;
        let place = (heap.place_of(&source).unwrap(), 8000);

        let mut borrowed =
            SendBuffer::<u64>::from_source(lender.borrow(LoanId(3), WORDS, place).unwrap());
        assert_eq!(*borrowed, [7; 1000]);
        drop(Buffer::try_from(borrowed.clone()).unwrap_err());
        assert!(returned.try_recv().is_err());
        borrowed.make_mut()[0] = 1;
        assert_eq!((Vec::from_iter(returned.try_iter()), source.bytes()[0]), (vec![LoanId(3)], 7));

        let borrow = |number| lender.borrow(LoanId(number), WORDS, place).unwrap();
        let own = Buffer::try_from(SendBuffer::<u64>::from_source(borrow(4))).unwrap();
        assert_eq!((returned.try_recv(), &*own), (Ok(LoanId(4)), &[7; 1000][..]));
        let foreign = borrow(5).address();
        let watched = borrow(6).watched(drop).in_own_memory();
        assert!(watched.address() != foreign && watched.bytes() == source.bytes());
        assert_eq!(Vec::from_iter(returned.try_iter()), [LoanId(5)]);
        drop(watched);
        assert_eq!(returned.try_recv(), Ok(LoanId(6)));

        for wrong in [(4, 8), (BYTES - 8, 16), (usize::MAX - 7, 16)] {
            assert!(lender.borrow(LoanId(0), WORDS, wrong).is_none());
        }
        assert_eq!(heap.place_of(&SendBuffer::from(vec![0_u8]).source), None);
    }

    #[test]
    fn freed_pages_join_up_and_are_zeros_again() {
        let heap = Heap::new().unwrap();
        let halves = [(); 2].map(|()| heap.allocate(BYTES / 2).unwrap());
        assert!(heap.allocate(1).is_none());
        // SAFETY: the byte is the extent's.
        unsafe { halves[0].start().write(1) };
        drop(halves);
        let whole = heap.allocate(BYTES).unwrap();
        // SAFETY: as above.
        assert_eq!(unsafe { whole.start().read() }, 0);
    }

    #[test]
    fn a_key_opens_no_other_file() {
        let (heap, other) = (Heap::new().unwrap(), Heap::new().unwrap());
        assert!(
            ForeignHeap::open(HeapKey { descriptor: other.key.descriptor, ..heap.key }).is_none()
        );
    }
}
