//! Which providers a job uses, what each of them opens, and a sample of whole programs on each.
//!
//! `tests/matrix` runs all other programs on libfabric too.

use std::collections::BTreeSet;
use std::process::Command;

use charmeuse_tests::{Layout, Run, command, launched, run};

const SCENARIOS: &str = env!("CARGO_BIN_EXE_scenarios");
const NO_UCX: (&str, &str) = ("CHARMEUSE_LIBUCP", "/nowhere/libucp.so");
const NO_LIBFABRIC: (&str, &str) = ("CHARMEUSE_LIBFABRIC", "/nowhere/libfabric.so");

fn run_with(mut command: Command, variables: &[(&str, &str)]) -> Run {
    command.env_remove("UCX_TLS").env_remove("UCX_NET_DEVICES").env_remove("FI_PROVIDER");
    command.envs(variables.iter().copied());
    run(command)
}

fn here(args: &str, variables: &[(&str, &str)]) -> Run {
    run_with(command(SCENARIOS, args, Layout("", None)), variables)
}

fn under(words: &str, variables: &[(&str, &str)]) -> Run {
    run_with(launched(SCENARIOS, words), variables)
}

#[track_caller]
fn assert_has(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in {text}"));
}

/// The different ways between processes that `+info` has listed.
fn routes(output: &str) -> Vec<&str> {
    BTreeSet::from_iter(output.lines().filter_map(|line| line.split(", by ").nth(1)))
        .into_iter()
        .collect()
}

fn passes_the_sample(flags: &str, variables: &[(&str, &str)]) {
    let sample = [
        "paths",
        "frames",
        "chain",
        "late-posts",
        "wake",
        "rma copies",
        "rma freeing",
        "channel sizes",
        "channel truncated",
        "ranks order",
        "device paths +device host",
    ];
    for scenario in sample {
        assert_eq!(here(&format!("{scenario} +p4 +n2 {flags}"), variables).succeeded(), "passed\n");
    }
    here(&format!("fail kill-busy +p3 +n3 {flags}"), variables)
        .failed_with(&["process 2 ended", "SIGKILL"]);
}

#[test]
fn programs_run_on_libfabrics_tcp() {
    passes_the_sample("+provider ofi", &[("FI_PROVIDER", "tcp"), NO_UCX]);
}

#[test]
fn programs_run_on_libfabrics_shared_memory() {
    passes_the_sample("+provider ofi", &[("FI_PROVIDER", "shm"), NO_UCX]);
}

#[test]
fn programs_run_on_the_shared_memory_of_ucx() {
    // UCX 1.13 aborts a process whose cross-memory read finds its peer gone.
    passes_the_sample("+provider ucx", &[("UCX_TLS", "^cma")]);
}

#[test]
fn programs_run_on_endpoints_that_pes_share() {
    passes_the_sample("+provider ucx +endpoints 1", &[("UCX_TLS", "tcp,self")]);
    let sockets =
        here("sockets +p8 +n2 +provider ofi +endpoints 2 +info", &[("FI_PROVIDER", "tcp")])
            .succeeded();
    assert_has(&sockets, &["the 4 PEs of each process share 2 of its endpoints"]);
    assert_eq!(sockets.matches("2 listening").count(), 8, "{sockets}");
}

#[test]
fn programs_run_on_shared_memory_and_a_network_together() {
    for (flags, network) in [("", "ucx: tcp/eth0"), ("+provider shm,ofi", "/eth0")] {
        for scenario in [
            "paths",
            "chain",
            "rma copies",
            "rma atomics",
            "channel sizes",
            "device paths +device host",
        ] {
            let output = under(&format!("hosts --each 2 {{}} {scenario} +p6 +info {flags}"), &[])
                .succeeded();
            let routes = routes(&output);
            assert!(routes.len() == 2 && routes.iter().any(|it| it.ends_with(network)), "{output}");
            assert_has(
                &output,
                &[
                    "\nprocess 5 on host3, pid ",
                    "to process 4, by shm: shared memory\n",
                    "\npassed\n",
                ],
            );
        }
    }
}

#[test]
fn a_job_on_one_host_needs_no_library() {
    let output = here("paths +p6 +n3 +info", &[NO_UCX, NO_LIBFABRIC]).succeeded();
    assert_has(
        &output,
        &[
            "\nprovider shm: shared memory\n  messages v1, messages v1 (ordered), transfers v1, tagged v1, segments v1, ",
            "\nprovider ucx: not available: ",
            "\nusing shm, because all processes can share memory\n",
            ": PEs 0 to 1\n  to processes 1 to 2, by shm: shared memory\n",
            "\npassed\n",
        ],
    );
}

#[test]
fn a_job_on_several_hosts_takes_a_network_that_loads() {
    let on_hosts = |variables: &[_]| under("hosts {} tree +p3 +info", variables);
    assert_has(
        &on_hosts(&[]).succeeded(),
        &["\nusing shm and ucx, because ", "no device faster than TCP\n"],
    );
    assert_has(
        &on_hosts(&[NO_UCX]).succeeded(),
        &["\nusing shm and ofi, because ", "\nprovider ofi: libfabric "],
    );
    let one_lacks_ucx = "hydra -n 1 {} tree +p2 +info : -n 1 env CHARMEUSE_LIBUCP=/nowhere unshare --user --map-root-user {} tree +p2 +info";
    assert_has(
        &under(one_lacks_ucx, &[]).succeeded(),
        &["\nusing shm and ofi, because ", "\npassed\n"],
    );
    on_hosts(&[NO_UCX, NO_LIBFABRIC]).failed_with(&[
        "`ucx` in process 0 on host1",
        "libucx0",
        "libfabric1",
    ]);
    under("hosts {} tree +p3 +provider shm", &[])
        .failed_with(&["process 1 on host2 cannot share memory"]);
}

#[test]
fn tcp_on_a_host_with_a_faster_device_draws_one_warning() {
    for flags in ["", "+provider ofi"] {
        let run = under(&format!("hosts --idle-device {{}} tree +p3 {flags}"), &[]);
        assert_eq!(
            (run.status, &*run.stdout, run.stderr.matches("charmeuse: ").count()),
            (Some(0), "passed\n", 1),
            "{run:#?}"
        );
        assert_has(
            &run.stderr,
            &["warning: process 0 on host1 has the faster device cxi0, but `", "goes over tcp"],
        );
    }
}

#[test]
fn a_named_library_that_cannot_load_start_or_connect_is_reported_once() {
    here("tree +n2 +provider ucx", &[NO_UCX]).failed_with(&["libucx0", NO_UCX.0, NO_UCX.1]);
    here("tree +n2 +provider ofi", &[NO_LIBFABRIC]).failed_with(&[
        "libfabric1",
        NO_LIBFABRIC.0,
        NO_LIBFABRIC.1,
    ]);
    here("tree +p3 +n3 +provider ofi", &[("FI_PROVIDER", "nonsense")])
        .failed_with(&["check FI_PROVIDER"]);
    here("tree +p3 +n3", &[("UCX_TLS", "nonsense")]).failed_with(&["UCX cannot"]);
    here("tree +p2 +n2", &[("UCX_TLS", "self")]).failed_with(&["UCX cannot reach PE 1"]);
    let mixed = "hydra -n 1 env FI_PROVIDER=tcp {} tree +p2 +provider ofi : -n 1 env FI_PROVIDER=shm {} tree +p2 +provider ofi";
    under(mixed, &[]).failed_with(&["PE 1 has libfabric's `shm`", "choose one with FI_PROVIDER"]);
}

#[test]
fn the_settings_of_the_user_and_the_site_stand() {
    let route = |flags, variables: &[_]| {
        routes(&here(&format!("tree +p2 +n2 +info {flags}"), variables).succeeded()).concat()
    };
    assert_eq!(route("", &[("UCX_TLS", "tcp,self")]), "ucx: tcp/lo");
    assert_eq!(route("", &[("UCX_TLS", "^posix")]), "shm: shared memory");
    assert!(route("+provider ucx", &[("UCX_TLS", "^posix")]).starts_with("ucx: sysv/memory"));
    assert!(route("+provider ucx", &[("UCX_TLS", "sm,self")]).starts_with("ucx: posix/memory"));

    let site = tempfile::tempdir().unwrap();
    std::fs::write(site.path().join("ucx.conf"), "UCX_TLS=tcp,self\n").unwrap();
    assert_eq!(route("+provider ucx", &[("HOME", site.path().to_str().unwrap())]), "ucx: tcp/lo");
}

#[test]
fn a_job_on_one_host_has_no_tcp_socket_unless_it_asks_for_tcp() {
    let none = |count| "0 listening, 0 connected\n".repeat(count);
    for flags in ["", "+provider ucx", "+provider shm,ofi"] {
        assert_eq!(here(&format!("sockets +p4 +n2 {flags}"), &[]).succeeded(), none(4), "{flags}");
    }
    assert_eq!(under("hydra -n 6 {} sockets +p6", &[]).succeeded(), none(6));
    // The one connection is from the PMIx library to its launcher.
    assert_eq!(
        under("mpirun -n 3 {} sockets +p6", &[]).succeeded(),
        "0 listening, 1 connected\n".repeat(6)
    );
    // Each PE then listens, and the scenario checks that it does so on loopback only.
    let tcp = [("UCX_TLS", "tcp,self"), ("UCX_NET_DEVICES", "all"), ("FI_PROVIDER", "tcp")];
    for flags in ["", "+provider ofi"] {
        assert_eq!(
            here(&format!("sockets +p4 +n2 {flags}"), &tcp)
                .succeeded()
                .matches("2 listening")
                .count(),
            4
        );
    }
}

#[test]
fn connections_open_only_when_they_are_used() {
    assert_eq!(here("ring +p16 +n16", &[("UCX_TLS", "tcp,self")]).succeeded(), "passed\n");
}

/// The hosts of `tests/launch` share an IPC namespace, as containers often do, but not a network.
#[test]
fn containers_that_share_ipc_use_their_network_or_fail_with_the_cause() {
    let limited_to =
        |transports| under("hosts {} chain +p3 +provider ucx", &[("UCX_TLS", transports)]);
    assert_eq!(limited_to("sm,tcp,self").succeeded(), "passed\n");
    limited_to("sm,self").failed_with(&["different network namespaces"]);

    let unconnected = under("hydra -n 1 {} tree +p2 : -n 1 unshare --net {} tree +p2", &[]);
    unconnected.failed_with(&["process 1 cannot reach process 0", "share no loopback interface"]);
}

#[test]
fn shared_memory_grows_with_the_pes_and_its_maps_with_the_processes() {
    for (pes, processes) in [(32, 2), (16, 16)] {
        let output = here(&format!("crowd +p{pes} +n{processes}"), &[]).succeeded();
        let numbers = Vec::from_iter(output.split(' ').flat_map(str::parse::<usize>));
        assert!(
            (100..=1024).contains(&numbers[0]) && (2..=2 * processes + 1).contains(&numbers[1]),
            "{output}"
        );
    }
}

#[test]
fn a_limit_of_the_system_is_named() {
    let few_files = |flags| {
        let args = format!("--nofile=100 {SCENARIOS} crowd +p128 +n2 {flags}");
        run_with(command("prlimit", &args, Layout("", None)), &[("FI_PROVIDER", "tcp")])
    };
    for flags in ["", "+provider ucx", "+provider ofi"] {
        few_files(flags).failed_with(&["100 open files (`ulimit -n`)"]);
    }
    here("crowd with-few-maps +p128 +n2", &[])
        .failed_with(&["cannot run 64 PEs", "vm.max_map_count"]);

    let small = |flags: &str| {
        let mut command = Command::new("unshare");
        let script = format!(
            "mount -t tmpfs -o size=1m tmpfs /dev/shm && exec \"$0\" crowd +p8 +n2 {flags}"
        );
        command.args(["--user", "--map-root-user", "--mount", "sh", "-c", &script, SCENARIOS]);
        run_with(command, &[("FI_PROVIDER", "shm")])
    };
    small("").succeeded();
    for flags in ["+provider ucx", "+provider ofi"] {
        small(flags).failed_with(&["/dev/shm has only ", " of its 1024 KiB free"]);
    }
}

#[test]
fn a_file_that_libfabric_has_left_for_a_killed_process_is_no_obstacle() {
    // The shell has a `/dev/shm` of its own, and its process id becomes the job's.
    let script = r#"mount -t tmpfs tmpfs /dev/shm && head -c 4096 /dev/zero >"/dev/shm/$$:0:0" && exec "$0" "$@""#;
    let mut job = command("unshare", "--user --map-root-user --mount sh -c", Layout("", None));
    job.args([script, SCENARIOS, "chain", "+p2", "+n2", "+provider", "ofi"])
        .env("FI_PROVIDER", "shm");
    assert_eq!(run(job).succeeded(), "passed\n");
}
