//! What `#[charmeuse::test]` does, and what it prints for a test that fails.

use std::process::Command;
use std::sync::{Mutex, mpsc};

use charmeuse::prelude::*;
use charmeuse::{Job, rpc};
use charmeuse_tests::run;

use crate::assert_has;

#[charmeuse::test(pes = 6, processes = 3, timeout = 180)]
async fn a_job_has_the_layout_that_is_given(cx: &AsyncCx<Caller>) {
    assert_eq!((cx.pe_count(), cx.process_count()), (6, 3));
    assert_ne!(rpc(5, (), |_, ()| std::process::id()).await, std::process::id());
}

#[charmeuse::test(sim = 0..100)]
#[ignore = "it fails, for the test below"]
fn fails_with_one_seed() {
    static RUNS: Mutex<u64> = Mutex::new(0);
    let earlier = std::mem::replace(&mut *RUNS.lock().unwrap(), 0);
    assert_eq!(Job::new(), Job::new().simulate(earlier));
    assert_ne!(earlier, 41);
    *RUNS.lock().unwrap() = earlier + 1;
}

#[charmeuse::test(pes = 2, processes = 2, timeout = 180)]
#[ignore = "it fails, for the test below"]
async fn fails_by_a_stall(_: &AsyncCx<Caller>) {
    Callback::<()>::future().1.await;
}

#[charmeuse::test(pes = 2)]
#[ignore = "it fails, for the test below"]
async fn fails_by_its_result(_: &AsyncCx<Caller>) -> Result<(), String> {
    Err("the answer is wrong".into())
}

#[charmeuse::test(pes = 2)]
#[ignore = "it fails, for the test below"]
fn fails_without_a_job() {}

#[charmeuse::test(pes = 2)]
#[ignore = "it fails, for the test below"]
fn fails_between_its_calls() {
    let (mut runtime, (running, has_stopped)) =
        (Job::new().start::<()>().unwrap(), mpsc::channel::<()>());
    let external = runtime.call(async |cx| cx.external()).unwrap();
    let fail = move || {
        let _running = running;
        panic!("nobody has asked")
    };
    external.run(fail).unwrap();
    _ = has_stopped.recv();
}

#[charmeuse::test(timeout = 1)]
#[ignore = "it fails, for the test below"]
fn fails_by_its_timeout() {
    loop {
        std::thread::park();
    }
}

#[test]
fn a_failure_prints_its_seed_or_its_report() {
    let mut tests = Command::new(std::env::current_exe().unwrap());
    tests.args(["--ignored", "testing::fails_"]).env("RUST_BACKTRACE", "0");
    let causes = [
        "failed with seed 41; `sim = [41]` repeats",
        "the job is stalled: nothing runs, and nothing can wake it\n",
        "the answer is wrong",
        "the test's layout was not used",
        "the test has not ended in 1s",
        "panicked: nobody has asked",
        "0 passed; 6 failed",
    ];
    assert_has(&run(tests).stdout, &causes);
}
