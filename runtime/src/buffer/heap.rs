//! Memory that the other processes of a host can read, so that a transfer to them is one copy.
//!
//! A process's [`Heap`] is a sparse file in memory, which has no name and so cannot be left behind.
//! Others map it read-only through `/proc`. A sender *lends* bytes of it, and holds them until they
//! are given back, as it would hold them for another thread.
//!
//! A heap begins with a [`Board`], by which a sender helps to copy what it has lent. Only that writes to
//! another's heap, through a mapping of its own.

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::ptr::{self, NonNull};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rangemap::RangeSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, Mode, SealFlags, fchmod, fcntl_add_seals, memfd_create};
use rustix::process::{Pid, PidfdFlags, Resource, getrlimit, pidfd_open};
use serde::{Deserialize, Serialize};

use super::board::{Board, Notice, SHORTEST_SHARED, copy_alone};
use super::element::ElementType;
use super::storage::{Source, Storage};

/// Of address space. Only the pages in use take memory.
const BYTES: usize = 1 << if usize::BITS > 32 { 32 } else { 26 };

/// What the board takes: whole pages of any size.
const RESERVED: usize = 64 << 10;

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
    fn place_of(&self, bytes: &[u8]) -> Option<usize> {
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
pub(crate) struct HeapKey {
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
    pub(crate) fn place_of(&self, source: &Source) -> Option<usize> {
        self.mapping.place_of(source.bytes())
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
pub(crate) struct ForeignHeap {
    key: HeapKey,
    readable: Mapping,
    /// These two are made for the first copy that is helped with, one way and the other.
    writable: OnceLock<Option<Mapping>>,
    process: OnceLock<Option<OwnedFd>>,
}

impl ForeignHeap {
    /// From this length, a lender can [help](Self::help).
    pub(crate) const SHORTEST_HELPED: usize = SHORTEST_SHARED;

    pub(crate) fn open(key: HeapKey) -> Option<Arc<Self>> {
        let (readable, (writable, process)) = (key.map(libc::PROT_READ)?, Default::default());
        Some(Arc::new(Self { key, readable, writable, process }))
    }

    /// Does a piece of a copy that its process makes from `own`, and tells whether there was one.
    pub(crate) fn help(&self, own: &Heap) -> bool {
        let map = || self.key.map(libc::PROT_READ | libc::PROT_WRITE);
        let Some(theirs) = self.writable.get_or_init(map) else { return false };
        let find = |Notice { from, to, bytes, .. }| {
            Some([own.mapping.at(from, bytes)?, theirs.at(to, bytes)?])
        };
        // SAFETY: the mapping is writable, and only `Lender::copy` puts notices up.
        unsafe { theirs.board().help(own.key.process, find) }
    }

    fn process(&self) -> Option<&OwnedFd> {
        let pid = Pid::from_raw(self.key.process.try_into().ok()?)?;
        self.process.get_or_init(|| pidfd_open(pid, PidfdFlags::empty()).ok()).as_ref()
    }
}

/// The number that a sender gives to what it has lent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LoanId(pub(crate) u32);

/// A PE that lends from its heap, as one borrower sees it.
pub(crate) struct Lender {
    heap: Arc<ForeignHeap>,
    /// The borrower's.
    own: Option<Arc<Heap>>,
    give_back: Box<dyn Fn(LoanId) + Send + Sync>,
}

impl Lender {
    /// `give_back` is called on whichever thread drops the last handle to a loan.
    pub(crate) fn new(
        heap: Arc<ForeignHeap>,
        own: Option<Arc<Heap>>,
        give_back: impl Fn(LoanId) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { heap, own, give_back: Box::new(give_back) })
    }

    /// The bytes that it has said that it lends. `None` if they are out of bounds or misaligned.
    #[inline]
    pub(crate) fn borrow(
        self: &Arc<Self>,
        loan: LoanId,
        element: &'static ElementType,
        (at, bytes): (usize, usize),
    ) -> Option<Source> {
        let start = self.heap.readable.at(at, bytes).filter(|_| at & (element.align - 1) == 0)?;
        let borrowed = Borrowed { lender: self.clone(), loan };
        // SAFETY: the bytes are within the mapping, which starts on a page and which `borrowed` keeps.
        // The job's processes are one program, whose lender holds a `Source` of them until then.
        Some(Source::new(unsafe { Storage::borrowed(borrowed, element, start, bytes) }))
    }

    /// As `copy_from_slice`. If that is from its heap into the borrower's, it may help.
    pub(super) fn copy(&self, to: &mut [u8], from: &[u8]) {
        assert_eq!(to.len(), from.len());
        let shared = self.own.as_ref().and_then(|own| {
            let (helper, bytes) = (self.heap.key.process, from.len());
            let (from, to) = (self.heap.readable.place_of(from)?, own.mapping.place_of(to)?);
            Some((own, Notice { helper, from, to, bytes }, self.heap.process()?))
        });
        let Some((own, notice, process)) = shared else { return copy_alone(to, from) };
        let has_died = || {
            poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        };
        let (from, to) = (NonNull::from(from).cast(), NonNull::from(to).cast());
        // SAFETY: a heap's own mapping is writable. Both stay borrowed, and the notice has their places.
        unsafe { own.mapping.board().copy(from, to, notice, has_died) }
    }
}

/// A loan, which dropping gives back.
pub(super) struct Borrowed {
    pub(super) lender: Arc<Lender>,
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
        let lender = Lender::new(ForeignHeap::open(heap.key).unwrap(), None, move |it| {
            returns.send(it).unwrap()
        });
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

        for wrong in [(0, 8), (RESERVED + 4, 8), (BYTES - 8, 16), (usize::MAX - 7, 16)] {
            assert!(lender.borrow(LoanId(0), WORDS, wrong).is_none());
        }
        assert_eq!(heap.place_of(&SendBuffer::from(vec![0_u8]).source), None);
    }

    #[test]
    fn a_lender_helps_with_the_copy_of_its_loan_and_a_third_party_does_not() {
        const LEN: usize = 3 * SHORTEST_SHARED / 8 + 1;
        let [lending, borrowing, mut third] = [(); 3].map(|()| Heap::new().unwrap());
        Arc::get_mut(&mut third).unwrap().key.process += 1;
        let [mut source, mut target] = [&lending, &borrowing]
            .map(|heap| Pool::new(None, Some(heap.clone())).serve(|| Buffer::zeroed(LEN)));
        source.iter_mut().zip(1_u64..).for_each(|(word, number)| *word = number);
        let source = SendBuffer::from(source);
        let [lent, borrower] = [&lending, &borrowing].map(|it| ForeignHeap::open(it.key).unwrap());
        let place = (lending.place_of(&source.source).unwrap(), 8 * LEN);
        let loan =
            Lender::new(lent, Some(borrowing), drop).borrow(LoanId(0), WORDS, place).unwrap();
        std::thread::scope(|scope| {
            let helper = scope.spawn(|| {
                while !borrower.help(&lending) {
                    assert!(!borrower.help(&third));
                }
            });
            while !helper.is_finished() {
                target.fill(0);
                target.sink.fill(&loan);
                assert!(*target == *source);
            }
        });
    }

    #[test]
    fn freed_pages_join_up_and_are_zeros_again() {
        let heap = Heap::new().unwrap();
        let halves = [(); 2].map(|()| heap.allocate(BYTES / 2 - RESERVED).unwrap());
        assert!(heap.allocate(RESERVED + 1).is_none());
        // SAFETY: the byte is the extent's.
        unsafe { halves[0].start().write(1) };
        drop(halves);
        let whole = heap.allocate(BYTES - RESERVED).unwrap();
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
