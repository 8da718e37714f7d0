//! Random programs of all features at once, compared with a sequential model.

use std::process::Command;

use charmeuse_tests::{EVERYWHERE, command, run};

const RANDOM: &str = env!("CARGO_BIN_EXE_random");
/// The status with which a program asks to be restarted from its checkpoint.
const RESTART: i32 = 7;

fn simulate(first: u64, count: u64) {
    let mut command = Command::new(RANDOM);
    command.args(["--seeds".into(), first.to_string(), (first + count).to_string()]);
    let run = run(command);
    assert_eq!((run.status, run.stdout), (Some(0), format!("{count} of {count} passed\n")));
}

#[test]
fn the_first_seeds_do_what_the_model_says() {
    simulate(0, 150);
}

#[test]
fn the_next_seeds_do_too() {
    simulate(150, 150);
}

#[test]
fn a_step_waits_for_an_array_that_is_created_just_before_it() {
    [11_597, 64_809, 81_327].into_iter().for_each(|seed| simulate(seed, 1));
}

#[test]
fn a_bound_element_that_comes_back_to_its_home_is_placed_before_later_insertions() {
    [30_591, 81_852].into_iter().for_each(|seed| simulate(seed, 1));
}

#[test]
fn real_jobs_do_too_and_restart_on_other_layouts() {
    let mut layouts = EVERYWHERE.into_iter().cycle();
    for seed in 0..10 {
        let folder = tempfile::tempdir().unwrap();
        let (folder, mut origin) = (folder.path().display(), String::new());
        loop {
            let args = format!("{seed} {folder} {origin} +balancer rotate +LBPeriod 0.002 ++quiet");
            let run = run(command(RANDOM, &args, layouts.next().unwrap()));
            if run.status != Some(RESTART) {
                assert_eq!(run.succeeded(), "");
                break;
            }
            origin = format!("+restart {folder}");
        }
    }
}
