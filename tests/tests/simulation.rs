//! What `+sim` promises. Other tests run their programs under it too.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::Duration;

use charmeuse::__private::run_tapped;
use charmeuse::provider::Frame;
use charmeuse::{Job, JobError};
use charmeuse_test_library::damage;
use charmeuse_test_library::tour::Guide;
use charmeuse_tests::{Layout, command, launched, run};

const SCENARIOS: &str = env!("CARGO_BIN_EXE_scenarios");

fn tour() -> Job {
    Job::new().pes(6).processes(3).args(["3", "0"]).message_timeout(Duration::from_millis(200))
}

/// Every frame of a run, in order, with its receiver.
fn frames(seed: u64) -> Vec<(Frame, u32)> {
    let (log, logged) = mpsc::channel();
    let tap = move |frame: &mut Frame, to: charmeuse::provider::PeId, _: &str| {
        log.send((frame.clone(), to.0)).unwrap();
    };
    assert_eq!(run_tapped::<Guide>(tour(), seed, tap), Ok(0));
    logged.try_iter().collect()
}

#[test]
fn a_seed_decides_every_frame_and_their_order() {
    let mut orders = BTreeSet::new();
    for seed in 0..30 {
        let first = frames(seed);
        assert_eq!(first, frames(seed));
        orders.insert(Vec::from_iter(first.iter().map(|(frame, to)| (frame.from.0, *to))));
    }
    assert_eq!(orders.len(), 30);
}

#[test]
fn a_seed_gives_the_same_output_in_another_process() {
    let order = |seed| run(command(SCENARIOS, &format!("cores +p9 +sim {seed}"), Layout("", None)));
    assert_eq!(order(1).succeeded(), order(1).succeeded());
    assert_ne!(order(1).succeeded(), order(2).succeeded());
}

#[test]
fn a_job_in_a_test_can_be_simulated() {
    assert_eq!(tour().simulate(7).run::<Guide>(), Ok(0));
}

#[test]
fn a_value_is_serialised_even_on_its_own_pe() {
    run(command(SCENARIOS, "lean", Layout("+p1 +sim 1", None))).failed_with(&["cannot serialise"]);
}

#[test]
fn a_loss_is_reported_with_its_pair_and_what_waits() {
    let lossy = |seed| {
        run(command(SCENARIOS, &format!("paths +sim {seed} +simloss 200"), Layout("", None)))
    };
    for seed in 0..10 {
        lossy(seed).failed_with(&["the simulated network has lost", " to PE ", " lost"]);
    }
    assert_eq!(lossy(3).stderr, lossy(3).stderr);
}

#[test]
fn a_launchers_copies_do_not_each_simulate() {
    let run = run(launched(SCENARIOS, "hydra -n 2 {} tree +sim 1"));
    assert!(run.stderr.contains("a launcher started more (PMI_SIZE=2)"), "{run:#?}");
    assert_eq!(run.status, Some(2), "{run:#?}");
}

#[test]
fn memory_and_messages_scale_to_4096_pes() {
    let table = run(command(SCENARIOS, "with-scaling 16 256 4096", Layout("", None))).succeeded();
    assert!(table.contains("\n4096, "), "{table}");
}

#[test]
fn any_frame_cut_short_or_made_longer_is_a_clear_error() {
    let changes: [fn(&mut Vec<u8>); 3] =
        [|head| head.truncate(head.len() / 2), |head| _ = head.pop(), |head| head.push(0)];
    // The last frames may still be on their way at the exit.
    let victims = 0..frames(1).len() - 20;
    for (victim, change) in victims.zip(changes.into_iter().cycle()) {
        let mut numbers = 0..;
        let tap = move |frame: &mut Frame, _, _: &str| {
            if numbers.next() == Some(victim) {
                change(&mut frame.head);
            }
        };
        let Err(JobError::Failed(cause)) = run_tapped::<Guide>(tour(), 1, tap) else {
            panic!("frame {victim} was changed unnoticed");
        };
        assert!(cause.contains("cannot read") || cause.contains("unreadable"), "{cause}");
    }
}

#[test]
fn a_reduction_that_no_pe_can_open_is_not_passed_round_for_ever() {
    // One of these bytes of a subtree's part is in the hash of its type.
    let is_reported = |at: usize| {
        let tap = move |frame: &mut Frame, _, message: &str| {
            if message.contains("SectionUpdate") {
                frame.head[at] ^= 1;
            }
        };
        let outcomes = move || {
            [0, 1, 2, 3].map(|seed| run_tapped::<Guide>(tour().pes(4).processes(2), seed, tap))
        };
        format!("{:?}", in_time(outcomes)).contains("no contribution here has had")
    };
    assert!([20, 16, 12].into_iter().any(is_reported));
}

/// Runs `work` on a thread of its own, and fails if that hangs.
fn in_time<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> R {
    let (result, awaited) = mpsc::channel();
    std::thread::spawn(move || _ = result.send(work()));
    awaited.recv_timeout(Duration::from_secs(180)).expect("it hung or panicked")
}

/// What the fuzzer does, with a few seeded inputs. `CHARMEUSE_TEST_ROUNDS` multiplies their count.
#[test]
fn a_changed_frame_causes_no_panic_and_no_hang() {
    let rounds = std::env::var("CHARMEUSE_TEST_ROUNDS").map_or(1, |text| text.parse().unwrap());
    let (mut rng, mut failures) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..150 * rounds {
        // Most changes keep the frame's length, and many bytes are small, so that it stays readable.
        let cut = rng.u8(1..3);
        let len = if rng.u8(0..4) > 0 { cut } else { rng.u8(0..3) };
        let mut input = vec![rng.u8(..), rng.u8(..128), rng.u8(..), cut];
        input.extend((0..len).map(|_| if rng.bool() { rng.u8(..) } else { rng.u8(..6) }));
        let shown = format!("{input:02x?}");
        let outcome = in_time(move || damage::run(&input));
        failures += usize::from(outcome.unwrap_or_else(|report| panic!("{shown}: {report}")));
    }
    assert!(failures > 50 * rounds, "only {failures} changes were noticed");
}

#[test]
fn a_fetch_of_an_offer_that_was_never_made_is_reported_as_a_loss() {
    // A frame with an offer ends with the offer's number and its length, which is three `i32`s.
    let tap = |frame: &mut Frame, _, message: &str| {
        if let (true, [.., serial, 12]) = (message.contains("CallMembers"), &mut frame.head[..]) {
            *serial += 100;
        }
    };
    let outcome = in_time(move || run_tapped::<Guide>(tour(), 1, tap));
    assert!(outcome.unwrap_err().to_string().contains("messages between processes are lost"));
}

#[test]
fn only_the_process_that_has_a_payload_can_give_it_back() {
    const RECEIPT: [u8; 4] = (u32::MAX - 3).to_ne_bytes();
    let tap = |frame: &mut Frame, to: charmeuse::provider::PeId, _: &str| {
        if frame.head.starts_with(&RECEIPT) {
            // The one of PEs 0, 1 and 2 that is neither the sender nor the receiver.
            frame.from.0 = 3 - frame.from.0 - to.0;
        }
    };
    let outcome = in_time(move || run_tapped::<Guide>(tour().pes(3).processes(3), 1, tap));
    assert!(outcome.unwrap_err().to_string().contains("returned a buffer that it was not lent"));
}
