//! The interleavings of small cases: the same source files, built on loom's primitives.

#![allow(clippy::duplicate_mod, dead_code)]

use std::sync::atomic::{AtomicBool, Ordering};

use loom::cell::Cell;
use loom::thread;
use shared_copy::{CopyJob, SharedCopy, UNIT};
use words::{AtomicOp, AtomicWidth, SharedWords};

#[path = "shared_copy.rs"]
mod shared_copy;
#[path = "words.rs"]
mod words;

mod sync {
    pub(super) use loom::sync::atomic::{AtomicU64, AtomicUsize, fence};

    /// Yields to loom, and never gives up waiting.
    pub(super) struct Backoff;

    impl Backoff {
        pub(super) fn new() -> Self {
            Self
        }

        pub(super) fn is_completed(&self) -> bool {
            false
        }

        pub(super) fn snooze(&self) {
            loom::thread::yield_now();
        }
    }
}

/// Loom's cells panic if two threads use one without synchronising.
#[test]
fn each_unit_of_two_shared_copies_is_copied_once_and_before_its_copy_returns() {
    static WAS_HELPED: AtomicBool = AtomicBool::new(false);
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let shared = std::sync::Arc::new(SharedCopy::default());
        let counts = &*Box::leak(Box::new([(); 4].map(|()| Cell::new(0))));
        let copier = move |job: CopyJob| {
            move |units: std::ops::Range<u32>| {
                units.map(|it| &counts[job.to + it as usize]).for_each(|it| it.set(it.get() + 1))
            }
        };
        let theirs = shared.clone();
        let helper = thread::spawn(move || theirs.help(1, |job| Some(copier(job))));
        for to in [0, 2] {
            counts[to..to + 2].iter().for_each(|count| count.set(10));
            let job = CopyJob { helper: 1, from: 0, to, bytes: 2 * UNIT };
            shared.run(job, copier(job), || false);
            assert!(counts[to..to + 2].iter().all(|count| count.get() == 11));
        }
        WAS_HELPED.fetch_or(helper.join().unwrap(), Ordering::Relaxed);
    });
    assert!(WAS_HELPED.load(Ordering::Relaxed));
}

#[test]
fn threads_that_share_a_word_keep_each_others_bytes() {
    loom::model(|| {
        let words = SharedWords::from(SharedWords::on_heap(1));
        let [writer, adder] = [words.clone(), words.clone()];
        let threads = [
            thread::spawn(move || writer.write(1, &[2, 3])),
            thread::spawn(move || _ = adder.update(4, AtomicWidth::Bits32, AtomicOp::Xor(!0))),
        ];
        words.write(0, &[1]);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        let bytes = words.update(0, AtomicWidth::Bits64, AtomicOp::Load).to_ne_bytes();
        assert_eq!(bytes, [1, 2, 3, 0, !0, !0, !0, !0]);
    });
}

#[test]
fn whoever_reads_a_write_sees_the_writes_before_it() {
    for flag_len in [1, 8] {
        loom::model(move || {
            let words = SharedWords::from(SharedWords::on_heap(3));
            let (theirs, mut flag, mut data) = (words.clone(), vec![0; flag_len], [0; 11]);
            let reader = thread::spawn(move || {
                theirs.read(16, &mut flag);
                theirs.read(0, &mut data);
                flag[0] == 0 || data == [7; 11]
            });
            words.write(0, &[7; 11]);
            words.write(16, &vec![1; flag_len]);
            assert!(reader.join().unwrap());
        });
    }
}
