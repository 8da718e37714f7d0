//! Runs the [tour](crate::tour) in a simulation, and changes one of its frames on the way.
//!
//! The fuzzer in `tests/fuzz` and a seeded test both use this. The job may end well or with a report,
//! but it may not panic, hang, abort or touch memory that is not its own.

use std::time::Duration;

use charmeuse::__private::run_tapped;
use charmeuse::provider::Frame;
use charmeuse::{Job, JobError};

use crate::tour::Guide;

/// How the API refuses a program's bad argument, as its documentation says. A changed frame can give
/// an entry such an argument, and nothing tells that from the program's own mistake.
const REFUSALS: [&str; 2] = ["belongs to another job", "there is no Stop["];

/// Runs the job that `input` describes, and tells whether it failed. The first four bytes are the
/// simulation's seed, the number of the frame, a place in that frame and how many bytes to remove
/// there. The rest is inserted.
///
/// # Errors
///
/// If the job has panicked. The error is its report.
pub fn run(input: &[u8]) -> Result<bool, String> {
    let [seed, victim, at, cut, insertion @ ..] = input else { return Ok(false) };
    let (victim, at, cut) = (usize::from(*victim), usize::from(*at), usize::from(*cut));
    let (insertion, mut numbers) = (insertion.to_vec(), 0..);
    let tap = move |Frame { head, .. }: &mut Frame, _, _: &str| {
        if numbers.next() == Some(victim) {
            let at = at % (head.len() + 1);
            head.splice(at..head.len().min(at + cut), insertion.iter().copied());
        }
    };
    let job = Job::new().pes(4).processes(2).args(["3", "0"]);
    let job = job.message_timeout(Duration::from_millis(20));
    match run_tapped::<Guide>(job, u64::from(seed % 4), tap) {
        Err(JobError::Failed(report)) if is_panic(&report) => Err(report),
        outcome => Ok(outcome.is_err()),
    }
}

fn is_panic(report: &str) -> bool {
    let is_refusal = report.contains(", entry ") && REFUSALS.iter().any(|it| report.contains(it));
    report.contains("panicked") && !is_refusal
}
