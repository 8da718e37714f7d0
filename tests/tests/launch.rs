//! The command line, and what starting a job needs.

use std::collections::BTreeMap;

use charmeuse_tests::{Layout, PROCESSES, Run, THREADS, command, run};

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
fn only_several_processes_need_ucx() {
    let without_ucx = |layout| {
        let mut command = command(SCENARIOS, "tree", layout);
        command.env("CHARMEUSE_LIBUCP", "/nowhere/libucp.so");
        run(command)
    };
    assert_eq!(without_ucx(THREADS).succeeded(), "passed\n");
    without_ucx(PROCESSES).failed_with(&["libucx0", "CHARMEUSE_LIBUCP", "/nowhere/libucp.so"]);
}

#[test]
fn ucx_that_cannot_start_or_connect_is_reported_once() {
    run(command(SCENARIOS, "tree", Layout("+p3 +n3", Some("nonsense"))))
        .failed_with(&["UCX cannot"]);
    run(command(SCENARIOS, "tree", Layout("+p2 +n2", Some("self"))))
        .failed_with(&["UCX cannot reach PE 1"]);
}

#[test]
fn a_group_of_transports_draws_no_warning_and_leaves_sysv_out() {
    let output = run(command(SCENARIOS, "tree +info", Layout("+n2", Some("sm,self")))).succeeded();
    assert!(output.contains("posix/memory") && !output.contains("sysv"), "{output}");
}

#[test]
fn a_job_on_one_host_has_no_tcp_socket_unless_it_asks_for_tcp() {
    let sockets = |transports| {
        let mut command = command(SCENARIOS, "sockets", Layout("+p4 +n2", transports));
        command.env("UCX_NET_DEVICES", "all");
        if transports.is_none() {
            command.env_remove("UCX_TLS").env_remove("UCX_NET_DEVICES");
        }
        run(command).succeeded()
    };
    for transports in [None, Some("all"), Some("^cma")] {
        assert_eq!(sockets(transports), "0 listening, 0 connected\n".repeat(4), "{transports:?}");
    }
    // Each PE then listens, and the scenario checks that it does so on loopback only.
    assert_eq!(sockets(Some("tcp,self")).matches("2 listening").count(), 4);
}

#[test]
fn endpoints_open_only_when_they_are_used() {
    assert_eq!(
        run(command(SCENARIOS, "ring", Layout("+p16 +n16", Some("tcp,self")))).succeeded(),
        "passed\n"
    );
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
