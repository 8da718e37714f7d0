//! Changes one frame of a simulated job that sends every kind of letter.
//!
//! The job may fail, and a frame that is readable but untrue may trip an assertion, which ends the
//! job with a report too. It may not abort, hang or touch memory that is not its own.

#![no_main]

use std::time::Duration;

use charmeuse::__private::run_tapped;
use charmeuse::Job;
use charmeuse::provider::Frame;
use charmeuse_test_library::tour::Guide;

libfuzzer_sys::fuzz_target!(init: std::panic::set_hook(Box::new(|_| ())), |input: &[u8]| {
    let [seed, victim, at, cut, insertion @ ..] = input else { return };
    let (victim, at, cut) = (usize::from(*victim), usize::from(*at), usize::from(*cut));
    let (insertion, mut numbers) = (insertion.to_vec(), 0..);
    let tap = move |Frame { head, .. }: &mut Frame, _, _: &str| {
        if numbers.next() == Some(victim) {
            let at = at % (head.len() + 1);
            head.splice(at..head.len().min(at + cut), insertion.iter().copied());
        }
    };
    let job = Job::new().pes(4).processes(2).args(["3", "0"]);
    _ = run_tapped::<Guide>(job.message_timeout(Duration::from_millis(20)), u64::from(seed % 4), tap);
});
