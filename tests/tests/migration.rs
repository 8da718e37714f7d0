//! Elements that move themselves, and that the balancer moves.

use charmeuse_tests::{
    EVERYWHERE, Layout, MANY, MIXED, PROCESSES, THREADS, command, passes, run, scenarios, simulated,
};

const FEATURES: &str = env!("CARGO_BIN_EXE_features");
const SIMULATED: Layout = Layout("+p4 +sim 1", None);
const ON_FOUR: [Layout; 3] = [THREADS, MIXED, SIMULATED];

scenarios! {
    FEATURES;

    all_arrives_once_while_elements_move_at_random: "moving at_random" seeds 200 and MANY;
    bound_elements_join_a_family_on_the_move: "moving growing_families" seeds 40;
    long_transfers_and_regions_move: "moving long_columns" seeds 12;
    posts_and_messages_move_before_they_meet: "moving late_message" seeds 6;
    timers_posts_fields_and_shared_buffers_move: "belongings move" seeds 12;
    a_pinned_element_is_told_why: "moving refusals" seeds 6;
    elements_may_move_themselves_around_a_step: "balancing restless +balancer rotate ++quiet" seeds 30;
    a_new_element_takes_part_in_its_inserters_step: "balancing budding +balancer rotate ++quiet" seeds 30;
    with_no_balancer_at_sync_is_a_barrier: "balancing restless +balancer none";
}

#[test]
fn a_ring_moves_at_every_step_with_no_barrier() {
    passes(FEATURES, "moving at_every_step", [THREADS, PROCESSES, Layout("+p3 +sim 1", None)]);
}

#[test]
fn a_loan_that_stays_behind_ends_the_job() {
    run(command(FEATURES, "moving with_a_loan", THREADS)).failed_with(&[
        "Mover[0] cannot move: one of its regions or fields has lent a buffer that does not go with it",
    ]);
}

#[test]
fn a_users_serde_error_is_shown() {
    let fails = |scenario, phrase| run(command(FEATURES, scenario, THREADS)).failed_with(&[phrase]);
    fails(
        "belongings unwritable",
        "Owner[0] cannot move: it cannot be serialised: the mesh is open",
    );
    fails(
        "belongings unreadable",
        "Owner[0] cannot arrive: it cannot be deserialised: the mesh is torn",
    );
}

#[test]
fn a_periodic_balancer_moves_elements_in_the_middle_of_anything() {
    let moves = |layout| {
        let scenario = "moving by_the_balancer +balancer rotate +LBPeriod 0.0002 ++quiet";
        let output = run(command(FEATURES, scenario, layout)).succeeded();
        output.strip_suffix("\npassed\n").unwrap().parse::<usize>().unwrap()
    };
    // Only in a simulation is it certain that a period passes.
    EVERYWHERE.into_iter().for_each(|layout| _ = moves(layout));
    simulated(11).for_each(|on| assert_eq!(moves(on) > 0, !on.0.starts_with("+p1 "), "{on:?}"));
}

/// The PE of each element at the end, and the lines about the steps.
fn balanced(scenario: &str, layout: Layout) -> (String, Vec<String>) {
    let run = run(command(FEATURES, &format!("balancing {scenario}"), layout));
    assert_eq!(run.status, Some(0), "{run:#?}");
    (
        run.stdout.strip_suffix("\npassed\n").unwrap().into(),
        run.stderr.lines().map(Into::into).collect(),
    )
}

#[test]
fn given_loads_are_evened_out_and_each_step_is_reported() {
    for (name, layout) in
        ["greedy", "refine", "comm"].into_iter().flat_map(|it| ON_FOUR.map(|on| (it, on)))
    {
        let (places, lines) = balanced(&format!("given +balancer {name}"), layout);
        let mut totals = [0; 4];
        for (index, pe) in places.bytes().enumerate() {
            totals[usize::from(pe - b'0')] += if index < 4 { 5 } else { 1 };
        }
        let [first, _, last] = &lines[..] else { panic!("{lines:?}") };
        let after = f64::from(totals.into_iter().max().unwrap()) / 8.0;
        assert!(after <= if name == "greedy" { 1.0 } else { 1.25 }, "{name}: {places}");
        assert!(first.starts_with("charmeuse: balancing step 1: imbalance 2.500 -> 1."), "{first}");
        assert!(
            last.contains(&format!("-> {after:.3}, {name} moved ")) && last.ends_with(" ms"),
            "{last}"
        );
    }
}

#[test]
fn measured_loads_spread_the_busy_elements() {
    let mut busy =
        Vec::from_iter(balanced("measured +balancer greedy", SIMULATED).0.chars().take(4));
    busy.sort();
    assert_eq!(busy, ['0', '1', '2', '3']);
}

#[test]
fn elements_go_where_the_balancer_says_unless_they_are_fixed() {
    for layout in ON_FOUR {
        assert_eq!(balanced("fixed +balancer rotate", layout).0, "0101121223233030");
        assert_eq!(balanced("fixed", layout).0, "0202121222223232");
        assert_eq!(balanced("given +balancer none", layout), ("0000111122223333".into(), vec![]));
        assert_eq!(balanced("inserted +balancer RotateLB", layout).0, "2".repeat(16));
    }
}

#[test]
fn comm_brings_together_those_who_call_each_other() {
    for layout in ON_FOUR {
        let places = balanced("chatty +balancer comm", layout).0.into_bytes();
        let mut quarters = Vec::from_iter(places.chunks(4));
        quarters.sort();
        assert_eq!(quarters.concat(), b"0000111122223333");
    }
}

#[test]
fn mistakes_are_reported() {
    let fails = |scenario, layout, phrases: &[&str]| {
        run(command(FEATURES, scenario, layout)).failed_with(phrases)
    };
    let stalled =
        ["the job is stalled", "15 x chare Worker", "`at_sync` waits for the other elements"];
    for layout in ON_FOUR {
        fails("balancing lazy", layout, &stalled);
        fails("balancing lazy +LBPeriod 0.01", layout, &stalled);
    }
    fails("balancing twice", THREADS, &["`at_sync` was called again before `resume_from_sync`"]);
    fails(
        "balancing given",
        PROCESSES,
        &["the balancer `third` has chosen PE 2, but the job has 2"],
    );
}

#[test]
fn ranks_and_channels_are_balanced_with_messages_in_flight() {
    for layout in EVERYWHERE.into_iter().chain(simulated(18)) {
        let moves = if layout.0.starts_with("+p1") { 0 } else { 30 };
        let run = run(command(FEATURES, "legs 5 +balancer rotate ++quiet", layout));
        assert_eq!(run.succeeded(), format!("{moves} moves\n"));
    }
}
