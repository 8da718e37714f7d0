//! The shared and the exclusive handle to a [`Storage`].

use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::{Owner, Storage, Ticket};
use crate::crew;
use crate::element::{ElementType, Plain};
use crate::pool::Contents;
use crate::strides::{self, Cursor};

/// A shared, read-only handle to the first `bytes` bytes of a storage.
#[derive(Clone)]
pub struct Source {
    pub(crate) storage: Arc<Storage>,
    bytes: usize,
}

impl Source {
    pub(crate) fn new(storage: Storage) -> Self {
        Self { bytes: storage.bytes, storage: Arc::new(storage) }
    }

    /// All of a storage that nothing writes any more.
    pub(crate) fn all_of(storage: Arc<Storage>) -> Self {
        Self { bytes: storage.bytes, storage }
    }

    /// The same bytes as `element`s, copied only if they must be.
    pub(crate) fn retyped(mut self, element: &'static ElementType) -> Self {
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

    pub fn copy_of(element: &'static ElementType, bytes: &[u8]) -> Self {
        Self::new(Storage::allocate(element, bytes.len(), Contents::Copy(bytes)))
    }

    #[inline]
    pub fn byte_len(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `bytes` is within the storage. A write needs `&mut` to its only handle.
        unsafe { slice::from_raw_parts(self.storage.contiguous().as_ptr(), self.bytes) }
    }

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
        let place = self.storage.place.clone();
        let owner = Owner::Watched(Some((self, Box::new(hook))));
        Self::new(Storage { start, bytes, element, place, owner })
    }

    #[inline]
    pub fn has_release_hook(&self) -> bool {
        matches!(self.storage.owner, Owner::Watched(_))
    }

    /// The same bytes in this process's own memory. A network cannot register another's, as it is
    /// read-only and can be freed unseen, and a chare that keeps them must not keep the sender's.
    #[inline]
    pub fn in_own_memory(self) -> Self {
        if self.storage.lender().is_some() { self.copy_home() } else { self }
    }

    #[cold]
    fn copy_home(self) -> Self {
        let copy = Sink::copy_of(self.storage.element, &self);
        if let Owner::Foreign(_) = self.storage.owner {
            return copy.into();
        }
        // A watch on the original must not fire before the copy has served.
        Self::from(copy).with_release_hook(move |_| drop(self))
    }

    /// As [`into_sink`](Self::into_sink), but the only handle to another process's memory gets a copy.
    pub(crate) fn into_own_sink(self) -> Result<Sink, Self> {
        let is_lone_loan = matches!(self.storage.owner, Owner::Foreign(_))
            && Arc::strong_count(&self.storage) == 1;
        if is_lone_loan { self.copy_home() } else { self }.into_sink()
    }

    /// Whether other handles have it too, and no region or watch waits for them all to go.
    #[inline]
    pub fn is_shared_without_hook(&self) -> bool {
        matches!(self.storage.owner, Owner::Vec(_) | Owner::Block(_))
            && Arc::strong_count(&self.storage) > 1
    }

    /// As `Arc::get_mut` but without its locked instruction, which guards against weak references;
    /// a storage never has any.
    #[inline]
    pub(crate) fn is_exclusive(&mut self) -> bool {
        let alone = Arc::strong_count(&self.storage) == 1;
        fence(Ordering::Acquire);
        alone && self.storage.is_writable()
    }

    /// The bytes, unless another handle can see them or they are read-only.
    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        // SAFETY: this is the only handle, and it stays borrowed.
        self.is_exclusive().then(|| unsafe {
            slice::from_raw_parts_mut(self.storage.contiguous().as_ptr(), self.bytes)
        })
    }

    pub(crate) fn into_sink(mut self) -> Result<Sink, Self> {
        if self.is_exclusive() { Ok(Sink(self)) } else { Err(self) }
    }
}

/// The only handle to a writable storage, of which the first `bytes` bytes are in use.
pub struct Sink(pub(crate) Source);

impl Sink {
    pub(crate) fn new(storage: Storage) -> Self {
        assert!(storage.is_writable());
        Self(Source::new(storage))
    }

    /// Memory with any contents, to be overwritten.
    pub fn scratch(element: &'static ElementType, bytes: usize) -> Self {
        Self::new(Storage::allocate(element, bytes, Contents::Any))
    }

    pub(crate) fn copy_of(element: &'static ElementType, source: &Source) -> Self {
        let mut copy = Self::scratch(element, source.bytes);
        copy.fill(source);
        copy
    }

    #[inline]
    pub fn element(&self) -> &'static ElementType {
        self.0.storage.element
    }

    #[inline]
    pub fn byte_len(&self) -> usize {
        self.0.bytes
    }

    #[inline]
    pub fn byte_capacity(&self) -> usize {
        self.0.storage.bytes
    }

    #[inline]
    pub fn set_byte_len(&mut self, bytes: usize) {
        assert!(bytes <= self.byte_capacity());
        self.0.bytes = bytes;
    }

    #[inline]
    pub fn address(&self) -> usize {
        self.0.address()
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// Up to its capacity.
    pub(crate) fn all_bytes(&self) -> &[u8] {
        // SAFETY: this is the only handle, and a write needs `&mut` to it.
        unsafe { slice::from_raw_parts(self.0.storage.contiguous().as_ptr(), self.byte_capacity()) }
    }

    /// That of its loan, if it is one.
    pub(crate) fn ticket(&self) -> Option<&Arc<Ticket>> {
        if let Owner::Loan(loan) = &self.0.storage.owner { Some(&loan.ticket) } else { None }
    }

    /// `None` if it is a loan.
    pub(crate) fn into_storage(self) -> Option<Storage> {
        self.ticket().is_none().then(|| Arc::into_inner(self.0.storage))?
    }

    /// The bytes in use. Their address does not change when the sink moves.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: this is the only handle, and it stays borrowed.
        unsafe { slice::from_raw_parts_mut(self.0.storage.contiguous().as_ptr(), self.0.bytes) }
    }

    /// Copies as much of `source` as fits, which becomes the length.
    #[inline]
    pub fn fill(&mut self, source: &Source) {
        if source.storage.scattered().is_none() {
            return self.fill_from(source.bytes(), Some(source));
        }
        self.set_byte_len(source.bytes.min(self.byte_capacity()));
        // SAFETY: both are long enough, and a sink shares its memory with no source.
        unsafe { strides::copy(source.storage.cursor(), self.0.storage.cursor(), self.0.bytes) }
    }

    /// As [`fill`](Self::fill), from a slice.
    #[inline]
    pub fn fill_with(&mut self, bytes: &[u8]) {
        self.fill_from(bytes, None);
    }

    #[inline]
    fn fill_from(&mut self, bytes: &[u8], source: Option<&Source>) {
        let bytes = &bytes[..bytes.len().min(self.byte_capacity())];
        self.set_byte_len(bytes.len());
        if self.0.storage.scattered().is_none() {
            return crew::copy(self.bytes_mut(), bytes, || source?.storage.lender());
        }
        let from = Cursor::contiguous(NonNull::from(bytes).cast());
        // SAFETY: the sink is long enough, and nothing else borrows its memory.
        unsafe { strides::copy(from, self.0.storage.cursor(), bytes.len()) }
    }

    /// The elements in use, without a copy if they came from a `Vec<T>`.
    pub(crate) fn into_vec<T: Plain>(mut self) -> Vec<T> {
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
