//! Saving a job, and restarting it.

use std::fs;
use std::path::{Path, PathBuf};

use charmeuse_tests::{
    EVERYWHERE, Layout, MIXED, ONE_PE, PROCESSES, Run, THREADS, command, run, simulated,
};
use tempfile::{TempDir, tempdir};

const FEATURES: &str = env!("CARGO_BIN_EXE_features");
/// `features archive 3 FOLDER +p4 +n2`, as the first release wrote it.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/checkpoints/version-1");
const SIMULATED: Layout = Layout("+p2 +sim 1", None);

fn save(args: &str, folder: impl AsRef<Path>, layout: Layout) -> Run {
    let mut command = command(FEATURES, args, layout);
    command.arg(folder.as_ref());
    run(command)
}

fn restart(args: &str, folder: impl AsRef<Path>, layout: Layout) -> Run {
    let mut command = command(FEATURES, args, layout);
    command.arg("+restart").arg(folder.as_ref());
    run(command)
}

/// The files in a checkpoint's folder.
fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files =
        Vec::from_iter(entries.flat_map(|it| if it.is_dir() { files(&it) } else { vec![it] }));
    files.sort();
    files
}

fn names(folder: &Path) -> Vec<String> {
    files(folder).iter().map(|it| it.strip_prefix(folder).unwrap().display().to_string()).collect()
}

fn copy_of_version_1() -> TempDir {
    let copy = tempdir().unwrap();
    fs::create_dir(copy.path().join("generation-1")).unwrap();
    for name in names(VERSION_1.as_ref()) {
        fs::copy(Path::new(VERSION_1).join(&name), copy.path().join(name)).unwrap();
    }
    copy
}

#[track_caller]
fn assert_passed(run: Run, outcomes: &str) {
    let output = run.succeeded();
    assert!(output.starts_with(outcomes) && output.ends_with("\npassed\n"), "{output}");
}

#[test]
fn all_is_restored_on_any_layout() {
    let layouts = Vec::from_iter(EVERYWHERE.into_iter().chain(simulated(24)));
    for (number, &layout) in layouts.iter().enumerate() {
        let (folder, other) = (tempdir().unwrap(), layouts[(number * 7 + 2) % layouts.len()]);
        let folder = folder.path().join("a new/folder");
        // With buffers that travel in their messages, and that do not.
        assert_passed(
            save(["archive 3", "archive 1500"][number % 2], &folder, layout),
            "Written\n",
        );
        assert_passed(restart("archive", &folder, other), "Restarted\n");
    }
}

#[test]
fn a_restarted_job_can_be_saved_in_the_same_folder() {
    let folder = copy_of_version_1();
    let args = format!("archive {}", folder.path().display());
    for layout in [ONE_PE, Layout("+p7 +sim 3", None), PROCESSES] {
        assert_passed(restart(&args, &folder, layout), "Restarted\nWritten\n");
    }
    assert_eq!(names(folder.path()), ["generation-4/pe-0", "generation-4/pe-1", "manifest"]);
    assert_passed(restart("archive", &folder, MIXED), "Restarted\n");
}

#[test]
fn version_1_opens_and_elements_stay_only_on_as_many_pes() {
    let places = [
        (THREADS, "111113"),
        (MIXED, "111113"),
        (PROCESSES, "000111"),
        (Layout("+p6", None), "012345"),
    ];
    for (layout, places) in places {
        let output = restart("archive", VERSION_1, layout).succeeded();
        assert_eq!(output, format!("Restarted\ncells on {places}\npassed\n"));
    }
}

#[track_caller]
fn assert_refused(folder: &TempDir, layout: Layout, file: &Path, cause: &str) {
    let run = restart("archive", folder, layout);
    run.failed_with(&[&format!("cannot restart: {}: ", file.display()), cause]);
    assert_eq!(run.stdout, "", "an entry has run");
}

#[test]
fn a_damaged_file_is_named() {
    let folder = copy_of_version_1();
    for (file, layout) in
        files(folder.path()).into_iter().zip([THREADS, SIMULATED, MIXED, ONE_PE, PROCESSES])
    {
        let whole = fs::read(&file).unwrap();
        let refuses = |bytes: &[u8], layout, cause| {
            fs::write(&file, bytes).unwrap();
            assert_refused(&folder, layout, &file, cause);
        };
        for len in [0, 10, whole.len() - 1] {
            refuses(&whole[..len], layout, "it is truncated");
        }
        refuses(&[&whole[..], &[0]].concat(), layout, "it is corrupt");
        for place in (20..whole.len()).step_by(whole.len() / 12).chain([whole.len() - 1]) {
            let mut bytes = whole.clone();
            bytes[place] ^= 4;
            refuses(
                &bytes,
                if place == 20 { layout } else { SIMULATED },
                "it is corrupt: a checksum is wrong",
            );
        }
        fs::remove_file(&file).unwrap();
        assert_refused(&folder, layout, &file, "No such file");
        fs::write(&file, whole).unwrap();
    }
}

#[test]
fn another_format_or_program_is_refused() {
    let folder = copy_of_version_1();
    let (path, whole) =
        (folder.path().join("manifest"), fs::read(folder.path().join("manifest")).unwrap());
    restart("unsaved", &folder, PROCESSES).failed_with(&[
        "manifest: it is from another program, `archive_ci`, and this is `unsaved_ci`",
    ]);

    let refuses = |old: &str, new: &str, file: &str, cause: &str| {
        let (mut bytes, place) =
            (whole.clone(), whole.windows(old.len()).position(|it| it == old.as_bytes()));
        bytes[place.unwrap()..][..new.len()].copy_from_slice(new.as_bytes());
        let checksum = crc32fast::hash(&bytes[24..]);
        bytes[20..24].copy_from_slice(&checksum.to_le_bytes());
        fs::write(&path, bytes).unwrap();
        assert_refused(&folder, THREADS, &folder.path().join(file), cause);
    };
    refuses("CHMS", "JUNK", "manifest", "it is not a checkpoint's manifest");
    refuses(
        "CKPT\x01",
        "CKPT\x02",
        "manifest",
        "it has format 2, and this release of Charmeuse reads only 1",
    );
    refuses(
        "Shadow",
        "Shades",
        "manifest",
        "it has a `Shades`, and the program has no `Migratable` chare",
    );
    refuses(
        "array 2 run",
        "array 2 end",
        "manifest",
        "the kind, index or SDAG of `Cell` has changed",
    );
    refuses(
        "Main::saved",
        "Main::paved",
        "manifest",
        "the entry `Main::paved`, which the program does not have",
    );
}

#[test]
fn what_cannot_be_saved_is_named_and_the_last_checkpoint_stands() {
    for (trouble, cause) in [
        ("rock", "Rock[0] cannot be saved: its type does not implement `Migratable`"),
        ("no_rocks", "an empty array cannot be saved: its type does not implement `Migratable`"),
        ("async", "Imp[1] cannot be saved: an async entry of its is live"),
        ("pointer", "Imp[1] cannot be saved: it has a `GlobalPtr`"),
        ("future", "Imp[1] cannot be saved: it has the callback of a future"),
        (
            "watched",
            "Imp[1] cannot be saved: it has a buffer whose sender waits for a source callback",
        ),
        (
            "post",
            "a post on a tag of the PE, the process or a nodegroup cannot be saved: chare Imp[1]",
        ),
        ("homeless", "a message for an element that does not exist cannot be saved: chare Imp[2]"),
        ("reduction", "a reduction that is under way cannot be saved"),
        ("section", "a reduction of a section that is under way cannot be saved: chare Imp[1]"),
    ] {
        for layout in [THREADS, PROCESSES, SIMULATED] {
            let folder = tempdir().unwrap();
            let run = save(&format!("unsaved {trouble}"), &folder, layout);
            assert!(run.stdout.starts_with(&format!("1 Written\n2 Failed(\"{cause}")), "{run:#?}");
            let warning = format!(
                "charmeuse: warning: no checkpoint was written in {}: {cause}",
                folder.path().display()
            );
            assert!(run.stderr.starts_with(&warning) && run.status == Some(0), "{run:#?}");
            assert!(names(folder.path()).iter().all(|name| !name.starts_with("generation-2")));
            assert_eq!(restart("unsaved", &folder, ONE_PE).succeeded(), "1 Restarted\n");
        }
    }
}

#[test]
fn a_failure_is_not_lost_in_an_exit_or_a_second_request() {
    let folder = tempdir().unwrap();
    save("unsaved exit", &folder, THREADS)
        .failed_with(&["no checkpoint was written", "Rock[0] cannot be saved"]);
    let output = save("unsaved double", &folder, THREADS).stdout;
    assert_eq!(output, "1 Written\n3 Failed(\"another has been asked for, and is not done\")\n");
}

#[test]
fn messages_in_a_branch_are_neither_lost_nor_doubled() {
    let folder = tempdir().unwrap();
    assert_eq!(save("unsaved desks", &folder, PROCESSES).succeeded(), "1 Written\n2 Written\n");
    assert_eq!(restart("unsaved", &folder, SIMULATED).succeeded(), "2 Restarted\n");
    for layout in [ONE_PE, THREADS] {
        restart("unsaved", &folder, layout).failed_with(&["messages wait in a branch of Desk"]);
    }
}

#[test]
fn the_timer_of_a_branch_ends_when_that_is_absorbed() {
    let folder = tempdir().unwrap();
    assert_eq!(save("unsaved clocks", &folder, THREADS).succeeded(), "1 Written\n2 Written\n");
    assert_eq!(restart("unsaved", &folder, SIMULATED).succeeded(), "2 Restarted\n");
}

#[test]
fn timers_that_ring_meanwhile_lose_no_message() {
    for layout in [THREADS, PROCESSES].into_iter().chain(simulated(18)) {
        let folder = tempdir().unwrap();
        let balanced = "unsaved +balancer rotate +LBPeriod 0.002 ++quiet";
        assert_eq!(
            save(&format!("{balanced} timers"), &folder, layout).succeeded(),
            "1 Written\n2 Written\n"
        );
        assert_eq!(restart(balanced, &folder, SIMULATED).succeeded(), "2 Restarted\n");
    }
}

#[test]
fn a_kill_leaves_the_last_checkpoint_and_the_next_one_tidies_up() {
    for layout in [THREADS, PROCESSES] {
        let folder = tempdir().unwrap();
        let run = save("unsaved kill", &folder, layout);
        if layout.0 == THREADS.0 {
            assert_eq!(run.signal, Some(rustix::process::Signal::KILL), "{run:#?}");
        } else {
            run.failed_with(&["process 1 ended", "SIGKILL"]);
        }
        // A first process that outlives the kill may tidy up itself.
        assert!(folder.path().join("generation-2/pe-1").exists() || layout.0 != THREADS.0);
        assert_eq!(restart("unsaved", &folder, MIXED).succeeded(), "1 Restarted\n");

        fs::create_dir_all(folder.path().join("generation-2")).unwrap();
        fs::write(folder.path().join("generation-2/notes"), "mine").unwrap();
        save("unsaved none", &folder, ONE_PE).succeeded();
        assert_eq!(names(folder.path()), ["generation-2/notes", "generation-4/pe-0", "manifest"]);
    }
}

#[test]
fn a_full_disk_leaves_the_last_checkpoint() {
    let folder = tempdir().unwrap();
    let script = r#"mount -t tmpfs -o size=256k tmpfs "$1" && "$0" unsaved ballast "$1" +p2 &&
        "$0" unsaved +restart "$1" +p3 && ls "$1""#;
    let mut command = std::process::Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script, FEATURES]).arg(folder.path());
    let run = run(command);
    let full = format!(
        "{}/generation-2/pe-1: No space left on device (os error 28)",
        folder.path().display()
    );
    assert_eq!(
        run.stdout,
        format!("1 Written\n2 Failed({full:?})\n1 Restarted\ngeneration-1\nmanifest\n"),
        "{run:#?}"
    );
}

#[test]
fn a_folder_that_is_anothers_is_left_alone() {
    let folder = tempdir().unwrap();
    let refusal = || save("unsaved none", &folder, ONE_PE).stdout;
    let lock = fs::File::open(&folder).unwrap();
    rustix::fs::flock(&lock, rustix::fs::FlockOperation::LockExclusive).unwrap();
    assert!(refusal().contains("another job is writing a checkpoint there"));
    rustix::fs::flock(&lock, rustix::fs::FlockOperation::Unlock).unwrap();

    fs::write(folder.path().join("manifest"), "cargo").unwrap();
    assert!(refusal().contains("manifest: it is in the way"));
    assert_eq!(fs::read_to_string(folder.path().join("manifest")).unwrap(), "cargo");
}
