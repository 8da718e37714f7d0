//! The heaps of other processes, and what is borrowed from them.

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::mapping::{HeapKey, HeapMapping, has_spare_addresses};
use super::own::SharedHeap;
use crate::lockfree::shared_copy::{CopyJob, SHORTEST_SHARED, copy_alone, copy_units};

/// Another process's heap, mapped into this one. It stays readable when that process has ended.
pub struct PeerHeap {
    key: HeapKey,
    readable: HeapMapping,
    /// The second mapping, made when this process first helps the owner with a copy.
    writable: OnceLock<Option<HeapMapping>>,
    /// A pidfd of the owner, opened when this process first asks the owner for help.
    process: OnceLock<Option<OwnedFd>>,
}

impl PeerHeap {
    /// The shortest loan whose copy a lender can [help](Self::help) with.
    pub const SHORTEST_HELPED: usize = SHORTEST_SHARED;

    /// Maps the heap that `key` names, if this process can see its file.
    pub fn open(key: HeapKey) -> Option<Arc<Self>> {
        let readable = has_spare_addresses().then(|| key.map(libc::PROT_READ).ok())??;
        let (writable, process) = Default::default();
        Some(Arc::new(Self { key, readable, writable, process }))
    }

    /// Does a piece of a copy that this heap's process makes from `own`. Tells whether there was one.
    pub fn help(&self, own: &SharedHeap) -> bool {
        let map = || self.key.map(libc::PROT_READ | libc::PROT_WRITE).ok();
        let Some(theirs) = self.writable.get_or_init(map) else { return false };
        let locate = |job: CopyJob| {
            let ends = [own.mapping.at(job.from, job.bytes)?, theirs.at(job.to, job.bytes)?];
            // SAFETY: both ends are in bounds. The job's owner keeps them, and the units are this helper's.
            Some(move |units| unsafe { copy_units(ends, job.bytes, units) })
        };
        // SAFETY: `theirs` is the writable mapping.
        unsafe { theirs.shared_copy() }.help(own.key.0.process, locate)
    }

    fn process(&self) -> Option<&OwnedFd> {
        let pid = Pid::from_raw(self.key.0.process.try_into().ok()?)?;
        self.process.get_or_init(|| pidfd_open(pid, PidfdFlags::empty()).ok()).as_ref()
    }
}

/// A lender's number for one of its loans.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoanId(pub u32);

/// Takes up the loans of one PE of another process, and gives them back when they are dropped.
pub struct HeapBorrower {
    heap: Arc<PeerHeap>,
    /// The heap of this process, into which the lender can help to copy.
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

    /// Takes up a loan of `len` bytes at the offset `at`, unless they are out of bounds.
    #[inline]
    pub(crate) fn loan(self: &Arc<Self>, id: LoanId, at: usize, len: usize) -> Option<PeerLoan> {
        Some(PeerLoan { start: self.heap.readable.at(at, len)?, borrower: self.clone(), id })
    }

    /// Copies a slice. The lender may help, if the copy is from its heap into this process's.
    pub(crate) fn copy(&self, to: &mut [u8], from: &[u8]) {
        assert_eq!(to.len(), from.len());
        let shared = self.own.as_ref().and_then(|own| {
            let (helper, bytes) = (self.heap.key.0.process, from.len());
            let (from, to) = (self.heap.readable.offset_of(from)?, own.mapping.offset_of(to)?);
            Some((own, CopyJob { helper, from, to, bytes }, self.heap.process()?))
        });
        let Some((own, job, process)) = shared else { return copy_alone(to, from) };
        let has_died = || {
            poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        };
        let ends = [NonNull::from(from).cast(), NonNull::from(to).cast()];
        // The helper writes there without this pointer, which the compiler must not think the only way.
        ends[1].expose_provenance();
        // SAFETY: a heap's own mapping is writable. Both slices stay borrowed, and `run` returns only
        // when the helper is done, and gives each unit to one thread.
        unsafe {
            own.mapping.shared_copy().run(job, |units| copy_units(ends, job.bytes, units), has_died)
        }
    }
}

/// Bytes that another process has lent to this one. Dropping this gives them back.
pub(crate) struct PeerLoan {
    pub(crate) borrower: Arc<HeapBorrower>,
    /// The first lent byte, in the borrower's read-only mapping.
    pub(crate) start: NonNull<u8>,
    id: LoanId,
}

impl Drop for PeerLoan {
    fn drop(&mut self) {
        (self.borrower.give_back)(self.id);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::buffer::{Buffer, SendBuffer, SendBufferExt};
    use crate::element::ElementType;
    use crate::heap::mapping::{BYTES, RESERVED};
    use crate::pool::BufferPool;

    const WORDS: &ElementType = ElementType::of::<u64>();

    #[test]
    #[cfg_attr(miri, ignore = "Miri has no shared mappings")]
    fn a_loan_is_read_in_place_is_never_writable_and_is_given_back_once() {
        let (heap, (returns, returned)) = (SharedHeap::new().unwrap(), mpsc::channel());
        let borrower = HeapBorrower::new(PeerHeap::open(heap.key).unwrap(), None, move |it| {
            returns.send(it).unwrap()
        });
        let [_first, mut buffer] = BufferPool::new(None, Some(heap.clone()))
            .scope(|| [(); 2].map(|()| Buffer::zeroed(1000)));
        buffer.fill(7_u64);
        let source = SendBuffer::from(buffer).source;
        let place = (heap.offset_of(&source).unwrap(), 8000);

        let mut borrowed =
            SendBuffer::<u64>::from_source(borrower.borrow(LoanId(3), WORDS, place).unwrap());
        assert_eq!(*borrowed, [7; 1000]);
        drop(Buffer::try_from(borrowed.clone()).unwrap_err());
        assert!(returned.try_recv().is_err());
        borrowed.make_mut()[0] = 1;
        assert_eq!((Vec::from_iter(returned.try_iter()), source.bytes()[0]), (vec![LoanId(3)], 7));

        let borrow = |number| borrower.borrow(LoanId(number), WORDS, place).unwrap();
        let own = Buffer::try_from(SendBuffer::<u64>::from_source(borrow(4))).unwrap();
        assert_eq!((returned.try_recv(), &*own), (Ok(LoanId(4)), &[7; 1000][..]));
        let foreign = borrow(5).address();
        let hooked = borrow(6).with_release_hook(drop).in_own_memory();
        assert!(hooked.address() != foreign && hooked.bytes() == source.bytes());
        assert_eq!(Vec::from_iter(returned.try_iter()), [LoanId(5)]);
        drop(hooked);
        assert_eq!(returned.try_recv(), Ok(LoanId(6)));

        for wrong in [(0, 8), (RESERVED + 4, 8), (BYTES - 8, 16), (usize::MAX - 7, 16)] {
            assert!(borrower.borrow(LoanId(0), WORDS, wrong).is_none());
        }
        assert_eq!(heap.offset_of(&SendBuffer::from(vec![0_u8]).source), None);
    }

    #[test]
    #[cfg_attr(miri, ignore = "Miri has no shared mappings")]
    fn a_lender_helps_with_the_copy_of_its_loan_and_a_third_party_does_not() {
        const LEN: usize = 3 * SHORTEST_SHARED / 8 + 1;
        let [lending, borrowing, mut third] = [(); 3].map(|()| SharedHeap::new().unwrap());
        Arc::get_mut(&mut third).unwrap().key.0.process += 1;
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
    #[cfg_attr(miri, ignore = "Miri has no shared mappings")]
    fn a_key_opens_no_other_file() {
        let (heap, other) = (SharedHeap::new().unwrap(), SharedHeap::new().unwrap());
        let mut key = heap.key;
        key.0.descriptor = other.key.0.descriptor;
        assert!(PeerHeap::open(key).is_none());
    }
}
