//! Untyped memory, and whatever owns it.
//!
//! A `Storage` is written only through a `Sink`, which is its only handle. A loan is a storage of its
//! own over part of another, whose lender keeps other users off that part until the `LoanToken` says
//! that it is returned.

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::device::{CopyEnd, Device, DeviceAllocation, PinnedBlock, PinnedReuse, Queue, Result};
use crate::element::{ElementType, Plain};
use crate::heap::{HeapBorrower, PeerLoan};
use crate::idle_blocks::Reusable;
use crate::pool::{self, HostBlock, InitialBytes, PoolBlock};
use crate::pooled::PooledArc;
use crate::strides::{Cursor, Strides, copy_strided};

/// Initialised elements, aligned for their type, that stay put until this is dropped.
pub(crate) struct Storage {
    /// The first byte. For memory on a device the host must not follow this.
    pub(crate) start: NonNull<u8>,
    pub(crate) bytes: usize,
    pub(crate) element: &'static ElementType,
    pub(crate) location: MemoryKind,
    pub(crate) owner: Owner,
}

// SAFETY: the memory is plain data that `owner` keeps alive, and the handles exclude each other.
unsafe impl Send for Storage {}
// SAFETY: as for `Send`.
unsafe impl Sync for Storage {}

/// Which kind of memory a storage is in.
#[derive(Clone)]
pub(crate) enum MemoryKind {
    Host,
    Pinned,
    /// An allocation, and an offset into it in bytes.
    Device(Arc<DeviceAllocation>, usize),
}

impl MemoryKind {
    /// The allocation's queue, if it is on a device.
    #[inline]
    pub(crate) fn home_queue(&self) -> Option<&Queue> {
        if let Self::Device(allocation, _) = self { Some(allocation.home_queue()) } else { None }
    }
}

/// What keeps a storage's memory alive.
pub(crate) enum Owner {
    Vec(Box<dyn Any + Send + Sync>),
    Block(PoolBlock),
    Pinned(#[expect(dead_code, reason = "held for its destructor")] Box<Reusable<PinnedBlock>>),
    /// The allocation in the storage's location.
    Device,
    Loan(LentPart),
    PeerLoan(PeerLoan),
    /// Another language's array, with a value whose drop tells its owner that the array is free.
    Foreign(
        AccessMode,
        #[expect(dead_code, reason = "held for its destructor")] Box<dyn Send + Sync>,
    ),
    /// Another storage, and the hook that gets it back once this one has no users.
    Hooked(Option<(PooledArc<Storage>, ReleaseHook)>),
}

/// Gets a storage back, with the number of its bytes that were in use.
type ReleaseHook = Box<dyn FnOnce(PooledArc<Storage>, usize) + Send + Sync>;

/// Whether some memory is only read, or written too.
#[derive(Clone, Copy, PartialEq)]
pub enum AccessMode {
    /// Other readers may use it meanwhile.
    Read,
    /// Nothing else may use it meanwhile.
    Write,
}

/// The state of one loan, which the lender (a region, a field or a chunked sink) and the loan share.
pub(crate) struct LoanToken {
    /// The lender's storage, which this keeps alive if the lender is dropped first.
    whole: PooledArc<Storage>,
    pub(crate) mode: AccessMode,
    /// Counts a writable loan among its region's writers.
    _writer: Option<Arc<()>>,
    returned: AtomicBool,
}

impl LoanToken {
    pub(crate) fn new(
        whole: &PooledArc<Storage>,
        mode: AccessMode,
        _writer: Option<Arc<()>>,
    ) -> Arc<Self> {
        Arc::new(Self { whole: whole.clone(), mode, _writer, returned: AtomicBool::new(false) })
    }

    /// Whether the loan has ended. If so, all of the borrower's accesses happened before this call.
    pub(crate) fn is_returned(&self) -> bool {
        self.returned.load(Ordering::Acquire)
    }
}

/// A lent part of another storage.
pub(crate) struct LentPart {
    pub(crate) token: Arc<LoanToken>,
    scattered: Option<Box<Scattered>>,
}

/// The layout of a loan that is not contiguous. Transfers go straight to and from its runs. Whoever
/// needs a slice gets a packed copy, which then holds the current values until the loan ends and
/// writes it back.
pub(crate) struct Scattered {
    strides: Strides,
    /// The size of the whole loan. A storage with a release hook on top of it may be shorter.
    bytes: usize,
    packed: OnceLock<PoolBlock>,
}

impl Storage {
    pub(crate) fn allocate(
        element: &'static ElementType,
        bytes: usize,
        contents: InitialBytes<'_>,
    ) -> Self {
        let block = pool::allocate(bytes, element.align, contents);
        let (start, location) = (block.block().start(), MemoryKind::Host);
        Self { start, bytes, element, location, owner: Owner::Block(block) }
    }

    /// Allocates pinned host memory, with any contents.
    pub(crate) fn pinned(
        device: &Device,
        element: &'static ElementType,
        bytes: usize,
        reuse: PinnedReuse,
    ) -> Result<Self> {
        let pinned = Box::new(device.pin(bytes, reuse)?);
        let (start, location) = (pinned.block().aligned_start(), MemoryKind::Pinned);
        Ok(Self { start, bytes, element, location, owner: Owner::Pinned(pinned) })
    }

    /// Allocates device memory, with any contents.
    pub(crate) fn on_device(
        home: &Queue,
        element: &'static ElementType,
        bytes: usize,
    ) -> Result<Self> {
        let allocation = Arc::new(DeviceAllocation::new(home, bytes)?);
        let start = allocation.address();
        let (location, owner) = (MemoryKind::Device(allocation, 0), Owner::Device);
        Ok(Self { start, bytes, element, location, owner })
    }

    pub(crate) fn of_len<T: Plain>(len: usize, contents: InitialBytes<'_>) -> Self {
        let element = ElementType::of::<T>();
        Self::allocate(element, element.bytes(len), contents)
    }

    pub(crate) fn from_vec<T: Plain>(mut values: Vec<T>) -> Self {
        Self {
            bytes: size_of_val(values.as_slice()),
            start: NonNull::new(values.as_mut_ptr().cast()).expect("a `Vec` is never null"),
            element: ElementType::of::<T>(),
            location: MemoryKind::Host,
            owner: Owner::Vec(Box::new(values)),
        }
    }

    /// A loan of some bytes of the storage that `token` was made for. With `strides` it has that many bytes
    /// in runs, of which the first begins the range.
    ///
    /// # Safety
    ///
    /// With `strides`, every run must be whole elements within that storage, and the runs must add up to the
    /// range's length. Only the range is checked here, and the later runs lie beyond its end.
    ///
    /// Until the token is returned nothing else may write the lent bytes, nor read them if the token's mode is
    /// `Write`.
    pub(crate) unsafe fn loan(
        token: Arc<LoanToken>,
        range: Range<usize>,
        strides: Option<Strides>,
    ) -> Self {
        let (whole, bytes) = (&token.whole, range.len());
        whole.check_bounds(&range);
        let start = whole.raw_start().map_addr(|address| address.saturating_add(range.start));
        let location = match &whole.location {
            MemoryKind::Device(allocation, at) => {
                MemoryKind::Device(allocation.clone(), at + range.start)
            }
            location => location.clone(),
        };
        let scattered =
            strides.map(|strides| Box::new(Scattered { strides, bytes, packed: OnceLock::new() }));
        Self {
            start,
            bytes,
            element: whole.element,
            location,
            owner: Owner::Loan(LentPart { token, scattered }),
        }
    }

    /// Panics unless the bytes are within it, and the first is aligned.
    #[inline]
    pub(crate) fn check_bounds(&self, range: &Range<usize>) {
        assert!(range.start <= range.end && range.end <= self.bytes);
        assert!(range.start & (self.element.align - 1) == 0);
    }

    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        match &self.owner {
            Owner::Vec(_) | Owner::Block(_) | Owner::Pinned(_) | Owner::Device => true,
            Owner::Loan(loan) => loan.token.mode == AccessMode::Write,
            Owner::Foreign(mode, _) => *mode == AccessMode::Write,
            Owner::PeerLoan(_) | Owner::Hooked(_) => false,
        }
    }

    #[inline]
    pub(crate) fn scattered(&self) -> Option<&Scattered> {
        let mut storage = self;
        loop {
            match &storage.owner {
                Owner::Loan(loan) => return loan.scattered.as_deref(),
                Owner::Hooked(Some((inner, _))) => storage = inner,
                _ => return None,
            }
        }
    }

    /// What has borrowed the memory, if that is another process's.
    pub(crate) fn borrower(&self) -> Option<&HeapBorrower> {
        match &self.owner {
            Owner::PeerLoan(loan) => Some(&loan.borrower),
            Owner::Hooked(Some((inner, _))) => inner.borrower(),
            Owner::Loan(loan) => loan.token.whole.borrower(),
            _ => None,
        }
    }

    /// The address of the elements side by side, which packs a strided loan. It panics for a device's memory.
    #[inline]
    pub(crate) fn contiguous(&self) -> NonNull<u8> {
        assert!(self.location.home_queue().is_none(), "a device's memory was used as the host's");
        self.raw_start()
    }

    /// As [`contiguous`](Self::contiguous), but the address may be on a device.
    #[inline]
    pub(crate) fn raw_start(&self) -> NonNull<u8> {
        self.scattered().map_or(self.start, |scattered| self.packed(scattered).start())
    }

    /// The block that [`raw_start`](Self::raw_start) points into, if there is one. This too packs a strided loan.
    #[inline]
    pub(crate) fn host_block(&self) -> Option<&HostBlock> {
        let mut storage = self;
        loop {
            match &storage.owner {
                Owner::Block(block) => return Some(block.block()),
                Owner::Loan(LentPart { scattered: Some(scattered), .. }) => {
                    return Some(storage.packed(scattered));
                }
                Owner::Loan(loan) => storage = &loan.token.whole,
                Owner::Hooked(Some((inner, _))) => storage = inner,
                _ => return None,
            }
        }
    }

    fn packed<'a>(&self, scattered: &'a Scattered) -> &'a HostBlock {
        let gather = || {
            let block = pool::allocate(scattered.bytes, self.element.align, InitialBytes::Any);
            let runs = Cursor::strided(self.start, &scattered.strides);
            // SAFETY: the runs are this loan's, and the new block is as large.
            unsafe {
                copy_strided(runs, Cursor::contiguous(block.block().start()), scattered.bytes)
            };
            block
        };
        scattered.packed.get_or_init(gather).block()
    }

    /// Byte `at`, as one end of a device's copy.
    pub(crate) fn copy_end(&self, at: usize) -> CopyEnd<'_> {
        match &self.location {
            MemoryKind::Device(allocation, first) => CopyEnd::Device(allocation, first + at),
            _ => CopyEnd::Host(self.contiguous().map_addr(|address| address.saturating_add(at))),
        }
    }

    /// A cursor over the current values: a loan's runs, or else the contiguous memory.
    pub(crate) fn cursor(&self) -> Cursor<'_> {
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
            Owner::Loan(LentPart { token, scattered }) => {
                if let Some(Scattered { strides, bytes, packed }) = scattered.as_deref()
                    && let (Some(packed), AccessMode::Write) = (packed.get(), token.mode)
                {
                    let runs = Cursor::strided(self.start, strides);
                    // SAFETY: the runs are this loan's to write until the store below.
                    unsafe {
                        copy_strided(Cursor::contiguous(packed.block().start()), runs, *bytes)
                    };
                }
                token.returned.store(true, Ordering::Release);
            }
            Owner::Hooked(hooked) => {
                if let Some((inner, hook)) = hooked.take() {
                    hook(inner, self.bytes);
                }
            }
            _ => {}
        }
    }
}
