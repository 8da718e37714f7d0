//! A job that cannot go on, or is misused, says so in one report, on every layout.

use std::process::Command;

use charmeuse_tests::{Layout, MIXED, ONE_PE, THREADS, command, everywhere, run, run_watched};
use rustix::process::{Signal, kill_process, kill_process_group};

const FEATURES: &str = env!("CARGO_BIN_EXE_features");

macro_rules! reports {
    ($($test:ident: $scenario:literal => $phrases:expr;)*) => {$(
        #[test]
        fn $test() {
            for layout in everywhere() {
                let run = run(command(FEATURES, $scenario, layout));
                run.failed_with(&$phrases);
                assert!(run.status == Some(1) && !run.ucx_logged(), "{run:#?}");
            }
        }
    )*};
}

const STALLED: &str = "the job is stalled";
const MATCH: &str = "1 x chare Stuck, entry data (src/bin/features/stalls.ci:9): `values` waits for a post: Stuck[1] on PE";
const POST: &str =
    "entry post (src/bin/features/stalls.ci:10): a posted buffer waits for a message: Stuck[1]";
const EXITED: [&str; 5] =
    ["exited at quiescence with a message unmatched", MATCH, "with tag 3", POST, "with tag 99"];

reports! {
    a_match_and_a_post_with_different_tags: "stalls wrong_tag"
        => [STALLED, MATCH, POST, "near miss: its messages and its posts have different tags"];
    one_number_in_two_scopes: "stalls wrong_scope" => [STALLED, "near miss", "with PE tag 3", "`Tag::pe`"];
    one_number_private_to_two_chares: "stalls other_chare" => [STALLED, "another scope, by Stuck[0]", "`Tag::pe`"];
    a_when_and_a_message_with_different_numbers: "stalls wrong_refnum" => [
        "entry edge (src/bin/features/stalls.ci:11): a message waits for a `when`: Stuck[1]",
        "with reference number 1",
        "near miss: its messages and its `when`s for `edge` have different reference numbers",
        "entry iterate (src/bin/features/stalls.ci:12): `when edge` (src/bin/features/stalls.ci:13)",
    ];
    a_message_for_a_post_after_the_sdag_has_ended: "stalls ended"
        => ["likely cause: Stuck[1] on PE", "`values` waits for a post with tag 3\n      it has no buffer posted", "its SDAG entry iterate (src/bin/features/stalls.ci:12) has run to its end"];
    a_message_for_a_when_after_its_entry_has_ended: "stalls ended_with_message"
        => ["its SDAG entry iterate (src/bin/features/stalls.ci:12), which has the `when` for that, has run to its end"];
    one_turn_of_a_forall: "stalls forall" => [
        "with reference number 13, in a `forall` with 26 of 27 turns done, missing i = 13\n  all that waits",
        "with reference number 13 (26 of 27 turns done)",
    ];
    a_reply_that_never_comes: "stalls reply" => [
        "waits for a reply from chare Stuck, entry ask",
        "entry ask (src/bin/features/stalls.ci:15): `when edge` waits for a message: Stuck[1]",
    ];
    a_missing_contribution: "stalls reduction"
        => [
        "has not called `contribute` for reduction 0 of Stuck: it has had no call since its constructor",
        "1 x chare Stuck: reduction 0 waits for its contribution: Stuck[1]",
        "Stuck[0], entry contribute",
    ];
    a_missing_contribution_to_a_section: "stalls section" => [
        "likely cause: Stuck[0] on PE",
        "1 x chare Stuck: a reduction over a section of Stuck after `meet` waits for its contribution, though it has taken the multicast: Stuck[0]",
    ];
    a_forgotten_done_inserting: "stalls inserting" => ["entry contribute", "waits for `done_inserting`", "`done_inserting` was never called"];
    a_message_for_an_element_that_never_comes: "stalls never_inserted" => ["entry leave", "has not been inserted: Stuck[1]"];
    a_message_for_a_destroyed_element: "stalls destroyed"
        => ["cannot be delivered", "entry contribute", "that was destroyed: Stuck[1]"];
    the_same_at_an_exit_before_quiescence: "churn exit_with_message"
        => ["Item[11], entry touch", "the element was destroyed"];
    a_handle_of_a_destroyed_namesake: "churn inherited_handle" => ["entry inherit", "given to another chare: an earlier Item["];
    an_exit_callback_at_quiescence: "stalls exit_callback" => EXITED;
    an_exit_from_the_quiescence_entry: "stalls exit_entry" => EXITED;
    an_exit_from_a_when_on_quiescence: "stalls exit_sdag" => EXITED;
    an_exit_after_awaiting_quiescence: "stalls exit_future" => EXITED;
    a_forgotten_exit: "misuse nothing" => [STALLED, "no chare has called `cx.exit`"];
}

reports! {
    one_omitted_contribution_to_a_section: "culprits contribute_to" => [
        "wake it\n  likely cause: Bond[7] on PE",
        "has taken a multicast to `pull` (src/bin/features/culprits.ci:32), but has not called `contribute_to`",
        "so a reduction over a section of Bond after `pull` cannot finish and call `Node::pushed`, which holds up 5 x Node: in entry run, `when pushed`",
        "1 x chare Bond: a reduction over a section of Bond after `pull`, for `Node::pushed`, waits for its contribution, though",
        "it has taken 6 multicasts to `pull`, and contributed for 5\n      the result that it holds up is for Node[",
    ];
    one_omitted_halo: "culprits halo" => [
        "likely cause: Node[8] on PE",
        "is stuck: in entry run, `when halo` (src/bin/features/culprits.ci:17)",
        "it is furthest behind at step = 2, and others have reached step = ",
        "waits in all): Node[8] on PE",
    ];
    one_omitted_multicast: "culprits multicast" => [
        "likely cause: Node[7] on PE",
        "is stuck: in entry run, `when pushed`",
        "none has begun for this chare",
        "x chare Bond: a reduction over a section of Bond after `pull`, for `Node::pushed`, waits for its contribution: Bond[7] on PE",
        "\n      in entry run, `when pull` (src/bin/features/culprits.ci:36) waits for a message\n",
    ];
    one_omitted_contribution: "culprits contribute" => [
        "likely cause: Node[7] on PE",
        "waits for the result of reduction 0 of Node, but has not called `contribute` for it",
        "all other members have made that call\n      so reduction 0 of Node cannot finish and call `Node::done`, which holds up 11 x Node: in entry run, `when done`",
    ];
    one_omitted_at_sync: "culprits at_sync" => [
        "likely cause: Bond[7] on PE",
        "has not called `at_sync`, though it waits in the same `when` as the elements that have",
        "1 x chare Bond: `at_sync` waits for its call: Bond[7]",
        "11 x chare Bond: `at_sync` waits for the other elements",
    ];
    an_at_sync_that_no_element_calls: "culprits every_at_sync"
        => ["likely cause: Bond[0] on PE 0, like 11 more,", "no element has called `at_sync`"];
    a_resumption_that_is_not_passed_on: "culprits signal"
        => ["likely cause: Bond[7] on PE", "`when balanced`", "have had their `resume_from_sync`"];
    an_sdag_entry_that_one_element_never_starts: "culprits run" => [
        "likely cause: Node[7] on PE",
        "has a message for `halo`, but its SDAG entry run (src/bin/features/culprits.ci:14), which has the `when` for that, was never called",
        "5 x chare Node, entry halo (src/bin/features/culprits.ci:11): a message waits for a `when` (6 messages in all)",
    ];
    an_array_that_is_never_called: "culprits every_run"
        => ["likely cause: Node[0] on PE 0, like 11 more, has had no call since its constructor"];
    a_laggard_in_a_loop_that_counts_down: "culprits countdown"
        => ["likely cause: Node[7] on PE", "behind at round = 0, left = 8, and others have reached round = 0, left = 5"];
    a_laggard_in_a_while: "culprits while" => [
        "likely cause: Clock[7] on PE",
        "behind at self.ticks = 1, left = 8, and others have reached self.ticks = 4, left = 5",
    ];
}

const GO: &str = "PE 0, chare Main, entry go";
const ACT: &str = "], entry act (src/bin/features/misuse.ci:11): ";

reports! {
    a_template_that_is_not_instantiated: "templates unknown_chare" => ["Folder<u8", "instantiate"];
    an_entry_that_is_not_instantiated: "templates unknown_entry" => ["got", "<f64>", "instantiate"];
    an_insertion_through_a_bases_proxy: "inheritance insertion" => ["Shape", "elements are of type `"];
    an_entry_that_only_the_base_instantiates: "bases unknown_entry" => ["describe", "<bool>", "instantiate"];
    a_base_that_is_not_instantiated: "bases unknown_base" => ["swap", "<i32>", "instantiate"];
    a_failed_initproc: "misuse init" => ["initproc check (misuse.ci:2): no licence"];
    an_index_out_of_range: "misuse out_of_range" => [GO, "there is no Culprit[1, 0]", "shape is [1, 2]"];
    an_insertion_over_an_original: "misuse insert_existing" => ["Culprit[0, 1], entry Culprit", "exists already"];
    a_double_insertion: "misuse insert_twice" => ["Culprit[1, 1], entry Culprit", "exists already"];
    an_insertion_on_no_pe: "misuse insert_nowhere" => [GO, "there is no PE"];
    an_index_twice_in_a_section: "misuse section_twice" => [GO, "Culprit[0, 1] is in a section twice"];
    a_map_that_names_no_pe: "misuse wild_map" => ["chare Culprit", "puts it on PE 99"];
    an_array_beyond_memory: "misuse huge" => ["chare Culprit", "do not fit one PE's memory"];
    a_forall_without_stride: "misuse zero_stride" => ["Culprit[0, 1], entry script", "stride of a `forall` is 0"];
    an_err_in_a_serial: "misuse sdag_error" => ["Culprit[0, 1], entry script", "in serial (misuse.ci:17): invalid digit"];
    a_section_handle_used_twice: "misuse handle_twice" => ["Culprit[0, 1], entry meet", "contributed twice"];
    a_borrow_kept_across_an_await: "misuse borrow_across_await" => ["entry actLater", "across an await"];
    an_async_entry_that_reenters_its_chare: "misuse nested_with" => ["entry actLater", "cannot be re-entered"];
    contributions_of_different_lengths: "misuse lengths" => [ACT, "differ in length"];
    contributions_with_different_reducers: "misuse reducers" => [ACT, "it contributes with the reducer `", "`Max`", "`Sum`"];
    contributions_with_different_callbacks: "misuse callbacks"
        => [ACT, "its callback is `Callback::ignore()`", "reference number 0", "reference number 1"];
    contributions_of_different_types: "misuse types" => [ACT, "it contributes with the type `", "`u32`", "`i32`"];
    a_panic_in_a_destructor: "misuse drop" => ["chare Fragile[2], as it was dropped: panicked: on purpose"];
    a_panic_in_the_destructor_of_an_sdag_variable: "misuse sdag_drop" => ["Fragile[2], as it was dropped with its SDAG"];
    a_panic_in_a_map: "misuse panicking_map" => ["chare Wild[", "], as it placed Culprit[0, 0]: panicked: on purpose"];
    a_panic_in_an_sdag_variable_at_the_exit: "misuse exit_drop" => ["Fragile[2], as it was dropped with its SDAG"];
    a_panic_in_the_variables_of_an_async_entry: "misuse async_drop"
        => ["chare Fragile[2], entry keep (", "), as its variables were dropped: panicked: on purpose"];
    a_re_entry_passed_on: "misuse reentry" => [ACT, "Culprit[0, 1] cannot be re-entered"];
    an_err_from_a_local_entry: "misuse local_error" => ["Culprit[0, 0], entry refuse", "not today"];
    a_forgotten_borrow: "misuse forgotten_borrow" => ["Culprit[0, 0], entry edge", "never given back"];
    polling_a_reply_in_a_plain_entry: "misuse block" => [ACT, "only a `[threaded]` entry can wait"];
    a_future_answered_twice: "misuse future_twice" => [ACT, "sent twice"];
    destroying_a_chare_with_a_message_for_a_when: "misuse destroyed_with_message" => ["entry edge", "destroyed while"];
    destroying_a_chare_with_a_signal_unheard: "misuse destroyed_with_signal" => ["entry edge", "destroyed while"];
}

#[test]
fn a_panic_in_a_move_names_the_element() {
    for (mistake, doing) in [
        ("serialize", "serialised"),
        ("deserialize", "deserialised"),
        ("sdag_serialize", "serialised with its SDAG"),
        ("sdag_deserialize", "deserialised with its SDAG"),
    ] {
        for layout in [THREADS, MIXED] {
            run(command(FEATURES, &format!("misuse {mistake}"), layout)).failed_with(&[&format!(
                "chare Fragile[2], as it was {doing}: panicked: on purpose"
            )]);
        }
    }
}

#[test]
fn a_panic_in_a_messages_serde_names_its_entry() {
    for (mistake, entry, doing) in [
        ("message_deserialize", "chare Fragile[2], entry take (", "deserialised"),
        ("broadcast_deserialize", "chare Fragile, entry take (", "deserialised"),
        ("batch_serialize", "chare Fragile, entry heap (", "serialised"),
    ] {
        let cause = format!("), as a message for it was {doing}: panicked: on purpose");
        run(command(FEATURES, &format!("misuse {mistake}"), MIXED)).failed_with(&[entry, &cause]);
    }
}

/// A simulation is left out, since there the sender's entry drops the parameters that it has serialised.
#[test]
fn a_panic_in_dropping_a_message_that_waits_names_its_chare_and_entry() {
    for (mistake, entry) in [("queued_drop", "take"), ("parked_drop", "park")] {
        for layout in [ONE_PE, MIXED] {
            run(command(FEATURES, &format!("misuse {mistake}"), layout)).failed_with(&[
                &format!("chare Fragile[2], entry {entry} ("),
                "), as a message for it was dropped: panicked: on purpose",
            ]);
        }
    }
}

#[test]
fn a_section_of_branches_names_the_missing_one() {
    for layout in [MIXED, Layout("+p4 +n2 +sim 1", None)] {
        let report = |scenario| run(command(FEATURES, scenario, layout));
        report("stalls group").failed_with(&[
            "likely cause: Branch[1] on PE 1 has taken a multicast to `meet`",
            "all other members have made that call",
        ]);
        report("stalls group_held_up").failed_with(&[
"likely cause: Branch[1] on PE 1",
"\n  1 x chare Branch: a reduction over a section of Branch after `meetLater` waits for its contribution: \
             Branch[1] on PE 1\n      in entry meetLater, `when permit`",
]);
        report("stalls nodegroup").failed_with(&[
            "likely cause: Shared[1] on PE 2 has taken a multicast to `meet`",
            "all other members have made that call",
        ]);
    }
}

#[test]
fn an_early_message_and_a_peers_own_post_are_no_near_miss() {
    for (scenario, layout) in
        everywhere().flat_map(|it| [("stalls early", it), ("stalls peers", it)])
    {
        let run = run(command(FEATURES, scenario, layout));
        run.failed_with(&["`values` waits for a post with tag 3", "a posted buffer waits"]);
        assert!(!run.stderr.contains("near miss"), "{run:#?}");
    }
}

#[test]
fn a_forall_that_has_moved_shows_the_turns_that_are_left() {
    run(command(FEATURES, "culprits moved", THREADS))
        .failed_with(&["Bond[0] on PE 1", "2 of its turns left, missing i = 1, 2"]);
}

#[test]
fn ten_thousand_alike_are_one_line() {
    for layout in everywhere() {
        let run = run(command(FEATURES, "stalls many", layout));
        run.failed_with(&["10000 x chare Stuck, entry data", "10000 x chare Stuck, entry iterate"]);
        assert_eq!(run.stderr.lines().count(), 8, "{run:#?}");
    }
}

/// Signals the job once it runs, and again each time it has written `phrase`, `count` times in all.
/// Then kills it.
fn signalled(scenario: &str, layout: Layout, phrase: &str, count: usize) -> String {
    let mut sent = 0;
    let run = run_watched(command(FEATURES, scenario, layout), |first, output, errors| {
        let reports = errors.matches(phrase).count();
        if reports == count {
            _ = kill_process_group(first, Signal::KILL);
        } else if output == "running\n" && reports == sent {
            kill_process(first, Signal::USR1).unwrap();
            sent += 1;
        }
    });
    assert_eq!(run.signal, Some(Signal::KILL), "{run:#?}");
    run.stderr
}

#[test]
fn a_signal_lists_what_waits_and_the_job_goes_on() {
    for layout in [ONE_PE, THREADS, MIXED] {
        let errors = signalled("stalls running", layout, "these wait", 3);
        assert!(errors.contains(MATCH) && errors.contains(POST), "{errors}");
    }
}

#[test]
fn a_signal_names_the_chare_and_entry_that_a_pe_is_stuck_in() {
    for (layout, place) in [(THREADS, "PE 3"), (Layout("+p2 +sim 1", None), "the simulation")] {
        let errors = signalled("stalls stuck", layout, "waits for entries", 1);
        let line =
            format!("\n  {place}: chare Stuck[1], entry spin (src/bin/features/stalls.ci:24)\n");
        assert!(errors.contains(&line), "{errors}");
    }
}

/// The jobs above are not optimised. This compiles the one store that an optimiser could take from them.
#[test]
fn the_running_chare_can_be_seen_in_optimised_code() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (program, mut rustc) = (folder.path().join("spin"), Command::new("rustc"));
    rustc.args(["-O", "--edition=2024", "tests/optimised/spin.rs", "-o"]).arg(&program);
    assert!(rustc.status().unwrap().success());
    assert_eq!(run(Command::new(program)).succeeded(), "seen\n");
}
