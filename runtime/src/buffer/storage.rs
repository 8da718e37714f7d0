//! Untyped memory, and the exclusive and shared handles to it.
//!
//! One rule makes this sound: a [`Storage`] is written only through a [`Sink`], which is its only
//! handle. Nothing rests on a destructor; a forgotten handle just keeps its memory for ever.

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, OnceLock};

use super::crew;
use super::element::{ElementType, Plain};
use super::heap::Borrowed;
use super::place::Place;
use super::pool::{Block, Contents};
use super::strides::{self, Cursor, Strides};
use crate::backend::{self, Allocation, Device, Pinned, Queue, Reuse};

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
    Foreign(#[expect(dead_code, reason = "held for its destructor")] Borrowed),
    /// Another handle's memory, and who gets that handle once this storage has no users.
    Watched(Option<(Source, Hook)>),
}

type Hook = Box<dyn FnOnce(Source) + Send + Sync>;

/// What the borrower of part of a region may do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Usage {
    Read,
    Write,
}

/// Shared by a region and one loan from it.
pub(super) struct Ticket {
    /// Keeps the memory alive if the region goes first.
    whole: Arc<Storage>,
    pub(super) access: Usage,
    /// Counts a writable loan among its region's writers.
    _writer: Option<Arc<()>>,
    returned: AtomicBool,
}

impl Ticket {
    pub(super) fn new(whole: &Arc<Storage>, access: Usage) -> Arc<Self> {
        Self::counted(whole, access, None)
    }

    pub(super) fn counted(
        whole: &Arc<Storage>,
        access: Usage,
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
        reuse: Reuse,
    ) -> backend::Result<Self> {
        let pinned = Box::new(Pinned::new(device, bytes, reuse)?);
        let (start, place) = (pinned.start(), Place::Pinned);
        Ok(Self { start, bytes, element, place, owner: Owner::Pinned(pinned) })
    }

    /// With any contents.
    pub(super) fn on_device(
        home: &Queue,
        element: &'static ElementType,
        bytes: usize,
    ) -> backend::Result<Self> {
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
            Owner::Loan(loan) => loan.ticket.access == Usage::Write,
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

    /// Whether it is another process's memory.
    fn is_foreign(&self) -> bool {
        match &self.owner {
            Owner::Foreign(_) => true,
            Owner::Watched(Some((inner, _))) => inner.storage.is_foreign(),
            Owner::Loan(loan) => loan.ticket.whole.is_foreign(),
            _ => false,
        }
    }

    /// Where the elements lie side by side, in the host's memory.
    #[inline]
    pub(super) fn contiguous(&self) -> NonNull<u8> {
        assert!(self.place.home().is_none(), "a device's memory was used as the host's");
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
                    && let (Some(packed), Usage::Write) = (packed.get(), ticket.access)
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

/// A shared, read-only handle to the first `bytes` bytes of a storage.
#[derive(Clone)]
pub(crate) struct Source {
    pub(super) storage: Arc<Storage>,
    bytes: usize,
}

impl Source {
    pub(super) fn new(storage: Storage) -> Self {
        Self { bytes: storage.bytes, storage: Arc::new(storage) }
    }

    /// All of a storage that nothing writes any more.
    pub(super) fn all_of(storage: Arc<Storage>) -> Self {
        Self { bytes: storage.bytes, storage }
    }

    /// The same bytes as `element`s, copied only if they must be.
    pub(super) fn retyped(mut self, element: &'static ElementType) -> Self {
        let is_fit =
            self.address().is_multiple_of(element.align) && self.storage.scattered().is_none();
        if self.storage.element != element {
            match Arc::get_mut(&mut self.storage).filter(|it| is_fit && it.bytes == self.bytes) {
                Some(storage) => storage.element = element,
                None => return Self::copy_of(element, self.bytes()),
            }
        }
        self
    }

    pub(crate) fn copy_of(element: &'static ElementType, bytes: &[u8]) -> Self {
        Self::new(Storage::allocate(element, bytes.len(), Contents::Copy(bytes)))
    }

    #[inline]
    pub(crate) fn byte_len(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: `bytes` is within the storage. A write needs `&mut` to its only handle.
        unsafe { slice::from_raw_parts(self.storage.contiguous().as_ptr(), self.bytes) }
    }

    #[inline]
    pub(crate) fn truncate(&mut self, bytes: usize) {
        self.bytes = self.bytes.min(bytes);
    }

    #[inline]
    pub(super) fn address(&self) -> usize {
        self.storage.start.addr().get()
    }

    /// A handle to the same memory. Once it and its clones are gone, `hook` gets `self` back, on
    /// whichever thread dropped the last one.
    pub(crate) fn watched(self, hook: impl FnOnce(Self) + Send + Sync + 'static) -> Self {
        let (start, bytes, element) = (self.storage.start, self.bytes, self.storage.element);
        let place = self.storage.place.clone();
        let owner = Owner::Watched(Some((self, Box::new(hook))));
        Self::new(Storage { start, bytes, element, place, owner })
    }

    #[inline]
    pub(crate) fn is_watched(&self) -> bool {
        matches!(self.storage.owner, Owner::Watched(_))
    }

    /// The same bytes in this process's own memory. A network cannot register another's, as it is
    /// read-only and can be freed unseen, and a chare that keeps them must not keep the sender's.
    #[inline]
    pub(crate) fn in_own_memory(self) -> Self {
        if self.storage.is_foreign() { self.copy_home() } else { self }
    }

    #[cold]
    fn copy_home(self) -> Self {
        let mut copy = Sink::scratch(self.storage.element, self.bytes);
        copy.fill(&self);
        if let Owner::Foreign(_) = self.storage.owner {
            return copy.into();
        }
        // A watch on the original must not fire before the copy has served.
        Self::from(copy).watched(move |_| drop(self))
    }

    /// As [`into_sink`](Self::into_sink), but the only handle to another process's memory gets a copy.
    pub(super) fn into_own_sink(self) -> Result<Sink, Self> {
        let is_lone_loan = matches!(self.storage.owner, Owner::Foreign(_))
            && Arc::strong_count(&self.storage) == 1;
        if is_lone_loan { self.copy_home() } else { self }.into_sink()
    }

    /// Whether other handles have it too, and no region or watch waits for them all to go.
    #[inline]
    pub(crate) fn is_plainly_shared(&self) -> bool {
        matches!(self.storage.owner, Owner::Vec(_) | Owner::Block(_))
            && Arc::strong_count(&self.storage) > 1
    }

    /// As `Arc::get_mut` but without its locked instruction, which guards against weak references;
    /// a storage never has any.
    #[inline]
    pub(super) fn is_exclusive(&mut self) -> bool {
        let alone = Arc::strong_count(&self.storage) == 1;
        fence(Ordering::Acquire);
        alone && self.storage.is_writable()
    }

    /// The bytes, unless another handle can see them or they are read-only.
    #[inline]
    pub(super) fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        // SAFETY: this is the only handle, and it stays borrowed.
        self.is_exclusive().then(|| unsafe {
            slice::from_raw_parts_mut(self.storage.contiguous().as_ptr(), self.bytes)
        })
    }

    pub(super) fn into_sink(mut self) -> Result<Sink, Self> {
        if self.is_exclusive() { Ok(Sink(self)) } else { Err(self) }
    }
}

/// The only handle to a writable storage, of which the first `bytes` bytes are in use.
pub(crate) struct Sink(pub(super) Source);

impl Sink {
    pub(super) fn new(storage: Storage) -> Self {
        assert!(storage.is_writable());
        Self(Source::new(storage))
    }

    /// Memory with any contents, to be overwritten.
    pub(crate) fn scratch(element: &'static ElementType, bytes: usize) -> Self {
        Self::new(Storage::allocate(element, bytes, Contents::Any))
    }

    #[inline]
    pub(crate) fn element(&self) -> &'static ElementType {
        self.0.storage.element
    }

    #[inline]
    pub(crate) fn byte_len(&self) -> usize {
        self.0.bytes
    }

    #[inline]
    pub(crate) fn byte_capacity(&self) -> usize {
        self.0.storage.bytes
    }

    #[inline]
    pub(crate) fn set_byte_len(&mut self, bytes: usize) {
        assert!(bytes <= self.byte_capacity());
        self.0.bytes = bytes;
    }

    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.0.address()
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// Up to its capacity.
    pub(super) fn all_bytes(&self) -> &[u8] {
        // SAFETY: this is the only handle, and a write needs `&mut` to it.
        unsafe { slice::from_raw_parts(self.0.storage.contiguous().as_ptr(), self.byte_capacity()) }
    }

    /// That of its loan, if it is one.
    pub(super) fn ticket(&self) -> Option<&Arc<Ticket>> {
        if let Owner::Loan(loan) = &self.0.storage.owner { Some(&loan.ticket) } else { None }
    }

    /// `None` if it is a loan.
    pub(super) fn into_storage(self) -> Option<Storage> {
        self.ticket().is_none().then(|| Arc::into_inner(self.0.storage))?
    }

    /// The bytes in use. Their address does not change when the sink moves.
    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: this is the only handle, and it stays borrowed.
        unsafe { slice::from_raw_parts_mut(self.0.storage.contiguous().as_ptr(), self.0.bytes) }
    }

    /// Copies as much of `source` as fits, which becomes the length.
    #[inline]
    pub(crate) fn fill(&mut self, source: &Source) {
        if source.storage.scattered().is_none() {
            return self.fill_with(source.bytes());
        }
        self.set_byte_len(source.bytes.min(self.byte_capacity()));
        // SAFETY: both are long enough, and a sink shares its memory with no source.
        unsafe { strides::copy(source.storage.cursor(), self.0.storage.cursor(), self.0.bytes) }
    }

    /// As [`fill`](Self::fill), from a slice.
    #[inline]
    pub(crate) fn fill_with(&mut self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(self.byte_capacity())];
        self.set_byte_len(bytes.len());
        if self.0.storage.scattered().is_none() {
            return crew::copy(self.bytes_mut(), bytes);
        }
        let from = Cursor::contiguous(NonNull::from(bytes).cast());
        // SAFETY: the sink is long enough, and nothing else borrows its memory.
        unsafe { strides::copy(from, self.0.storage.cursor(), bytes.len()) }
    }

    /// The elements in use, without a copy if they came from a `Vec<T>`.
    pub(super) fn into_vec<T: Plain>(mut self) -> Vec<T> {
        let len = self.0.bytes / size_of::<T>();
        if let Some(Storage { owner: Owner::Vec(owner), .. }) = Arc::get_mut(&mut self.0.storage)
            && let Some(values) = owner.downcast_mut::<Vec<T>>()
        {
            values.truncate(len);
            return std::mem::take(values);
        }
        bytemuck::cast_slice(self.bytes()).to_vec()
    }
}

impl From<Sink> for Source {
    fn from(sink: Sink) -> Self {
        sink.0
    }
}
