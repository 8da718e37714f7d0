//! However a job is killed, all of it ends, and it leaves nothing behind.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use charmeuse_tests::{
    Layout, MIXED, PROCESSES, Run, THREADS, command, launched, run, run_watched,
};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

const SCENARIOS: &str = env!("CARGO_BIN_EXE_scenarios");

#[derive(Clone, Copy, Debug)]
enum Victim {
    /// What the test has started.
    Parent,
    /// As a terminal's Ctrl-C does.
    Group,
    Process(usize),
}

/// The ids in lines such as `process 1 is 4711`, in order.
fn ids(output: &str) -> Vec<Pid> {
    let mut lines = Vec::from_iter(output.lines().filter(|line| line.starts_with("process ")));
    lines.sort_unstable();
    let id = |line: &str| Pid::from_raw(line.split_once(" is ")?.1.parse().ok()?);
    lines.into_iter().filter_map(id).collect()
}

fn is_alive(id: Pid) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", id.as_raw_pid()))
        .is_ok_and(|it| !it.contains(") Z "))
}

/// The files of shared memory that a process has open, each checked to be the user's alone.
fn shared_files(id: Pid) -> Vec<String> {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", id.as_raw_pid())).unwrap().flatten();
    let shared = |descriptor: fs::DirEntry| {
        let target = fs::read_link(descriptor.path()).ok()?.to_str()?.to_owned();
        let mode = fs::metadata(descriptor.path()).ok()?.permissions().mode();
        (target.starts_with("/dev/shm/") || target.starts_with("/memfd:charmeuse ")).then(|| {
            assert_eq!(mode & 0o077, 0, "{target}");
            target.trim_end_matches(" (deleted)").to_owned()
        })
    };
    descriptors.filter_map(shared).collect()
}

/// The permissions of the SysV segments that these processes have made.
fn sysv_segments(ids: &[Pid]) -> Vec<String> {
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
    let rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()));
    let ours = rows.filter(|row| ids.iter().any(|id| row[4] == id.as_raw_pid().to_string()));
    ours.map(|row| row[2].to_owned()).collect()
}

/// Signals a job of `processes` once all have said who they are.
fn killed(command: Command, processes: usize, victim: Victim, signal: Signal) -> Run {
    // A shell's background job inherits some signals as ignored.
    let mut restored = Command::new("env");
    restored.arg("--default-signal").arg(command.get_program()).args(command.get_args());
    restored.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));

    let shares_memory = command.get_args().all(|arg| arg != "ofi");
    let (mut all, mut files) = (Vec::new(), Vec::new());
    let run = run_watched(restored, |parent, output, _| {
        if !all.is_empty() || !output.ends_with('\n') || ids(output).len() < processes {
            return;
        }
        all = ids(output);
        files.extend(all.iter().flat_map(|&id| shared_files(id)));
        assert!(sysv_segments(&all).iter().all(|mode| mode.ends_with("00")));
        match victim {
            Victim::Parent => kill_process(parent, signal),
            Victim::Group => kill_process_group(parent, signal),
            Victim::Process(number) => kill_process(all[number], signal),
        }
        .unwrap();
    });
    // A launcher's processes are in no group of the test's. Only an orphan takes this long.
    let deadline = Instant::now() + Duration::from_secs(60);
    while all.iter().any(|&id| is_alive(id)) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    let orphans = Vec::from_iter(all.iter().filter(|&&id| is_alive(id)));
    orphans.iter().for_each(|&&id| _ = kill_process(id, Signal::KILL));
    let context = format!("{signal:?} to {victim:?}: {run:#?}");
    assert!(all.len() == processes && orphans.is_empty(), "{context}");
    assert!(processes == 1 || !files.is_empty() || !shares_memory, "{context}");
    assert!(files.iter().all(|file| !fs::exists(file).unwrap()), "{files:?} after {context}");
    assert_eq!(sysv_segments(&all), [""; 0], "{context}");
    run
}

const SIGNALS: [Signal; 4] = [Signal::KILL, Signal::TERM, Signal::HUP, Signal::INT];
const THREE: Layout = Layout("+p3 +n3", None);

#[test]
fn a_signal_to_any_process_ends_all_and_names_it() {
    for signal in SIGNALS {
        let alone = killed(command(SCENARIOS, "busy", THREADS), 1, Victim::Parent, signal);
        let together = killed(command(SCENARIOS, "busy", THREE), 3, Victim::Group, signal);
        assert_eq!([alone.signal, together.signal], [Some(signal); 2]);
        killed(command(SCENARIOS, "busy", THREE), 3, Victim::Process(0), signal)
            .killed_with(signal, &["process 0 ended before the job did"]);
        for number in 1..3 {
            killed(command(SCENARIOS, "busy", THREE), 3, Victim::Process(number), signal)
                .failed_with(&[&format!("process {number} ended before the job did")]);
        }
    }
}

#[test]
fn entries_that_never_return_do_not_keep_a_job_alive() {
    let kill = |number| {
        killed(command(SCENARIOS, "stuck", MIXED), 2, Victim::Process(number), Signal::KILL)
    };
    kill(0).killed_with(Signal::KILL, &["process 0 ended"]);
    kill(1).failed_with(&["process 1 ended"]);
}

#[test]
fn a_job_ends_with_its_launcher() {
    for launcher in ["hydra", "mpirun"] {
        for signal in [Signal::KILL, Signal::TERM] {
            let job = launched(SCENARIOS, &format!("{launcher} -n 3 {{}} busy +p3"));
            let run = killed(job, 3, Victim::Parent, signal);
            // A launcher catches `SIGTERM`, and chooses its own status. Now and then Hydra's is 0, even for `sleep`.
            let caught = signal == Signal::TERM && run.status.is_some();
            assert!(run.signal == Some(signal) || caught, "{run:#?}");
        }
    }
}

#[test]
fn a_death_anywhere_in_a_launchers_tree_ends_all() {
    for number in [0, 1, 6] {
        let kill = |launcher| {
            let job = launched(SCENARIOS, &format!("{launcher} 7 {{}} busy +p7"));
            killed(job, 7, Victim::Process(number), Signal::KILL)
        };
        let report = format!("process {number} ended before the job did");
        // The status is the launcher's own choice.
        let has_failed = |run: &Run| run.status.is_some_and(|status| status != 0);
        let run = kill("lenient");
        run.reported(&[&report]);
        assert!(has_failed(&run), "{run:#?}");
        // These two race with the job's own report, and either may be the only one.
        for (launcher, its_own) in
            [("mpirun -n", &*format!("rank {number} ")), ("hydra -n", "BAD TERMINATION")]
        {
            let run = kill(launcher);
            let said = [&*run.stdout, &run.stderr].concat();
            // On a machine that stops `mpiexec` for longer than the processes wait for it.
            let broke_down = "error sending PMI response";
            assert!([its_own, &report, broke_down].iter().any(|it| said.contains(it)), "{run:#?}");
            assert!(has_failed(&run), "{run:#?}");
        }
    }
}

#[test]
fn a_process_that_has_not_reached_the_job_ends_with_the_first() {
    let job = command(SCENARIOS, "tree with-long-prelude", PROCESSES);
    let run = run_watched(job, |first, _, errors| {
        if errors.contains("process 1 is") {
            _ = kill_process(first, Signal::KILL);
        }
    });
    assert_eq!(run.signal, Some(Signal::KILL));
}

#[test]
fn a_death_at_the_start_is_named_while_another_process_is_slow() {
    run(command(SCENARIOS, "tree with-early-death", THREE))
        .failed_with(&["process 2 ended before the job did (exit status: 3)"]);
}

#[test]
fn a_stack_overflow_keeps_rusts_own_message() {
    for layout in [THREADS, PROCESSES, Layout("+p2 +sim 1", None), Layout("+p2 with-opencl", None)]
    {
        let run = run(command(SCENARIOS, "overflow", layout));
        assert!(run.stderr.contains("has overflowed its stack"), "{run:#?}");
        if layout.0 == PROCESSES.0 {
            run.failed_with(&["process 1 ended", "SIGABRT"]);
        } else {
            // An OpenCL driver may handle `SIGABRT`, and then overflow the signal stack as well.
            let in_driver = layout.0.ends_with("opencl") && run.signal == Some(Signal::SEGV);
            assert!(run.signal == Some(Signal::ABORT) || in_driver, "{run:#?}");
        }
    }
}
