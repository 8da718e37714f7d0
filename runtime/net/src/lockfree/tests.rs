//! Tests of the rings on real threads and atomics, which Miri can run and loom's models cannot stand in for.

use std::sync::mpsc;
use std::thread;

use charmeuse_memory::{Repacker, Task, ToThread};

use super::frame_ring::FrameRing;
use super::sleep::{DeferredWakeUps, SleepFlag};
use super::task_ring::task_ring;

const COUNT: usize = if cfg!(miri) { 40 } else { 2000 };

fn until(mut is_done: impl FnMut() -> bool) {
    while !is_done() {
        thread::yield_now();
    }
}

#[test]
fn short_long_and_boxed_tasks_cross_between_threads_in_order() {
    fn task<const PADDING: usize>(log: mpsc::Sender<usize>, number: usize) -> Task {
        let captures = (Box::new(number), [number; PADDING]);
        Task::new(move || log.send(captures.1.into_iter().fold(*captures.0, usize::min)).unwrap())
    }
    let ((mut producer, mut consumer), (log, logged)) = (task_ring(4), mpsc::channel());
    let sender = thread::spawn(move || {
        for (number, task) in (0..COUNT).zip([task::<0>, task::<9>, task::<40>].iter().cycle()) {
            until(|| producer.vacancy().map(|slot| slot.fill(task(log.clone(), number))).is_some());
        }
    });
    (0..COUNT).for_each(|_| until(|| consumer.pop().map(Task::run).is_some()));
    sender.join().unwrap();
    assert!(logged.into_iter().eq(0..COUNT));
}

#[test]
fn the_hints_in_a_stamp_neither_hide_a_task_nor_pass_for_one() {
    let ((mut producer, mut consumer), (log, logged)) = (task_ring(8), mpsc::channel());
    // Each count of tasks fills the ring to another depth, and each task has up to two blocks.
    for count in (1..=8).cycle().take(24) {
        for number in 0..count {
            let pack = |values: Vec<usize>| Repacker::of(&values).pack(values, ToThread::Another);
            let [first, second] =
                [1, 2].map(|place| pack(vec![number; if number % 3 >= place { 50 } else { 1 }]));
            let log = log.clone();
            producer
                .vacancy()
                .unwrap()
                .fill(Task::new(move || log.send([first()[0], second()[0]]).unwrap()));
        }
        std::iter::from_fn(|| consumer.pop()).for_each(Task::run);
        assert!(logged.try_iter().eq((0..count).map(|number| [number; 2])));
    }
}

#[test]
fn frames_of_any_length_cross_between_threads_whole_and_in_order() {
    let bytes = |number: usize, len| Vec::from_iter((number..number + len).map(|it| it as u8));
    let frame = |number| (bytes(number, number * 7 % 120), bytes(number + 1, number * 29 % 128));
    let (ring, mut position) = FrameRing::<4, 256>::about_to_wrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            for (head, tail) in (0..COUNT).map(frame) {
                // SAFETY: this is the ring's only position.
                until(|| unsafe { ring.write(&mut position, &head, &tail) });
            }
        });
        let mut read = vec![(Vec::new(), Vec::new()); COUNT];
        for (head, tail) in &mut read {
            // SAFETY: only this thread reads.
            until(|| unsafe { ring.read(head, tail) });
        }
        assert!(read.into_iter().eq((0..COUNT).map(frame)));
    });
}

#[test]
fn a_sender_rechecks_within_so_many_polls_of_a_send_and_never_without_one() {
    let (mut wake_ups, flag) = (DeferredWakeUps::default(), SleepFlag::new());
    for _ in 0..2 {
        assert!((0..1000).all(|_| !wake_ups.is_due()));
        assert!(!wake_ups.sent(3, &flag));
        flag.begin();
        assert!((0..1000).any(|_| wake_ups.is_due()));
        let mut woken = Vec::new();
        wake_ups.recheck(|_| &flag, |receiver| woken.push(receiver));
        assert_eq!(woken, [3]);
    }
}
