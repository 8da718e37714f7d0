//! Cases in which many collections come and go.

use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

use crate::growth::{BranchProxy, CounterProxy, StepperProxy};
use crate::{Main, growth};

async fn check(counters: CounterProxy, expected: usize) {
    let (callback, total) = Callback::future();
    counters.total(callback);
    assert_eq!(total.await, expected);
}

/// Each array's elements destroy themselves, which leaves the array.
pub async fn emptied(size: usize, options: ArrayOptions) {
    for _ in 0..size {
        let counters = CounterProxy::create(options.clone());
        check(counters, 0).await;
        counters.retire();
    }
}

pub async fn emptied_bound(size: usize) {
    emptied(size, ArrayOptions::bound_to(CounterProxy::create(2))).await;
}

/// Each array is destroyed before the next is created.
pub async fn destroyed_in_turn(size: usize) {
    for _ in 0..size {
        let counters = CounterProxy::create(2);
        check(counters, 0).await;
        counters.destroy();
    }
}

/// As [`destroyed_in_turn`], after an element has dropped out of a section.
pub async fn destroyed_with_sections(size: usize) {
    for _ in 0..size {
        let (counters, (callback, count)) = (CounterProxy::create(2), Callback::future());
        counters.section(0..2).leave_section(callback);
        assert_eq!(count.await, 1);
        counters.destroy();
    }
}

/// Arrays, all bound together, and groups are created at once, and then destroyed at once.
pub async fn destroyed(size: usize) {
    let anchor = CounterProxy::create(2);
    let create = |_| (CounterProxy::create(ArrayOptions::bound_to(anchor)), BranchProxy::create());
    let all = Vec::from_iter((0..size).map(create));
    check(anchor, 0).await;
    for (counters, branches) in all {
        counters.add();
        counters.destroy();
        branches.destroy();
    }
    anchor.destroy();
}

/// Steps of the balancer follow the end of many arrays.
pub async fn steps_after_emptied(size: usize) {
    emptied(size, ArrayOptions::new(2)).await;
    let (callback, done) = Callback::future();
    let steppers = StepperProxy::create(2, size, callback);
    assert_eq!(done.await, 2);
    steppers.destroy();
}

/// Many arrays come to one step of the balancer, one after the other.
pub async fn step_of_many(cx: &Cx<Main>, size: usize) {
    let gate = StepperProxy::create_empty(1);
    let mut all = Vec::new();
    for _ in 0..size {
        let (callback, done) = Callback::future();
        all.push((StepperProxy::create(1, 1, callback), done));
        cx.quiescence().await;
    }
    gate.destroy();
    for (steppers, done) in all {
        assert_eq!(done.await, 1);
        steppers.destroy();
    }
}

/// Has this many steps of the balancer left to take.
#[derive(Serialize, Deserialize)]
pub struct Stepper(usize, Callback<usize>);

impl Migratable for Stepper {
    const USES_AT_SYNC: bool = true;

    fn resume_from_sync(&mut self, cx: &Cx<Self>) {
        self.0 -= 1;
        if self.0 == 0 { cx.contribute(1, reduce::Sum, self.1) } else { cx.at_sync() }
    }
}

impl growth::StepperEntries for Stepper {
    #[entry]
    fn new(cx: &Cx<Self>, steps: usize, done: Callback<usize>) -> Self {
        cx.at_sync();
        Stepper(steps, done)
    }
}

pub struct Branch;

impl growth::BranchEntries for Branch {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Branch
    }
}
