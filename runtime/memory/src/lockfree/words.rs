//! Memory that threads, processes and a network use at once, for one-sided access.
//!
//! Racing accesses are undefined unless they are atomic and of one size. So every access here is to a
//! whole, aligned word, and a part of one is written by compare-and-swap.

use std::iter::zip;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use serde::{Deserialize, Serialize};

use super::sync::{AtomicU64, fence};

pub(super) const WORD: usize = size_of::<u64>();

/// The owner of a segment's memory, which keeps that memory alive.
pub trait SharedMemory: Send + Sync + 'static {
    /// All of the memory.
    fn words(&self) -> &[AtomicU64];
}

impl SharedMemory for Vec<AtomicU64> {
    fn words(&self) -> &[AtomicU64] {
        self
    }
}

/// A handle to [`SharedMemory`] that needs no virtual call. An access out of its bounds panics.
#[derive(Clone)]
pub struct SharedWords {
    words: NonNull<[AtomicU64]>,
    _owner: Arc<dyn SharedMemory>,
}

// SAFETY: `words` is in effect a shared reference into `_owner`, and both are `Send` and `Sync`.
unsafe impl Send for SharedWords {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedWords {}

impl From<Arc<dyn SharedMemory>> for SharedWords {
    fn from(owner: Arc<dyn SharedMemory>) -> Self {
        Self { words: owner.words().into(), _owner: owner }
    }
}

impl Deref for SharedWords {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the slice was borrowed from the owner, which this handle keeps alive, in place and shared.
        unsafe { self.words.as_ref() }
    }
}

/// The size of an atomic integer.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum AtomicWidth {
    Bits32 = 4,
    Bits64 = 8,
}

/// An atomic operation. Its operands are cut to its [`AtomicWidth`].
#[derive(Clone, Copy, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum AtomicOp {
    Load,
    Store(u64),
    Add(u64),
    Xor(u64),
    CompareSwap { expected: u64, new: u64 },
}

impl AtomicOp {
    fn on_half(self, old: u32) -> Option<u32> {
        match self {
            Self::Load => None,
            Self::Store(new) => Some(new as u32),
            Self::Add(more) => Some(old.wrapping_add(more as u32)),
            Self::Xor(bits) => Some(old ^ bits as u32),
            Self::CompareSwap { expected, new } => (old == expected as u32).then_some(new as u32),
        }
    }
}

/// An access to [`SharedWords`]. Each variant begins with the offset of its first byte.
#[allow(missing_docs, reason = "the names say it all")]
pub enum WordAccess<'a> {
    Write(usize, &'a [u8]),
    Read(usize, &'a mut [u8]),
    Atomic(usize, AtomicWidth, AtomicOp),
}

impl WordAccess<'_> {
    /// The first byte that it touches, and the number of bytes.
    #[inline(always)]
    pub fn span(&self) -> (usize, usize) {
        match self {
            Self::Write(at, bytes) => (*at, bytes.len()),
            Self::Read(at, bytes) => (*at, bytes.len()),
            Self::Atomic(at, width, _) => (*at, *width as usize),
        }
    }
}

/// The number of words from which the processor's string copy is faster than a loop.
pub(super) const LONG_RUN: usize = 64;

/// Copies `count` words as a loop of relaxed atomic accesses would, and tells whether it could. The
/// compiler cannot vectorise such a loop.
///
/// # Safety
///
/// Each side must be valid for `count` words, and be either aligned atomics or the caller's alone.
#[inline]
unsafe fn copy_run(from: *const u64, to: *mut u64, count: usize) -> bool {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    if count >= LONG_RUN {
        // SAFETY: the caller vouches for both sides, and the instruction moves each aligned word whole.
        unsafe {
            std::arch::asm!(
                "rep movsq",
                inout("rsi") from => _,
                inout("rdi") to => _,
                inout("rcx") count => _,
                options(nostack, preserves_flags),
            );
        }
        return true;
    }
    _ = (from, to, count, LONG_RUN);
    false
}

/// How many of the `len` bytes from `at` come before the next word boundary.
fn lead(at: usize, len: usize) -> usize {
    len.min(at.wrapping_neg() % WORD)
}

impl SharedWords {
    /// The number of words that hold `bytes` bytes, which is at least one.
    pub fn count_for(bytes: usize) -> usize {
        bytes.div_ceil(WORD).max(1)
    }

    /// Allocates `count` zeroed words that only this process can reach.
    pub fn on_heap(count: usize) -> Arc<dyn SharedMemory> {
        Arc::new(Vec::from_iter(std::iter::repeat_with(AtomicU64::default).take(count)))
    }

    /// Whether `bytes` bytes from the offset `at` are in bounds.
    pub fn holds(&self, at: usize, bytes: usize) -> bool {
        at.checked_add(bytes).is_some_and(|end| end <= self.len() * WORD)
    }

    /// Makes an access and returns an update's earlier value, or returns `None` if the access is out
    /// of bounds. It never panics, which `WordsCache` relies on.
    #[inline(always)]
    pub fn access(&self, access: &mut WordAccess<'_>) -> Option<u64> {
        let (at, bytes) = access.span();
        let is_one_word =
            matches!(access, WordAccess::Atomic(..)) || (bytes == WORD && at.is_multiple_of(WORD));
        // For one word this is the check that indexing makes, so the compiler keeps only one.
        let is_within = if is_one_word { at / WORD < self.len() } else { self.holds(at, bytes) };
        if !is_within {
            return None;
        }
        match access {
            WordAccess::Write(at, bytes) => self.write(*at, bytes),
            WordAccess::Read(at, bytes) => self.read(*at, bytes),
            WordAccess::Atomic(at, width, op) => return Some(self.update(*at, *width, *op)),
        }
        Some(0)
    }

    /// Writes bytes at an offset. Whoever reads any of them also sees this thread's earlier writes.
    #[inline(always)]
    pub fn write(&self, at: usize, bytes: &[u8]) {
        match bytes.try_into() {
            Ok(word) if at.is_multiple_of(WORD) => {
                self[at / WORD].store(u64::from_ne_bytes(word), Release);
            }
            _ => self.write_run(at, bytes),
        }
    }

    fn write_run(&self, at: usize, bytes: &[u8]) {
        fence(Release);
        let (head, rest) = bytes.split_at(lead(at, bytes.len()));
        let ((whole, tail), first) = (rest.as_chunks(), at.div_ceil(WORD));
        self.write_part(at, head);
        let words = &self[first..][..whole.len()];
        // SAFETY: both sides have that many words, and atomics may be written through `&`.
        if !unsafe { copy_run(whole.as_ptr().cast(), words.as_ptr() as *mut u64, words.len()) } {
            zip(words, whole).for_each(|(word, it)| word.store(u64::from_ne_bytes(*it), Relaxed));
        }
        self.write_part((first + whole.len()) * WORD, tail);
    }

    fn write_part(&self, at: usize, part: &[u8]) {
        if !part.is_empty() {
            _ = self[at / WORD].fetch_update(Relaxed, Relaxed, |word| {
                let mut bytes = word.to_ne_bytes();
                bytes[at % WORD..][..part.len()].copy_from_slice(part);
                Some(u64::from_ne_bytes(bytes))
            });
        }
    }

    /// Reads bytes at an offset.
    #[inline(always)]
    pub fn read(&self, at: usize, bytes: &mut [u8]) {
        if bytes.len() == WORD && at.is_multiple_of(WORD) {
            return bytes.copy_from_slice(&self[at / WORD].load(Acquire).to_ne_bytes());
        }
        self.read_run(at, bytes);
    }

    fn read_run(&self, at: usize, bytes: &mut [u8]) {
        let (head, rest) = bytes.split_at_mut(lead(at, bytes.len()));
        let ((whole, tail), first) = (rest.as_chunks_mut(), at.div_ceil(WORD));
        self.read_part(at, head);
        self.read_part((first + whole.len()) * WORD, tail);
        let words = &self[first..][..whole.len()];
        // SAFETY: both sides have that many words, and `whole` is exclusively borrowed.
        if !unsafe { copy_run(words.as_ptr().cast(), whole.as_mut_ptr().cast(), words.len()) } {
            words.iter().zip(whole).for_each(|(word, it)| *it = word.load(Relaxed).to_ne_bytes());
        }
        fence(Acquire);
    }

    fn read_part(&self, at: usize, part: &mut [u8]) {
        if !part.is_empty() {
            let word = self[at / WORD].load(Relaxed).to_ne_bytes();
            part.copy_from_slice(&word[at % WORD..][..part.len()]);
        }
    }

    /// Copies `len` bytes from shared memory, which may be this, and may overlap.
    pub fn copy(&self, at: usize, from: &Self, from_at: usize, len: usize) {
        const PIECE: usize = 4 << 10;
        let mut piece = [0; PIECE];
        let count = len.div_ceil(PIECE);
        for step in 0..count {
            let done = PIECE * if at > from_at { count - 1 - step } else { step };
            let piece = &mut piece[..PIECE.min(len - done)];
            from.read(from_at + done, piece);
            self.write(at + done, piece);
        }
    }

    /// Makes an atomic update and returns the earlier value. `at` must be a multiple of the width.
    #[inline(always)]
    pub fn update(&self, at: usize, width: AtomicWidth, update: AtomicOp) -> u64 {
        let word = &self[at / WORD];
        match (width, update) {
            (AtomicWidth::Bits32, _) => update_half(word, at % WORD / 4, update).into(),
            (_, AtomicOp::Load) => word.load(SeqCst),
            (_, AtomicOp::Store(new)) => word.swap(new, SeqCst),
            (_, AtomicOp::Add(more)) => word.fetch_add(more, SeqCst),
            (_, AtomicOp::Xor(bits)) => word.fetch_xor(bits, SeqCst),
            (_, AtomicOp::CompareSwap { expected, new }) => {
                word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|old| old)
            }
        }
    }
}

fn update_half(word: &AtomicU64, half: usize, update: AtomicOp) -> u32 {
    let halves = bytemuck::cast::<u64, [u32; 2]>;
    let before = word.fetch_update(SeqCst, SeqCst, |word| {
        let mut halves = halves(word);
        halves[half] = update.on_half(halves[half])?;
        Some(bytemuck::cast(halves))
    });
    halves(before.unwrap_or_else(|unchanged| unchanged))[half]
}
