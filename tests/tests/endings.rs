//! Destroying whole collections, and what is reported if one is used after that.

use charmeuse_tests::{MANY, MIXED, ONE_PE, THREADS, command, run, scenarios, simulated};

const FEATURES: &str = env!("CARGO_BIN_EXE_features");

scenarios! {
    FEATURES;

    an_array_first_finishes_its_insertions_broadcasts_and_reductions: "endings unfinished_work" and MANY;
    so_it_does_while_the_balancer_moves_its_elements: "endings unfinished_work +balancer rotate +LBPeriod 0.0002 ++quiet" seeds 6;
    a_broadcast_whose_buffer_is_posted_last_still_runs: "endings late_posts" seeds 6;
    so_does_one_that_meets_its_post_during_a_move: "endings moving_posts";
    a_whole_reduction_over_a_section_gets_its_result: "endings section_reduction";
    groups_and_nodegroups_end_after_their_broadcasts_and_earlier_arrays: "endings branches" seeds 6;
    bound_arrays_outlive_the_first: "endings bound" seeds 6;
    a_map_can_follow_its_array: "endings mapped" seeds 6;
    a_section_an_element_and_a_singleton_can_be_destroyed: "endings members" seeds 6;
    an_elements_destruction_may_overtake_its_insertion: "endings ahead_of_insertion" seeds 6;
    an_emptied_array_takes_new_elements: "endings revived" seeds 3;
    at_sync_does_not_wait_for_a_destroyed_array: "endings balanced +balancer rotate ++quiet" seeds 6;
}

macro_rules! mistakes {
    ($($test:ident: $scenario:literal => $phrases:expr;)*) => {$(
        #[test]
        fn $test() {
            for layout in [ONE_PE, MIXED].into_iter().chain(simulated(2)) {
                run(command(FEATURES, concat!("endings ", $scenario), layout)).failed_with(&$phrases);
            }
        }
    )*};
}

const CALLER: &str = "chare Main, entry run";
const HIT: &str = "Cell::hit cannot be called: its array has been destroyed";
const UNDELIVERABLE: &str = "a message cannot be delivered: its collection has been destroyed";
const UNFILLED: &str = "likely cause: an array of Syncer was created empty, and `at_sync` waits for its `done_inserting`";

mistakes! {
    a_call_right_after_the_destruction: "call_at_once" => [CALLER, HIT];
    a_call_that_would_create_an_element: "call_later" => [CALLER, "Cell::visit cannot be called: its array has been destroyed"];
    a_call_through_an_elements_old_proxy: "kept_proxy" => ["chare Cell[3], entry hit", UNDELIVERABLE];
    a_broadcast: "broadcast_later" => [CALLER, HIT];
    a_multicast: "multicast_later" => [CALLER, HIT];
    a_call_of_a_branch: "branch_later" => ["chare Depot[0], entry look", UNDELIVERABLE];
    an_insertion: "insert_later" => [CALLER, "Cell[7] cannot be inserted: its array has been destroyed"];
    a_bound_array: "bind_later" => [CALLER, "the array that it is bound to has been destroyed"];
    a_message_that_waits_for_an_element: "waiting_message" => ["chare Cell[7], entry hit", UNDELIVERABLE];
    a_message_that_waits_for_a_post: "unposted" => ["chare Cell[0], entry land", "has no post, and its chare was destroyed"];
    a_second_destruction: "twice" => [CALLER, "`destroy` cannot be called: the array of Cell has been destroyed"];
    an_unfinished_reduction: "mid_reduction" => ["the array of Cell was destroyed in the middle of a reduction", "Cell[2] had not"];
    an_unfinished_reduction_over_a_section: "mid_section_reduction" => ["the array of Cell was destroyed in the middle of a reduction over a section", "`meet`", "Cell[3] had contributed"];
    a_map_that_is_in_use: "map_in_use" => ["the group of Backwards cannot be destroyed: it is the map of an array"];
    an_element_that_does_not_exist: "absent_member" => ["Cell[7] cannot be destroyed: it does not exist"];
    at_sync_without_done_inserting: "unfilled_array" => [UNFILLED];
    at_sync_beside_an_empty_array_without_done_inserting: "empty_unfilled_array" => [UNFILLED];
}

#[test]
fn destructions_from_several_pes() {
    for layout in [THREADS, MIXED].into_iter().chain(simulated(5)) {
        run(command(FEATURES, "endings from_two_pes", layout))
            .failed_with(&["the array of Cell", "destroyed"]);
    }
}
