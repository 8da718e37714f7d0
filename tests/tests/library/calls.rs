//! Jobs that take values and return them, and runtimes that stay up.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use charmeuse::prelude::*;
use charmeuse::{Job, JobError, UsageError, rpc};
use serde::{Deserialize, Serialize};

use crate::{assert_has, report};

#[derive(Serialize, Deserialize)]
struct Account(u64);

impl Migratable for Account {
    const USES_AT_SYNC: bool = true;
}

#[chare(array)]
impl Account {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(0)
    }

    #[entry]
    fn add(&mut self, _cx: &Cx<Self>, amount: u64) -> u64 {
        self.0 += amount;
        self.0
    }

    #[entry]
    fn pe(&self, cx: &Cx<Self>) -> usize {
        cx.pe()
    }

    #[entry]
    fn sync(&self, cx: &Cx<Self>) {
        cx.at_sync();
    }

    #[entry]
    fn save(&self, cx: &Cx<Self>, folder: std::path::PathBuf) {
        cx.checkpoint(folder, cx.proxy().callbacks().saved());
    }

    #[entry]
    fn saved(&self, cx: &Cx<Self>, outcome: Checkpointed) {
        match outcome {
            Checkpointed::Restarted => RESTORED.lock().unwrap().push(cx.collection()),
            _ => cx.exit(7),
        }
    }
}

static RESTORED: std::sync::Mutex<Vec<AccountProxy>> = std::sync::Mutex::new(Vec::new());

fn keeps_its_chares_between_calls() -> Result<(), JobError> {
    let mut runtime = Job::new().start::<Account>()?;
    let accounts = runtime.call(async |_| AccountProxy::create(4))?;
    for round in 1..=50 {
        assert_eq!(runtime.call(async move |_| accounts.at(3).add(2).await)?, 2 * round);
    }
    runtime.shut_down()
}

#[charmeuse::test(pes = 2)]
fn a_runtime_keeps_its_chares_on_threads() -> Result<(), JobError> {
    keeps_its_chares_between_calls()
}

#[charmeuse::test(pes = 4, processes = 2, timeout = 180)]
fn one_job_of_several_processes_follows_another() -> Result<(), JobError> {
    (0..5).try_for_each(|_| keeps_its_chares_between_calls())
}

#[charmeuse::test(sim = 0..10)]
fn a_runtime_keeps_its_chares_in_a_simulation() -> Result<(), JobError> {
    keeps_its_chares_between_calls()
}

#[test]
fn a_simulation_does_not_depend_on_when_it_is_called() {
    let run = |seed, pause| {
        let mut runtime = Job::new().simulate(seed).start::<Account>().unwrap();
        let accounts = runtime.call(async |_| AccountProxy::create(4)).unwrap();
        let race = async move |_: &AsyncCx<Caller>| {
            (1..4).for_each(|pe| {
                drop(rpc(pe, accounts, |cx, all| drop(all.at(1).add(1 << (8 * cx.pe())))))
            });
            accounts.at(1).add(1).await
        };
        [(); 6].map(|()| {
            std::thread::sleep(pause);
            runtime.call(race).unwrap()
        })
    };
    let runs = Vec::from_iter((0..6).map(|seed| run(seed, Duration::ZERO)));
    assert_eq!(runs, Vec::from_iter((0..6).map(|seed| run(seed, Duration::from_millis(3)))));
    assert!(runs.iter().any(|it| *it != runs[0]), "the seed must matter");
}

#[test]
fn an_input_and_a_result_are_moved() {
    let input = vec![1_u8; 1 << 20];
    let address = input.as_ptr();
    let output =
        Job::new().pes(2).call::<(), _>(async move |_| rpc(1, input, |_, it| it).await).unwrap();
    assert_eq!(output.as_ptr(), address);
}

#[test]
fn an_idle_runtime_is_not_stalled_but_a_call_can_be() {
    let mut runtime = Job::new().pes(2).start::<Account>().unwrap();
    // Several rounds of detection pass meanwhile. Fewer would only make the test weaker.
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!(runtime.call(async |_| 5), Ok(5));
    let (line, stall) = (line!(), report(runtime.call(async |_| Callback::<u8>::future().1.await)));
    assert_has(
        &stall,
        &["the job is stalled", "chare Caller, entry call", &format!("calls.rs:{line})")],
    );
}

#[charmeuse::test(pes = 2, processes = 2, timeout = 180)]
fn a_failure_is_returned_by_its_call_and_by_all_later_ones() {
    let mut runtime = Job::new().start::<()>().unwrap();
    let first = report(runtime.call(async |_| rpc(1, 0, |_, zero: u8| 1 / zero).await));
    assert_has(&first, &["PE 1, chare Caller, entry rpc", "divide by zero"]);
    assert_eq!(report(runtime.call(async |_| ())), first);
    assert_eq!(report(runtime.shut_down()), first);
}

#[charmeuse::test(pes = 2, processes = 2, timeout = 180)]
fn a_worker_that_dies_fails_the_call_and_not_the_program() {
    let died = Job::new()
        .call::<(), ()>(async |_| rpc(1, 9, |_, status| std::process::exit(status)).await);
    assert_has(&report(died), &["process 1 ended before the job did (exit status: 9)"]);
    assert_eq!(Job::new().call::<(), _>(async |cx| cx.process_count()), Ok(2));
}

#[charmeuse::test(pes = 3, processes = 3, timeout = 180)]
fn workers_run_no_code_of_main_and_leave_nothing_behind() {
    static SET_BY_THE_TEST: AtomicUsize = AtomicUsize::new(0);
    SET_BY_THE_TEST.store(1, Ordering::Relaxed);
    let look = |_: &Cx<Caller>, ()| {
        (
            std::process::id(),
            SET_BY_THE_TEST.load(Ordering::Relaxed),
            std::env::var_os("CHARMEUSE_WORKER").is_some(),
        )
    };
    let (worker, seen, is_marked) =
        Job::new().call::<(), _>(async move |_| rpc(2, (), look).await).unwrap();
    assert_eq!((seen, is_marked), (0, false));
    assert!(worker != std::process::id() && !std::fs::exists(format!("/proc/{worker}")).unwrap());
}

#[test]
fn an_exit_ends_the_runtime_with_its_status() {
    for job in [Job::new().pes(2), Job::new().simulate(3)] {
        let mut runtime = job.clone().start::<()>().unwrap();
        assert_eq!(runtime.call(async |cx| cx.exit(3)), Err(JobError::Exited(3)));
        assert_eq!(runtime.wait(), Ok(3));
        assert_has(&report(job.start::<()>().unwrap().wait()), &["no chare has called `cx.exit`"]);
    }
}

#[test]
fn settings_that_describe_no_job_are_refused() {
    let uneven = UsageError::Uneven { pes: 3, processes: 2 };
    assert_eq!(Job::new().pes(3).processes(2).start::<()>().err(), Some(JobError::Usage(uneven)));
    assert_eq!(
        Job::new().flags(["+p2", "x", "+sim", "4"]),
        Ok(Job::new().pes(2).simulate(4).args(["x"]))
    );
    assert_eq!(Job::new().flags(["+q"]).unwrap_err().to_string(), "unknown flag `+q`");
}

#[charmeuse::test(pes = 2, processes = 2, balancer = "rotate", timeout = 180)]
fn workers_are_balanced_and_traced() -> Result<(), Box<dyn std::error::Error>> {
    let trace = tempfile::NamedTempFile::new()?;
    let job = Job::new().flags(["++quiet"])?.trace(trace.path());
    let pes = job.call::<Account, _>(async |cx| {
        let accounts = AccountProxy::create(2);
        accounts.sync();
        cx.quiescence().await;
        [accounts.at(0).pe().await, accounts.at(1).pe().await]
    })?;
    assert_eq!(pes, [1, 0]);
    assert_has(&String::from_utf8_lossy(&std::fs::read(trace)?), &["PE 1", "Caller"]);
    Ok(())
}

#[charmeuse::test(pes = 2, processes = 2, timeout = 180)]
fn a_runtime_restarts_from_a_checkpoint() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let (mut runtime, path) = (Job::new().start::<Account>()?, folder.path().to_owned());
    runtime.call(async move |_| {
        let accounts = AccountProxy::create(4);
        accounts.at(3).add(40).await;
        accounts.at(0).save(path);
    })?;
    assert_eq!(runtime.wait(), Ok(7));

    let balance =
        Job::new().pes(3).processes(1).restart(folder.path()).call::<Account, _>(async |cx| {
            cx.quiescence().await;
            let accounts = RESTORED.lock().unwrap().pop().unwrap();
            accounts.at(3).add(2).await
        })?;
    assert_eq!(balance, 42);
    Ok(())
}

#[test]
fn a_simulation_refuses_the_proxy_of_another_with_its_seed() {
    let start = || Job::new().simulate(1).start::<Account>().unwrap();
    let (mut first, mut second) = (start(), start());
    let accounts = first.call(async |_| AccountProxy::create(2)).unwrap();
    second.call(async |_| AccountProxy::create(2)).unwrap();
    let outcome = second.call(async move |_| accounts.at(1).add(1).await);
    assert_has(&report(outcome), &["belongs to another job"]);
}
