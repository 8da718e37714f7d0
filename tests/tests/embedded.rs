//! Jobs inside a test's own process, which share no state.

use std::sync::{Barrier, Mutex};

use charmeuse::prelude::*;
use charmeuse::{External, Job, JobEnded, JobError, UsageError};

charmeuse::include_ci!("embedded");
charmeuse::include_ci!("stranger");

static BOTH_HAVE_SET: Barrier = Barrier::new(2);

/// Exits with its argument times the number of PEs.
struct Main;

impl embedded::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, std::num::ParseIntError> {
        embedded::FACTOR.set(args[0].parse()?);
        if args.len() > 1 {
            BOTH_HAVE_SET.wait();
        }
        embedded::PartProxy::create(cx.proxy().callbacks().done());
        Ok(Self)
    }

    #[entry]
    fn done(&mut self, cx: &Cx<Self>, sum: i64) {
        cx.exit(sum as u8);
    }
}

struct Part;

impl embedded::PartEntries for Part {
    #[entry]
    fn new(cx: &Cx<Self>, done: Callback<i64>) -> Self {
        cx.contribute(embedded::FACTOR.get(), reduce::Sum, done);
        Self
    }
}

#[test]
fn jobs_run_one_after_another_even_after_a_failure() {
    assert_eq!(Job::new().pes(3).args(["5"]).run::<Main>(), Ok(15));
    assert!(
        failure(Job::new().args(["x"]).run::<Main>()).ends_with("invalid digit found in string")
    );
    assert!(matches!(Job::new().pes(0).run::<Main>(), Err(JobError::Usage(_))));
    assert_eq!(Job::new().pes(8).args(["2"]).run::<Main>(), Ok(16));
}

#[test]
fn jobs_side_by_side_have_their_own_readonlies() {
    let start =
        |factor| std::thread::spawn(move || Job::new().pes(2).args([factor, "meet"]).run::<Main>());
    assert_eq!([start("3"), start("7")].map(|job| job.join().unwrap()), [Ok(6), Ok(14)]);
}

#[test]
fn a_job_that_cannot_start_says_why_in_a_form_that_code_can_read() {
    let uneven = UsageError::Uneven { pes: 3, processes: 2 };
    assert_eq!(Job::new().pes(3).processes(2).run::<Main>(), Err(JobError::Usage(uneven)));
    for job in [Job::new(), Job::new().simulate(1)] {
        let error = job.trace("/dev/null/trace").run::<Main>().unwrap_err();
        let source = std::error::Error::source(&error).and_then(|it| it.downcast_ref());
        assert!(matches!(error, JobError::System(_)), "{error:?}");
        assert_eq!(source.map(std::io::Error::kind), Some(std::io::ErrorKind::NotADirectory));
    }
}

fn failure(outcome: Result<u8, JobError>) -> String {
    match outcome {
        Err(JobError::Failed(cause)) => cause,
        other => panic!("{other:?}"),
    }
}

static LEFT_BEHIND: Mutex<Option<(stranger::StrangerProxy, External, Buffer<u8>)>> =
    Mutex::new(None);

struct Stranger;

impl stranger::StrangerEntries for Stranger {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        match args[0].as_str() {
            "leave" => {
                *LEFT_BEHIND.lock().unwrap() =
                    Some((cx.proxy(), cx.external(), Buffer::zeroed(1 << 16)))
            }
            "use" => {
                let proxy = LEFT_BEHIND.lock().unwrap().as_ref().unwrap().0;
                proxy.poke();
            }
            _ => _ = embedded::PartProxy::create(cx.proxy().callbacks().total()),
        }
        cx.exit(0);
        Self
    }

    #[entry]
    fn poke(&mut self, cx: &Cx<Self>) {
        cx.abort("a message came from another job");
    }

    #[entry]
    fn total(&mut self, cx: &Cx<Self>, _sum: i64) {
        cx.abort("a chare of another module ran");
    }
}

#[test]
fn what_outlives_a_job_is_still_safe() {
    assert_eq!(Job::new().args(["leave"]).run::<Stranger>(), Ok(0));
    assert!(
        failure(Job::new().args(["use"]).run::<Stranger>()).ends_with("belongs to another job")
    );
    let (_, external, mut buffer) = LEFT_BEHIND.lock().unwrap().take().unwrap();
    assert!(matches!(external.run(|| unreachable!()), Err(JobEnded { .. })));
    buffer.fill(1);
    assert_eq!(Vec::from(buffer), [1; 1 << 16]);
}

#[test]
fn a_chare_whose_module_is_not_registered_is_refused_even_on_threads() {
    assert!(failure(Job::new().args(["create"]).run::<Stranger>()).contains("`extern module`"));
}
