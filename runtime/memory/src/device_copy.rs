//! Copies to, from and within a device. A queued copy's memory stays allocated until the copy is done.

use std::ops::Range;
use std::ptr::NonNull;

use crate::device::{
    self, CopyEnd, CopyNumber, Device, PinnedReuse, Queue, QueueEvent, QueueExt, Result,
};
use crate::element::ElementType;
use crate::handles::{Sink, Source};
use crate::storage::Storage;

/// A fill repeats its element to about this many bytes on the host, and doubles those on the device.
const SEED: usize = 64 << 10;

impl Storage {
    fn home_queue(&self) -> &Queue {
        self.location.home_queue().expect("it is on a device")
    }

    /// Copies from a storage on the host or on a device, and blocks until that is done.
    ///
    /// # Safety
    ///
    /// No other thread may write those bytes.
    pub(crate) unsafe fn read(&self, at: usize, into: &mut [u8]) -> Result<()> {
        let (bytes, into) = (into.len(), NonNull::from(into).cast());
        self.check_bounds(&(at..at + bytes));
        // SAFETY: both ends are in bounds and stay borrowed, and the caller keeps writers off the first.
        unsafe {
            match self.copy_end(at) {
                CopyEnd::Host(from) => from.copy_to_nonoverlapping(into, bytes),
                from => _ = device::copy(self.home_queue(), [from, CopyEnd::Host(into)], bytes)?,
            }
        }
        self.location.home_queue().map_or(Ok(()), Queue::synchronize)
    }

    /// Copies the beginning of the storage, and leaves out the ranges in `lent`.
    ///
    /// # Safety
    ///
    /// No other thread may write the bytes outside those ranges, which must not overlap each other.
    pub(crate) unsafe fn read_around(
        &self,
        mut lent: Vec<Range<usize>>,
        into: &mut [u8],
    ) -> Result<()> {
        lent.retain(|range| !range.is_empty());
        lent.sort_unstable_by_key(|range| range.start);
        lent.push(into.len()..into.len());
        lent.into_iter()
            .try_fold(0, |start, skipped| {
                // SAFETY: these bytes lie between two lent ranges, so the caller keeps writers off them.
                unsafe { self.read(start, &mut into[start..skipped.start]) }.map(|()| skipped.end)
            })
            .map(drop)
    }

    /// Copies to a device's storage, and blocks until that is done.
    ///
    /// # Safety
    ///
    /// Nothing else on the host may use those bytes.
    pub(crate) unsafe fn write(&self, at: usize, from: &[u8]) -> Result<()> {
        self.check_bounds(&(at..at + from.len()));
        let ends = [CopyEnd::Host(NonNull::from(from).cast()), self.copy_end(at)];
        // SAFETY: both ends are in bounds and stay borrowed, and the caller keeps others off the second.
        unsafe { device::copy(self.home_queue(), ends, from.len()) }?;
        self.home_queue().synchronize()
    }

    /// Sets each element of a device's storage to `element`, for the later work of its queue.
    ///
    /// # Safety
    ///
    /// Nothing else on the host may use it.
    pub(crate) unsafe fn repeat(&self, element: &[u8]) -> Result<()> {
        let seed = element.repeat(self.bytes.min(SEED).div_ceil(element.len()));
        // SAFETY: the caller keeps the host's other users off the whole storage.
        unsafe { self.write(0, &seed) }?;
        let mut done = seed.len();
        while done < self.bytes {
            let more = done.min(self.bytes - done);
            // SAFETY: both ends are in bounds and apart, and an allocation outlives its queue's work.
            unsafe {
                device::copy(self.home_queue(), [0, done].map(|at| self.copy_end(at)), more)
            }?;
            done += more;
        }
        Ok(())
    }

    /// Queues a copy. The caller has made `queue` wait for the storages' home queues.
    ///
    /// # Safety
    ///
    /// The two ranges must be apart, and both storages must stay until the copy is done. Until then
    /// the host may write neither range, and may not read the second.
    pub(crate) unsafe fn copy_on(
        queue: &Queue,
        (from, start): (&Self, usize),
        (to, at): (&Self, usize),
        bytes: usize,
    ) -> Result<CopyNumber> {
        from.check_bounds(&(start..start + bytes));
        to.check_bounds(&(at..at + bytes));
        let homes = [from.location.home_queue(), to.location.home_queue()];
        assert!(homes.iter().any(Option::is_some));
        assert!(homes.into_iter().flatten().all(|home| home.device() == queue.device()));
        // SAFETY: the bounds and devices are checked, and the caller keeps and guards both ranges.
        unsafe { device::copy(queue, [from.copy_end(start), to.copy_end(at)], bytes) }
    }
}

impl Sink {
    /// A sink of pinned memory from a device's pool, with any contents.
    pub fn pinned(device: &Device, bytes: usize) -> Result<Self> {
        Storage::pinned(device, ElementType::of::<u8>(), bytes, PinnedReuse::Pooled).map(Self::new)
    }
}

/// A queued copy that owns both its ends. Dropping it waits for it.
pub struct DeviceCopy {
    done: QueueEvent,
    ends: Option<(Source, Sink)>,
}

impl DeviceCopy {
    /// Queues a copy of all of `source`, whose length becomes the sink's. At least one of them is on a
    /// device, and the other is on the same device or on the host.
    pub fn start(source: Source, mut sink: Sink) -> Result<Self> {
        sink.set_byte_len(source.byte_len());
        let queue = sink.home_queue().or(source.home_queue()).expect("one is on a device");
        source.home_queue().map_or(Ok(()), |home| queue.wait_for_queue(home))?;
        let (from, to) = ((&*source.storage, 0), (&*sink.0.storage, 0));
        // SAFETY: a sink shares its memory with no source, and both are held until the copy is done.
        unsafe { Storage::copy_on(queue, from, to, source.byte_len()) }?;
        let done = queue.record_event().inspect_err(|_| _ = queue.synchronize())?;
        Ok(Self { done, ends: Some((source, sink)) })
    }

    /// The event that completes with the copy.
    pub fn event(&self) -> QueueEvent {
        self.done.clone()
    }

    /// Blocks until the copy is done, drops the source and returns the sink.
    pub fn finish(mut self) -> Result<Sink> {
        let (outcome, ends) = (self.done.wait(), self.ends.take());
        outcome.map(|()| ends.expect("taken only here").1)
    }
}

impl Drop for DeviceCopy {
    fn drop(&mut self) {
        if self.ends.is_some() {
            _ = self.done.wait();
        }
    }
}
