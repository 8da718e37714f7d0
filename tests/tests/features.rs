//! The programming model, on one PE, on threads and across processes.

use charmeuse_tests::{Layout, MANY, MIXED, THREADS, command, everywhere, passes, run, scenarios};

const FEATURES: &str = env!("CARGO_BIN_EXE_features");

scenarios! {
    FEATURES;

    arrays_have_up_to_six_dimensions: "arrays ranks";
    built_in_maps_deal_limit_and_grow: "arrays maps";
    a_custom_map_serves_even_before_it_exists: "arrays custom_map";
    a_users_type_indexes_an_array_and_early_messages_wait: "arrays user_index";
    singletons_spread_and_messages_follow_them: "arrays singletons" and MANY;

    reductions_and_broadcasts_wait_for_insertions_from_all_pes: "dynamic filled_from_all_pes" and MANY;
    an_element_can_be_destroyed_and_inserted_again_anywhere: "dynamic reinsertion";
    elements_are_created_on_demand_once: "dynamic on_demand";
    bound_elements_share_a_pe_and_are_constructed_in_order: "dynamic bound" and MANY;
    broadcasts_and_reductions_stay_in_step_with_refinement: "dynamic refined_in_step" and MANY;
    reductions_stay_exact_while_elements_race_ahead: "dynamic refined_freely" and MANY;
    groups_are_constructed_before_what_is_created_later: "dynamic creation_order" and MANY;

    a_replayed_broadcast_misses_a_later_element_of_the_index: "churn namesake";
    a_destroyed_bound_pair_can_be_inserted_anywhere: "churn regrown_pair" seeds 6;
    two_pes_can_finish_broadcast_and_insert_crosswise: "churn crossed_fences" seeds 6;
    done_inserting_covers_an_insertion_that_follows_a_broadcast: "churn fence_after_broadcast" seeds 6;
    a_bound_arrays_constructors_can_broadcast_to_all: "churn bound_echoes" seeds 6;
    an_element_that_cannot_move_can_join_one_that_is_leaving: "churn pinned_newcomer" seeds 6;
    destroyed_members_drop_out_of_a_sections_reductions: "churn dropouts" seeds 6 and MANY;
    a_member_drops_out_however_old_its_handle_is: "churn old_handle" seeds 2;
    no_step_is_taken_before_every_element_has_called_at_sync: "churn late_sleeper";
    periodic_timers_do_not_hold_off_quiescence: "churn ticking" seeds 6;
    nor_do_timers_that_are_always_due: "churn spinning" seeds 6;
    nor_do_timers_that_send: "churn beating" seeds 6;
    an_exit_may_cut_short_an_insertion_that_a_message_waits_for: "churn exit_while_inserting" seeds 6;

    a_constructors_broadcast_follows_the_main_chares_done_inserting: "roots fence_at_start";
    a_pe_that_is_no_home_can_insert_and_host_elements: "roots outsider";
    groups_that_many_pes_create_at_once_precede_what_follows: "roots many_creators" seeds 3 and Layout("+p24 +sim 1", None);

    no_entry_runs_before_the_first_groups_exist: "ordering at_start";
    done_inserting_covers_all_pes_and_holds_nothing_up: "ordering fences" and MANY;
    an_array_can_be_bound_to_one_that_another_pe_is_creating: "ordering foreign_anchor";
    every_kind_of_barrier_covers_its_members_insertions: "ordering sprouting" and MANY;
    an_element_and_its_successor_both_contribute: "ordering moving" and MANY;
    destructions_and_demands_may_overtake: "ordering overtaken";
    a_batch_does_not_wait_for_low_priorities: "ordering low_priority";

    urgent_work_holds_off_no_move: "starvation small_move" seeds 6;
    urgent_work_holds_off_no_move_of_a_large_element: "starvation large_move" seeds 2;
    urgent_work_holds_off_no_move_with_a_waiting_message: "starvation move_with_message" seeds 6;
    urgent_work_holds_off_no_urgent_message_whose_post_is_late: "starvation late_post" seeds 6;
    a_full_window_of_plain_messages_holds_off_no_urgent_one: "starvation full_window" seeds 2;
    urgent_work_holds_off_no_run_of_urgent_broadcasts: "starvation broadcasts" seeds 6;
    urgent_work_holds_off_no_broadcast_to_other_pes: "starvation relay" seeds 6 and MANY;
    urgent_work_holds_off_no_large_broadcast_to_other_pes: "starvation large_relay" seeds 2 and MANY;
    an_urgent_broadcast_does_not_wait_for_plain_ones_to_run: "starvation behind_plain" seeds 6;
    urgent_work_holds_off_no_done_inserting: "starvation fence" seeds 6;
    urgent_work_holds_off_no_insertion: "starvation insertion" seeds 6;
    nor_an_insertion_that_follows_a_plain_broadcast: "starvation insertion_after_plain" seeds 6;
    nor_a_move_that_follows_a_plain_broadcast: "starvation move_after_plain" seeds 6;
    urgent_work_holds_off_no_reduction: "starvation reduction" seeds 6 and MANY;
    urgent_work_holds_off_no_balancing: "starvation balancing +balancer rotate ++quiet" seeds 6;

    several_local_chares_can_be_borrowed_at_once: "locals borrowing";
    re_entry_is_a_named_error: "locals reentry";
    an_inline_entry_runs_before_the_call_returns: "locals inline" seeds 6;
    exclusive_entries_exclude_all_others: "locals exclusive";

    every_reducer_reaches_its_target: "collectives reducers" and MANY;
    an_ordered_sum_has_the_same_bits_on_any_pes: "collectives ordered" and MANY;
    gathers_follow_the_derived_order_of_a_users_index: "collectives own_index" seeds 3;
    an_integer_result_that_fits_is_right_on_any_pes: "collectives cancelling" seeds 6;
    broadcasts_from_all_elements_arrive_once: "collectives all_to_all" and MANY;

    a_zero_copy_multicast_reaches_each_member_once_and_each_process_once: "sections every_third" and MANY;
    a_member_can_be_in_many_sections: "sections overlapping" and MANY;
    a_nodegroup_has_sections_too: "sections of_a_nodegroup" and MANY;

    priorities_order_messages_broadcasts_and_creations: "scheduling priorities";
    timers_fire_in_order_and_keep_a_job_alive: "scheduling timers";
    a_whenidle_entry_runs_only_when_idle_until_it_declines: "scheduling when_idle";
    batches_lose_nothing_and_are_sent_even_by_a_busy_pe: "scheduling batches";
    initnode_and_initproc_run_once_and_first: "scheduling initialisers";

    quiescence_follows_the_last_message: "quiescence messages" and MANY;
    quiescence_follows_transfers_and_source_callbacks: "quiescence transfers" seeds 6
        and Layout("+p6 +n6", None) and Layout("+p6 +n6", Some("tcp,self"));
    an_exit_at_quiescence_may_leave_posts_but_no_message: "quiescence unmatched_then_matched";

    overloads_and_constructors_are_told_apart: "declarations overloads";
    default_arguments_are_filled_in: "declarations defaults";
    a_message_is_the_users_struct: "declarations messages";
    untyped_messages_take_any_callback: "declarations untyped";
    an_untyped_value_passes_through_other_processes: "declarations relayed" and MANY;
    namespaces_mirror_modules: "declarations namespaces";

    each_instance_of_a_template_is_a_chare_of_its_own: "templates chares";
    a_template_has_sdag_and_buffers: "templates sdag";
    entry_templates_are_deduced_and_packed: "templates entries";

    a_bases_proxy_reaches_the_derived_entry: "inheritance upward";
    a_bases_proxy_broadcasts_and_multicasts: "inheritance collectives";
    sdag_is_inherited: "inheritance sdag";
    another_crates_chare_can_be_a_base: "inheritance across_crates";
    an_override_can_be_exclusive: "inheritance exclusive";

    a_bases_proxy_keeps_priorities_and_reference_numbers: "bases options";
    a_call_through_a_bases_proxy_waits_and_is_forwarded: "bases forwarded";
    a_bases_proxy_aggregates: "bases batches";
    a_bases_proxy_calls_inline: "bases inline";
    a_bases_proxy_creates_the_derived_element: "bases on_demand";
    a_bases_proxy_reaches_each_instance_of_an_entry_template: "bases entry_templates";
    a_main_chare_can_have_a_base: "bases main_chare";

    another_crates_chares_need_no_extra_step: "crates chares" and MANY;
    another_crates_templates_can_be_instantiated: "crates templates";

    cpp_fragments_are_methods: "fragments methods";

    sdag_statements_wait_as_they_say: "sdag statements";
    reference_numbers_have_64_bits: "sdag reference_numbers";
    a_chare_signals_its_own_triggers: "sdag signals";
    zero_copy_entries_are_triggers: "sdag buffers";
    a_nodegroup_has_sdag: "sdag in_a_nodegroup";

    sync_entries_reply_to_async_ones: "tasks replies";
    async_entries_wait_for_triggers: "tasks whens";
    an_async_entry_keeps_its_arrays_across_awaits: "tasks buffers";
    another_thread_can_wake_an_async_entry: "tasks foreign_future";
    destroying_a_chare_drops_its_async_entries: "tasks cancelled";
    a_nodegroup_has_async_entries: "tasks in_a_nodegroup";
}

#[test]
fn an_urgent_message_overtakes_those_from_another_thread() {
    passes(FEATURES, "scheduling priorities_between_threads", [THREADS, MIXED]);
}

#[test]
fn a_nodegroups_readers_and_writer_do_not_wait_for_each_others_priorities() {
    passes(FEATURES, "ordering writer", [Layout("+p2", None)]);
}

#[test]
fn a_sum_that_does_not_fit_ends_the_job() {
    for layout in [THREADS, MIXED] {
        run(command(FEATURES, "collectives overflowing", layout))
            .failed_with(&["entry cancel", "in a reduction, the sum overflows"]);
    }
}

#[test]
fn a_reduction_can_broadcast_and_exit() {
    for layout in everywhere() {
        let run = run(command(FEATURES, "collectives exit_callback", layout));
        assert_eq!((run.status, &*run.stderr), (Some(7), ""), "{run:#?}");
    }
}

#[test]
fn main_chares_are_constructed_in_order_until_one_exits_or_fails() {
    let up_to_second = |scenario| format!("Imported {scenario}\nFirst 7\nSecond {scenario}\n");
    for layout in everywhere() {
        let [all, exited, failed] = ["mains all", "mains exit", "mains fail"]
            .map(|scenario| run(command(FEATURES, scenario, layout)));
        assert_eq!(all.succeeded(), up_to_second("all") + "Main all\npassed\n");
        assert_eq!((exited.status, exited.stdout), (Some(3), up_to_second("exit")));
        failed.failed_with(&["chare Second, entry Second", "no input"]);
        assert_eq!(failed.stdout, up_to_second("fail"));
    }
}

#[test]
fn a_long_entry_on_pe_0_delays_no_creation_broadcast_or_reduction_of_other_pes() {
    passes(FEATURES, "roots busy_main_pe", [THREADS, MIXED, MANY]);
}
