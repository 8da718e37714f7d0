//! Each example checks its own result; these run them on every layout.

use charmeuse_tests::{EVERYWHERE, Layout, ONE_PE, PROCESSES, TCP, command, run};

const JACOBI: &str = env!("CARGO_BIN_EXE_jacobi");

#[test]
fn post_prints_its_sum() {
    for layout in EVERYWHERE {
        assert_eq!(run(command(env!("CARGO_BIN_EXE_post"), "", layout)).succeeded(), "sum 36000\n");
    }
}

#[test]
fn jacobi_matches_the_serial_run() {
    // Uneven tiles; one tile; tiles of one cell; and halos too long to travel with their message.
    for problem in ["61 4 30", "9 1 3", "3 3 5", "2060 2 2"] {
        for layout in EVERYWHERE {
            let output = run(command(JACOBI, problem, layout)).succeeded();
            assert!(output.ends_with("matches the serial run\n"), "{output}");
        }
    }
}

#[test]
fn jacobi_refuses_bad_arguments() {
    for args in ["x", "4 5", "8 2 0", "8 2 1 1"] {
        run(command(JACOBI, args, ONE_PE)).failed_with(&["usage: jacobi"]);
    }
}

#[test]
fn workloads_prints_a_row_for_each_case() {
    for layout in [Layout("+p2", None), PROCESSES, TCP] {
        for args in ["--quick", "--quick --vec"] {
            let output = run(command(env!("CARGO_BIN_EXE_workloads"), args, layout)).succeeded();
            let cases = Vec::from_iter(output.lines().map(|row| row.split_once(',').unwrap().0));
            assert_eq!((cases.len(), cases[0], cases[12]), (13, "self", "post-late-16777216"));
        }
    }
}
