//! Runtimes that the processes of a launcher join, and each way in which those can disagree.

use charmeuse_tests::{Layout, command, launched, run};

const JOINED: &str = env!("CARGO_BIN_EXE_joined");

fn output(words: &str) -> String {
    run(launched(JOINED, words)).succeeded()
}

#[test]
fn calls_and_runtimes_follow_each_other() {
    assert_eq!(run(command(JOINED, "exchange", Layout("", None))).succeeded(), "passed\n");
    assert_eq!(output("hydra -n 6 {} exchange"), "passed\n".repeat(6));
    assert_eq!(output("mpirun -n 2 {} exchange"), "passed\n".repeat(2));
    assert_eq!(output("hosts {} exchange"), "passed\n".repeat(3));
}

#[test]
fn a_mistake_of_one_process_is_an_error_in_all() {
    for (scenario, cause) in [
        ("failure", "one closure has failed"),
        ("second", "have a runtime together already"),
        ("other-chares", "process 2 on"),
        ("simulated", "a simulation is one process"),
        ("other-call", "disagree on a call: process 2 is in `call` (tests/src/bin/joined.rs:"),
        ("other-once", "the value of `once` is a `u32` here, but not in process 0"),
        ("no-call", "process 2 is in `shut_down`"),
        ("absent", "process 2 has not made a call that others wait in"),
        ("unwinding", "has panicked"),
    ] {
        let output = output(&format!("hydra -n 3 {{}} {scenario}"));
        assert_eq!(
            output.lines().filter(|line| line.contains(cause)).count(),
            3,
            "{scenario}: {output}"
        );
    }
}
