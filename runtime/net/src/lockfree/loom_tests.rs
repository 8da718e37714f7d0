//! Every interleaving of small cases: the same source files, built on loom's primitives.

#![allow(clippy::duplicate_mod, dead_code)]

use std::sync::mpsc;

use loom::thread;
use sync::Arc;

use charmeuse_memory::Task;

#[path = "frame_ring.rs"]
mod frame_ring;
#[path = "task_ring.rs"]
mod ring;
#[path = "shared_queue.rs"]
mod shared_queue;
#[path = "sleep.rs"]
mod sleep;

mod sync {
    pub(super) use loom::cell::UnsafeCell;
    pub(super) use loom::sync::Arc;
    pub(super) use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering, fence};

    /// A cell for every 64 bytes, as that is how finely a frame ring divides them.
    pub(super) struct Bytes<const N: usize>(Vec<UnsafeCell<[u8; 64]>>);

    impl<const N: usize> Bytes<N> {
        pub(super) unsafe fn write(&self, start: usize, bytes: &[u8]) {
            for (cell, chunk) in self.0[start / 64..].iter().zip(bytes.chunks(64)) {
                // SAFETY: loom panics on a race.
                cell.with_mut(|line| unsafe { (&mut *line)[..chunk.len()].copy_from_slice(chunk) });
            }
        }

        pub(super) unsafe fn append_to(&self, bytes: &mut Vec<u8>, range: std::ops::Range<usize>) {
            for start in range.clone().step_by(64) {
                // SAFETY: loom panics on a race.
                let line = self.0[start / 64].with(|line| unsafe { *line });
                bytes.extend(line.iter().take(range.end - start));
            }
        }
    }

    impl<const N: usize> Default for Bytes<N> {
        fn default() -> Self {
            Self((0..N.div_ceil(64)).map(|_| UnsafeCell::new([0; 64])).collect())
        }
    }
}

fn push(producer: &mut ring::Producer, task: Task) -> bool {
    producer.vacancy().map(|slot| slot.fill(task)).is_some()
}

#[test]
fn tasks_cross_a_wrapping_ring_once_and_in_order() {
    loom::model(|| {
        let ((mut producer, mut consumer), (log, logged)) = (ring::task_ring(2), mpsc::channel());
        let sender = thread::spawn(move || {
            let task = |number: u64| match (log.clone(), [number; 9]) {
                (log, long) if number % 2 == 1 => Task::new(move || log.send(long[8]).unwrap()),
                (log, _) => Task::new(move || log.send(number).unwrap()),
            };
            Vec::from_iter((0..4).filter(|&number| push(&mut producer, task(number))))
        });
        (0..3).filter_map(|_| consumer.pop()).for_each(Task::run);
        let accepted = sender.join().unwrap();
        std::iter::from_fn(|| consumer.pop()).for_each(Task::run);
        assert!(accepted.starts_with(&[0, 1]));
        assert_eq!(Vec::from_iter(logged), accepted);
    });
}

#[test]
fn whichever_end_of_a_ring_goes_last_drops_what_is_left() {
    loom::model(|| {
        let ((mut producer, mut consumer), token) = (ring::task_ring(2), Arc::new(()));
        let tasks = [token.clone(), token.clone()].map(|token| Task::new(move || drop(token)));
        let sender = thread::spawn(move || tasks.map(|task| push(&mut producer, task)));
        drop((consumer.pop(), consumer));
        assert_eq!(sender.join().unwrap(), [true; 2]);
        assert_eq!(Arc::strong_count(&token), 1);
    });
}

#[test]
fn frames_cross_a_ring_whole_while_it_and_its_counts_wrap() {
    loom::model(|| {
        let (ring, mut position) = frame_ring::FrameRing::<2, 128>::about_to_wrap();
        let ring = Arc::new(ring);
        let theirs = ring.clone();
        let writer = thread::spawn(move || {
            let bytes = |len: u8| Vec::from_iter((0..len).rev());
            let lens = [(9, 113), (56, 0), (57, 1), (0, 0), (57, 65)];
            let frames = lens.into_iter().map(|(head, tail)| (bytes(head), bytes(tail)));
            // SAFETY: this is the ring's only position.
            Vec::from_iter(
                frames.filter(|(head, tail)| unsafe { theirs.write(&mut position, head, tail) }),
            )
        });
        let read = || {
            let (mut head, mut tail) = (vec![9], vec![9]);
            // SAFETY: only this thread reads.
            unsafe { ring.read(&mut head, &mut tail) }.then_some((head, tail))
        };
        let mut received = Vec::from_iter([read(), read()].into_iter().flatten());
        let accepted = writer.join().unwrap();
        received.extend(std::iter::from_fn(read));
        assert!((2..5).contains(&accepted.len()));
        assert_eq!(received, accepted);
    });
}

#[test]
fn the_frames_of_two_writers_cross_a_shared_queue_whole_and_once() {
    loom::model(|| {
        let queue = Arc::new(shared_queue::SharedQueue::<2, 128>::about_to_wrap());
        let writers = [1_u8, 2].map(|number| {
            let queue = queue.clone();
            thread::spawn(move || {
                let attempt = queue.try_write(&[number], &[number; 9]);
                (attempt == shared_queue::Attempt::Written).then_some(number)
            })
        });
        let read = || {
            let (mut head, mut tail) = (Vec::new(), Vec::new());
            // SAFETY: only this thread reads.
            unsafe { queue.read(&mut head, &mut tail) }.then(|| {
                assert_eq!(tail, [head[0]; 9]);
                head[0]
            })
        };
        let mut received = Vec::from_iter(read());
        let written = Vec::from_iter(writers.into_iter().filter_map(|it| it.join().unwrap()));
        received.extend(std::iter::from_fn(read));
        received.sort_unstable();
        assert!(!written.is_empty() && received == written);
    });
}

/// A sender writes a message and then `wakes`, while the receiver goes to sleep.
fn race_with_sleep(wakes: fn(&sleep::SleepFlag) -> bool) {
    loom::model(move || {
        let ((mut producer, consumer), sleep) =
            (ring::task_ring(2), Arc::new(sleep::SleepFlag::new()));
        let theirs = sleep.clone();
        let sender = thread::spawn(move || {
            assert!(producer.capacity() == 2 && push(&mut producer, Task::new(|| ())));
            wakes(&theirs)
        });
        sleep.begin();
        let sleeps = consumer.is_empty();
        if !sleeps {
            sleep.end();
        }
        assert!(sender.join().unwrap() || !sleeps, "slept through a message");
    });
}

#[test]
fn a_receiver_sees_the_message_or_is_woken() {
    race_with_sleep(sleep::SleepFlag::must_wake);
    race_with_sleep(|sleep| {
        let mut waker = sleep::DeferredWakeUps::default();
        let mut woken = waker.sent(3, sleep);
        waker.recheck(|_| sleep, |_| woken = true);
        woken
    });
}

/// A mailbox's `has_mail` is written and read with no ordering of its own.
#[test]
fn a_receiver_sees_a_relaxed_flag_or_is_woken() {
    loom::model(|| {
        let shared = Arc::new((sync::AtomicBool::new(false), sleep::SleepFlag::new()));
        let theirs = shared.clone();
        let sender = thread::spawn(move || {
            theirs.0.store(true, sync::Ordering::Relaxed);
            theirs.1.must_wake()
        });
        shared.1.begin();
        let has_seen = shared.0.load(sync::Ordering::Relaxed);
        assert!(sender.join().unwrap() || has_seen);
    });
}

#[test]
#[should_panic = "slept through a message"]
fn the_model_finds_a_missing_fence() {
    race_with_sleep(|sleep| sleep::DeferredWakeUps::default().sent(0, sleep));
}
