//! Every mistake ends the whole job with one report, the same on every layout.

use charmeuse_tests::{
    EVERYWHERE, Layout, MIXED, PROCESSES, Run, TCP, THREADS, command, everywhere, run, simulated,
};
use rustix::process::Signal;

const SCENARIOS: &str = env!("CARGO_BIN_EXE_scenarios");

fn fail(fault: &str, layout: Layout) -> Run {
    run(command(SCENARIOS, &format!("fail {fault}"), layout))
}

macro_rules! failures {
    ($($test:ident: $fault:literal => $phrases:expr;)*) => {$(
        #[test]
        fn $test() {
            for layout in everywhere() {
                let run = fail($fault, layout);
                run.failed_with(&$phrases);
                assert!(!run.ucx_logged(), "{run:#?}");
            }
        }
    )*};
}

const ACT: &str = "chare Faulty[1], entry act (src/bin/scenarios/failures.ci:6): ";
const DATA: &str = "chare Faulty[1], entry data (src/bin/scenarios/failures.ci:7): ";

failures! {
    a_panic: "panic" => [ACT, "panicked: the reactor is on fire"];
    panics_on_several_pes: "all-panic" => ["entry act", "panicked: the reactor is on fire"];
    a_panic_after_an_exit: "exit-then-panic" => [ACT, "panicked: too soon"];
    a_panic_in_a_destructor: "drop" => ["panicked: could not flush"];
    a_panic_in_a_readonlys_destructor: "readonly-drop" => ["panicked: it broke"];
    an_err_from_an_entry: "error" => [ACT, "invalid digit found in string"];
    an_err_from_a_constructor: "constructor-error" => ["Faulty[1], entry Faulty", "out of fuel"];
    an_err_from_the_main_constructor: "main-error" => ["PE 0, chare Main, entry Main", "no input file"];
    errors_longer_than_a_sockets_buffer: "long-error" => ["entry act", "éé... and ", " more bytes"];
    an_abort: "abort" => [ACT, "7 is too many"];
    a_small_post_for_a_short_message: "small-short" => [DATA, "`values` (tag 23) does not fit its post: truncated: 100 elements", "room for 50"];
    a_small_post_for_a_long_message: "small-long" => [DATA, "17000 elements were sent", "room for 50"];
    a_small_post_in_a_broadcast: "small-broadcast" => [DATA, "17000 elements were sent", "room for 50"];
    a_post_of_another_type: "wrong-type" => [DATA, "`values` (tag 23)", "wrong type: f32 is expected, but the message has i32"];
    a_buffer_left_unmatched: "unmatched" => [DATA, "`values` is unmatched", "post.match_buffer(0, tag)"];
    a_buffer_matched_twice: "matched-twice" => [DATA, "`values`, already has a tag"];
    a_match_of_no_buffer: "no-such-buffer" => [DATA, "there is no buffer 1"];
    a_message_for_a_destroyed_chare: "destroyed" => ["chare Gone, entry data", "was destroyed"];
    a_chare_destroyed_with_a_match_waiting: "destroyed-waiting" => ["chare Gone", "(tag (3, 1))", "destroyed"];
    an_index_out_of_range: "bad-index" => [ACT, "there is no Faulty[-1]: a coordinate is from 0"];
    a_slice_shorter_than_its_length: "short-slice" => [ACT, "`values` comes to 4, but 3 elements"];
    a_readonly_set_late: "set-late" => [ACT, "`late` can be set only in the main chare's constructor"];
    a_readonly_read_unset: "read-unset" => [ACT, "`late` has not been set"];
    a_sum_that_overflows: "overflow" => ["chare Faulty[", "in a reduction, the sum overflows"];
    contributions_that_disagree: "disagree" => ["chare Faulty[", "its callback is Faulty[", "]::total, but that of "];
    a_proxy_on_another_thread: "other-thread" => [ACT, "cx.external()"];
}

#[test]
fn the_report_names_the_pe() {
    fail("panic", MIXED).failed_with(&[&format!("PE 3, {ACT}")]);
}

#[test]
fn a_pe_that_never_returns_does_not_hold_up_a_failure() {
    for layout in [THREADS, PROCESSES, MIXED] {
        fail("stuck", layout).failed_with(&["a total of 0 came"]);
    }
}

#[test]
fn a_process_that_dies_is_named_and_ends_the_others() {
    for layout in [PROCESSES, TCP] {
        fail("process-exit", layout)
            .failed_with(&["process 1 ended before the job did (exit status: 0)"]);
        fail("kill-self", layout).failed_with(&["process 1 ended", "SIGKILL"]);
    }
    fail("kill-self", Layout("+n3 +p3", None)).failed_with(&["process 2 ended", "SIGKILL"]);
    fail("kill-first", Layout("+n3 +p3", None)).killed_with(Signal::KILL, &["process 0 ended"]);
}

#[test]
fn a_call_of_exit_in_the_first_process_fails_the_job_and_keeps_a_failing_status() {
    for layout in [PROCESSES, Layout("+p6 +n3", None)] {
        fail("first-exits", layout)
            .failed_with(&["process 0 ended before the job did", "`cx.exit`"]);
        let run = fail("first-exits-failing", layout);
        run.reported(&["process 0 ended before the job did"]);
        assert_eq!(run.status, Some(5), "{run:#?}");
    }
}

#[test]
fn a_failing_status_is_never_replaced_by_success() {
    for layout in EVERYWHERE.into_iter().chain(simulated(6)) {
        for order in ["failure-first", "success-first", "destructor"] {
            let run = run(command(SCENARIOS, &format!("exits {order}"), layout));
            assert_eq!((run.status, &*run.stderr), (Some(3), ""), "{run:#?}");
        }
    }
}

#[test]
fn a_death_is_noticed_though_another_program_has_inherited_the_socket() {
    fail("process-exit with-helper", PROCESSES).failed_with(&["process 1 ended"]);
}

#[test]
fn a_death_amid_transfers_is_reported_and_not_the_errors_that_it_causes() {
    for transports in [None, Some("tcp,self")] {
        fail("kill-busy", Layout("+n3 +p3", transports))
            .failed_with(&["process 2 ended", "SIGKILL"]);
    }
}

#[test]
fn a_value_that_cannot_be_serialised_is_named() {
    run(command(SCENARIOS, "lean", PROCESSES)).failed_with(&[
        "Lean[0]",
        "cannot serialise",
        "Unserialisable",
    ]);
}

#[test]
fn a_users_serde_error_keeps_its_text() {
    for layout in [PROCESSES, Layout("+p2 +sim 1", None)] {
        for way in ["call", "broadcast", "readonly", "reduction", "callback"] {
            for (direction, text) in [("write", "the ink is dry"), ("read", "the page is torn")] {
                let scenario = format!("wire {way} {direction}");
                run(command(SCENARIOS, &scenario, layout)).failed_with(&[text]);
            }
        }
    }
}

/// What such a value leaves unread would otherwise be taken for the description of a payload.
#[test]
fn a_value_that_reads_more_or_less_than_it_wrote_is_refused() {
    for way in ["call", "broadcast", "payload", "broadcast-payload", "readonly", "reduction"] {
        let scenario = format!("wire {way} surplus");
        run(command(SCENARIOS, &scenario, PROCESSES)).failed_with(&["does not read exactly"]);
    }
    run(command(SCENARIOS, "wire payload shortfall", PROCESSES))
        .failed_with(&["withPayload", "does not read exactly"]);
}
