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

/// Checks that at most a tenth of a case's memory stays.
fn check_memory(case: &str, size: usize) {
    let table = run(command(GROWTH, &format!("--once {size} {case}"), ONE_PE)).succeeded();
    let mut cells = table.rsplit('|').filter_map(|cell| cell.trim().parse::<usize>().ok());
    let (kept, peak) = (cells.next().unwrap(), cells.next().unwrap());
    assert!(kept <= peak / 10, "{table}");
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
