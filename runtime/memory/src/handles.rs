//! [`Source`] and [`Sink`]: the shared and the exclusive handle to a storage, without an element type.
//!
//! A `Sink` is always its storage's only handle, and is the only way to write the storage.

use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use crate::device::{Backend, Queue};
use crate::element::{ElementType, Plain};
use crate::heap::{HeapBorrower, LoanId};
use crate::parallel_copy::copy_with_help;
use crate::pool::{InitialBytes, SMALLEST_POOLED};
use crate::pooled::PooledArc;
use crate::prefetch::{BlockUse, Leaving, prefetch_bytes};
use crate::storage::{LoanToken, MemoryKind, Owner, Storage};
use crate::strides::{Cursor, copy_strided};

/// A shared, read-only handle to the first `bytes` bytes of a storage.
#[derive(Clone)]
pub struct Source {
    pub(crate) storage: PooledArc<Storage>,
    bytes: usize,
}

impl Source {
    /// A source of all of a storage, which nothing writes any more.
    pub(crate) fn new(storage: impl Into<PooledArc<Storage>>) -> Self {
        let storage = storage.into();
        Self { bytes: storage.bytes, storage }
    }

    /// Views the bytes as elements of another type. They are copied if they are shared or misaligned.
    pub(crate) fn retyped(mut self, element: &'static ElementType) -> Self {
        let is_fit =
            self.address().is_multiple_of(element.align) && self.storage.scattered().is_none();
        if self.storage.element != element {
            match self.storage.get_mut().filter(|it| is_fit && it.bytes == self.bytes) {
                Some(storage) => storage.element = element,
                None => return Self::copy_of(element, self.bytes()),
            }
        }
        self
    }

    /// A copy of `bytes`, as elements of the given type.
    pub fn copy_of(element: &'static ElementType, bytes: &[u8]) -> Self {
        Self::new(Storage::allocate(element, bytes.len(), InitialBytes::Copy(bytes)))
    }

    /// The number of bytes in use.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.bytes
    }

    /// The bytes in use. It panics if they are on a device.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes are within the storage, and a write needs `&mut` to its only handle.
        unsafe { slice::from_raw_parts(self.storage.contiguous().as_ptr(), self.bytes) }
    }

    /// Shortens this handle to at most `bytes` bytes.
    #[inline]
    pub fn truncate(&mut self, bytes: usize) {
        self.bytes = self.bytes.min(bytes);
    }

    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.storage.start.addr().get()
    }

    /// A handle to the same memory. Once it and its clones are gone, `hook` gets `self` back, on
    /// whichever thread dropped the last one.
    pub fn with_release_hook(self, hook: impl FnOnce(Self) + Send + Sync + 'static) -> Self {
        let (start, bytes, element) = (self.storage.start, self.bytes, self.storage.element);
        let location = self.storage.location.clone();
        let hook = Box::new(move |storage, bytes| hook(Self { storage, bytes }));
        let owner = Owner::Hooked(Some((self.storage, hook)));
        Self::new(Storage { start, bytes, element, location, owner })
    }

    /// Whether it comes from [`with_release_hook`](Self::with_release_hook).
    #[inline]
    pub fn has_release_hook(&self) -> bool {
        matches!(self.storage.owner, Owner::Hooked(_))
    }

    /// Copies the bytes if they are lent by another process. A network cannot register such
    /// memory, which is read-only and can be freed unseen, and a chare must not hold the sender's
    /// memory for good.
    #[inline]
    pub fn in_own_memory(self) -> Self {
        if self.storage.borrower().is_some() { self.copy_from_peer() } else { self }
    }

    #[cold]
    fn copy_from_peer(self) -> Self {
        let copy = Sink::copy_of(self.storage.element, &self);
        if let Owner::PeerLoan(_) = self.storage.owner {
            return copy.into();
        }
        // The original may have a release hook, which must not run before the copy is done with.
        Self::from(copy).with_release_hook(move |_| drop(self))
    }

    /// Prepares for another thread to read this and drop it. The last handle to a small `Vec` gets a copy, so that the `Vec` is freed here.
    #[inline]
    pub fn repack(&mut self) {
        let mut usage = BlockUse::Read;
        if self.storage.bytes < SMALLEST_POOLED && self.storage.is_unique() {
            if let Owner::Vec(_) = self.storage.owner {
                *self = Self::copy_of(self.storage.element, self.bytes());
            }
            if let Owner::Block(_) = self.storage.owner {
                usage = BlockUse::TakeOver;
            }
            self.storage.note_leaving();
        }
        Leaving::note(self.storage.start.as_ptr(), self.bytes, usage);
    }

    /// As [`into_sink`](Self::into_sink), but the only handle to another process's memory gets a copy.
    pub(crate) fn into_own_sink(self) -> Result<Sink, Self> {
        let is_lone_loan =
            matches!(self.storage.owner, Owner::PeerLoan(_)) && self.storage.is_unique();
        if is_lone_loan { self.copy_from_peer() } else { self }.into_sink()
    }

    /// Whether other handles share the memory, and no region or release hook waits for them all to go.
    #[inline]
    pub fn is_shared_without_hook(&self) -> bool {
        matches!(self.storage.owner, Owner::Vec(_) | Owner::Block(_)) && !self.storage.is_unique()
    }

    /// Whether this is the only handle and may write.
    #[inline]
    pub(crate) fn is_exclusive(&mut self) -> bool {
        self.storage.is_unique() && self.storage.is_writable()
    }

    /// The bytes, unless another handle can see them or they are read-only.
    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        // SAFETY: `is_exclusive` has found no other handle, and this one stays borrowed.
        self.is_exclusive().then(|| unsafe {
            slice::from_raw_parts_mut(self.storage.contiguous().as_ptr(), self.bytes)
        })
    }

    pub(crate) fn into_sink(mut self) -> Result<Sink, Self> {
        if self.is_exclusive() { Ok(Sink(self)) } else { Err(self) }
    }

    /// The queue whose work a transfer must follow, if the memory is on a device.
    #[inline]
    pub fn home_queue(&self) -> Option<&Queue> {
        self.storage.location.home_queue()
    }

    /// Whether the memory is pinned for a device.
    pub fn is_pinned(&self) -> bool {
        matches!(self.storage.location, MemoryKind::Pinned)
    }

    /// The back end of the device that the memory is on, or the host's.
    #[inline]
    pub fn backend(&self) -> Backend {
        self.home_queue().map_or(Backend::Host, |home| home.device().backend())
    }

    /// The address and length, for a network that can move this [back end](Self::backend)'s memory.
    #[inline]
    pub fn raw(&self) -> *const [u8] {
        assert!(self.backend() != Backend::OpenCl, "OpenCL's memory has no address");
        std::ptr::slice_from_raw_parts(self.storage.raw_start().as_ptr(), self.byte_len())
    }

    /// Tells the memory's pool that a network is about to use it. If the bytes that [`raw`](Self::raw) gives
    /// are in a pool's block, the first call from any thread registers the whole block, as far as the
    /// process's budget allows. Other calls only read a few words. A strided loan is packed, as `raw` does.
    #[inline]
    pub fn register(&self) {
        if let Some(block) = self.storage.host_block() {
            block.register();
        }
    }
}

/// The source's bytes, which must be in the host's memory.
impl AsRef<[u8]> for Source {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl HeapBorrower {
    /// A source of the bytes that the lender has named. `None` if they are out of bounds or misaligned.
    #[inline]
    pub fn borrow(
        self: &Arc<Self>,
        id: LoanId,
        element: &'static ElementType,
        (offset, bytes): (usize, usize),
    ) -> Option<Source> {
        (offset & (element.align - 1) == 0).then_some(())?;
        // The mapping starts on a page, so the offset's alignment is the address's.
        let loan = self.loan(id, offset, bytes)?;
        let (start, owner) = (loan.start, Owner::PeerLoan(loan));
        prefetch_bytes(start.as_ptr(), bytes);
        Some(Source::new(Storage { start, bytes, element, location: MemoryKind::Host, owner }))
    }
}

/// The only handle to a writable storage, of which the first `bytes` bytes are in use.
pub struct Sink(pub(crate) Source);

impl Sink {
    pub(crate) fn new(storage: Storage) -> Self {
        assert!(storage.is_writable());
        Self(Source::new(storage))
    }

    /// A sink with any contents, for the caller to overwrite.
    pub fn scratch(element: &'static ElementType, bytes: usize) -> Self {
        Self::new(Storage::allocate(element, bytes, InitialBytes::Any))
    }

    pub(crate) fn copy_of(element: &'static ElementType, source: &Source) -> Self {
        let mut copy = Self::scratch(element, source.bytes);
        copy.fill(source);
        copy
    }

    /// The type of its elements.
    #[inline]
    pub fn element(&self) -> &'static ElementType {
        self.0.storage.element
    }

    /// The number of bytes in use.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.0.bytes
    }

    /// The size of its storage.
    #[inline]
    pub fn byte_capacity(&self) -> usize {
        self.0.storage.bytes
    }

    /// Sets the number of bytes in use. It panics if that exceeds the capacity.
    #[inline]
    pub fn set_byte_len(&mut self, bytes: usize) {
        assert!(bytes <= self.byte_capacity());
        self.0.bytes = bytes;
    }

    /// The address of its first byte, which identifies the memory.
    #[inline]
    pub fn address(&self) -> usize {
        self.0.address()
    }

    /// The bytes in use. It panics if they are on a device.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// All bytes of the storage, in use or not.
    pub(crate) fn all_bytes(&self) -> &[u8] {
        // SAFETY: a sink is its storage's only handle, and a write needs `&mut` to it.
        unsafe { slice::from_raw_parts(self.0.storage.contiguous().as_ptr(), self.byte_capacity()) }
    }

    /// The token of its loan, if it is part of a region or a field.
    pub(crate) fn token(&self) -> Option<&Arc<LoanToken>> {
        if let Owner::Loan(loan) = &self.0.storage.owner { Some(&loan.token) } else { None }
    }

    /// The handle's storage, unless that is a loan.
    pub(crate) fn into_storage(self) -> Option<Storage> {
        self.token().is_none().then(|| self.0.storage.into_inner())?
    }

    /// The bytes in use. Their address does not change when the sink moves.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: a sink is its storage's only handle, and it stays borrowed.
        unsafe { slice::from_raw_parts_mut(self.0.storage.contiguous().as_ptr(), self.0.bytes) }
    }

    /// Copies as much of `source` as fits, which becomes the length.
    #[inline]
    pub fn fill(&mut self, source: &Source) {
        if source.storage.scattered().is_none() {
            return self.fill_from(source.bytes(), Some(source));
        }
        self.set_byte_len(source.bytes.min(self.byte_capacity()));
        // SAFETY: both storages have that many bytes, and a sink shares its memory with no source.
        unsafe { copy_strided(source.storage.cursor(), self.0.storage.cursor(), self.0.bytes) }
    }

    /// Copies as much of `bytes` as fits, which becomes the length.
    #[inline]
    pub fn fill_with(&mut self, bytes: &[u8]) {
        self.fill_from(bytes, None);
    }

    #[inline]
    fn fill_from(&mut self, bytes: &[u8], source: Option<&Source>) {
        let bytes = &bytes[..bytes.len().min(self.byte_capacity())];
        self.set_byte_len(bytes.len());
        if self.0.storage.scattered().is_none() {
            return copy_with_help(self.bytes_mut(), bytes, || source?.storage.borrower());
        }
        let from = Cursor::contiguous(NonNull::from(bytes).cast());
        // SAFETY: the sink is long enough, and nothing else borrows its memory.
        unsafe { copy_strided(from, self.0.storage.cursor(), bytes.len()) }
    }

    /// The elements in use, without a copy if they came from a `Vec<T>`.
    pub(crate) fn into_vec<T: Plain>(mut self) -> Vec<T> {
        let len = self.0.bytes / size_of::<T>();
        if let Some(Storage { owner: Owner::Vec(owner), .. }) = self.0.storage.get_mut()
            && let Some(values) = owner.downcast_mut::<Vec<T>>()
        {
            values.truncate(len);
            return std::mem::take(values);
        }
        bytemuck::cast_slice(self.bytes()).to_vec()
    }

    /// As [`Source::home_queue`].
    #[inline]
    pub fn home_queue(&self) -> Option<&Queue> {
        self.0.home_queue()
    }

    /// As [`Source::backend`].
    #[inline]
    pub fn backend(&self) -> Backend {
        self.0.backend()
    }

    /// As [`Source::raw`], for writing.
    #[inline]
    pub fn raw(&mut self) -> *mut [u8] {
        self.0.raw().cast_mut()
    }

    /// As [`Source::register`].
    #[inline]
    pub fn register(&self) {
        self.0.register();
    }
}

impl From<Sink> for Source {
    fn from(sink: Sink) -> Self {
        sink.0
    }
}
