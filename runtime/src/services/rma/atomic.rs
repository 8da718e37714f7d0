//! Atomic operations on integers of 32 or 64 bits in segments. They are sequentially consistent,
//! and sums wrap.
//!
//! ```
//! use charmeuse::completion::AsFuture;
//! use charmeuse::rma::{Segment, atomic};
//!
//! # charmeuse::Job::new().pes(2).call::<(), _>(async |_| {
//! let counter = Segment::<u64>::zeroed(1);
//! assert_eq!(atomic::fetch_add(counter.ptr(), 5, AsFuture)?.await, 0);
//! // The value is not the expected 4, so it stays.
//! assert_eq!(atomic::compare_swap(counter.ptr(), 4, 9, AsFuture)?.await, 5);
//! assert_eq!(atomic::load(counter.ptr(), AsFuture)?.await, 5);
//! # Ok::<(), charmeuse::TransferError>(()) }).unwrap().unwrap();
//! ```
//!
//! Each operation is carried out by a processor: the caller's if the pointer is local, and
//! otherwise the owner's, between two of its entries. A network's own atomics are never used, since
//! they are not atomic with respect to a processor's.
//!
//! Each fails as [`rput`](super::rput) does. The integer must be aligned to its size.

#![allow(clippy::missing_errors_doc, reason = "the module says it once")]

use charmeuse_memory::{AtomicOp, Plain, WordAccess};

use super::GlobalPtr;
use super::remote::RemoteAccesses;
use super::table::try_locally;
use crate::scheduler::PeLocal;
use crate::services::completion::Notify;
use crate::services::error::TransferError;

/// An integer of 32 or 64 bits.
#[diagnostic::on_unimplemented(
    message = "atomic operations take integers of 32 or 64 bits, not `{Self}`"
)]
pub trait Atomic: Plain + sealed::Bits {}

mod sealed {
    /// Converts an integer to and from 64 bits, and keeps other crates from implementing
    /// [`Atomic`](super::Atomic).
    pub trait Bits {
        fn to_bits(self) -> u64;
        fn from_bits(bits: u64) -> Self;
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Atomic for $integer {}

        impl sealed::Bits for $integer {
            #[inline]
            fn to_bits(self) -> u64 {
                self as u64
            }

            #[inline]
            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

integers!(u32 i32 u64 i64 usize isize);

/// What an atomic operation returns once it has been started.
type Started<N, T> = Result<<N as Notify<T>>::Output, TransferError>;

/// Gives the value.
#[inline]
#[track_caller]
pub fn load<T: Atomic, N: Notify<T>>(from: GlobalPtr<T>, notify: N) -> Started<N, T> {
    apply(from, AtomicOp::Load, T::from_bits, notify)
}

/// Replaces the value.
#[inline]
#[track_caller]
pub fn store<T: Atomic, N: Notify<()>>(to: GlobalPtr<T>, value: T, notify: N) -> Started<N, ()> {
    apply(to, AtomicOp::Store(value.to_bits()), drop, notify)
}

/// Adds to the value.
#[inline]
#[track_caller]
pub fn add<T: Atomic, N: Notify<()>>(to: GlobalPtr<T>, more: T, notify: N) -> Started<N, ()> {
    apply(to, AtomicOp::Add(more.to_bits()), drop, notify)
}

/// As [`add`], and gives the value before.
#[inline]
#[track_caller]
pub fn fetch_add<T: Atomic, N: Notify<T>>(to: GlobalPtr<T>, more: T, notify: N) -> Started<N, T> {
    apply(to, AtomicOp::Add(more.to_bits()), T::from_bits, notify)
}

/// Flips `bits` of the value.
#[inline]
#[track_caller]
pub fn xor<T: Atomic, N: Notify<()>>(to: GlobalPtr<T>, bits: T, notify: N) -> Started<N, ()> {
    apply(to, AtomicOp::Xor(bits.to_bits()), drop, notify)
}

/// As [`xor`], and gives the value before.
#[inline]
#[track_caller]
pub fn fetch_xor<T: Atomic, N: Notify<T>>(to: GlobalPtr<T>, bits: T, notify: N) -> Started<N, T> {
    apply(to, AtomicOp::Xor(bits.to_bits()), T::from_bits, notify)
}

/// Replaces the value with `new` if it is `expected`. Gives the value before, which shows whether it was.
#[inline]
#[track_caller]
#[doc(alias = "compare_exchange")]
pub fn compare_swap<T: Atomic, N: Notify<T>>(
    to: GlobalPtr<T>,
    expected: T,
    new: T,
    notify: N,
) -> Started<N, T> {
    let update = AtomicOp::CompareSwap { expected: expected.to_bits(), new: new.to_bits() };
    apply(to, update, T::from_bits, notify)
}

#[inline(always)]
#[track_caller]
fn apply<T: Atomic, V: 'static, N: Notify<V>>(
    pointer: GlobalPtr<T>,
    update: AtomicOp,
    typed: impl FnOnce(u64) -> V + 'static,
    notify: N,
) -> Started<N, V> {
    use charmeuse_memory::AtomicWidth::{Bits32, Bits64};
    let at = pointer.check(1, size_of::<T>())?;
    let width = if size_of::<T>() == 4 { Bits32 } else { Bits64 };
    if let Some(before) = try_locally(pointer.segment, WordAccess::Atomic(at, width, update))? {
        return Ok(notify.done(typed(before)));
    }
    let (output, signal) = notify.arm();
    let then = Box::new(move |before| signal(typed(before)));
    RemoteAccesses::with(|it| it.update(pointer.offset(), width, update, then));
    Ok(output)
}
