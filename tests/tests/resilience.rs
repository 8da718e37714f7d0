//! Jobs that lose processes, shrink and grow.

use std::path::Path;
use std::process::Command;

use charmeuse_tests::{Layout, Run, command, launched, run, run_watched};
use rustix::process::{Signal, kill_process, kill_process_group};
use tempfile::tempdir;

const FEATURES: &str = env!("CARGO_BIN_EXE_features");
const THREE: Layout = Layout("+p3 +n3 +resilient", None);

/// The job that brings `faults` on itself. `{}` among those stands for its folder.
fn surviving(folder: &Path, faults: &str, layout: Layout) -> Command {
    let args = format!("surviving {{}} {faults}").replace("{}", folder.to_str().unwrap());
    command(FEATURES, &args, layout)
}

fn survive(faults: &str, layout: Layout) -> Run {
    run(surviving(tempdir().unwrap().path(), faults, layout))
}

fn survive_launched(launcher: &str, faults: &str) -> Run {
    let folder = tempdir().unwrap();
    let path = folder.path().display();
    run(launched(
        FEATURES,
        &format!("{launcher} {{}} surviving {path} {faults} ++ppn 1 +resilient"),
    ))
}

/// The runtime's lines, without the names of hosts.
fn lines(run: &Run) -> Vec<String> {
    let without_host =
        |line: &str| match line.split_once(" on ").filter(|it| it.0.starts_with("process")) {
            Some((process, rest)) => format!("{process} {}", rest.split_once(' ').unwrap().1),
            None => line.into(),
        };
    run.stderr
        .lines()
        .filter_map(|line| line.strip_prefix("charmeuse: "))
        .map(without_host)
        .collect()
}

#[test]
fn a_job_with_no_fault_says_nothing() {
    for layout in
        [Layout("+p2 +resilient", None), THREE, Layout("+p4 +n2 +resilient", Some("tcp,self"))]
    {
        assert_eq!(survive("", layout).succeeded(), "passed\n");
    }
}

#[test]
fn a_compute_process_is_replaced() {
    let run = survive("compute:1 compute:0", Layout("+p4 +n2 +resilient", None));
    assert_eq!(
        (run.status, &*run.stdout),
        (Some(0), "Loss: 2 to 2\nLoss: 2 to 2\npassed\n"),
        "{run:#?}"
    );
    let line = |process| {
        format!(
            "process {process} has died (signal: 9 (SIGKILL)); the job goes on from its last cut, with 2 processes"
        )
    };
    assert_eq!(lines(&run), [line(1), line(0)]);
}

#[test]
fn the_survivors_share_out_what_is_lost() {
    let run =
        survive("keeper:5 keeper:1,3 keeper:1,3 keeper:1", Layout("+p14 +n7 +resilient", None));
    let restarts = "Loss: 7 to 6\nLoss: 6 to 4\nLoss: 4 to 2\nLoss: 2 to 1\npassed\n";
    assert_eq!((run.status, &*run.stdout), (Some(0), restarts), "{run:#?}");
    assert_eq!(
        lines(&run)[0],
        "process 5 has died; the job goes on from its last cut, with 6 processes"
    );
}

#[test]
fn the_job_outlives_its_first_process() {
    let run = survive("keeper:0 keeper:0", THREE);
    assert_eq!(
        (run.signal, &*run.stdout),
        (Some(Signal::KILL), "Loss: 3 to 2\nLoss: 2 to 1\npassed\n"),
        "{run:#?}"
    );
}

#[test]
fn without_either_copy_the_job_goes_back_to_its_folder_or_ends() {
    let run = survive("keeper:1,2 +checkpoint {}", THREE);
    assert_eq!((run.status, &*run.stdout), (Some(0), "Loss: 3 to 1\npassed\n"), "{run:#?}");
    assert!(lines(&run)[1].starts_with("going on from the checkpoint in "), "{run:#?}");
    survive("keeper:1,2", THREE).failed_with(&[
        "process 2 on ",
        "both copies",
        "no `+checkpoint` folder",
    ]);
}

#[test]
fn a_job_that_was_restarted_with_other_arguments_goes_back_to_its_folder() {
    let folder = tempdir().unwrap();
    // This leaves a checkpoint whose fault has yet to come.
    run(surviving(folder.path(), "keeper:1,2", THREE)).failed_with(&["both copies"]);
    let run = run(surviving(folder.path(), "other +restart {} +checkpoint {}", THREE));
    let restarts = "Checkpoint: 3 to 3\nLoss: 3 to 1\npassed\n";
    assert_eq!((run.status, &*run.stdout), (Some(0), restarts), "{run:#?}");
}

#[test]
fn a_bug_ends_the_job() {
    survive("panic:1", THREE)
        .failed_with(&["PE 1, chare Agent[1], entry misbehave", "as it was told to"]);
    survive("abort:2", THREE)
        .failed_with(&["process 2 on ", "ended before the job did (signal: 6"]);
}

#[test]
fn a_process_that_stops_answering_is_given_up() {
    // Each of these sleeps until its time-out.
    let [compute, both, host, leader] = std::thread::scope(|scope| {
        [
            scope.spawn(|| survive("stop-compute:1", THREE)),
            scope.spawn(|| survive("stop-both:1 compute:1", THREE)),
            scope.spawn(|| survive_launched("hosts --tolerant", "disconnect:1")),
            scope.spawn(|| survive_launched("hosts --tolerant", "disconnect:0")),
        ]
        .map(|job| job.join().unwrap())
    });
    let has_line = |run: &Run, process, size| {
        let line = format!(
            "process {process} has stopped answering; the job goes on from its last cut, with {size} processes"
        );
        assert!(lines(run).contains(&line), "{run:#?}");
    };
    assert_eq!(
        (compute.status, &*compute.stdout),
        (Some(0), "Loss: 3 to 3\npassed\n"),
        "{compute:#?}"
    );
    has_line(&compute, 1, 3);
    // That process is woken after the first restart.
    assert_eq!(
        (both.status, &*both.stdout),
        (Some(0), "Loss: 3 to 2\nLoss: 2 to 2\npassed\n"),
        "{both:#?}"
    );
    has_line(&both, 1, 2);
    for (run, process) in [(host, 1), (leader, 0)] {
        assert_eq!(run.stdout, "Loss: 3 to 2\npassed\n", "{run:#?}");
        has_line(&run, process, 2);
        run.reported(&["the job ends here, with 1 process"]);
    }
}

#[test]
fn a_launcher_can_be_told_to_let_the_rest_go_on() {
    for launcher in ["tolerant 3", "mpirun --enable-recovery -n 3", "hosts --tolerant"] {
        let run = survive_launched(launcher, "compute:2 keeper:0");
        assert!(
            run.stdout.contains("Loss: 3 to 3\n") && run.stdout.contains("Loss: 3 to 2\npassed\n"),
            "{run:#?}"
        );
        assert_eq!(lines(&run).len(), 2, "{run:#?}");
    }
}

#[test]
fn processes_that_the_job_has_started_do_not_outlive_the_launchers() {
    let run = survive_launched("tolerant 2", "resize:4 keeper:0,1");
    run.reported(&["no process is left that a launcher has started"]);
}

#[test]
fn a_folder_that_a_lost_process_has_locked_is_still_written() {
    let (folder, mut lock) = (tempdir().unwrap(), None);
    let run = run_watched(surviving(folder.path(), "wait", THREE), |first, output, _| {
        if output.contains("waiting") && lock.is_none() {
            lock.insert(std::fs::File::open(folder.path()).unwrap()).lock().unwrap();
            kill_process(first, Signal::KILL).unwrap();
        }
    });
    assert_eq!(run.stdout, "waiting\nLoss: 3 to 2\npassed\n", "{run:#?}");
}

#[test]
fn the_program_shrinks_and_grows_its_job() {
    for layout in [THREE, Layout("+p6 +n3 +resilient +sim 1", None)] {
        let run = survive("resize:1 resize:5 resize:2", layout);
        let restarts = "Resize: 3 to 1\nResize: 1 to 5\nResize: 5 to 2\npassed\n";
        assert_eq!((run.status, &*run.stdout), (Some(0), restarts), "{run:#?}");
        assert_eq!(lines(&run)[1], "the job goes on with 5 processes, where it had 1");
    }
    survive("resize:0", THREE).failed_with(&["1 to 1024 processes, not 0"]);
    survive("resize:2", Layout("+p2", None)).failed_with(&["only a job with `+resilient`"]);
}

#[test]
fn a_cut_that_needs_its_size_gets_it() {
    let run = survive("tie keeper:1 resize:2", THREE);
    let restarts = "Resize: 3 to 3\nLoss: 3 to 3\nResize: 3 to 3\npassed\n";
    assert_eq!((run.status, &*run.stdout), (Some(0), restarts), "{run:#?}");
    assert!(
        lines(&run)[2].starts_with("a reduction over the branches of a group was under way"),
        "{run:#?}"
    );
}

/// Runs a script with the program as `$0` and a folder as `$1`. A job with `+contact` listens on every interface, so the script has a
/// network of its own.
fn run_script(script: &str, folder: &Path) -> Run {
    let prelude = r#"
        cd "$1"
        PATH=$PATH:/sbin:/usr/sbin ip link set lo up
        : > output
        await() { until [ "$(grep -c waiting output)" = "$1" ]; do sleep 0.05; done; }
    "#;
    let mut job = Command::new("unshare");
    job.args([
        "--user",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        &[prelude, script].concat(),
        FEATURES,
    ]);
    job.arg(folder).env("UCX_NET_DEVICES", "lo").env("UCX_TLS", "all");
    run(job)
}

#[test]
fn a_process_that_cannot_start_does_not_end_the_job_that_it_joins() {
    for (setting, cause) in [
        ("CHARMEUSE_LIBUCP=/nonexistent", "/nonexistent"),
        ("COMPUTE_LACKS_INPUT=1", "ended before `run` (exit status: 3)"),
    ] {
        let script = format!(
            r#"
            "$0" surviving . wait +p2 +n2 +provider ucx +contact contact >> output &
            await 1
            {setting} "$0" surviving +contact contact +join
            wait $! && cat output
            "#
        );
        let run = run_script(&script, tempdir().unwrap().path());
        assert_eq!(run.stdout, "waiting\nResize: 2 to 2\npassed\n", "{run:#?}");
        assert!(run.stderr.contains(cause), "{run:#?}");
    }
}

#[test]
fn the_owner_resizes_the_job_and_adds_a_process() {
    let folder = tempdir().unwrap();
    let script = r#"
        "$0" surviving . wait keeper:0 wait wait +p3 +n3 +contact contact >> output &
        await 1
        stat -c %a contact
        "$0" surviving +contact contact 2>&1
        "$0" running +contact contact +join 2>&1
        { head -c 8 contact; printf 'another secret..'; tail -c +25 contact; } > guessed
        "$0" surviving +contact guessed +resize 1 2>&1
        "$0" surviving +contact contact +resize 4 && echo resized
        await 2
        "$0" surviving +contact contact +resize 1 && echo resized
        await 3
        (cd / && "$0" surviving +contact "$1/contact" +join) && echo joined
        while [ -e contact ]; do sleep 0.05; done
        until ! pgrep -g 0 -r R,S,D -x 'charmeuse|features' > /dev/null; do sleep 0.05; done
        grep -v waiting output
    "#;
    let run = run_script(script, folder.path());
    let expected = format!(
        "600\n\
         charmeuse: error: cannot write the contact file {}/contact: it is that of a job which is running\n\
         charmeuse: error: cannot join the job: it runs another program, or another build of this one\n\
         charmeuse: error: cannot reach the job of guessed: another program has answered\n\
         resized\nresized\njoined\n\
         Resize: 3 to 4\nLoss: 4 to 3\nResize: 3 to 1\nResize: 1 to 2\npassed\n",
        folder.path().display()
    );
    assert_eq!(run.stdout, expected, "{run:#?}");
}

#[test]
fn a_contact_file_replaces_no_other_file() {
    let folder = tempdir().unwrap();
    std::fs::write(folder.path().join("notes"), "mine").unwrap();
    run_script(r#"exec "$0" surviving . +p2 +n2 +contact notes"#, folder.path())
        .failed_with(&["notes: it is not a job's contact file"]);
    assert_eq!(std::fs::read(folder.path().join("notes")).unwrap(), b"mine");
}

#[test]
fn a_signal_is_no_loss() {
    let signalled = |flags: &str, kill: fn(_, _) -> rustix::io::Result<()>, signal| {
        let (folder, mut unsent) = (tempdir().unwrap(), Some(signal));
        run_watched(
            surviving(folder.path(), &format!("wait {flags}"), THREE),
            |first, output, _| {
                unsent
                    .take_if(|_| output.contains("waiting"))
                    .inspect(|&it| kill(first, it).unwrap());
            },
        )
    };
    for kill in [kill_process, kill_process_group] {
        let run = signalled("", kill, Signal::TERM);
        assert_eq!((run.signal, &*run.stdout), (Some(Signal::TERM), "waiting\n"), "{run:#?}");
        let run = signalled("+checkpoint {}", kill, Signal::TERM);
        assert!(run.status == Some(75) && run.stderr.ends_with(", and stops\n"), "{run:#?}");
    }
}

#[test]
fn a_stall_is_still_reported() {
    let folder = tempdir().unwrap();
    let run = run(surviving(folder.path(), "stall", THREE));
    run.failed_with(&["the job is stalled"]);
}

#[test]
fn a_job_that_cannot_be_saved_is_warned_once() {
    let folder = tempdir().unwrap();
    let args = format!("running 30 {} 99 rock +every 1ms +sim 1", folder.path().display());
    let run = run(command(FEATURES, &args, THREE));
    let warning = "warning: no copy of the job can be kept, so a loss would undo its work: \
                   Rock cannot be saved: its type does not implement `Migratable`";
    assert_eq!((run.status, lines(&run)), (Some(0), vec![warning.into()]), "{run:#?}");
}

#[test]
fn a_simulated_job_loses_processes_at_any_step() {
    let rounds = std::env::var("CHARMEUSE_TEST_ROUNDS").map_or(1, |text| text.parse().unwrap());
    let mut recoveries = 0;
    for (seed, shape) in (0..24 * rounds).zip(["+p4", "+p6 +n3", "+p5"].into_iter().cycle()) {
        let args = format!("running 12 +every 1ms +simkill 1000 +sim {seed}");
        let run = run(command(FEATURES, &args, Layout(shape, None)));
        recoveries += run.stderr.matches("goes on from its last cut").count();
        // A loss as the job ends has it print its last line again.
        let has_passed = run.status == Some(0) && run.stdout.ends_with("passed\n");
        assert!(
            has_passed || run.stderr.contains("error: ") && run.stderr.contains("both copies"),
            "{run:#?}"
        );
    }
    assert!(recoveries >= 24, "only {recoveries} recoveries");
}
