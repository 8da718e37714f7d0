//! The payloads that a PE keeps for other processes, until their [`Receipt`]s come.
//!
//! Another process of the host reads a payload where it is, in this one's heap, and uses it as it would one from
//! another thread. Any other process gets a copy. Either way it sends the receipt when it lets go of the payload.

use std::cell::{Cell, RefCell};
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;
use std::sync::Arc;

use charmeuse_memory::{ElementType, HeapBorrower, LoanId, PeerHeap, SharedHeap, Source};
use charmeuse_net::PeId;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::format::HandlerId;
use super::payload::Receipt;
use crate::scheduler::{PeLocal, Scheduler};

/// Shorter payloads are better copied into their frame.
pub(super) const SHORTEST_LENT: usize = 2 << 10;
/// The lengths at which memory outside the heap is copied there. A shorter payload is better copied into its frame.
/// For a longer one, two copies can take twice as long as the kernel's one, if the cores share no cache.
const LENGTHS_COPIED_TO_HEAP: RangeInclusive<usize> = 8 << 10..=128 << 10;
/// What a PE has out in such copies at most, since one source may be sent any number of times.
const MOST_COPIED: usize = 4 << 20;

/// What a frame says of a payload that is lent.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct LoanHeader {
    loan: u32,
    at: u32,
    bytes: u32,
    /// This is 1 if the sender waits to get the payload back, and otherwise 0.
    is_watched: u32,
}

/// A payload whose receipt has yet to come.
struct Loan {
    source: Source,
    borrower: PeId,
    in_heap: Option<InHeap>,
}

/// How a borrower reads a payload in this process's heap.
struct InHeap {
    /// What it reads, if the payload itself is outside the heap.
    copy: Option<Source>,
    /// Whether this PE helps the borrower with its copy.
    is_helped: bool,
}

/// Gives a payload back to its sender. Receipts bypass flow control: there is at most one for each payload, and
/// payloads are under it.
pub(super) fn send_receipt(scheduler: &Scheduler, Receipt { sender, slot }: Receipt) {
    scheduler.count_sent();
    let mut frame = scheduler.spare_frame.take();
    frame.extend_from_slice(&HandlerId::RECEIPT.0.to_ne_bytes());
    frame.extend_from_slice(&slot.to_ne_bytes());
    scheduler.transmit(sender, None, &mut frame, &[]);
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

    /// Keeps a payload that is copied to `to`, until the receipt that this returns has come back.
    pub(super) fn hold(&self, to: PeId, source: &Source) -> Receipt {
        let loan = Loan { source: source.clone(), borrower: to, in_heap: None };
        Receipt { sender: self.scheduler.me(), slot: self.loans.borrow_mut().insert(loan) }
    }

    pub(super) fn held_part(&self, receipt: Receipt, range: Range<usize>) -> Option<Source> {
        self.loans.borrow().get(receipt.slot)?.source.part(range)
    }

    /// Lends a source to a PE of another process, if that can read it.
    #[inline(always)]
    pub(super) fn lend(&self, to: PeId, source: &Source) -> Option<LoanHeader> {
        let (heap, bytes) =
            (self.heap.as_ref().filter(|_| source.home_queue().is_none())?, source.byte_len());
        self.scheduler.with_transport(|it| Ok(it.heap_is_read_by(to)))?.then_some(())?;
        let is_worth_copying = LENGTHS_COPIED_TO_HEAP.contains(&bytes)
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
        let is_watched = source.has_release_hook().into();
        let lent = LoanHeader { loan: loan?, at: at?, bytes: len?, is_watched };
        self.copied_bytes.update(|all| all + copy.as_ref().map_or(0, Source::byte_len));
        let is_helped = bytes >= PeerHeap::SHORTEST_HELPED && self.offer_help(to).is_some();
        let in_heap = Some(InHeap { copy, is_helped });
        loans.insert(Loan { source: source.clone(), borrower: to, in_heap });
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
        LoanHeader { loan, at, bytes, is_watched }: LoanHeader,
        element: &'static ElementType,
    ) -> Option<Source> {
        let mut lenders = self.lenders.borrow_mut();
        let lender = match lenders.get(&from) {
            Some(lender) => lender,
            None => lenders.entry(from).or_insert(self.borrower_from(from)?),
        };
        let source = lender.borrow(LoanId(loan), element, (at as usize, bytes as usize))?;
        // The borrower sends the receipt when the source is dropped. The empty hook only marks the source as one whose
        // sender waits, so that a PE which passes it on asks for a receipt too.
        Some(if is_watched == 1 { source.with_release_hook(drop) } else { source })
    }

    #[cold]
    fn borrower_from(&self, owner: PeId) -> Option<Arc<HeapBorrower>> {
        let heap = self.scheduler.with_transport(|it| Ok(it.heap_of(owner)))??;
        let (job, mailbox) = (self.scheduler.world.job(), self.scheduler.mailbox().clone());
        Some(HeapBorrower::new(heap, self.heap.clone(), move |LoanId(loan)| {
            let receipt = Receipt { sender: owner, slot: loan as usize };
            let send = move |scheduler: &Scheduler| send_receipt(scheduler, receipt);
            // At once if possible, so that it is there before a reply that lets the sender write again.
            Scheduler::try_with(|scheduler| {
                match scheduler.filter(|it| it.world.job() == job && it.can_transmit()) {
                    Some(scheduler) => send(scheduler),
                    None => _ = mailbox.submit(Scheduler::task(send)),
                }
            });
        }))
    }

    /// Ends a loan for which PE `from` has sent the receipt.
    pub(super) fn on_receipt(&self, from: PeId, slot: usize) {
        let (mut loans, world) = (self.loans.borrow_mut(), &self.scheduler.world);
        // Any PE of the borrower's process may drop the last handle. Until then that process reads
        // the memory, so no other may end the loan.
        let is_borrower = |loan: &Loan| {
            loan.borrower == from || world.process_of(loan.borrower) == world.process_of(from)
        };
        if !loans.get(slot).is_some_and(is_borrower) {
            return self.scheduler.fail(format!("{from} returned a buffer that it was not lent"));
        }
        let loan = loans.remove(slot);
        drop(loans);
        let Some(InHeap { copy, is_helped }) = &loan.in_heap else { return };
        self.copied_bytes.update(|all| all - copy.as_ref().map_or(0, Source::byte_len));
        if *is_helped {
            let mut helped = self.helped.borrow_mut();
            match helped.get_mut(&loan.borrower) {
                Some((_, count @ 2..)) => *count -= 1,
                _ => _ = helped.remove(&loan.borrower),
            }
        }
    }
}

/// A borrower may go on reading after the job has ended, so what it has of the heap is never freed.
impl Drop for Lending {
    fn drop(&mut self) {
        for Loan { source, in_heap, .. } in self.loans.get_mut().drain() {
            std::mem::forget(in_heap.map(|it| it.copy.unwrap_or(source)));
        }
    }
}
