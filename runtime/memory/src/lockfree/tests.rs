//! Tests of the lock-free structures on real threads and atomics.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;

use super::shared_copy::{CopyJob, SharedCopy, UNIT};
use super::words::*;

/// The helper takes a piece during the owner's first, and unwinds, which leaves the state as a death does.
#[test]
fn the_owner_finishes_the_piece_of_a_helper_that_has_died() {
    let (shared, copied) = (SharedCopy::default(), [const { Cell::new(false) }; 65]);
    let job = CopyJob { helper: 1, from: 0, to: 0, bytes: 64 * UNIT + 1 };
    for _ in 0..2 {
        let has_died = Cell::new(false);
        let copy = |units: std::ops::Range<u32>| {
            let help = std::panic::AssertUnwindSafe(|| shared.help(1, |_| Some(|_| panic!())));
            has_died.set(has_died.get() || std::panic::catch_unwind(help).is_err());
            units.for_each(|unit| copied[unit as usize].set(true));
        };
        shared.run(job, copy, || has_died.get());
        assert!(has_died.get() && copied.iter().all(Cell::take));
    }
}

#[test]
fn memory_that_changes_its_length_is_asked_once_and_bounds_each_access() {
    struct Growing(Vec<AtomicU64>, AtomicU64);
    impl SharedMemory for Growing {
        fn words(&self) -> &[AtomicU64] {
            if self.1.fetch_add(1, Relaxed) == 0 { &self.0[..1] } else { &self.0 }
        }
    }
    let all = Vec::from_iter((0..2 * LONG_RUN).map(|_| 0.into()));
    let memory = Arc::new(Growing(all, 0.into()));
    let words = SharedWords::from(memory.clone() as Arc<dyn SharedMemory>);
    for (at, len) in [(8, 8), (7, 2), (0, WORD * LONG_RUN), (usize::MAX, 2)] {
        let write = std::panic::AssertUnwindSafe(|| words.write(at, &vec![9; len]));
        assert!(!words.holds(at, len) && std::panic::catch_unwind(write).is_err());
    }
    assert!(memory.0[1..].iter().all(|word| word.load(Relaxed) == 0));
}

#[test]
fn a_copy_may_overlap_its_source() {
    for (from, to) in [(0, 3), (3, 0), (8, 5000), (5000, 8)] {
        let mut model = Vec::from_iter((0..16_000).map(|at| (at % 251) as u8));
        let (words, mut read) = (SharedWords::from(SharedWords::on_heap(2000)), model.clone());
        words.write(0, &model);
        words.copy(to, &words, from, 10_000);
        model.copy_within(from..from + 10_000, to);
        words.read(0, &mut read);
        assert!(read == model, "from {from} to {to}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn an_access_is_refused_just_when_it_is_out_of_bounds(at in 0..40_usize, len in 0..40_usize) {
        let (words, mut bytes) = (SharedWords::from(SharedWords::on_heap(3)), vec![0; len]);
        prop_assert_eq!(words.access(&mut WordAccess::Write(at, &bytes)).is_some(), at + len <= 24);
        prop_assert_eq!(words.access(&mut WordAccess::Read(at, &mut bytes)).is_some(), at + len <= 24);
        let mut update = WordAccess::Atomic(at / 4 * 4, AtomicWidth::Bits32, AtomicOp::Add(1));
        prop_assert_eq!(words.access(&mut update).is_some(), at < 24);
    }

    #[test]
    fn behaves_as_a_slice_of_bytes(
        writes in prop::collection::vec((0..=32_usize, prop::collection::vec(any::<u8>(), 0..=32)), 1..9),
        (at, len) in (0..=32_usize, 0..=32_usize),
    ) {
        let (words, mut model) = (SharedWords::from(SharedWords::on_heap(8)), [0; 64]);
        for (at, bytes) in writes {
            words.write(at, &bytes);
            model[at..][..bytes.len()].copy_from_slice(&bytes);
        }
        let mut read = vec![0; len];
        words.read(at, &mut read);
        prop_assert_eq!(&read[..], &model[at..][..len]);
    }
}
