//! The library's function on threads, on processes and in the simulator.

use pagerank::{Graph, pagerank, serial_pagerank};

#[track_caller]
fn assert_near(ranks: &[f64], expected: &[f64]) {
    assert_eq!(ranks.len(), expected.len());
    assert!(ranks.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-9), "{ranks:?}");
}

fn matches_the_serial_run(vertices: u32) {
    let graph = Graph::example(vertices);
    assert_near(&pagerank(&graph), &serial_pagerank(&graph));
}

#[charmeuse::test(pes = 3)]
fn on_threads() {
    [0, 1, 500].into_iter().for_each(matches_the_serial_run);
    // Solving a = (0.15 + 0.85 b) / 2 with a + b = 1 gives these.
    assert_near(&pagerank(&Graph::new(2, [(0, 1)])), &[20.0 / 57.0, 37.0 / 57.0]);
}

#[charmeuse::test(pes = 4, processes = 2, timeout = 180)]
fn on_processes() {
    [7, 500].into_iter().for_each(matches_the_serial_run);
}

#[charmeuse::test(pes = 2, sim = 0..20)]
fn in_the_simulator() {
    matches_the_serial_run(30);
}

#[test]
fn the_program_checks_its_result() {
    let output =
        std::process::Command::new(env!("CARGO_BIN_EXE_pagerank")).arg("1000").output().unwrap();
    assert!(output.stdout.ends_with(b"match the serial run\n"), "{output:?}");
}
