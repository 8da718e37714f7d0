//! [`Task`]: a closure that needs no allocation if it is small.

use std::mem::{ManuallyDrop, MaybeUninit};

/// Room for captures. With the function pointer and a ring's stamp it fills one cache line; the
/// `smallbox` crate spends a word more, and cannot call a `FnOnce`.
type Room = MaybeUninit<[u64; 6]>;

/// A sendable `FnOnce()`: what a message is within a process.
pub(crate) struct Task {
    finish: unsafe fn(&mut Room, Fate),
    room: Room,
}

enum Fate {
    Run,
    Drop,
}

impl Task {
    #[inline]
    pub(crate) fn new<F: FnOnce() + Send + 'static>(work: F) -> Self {
        if fits::<F>() { Self::inline(work) } else { Self::inline(Box::new(work)) }
    }

    #[inline]
    fn inline<F: FnOnce() + Send + 'static>(work: F) -> Self {
        assert!(fits::<F>());
        let mut room = Room::uninit();
        // SAFETY: `F` fits, in size and alignment.
        unsafe { room.as_mut_ptr().cast::<F>().write(work) };
        Self { finish: finish::<F>, room }
    }

    #[inline]
    pub(crate) fn run(self) {
        let this = &mut *ManuallyDrop::new(self);
        // SAFETY: `finish` was made for this room, and `drop` will not call it again.
        unsafe { (this.finish)(&mut this.room, Fate::Run) }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        // SAFETY: `finish` was made for this room, and `run` has not called it.
        unsafe { (self.finish)(&mut self.room, Fate::Drop) }
    }
}

const fn fits<F>() -> bool {
    size_of::<F>() <= size_of::<Room>() && align_of::<F>() <= align_of::<Room>()
}

/// # Safety
///
/// `room` must hold an `F`, which this moves out.
unsafe fn finish<F: FnOnce()>(room: &mut Room, fate: Fate) {
    // SAFETY: the caller's promise.
    let work = unsafe { room.as_ptr().cast::<F>().read() };
    if let Fate::Run = fate {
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
        task(sender).run();
        assert_eq!(received.try_recv(), Ok(value));
        assert_eq!(received.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }

    #[test]
    fn captures_of_any_layout_run_or_drop_once() {
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[repr(align(32))]
        struct Aligned(u8);

        round_trip(());
        round_trip([7_u64; 4]);
        round_trip([7_u64; 5]);
        round_trip(Aligned(7));
    }
}
