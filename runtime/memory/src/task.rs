//! [`Task`]: a closure that needs no allocation if it is small.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::pooled::PooledBox;

/// The space for a closure's captures. With the vtable and a ring's stamp it fills two cache lines.
/// The `smallbox` crate cannot call a `FnOnce`, nor move just the part that is in use.
type Captures = MaybeUninit<[u64; 14]>;
/// The bytes of a task that share a cache line with a ring's stamp.
const SHORT: usize = 56;

/// A sendable `FnOnce()`: what a message is within a process. It is `Sync` too, as a shared
/// reference gives no access to the closure.
#[repr(C)]
pub struct Task {
    vtable: &'static Vtable,
    captures: Captures,
}

impl std::fmt::Debug for Task {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}

/// What a task knows of its closure's type.
struct Vtable {
    finish: unsafe fn(*mut Captures, TaskAction),
    /// Whether only the first [`SHORT`] bytes of the task matter.
    short: bool,
}

/// What to do with a closure that has been moved out of its task.
enum TaskAction {
    Run,
    Drop,
}

impl Task {
    /// Wraps `work`, in place if it captures at most 112 bytes, and otherwise in a small block.
    #[inline]
    pub fn new<F: FnOnce() + Send + 'static>(work: F) -> Self {
        if const { fits::<F>() } {
            Self::inline(work)
        } else {
            let boxed = PooledBox::new(work);
            Self::inline(move || boxed.into_inner()())
        }
    }

    #[inline]
    fn inline<F: FnOnce() + Send + 'static>(work: F) -> Self {
        assert!(const { fits::<F>() });
        let mut captures = Captures::uninit();
        // SAFETY: `F` fits, in size and alignment.
        unsafe { captures.as_mut_ptr().cast::<F>().write(work) };
        let vtable =
            &const { Vtable { finish: finish::<F>, short: size_of::<(&Vtable, F)>() <= SHORT } };
        Self { vtable, captures }
    }

    /// # Safety
    ///
    /// `from` must be a task, and `to` separate space for one.
    #[inline]
    unsafe fn copy(from: *const Self, to: *mut Self) {
        let (source, target) = (from.cast::<u8>(), to.cast::<u8>());
        // SAFETY: the caller vouches for both pointers, and the two parts make up one task.
        unsafe {
            if !(*from).vtable.short {
                target
                    .add(SHORT)
                    .copy_from_nonoverlapping(source.add(SHORT), size_of::<Self>() - SHORT);
            }
            target.copy_from_nonoverlapping(source, SHORT);
        }
    }

    /// Calls the closure.
    #[inline]
    pub fn run(self) {
        // SAFETY: `ManuallyDrop` keeps anything else from running or dropping the closure.
        unsafe { run_in_place(&mut *ManuallyDrop::new(self)) }
    }
}

/// Moves a task into a slot. A short task leaves the slot's second cache line alone.
///
/// # Safety
///
/// `to` must be aligned and writable. A task that is already there is not dropped.
#[inline]
pub unsafe fn write_task(task: Task, to: *mut Task) {
    // SAFETY: the caller vouches for `to`, and the original is forgotten.
    unsafe { Task::copy(&*ManuallyDrop::new(task), to) }
}

/// Moves a task out of the slot that [`write_task`] has put it in.
///
/// # Safety
///
/// `from` must hold a task, which nothing may use again.
#[inline]
pub unsafe fn read_task(from: *const Task) -> Task {
    let mut task = MaybeUninit::uninit();
    // SAFETY: the caller vouches for `from`. `copy` leaves out only space that may be uninitialised.
    unsafe {
        Task::copy(from, task.as_mut_ptr());
        task.assume_init()
    }
}

/// Runs a task where it lies.
///
/// # Safety
///
/// The slot must hold a task that nothing else will run or drop.
#[inline(always)]
pub(crate) unsafe fn run_in_place(slot: *mut Task) {
    // SAFETY: `finish` moves the closure out before it calls it, so the slot may be used meanwhile.
    unsafe { ((*slot).vtable.finish)(&raw mut (*slot).captures, TaskAction::Run) }
}

impl Drop for Task {
    fn drop(&mut self) {
        // SAFETY: `finish` was made for these captures, and `run` has not called it.
        let mut finish = || unsafe { (self.vtable.finish)(&mut self.captures, TaskAction::Drop) };
        // Whole queues of tasks are dropped at once, and a second panic while one unwinds would abort.
        if std::thread::panicking() { _ = catch_unwind(AssertUnwindSafe(finish)) } else { finish() }
    }
}

const fn fits<F>() -> bool {
    size_of::<F>() <= size_of::<Captures>() && align_of::<F>() <= align_of::<Captures>()
}

/// # Safety
///
/// `captures` must hold an `F`, which this moves out before it runs or drops it.
unsafe fn finish<F: FnOnce()>(captures: *mut Captures, action: TaskAction) {
    // SAFETY: the caller guarantees that an `F` is there, and that nothing uses it again.
    let work = unsafe { captures.cast::<F>().read() };
    if let TaskAction::Run = action {
        work();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Runs one task and drops another, each of which captures `value`.
    fn round_trip<T: Copy + PartialEq + std::fmt::Debug + Send + 'static>(value: T) {
        let (sender, received) = mpsc::channel();
        let task = |sender: mpsc::Sender<T>| Task::new(move || sender.send(value).unwrap());
        drop(task(sender.clone()));
        let mut slot = MaybeUninit::zeroed();
        // SAFETY: the slot is written and then read, once each.
        let moved = unsafe {
            write_task(task(sender), slot.as_mut_ptr());
            read_task(slot.as_ptr())
        };
        moved.run();
        assert_eq!(received.try_recv(), Ok(value));
        assert_eq!(received.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }

    #[test]
    fn a_queue_of_panicking_captures_panics_once() {
        struct Bomb;
        impl Drop for Bomb {
            fn drop(&mut self) {
                panic!("boom");
            }
        }
        let tasks = [Bomb, Bomb, Bomb].map(|bomb| Task::new(move || drop(bomb)));
        assert!(catch_unwind(AssertUnwindSafe(|| drop(tasks))).is_err());
    }

    #[test]
    fn captures_of_any_layout_run_or_drop_once() {
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[repr(align(32))]
        struct Aligned(u8);

        round_trip(());
        round_trip([7_u64; 4]);
        round_trip([7_u64; 5]);
        round_trip([7_u64; 12]);
        round_trip([7_u64; 13]);
        round_trip(Aligned(7));
        // A call moves its captures, so it cannot see where they lay.
        assert!(fits::<[u8; 32]>() && !fits::<Aligned>());
    }
}
