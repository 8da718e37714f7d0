//! The command line, and what starting a job needs.

use std::collections::BTreeMap;

use charmeuse_tests::{Layout, PROCESSES, Run, command, run};

const SCENARIOS: &str = env!("CARGO_BIN_EXE_scenarios");

fn with_flags(args: &str) -> Run {
    run(command(SCENARIOS, args, Layout("", None)))
}

#[test]
fn flags_shape_the_job_and_never_reach_the_program() {
    let echoed = |args| with_flags(args).succeeded();
    assert_eq!(echoed("+p3 echo ++local a ++quiet -b"), "3 1 [\"echo\", \"a\", \"-b\"]\n");
    assert_eq!(echoed("echo +p4 ++ppn 2"), "4 2 [\"echo\"]\n");
    assert_eq!(echoed("echo +n3 ++ppn 2 -- +p9"), "6 3 [\"echo\", \"--\", \"+p9\"]\n");
    let cores = std::thread::available_parallelism().unwrap();
    assert_eq!(echoed("echo"), format!("{cores} 1 [\"echo\"]\n"));
}

#[test]
fn help_lists_the_flags_and_runs_nothing() {
    let help = with_flags("echo +help").succeeded();
    assert!(help.contains("++ppn N") && !help.contains("echo"), "{help}");
}

#[test]
fn bad_flags_get_the_usage_message() {
    for (flags, cause) in [
        ("+p0", "must be 1 to 4096, not 0"),
        ("+p3 +n2", "3 PEs cannot be shared equally by 2 processes"),
        ("+p99999999999999999999999", "needs a number"),
        ("+threads", "unknown flag `+threads`"),
    ] {
        with_flags(&format!("echo {flags}")).refused_with(&[cause, "+pN "]);
    }
}

#[test]
fn the_launchers_own_flag_is_refused_from_a_user() {
    with_flags("++process 1:99 echo +n2").refused_with(&["++process"]);
    with_flags("++process 1:99 echo").refused_with(&["++process"]);
}

#[test]
fn code_before_the_job_can_read_standard_input_in_every_process() {
    assert!(with_flags("echo with-input +p2 +n2").succeeded().starts_with("2 2 "));
}

#[test]
fn a_second_job_of_several_processes_is_refused() {
    let run = run(command(SCENARIOS, "with-earlier-job", PROCESSES));
    run.failed_with(&["only one job of several processes"]);
    assert_eq!(run.stdout, "passed\n");
}

#[test]
fn lines_of_different_pes_do_not_mix() {
    let run = run(command(SCENARIOS, "lines", Layout("+p8 +n4", None)));
    let expected = (0..8).flat_map(|pe| vec![pe.to_string().repeat(10_000); 100]);
    for text in [&run.stdout, &run.stderr] {
        let mut lines = Vec::from_iter(text.lines());
        lines.sort_unstable();
        assert!(run.status == Some(0) && expected.clone().eq(lines));
    }
}

#[test]
fn pinning_keeps_to_the_inherited_mask() {
    let mask = rustix::thread::sched_getaffinity(None).unwrap();
    let cores =
        Vec::from_iter((0..1024).filter(|&cpu| mask.is_set(cpu)).map(|cpu| cpu.to_string()));
    // The cores of each PE, in order.
    let pinned = |mask: &[String], flags: &str| {
        let args = format!("-c {} {SCENARIOS} cores {flags}", mask.join(","));
        let output = run(command("taskset", &args, Layout("", None))).succeeded();
        let lines = BTreeMap::from_iter(output.lines().map(|line| line.split_once(' ').unwrap()));
        Vec::from_iter(lines.into_values().map(str::to_owned))
    };
    let (last, last_two) = (&cores[cores.len() - 1..], &cores[cores.len().saturating_sub(2)..]);
    assert_eq!(pinned(last, "+p2 +n2 +setcpuaffinity"), [last, last].concat());
    for flags in ["+p4 +pin", "+p4 +n2 +pin", "+p4 +n4 +pin"] {
        assert_eq!(
            pinned(last_two, flags),
            Vec::from_iter(last_two.iter().cloned().cycle().take(4))
        );
    }
    assert!(last_two.len() == 1 || !last_two.contains(&pinned(last_two, "+p1")[0]));
}
