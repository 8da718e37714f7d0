//! The heaps of other processes, and what is borrowed from them.

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::{HeapKey, Mapping, SharedHeap};
use crate::board::{Notice, SHORTEST_SHARED, copy_alone};
use crate::element::ElementType;
use crate::storage::{Source, Storage};

/// Another process's heap. It stays readable when that process has ended.
pub struct PeerHeap {
    key: HeapKey,
    readable: Mapping,
    /// These two are made for the first copy that is helped with, one way and the other.
    writable: OnceLock<Option<Mapping>>,
    process: OnceLock<Option<OwnedFd>>,
}

impl PeerHeap {
    /// From this length, a lender can [help](Self::help).
    pub const SHORTEST_HELPED: usize = SHORTEST_SHARED;

    pub fn open(key: HeapKey) -> Option<Arc<Self>> {
        let (readable, (writable, process)) = (key.map(libc::PROT_READ)?, Default::default());
        Some(Arc::new(Self { key, readable, writable, process }))
    }

    /// Does a piece of a copy that its process makes from `own`, and tells whether there was one.
    pub fn help(&self, own: &SharedHeap) -> bool {
        let map = || self.key.map(libc::PROT_READ | libc::PROT_WRITE);
        let Some(theirs) = self.writable.get_or_init(map) else { return false };
        let find = |Notice { from, to, bytes, .. }| {
            Some([own.mapping.at(from, bytes)?, theirs.at(to, bytes)?])
        };
        // SAFETY: the mapping is writable, and only `HeapBorrower::copy` puts notices up.
        unsafe { theirs.board().help(own.key.process, find) }
    }

    fn process(&self) -> Option<&OwnedFd> {
        let pid = Pid::from_raw(self.key.process.try_into().ok()?)?;
        self.process.get_or_init(|| pidfd_open(pid, PidfdFlags::empty()).ok()).as_ref()
    }
}

/// The number that a sender gives to what it has lent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoanId(pub u32);

/// A PE that lends from its heap, as one borrower sees it.
pub struct HeapBorrower {
    heap: Arc<PeerHeap>,
    /// The borrower's.
    own: Option<Arc<SharedHeap>>,
    give_back: Box<dyn Fn(LoanId) + Send + Sync>,
}

impl HeapBorrower {
    /// `give_back` is called on whichever thread drops the last handle to a loan.
    pub fn new(
        heap: Arc<PeerHeap>,
        own: Option<Arc<SharedHeap>>,
        give_back: impl Fn(LoanId) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { heap, own, give_back: Box::new(give_back) })
    }

    /// The bytes that it has said that it lends. `None` if they are out of bounds or misaligned.
    #[inline]
    pub fn borrow(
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
    pub(crate) fn copy(&self, to: &mut [u8], from: &[u8]) {
        assert_eq!(to.len(), from.len());
        let shared = self.own.as_ref().and_then(|own| {
            let (helper, bytes) = (self.heap.key.process, from.len());
            let (from, to) = (self.heap.readable.offset_of(from)?, own.mapping.offset_of(to)?);
            Some((own, Notice { helper, from, to, bytes }, self.heap.process()?))
        });
        let Some((own, notice, process)) = shared else { return copy_alone(to, from) };
        let has_died = || {
            poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        };
        let (from, to) = (NonNull::from(from).cast(), NonNull::from(to).cast());
        // The helper writes there without this pointer, which the compiler must not think the only way.
        to.expose_provenance();
        // SAFETY: a heap's own mapping is writable. Both stay borrowed, and the notice has their places.
        unsafe { own.mapping.board().copy(from, to, notice, has_died) }
    }
}

/// A loan, which dropping gives back.
pub(crate) struct Borrowed {
    pub(crate) lender: Arc<HeapBorrower>,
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

    use super::super::{BYTES, RESERVED};
    use super::*;
    use crate::BufferPool;
    use crate::{Buffer, SendBuffer, SendBufferExt};

    const WORDS: &ElementType = ElementType::of::<u64>();

    #[test]
    fn a_loan_is_read_in_place_is_never_writable_and_is_given_back_once() {
        let (heap, (returns, returned)) = (SharedHeap::new().unwrap(), mpsc::channel());
        let lender = HeapBorrower::new(PeerHeap::open(heap.key).unwrap(), None, move |it| {
            returns.send(it).unwrap()
        });
        let [_first, mut buffer] = BufferPool::new(None, Some(heap.clone()))
            .scope(|| [(); 2].map(|()| Buffer::zeroed(1000)));
        buffer.fill(7_u64);
        let source = SendBuffer::from(buffer).source;
        let place = (heap.offset_of(&source).unwrap(), 8000);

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
        let watched = borrow(6).with_release_hook(drop).in_own_memory();
        assert!(watched.address() != foreign && watched.bytes() == source.bytes());
        assert_eq!(Vec::from_iter(returned.try_iter()), [LoanId(5)]);
        drop(watched);
        assert_eq!(returned.try_recv(), Ok(LoanId(6)));

        for wrong in [(0, 8), (RESERVED + 4, 8), (BYTES - 8, 16), (usize::MAX - 7, 16)] {
            assert!(lender.borrow(LoanId(0), WORDS, wrong).is_none());
        }
        assert_eq!(heap.offset_of(&SendBuffer::from(vec![0_u8]).source), None);
    }

    #[test]
    fn a_lender_helps_with_the_copy_of_its_loan_and_a_third_party_does_not() {
        const LEN: usize = 3 * SHORTEST_SHARED / 8 + 1;
        let [lending, borrowing, mut third] = [(); 3].map(|()| SharedHeap::new().unwrap());
        Arc::get_mut(&mut third).unwrap().key.process += 1;
        let [mut source, mut target] = [&lending, &borrowing]
            .map(|heap| BufferPool::new(None, Some(heap.clone())).scope(|| Buffer::zeroed(LEN)));
        source.iter_mut().zip(1_u64..).for_each(|(word, number)| *word = number);
        let source = SendBuffer::from(source);
        let [lent, borrower] = [&lending, &borrowing].map(|it| PeerHeap::open(it.key).unwrap());
        assert!(lent.process().is_some(), "no help is asked for without pidfd_open");
        let place = (lending.offset_of(&source.source).unwrap(), 8 * LEN);
        let loan =
            HeapBorrower::new(lent, Some(borrowing), drop).borrow(LoanId(0), WORDS, place).unwrap();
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
    fn a_key_opens_no_other_file() {
        let (heap, other) = (SharedHeap::new().unwrap(), SharedHeap::new().unwrap());
        assert!(PeerHeap::open(HeapKey { descriptor: other.key.descriptor, ..heap.key }).is_none());
    }
}
