//! SDAG whose code is C++, each piece of which is a method here.

use charmeuse::prelude::*;

use crate::result;

charmeuse::include_ci!("fragments_ci");
use fragments_ci::*;

crate::scenarios!(fragments_ci: methods);

#[derive(Default)]
pub struct Stepper {
    iter: i32,
    total: f64,
    log: Vec<String>,
}

impl StepperEntries for Stepper {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self::default()
    }

    #[entry]
    fn iterate_for_1_start(&mut self, _cx: &Cx<Self>) {
        self.iter = 0;
    }

    #[entry]
    fn iterate_for_1_test(&mut self, _cx: &Cx<Self>, steps: &mut i32) -> bool {
        self.iter < *steps
    }

    #[entry]
    fn iterate_for_1_step(&mut self, _cx: &Cx<Self>) {
        self.iter += 1;
    }

    #[entry]
    fn iterate_refnum_1(&mut self, _cx: &Cx<Self>) -> i64 {
        self.iter.into()
    }

    #[entry]
    fn iterate_take_in(&mut self, _cx: &Cx<Self>, n: &mut i32, values: &mut Vec<f64>) {
        self.total += values.iter().sum::<f64>();
        self.log.push(format!("{n} values"));
    }

    #[entry]
    fn iterate_if_1(&mut self, _cx: &Cx<Self>) -> bool {
        self.total > 10.0
    }

    #[entry]
    fn iterate_serial_1(&mut self, _cx: &Cx<Self>) {
        self.log.push("big".into());
    }

    #[entry]
    fn iterate_forall_1_low(&mut self, _cx: &Cx<Self>) -> i64 {
        1
    }

    #[entry]
    fn iterate_forall_1_high(&mut self, _cx: &Cx<Self>, steps: &mut i32) -> i64 {
        (*steps).into()
    }

    #[entry]
    fn iterate_forall_1_stride(&mut self, _cx: &Cx<Self>) -> i64 {
        2
    }

    #[entry]
    fn iterate_serial_2(&mut self, _cx: &Cx<Self>, k: &mut i64) {
        self.log.push(format!("k {k}"));
    }

    #[entry]
    fn iterate_for_2_start(&mut self, _cx: &Cx<Self>, steps: &mut i32) -> i32 {
        *steps
    }

    #[entry]
    fn iterate_for_2_test(&mut self, _cx: &Cx<Self>, left: &mut i32) -> bool {
        *left > 1
    }

    #[entry]
    fn iterate_for_2_step(&mut self, _cx: &Cx<Self>, left: &mut i32) {
        *left /= 2;
    }

    #[entry]
    fn iterate_serial_3(&mut self, _cx: &Cx<Self>, left: &mut i32) {
        self.log.push(format!("left {left}"));
    }

    #[entry]
    fn iterate_serial_4(&mut self, _cx: &Cx<Self>, done: &mut Callback<Vec<String>>) {
        done.send(std::mem::take(&mut self.log));
    }
}

async fn methods(cx: &AsyncCx<Main>) {
    let stepper = StepperProxy::create_on(cx.pe_count() - 1);
    for step in (0..4).rev() {
        stepper.edge(step, step + 1, &[1.5; 4]);
    }
    let log = result(|done| stepper.iterate(4, done)).await.join(", ");
    assert_eq!(log, "1 values, 2 values, 3 values, 4 values, big, k 1, k 3, left 4, left 2");
}
