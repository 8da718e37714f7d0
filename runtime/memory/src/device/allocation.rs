//! Memory on a device, which counts against the device's limit, and the commands that name it.

use std::ops::Range;
use std::ptr::{self, NonNull};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::driver::{BackendError, CopyAddress, NativeMemory, RawMemory};
use super::error::Result;
use super::queue::{CopyNumber, Queue, QueueExt};
use super::queue_uses::{QueueUses, Use};
use super::sub_buffer::SubBuffer;

/// Memory with any contents on the device of its *home* queue. The program's kernels on it run on that
/// queue, so whatever else touches the memory first waits for that queue's work.
pub(crate) struct DeviceAllocation {
    home: Queue,
    raw: RawMemory,
    bytes: usize,
    /// Only on a back end that needs [sub-buffers](SubBuffer). A copy holds the lock until it is queued.
    uses: Option<Mutex<QueueUses>>,
}

impl DeviceAllocation {
    pub(crate) fn new(home: &Queue, bytes: usize) -> Result<Self> {
        let device = home.device();
        device.charge(bytes)?;
        let raw = device.driver().allocate(bytes.max(1)).map_err(|error| {
            device.refund(bytes);
            match error {
                BackendError::OutOfMemory => device.out_of_memory(bytes),
                error => device.failed("allocate", error),
            }
        })?;
        let uses = device.driver().sub_buffers().map(|_| Mutex::default());
        Ok(Self { home: home.clone(), raw, bytes, uses })
    }

    #[inline]
    pub(crate) fn home_queue(&self) -> &Queue {
        &self.home
    }

    /// The address, or for OpenCL just the handle. Only the host device's memory can be read there.
    pub(crate) fn address(&self) -> NonNull<u8> {
        NonNull::new(self.raw.0.cast()).unwrap_or(NonNull::dangling())
    }

    /// The sub-buffer through which `queue` uses these bytes, or `None` if it uses the allocation itself.
    pub(crate) fn sub_buffer(
        &self,
        queue: &Queue,
        bytes: Range<usize>,
        element_size: usize,
    ) -> Result<Option<SubBuffer>> {
        assert!(bytes.end <= self.bytes);
        if *queue == self.home || bytes.is_empty() || bytes.len() == self.bytes {
            return Ok(None);
        }
        // SAFETY: `self` keeps the allocation alive, and the bytes were just checked.
        unsafe { SubBuffer::around(self.home.device(), self.raw, bytes, element_size) }
    }

    /// The handle and the bytes of a sub-buffer of this allocation, or else of the allocation itself.
    fn object(&self, through: Option<&SubBuffer>) -> (RawMemory, Range<usize>) {
        through.map_or((self.raw, 0..self.bytes), |it| (it.raw, it.bytes.clone()))
    }

    /// Orders a kernel that is about to be launched on `queue`, with the elements of `size` bytes that are in
    /// `bytes`. Returns the driver's name for the first. `through` is their [`sub_buffer`](Self::sub_buffer).
    pub(crate) fn for_kernel(
        &self,
        queue: &Queue,
        through: Option<&SubBuffer>,
        (bytes, size): (Range<usize>, usize),
        writes: bool,
    ) -> NativeMemory {
        let (raw, object) = self.object(through);
        let index = (bytes.start - object.start) / size;
        if let Some(uses) = self.uses.as_ref().filter(|_| !bytes.is_empty()) {
            uses.lock().begin(&self.home, &Use { queue, object, writes });
        }
        self.home.device().driver().native_memory(raw, index, size)
    }

    /// Has the home queue wait for the work so far of another, which then holds up no further use.
    #[cfg(feature = "fields")]
    pub(crate) fn wait_for_queue(&self, queue: &Queue) -> Result<()> {
        let mut uses = self.uses.as_ref().map(Mutex::lock);
        self.home.wait_for_queue(queue)?;
        uses.iter_mut().for_each(|uses| uses.forget(queue));
        Ok(())
    }
}

impl Drop for DeviceAllocation {
    fn drop(&mut self) {
        // A failure stays with the queue, for its next user to see.
        _ = self.home.synchronize();
        let device = self.home.device();
        // SAFETY: the home queue has finished, and a copy on any other queue would still hold `self`.
        unsafe { device.driver().free(self.raw, self.bytes.max(1)) };
        device.refund(self.bytes);
    }
}

/// One end of a copy.
#[derive(Clone, Copy)]
pub(crate) enum CopyEnd<'a> {
    Host(NonNull<u8>),
    /// An allocation, and an offset into it in bytes.
    Device(&'a DeviceAllocation, usize),
}

/// Queues a copy from the first end to the second, after the uses on other queues that the back end cannot run
/// beside it. After an error, it has not been queued.
///
/// # Safety
///
/// One end at least must be on the queue's device, and neither on another. Both must be in
/// bounds and apart, and stay allocated until the copy is done. Until then the host may write
/// neither, and may not read the second.
pub(crate) unsafe fn copy(
    queue: &Queue,
    ends: [CopyEnd<'_>; 2],
    bytes: usize,
) -> Result<CopyNumber> {
    let records = ends.map(|end| match end {
        CopyEnd::Device(allocation, _) if bytes > 0 => allocation.uses.as_ref(),
        _ => None,
    });
    // The locks are taken by address, since two threads may copy between the same allocations in both directions.
    let mut in_order = SmallVec::<[_; 2]>::from_iter(records.into_iter().flatten());
    in_order.sort_unstable_by_key(|&record| ptr::from_ref(record));
    in_order.dedup_by_key(|record| ptr::from_ref(*record));
    let mut locked = SmallVec::<[_; 2]>::from_iter(in_order.iter().map(|record| record.lock()));

    let mut prepare = |side: usize| match ends[side] {
        CopyEnd::Host(start) => Result::Ok((CopyAddress::Host(start), None)),
        CopyEnd::Device(allocation, at) => {
            let sub_buffer = allocation.sub_buffer(queue, at..at + bytes, 1)?;
            let (raw, object) = allocation.object(sub_buffer.as_ref());
            let address = CopyAddress::Device(raw, at - object.start);
            if let Some(record) = records[side] {
                let place = in_order.iter().position(|&it| ptr::eq(it, record));
                let new = Use { queue, object, writes: side == 1 };
                locked[place.expect("it is locked above")].begin(&allocation.home, &new);
            }
            Ok((address, sub_buffer))
        }
    };
    let [(from, _sub_buffer), (to, _other_sub_buffer)] = [prepare(0)?, prepare(1)?];
    // SAFETY: the addresses name the same bytes as the ends, for which the caller vouches.
    let number = unsafe { queue.copy([from, to], bytes) }?;
    locked.iter_mut().for_each(|uses| uses.mark_end(queue));
    Ok(number)
}
