//! Parallel loops.

use std::collections::HashSet;
use std::sync::{Barrier, Mutex};
use std::thread;

use charmeuse::prelude::*;
use charmeuse::{Job, parallel};

use crate::{assert_has, everywhere, report};

everywhere! {
    each_item_is_visited_once_and_combined_in_order;
}

fn harmonic_sum() -> Option<u64> {
    parallel::map_reduce(1..10_001, |it| 1.0 / it as f64, |a, b| a + b).map(f64::to_bits)
}

async fn each_item_is_visited_once_and_combined_in_order(_: &AsyncCx<Caller>) {
    for count in [0, 1, 2, 63, 64, 65, 1000] {
        let mut grid = vec![0; (3 * count).max(1) - 1];
        parallel::for_each((parallel::chunks_mut(&mut grid, 3), 0..count), |(row, number)| {
            parallel::for_each(row, |cell| *cell += number);
        });
        let all = parallel::map_reduce(&grid[..], |&it| vec![it], |a, b| [a, b].concat());
        assert_eq!(all, (count > 0).then(|| Vec::from_iter((0..3 * count - 1).map(|it| it / 3))));
    }
    assert_eq!(harmonic_sum(), thread::spawn(harmonic_sum).join().unwrap());
}

#[charmeuse::test(pes = 3, timeout = 180)]
async fn every_idle_pe_helps_even_from_its_sleep(cx: &AsyncCx<Caller>) {
    for pause in [0, 5, 0] {
        cx.sleep(std::time::Duration::from_millis(pause)).await;
        let (all_three, threads) = (Barrier::new(3), Mutex::new(HashSet::new()));
        parallel::for_each(0..3, |_| {
            threads.lock().unwrap().insert(thread::current().id());
            all_three.wait();
        });
        assert_eq!(threads.into_inner().unwrap().len(), 3);
    }
}

#[charmeuse::test(pes = 2, timeout = 180)]
fn a_helpers_panic_is_the_entrys() {
    let outcome = Job::new().call::<(), _>(async |_| {
        let (both, owner) = (Barrier::new(2), thread::current().id());
        parallel::for_each(0..2, |_| {
            both.wait();
            assert!(thread::current().id() == owner, "a helper has failed");
        });
    });
    assert_has(&report(outcome), &["PE 0, chare Caller", "a helper has failed"]);
}

#[test]
#[should_panic = "cannot pair 3 items with 4"]
fn pairs_have_equal_lengths() {
    parallel::for_each((0..3, 0..4), drop);
}
