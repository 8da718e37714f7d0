//! Checkpoints of a job that is running.

use std::path::Path;

use charmeuse_tests::{
    EVERYWHERE, Layout, MIXED, ONE_PE, Run, THREADS, command, copy_of, launched, run, run_watched,
    simulated,
};
use rustix::process::{Signal, kill_process, kill_process_group};
use tempfile::tempdir;

const FEATURES: &str = env!("CARGO_BIN_EXE_features");
/// `features running 40 FOLDER 4 +p4 +n2 +sim 2`, which has held calls and unfinished reductions of both kinds.
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/checkpoints/version-4/running");
/// `features running 10 +checkpoint FOLDER +every 1ms +p4 +n2 +sim 0`, in version 6.
const SAMPLE_6: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/checkpoints/version-6/running");
const ENDLESS: u64 = u64::MAX;

fn features(args: String, layout: Layout) -> Run {
    run(command(FEATURES, &args, layout))
}

fn restart(folder: &Path, layout: Layout) -> String {
    features(format!("running +restart {}", folder.display()), layout).succeeded()
}

#[test]
fn nothing_is_lost_or_repeated_on_any_layout() {
    let layouts = Vec::from_iter(EVERYWHERE.into_iter().chain(simulated(12)));
    for (step, (&before, &after)) in layouts.iter().zip(layouts.iter().cycle().skip(3)).enumerate()
    {
        let folder = tempdir().unwrap();
        let saving = format!("running 16 {} {}", folder.path().display(), step % 12);
        assert_eq!(features(saving, before).succeeded(), "Written\npassed\n");
        assert_eq!(
            restart(folder.path(), after),
            "Restarted\npassed\n",
            "{before:?}, then {after:?}"
        );
    }
}

/// The flags that go on from `folder` and save there, whatever the arguments of its job were.
fn in_place(folder: &Path) -> String {
    format!("+restart {0} +checkpoint {0}", folder.display())
}

#[test]
fn the_samples_open() {
    for layout in [ONE_PE, MIXED, Layout("+p7", None), Layout("+p3 +sim 1", None)] {
        assert_eq!(restart(Path::new(SAMPLE), layout), "Restarted\npassed\n");
        assert_eq!(restart(Path::new(SAMPLE_6), layout), "passed\n");
    }
}

#[test]
fn a_folder_goes_on_only_with_the_arguments_that_its_job_began_with() {
    let folder = tempdir().unwrap();
    let (path, manifest) = (folder.path().display(), folder.path().join("manifest"));
    let found = |steps, layout| features(format!("running {steps} +checkpoint {path}"), layout);
    let refusal = |saved, these| {
        format!(
            r#"{path}: its job began with the arguments ["running", "{saved}"], and this one has ["running", "{these}"]"#
        )
    };
    // A simulation's clock makes sure that there is a cut.
    assert_eq!(found(10, Layout("+p4 +every 1ms +sim 0", None)).succeeded(), "passed\n");
    let saved = std::fs::read(&manifest).unwrap();
    for layout in [THREADS, MIXED, Layout("+p2 +n2 +resilient", None)] {
        let run = found(11, layout);
        run.failed_with(&[&refusal(10, 11), "add `+restart FOLDER`"]);
        assert!(run.stdout.is_empty() && !run.stderr.contains("going on"), "{run:#?}");
        assert_eq!(std::fs::read(&manifest).unwrap(), saved);
    }

    // The folder is still the first job's after a restart with other arguments has saved there.
    let other = format!("running 40 {} +every 10us", in_place(folder.path()));
    assert_eq!(features(other, Layout("+p3 +sim 0", None)).succeeded(), "passed\n");
    assert_ne!(std::fs::read(&manifest).unwrap(), saved);
    found(40, THREADS).failed_with(&[&refusal(10, 40)]);
    assert_eq!(found(10, THREADS).stdout, "passed\n");
}

#[test]
fn a_format_with_no_arguments_goes_on_with_any() {
    let go_on_from = |sample| {
        let folder = copy_of(sample);
        features(format!("running other +checkpoint {}", folder.path().display()), THREADS)
    };
    let run = go_on_from(SAMPLE);
    assert_eq!((run.status, &*run.stdout), (Some(0), "Restarted\npassed\n"), "{run:#?}");
    go_on_from(SAMPLE_6).failed_with(&[r#"the arguments ["running", "10"]"#]);
}

#[test]
fn a_job_that_has_gone_on_is_saved_again() {
    for seed in 0..2 {
        let folder = tempdir().unwrap();
        let flags = format!("+checkpoint {} +every 1ms +sim {seed}", folder.path().display());
        for (round, layout) in ["+p4", "+p3", "+p6 +n2", "+p2"].into_iter().enumerate() {
            let run = features(format!("running 10 {flags}"), Layout(layout, None));
            let has_gone_on = run.stderr.starts_with("charmeuse: going on from the checkpoint in ");
            assert_eq!(
                (run.status, &*run.stdout, has_gone_on),
                (Some(0), "passed\n", round > 0),
                "{run:#?}"
            );
        }
    }
}

#[test]
fn a_pinned_chare_puts_the_cut_off() {
    for layout in [THREADS, MIXED].into_iter().chain(simulated(3)) {
        let folder = tempdir().unwrap();
        let run = features(format!("running 12 {} 5 pinned", folder.path().display()), layout);
        assert_eq!(
            (run.status, &*run.stdout),
            (Some(0), "unpinned\nWritten\npassed\n"),
            "{run:#?}"
        );
        assert_eq!(restart(folder.path(), THREADS), "Restarted\npassed\n");
    }
}

#[test]
fn a_chare_that_can_never_be_saved_is_named_at_the_first_attempt() {
    let cause = "Rock cannot be saved: its type does not implement `Migratable`";
    for layout in [THREADS, MIXED, Layout("+p3 +sim 1", None)] {
        let folder = tempdir().unwrap();
        let run = features(format!("running 12 {} 5 rock", folder.path().display()), layout);
        assert_eq!(run.stdout, format!("Failed({cause:?})\npassed\n"), "{run:#?}");
        assert!(
            run.stderr.contains(cause) && folder.path().read_dir().unwrap().count() == 0,
            "{run:#?}"
        );
    }
}

#[test]
fn a_value_that_cannot_be_serialised_is_named_at_the_first_attempt() {
    let folder = tempdir().unwrap();
    let args = format!("running 12 {} 5 brittle", folder.path().display());
    let run = features(args, Layout("+p3 +sim 1", None));
    let warning = "has to wait: Brittle cannot be saved: it cannot be serialised: not yet\n";
    assert!(run.stdout == "Written\npassed\n" && run.stderr.ends_with(warning), "{run:#?}");
}

#[test]
fn a_folder_that_cannot_be_written_fails_the_cut_and_not_the_job() {
    let run = features("running 12 /dev/null/folder 5".into(), MIXED);
    assert!(
        run.stdout.starts_with("Failed(\"/dev/null/folder: ") && run.stdout.ends_with("passed\n"),
        "{run:#?}"
    );
}

#[test]
fn a_signal_saves_the_job_and_the_same_command_goes_on() {
    let [to_first, to_all]: [fn(_, _) -> rustix::io::Result<()>; 2] =
        [kill_process, kill_process_group];
    for (layout, kill, signal) in [
        (THREADS, to_first, Signal::TERM),
        (MIXED, to_first, Signal::USR2),
        (MIXED, to_all, Signal::TERM),
    ] {
        let folder = tempdir().unwrap();
        let flags = format!("+checkpoint {} +signal USR2", folder.path().display());
        for cue in ["it runs", "going on"] {
            let mut unsent = Some(signal);
            let endless = command(FEATURES, &format!("running {ENDLESS} {flags}"), layout);
            let run = run_watched(endless, |first, output, errors| {
                if let Some(signal) =
                    unsent.take_if(|_| output.contains(cue) || errors.contains(cue))
                {
                    kill(first, signal).unwrap();
                }
            });
            assert!(run.status == Some(75) && run.stderr.ends_with(", and stops\n"), "{run:#?}");
        }
        let run = features(format!("running 10 {}", in_place(folder.path())), Layout("+p3", None));
        assert_eq!((run.status, &*run.stdout), (Some(0), "passed\n"), "{run:#?}");
    }
}

#[test]
fn a_launchers_signal_saves_the_job() {
    // Each passes on only one of these signals.
    for (launcher, name, signal) in
        [("hydra", "USR1", Signal::USR1), ("mpirun", "USR2", Signal::USR2)]
    {
        let (folder, mut unsent) = (tempdir().unwrap(), Some(signal));
        let flags = format!("+checkpoint {} +signal {name}", folder.path().display());
        let job =
            launched(FEATURES, &format!("{launcher} -n 3 {{}} running {ENDLESS} {flags} +p3"));
        let run = run_watched(job, |launcher, output, _| {
            unsent
                .take_if(|_| output.contains("it runs"))
                .inspect(|&it| kill_process(launcher, it).unwrap());
        });
        assert!(run.stderr.contains(", and stops\n"), "{run:#?}");
        // Hydra has a status of its own once it has passed a signal on.
        assert!(run.status == Some(75) || launcher == "hydra", "{run:#?}");
        let rest = features(format!("running 10 {}", in_place(folder.path())), THREADS);
        assert_eq!(rest.stdout, "passed\n");
    }
}

/// These programs cannot be saved, but each attempt holds their elements' calls for a while.
#[test]
fn holding_calls_changes_no_result() {
    for scenario in [
        "moving at_random",
        "moving growing_families",
        "balancing budding +balancer rotate ++quiet",
    ] {
        for layout in simulated(2).chain([THREADS, MIXED]) {
            let folder = tempdir().unwrap();
            let run = features(
                format!("{scenario} +checkpoint {} +every 100us", folder.path().display()),
                layout,
            );
            assert_eq!((run.status, &*run.stdout), (Some(0), "passed\n"), "{run:#?}");
        }
    }
}

/// Runs a scenario of `leaving` that takes cuts, and then restarts from the first. Both must print the same results.
fn leaving(scenario: &str, before: &str, after: &str) {
    for layout in [ONE_PE, MIXED, Layout("+p3 +sim 1", None)] {
        let folder = tempdir().unwrap();
        let path = folder.path().display();
        assert_eq!(features(format!("leaving {scenario} {path}"), layout).succeeded(), before);
        assert_eq!(features(format!("leaving +restart {path}/first"), THREADS).succeeded(), after);
    }
}

#[test]
fn a_saved_reduction_finishes_though_no_member_contributes_again() {
    leaving("last", "sum 3\nsum 100\n", "sum 3\nsum 100\n");
}

#[test]
fn a_request_that_waits_behind_another_is_saved() {
    leaving("twice", "both\n", "both\n");
}

#[test]
fn a_job_that_keeps_destroying_arrays_is_saved() {
    leaving("churn", "saved\n", "saved\n");
}

#[test]
fn a_cut_keeps_priorities() {
    leaving("urgent", "low after 300\n", "low after 300\n");
}

#[test]
fn a_job_that_waits_for_its_cut_is_not_stalled() {
    let folder = tempdir().unwrap();
    let run =
        features(format!("leaving sleep {}", folder.path().display()), Layout("+p2 +sim 1", None));
    assert_eq!(run.succeeded(), "saved\n");
}
