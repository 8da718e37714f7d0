//! Payloads that another process of the host reads where they are, in this one's heap.
//!
//! The receiver uses such a payload as it would one from another thread, and sends a control frame when it
//! lets go of it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use charmeuse_memory::{ElementType, HeapBorrower, LoanId, PeerHeap, SharedHeap, Source};
use charmeuse_net::PeId;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::format::{HandlerId, send_control};
use crate::scheduler::{PeLocal, Scheduler};

/// Shorter payloads are better copied into their frame.
pub(super) const SHORTEST_LENT: usize = 2 << 10;
/// Memory outside the heap is copied there, up to this length. Two copies are still faster than the
/// kernel's one.
const LONGEST_COPIED: usize = 1 << 20;
/// What a PE has out in such copies at most, since one source may be sent any number of times.
const MOST_COPIED: usize = 4 << 20;

/// What a frame says of a payload that is lent.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct LoanHeader {
    loan: u32,
    at: u32,
    bytes: u32,
}

/// A payload that another process is reading in this one's heap.
struct Loan {
    source: Source,
    copy: Option<Source>,
    borrower: PeId,
    /// Whether this PE helps the borrower with its copy.
    is_helped: bool,
}

/// The payloads that one PE has lent, and the heaps that it borrows from.
pub(super) struct Lending {
    scheduler: Rc<Scheduler>,
    heap: Option<Arc<SharedHeap>>,
    loans: RefCell<Slab<Loan>>,
    copied_bytes: Cell<usize>,
    lenders: RefCell<FxHashMap<PeId, Arc<HeapBorrower>>>,
    /// The borrowers whose copies this PE helps with, each with how many long loans it has.
    helped: RefCell<FxHashMap<PeId, (Arc<PeerHeap>, usize)>>,
}

impl Lending {
    pub(super) fn new(scheduler: &Rc<Scheduler>) -> Self {
        let heap = scheduler.with_transport(|it| Ok(it.own_heap())).flatten();
        let (loans, copied_bytes, lenders, helped) = Default::default();
        Self { scheduler: scheduler.clone(), heap, loans, copied_bytes, lenders, helped }
    }

    /// Lends a source to a PE of another process, if that can read it.
    #[inline(always)]
    pub(super) fn lend(&self, to: PeId, source: &Source) -> Option<LoanHeader> {
        let (heap, bytes) =
            (self.heap.as_ref().filter(|_| source.home_queue().is_none())?, source.byte_len());
        self.scheduler.with_transport(|it| Ok(it.heap_is_read_by(to)))?.then_some(())?;
        let is_worth_copying = (2 * SHORTEST_LENT..=LONGEST_COPIED).contains(&bytes)
            && self.copied_bytes.get() + bytes <= MOST_COPIED;
        let (at, copy) = match heap.offset_of(source) {
            Some(at) => (at, None),
            None if is_worth_copying => {
                let copy = Source::copy_of(ElementType::of::<u8>(), source.bytes());
                (heap.offset_of(&copy)?, Some(copy))
            }
            None => return None,
        };
        let mut loans = self.loans.borrow_mut();
        let [loan, at, len] = [loans.vacant_key(), at, bytes].map(|it| u32::try_from(it).ok());
        let lent = LoanHeader { loan: loan?, at: at?, bytes: len? };
        self.copied_bytes.update(|all| all + copy.as_ref().map_or(0, Source::byte_len));
        let is_helped = bytes >= PeerHeap::SHORTEST_HELPED && self.offer_help(to).is_some();
        loans.insert(Loan { source: source.clone(), copy, borrower: to, is_helped });
        Some(lent)
    }

    fn offer_help(&self, to: PeId) -> Option<()> {
        self.scheduler.process().helps_others().then_some(())?;
        let heap = self.scheduler.with_transport(|it| Ok(it.heap_of(to)))??;
        self.helped.borrow_mut().entry(to).or_insert((heap, 0)).1 += 1;
        Some(())
    }

    /// Does a piece of some borrower's copy, and tells whether there was one.
    #[inline]
    pub(super) fn help(&self) -> bool {
        let (Some(own), helped) = (&self.heap, self.helped.borrow()) else { return false };
        !helped.is_empty() && helped.values().any(|(theirs, _)| theirs.help(own))
    }

    /// The payload that a frame from `from` describes. `None` if that PE cannot have lent it.
    #[inline(always)]
    pub(super) fn borrow(
        &self,
        from: PeId,
        LoanHeader { loan, at, bytes }: LoanHeader,
        element: &'static ElementType,
    ) -> Option<Source> {
        let mut lenders = self.lenders.borrow_mut();
        let lender = match lenders.get(&from) {
            Some(lender) => lender,
            None => lenders.entry(from).or_insert(self.borrower_from(from)?),
        };
        lender.borrow(LoanId(loan), element, (at as usize, bytes as usize))
    }

    #[cold]
    fn borrower_from(&self, owner: PeId) -> Option<Arc<HeapBorrower>> {
        let heap = self.scheduler.with_transport(|it| Ok(it.heap_of(owner)))??;
        let (job, mailbox) = (self.scheduler.world.job(), self.scheduler.mailbox().clone());
        Some(HeapBorrower::new(heap, self.heap.clone(), move |LoanId(loan)| {
            let send = move |scheduler: &Scheduler| {
                send_control(scheduler, owner, HandlerId::LOAN_RETURNED, loan.into())
            };
            // At once if possible, so that it is there before a reply that lets the sender write again.
            Scheduler::try_with(|scheduler| {
                match scheduler.filter(|it| it.world.job() == job && it.can_transmit()) {
                    Some(scheduler) => send(scheduler),
                    None => _ = mailbox.submit(Scheduler::task(send)),
                }
            });
        }))
    }

    /// Ends a loan that PE `from` has given back.
    pub(super) fn on_returned(&self, from: PeId, loan: u64) {
        let (mut loans, world) = (self.loans.borrow_mut(), &self.scheduler.world);
        // Any PE of the borrower's process may drop the last handle. Until then that process reads
        // the memory, so no other may end the loan.
        let is_borrower = |loan: &Loan| {
            loan.borrower == from || world.process_of(loan.borrower) == world.process_of(from)
        };
        if !loans.get(loan as usize).is_some_and(is_borrower) {
            return self.scheduler.fail(format!("{from} returned a buffer that it was not lent"));
        }
        let loan = loans.remove(loan as usize);
        drop(loans);
        self.copied_bytes.update(|all| all - loan.copy.as_ref().map_or(0, Source::byte_len));
        if loan.is_helped {
            let mut helped = self.helped.borrow_mut();
            match helped.get_mut(&loan.borrower) {
                Some((_, count @ 2..)) => *count -= 1,
                _ => _ = helped.remove(&loan.borrower),
            }
        }
    }
}

/// A borrower may go on reading after the job has ended, so what is still out is never freed.
impl Drop for Lending {
    fn drop(&mut self) {
        let lent = self.loans.get_mut().drain().map(|loan| loan.copy.unwrap_or(loan.source));
        lent.for_each(std::mem::forget);
    }
}
