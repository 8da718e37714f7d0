//! Puts and gets.

use std::slice;

use charmeuse_memory::{
    Buffer, BufferExt, Plain, SendBuffer, SendBufferExt, Sink, Source, WordAccess,
};

use super::key_cache::SegmentOffset;
use super::remote::RemoteAccesses;
use super::table::try_locally;
use super::{GlobalPtr, PutCompletion};
use crate::message::BYTES;
use crate::scheduler::PeLocal;
use crate::services::completion::{Notify, SourceWatches};
use crate::services::error::TransferError;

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
    if write(values, to)? {
        return Ok(completion.done(()));
    }
    let copy = Source::copy_of(BYTES, bytemuck::cast_slice(values));
    Ok(put_remote(to.offset(), copy, drop, completion))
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
        Ok(true) => Ok(completion.done(source)),
        Ok(false) => {
            Ok(put_remote(to.offset(), source.into_source(), SendBuffer::from_source, completion))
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
    if read(from, slice::from_mut(&mut value))? {
        return Ok(notify.done(value));
    }
    let unpack = |sink: Sink| bytemuck::pod_read_unaligned(sink.bytes());
    Ok(get_remote(from.offset(), Sink::scratch(BYTES, size_of::<T>()), unpack, notify))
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
        Ok(true) => Ok(notify.done(buffer)),
        Ok(false) => Ok(get_remote(from.offset(), buffer.into_sink(), Buffer::from_sink, notify)),
        Err(error) => Err(error.with(buffer)),
    }
}

/// Writes at once if the segment is mapped here, and tells whether it has.
#[inline(always)]
#[track_caller]
fn write<T: Plain>(values: &[T], to: GlobalPtr<T>) -> Result<bool, TransferError> {
    let at = to.check(values.len(), align_of::<T>())?;
    Ok(try_locally(to.segment, WordAccess::Write(at, bytemuck::cast_slice(values)))?.is_some())
}

/// Reads at once if the segment is mapped here, and tells whether it has.
#[inline(always)]
#[track_caller]
fn read<T: Plain>(from: GlobalPtr<T>, values: &mut [T]) -> Result<bool, TransferError> {
    let at = from.check(values.len(), align_of::<T>())?;
    Ok(try_locally(from.segment, WordAccess::Read(at, bytemuck::cast_slice_mut(values)))?.is_some())
}

#[inline(never)]
fn put_remote<B: 'static, C: PutCompletion<B>>(
    target: SegmentOffset,
    mut source: Source,
    typed: fn(Source) -> B,
    completion: C,
) -> C::Output {
    let (output, on_source, on_operation) = completion.arm();
    if let Some(signal) = on_source {
        source = SourceWatches::with(|it| it.watch(source, move |source| signal(typed(source))));
    }
    RemoteAccesses::with(|accesses| accesses.put(target, source, Box::new(on_operation)));
    output
}

#[inline(never)]
fn get_remote<T: 'static, N: Notify<T>>(
    target: SegmentOffset,
    sink: Sink,
    typed: fn(Sink) -> T,
    notify: N,
) -> N::Output {
    let (output, signal) = notify.arm();
    let then = Box::new(move |sink| signal(typed(sink)));
    RemoteAccesses::with(|accesses| accesses.get(target, sink, then));
    output
}
