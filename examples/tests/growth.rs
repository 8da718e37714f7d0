//! Each case of `growth` takes at most n log n instructions, and gives back what its burst took.
//!
//! Cachegrind counts the instructions of one PE or of a simulation, which do not depend on the machine's speed or load.

use charmeuse_tests::{Layout, MIXED, ONE_PE, command, run};

const GROWTH: &str = env!("CARGO_BIN_EXE_growth");
const SIMULATED: Layout = Layout("+p2 +sim 1", None);

/// How many instructions one run of a case takes.
fn instructions(case: &str, size: usize, Layout(flags, _): Layout) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let counts = folder.path().join("counts");
    let mut valgrind = std::process::Command::new("valgrind");
    valgrind.args(["-q", "--tool=cachegrind", "--cache-sim=no", "--log-file=/dev/null"]);
    valgrind.arg(format!("--cachegrind-out-file={}", counts.display())).arg(GROWTH);
    valgrind.args(["--once", &size.to_string(), case]).args(flags.split(' '));
    run(valgrind).succeeded();
    let counts = std::fs::read_to_string(counts).unwrap();
    counts.lines().find_map(|line| line.strip_prefix("summary: ")).unwrap().parse().unwrap()
}

/// Checks that ten times the `size` costs at most 15 times the instructions, beyond those of the job's start.
fn check_cost(case: &str, size: usize, layout: Layout) {
    let [start, small, large] = [1, size, 10 * size].map(|size| instructions(case, size, layout));
    let growth = (large - start) / (small - start);
    assert!(growth < 15.0, "{case}: ten times the size takes {growth:.1} times the instructions");
}

/// The KiB that a case keeps, and that it takes at the most.
fn memory(case: &str, size: usize, layout: Layout) -> (usize, usize) {
    let table = run(command(GROWTH, &format!("--once {size} {case}"), layout)).succeeded();
    let mut cells = table.rsplit('|').filter_map(|cell| cell.trim().parse::<usize>().ok());
    (cells.next().unwrap(), cells.next().unwrap())
}

/// Checks that at most a tenth of a case's memory stays.
fn check_memory(case: &str, size: usize) {
    let (kept, peak) = memory(case, size, ONE_PE);
    assert!(kept <= peak / 10, "{case} keeps {kept} of {peak} KiB");
}

/// Declares a test for each case. It has the smaller size and the layout for its counts, and may have the size of a
/// burst for its memory.
macro_rules! cases {
    ($($test:ident: $case:literal $size:literal on $layout:ident $(, burst $burst:literal)?;)*) => {$(
        #[test]
        fn $test() {
            check_cost($case, $size, $layout);
            $(check_memory($case, $burst);)?
        }
    )*};
}

cases! {
    queued_calls: "queued-calls" 1000 on ONE_PE, burst 5000;
    prioritised_calls: "prioritised-calls" 300 on ONE_PE, burst 5000;
    replies: "replies" 200 on ONE_PE, burst 5000;
    timers: "timers" 300 on ONE_PE, burst 5000;
    abandoned_replies: "abandoned-replies" 300 on ONE_PE, burst 5000;
    late_whens: "late-whens" 200 on ONE_PE, burst 5000;
    early_whens: "early-whens" 200 on ONE_PE, burst 5000;
    awaited_whens: "awaited-whens" 100 on ONE_PE, burst 5000;
    late_posts: "late-posts" 200 on ONE_PE, burst 5000;
    late_posts_after_a_burst: "late-posts-after-burst" 200 on ONE_PE, burst 2000;
    insertions: "insertions" 100 on ONE_PE, burst 5000;
    moves: "moves" 30 on SIMULATED;
    moves_with_waiting_messages: "moves-with-waiting-messages" 50 on SIMULATED;
    calls_to_a_mover: "calls-to-a-mover" 300 on SIMULATED;
    broadcasts_to_movers: "broadcasts-to-movers" 120 on SIMULATED;
    moves_ahead_of_reductions: "moves-ahead-of-reductions" 200 on SIMULATED, burst 5000;
    broadcasts_to_a_survivor: "broadcasts-to-a-survivor" 200 on ONE_PE, burst 5000;
    early_messages: "early-messages" 200 on ONE_PE, burst 5000;
    emptied_bound_arrays: "emptied-bound-arrays" 70 on ONE_PE;
    destroyed_collections: "destroyed-collections" 40 on ONE_PE, burst 2000;
    steps_after_emptied_arrays: "steps-after-emptied-arrays" 70 on ONE_PE;
    step_of_many_arrays: "step-of-many-arrays" 50 on ONE_PE, burst 1000;
    lent_parts: "lent-parts" 300 on ONE_PE, burst 5000;
    cancelled_posts: "cancelled-posts" 300 on ONE_PE, burst 5000;
    segments: "segments" 100 on ONE_PE, burst 5000;
    ranks_any_source: "ranks-any-source" 200 on ONE_PE, burst 5000;
    ranks_any_tag: "ranks-any-tag" 100 on ONE_PE, burst 2000;
    ranks_split: "ranks-split" 50 on ONE_PE, burst 2000;
    ranks_completion_order: "ranks-completion-order" 200 on ONE_PE, burst 5000;
    ranks_abandoned_probes: "ranks-abandoned-probes" 200 on ONE_PE, burst 5000;
    channel_messages: "channel-messages" 200 on ONE_PE, burst 5000;
    quiescences: "quiescences" 30 on ONE_PE;
    quiescences_with_the_providers_tags: "quiescences" 30 on SIMULATED;
}

#[test]
fn every_case_runs_across_threads_and_processes() {
    assert!(run(command(GROWTH, "20", MIXED)).succeeded().contains("| moves | 200 |"));
}

#[test]
fn an_emptied_array_keeps_under_100_bytes_and_a_destroyed_collection_none() {
    for (case, most) in [
        ("emptied-arrays", 100),
        ("emptied-bound-arrays", 100),
        ("destroyed-arrays", 4),
        ("destroyed-arrays-with-sections", 4),
    ] {
        let [few, many] = [1024, 3072].map(|size| memory(case, size, ONE_PE).0);
        let bytes = many.saturating_sub(few) / 2;
        assert!(bytes < most, "{case}: each keeps {bytes} bytes");
    }
}

#[test]
fn a_move_gives_no_sdag_state_to_an_element_that_had_none() {
    let [few, many] = [1024, 3072].map(|size| memory("moves-of-survivors", size, SIMULATED).0);
    let bytes = many.saturating_sub(few) / 2;
    assert!(bytes < 500, "each element keeps {bytes} bytes");
}
