//! One binary under each launcher, on one host and on several.

use charmeuse_tests::{Layout, Run, command, launched, run};

const SCENARIOS: &str = env!("CARGO_BIN_EXE_scenarios");
const FEATURES: &str = env!("CARGO_BIN_EXE_features");
const LAUNCHERS: [&str; 2] = ["hydra", "mpirun"];

fn under(launcher: &str, words: &str) -> Run {
    run(launched(SCENARIOS, &format!("{launcher} {words}")))
}

#[test]
fn a_launchers_copies_are_one_job() {
    for launcher in LAUNCHERS {
        // Enough for a tree of two levels.
        assert_eq!(under(launcher, "-n 7 {} chain +p7").succeeded(), "passed\n");
        assert_eq!(under(launcher, "-n 2 {} echo ++ppn 3").succeeded(), "6 2 [\"echo\"]\n");
    }
}

#[test]
fn a_job_that_an_entry_starts_is_a_job_of_its_own() {
    let alone = "3 1 [\"echo\"]\n";
    for launcher in LAUNCHERS {
        for (how, expected) in [
            ("program", &*format!("{alone}2 2 [\"echo\"]\n1 1 [\"echo\"]\n")),
            ("sockets", alone),
            ("closing", alone),
            ("orphan", alone),
            ("library", alone),
            ("hydra", "4 2 [\"echo\"]\n"),
        ] {
            let output = under(launcher, &format!("-n 2 {{}} nested {how} +p2")).succeeded();
            // The launcher may put the two processes' output in either order.
            assert!(output.contains("passed\n"), "{how} under {launcher}: {output}");
            assert_eq!(output.replace("passed\n", ""), expected, "{how} under {launcher}");
        }
    }
}

#[test]
fn a_stale_pmi_descriptor_is_not_taken_from_the_program() {
    let mut command = command(SCENARIOS, "echo with-own-sockets", Layout("+p1", None));
    command.envs([("PMI_FD", "40"), ("PMI_RANK", "0"), ("PMI_SIZE", "2")]);
    run(command).failed_with(&["offers neither PMI-1 nor PMIx"]);
}

#[test]
fn processes_share_out_the_cores_that_they_have_in_common() {
    let each = (std::thread::available_parallelism().unwrap().get() / 2).max(1);
    for launcher in LAUNCHERS {
        let expected = format!("{} 2 [\"echo\"]\n", 2 * each);
        assert_eq!(under(launcher, "-n 2 {} echo").succeeded(), expected);
    }
}

#[test]
fn a_single_copy_can_start_more_itself() {
    for launcher in LAUNCHERS {
        assert_eq!(under(launcher, "-n 1 {} echo +p3 +n3").succeeded(), "3 3 [\"echo\"]\n");
    }
}

#[test]
fn an_exit_code_and_a_report_come_through_a_launcher() {
    for launcher in LAUNCHERS {
        assert_eq!(under(launcher, "-n 3 {} pending-exit +p3").status, Some(7));
        assert_eq!(under(launcher, "-n 6 {} exits failure-first +p6").status, Some(3));
        under(launcher, "-n 2 {} fail first-exits +p2").failed_with(&["process 0 ended before"]);
        let failed = under(launcher, "-n 7 {} fail all-panic +p7");
        failed.failed_with(&["entry act", "the reactor is on fire"]);
        under(launcher, "-n 2 {} fail stuck +p2").failed_with(&["a total of 0 came"]);
    }
}

#[test]
fn processes_that_disagree_are_named() {
    for launcher in LAUNCHERS {
        under(launcher, "-n 2 {} tree +p3 : -n 1 {} tree +p6")
            .failed_with(&["process 2 on ", "has `+p6`, and process 0 has `+p3`"]);
        under(launcher, &format!("-n 1 {{}} tree : -n 1 {FEATURES} arrays ranks")).failed_with(&[
            "process 1 on ",
            "runs the program `arrays_ci` (",
            "/features), and process 0 runs `",
            "/scenarios)",
        ]);
        under(launcher, "-n 2 {} tree +n3")
            .failed_with(&["`+n3` was given, but the launcher started 2"]);
        under(launcher, "-n 2 {} tree +p3").failed_with(&["3 PEs cannot be shared equally by 2"]);
    }
}

#[test]
fn a_bad_flag_in_one_process_or_in_all_is_reported_once() {
    for launcher in LAUNCHERS {
        under(launcher, "-n 5 {} tree : -n 1 {} tree +bad")
            .failed_with(&["process 5: unknown flag `+bad`"]);
        under(launcher, "-n 1 {} tree +provider mpi : -n 2 {} tree")
            .refused_with(&["there is no provider `mpi`"]);
        under(launcher, "-n 6 {} tree +bad").refused_with(&["unknown flag `+bad`", "+pN "]);
    }
}

#[test]
fn a_process_that_never_reaches_the_job_ends_it_after_the_time_out() {
    for launcher in LAUNCHERS {
        under(launcher, "-n 1 {} tree +timeout 1 : -n 1 sleep 600")
            .failed_with(&["process 0: ", "every process must reach `run`"]);
    }
}

#[test]
fn a_library_that_one_process_lacks_is_reported_once() {
    let lacking = "-n 5 {} tree +p6 +provider ucx : -n 1 env CHARMEUSE_LIBUCP=/nowhere {} tree +p6 +provider ucx";
    under("hydra", lacking).failed_with(&["process 5 on ", "libucx0"]);

    let run = under("mpirun", "-n 2 env CHARMEUSE_LIBPMIX=/nowhere {} tree");
    assert!(run.status == Some(1) && run.stderr.contains("libpmix2"), "{run:#?}");
}

#[test]
fn copies_of_an_unknown_launcher_are_refused_unless_they_are_wanted() {
    let copy = |choice| {
        let mut command = command(SCENARIOS, "tree", Layout("+p1", None));
        command.env("SLURM_STEP_NUM_TASKS", "4").env("CHARMEUSE_LAUNCHER", choice);
        run(command)
    };
    copy("").failed_with(&["SLURM_STEP_NUM_TASKS=4", "--mpi=pmix", "CHARMEUSE_LAUNCHER=none"]);
    assert_eq!(copy("none").succeeded(), "passed\n");
}

#[test]
fn a_failure_on_another_host_is_reported() {
    under("hosts", "{} fail panic +p3").failed_with(&["PE 2, chare Faulty[1]"]);
}
