//! The scenarios that must pass, on one PE, on threads and across processes.

use charmeuse_tests::{
    EVERYWHERE, Layout, MANY, MIXED, ONE_PE, PROCESSES, SHM, TCP, THREADS, command, everywhere,
    passes, run, run_alone, scenarios, simulated,
};

const SCENARIOS: &str = env!("CARGO_BIN_EXE_scenarios");

scenarios! {
    SCENARIOS;

    the_delivered_address_is_the_posted_one_on_every_path: "paths" seeds 6;
    marshalled_arrays_arrive_on_each_side_of_every_frame_limit: "frames" seeds 4;
    a_tag_posted_again_from_its_own_entry_serves_the_next_message: "repost";
    posts_and_matches_on_one_tag_queue_in_order_and_can_be_cancelled: "queue";
    several_buffers_can_be_posted_in_any_order: "several";
    a_post_is_a_capacity_and_guards_stay_intact: "capacity";
    one_number_in_three_scopes_is_three_tags: "scopes";
    a_late_post_in_a_broadcast_delays_only_its_own_element: "chain" and MANY;
    a_node_tag_posted_twice_serves_two_broadcasts: "node-twice" and MANY;
    the_matches_of_one_message_enter_in_one_step: "atomic" seeds 2;
    each_source_callback_returns_its_own_buffer_once_it_is_received: "halos";
    a_broadcast_to_the_last_pe_or_to_nobody_releases_its_source: "last-pe" and Layout("+p8 +n4", None);
    a_destroyed_chare_frees_its_post: "destroyed-post";
    groups_nodegroups_readonlies_and_callbacks_work_together: "kinds" and MANY;
    many_reductions_can_be_in_flight: "reductions" and MANY;
    singletons_create_and_destroy_each_other: "tree" and MANY;
    a_flood_loses_and_repeats_nothing: "flood" seeds 2;
    sleeping_pes_are_woken_by_messages_and_other_threads: "wake" seeds 6;
    a_sender_can_see_its_backlog_and_wait_for_it: "throttle" seeds 2;
    unmatched_messages_hold_no_credit: "late-posts" seeds 6;
    low_priorities_do_not_use_up_the_credit_of_others: "low-flood" seeds 6;
}

#[test]
fn every_size_from_nothing_to_64_mib_behaves_alike() {
    // By default glibc unmaps each large block that is freed, and most of the time goes to page faults.
    let keep_freed_memory = "glibc.malloc.mmap_max=0:glibc.malloc.arena_max=1:\
        glibc.malloc.trim_threshold=0x100000000";
    for layout in EVERYWHERE.into_iter().chain(simulated(1)) {
        let mut command = command(SCENARIOS, "sizes", layout);
        command.env("GLIBC_TUNABLES", keep_freed_memory);
        assert_eq!(run(command).succeeded(), "passed\n", "{layout:?}");
    }
}

/// A node tag is shared within a process, so only a process of several PEs has a race.
#[test]
fn a_million_racing_posts_and_matches_each_meet_once() {
    passes(SCENARIOS, "race", [THREADS, MIXED].into_iter().chain(simulated(2)));
}

#[test]
fn a_process_reads_a_neighbours_buffer_in_place_through_shared_memory() {
    let output = |scenario, layout| run(command(SCENARIOS, scenario, layout)).succeeded();
    assert_eq!(output("lending", SHM), "true\npassed\n");
}

/// This provider offers what UCX itself would put in the message.
#[test]
fn a_wrapped_provider_is_lent_nothing_and_has_few_fetches_in_flight() {
    let output = |scenario, layout| run(command(SCENARIOS, scenario, layout)).succeeded();
    assert_eq!(output("lending +provider ucx", TCP), "false\npassed\n");
    assert_eq!(output("lending with-watchful", PROCESSES), "false\npassed\n");
    passes(SCENARIOS, "paths with-watchful", [PROCESSES, Layout("+p2 +n2", Some("^cma")), TCP]);
    passes(SCENARIOS, "late-posts with-watchful", [PROCESSES, TCP]);
}

#[test]
fn a_loan_counts_against_its_senders_window() {
    passes(SCENARIOS, "loan-flood", [SHM]);
}

#[test]
fn a_bundle_goes_when_the_entry_that_a_timer_has_called_ends() {
    passes(SCENARIOS, "bundles timers", [PROCESSES, TCP]);
}

#[test]
fn a_bundle_goes_when_an_idle_entry_ends() {
    passes(SCENARIOS, "bundles idle", [PROCESSES, TCP]);
}

/// A simulation serialises every message, and between processes an owned parameter is a new value.
#[test]
fn small_arrays_and_owned_values_are_sent_without_allocating() {
    let two_threads = Layout("+p2", None);
    passes(SCENARIOS, "porters arrays", [ONE_PE, two_threads, SHM]);
    passes(SCENARIOS, "porters owned", [ONE_PE, two_threads]);
    passes(SCENARIOS, "porters sdag", [ONE_PE, two_threads]);
}

#[test]
fn the_stages_of_a_pipeline_take_turns_and_a_sender_keeps_its_order() {
    passes(SCENARIOS, "pipeline called", [THREADS, PROCESSES]);
    passes(SCENARIOS, "pipeline awaited", [THREADS, PROCESSES]);
}

#[test]
fn work_that_goes_first_starves_no_message_and_a_drain_waits_for_a_burst() {
    for way in ["signals", "drain"] {
        passes(SCENARIOS, &format!("hogs {way}"), [ONE_PE, THREADS]);
    }
}

/// 100,000 transfers take long, so on just one layout of each kind.
#[test]
fn memory_stays_flat_over_100_000_transfers() {
    for (args, layout) in [("flat", THREADS), ("flat", PROCESSES), ("flat with-watchful", TCP)] {
        let output = run_alone(command(SCENARIOS, args, layout)).succeeded();
        assert_eq!(output, "passed\n", "{layout:?}");
    }
}

/// Needs 5 GiB of memory.
#[test]
fn transfers_beyond_2_and_4_gib_arrive_intact() {
    passes(SCENARIOS, "huge", [THREADS, PROCESSES, TCP]);
}

#[test]
fn a_flooded_receiver_has_bounded_memory_and_transfers() {
    let layouts = [None, Some("tcp,self")].map(|transports| Layout("+p4 +n4", transports));
    passes(SCENARIOS, "deluge with-watchful", layouts);
}

#[test]
fn a_small_message_in_a_process_is_neither_allocated_nor_serialised() {
    passes(SCENARIOS, "lean", [ONE_PE, THREADS]);
}

#[test]
fn an_exit_with_everything_pending_is_orderly_and_keeps_its_code() {
    for layout in everywhere().chain([Layout("+p6 +n3", Some("tcp,self"))]) {
        let run = run(command(SCENARIOS, "pending-exit", layout));
        assert_eq!((run.status, &*run.stdout, &*run.stderr), (Some(7), "", ""), "{run:#?}");
    }
}

#[test]
fn a_macros_fragments_keep_their_precedence_in_every_part_of_an_entry() {
    passes(SCENARIOS, "expanded", [PROCESSES]);
}
