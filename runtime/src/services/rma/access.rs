//! Puts and gets.

use std::slice;

use charmeuse_memory::{
    Buffer, BufferExt, Plain, SendBuffer, SendBufferExt, Sink, Source, WordAccess,
};

use super::atlas::Name;
use super::reach::{Far, Outcome, locally};
use super::remote::{Accesses, Target};
use super::{GlobalPtr, PutCompletion};
use crate::scheduler::PeLocal;
use crate::services::completion::Notify;
use crate::services::error::TransferError;
use crate::services::freight::{BYTES, Watches};

/// Writes a value.
///
/// # Errors
///
/// If the pointer is out of bounds, misaligned or dangling. Nothing is then written or signalled.
///
/// # Panics
///
/// On a thread that is not a PE's.
#[inline(always)]
#[track_caller]
pub fn rput<T: Plain, C: PutCompletion<()>>(
    value: T,
    to: GlobalPtr<T>,
    completion: C,
) -> Result<C::Output, TransferError> {
    rput_slice(slice::from_ref(&value), to, completion)
}

/// Writes `values`, which are copied before this returns.
///
/// # Errors
///
/// As [`rput`].
#[inline(always)]
#[track_caller]
pub fn rput_slice<T: Plain, C: PutCompletion<()>>(
    values: &[T],
    to: GlobalPtr<T>,
    completion: C,
) -> Result<C::Output, TransferError> {
    Ok(match write(values, to)? {
        None => completion.done(()),
        Some(target) => {
            let copy = Source::copy_of(BYTES, bytemuck::cast_slice(values));
            put_far(target, copy, drop, completion)
        }
    })
}

/// Writes `source`, from which a network reads with no copy.
///
/// # Errors
///
/// As [`rput`].
#[inline]
#[track_caller]
pub fn rput_buffer<T: Plain, C: PutCompletion<SendBuffer<T>>>(
    source: impl Into<SendBuffer<T>>,
    to: GlobalPtr<T>,
    completion: C,
) -> Result<C::Output, TransferError<SendBuffer<T>>> {
    let source = source.into();
    match write(&source, to) {
        Ok(None) => Ok(completion.done(source)),
        Ok(Some(target)) => {
            Ok(put_far(target, source.into_source(), SendBuffer::from_source, completion))
        }
        Err(error) => Err(error.with(source)),
    }
}

/// Reads a value.
///
/// # Errors
///
/// As [`rput`].
#[inline(always)]
#[track_caller]
pub fn rget<T: Plain, N: Notify<T>>(
    from: GlobalPtr<T>,
    notify: N,
) -> Result<N::Output, TransferError> {
    let mut value = T::zeroed();
    Ok(match read(from, slice::from_mut(&mut value))? {
        None => notify.done(value),
        Some(target) => {
            let unpack = |sink: Sink| bytemuck::pod_read_unaligned(sink.bytes());
            get_far(target, Sink::scratch(BYTES, size_of::<T>()), unpack, notify)
        }
    })
}

/// Reads as many elements as `buffer` has in use, and gives it back on completion.
///
/// # Errors
///
/// As [`rput`].
#[inline]
#[track_caller]
#[doc(alias = "rget_slice")]
pub fn rget_buffer<T: Plain, N: Notify<Buffer<T>>>(
    from: GlobalPtr<T>,
    buffer: impl Into<Buffer<T>>,
    notify: N,
) -> Result<N::Output, TransferError<Buffer<T>>> {
    let mut buffer = buffer.into();
    match read(from, &mut buffer) {
        Ok(None) => Ok(notify.done(buffer)),
        Ok(Some(target)) => Ok(get_far(target, buffer.into_sink(), Buffer::from_sink, notify)),
        Err(error) => Err(error.with(buffer)),
    }
}

#[inline(always)]
fn unless_local(outcome: Outcome<u64>, segment: Name, at: usize) -> Option<(Target, Far)> {
    if let Outcome::Far(far) = outcome { Some((Target { segment, at }, far)) } else { None }
}

/// Writes now, or else returns where to.
#[inline(always)]
#[track_caller]
fn write<T: Plain>(values: &[T], to: GlobalPtr<T>) -> Result<Option<(Target, Far)>, TransferError> {
    let at = to.check(values.len(), align_of::<T>())?;
    let outcome = locally(to.segment, WordAccess::Write(at, bytemuck::cast_slice(values)))?;
    Ok(unless_local(outcome, to.segment, at))
}

#[inline(always)]
#[track_caller]
fn read<T: Plain>(
    from: GlobalPtr<T>,
    values: &mut [T],
) -> Result<Option<(Target, Far)>, TransferError> {
    let at = from.check(values.len(), align_of::<T>())?;
    let outcome = locally(from.segment, WordAccess::Read(at, bytemuck::cast_slice_mut(values)))?;
    Ok(unless_local(outcome, from.segment, at))
}

#[inline(never)]
fn put_far<B: 'static, C: PutCompletion<B>>(
    (target, far): (Target, Far),
    mut source: Source,
    typed: fn(Source) -> B,
    completion: C,
) -> C::Output {
    let (output, on_source, on_operation) = completion.arm();
    Accesses::with(|accesses| {
        if let Some(signal) = on_source {
            source = Watches::with(|it| it.watch(source, move |source| signal(typed(source))));
        }
        accesses.put(target, far, source, Box::new(on_operation));
    });
    output
}

#[inline(never)]
fn get_far<T: 'static, N: Notify<T>>(
    (target, far): (Target, Far),
    sink: Sink,
    typed: fn(Sink) -> T,
    notify: N,
) -> N::Output {
    let (output, signal) = notify.arm();
    let then = Box::new(move |sink| signal(typed(sink)));
    Accesses::with(|accesses| accesses.get(target, far, sink, then));
    output
}
