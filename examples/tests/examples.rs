//! Each example checks its own result; these run them on every layout.

use charmeuse::device::Backend;
use charmeuse_tests::{
    EVERYWHERE, Layout, ONE_PE, PROCESSES, TCP, command, launched, run, simulated,
};

const FIB: &str = env!("CARGO_BIN_EXE_fib");
const GUPS: &str = env!("CARGO_BIN_EXE_gups");
const HISTOGRAM: &str = env!("CARGO_BIN_EXE_histogram");
const JACOBI: &str = env!("CARGO_BIN_EXE_jacobi");
const JACOBI3D: &str = env!("CARGO_BIN_EXE_jacobi3d");
const JACOBI_DEVICE: &str = env!("CARGO_BIN_EXE_jacobi-device");
const MATMUL: &str = env!("CARGO_BIN_EXE_matmul");
const NQUEENS: &str = env!("CARGO_BIN_EXE_nqueens");
const OFFLOAD: &str = env!("CARGO_BIN_EXE_offload");
const RANKS: &str = env!("CARGO_BIN_EXE_ranks");
const SCALE: &str = env!("CARGO_BIN_EXE_scale");
const TRANSFERS: &str = env!("CARGO_BIN_EXE_transfers");

const MATCHES: &str = "matches the serial run\n";

fn layouts() -> impl Iterator<Item = Layout> {
    EVERYWHERE.into_iter().chain([Layout("+p4 +n2", Some("tcp,self"))]).chain(simulated(5))
}

/// The output of a program, which must be the same on every layout.
#[track_caller]
fn output_everywhere(program: &str, args: &str) -> String {
    let mut outputs = layouts().map(|on| (on, run(command(program, args, on)).succeeded()));
    let (_, first) = outputs.next().unwrap();
    for (layout, output) in outputs {
        assert_eq!(output, first, "`{args}` on {layout:?}");
    }
    first
}

#[test]
fn post_prints_its_sum() {
    assert_eq!(output_everywhere(env!("CARGO_BIN_EXE_post"), ""), "sum 36000\n");
}

#[test]
fn wavefront_counts_the_paths_through_its_grid() {
    assert_eq!(
        output_everywhere(env!("CARGO_BIN_EXE_wavefront"), ""),
        "114449595062769120 paths\n"
    );
}

#[test]
fn fib_computes_its_number() {
    assert_eq!(output_everywhere(FIB, "17 1"), "fib(17) = 1597\n");
    assert_eq!(output_everywhere(FIB, "10 10"), "fib(10) = 55\n");
}

#[test]
fn nqueens_counts_all_solutions() {
    assert_eq!(output_everywhere(NQUEENS, "8 4"), "8 queens: 92 solutions\n");
    // A chare for every board, and none of them is a solution.
    assert_eq!(output_everywhere(NQUEENS, "3 9"), "3 queens: 0 solutions\n");
}

#[test]
fn jacobi3d_matches_the_serial_run_with_one_checksum() {
    // Uneven blocks; one block; blocks of one cell; and halos too long to travel with their message.
    for problem in ["14 3 12", "5 1 3", "3 3 4", "67 2 2"] {
        let output = output_everywhere(JACOBI3D, problem);
        assert!(output.contains("\nchecksum ") && output.ends_with(MATCHES), "{output}");
    }
}

#[test]
fn matmul_matches_the_serial_run() {
    // Sections over all PEs; of one member; and blocks too long to travel with their message.
    for problem in ["5 3", "1 4", "2 33"] {
        assert!(output_everywhere(MATMUL, problem).ends_with(MATCHES));
    }
}

#[test]
fn histogram_matches_the_serial_run() {
    // Full batches and partial ones; and a process without keys.
    for problem in ["20000 4999", "3 1"] {
        assert!(output_everywhere(HISTOGRAM, problem).ends_with(MATCHES));
    }
}

#[test]
fn jacobi_matches_the_serial_run() {
    // Uneven tiles; one tile; tiles of one cell; and halos too long to travel with their message.
    for problem in ["61 4 30", "9 1 3", "3 3 5", "2060 2 2"] {
        for layout in EVERYWHERE.into_iter().chain(simulated(5)) {
            let output = run(command(JACOBI, problem, layout)).succeeded();
            assert!(output.ends_with(MATCHES), "{output}");
        }
    }
}

#[test]
fn one_jacobi_binary_runs_under_each_launcher_and_on_three_hosts() {
    for launcher in ["hydra -n 3", "mpirun -n 3", "hosts"] {
        let output = run(launched(JACOBI, &format!("{launcher} {{}} 2060 2 2 +p6"))).succeeded();
        assert!(output.contains("6 PEs") && output.ends_with(MATCHES), "{output}");
    }
}

#[test]
fn jacobi3d_md_and_gups_pass_on_each_network_across_three_hosts_under_each_launcher() {
    let programs = [
        (JACOBI3D, "14 3 6"),
        (env!("CARGO_BIN_EXE_md"), "3 1"),
        (GUPS, "--remote 100 --updates 1000 --words 100"),
    ];
    for (program, args) in programs {
        // Only jacobi3d's output has no times and no count of PEs, and it has the checksum's bits.
        let alone = run(command(program, args, ONE_PE)).succeeded();
        let expected = if program == JACOBI3D { &alone } else { alone.lines().last().unwrap() };
        for launcher in ["", "--mpirun"] {
            for provider in ["ucx", "ofi"] {
                let words = format!("hosts {launcher} {{}} {args} +p3 +provider {provider}");
                // Open MPI may warn of a race of its own as it starts a daemon.
                let run = run(launched(program, &words));
                assert!(
                    run.status == Some(0) && run.stdout.contains(expected) && !run.ucx_logged(),
                    "{run:#?}"
                );
            }
        }
    }
}

#[test]
fn gups_matches_the_serial_run() {
    for options in ["--eager --remote 30", "--deferred --remote 100"] {
        for layout in layouts() {
            let args = format!("{options} --updates 3000 --words 100");
            assert!(run(command(GUPS, &args, layout)).succeeded().ends_with(MATCHES));
        }
    }
}

#[test]
fn ranks_solves_with_the_same_bits_everywhere() {
    for (problem, start) in [("20", "16 ranks"), ("5 1", "1 ranks")] {
        let output = output_everywhere(RANKS, problem);
        assert!(output.starts_with(start) && output.ends_with("exact solution\n"), "{output}");
    }
}

#[test]
fn transfers_prints_a_row_for_each_case() {
    for layout in [Layout("+p2", None), PROCESSES, TCP, Layout("+p2 +sim 1", None)] {
        let output = run(command(TRANSFERS, "--quick", layout)).succeeded();
        let cases = Vec::from_iter(output.lines().map(|row| row.split_once(',').unwrap().0));
        assert_eq!((cases.len(), cases[1], cases[15]), (16, "put-8", "post-1048576"));
    }
}

#[test]
fn bad_arguments_are_refused() {
    let refused: [(_, &[_]); 12] = [
        (JACOBI_DEVICE, &["x", "4 5", "4 0", "8 2 0"]),
        (OFFLOAD, &["x", "0", "1 1 1"]),
        (GUPS, &["x", "--remote 101", "--words 0", "--updates"]),
        (RANKS, &["x", "8 9", "8 0", "5000"]),
        (TRANSFERS, &["x"]),
        (FIB, &["x", "-1", "91", "10 0", "10 2 1"]),
        (HISTOGRAM, &["x", "10 0", "10 2 1"]),
        (JACOBI, &["x", "4 5", "8 2 0", "8 2 1 1"]),
        (JACOBI3D, &["x", "4 5", "4 0", "5000", "8 2 1 1"]),
        (MATMUL, &["x", "0", "2 0", "2 2 2"]),
        (NQUEENS, &["x", "0", "21", "8 2 1"]),
        (SCALE, &["x", "--quick 1"]),
    ];
    for (program, mistakes) in refused {
        let usage = format!("usage: {} ", program.rsplit('/').next().unwrap());
        for args in mistakes {
            run(command(program, args, ONE_PE)).failed_with(&[&usage]);
        }
    }
}

#[test]
fn scale_prints_its_table() {
    for layout in layouts() {
        let output = run(command(SCALE, "--quick", layout)).succeeded();
        assert_eq!(output.lines().filter(|row| row.starts_with("  ")).count(), 18, "{output}");
    }
}

#[test]
fn workloads_prints_a_row_for_each_case() {
    for layout in [Layout("+p2", None), PROCESSES, TCP, Layout("+p2 +sim 1", None)] {
        for args in ["--quick", "--quick --vec"] {
            let output = run(command(env!("CARGO_BIN_EXE_workloads"), args, layout)).succeeded();
            let cases = Vec::from_iter(output.lines().map(|row| row.split_once(',').unwrap().0));
            assert_eq!((cases.len(), cases[0], cases[12]), (16, "self", "post-late-16777216"));
            assert_eq!(cases[13..], ["reduce", "spawn", "halo"]);
        }
    }
}

#[test]
fn patterns_prints_a_row_for_each_case() {
    for layout in [Layout("+p1", None), Layout("+p2", None), PROCESSES, Layout("+p3 +sim 1", None)]
    {
        let output = run(command(env!("CARGO_BIN_EXE_patterns"), "--quick", layout)).succeeded();
        let cases = Vec::from_iter(output.lines().map(|row| row.split_once(',').unwrap().0));
        assert_eq!((cases.len(), cases[0], cases[14]), (15, "stencil-1", "wavefront-await"));
    }
}

#[test]
fn tables_prints_a_row_for_each_variant() {
    for provider in ["shm 10", "ucx 10", "ofi 10", "sim 10"] {
        let output =
            run(command(env!("CARGO_BIN_EXE_tables"), provider, Layout("", None))).succeeded();
        let cases = Vec::from_iter(output.lines().map(|row| row.split_once(',').unwrap().0));
        assert_eq!(cases, ["unordered-8", "ordered-8", "unordered-2048", "ordered-2048"]);
    }
}

/// The host, OpenCL, and CUDA if there is a GPU.
fn backends() -> impl Iterator<Item = Backend> {
    let cuda = Backend::Cuda.device_count().is_ok().then_some(Backend::Cuda);
    [Backend::Host, Backend::OpenCl].into_iter().chain(cuda)
}

#[test]
fn jacobi_device_matches_the_serial_run() {
    // Uneven strips, and one strip of one row that is its own neighbour.
    for (backend, problem) in backends().flat_map(|it| [(it, "37 5 9"), (it, "1 1 3")]) {
        let is_thorough = backend == Backend::Host || problem.starts_with("37");
        for layout in layouts().take(if is_thorough { 7 } else { 1 }) {
            let args = format!("{problem} +device {backend}");
            let output = run(command(JACOBI_DEVICE, &args, layout)).succeeded();
            assert!(
                output.contains(&format!("{backend} device")) && output.ends_with(MATCHES),
                "{output}"
            );
        }
    }
}

#[test]
fn offload_matches_the_serial_run() {
    for backend in backends() {
        let output = run(command(OFFLOAD, &format!("1 3 +device {backend}"), ONE_PE)).succeeded();
        assert!(output.contains("% hidden") && output.ends_with(MATCHES), "{output}");
    }
}

#[test]
fn device_transfers_prints_a_row_for_each_case() {
    for backend in backends() {
        for layout in [Layout("+p2", None), PROCESSES] {
            let (program, args) =
                (env!("CARGO_BIN_EXE_device-transfers"), format!("--quick +device {backend}"));
            let output = run(command(program, &args, layout)).succeeded();
            let cases = Vec::from_iter(output.lines().map(|row| row.split_once(',').unwrap().0));
            assert_eq!((cases.len(), cases[0], cases[5]), (6, "post-8", "channel-1048576"));
        }
    }
}

#[test]
fn fields_prints_a_row_for_each_case() {
    for backend in backends() {
        let args = format!("{backend} 1");
        let output =
            run(command(env!("CARGO_BIN_EXE_fields"), &args, Layout("", None))).succeeded();
        assert_eq!(output.lines().filter(|row| row.contains(',')).count(), 10, "{output}");
    }
}

#[test]
fn imbalance_is_exact_under_each_balancer() {
    let names = ["greedy", "refine", "rotate", "comm", "none", "curve", "bisect", "tree", "auto"]
        .into_iter()
        .cycle();
    for (name, layout) in names.zip(layouts()) {
        let args = format!("13 3 20 +balancer {name} ++quiet");
        let output = run(command(env!("CARGO_BIN_EXE_imbalance"), &args, layout)).succeeded();
        assert!(output.ends_with(MATCHES), "{output}");
    }
}

/// What follows the first line of a program's output, which must be the same under each balancer.
fn ending_under_balancers(program: &str, args: &str) -> String {
    let flags = [
        "+p1",
        "+p3 +balancer curve",
        "+p4 +n2 +balancer bisect",
        "+p3 +sim 1 +balancer tree",
        "+p2 +balancer auto",
    ];
    let endings = flags.map(|flags| {
        let output =
            run(command(program, &format!("{args} ++quiet"), Layout(flags, None))).succeeded();
        output.split_once('\n').unwrap().1.to_owned()
    });
    assert!(endings.iter().all(|it| *it == endings[0]), "{endings:#?}");
    endings[0].clone()
}

#[test]
fn barnes_hut_matches_direct_summation_and_leaves_its_snapshots() {
    let folder = tempfile::tempdir().unwrap();
    let args = format!("1000 2 --save {}", folder.path().display());
    assert!(
        ending_under_balancers(env!("CARGO_BIN_EXE_barnes-hut"), &args)
            .ends_with("matches direct summation\n")
    );
    assert_eq!(folder.path().join("step-2.npy").metadata().unwrap().len(), 128 + 1000 * 6 * 8);
}

#[test]
fn amr_conserves_its_mass_as_blocks_split_and_merge() {
    let ending = ending_under_balancers(env!("CARGO_BIN_EXE_amr"), "4 12");
    assert!(ending.ends_with("mass is conserved\n") && !ending.contains(" 0 "), "{ending}");
}

#[test]
fn jacobi3d_restarts_on_fewer_pes_with_the_same_bits() {
    let unbroken = run(command(JACOBI3D, "14 3 12", ONE_PE)).succeeded();
    let (_, ending) = unbroken.split_once('\n').unwrap();
    for layouts in [["+p4", "+p3"], ["+p4 +n2", "+p3 +n3"], ["+p4 +sim 1", "+p3 +sim 2"]] {
        let (folder, [first, second]) =
            (tempfile::tempdir().unwrap(), layouts.map(|it| Layout(it, None)));
        let folder = folder.path().display();
        let whole = run(command(JACOBI3D, &format!("14 3 12 --save {folder}"), first)).succeeded();
        assert!(whole.ends_with(&format!("checkpoint: Written\n{ending}")), "{whole}");
        let rest = run(command(JACOBI3D, &format!("+restart {folder}"), second)).succeeded();
        assert_eq!(rest, format!("checkpoint: Restarted\n{ending}"));
    }
}

#[test]
fn md_conserves_its_energy_through_balancing_and_a_restart() {
    let md = |args: &str, flags| {
        run(command(env!("CARGO_BIN_EXE_md"), args, Layout(flags, None))).succeeded()
    };
    let (unbroken, folder) = (md("3 2", "+p1"), tempfile::tempdir().unwrap());
    let (first_phase, ending) = unbroken.split_once('\n').unwrap();
    assert!(
        ending.starts_with("step 40: 162 atoms") && ending.ends_with("is conserved\n"),
        "{ending}"
    );
    let (save, restart) = (
        format!("3 1 --save {}", folder.path().display()),
        format!("3 2 +restart {}", folder.path().display()),
    );
    for [first, second] in [
        ["+p4 +balancer greedy ++quiet", "+p2 +n2 +balancer comm ++quiet"],
        ["+p3 +sim 1 +balancer rotate ++quiet", "+p3 +balancer refine ++quiet"],
    ] {
        assert!(md(&save, first).starts_with(first_phase));
        assert_eq!(md(&restart, second), format!("checkpoint: Restarted\n{ending}"));
    }
}

#[test]
fn jacobi3d_and_md_go_on_from_cuts_that_they_know_nothing_of() {
    for (program, args) in
        [(JACOBI3D, "14 3 12"), (env!("CARGO_BIN_EXE_md"), "3 1 +balancer rotate ++quiet")]
    {
        let (unbroken, folder) =
            (run(command(program, args, ONE_PE)).succeeded(), tempfile::tempdir().unwrap());
        let args = format!("{args} +checkpoint {}", folder.path().display());
        // A simulation's clock makes sure that there is a cut.
        assert_eq!(
            run(command(program, &args, Layout("+p4 +every 5ms +sim 1", None))).succeeded(),
            unbroken
        );
        let rest = run(command(program, &args, Layout("+p3 +n3", None)));
        assert!(
            rest.stderr.starts_with("charmeuse: going on from") && rest.status == Some(0),
            "{rest:#?}"
        );
        assert!(!rest.stdout.is_empty() && unbroken.ends_with(&rest.stdout), "{rest:#?}");
    }
}

#[test]
fn jacobi_on_plain_threads_matches_the_serial_run() {
    let output = run(command(env!("CARGO_BIN_EXE_jacobi-threads"), "37 1 9", Layout("", None)));
    assert!(output.succeeded().ends_with(MATCHES));
}
