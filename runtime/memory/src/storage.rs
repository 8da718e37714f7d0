//! Untyped memory, and who owns it.
//!
//! One rule makes this sound: a [`Storage`] is written only through a [`Sink`], which is its only
//! handle. Nothing rests on a destructor; a forgotten handle just keeps its memory for ever.

mod handles;

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

pub use handles::{Sink, Source};

use super::element::{ElementType, Plain};
use super::heap::{Borrowed, HeapBorrower};
use super::place::Place;
use super::pool::{Block, Contents};
use super::strides::{self, Cursor, Strides};
use crate::device::{self, Allocation, Device, Pinned, PinnedReuse, Queue};

/// Initialised elements, aligned for their type, that stay put until this is dropped.
pub(super) struct Storage {
    /// On a device this is not for the host to follow, and may mean nothing.
    start: NonNull<u8>,
    pub(super) bytes: usize,
    pub(super) element: &'static ElementType,
    pub(super) place: Place,
    owner: Owner,
}

// SAFETY: the memory is plain data that `owner` keeps alive, and the handles exclude each other.
unsafe impl Send for Storage {}
// SAFETY: as above.
unsafe impl Sync for Storage {}

enum Owner {
    Vec(Box<dyn Any + Send + Sync>),
    Block(#[expect(dead_code, reason = "held for its destructor")] Block),
    Pinned(#[expect(dead_code, reason = "held for its destructor")] Box<Pinned>),
    /// The allocation in its place.
    Device,
    Loan(Loan),
    Foreign(Borrowed),
    /// Another handle's memory, and who gets that handle once this storage has no users.
    Watched(Option<(Source, Hook)>),
}

type Hook = Box<dyn FnOnce(Source) + Send + Sync>;

/// What the borrower of part of a region may do.
#[derive(Clone, Copy, PartialEq)]
pub enum AccessMode {
    Read,
    Write,
}

/// Shared by a region and one loan from it.
pub(super) struct Ticket {
    /// Keeps the memory alive if the region goes first.
    whole: Arc<Storage>,
    pub(super) access: AccessMode,
    /// Counts a writable loan among its region's writers.
    _writer: Option<Arc<()>>,
    returned: AtomicBool,
}

impl Ticket {
    pub(super) fn new(whole: &Arc<Storage>, access: AccessMode) -> Arc<Self> {
        Self::counted(whole, access, None)
    }

    pub(super) fn counted(
        whole: &Arc<Storage>,
        access: AccessMode,
        _writer: Option<Arc<()>>,
    ) -> Arc<Self> {
        Arc::new(Self { whole: whole.clone(), access, _writer, returned: AtomicBool::new(false) })
    }

    /// If true, all of the borrower's accesses happened before this call.
    pub(super) fn is_returned(&self) -> bool {
        self.returned.load(Ordering::Acquire)
    }
}

struct Loan {
    ticket: Arc<Ticket>,
    scattered: Option<Box<Scattered>>,
}

/// A loan of several runs. Transfers go straight to and from the runs. Whoever needs a slice gets
/// a packed copy, which from then on is the truth and is written back when the loan ends.
struct Scattered {
    strides: Strides,
    /// Of the whole loan. A watched storage on top of it may be shorter.
    bytes: usize,
    packed: OnceLock<Block>,
}

impl Storage {
    fn allocate(element: &'static ElementType, bytes: usize, contents: Contents<'_>) -> Self {
        let block = Block::new(bytes, element.align, contents);
        Self {
            start: block.start(),
            bytes,
            element,
            place: Place::Host,
            owner: Owner::Block(block),
        }
    }

    /// With any contents.
    pub(super) fn pinned(
        device: &Device,
        element: &'static ElementType,
        bytes: usize,
        reuse: PinnedReuse,
    ) -> device::Result<Self> {
        let pinned = Box::new(Pinned::new(device, bytes, reuse)?);
        let (start, place) = (pinned.start(), Place::Pinned);
        Ok(Self { start, bytes, element, place, owner: Owner::Pinned(pinned) })
    }

    /// With any contents.
    pub(super) fn on_device(
        home: &Queue,
        element: &'static ElementType,
        bytes: usize,
    ) -> device::Result<Self> {
        let allocation = Arc::new(Allocation::new(home, bytes)?);
        let start = allocation.address().unwrap_or(NonNull::dangling());
        Ok(Self {
            start,
            bytes,
            element,
            place: Place::Device(allocation, 0),
            owner: Owner::Device,
        })
    }

    pub(super) fn of_len<T: Plain>(len: usize, contents: Contents<'_>) -> Self {
        let element = ElementType::of::<T>();
        Self::allocate(element, element.bytes(len), contents)
    }

    /// Memory of another process.
    ///
    /// # Safety
    ///
    /// The bytes must be aligned, and stay readable and unchanged until `loan` is dropped.
    #[inline]
    pub(super) unsafe fn borrowed(
        loan: Borrowed,
        element: &'static ElementType,
        start: NonNull<u8>,
        bytes: usize,
    ) -> Self {
        Self { start, bytes, element, place: Place::Host, owner: Owner::Foreign(loan) }
    }

    pub(super) fn from_vec<T: Plain>(mut values: Vec<T>) -> Self {
        Self {
            bytes: size_of_val(values.as_slice()),
            start: NonNull::new(values.as_mut_ptr().cast()).expect("a `Vec` is never null"),
            element: ElementType::of::<T>(),
            place: Place::Host,
            owner: Owner::Vec(Box::new(values)),
        }
    }

    /// Part of the storage that `ticket` was made for.
    ///
    /// # Safety
    ///
    /// `strides`, from `start`, must be whole elements of that storage, `bytes` bytes in all.
    /// Until the ticket is returned nothing else may write them, nor read them if the ticket's
    /// access is `Write`.
    pub(super) unsafe fn loan<T: Plain>(
        ticket: Arc<Ticket>,
        start: NonNull<T>,
        strides: Strides,
        bytes: usize,
    ) -> Self {
        let scattered = (!strides.repeats.is_empty())
            .then(|| Box::new(Scattered { strides, bytes, packed: OnceLock::new() }));
        let owner = Owner::Loan(Loan { ticket, scattered });
        let element = ElementType::of::<T>();
        Self { start: start.cast(), bytes, element, place: Place::Host, owner }
    }

    /// Some bytes of the storage that `ticket` was made for.
    ///
    /// # Safety
    ///
    /// As for [`loan`](Self::loan), but the bounds are checked.
    pub(super) unsafe fn part(ticket: Arc<Ticket>, range: Range<usize>) -> Self {
        let whole = &ticket.whole;
        whole.check_bounds(&range);
        let start = whole.raw_start().map_addr(|address| address.saturating_add(range.start));
        let (element, place) = (whole.element, whole.place.advanced(range.start));
        let owner = Owner::Loan(Loan { ticket, scattered: None });
        Self { start, bytes: range.len(), element, place, owner }
    }

    /// Panics unless the bytes are within it, and the first is aligned.
    #[inline]
    pub(super) fn check_bounds(&self, range: &Range<usize>) {
        assert!(range.start <= range.end && range.end <= self.bytes);
        assert!(range.start & (self.element.align - 1) == 0);
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline]
    fn is_writable(&self) -> bool {
        match &self.owner {
            Owner::Vec(_) | Owner::Block(_) | Owner::Pinned(_) | Owner::Device => true,
            Owner::Loan(loan) => loan.ticket.access == AccessMode::Write,
            Owner::Foreign(_) | Owner::Watched(_) => false,
        }
    }

    #[inline]
    fn scattered(&self) -> Option<&Scattered> {
        let mut storage = self;
        loop {
            match &storage.owner {
                Owner::Loan(loan) => return loan.scattered.as_deref(),
                Owner::Watched(Some((inner, _))) => storage = &inner.storage,
                _ => return None,
            }
        }
    }

    /// Whose memory it is, if another process's.
    fn lender(&self) -> Option<&HeapBorrower> {
        match &self.owner {
            Owner::Foreign(borrowed) => Some(&borrowed.lender),
            Owner::Watched(Some((inner, _))) => inner.storage.lender(),
            Owner::Loan(loan) => loan.ticket.whole.lender(),
            _ => None,
        }
    }

    /// Where the elements lie side by side, in the host's memory.
    #[inline]
    pub(super) fn contiguous(&self) -> NonNull<u8> {
        assert!(self.place.home_queue().is_none(), "a device's memory was used as the host's");
        self.raw_start()
    }

    /// The same in any memory.
    #[inline]
    pub(super) fn raw_start(&self) -> NonNull<u8> {
        self.scattered().map_or(self.start, |scattered| self.pack(scattered))
    }

    fn pack(&self, scattered: &Scattered) -> NonNull<u8> {
        let gather = || {
            let block = Block::new(scattered.bytes, self.element.align, Contents::Any);
            let runs = Cursor::strided(self.start, &scattered.strides);
            // SAFETY: the runs are this loan's, and the new block is as large.
            unsafe { strides::copy(runs, Cursor::contiguous(block.start()), scattered.bytes) };
            block
        };
        scattered.packed.get_or_init(gather).start()
    }

    /// Where the current values lie.
    fn cursor(&self) -> Cursor<'_> {
        match self.scattered() {
            Some(Scattered { strides, packed, .. }) if packed.get().is_none() => {
                Cursor::strided(self.start, strides)
            }
            _ => Cursor::contiguous(self.contiguous()),
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        match &mut self.owner {
            Owner::Loan(Loan { ticket, scattered }) => {
                if let Some(Scattered { strides, bytes, packed }) = scattered.as_deref()
                    && let (Some(packed), AccessMode::Write) = (packed.get(), ticket.access)
                {
                    let runs = Cursor::strided(self.start, strides);
                    // SAFETY: the runs are this loan's to write until the store below.
                    unsafe { strides::copy(Cursor::contiguous(packed.start()), runs, *bytes) };
                }
                ticket.returned.store(true, Ordering::Release);
            }
            Owner::Watched(watch) => {
                if let Some((source, hook)) = watch.take() {
                    hook(source);
                }
            }
            Owner::Vec(_)
            | Owner::Block(_)
            | Owner::Pinned(_)
            | Owner::Device
            | Owner::Foreign(_) => {}
        }
    }
}
