//! `+trace` and `+stats`.

use std::collections::BTreeMap;

use charmeuse_tests::{
    Layout, MIXED, ONE_PE, PROCESSES, Run, TCP, THREADS, command, launched, passes, run, simulated,
};
use serde::Deserialize;
use serde_json::Value;

const FEATURES: &str = env!("CARGO_BIN_EXE_features");

#[derive(Debug, Deserialize)]
struct Event {
    name: String,
    ph: char,
    ts: f64,
    #[serde(default)]
    dur: f64,
    #[serde(default)]
    tid: u32,
    id: Option<String>,
    #[serde(default)]
    args: Value,
}

impl Event {
    fn nanos(&self) -> (i64, i64) {
        let nanos = |micros: f64| (micros * 1e3).round() as i64;
        (nanos(self.ts), nanos(self.ts) + nanos(self.dur))
    }
}

struct Trace(Vec<Event>);

impl Trace {
    /// Runs the command that `make` gives for some arguments.
    fn of(scenario: &str, make: impl FnOnce(&str) -> std::process::Command) -> (Run, Self) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let run = run(make(&format!("traced {scenario} +trace {}", file.path().display())));
        let trace = serde_json::from_slice(&std::fs::read(file).unwrap());
        let trace = Self(trace.unwrap_or_else(|error| panic!("{error}: {run:#?}")));
        (run, trace)
    }

    fn with_phase(&self, phase: char) -> impl Iterator<Item = &Event> {
        self.0.iter().filter(move |event| event.ph == phase)
    }

    fn count(&self, name: &str) -> usize {
        self.0.iter().filter(|event| event.name == name && event.ph != 'e').count()
    }

    /// The innermost slice that a point is strictly in, but for a send's own.
    fn around(&self, point: &Event) -> &str {
        let time = point.nanos().0;
        let begun = || self.with_phase('X').filter(|it| it.tid == point.tid && it.nanos().0 < time);
        // Perfetto looks no further than this.
        assert!(begun().max_by_key(|it| it.nanos().0).is_some_and(|last| time < last.nanos().1));
        let around = begun().filter(|it| time < it.nanos().1 && it.name != "send");
        around.max_by_key(|it| it.nanos().0).map_or("the runtime", |slice| &slice.name)
    }

    /// How many go from a slice of one name to one of another.
    fn arrows(&self) -> BTreeMap<(&str, &str), usize> {
        let tails = BTreeMap::from_iter(self.with_phase('s').map(|tail| (&tail.id, tail)));
        assert_eq!(tails.len(), self.with_phase('f').count());
        let mut arrows = BTreeMap::new();
        for head in self.with_phase('f') {
            assert!(tails[&head.id].ts < head.ts);
            *arrows.entry((self.around(tails[&head.id]), self.around(head))).or_default() += 1;
        }
        arrows
    }

    fn check_nesting(&self) {
        for outer in self.with_phase('X') {
            let (start, end) = outer.nanos();
            let begins_within =
                |it: &&Event| it.tid == outer.tid && (start..end).contains(&it.nanos().0);
            let overhang = self.with_phase('X').filter(begins_within).find(|it| it.nanos().1 > end);
            assert!(overhang.is_none(), "{overhang:?} overhangs {outer:?}");
        }
    }

    /// Checks all that the scenario `sample` does. Arrows between processes rest on the wall clock.
    fn check_sample(&self, pes: usize) {
        const SPAN: &str = "a \"quote\", a \\, a\nnew line, \u{1} and \u{e9}";
        self.check_nesting();
        for (name, count) in [
            ("thread_name", pes),
            ("Subject::Subject", pes),
            ("Subject::greet", pes),
            ("Subject::take (post)", 3),
            ("Subject::take", 3),
            ("Subject::count", 5),
            ("post", 2 * pes + 1),
            ("match", 3),
            ("leave", 1),
            ("arrive", 1),
            (SPAN, 1),
            ("7", 1),
            ("dropped", pes + 1),
        ] {
            assert_eq!(self.count(name), count, "{name}");
        }
        assert_eq!(self.count("copy") + self.count("fetch"), 3);
        let arrows = self.arrows();
        assert_eq!(arrows[&(SPAN, "Subject::greet")], pes);
        assert_eq!(arrows[&(SPAN, "Subject::greetSome")], 2);
        assert_eq!(arrows[&("Main::run", "Subject::take (post)")], 3);
        assert!(!arrows.contains_key(&("Main::run", "Subject::take")));
        assert_eq!(arrows[&("leave", "arrive")], 1);
        let late =
            self.0.iter().find(|it| it.name == "match" && it.args["tag"] == "tag 2").unwrap();
        assert_eq!(late.args["bytes"], 160_000);
        assert_eq!(late.args["chare"], format!("Subject[{}]", pes - 1));
    }
}

#[test]
fn one_trace_has_the_entries_arrows_posts_moves_and_spans_of_all_pes() {
    let simulation = Layout("+p3 +sim 1", None);
    for (layout, pes) in [(THREADS, 4), (PROCESSES, 2), (MIXED, 4), (TCP, 2), (simulation, 3)] {
        let (run, trace) = Trace::of("sample", |args| command(FEATURES, args, layout));
        assert_eq!(run.succeeded(), "passed\n");
        trace.check_sample(pes);
        // The last PE has to wait for its late post.
        assert!(trace.count("idle") > 0 || layout.0 == simulation.0, "{layout:?}");
    }
}

#[test]
fn a_launchers_processes_pass_their_events_up_their_tree() {
    let launch = |args: &str| launched(FEATURES, &format!("hydra -n 7 {{}} {args} ++ppn 1"));
    let (run, trace) = Trace::of("sample", launch);
    assert_eq!(run.succeeded(), "passed\n");
    trace.check_sample(7);
}

#[test]
fn a_job_that_fails_has_its_trace() {
    let (run, trace) = Trace::of("failure", |args| command(FEATURES, args, MIXED));
    run.failed_with(&["on purpose"]);
    assert_eq!(trace.count("Subject::take"), 3);
}

#[test]
fn a_pe_that_is_stuck_has_its_earlier_events() {
    let (run, trace) = Trace::of("stuck", |args| command(FEATURES, args, THREADS));
    run.failed_with(&["on purpose"]);
    assert_eq!((trace.count("Subject::greet"), trace.count("thread_name")), (1, 4));
}

#[test]
fn a_traced_broadcast_is_not_copied_for_all_members_at_once() {
    passes(FEATURES, "traced wide +trace /dev/null", [ONE_PE]);
}

#[test]
fn a_long_trace_loses_no_event_and_takes_bounded_memory() {
    let (run, trace) = Trace::of("flood", |args| command(FEATURES, args, PROCESSES));
    assert_eq!(run.succeeded(), "passed\n");
    assert_eq!(trace.count("Subject::greet"), 60_000);
}

#[test]
fn a_trace_that_cannot_be_written_fails_the_job_before_it_starts() {
    for (file, cause) in [("/dev/full", "No space left"), ("/dev/null/trace", "Not a directory")] {
        for layout in [THREADS, PROCESSES, Layout("+sim 1", None)] {
            let run = run(command(FEATURES, &format!("traced sample +trace {file}"), layout));
            run.failed_with(&[&format!("cannot write the trace {file}: {cause}")]);
            assert_eq!(run.stdout, "");
        }
    }
}

#[test]
fn statistics_count_runs_bytes_and_early_and_late_posts() {
    for layout in [THREADS, MIXED, Layout("+p4 +sim 2", None)] {
        let run = run(command(FEATURES, "traced sample +stats", layout));
        assert_eq!((run.status, &*run.stdout), (Some(0), "passed\n"), "{run:#?}");
        let row = |name: &str| {
            let row = run.stderr.lines().find_map(|line| line.strip_prefix(&format!("{name}  ")));
            Vec::from_iter(row.unwrap_or_else(|| panic!("no {name}: {run:#?}")).split_whitespace())
        };
        let runs_and_bytes = |name| [row(name)[0], row(name).pop().unwrap()];
        assert_eq!(runs_and_bytes("Subject::take"), ["3", "480003"]);
        assert_eq!(runs_and_bytes("Subject::take (post)"), ["3", "0"]);
        assert_eq!(runs_and_bytes("Subject::greet"), ["4", "0"]);
        assert_eq!(runs_and_bytes("Subject::count"), ["5", "5"]);
        assert!(row("0").ends_with(&["0", "0"]) && row("3").ends_with(&["2", "1"]), "{run:#?}");
    }
}

/// Whether a method is sampled depends on the machine's speed, and its counts must not.
#[test]
fn statistics_count_every_run_and_byte_of_a_short_method() {
    let run =
        run(command(env!("CARGO_BIN_EXE_scenarios"), "porters arrays +stats", Layout("+p2", None)));
    let row = run.stderr.lines().find(|line| line.starts_with("Porter::arrays "));
    let row = Vec::from_iter(row.unwrap_or_else(|| panic!("{run:#?}")).split_whitespace());
    // The round is sent twice, and takes one byte up to 63 and two from there on.
    let bytes = 4001 * (2 + 801 + 200) + 2 * (64 + 2 * (4001 - 64));
    assert_eq!([row[1], row[row.len() - 1]], ["4001", &bytes.to_string()], "{run:#?}");
}

const WORK: &str = r#"Subject::phases "work""#;
const UNLABELLED: &str = "Subject::phases (traced.ci:23)";
const REDUCTION: &str = "reduction to Subject::met";

#[test]
fn a_trace_has_serial_blocks_and_reductions_but_no_notrace_entry() {
    for layout in [ONE_PE, MIXED] {
        let (run, trace) = Trace::of("blocks", |args| command(FEATURES, args, layout));
        assert_eq!(run.succeeded(), "passed\n");
        trace.check_nesting();
        assert_eq!(
            [WORK, UNLABELLED, REDUCTION, "Subject::hush"].map(|name| trace.count(name)),
            [6, 3, 1, 0]
        );
        let inside = trace.0.iter().filter(|it| it.name == "inside");
        let work = Vec::from_iter(trace.0.iter().filter(|it| it.name == WORK));
        let is_in_work = |it: &&Event| {
            work.iter().any(|work| {
                work.tid == it.tid && (work.nanos().0..work.nanos().1).contains(&it.nanos().0)
            })
        };
        assert_eq!(inside.filter(is_in_work).count(), 6);
        let arrows = trace.arrows();
        assert_eq!(arrows[&(REDUCTION, "Subject::met")], 3);
        assert!(arrows.keys().all(|&(_, to)| to != "the runtime"), "{arrows:?}");
    }
}

#[test]
fn statistics_have_serial_blocks_reductions_and_the_element_of_the_longest_run() {
    let run = run(command(FEATURES, "traced blocks +stats", MIXED));
    let row = |name: &str| {
        let row = run.stderr.lines().find_map(|line| line.strip_prefix(&format!("{name}  ")));
        Vec::from_iter(row.unwrap_or_else(|| panic!("no {name}: {run:#?}")).split_whitespace())
    };
    assert_eq!([WORK, UNLABELLED, REDUCTION].map(|name| row(name)[0]), ["6", "3", "1"]);
    assert!(row("Subject::hush").ends_with(&["Subject[2]", "0"]), "{run:#?}");
}

#[test]
fn programs_do_the_same_under_a_trace() {
    for scenario in [
        "dynamic refined_freely",
        "ordering fences",
        "sections overlapping",
        "scheduling priorities",
        "scheduling batches",
        "locals inline",
    ] {
        let layouts = [MIXED].into_iter().chain(simulated(3));
        passes(FEATURES, &format!("{scenario} +trace /dev/null"), layouts);
    }
}
