//! `Task`, alone and in the rings of `threads`.

use std::sync::Arc;

use charmeuse::provider::{Activity, Endpoint, Flags, PeId, Providers, Task, Tasks, open_here};

use crate::{drop_elsewhere, panic_of};

fn threads() -> (&'static dyn Tasks, Vec<Box<dyn Endpoint>>) {
    let providers = Providers::built_in();
    let endpoints = open_here(providers.get("threads").unwrap(), 2).unwrap();
    (providers.table("threads", Flags::NONE).unwrap(), endpoints)
}

fn holding(count: &Arc<()>) -> Task {
    let count = count.clone();
    Task::new(move || drop(count))
}

#[test]
fn a_task_that_panics_drops_its_captures_once() {
    fn failing<const PADDING: usize>(count: &Arc<()>) -> Task {
        let captures = (count.clone(), [0_u8; PADDING]);
        Task::new(move || {
            let _captures = captures;
            panic!("boom")
        })
    }
    let count = Arc::new(());
    for task in [failing::<0>(&count), failing::<104>(&count), failing::<105>(&count)] {
        assert_eq!(panic_of(|| task.run()), "boom");
    }
    assert_eq!(Arc::strong_count(&count), 1);
}

#[test]
fn a_forgotten_task_or_endpoint_neither_runs_nor_drops_its_captures() {
    let ((tasks, mut endpoints), count) = (threads(), Arc::new(()));
    tasks.send(&mut *endpoints[0], PeId(1), holding(&count));
    std::mem::forget((holding(&count), endpoints.pop()));
    drop(endpoints);
    assert_eq!(Arc::strong_count(&count), 3);
}

#[test]
fn tasks_within_tasks_run_or_drop_once_on_any_thread() {
    let count = Arc::new(());
    let nest = || (0..20).fold(holding(&count), |inner, _| Task::new(|| inner.run()));
    let (run, dropped) = (nest(), nest());
    drop_elsewhere(dropped);
    assert_eq!(Arc::strong_count(&count), 2);
    std::thread::spawn(|| run.run()).join().unwrap();
    assert_eq!(Arc::strong_count(&count), 1);
}

#[test]
fn a_send_to_no_pe_panics_and_drops_its_task() {
    let ((tasks, mut endpoints), count) = (threads(), Arc::new(()));
    assert!(
        panic_of(|| tasks.send(&mut *endpoints[0], PeId(2), holding(&count))).contains("index")
    );
    assert_eq!(Arc::strong_count(&count), 1);
}

#[test]
fn tasks_outlive_their_sender_and_are_dropped_without_their_receiver() {
    for gone in [0, 1] {
        let ((tasks, mut endpoints), count) = (threads(), Arc::new(()));
        (0..300).for_each(|_| tasks.send(&mut *endpoints[0], PeId(1), holding(&count)));
        drop_elsewhere(endpoints.remove(gone));
        let left = &mut *endpoints[0];
        (0..300).for_each(|_| tasks.send(left, PeId(gone as u32), holding(&count)));
        left.poll(Activity::Idle).unwrap();
        let ran = std::iter::from_fn(|| tasks.receive(left)).map(Task::run).count();
        drop(endpoints);
        assert_eq!((ran, Arc::strong_count(&count)), ([300, 0][gone], 1));
    }
}

#[test]
fn a_capture_that_panics_in_a_dying_ring_is_dropped_once() {
    struct Bomb(Arc<()>);
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("boom with {}", Arc::strong_count(&self.0));
        }
    }
    let ((tasks, mut endpoints), count) = (threads(), Arc::new(()));
    let bomb = Bomb(count.clone());
    tasks.send(&mut *endpoints[0], PeId(1), Task::new(move || drop(bomb)));
    assert_eq!(panic_of(|| drop(endpoints)), "boom with 2");
    assert_eq!(Arc::strong_count(&count), 1);
}
