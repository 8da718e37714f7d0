//! A device's in-order queue of work, and the events that tell how far it has got.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

use super::driver::*;
use super::error::Result;
use super::handle::Device;

/// A CUDA stream or an OpenCL command queue. Its copies and kernels run in order, and beside those
/// of other queues. Clones share it.
///
/// Each field and device buffer is made from a queue, its *home*. Launch its kernels there, and all
/// that the field or the runtime does with it afterwards waits for them.
///
/// ```
/// # use charmeuse_memory::device::{Backend, Device};
/// let queue = Device::open(Backend::Host, 0)?.new_queue()?;
/// let mut cells = queue.zeroed::<u32>(3)?;
///
/// let mut view = cells.as_device_mut().unwrap();
/// assert_eq!(view.queue(), &queue);
/// // A kernel of the host back end is a loop over a slice.
/// view.as_mut_slice().unwrap().fill(7);
///
/// queue.finish()?;
/// assert_eq!(cells.download()?, [7, 7, 7]);
/// # Ok::<(), charmeuse_memory::device::DeviceError>(())
/// ```
#[derive(Clone)]
#[doc(alias = "stream", alias = "cudaStream_t")]
pub struct Queue(Arc<QueueInner>);

/// What the clones of a [`Queue`] share.
struct QueueInner {
    device: Device,
    raw: RawQueue,
    /// How many copies have been queued, and how many of them the program has waited for. It is the
    /// waiting that ends a copy, and not the device, so that no outcome depends on speed.
    queued: AtomicU64,
    awaited: AtomicU64,
}

/// A copy's position among those of its queue, from 1.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct CopyNumber(u64);

impl Device {
    /// A new queue.
    ///
    /// # Errors
    ///
    /// If the driver fails.
    pub fn new_queue(&self) -> Result<Queue> {
        let raw = self.driver().new_queue().map_err(|error| self.failed("make a queue", error))?;
        let (queued, awaited) = Default::default();
        Ok(Queue(Arc::new(QueueInner { device: self.clone(), raw, queued, awaited })))
    }
}

impl Queue {
    /// The device that runs the queue's commands.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The driver's handles. With CUDA, this also makes the context current on the calling thread.
    pub fn native(&self) -> NativeQueue {
        self.device().driver().native_queue(self.0.raw)
    }

    /// Blocks until all that has been queued is done. [`when_done`](Self::when_done) does not block.
    ///
    /// # Errors
    ///
    /// If any of that has failed.
    #[doc(alias = "WAIT_FOR_ASYNC_QUEUE", alias = "cudaStreamSynchronize")]
    pub fn finish(&self) -> Result<()> {
        let (last, outcome) = (self.last(), self.synchronize());
        self.0.awaited.fetch_max(last.0, Release);
        outcome
    }

    /// Hands over the `cl_event` of a kernel that the program has just launched on this OpenCL queue.
    /// If the kernel fails, so does every later wait, copy or transfer that involves the queue.
    ///
    /// The runtime notices by itself a kernel that fails while it is being waited for. But OpenCL allows
    /// a driver to record an earlier failure only in the kernel's own event. The other back ends need no
    /// event, and this call does nothing there.
    ///
    /// # Errors
    ///
    /// If the driver fails.
    ///
    /// # Safety
    ///
    /// `event` must be a live event of this queue's context. The queue retains it, so the caller still
    /// releases its own reference.
    pub unsafe fn track(&self, event: *mut c_void) -> Result<()> {
        // SAFETY: `self` keeps the queue alive, and the caller the event.
        self.call("track a kernel", |driver| unsafe { driver.track(self.0.raw, RawEvent(event)) })
    }

    /// Completes when all that has been queued is done, and leaves the PE free meanwhile. `notify` is any
    /// `completion::Notify<()>`, and the result is its `Output`. Quiescence waits for the work, and if any
    /// of it fails, the job ends.
    ///
    /// # Panics
    ///
    /// If this is not a PE's thread.
    #[doc(alias = "hapiAddCallback")]
    #[track_caller]
    pub fn when_done<N, R>(&self, notify: N) -> <Self as QueueCompletion<R, N>>::Output
    where
        Self: QueueCompletion<R, N>,
    {
        self.notify_when_done(notify)
    }

    fn call<T>(
        &self,
        doing: &'static str,
        work: impl FnOnce(&dyn Driver) -> BackendResult<T>,
    ) -> Result<T> {
        work(self.device().driver()).map_err(|error| self.device().failed(doing, error))
    }

    /// Queues a copy from the first end to the second. After an error, it has not been queued.
    ///
    /// # Safety
    ///
    /// One end at least must be on this queue's device, and neither on another. Both must be in
    /// bounds and apart, and stay allocated until the copy is done. Until then the host may write
    /// neither, and may not read the second.
    pub(super) unsafe fn copy(&self, ends: [CopyAddress; 2], bytes: usize) -> Result<CopyNumber> {
        if bytes > 0 {
            // SAFETY: `self` keeps the queue alive, and this function's contract is that of `Driver::copy`.
            match unsafe { self.device().driver().copy(self.0.raw, ends, bytes) } {
                // OpenCL may allocate on first use.
                Err(BackendError::OutOfMemory) => return Err(self.device().out_of_memory(bytes)),
                queued => queued.map_err(|error| self.device().failed("copy", error))?,
            }
        }
        // The copy is numbered after it is queued, so that any wait which sees the number covers it.
        Ok(CopyNumber(self.0.queued.fetch_add(1, AcqRel) + 1))
    }

    /// Has later work here wait for an event of the same device.
    pub(super) fn wait_for_event(&self, event: &QueueEvent) -> Result<()> {
        assert_eq!(self.device(), event.queue().device());
        // SAFETY: the queue and the event are alive, and their devices were just compared.
        self.call("order two queues", |driver| unsafe { driver.follow(self.0.raw, event.0.raw) })
    }

    fn record(&self, timing: Timing) -> Result<QueueEvent> {
        let last = self.last();
        // SAFETY: `self` keeps the driver's queue alive.
        let raw =
            self.call("record an event", |driver| unsafe { driver.record(self.0.raw, timing) })?;
        Ok(QueueEvent(Arc::new(EventInner { queue: self.clone(), raw, timing, last })))
    }

    fn last(&self) -> CopyNumber {
        CopyNumber(self.0.queued.load(Acquire))
    }
}

/// Says that [`Queue::when_done`] takes `N`, which is so for each `completion::Notify<()>`.
///
/// `R` is a type of the crate `charmeuse`, which lets that crate implement the trait. It is inferred.
pub trait QueueCompletion<R, N> {
    /// What [`Queue::when_done`] returns.
    type Output;

    #[doc(hidden)]
    #[track_caller]
    fn notify_when_done(&self, notify: N) -> Self::Output;
}

/// The runtime's operations on a [`Queue`]. Programs cannot name this trait.
#[doc(hidden)]
pub trait QueueExt {
    /// Blocks as [`Queue::finish`] does, but the copies do not count as awaited by the program.
    fn synchronize(&self) -> Result<()>;
    /// Whether the program has waited for the copy. If so, the copy is done.
    fn has_awaited(&self, copy: CopyNumber) -> bool;
    /// Records an event that completes with the work queued so far.
    fn record_event(&self) -> Result<QueueEvent>;
    /// As [`record_event`](Self::record_event), for an event that [`QueueEvent::since`] can time.
    fn record_timed_event(&self) -> Result<QueueEvent>;
    /// Has later work here wait for the work so far on `other`, a queue of the same device.
    fn wait_for_queue(&self, other: &Self) -> Result<()>;
}

impl QueueExt for Queue {
    fn synchronize(&self) -> Result<()> {
        // SAFETY: `self` keeps the driver's queue alive.
        self.call("finish a queue's work", |driver| unsafe { driver.finish(self.0.raw) })
    }

    fn has_awaited(&self, copy: CopyNumber) -> bool {
        CopyNumber(self.0.awaited.load(Acquire)) >= copy
    }

    fn record_event(&self) -> Result<QueueEvent> {
        self.record(Timing::Untimed)
    }

    fn record_timed_event(&self) -> Result<QueueEvent> {
        self.record(Timing::Timed)
    }

    fn wait_for_queue(&self, other: &Self) -> Result<()> {
        if self == other { Ok(()) } else { self.wait_for_event(&other.record_event()?) }
    }
}

impl Drop for QueueInner {
    fn drop(&mut self) {
        // SAFETY: the last clone of the queue is going, and nothing else has its handle.
        unsafe {
            _ = self.device.driver().finish(self.raw);
            self.device.driver().drop_queue(self.raw);
        }
    }
}

/// Whether one is a clone of the other.
impl PartialEq for Queue {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Queue {}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Queue({})", self.device())
    }
}

/// An event that completes when the work queued before it is done. Clones share it.
#[derive(Clone)]
pub struct QueueEvent(Arc<EventInner>);

/// What the clones of a [`QueueEvent`] share.
struct EventInner {
    queue: Queue,
    raw: RawEvent,
    timing: Timing,
    /// The last copy that was queued before the event.
    last: CopyNumber,
}

impl QueueEvent {
    /// The queue that it was recorded on.
    pub fn queue(&self) -> &Queue {
        &self.0.queue
    }

    /// Polls it, and fails if the work before it has failed.
    pub fn is_complete(&self) -> Result<bool> {
        // SAFETY: `self` keeps alive both the event and the queue that it was recorded on.
        self.queue().call("do a queue's work", |driver| unsafe {
            driver.has_happened(self.queue().0.raw, self.0.raw)
        })
    }

    /// Blocks until it is complete, or the work before it has failed.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: `self` keeps alive both the event and the queue that it was recorded on.
        self.queue().call("do a queue's work", |driver| unsafe {
            driver.wait(self.queue().0.raw, self.0.raw)
        })
    }

    /// Blocks as [`wait`](Self::wait) does, and counts the copies before it as awaited by the program.
    pub fn finish(&self) -> Result<()> {
        let outcome = self.wait();
        self.queue().0.awaited.fetch_max(self.0.last.0, Release);
        outcome
    }

    /// The device's time since an earlier event of the same queue. Both must be timed, and complete.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        assert_eq!(self.queue(), earlier.queue());
        assert!([self, earlier].iter().all(|event| event.0.timing == Timing::Timed));
        // SAFETY: both events are alive, and were just seen to be timed and of one queue.
        let between = |driver: &dyn Driver| unsafe { driver.between(earlier.0.raw, self.0.raw) };
        self.queue().call("time a copy", between)
    }
}

impl Drop for EventInner {
    fn drop(&mut self) {
        // SAFETY: the last clone of the event is going, and it still holds its device.
        unsafe { self.queue.device().driver().drop_event(self.raw) }
    }
}
