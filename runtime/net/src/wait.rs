//! Sleeping until a descriptor is readable, and descriptors for waking such a sleeper.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use smallvec::SmallVec;

use crate::endpoint::Activity;
use crate::error::{Error, Result};

/// A Linux `eventfd`, which is readable from when it is signalled until it is cleared.
pub struct EventFd(OwnedFd);

impl EventFd {
    /// Opens one that is not signalled.
    pub fn new() -> Result<Self> {
        let made = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        made.map(Self).map_err(|cause| Error::system("open an eventfd", cause))
    }

    /// Makes it readable.
    #[cold]
    pub fn signal(&self) {
        // This fails only if the counter is full, and then it is readable.
        _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    /// Makes it unreadable again.
    pub fn clear(&self) {
        // This fails only if it has not been signalled.
        _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A Linux `timerfd`, which is readable from when it expires until it is set again.
pub(crate) struct TimerFd(OwnedFd);

impl TimerFd {
    pub(crate) fn new() -> Result<Self> {
        let made = timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        );
        made.map(Self).map_err(|cause| Error::system("open a timer", cause))
    }

    /// Has it expire once after `delay`, or never if that is zero.
    pub(crate) fn set(&self, delay: Duration) -> Result<()> {
        let it_value =
            Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos().into() };
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        let set = timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once);
        set.map(drop).map_err(|cause| Error::system("set a timer", cause))
    }
}

impl AsFd for TimerFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// What a PE sleeps on when its network cannot signal: a timer, whose delay grows while nothing happens.
#[derive(Default)]
pub(crate) struct PollTimer {
    timer: Option<TimerFd>,
    is_set: bool,
    last_delay: Duration,
}

impl PollTimer {
    const SHORTEST: Duration = Duration::from_micros(50);
    const LONGEST: Duration = Duration::from_millis(1);

    /// Takes the outcome of a poll.
    #[inline]
    pub(crate) fn note(&mut self, activity: Activity) {
        if activity == Activity::Busy {
            self.last_delay = Duration::ZERO;
        }
        // An `epoll` may still watch the timer when the PE next sleeps on something else.
        if std::mem::take(&mut self.is_set) {
            _ = self.timer.as_ref().map(|timer| timer.set(Duration::ZERO));
        }
    }

    /// A descriptor that becomes readable when it is time for the next poll.
    pub(crate) fn arm(&mut self) -> Result<BorrowedFd<'_>> {
        self.last_delay = (2 * self.last_delay).clamp(Self::SHORTEST, Self::LONGEST);
        let timer = self.timer.take().map_or_else(TimerFd::new, Ok)?;
        timer.set(self.last_delay)?;
        self.is_set = true;
        Ok(TimerFd::as_fd(self.timer.insert(timer)))
    }
}

/// A reading of the kernel's coarse clock, which changes every few milliseconds and takes nanoseconds to read.
#[inline]
pub fn clock_tick() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live local. rustix's own way to this clock crashes under valgrind.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    (time.tv_sec as u64) << 30 | time.tv_nsec as u64
}

/// Waits, and returns the position of the first readable or closed descriptor, or `None` after the
/// time-out or a signal.
pub fn wait_for<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> Result<Option<usize>> {
    Ok(wait_for_all(descriptors, timeout)?.next())
}

/// As [`wait_for`], but returns the positions of all that are readable or closed by then.
pub(crate) fn wait_for_all<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> Result<impl Iterator<Item = usize>> {
    let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
    let mut polled: SmallVec<[_; 4]> = descriptors.into_iter().map(readable).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match poll(&mut polled, timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(polled
            .into_iter()
            .enumerate()
            .filter(|(_, fd)| !fd.revents().is_empty())
            .map(|it| it.0)),
        Err(cause) => Err(Error::system("wait for events", cause)),
    }
}
