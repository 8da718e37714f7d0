//! One-sided access, channels and ranks, on every layout and on a provider that has no table for them.

use charmeuse_tests::{
    EVERYWHERE, Layout, MANY, MIXED, ONE_PE, PROCESSES, THREADS, command, passes, run, scenarios,
    simulated,
};

const SCENARIOS: &str = env!("CARGO_BIN_EXE_scenarios");
/// It has only messages and transfers.
const SOCKETS: Layout = Layout("+p2 +n2 with-sockets", None);

scenarios! {
    SCENARIOS;

    puts_and_gets_of_any_size_and_alignment_arrive: "rma copies" seeds 6 and SOCKETS;
    only_an_eager_local_access_is_signalled_within_its_call: "rma completions" and SOCKETS;
    a_put_has_source_operation_and_remote_events: "rma events" and SOCKETS;
    futures_chain_and_join_to_any_length: "rma chains" seeds 2;
    atomics_from_near_and_far_lose_nothing: "rma atomics" seeds 6 and SOCKETS;
    bad_pointers_are_errors_that_return_the_buffer: "rma refusals" seeds 6;
    a_segment_can_be_freed_while_it_is_used: "rma freeing" and SOCKETS and MANY;
    descriptors_get_and_put_again_and_again: "rma direct" seeds 6 and SOCKETS;
    quiescence_waits_for_accesses: "rma quiescence" seeds 6 and SOCKETS;

    a_channel_fills_the_posted_buffer_at_every_size: "channel sizes" seeds 6 and SOCKETS;
    receives_on_one_tag_complete_in_order: "channel order" and SOCKETS;
    only_a_long_send_waits_for_its_receive: "channel waiting" and SOCKETS;
    a_truncated_receive_returns_its_buffer: "channel truncated" seeds 6 and SOCKETS;
    columns_of_a_region_cross_a_channel: "channel halo" seeds 6;
    a_channel_completes_to_a_when: "channel when";
    a_number_can_be_opened_again_at_once: "channel reopen" seeds 6;
    a_chare_can_send_and_be_destroyed: "channel couriers" and SOCKETS;

    ranks_send_and_receive_at_every_size: "ranks ring" seeds 6 and SOCKETS;
    ranks_away_from_their_homes_are_reached: "ranks displaced" seeds 6;
    no_message_overtakes_another_that_fits_the_same_receive: "ranks order" and MANY;
    probes_and_wait_any_see_what_has_come: "ranks probes";
    each_collective_works_from_each_root: "ranks collectives" seeds 6 and MANY;
    splits_keep_their_messages_apart: "ranks splits" seeds 6;
    bad_ranks_tags_types_and_lengths_return_the_buffer: "ranks refusals" seeds 6;
    every_rank_learns_that_the_calls_of_a_collective_differ: "ranks disagreements" seeds 2;
}

#[test]
fn ranks_bounce_a_word_without_allocating() {
    passes(SCENARIOS, "ranks unallocated", [ONE_PE]);
}

#[test]
fn an_eager_access_on_one_host_allocates_nothing() {
    passes(SCENARIOS, "rma lean", [ONE_PE, THREADS, PROCESSES, MIXED]);
}

#[test]
fn segments_may_outnumber_the_open_files() {
    passes(SCENARIOS, "rma crowd", [PROCESSES, MIXED]);
}

#[test]
fn a_segment_of_an_earlier_simulation_frees_none_of_its_twins() {
    let twice = run(command(SCENARIOS, "rma heirloom with-twin", Layout("+p2 +sim 1", None)));
    assert_eq!(twice.succeeded(), "passed\npassed\n");
}

fn layouts() -> impl Iterator<Item = Layout> {
    EVERYWHERE.into_iter().chain([SOCKETS]).chain(simulated(6))
}

#[test]
fn an_exit_with_transfers_pending_is_orderly() {
    let scenarios = ["rma exit", "channel exit", "ranks dropped-at-exit"];
    for (scenario, layout) in layouts().flat_map(|on| scenarios.map(|it| (it, on))) {
        let run = run(command(SCENARIOS, scenario, layout));
        assert_eq!((run.status, &*run.stdout, &*run.stderr), (Some(7), "", ""), "{run:#?}");
    }
}

macro_rules! reports {
    ($($test:ident: $scenario:literal => $phrases:expr;)*) => {$(
        #[test]
        fn $test() {
            for layout in layouts() {
                let run = run(command(SCENARIOS, $scenario, layout));
                run.failed_with(&$phrases);
                assert!(run.status == Some(1) && !run.ucx_logged(), "{run:#?}");
            }
        }
    )*};
}

const STALLED: &str = "the job is stalled";

reports! {
    a_panic_in_a_completion_names_its_entry: "rma panic" => ["chare Accessor[", "entry run", "panicked: boom"];
    a_segment_that_fits_no_memory: "rma huge"
        => ["entry run", "no memory for a segment of 1152921504606846976 bytes"];
    two_ends_that_both_receive: "channel both-receive"
        => [STALLED, "2 x chare Talker, entry run", "a receive waits for a message: Talker[0] on PE 0 with tag 7 on channel 3 to Talker[1]"];
    two_ends_that_both_wait_to_send: "channel both-send"
        => [STALLED, "2 x", "of over 8 KiB waits for a receive, and so does its send", "with tag 7 on channel 3"];
    a_channel_with_one_end: "channel unopened"
        => [STALLED, "waits for its other end to be opened: Talker[0] on PE 0 with channel 3 to Talker[1]"];
    ends_of_different_types: "channel types" => ["entry run", "32 is expected, but the other end of channel", "has another type"];
    a_message_for_a_dropped_end: "channel dropped"
        => ["cannot be delivered", "its receiver has dropped: Talker[1]", "with tag 7 on channel 3 to Talker[0]"];
    a_message_for_a_destroyed_end: "channel destroyed" => ["chare Courier", "channel 0 to Talker[0]"];
    a_truncated_receive_with_a_callback: "channel too-long"
        => ["Talker[1], entry run", "truncated: 2 elements were sent, but the buffer has room for 1"];
    a_tag_that_does_not_fit_the_wire: "channel bad-tag" => ["a tag is from 0 to 4294967295, which 4294967296 is not"];
    ranks_that_all_receive: "ranks all-receive"
        => [STALLED, "7 x chare Ranker, entry run", "a receive waits for a message: Ranker[0] on PE 0 from rank 6 with tag 7"];
    ranks_that_all_wait_to_send: "ranks all-send" => [STALLED, "7 x", "and so does its send: Ranker[0] on PE 0 from rank 6"];
    ranks_in_different_collectives: "ranks astray" => ["rank 1 has called allreduce, and rank 2 barrier"];
    a_rank_that_leaves_a_collective_out: "ranks absent"
        => [STALLED, "a collective that this one is not", "Ranker[0] on PE 0 in bcast with rank", "a collective waits for another rank"];
    a_split_that_is_dropped: "ranks dropped-split"
        => ["Ranker[2], entry run", "`split` was dropped before it had finished"];
    a_gather_that_is_dropped_after_its_check: "ranks dropped-gather"
        => ["Ranker[0], entry run", "`gather` was dropped before it had finished"];
    a_collective_that_is_kept_and_not_awaited: "ranks neglected"
        => [STALLED, "a collective has had its message, but its future is not being awaited: Ranker[6]"];
    a_reduction_that_overflows: "ranks overflow" => ["allreduce: the sum overflows"];
    a_rank_that_is_destroyed_with_a_message: "ranks destroyed" => ["Ranker[6]", "has not received"];
    a_message_for_a_rank_that_was_inserted_again: "ranks to-reinserted"
        => ["cannot be delivered", "destroyed and inserted again: Ranker[6]", "from rank 0 with tag 3"];
    a_message_from_a_rank_that_was_inserted_again: "ranks from-reinserted"
        => ["Ranker[0]", "destroyed and inserted again: from rank 6 with tag 3"];
    an_exit_at_quiescence_with_a_message_unreceived: "ranks unreceived"
        => ["exited at quiescence with a message unmatched", "from rank 0 with tag 4"];
}
