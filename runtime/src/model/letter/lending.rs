//! Payloads that another process of the host reads where they are, in this one's heap.
//!
//! The receiver uses such a payload as it would one from another thread, and sends a [`Return`] when it
//! lets go of it.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::Letter;
use super::wire::{self, Decoder, Encoder};
use crate::buffer::{ElementType, HeapBorrower, LoanId, PeerHeap, SharedHeap, Source};
use crate::model::pe::Pe;
use crate::provider::PeId;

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
pub(super) struct Lent {
    loan: u32,
    at: u32,
    bytes: u32,
}

struct Loan {
    source: Source,
    copy: Option<Source>,
    borrower: PeId,
    /// Whether this PE helps the borrower with its copy.
    is_helped: bool,
}

/// One PE's state.
pub(crate) struct Lending {
    heap: Option<Arc<SharedHeap>>,
    loans: RefCell<Slab<Loan>>,
    copied_bytes: Cell<usize>,
    lenders: RefCell<FxHashMap<PeId, Arc<HeapBorrower>>>,
    /// Each with how many long loans it has.
    helped: RefCell<FxHashMap<PeId, (Arc<PeerHeap>, usize)>>,
}

impl Lending {
    pub(crate) fn new(heap: Option<Arc<SharedHeap>>) -> Self {
        let (loans, copied_bytes, lenders, helped) = Default::default();
        Self { heap, loans, copied_bytes, lenders, helped }
    }

    /// Lends a source to a PE of another process, if that can read it.
    #[inline(always)]
    pub(super) fn lend(&self, pe: &Pe, to: PeId, source: &Source) -> Option<Lent> {
        let (heap, bytes) =
            (self.heap.as_ref().filter(|_| source.home_queue().is_none())?, source.byte_len());
        pe.scheduler.with_link(|link| Ok(link.heap_is_read_by(to)))?.then_some(())?;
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
        let lent = Lent { loan: loan?, at: at?, bytes: len? };
        self.copied_bytes.update(|all| all + copy.as_ref().map_or(0, Source::byte_len));
        let is_helped = bytes >= PeerHeap::SHORTEST_HELPED && self.offer_help(pe, to).is_some();
        loans.insert(Loan { source: source.clone(), copy, borrower: to, is_helped });
        Some(lent)
    }

    fn offer_help(&self, pe: &Pe, to: PeId) -> Option<()> {
        pe.scheduler.process().helps_others().then_some(())?;
        let heap = pe.scheduler.with_link(|link| Ok(link.heap_of(to)))??;
        self.helped.borrow_mut().entry(to).or_insert((heap, 0)).1 += 1;
        Some(())
    }

    /// Does a piece of some borrower's copy, and tells whether there was one.
    #[inline]
    pub(crate) fn help(&self) -> bool {
        let (Some(own), helped) = (&self.heap, self.helped.borrow()) else { return false };
        !helped.is_empty() && helped.values().any(|(theirs, _)| theirs.help(own))
    }

    /// `None` if it is nothing that `from` can have lent.
    #[inline(always)]
    pub(super) fn borrow(
        &self,
        pe: &Pe,
        from: PeId,
        Lent { loan, at, bytes }: Lent,
        element: &'static ElementType,
    ) -> Option<Source> {
        let mut lenders = self.lenders.borrow_mut();
        let lender = match lenders.get(&from) {
            Some(lender) => lender,
            None => lenders.entry(from).or_insert(lender(pe, from)?),
        };
        lender.borrow(LoanId(loan), element, (at as usize, bytes as usize))
    }
}

/// A borrower may go on reading after the job has ended, so what is still out is never freed.
impl Drop for Lending {
    fn drop(&mut self) {
        let lent = self.loans.get_mut().drain().map(|loan| loan.copy.unwrap_or(loan.source));
        lent.for_each(std::mem::forget);
    }
}

#[cold]
fn lender(pe: &Pe, owner: PeId) -> Option<Arc<HeapBorrower>> {
    let heap = pe.scheduler.with_link(|link| Ok(link.heap_of(owner)))??;
    let (job, mailbox) = (pe.program.job, pe.scheduler.mailbox().clone());
    Some(HeapBorrower::new(heap, pe.lending.heap.clone(), move |loan| {
        let send =
            move |pe: &Pe| Return { loan, from: pe.scheduler.id() }.transmit(pe, owner, None);
        // At once if possible, so that it is there before a reply that lets the sender write again.
        Pe::if_any(|pe| {
            match pe.filter(|pe| pe.program.job == job && pe.scheduler.can_transmit()) {
                Some(pe) => send(pe),
                None => _ = mailbox.submit(Pe::task(send)),
            }
        });
    }))
}

/// Ends a loan.
pub(crate) struct Return {
    loan: LoanId,
    /// The sender as the provider names it. It is not written to the frame.
    from: PeId,
}

impl Letter for Return {
    /// There is one for each loan, and those are paced.
    const IS_PACED: bool = false;

    fn open(self, pe: &Pe) {
        let lending = &pe.lending;
        let (mut loans, key) = (lending.loans.borrow_mut(), self.loan.0 as usize);
        // Any PE of the borrower's process may drop the last handle. Until then that process reads
        // the memory, so no other may end the loan.
        let process_of = |id| pe.topology().process_of(id);
        let is_borrowed = |loan: &Loan| {
            loan.borrower == self.from || process_of(loan.borrower) == process_of(self.from)
        };
        if !loans.get(key).is_some_and(is_borrowed) {
            return pe
                .scheduler
                .fail(format!("{} returned a buffer that it was not lent", self.from));
        }
        let loan = loans.remove(key);
        drop(loans);
        lending.copied_bytes.update(|all| all - loan.copy.as_ref().map_or(0, Source::byte_len));
        if loan.is_helped {
            let mut helped = lending.helped.borrow_mut();
            match helped.get_mut(&loan.borrower) {
                Some((_, count @ 2..)) => *count -= 1,
                _ => _ = helped.remove(&loan.borrower),
            }
        }
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.plain(&self.loan.0);
    }

    fn decode(frame: &mut Decoder<'_>) -> wire::Result<Self> {
        Ok(Self { loan: LoanId(frame.plain()?), from: frame.sender() })
    }
}
