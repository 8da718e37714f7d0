//! What `#[charmeuse::test]` calls: it runs a test's body with a layout that [`Job::new`](super::Job::new) starts from.
//!
//! The layout is in a thread-local, so that it reaches a job deep inside the library under test.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use scopeguard::defer;

use super::size::JobSize;
use crate::chare::object::outcome::{Failure, Result};
use crate::services::balance::BalancerSettings;

/// The settings that a test gives its jobs.
#[derive(Clone, Copy, Default)]
pub(super) struct TestLayout {
    pub(super) size: JobSize,
    pub(super) seed: Option<u64>,
    pub(super) balancing: BalancerSettings,
}

thread_local! {
    static LAYOUT: Cell<Option<TestLayout>> = const { Cell::new(None) };
    static HAS_MADE_A_JOB: Cell<bool> = const { Cell::new(false) };
}

impl TestLayout {
    /// The layout of the test that this thread is running, if it is running one.
    pub(super) fn for_new_job() -> Option<Self> {
        LAYOUT.get().inspect(|_| HAS_MADE_A_JOB.set(true))
    }

    pub(super) fn is_in_test() -> bool {
        LAYOUT.get().is_some()
    }

    fn apply(self, body: fn() -> Result<()>) {
        LAYOUT.set(Some(self));
        HAS_MADE_A_JOB.set(false);
        defer!(LAYOUT.set(None));
        if let Err(Failure(report)) = body() {
            panic!("{report}");
        }
        assert!(
            HAS_MADE_A_JOB.get(),
            "the test's layout was not used: its own thread has not called `Job::new`"
        );
    }
}

/// The arguments of `#[charmeuse::test]`.
#[expect(missing_docs, reason = "see the attribute")]
pub struct TestArguments {
    pub pes: Option<usize>,
    pub processes: Option<usize>,
    pub sim: Option<Vec<u64>>,
    pub balancer: Option<&'static str>,
    pub timeout: Option<u64>,
}

impl TestArguments {
    /// Runs a test's `body`: once, or in a simulation with each of the seeds.
    pub fn run(self, body: fn() -> Result<()>) {
        let size = JobSize { pes: self.pes, processes: self.processes, per_process: None };
        let mut balancing = BalancerSettings::default();
        if let Some(Err(error)) = self.balancer.map(|name| balancing.choose(name)) {
            panic!("{error}");
        }
        let run = |seed| {
            with_timeout(self.timeout.map(Duration::from_secs), move || {
                TestLayout { size, seed, balancing }.apply(body)
            })
        };
        let Some(seeds) = self.sim else { return run(None) };
        assert!(!seeds.is_empty(), "`sim` has no seeds");
        for seed in seeds {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| run(Some(seed)))) {
                eprintln!(
                    "charmeuse: the test has failed with seed {seed}; `sim = [{seed}]` repeats just that run"
                );
                resume_unwind(panic);
            }
        }
    }
}

/// Runs `work`, and panics if that outlasts `timeout`. Its thread is then left running.
fn with_timeout(timeout: Option<Duration>, work: impl FnOnce() + Send + 'static) {
    let Some(timeout) = timeout else { return work() };
    let (working, done) = mpsc::channel::<()>();
    let name = thread::current().name().unwrap_or("test").into();
    let thread = thread::Builder::new().name(name).spawn(move || {
        let _working = working;
        work();
    });
    let thread = thread.expect("the test's thread starts");
    assert!(
        done.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout),
        "the test has not ended in {timeout:?}"
    );
    thread.join().unwrap_or_else(|panic| resume_unwind(panic));
}
