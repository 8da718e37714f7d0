//! [`Queue`]: work for a device, in order, and marks that tell how far it has got.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

use super::driver::{Driver, Fault, Outcome, RawEvent, RawQueue};
use super::{CopyAddress, Device, NativeQueue, Result};

/// A CUDA stream or an OpenCL command queue. Its copies and kernels run in order, and beside those
/// of other queues. Clones share it.
///
/// Each field and device buffer is made from a queue, its *home*. Launch its kernels there, and all
/// that the field or the runtime does with it afterwards waits for them.
#[derive(Clone)]
#[doc(alias = "stream", alias = "cudaStream_t")]
pub struct Queue(Arc<Shared>);

struct Shared {
    device: Device,
    raw: RawQueue,
    /// How many copies have been queued, and how many of them the program has waited for. It is the
    /// waiting that ends a copy, and not the device, so that no outcome depends on speed.
    queued: AtomicU64,
    awaited: AtomicU64,
}

/// A copy's number on its queue.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct CopyNumber(u64);

impl Device {
    /// A new queue.
    ///
    /// # Errors
    ///
    /// If the driver fails.
    pub fn new_queue(&self) -> Result<Queue> {
        let raw = self.driver().new_queue().map_err(|fault| self.failed("make a queue", fault))?;
        let (queued, awaited) = Default::default();
        Ok(Queue(Arc::new(Shared { device: self.clone(), raw, queued, awaited })))
    }
}

impl Queue {
    /// Its device.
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
        // SAFETY: the queue is alive, and the event is the caller's promise.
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
        work: impl FnOnce(&dyn Driver) -> Outcome<T>,
    ) -> Result<T> {
        work(self.device().driver()).map_err(|fault| self.device().failed(doing, fault))
    }

    /// Queues a copy. After an error, it has not been queued.
    ///
    /// # Safety
    ///
    /// One end at least must be on this queue's device, and neither on another. Both must be in
    /// bounds and apart, and stay allocated until the copy is done. Until then the host may write
    /// neither, and may not read `to`.
    pub(crate) unsafe fn copy(
        &self,
        from: CopyAddress,
        to: CopyAddress,
        bytes: usize,
    ) -> Result<CopyNumber> {
        if bytes > 0 {
            // SAFETY: the caller's promise.
            match unsafe { self.device().driver().copy(self.0.raw, from, to, bytes) } {
                // OpenCL may allocate on first use.
                Err(Fault::OutOfMemory) => return Err(self.device().out_of_memory(bytes)),
                queued => queued.map_err(|fault| self.device().failed("copy", fault))?,
            }
        }
        // Numbered afterwards, so a wait that begins once it has a number covers it.
        Ok(CopyNumber(self.0.queued.fetch_add(1, AcqRel) + 1))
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
        let last = self.last();
        // SAFETY: the queue is alive.
        let raw = self.call("record an event", |driver| unsafe { driver.record(self.0.raw) })?;
        Ok(QueueEvent(Arc::new(Event { queue: self.clone(), raw, last })))
    }

    fn wait_for_queue(&self, other: &Self) -> Result<()> {
        assert_eq!(self.device(), other.device());
        if self == other {
            return Ok(());
        }
        let mark = other.record_event()?;
        // SAFETY: both are alive, and this device's.
        self.call("order two queues", |driver| unsafe { driver.follow(self.0.raw, mark.0.raw) })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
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

/// A point in a queue's work.
#[derive(Clone)]
pub struct QueueEvent(Arc<Event>);

struct Event {
    queue: Queue,
    raw: RawEvent,
    /// The last copy before it.
    last: CopyNumber,
}

impl QueueEvent {
    pub fn queue(&self) -> &Queue {
        &self.0.queue
    }

    pub fn is_complete(&self) -> Result<bool> {
        // SAFETY: the mark keeps alive both its event and the queue that the event is of.
        self.queue().call("do a queue's work", |driver| unsafe {
            driver.has_happened(self.queue().0.raw, self.0.raw)
        })
    }

    /// Blocks until it is reached, or the work before it has failed.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the mark keeps alive both its event and the queue that the event is of.
        self.queue().call("do a queue's work", |driver| unsafe {
            driver.wait(self.queue().0.raw, self.0.raw)
        })
    }

    /// The same, and then the copies before it count as awaited.
    pub fn finish(&self) -> Result<()> {
        let outcome = self.wait();
        self.queue().0.awaited.fetch_max(self.0.last.0, Release);
        outcome
    }

    /// The device's time since an earlier mark of the same queue. Both must have been reached.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        assert_eq!(self.queue(), earlier.queue());
        // SAFETY: both are alive, and this device's.
        let between = |driver: &dyn Driver| unsafe { driver.between(earlier.0.raw, self.0.raw) };
        self.queue().call("time a copy", between)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        unsafe { self.queue.device().driver().drop_event(self.raw) }
    }
}
