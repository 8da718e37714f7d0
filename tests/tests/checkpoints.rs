//! Saving a job, and restarting it.

use std::fs;
use std::path::{Path, PathBuf};

use charmeuse_tests::{
    EVERYWHERE, Layout, MIXED, ONE_PE, PROCESSES, Run, THREADS, command, copy_of, files, run,
    simulated,
};
use tempfile::{TempDir, tempdir};

const FEATURES: &str = env!("CARGO_BIN_EXE_features");
/// `features archive 3 FOLDER +p4 +n2`, as the first release wrote it.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/checkpoints/version-1");
/// The same in version 2, and `features belongings save FOLDER +p4 +n2`.
const VERSION_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/checkpoints/version-2/archive");
const BELONGINGS_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/checkpoints/version-2/belongings");
/// The checkpoints of `VERSION_2` and `BELONGINGS_2`, saved in version 3.
const VERSION_3: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/checkpoints/version-3/archive");
const BELONGINGS_3: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/checkpoints/version-3/belongings");
/// `features legs 4 FOLDER +p4 +n2`, in version 4.
const LEGS_4: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/checkpoints/version-4/legs");
/// `features changes-before compatible FOLDER +p4 +n2`, in version 5.
const CHANGES_5: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/checkpoints/version-5/changes");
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

/// The names of the files in a checkpoint's folder, with `N` for the number of a generation.
fn names(folder: &Path) -> Vec<String> {
    let name = |path: &PathBuf| {
        let name = path.strip_prefix(folder).unwrap().display().to_string();
        name.split_once('/').map_or(name.clone(), |(_, file)| format!("generation-N/{file}"))
    };
    let mut names = Vec::from_iter(files(folder).iter().map(name));
    names.sort();
    names
}

/// Changes the body of a manifest, and corrects its checksum.
fn edit_manifest(folder: &TempDir, edit: impl FnOnce(&mut [u8])) {
    let path = folder.path().join("manifest");
    let mut bytes = fs::read(&path).unwrap();
    edit(&mut bytes);
    let checksum = crc32fast::hash(&bytes[24..]);
    bytes[20..24].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&path, bytes).unwrap();
}

#[track_caller]
fn assert_passed(run: Run, outcomes: &str) {
    let output = run.succeeded();
    // Another process's lines are relayed, and so may come after the first one's last.
    assert!(output.starts_with(outcomes) && output.contains("\npassed\n"), "{output}");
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
    let folder = copy_of(VERSION_1);
    let args = format!("archive {}", folder.path().display());
    for layout in [ONE_PE, Layout("+p7 +sim 3", None), PROCESSES] {
        assert_passed(restart(&args, &folder, layout), "Restarted\nWritten\n");
    }
    assert_eq!(
        names(folder.path()),
        ["generation-N/process-0", "generation-N/process-1", "manifest"]
    );
    assert_passed(restart("archive", &folder, MIXED), "Restarted\n");
}

#[test]
fn each_process_writes_one_file_and_old_ones_go_whoever_wrote_them() {
    let folder = copy_of(VERSION_2);
    // A killed job has left these, with no manifest.
    fs::create_dir(folder.path().join("generation-7")).unwrap();
    for name in ["manifest-7", "generation-7/process-1", "generation-7/process-6"] {
        fs::write(folder.path().join(name), "").unwrap();
    }
    for (layout, processes) in [(Layout("+p6 +n3", None), 3), (MIXED, 2), (MIXED, 2), (THREADS, 1)]
    {
        assert_passed(save("archive 1500", &folder, layout), "Written\n");
        let files = (0..processes).map(|process| format!("generation-N/process-{process}"));
        assert_eq!(names(folder.path()), Vec::from_iter(files.chain(["manifest".into()])));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2, "something is left over");
    }
}

#[test]
fn pes_that_write_megabytes_to_one_file_are_restored() {
    let folder = tempdir().unwrap();
    assert_passed(save("archive 60000", &folder, THREADS), "Written\n");
    assert_passed(restart("archive", &folder, PROCESSES), "Restarted\n");
}

#[test]
fn each_version_opens_and_elements_stay_only_on_as_many_pes() {
    let places = [
        (THREADS, "111113"),
        (MIXED, "111113"),
        (PROCESSES, "000111"),
        (Layout("+p6", None), "012345"),
    ];
    for (layout, places) in places {
        for sample in [VERSION_1, VERSION_2, VERSION_3] {
            let output = restart("archive", sample, layout).succeeded();
            assert_eq!(output, format!("Restarted\ncells on {places}\npassed\n"));
        }
        for sample in [BELONGINGS_2, BELONGINGS_3] {
            assert_eq!(restart("belongings", sample, layout).succeeded(), "passed\n");
        }
        assert_eq!(restart("legs", LEGS_4, layout).succeeded(), "0 moves\n");
        for program in ["changes-before", "changes-after"] {
            assert_passed(restart(program, CHANGES_5, layout), "hook\n");
        }
    }
}

#[test]
fn ranks_and_channels_are_saved_with_messages_in_flight() {
    let layouts = Vec::from_iter(EVERYWHERE.into_iter().chain(simulated(6)));
    for (&before, &after) in layouts.iter().zip(layouts.iter().cycle().skip(1)) {
        let folder = tempdir().unwrap();
        assert_eq!(save("legs 4", &folder, before).succeeded(), "0 moves\n");
        assert_eq!(restart("legs", &folder, after).succeeded(), "0 moves\n");
    }
}

#[test]
fn ranks_and_channels_that_have_moved_are_saved_and_move_again() {
    let folder = tempdir().unwrap();
    let layout = Layout("+p4 +n2 +balancer rotate ++quiet", None);
    assert_eq!(save("legs 4", &folder, layout).succeeded(), "18 moves\n");
    let fewer = Layout("+p3 +n3 +balancer rotate ++quiet", None);
    assert_eq!(restart("legs", &folder, fewer).succeeded(), "18 moves\n");
}

#[test]
fn callbacks_to_sections_outlast_two_restarts() {
    let folder = tempdir().unwrap();
    // Each job saves the same state again, and its PEs take over the sections of those before.
    for (args, layout) in [("legs 4", "+p4"), ("legs again", "+p3"), ("legs again", "+p2 +n2")] {
        let mut job = command(FEATURES, args, Layout(layout, None));
        job.arg(folder.path());
        if args == "legs again" {
            job.arg("+restart").arg(folder.path());
        }
        assert_eq!(run(job).succeeded(), "0 moves\n");
    }
    assert_eq!(restart("legs", &folder, THREADS).succeeded(), "0 moves\n");
}

#[track_caller]
fn assert_refused(folder: &TempDir, layout: Layout, file: &Path, cause: &str) {
    let run = restart("archive", folder, layout);
    run.failed_with(&[&format!("cannot restart: {}: ", file.display()), cause]);
    assert_eq!(run.stdout, "", "an entry has run");
}

#[test]
fn a_damaged_file_of_a_process_is_named() {
    assert_damage_is_named(VERSION_3);
}

#[test]
fn a_damaged_file_of_a_pe_is_named() {
    assert_damage_is_named(VERSION_2);
}

fn assert_damage_is_named(sample: &str) {
    let folder = copy_of(sample);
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
    restart("unsaved", VERSION_1, PROCESSES).failed_with(&[
        "manifest: it is from another program, `archive_ci`, and this is `unsaved_ci`",
    ]);

    let refuses = |old: &str, new: &str, file: &str, cause: &str| {
        let folder = copy_of(VERSION_1);
        edit_manifest(&folder, |bytes| {
            let place = bytes.windows(old.len()).position(|it| it == old.as_bytes());
            bytes[place.unwrap()..][..new.len()].copy_from_slice(new.as_bytes());
        });
        assert_refused(&folder, ONE_PE, &folder.path().join(file), cause);
    };
    refuses("CHMS", "JUNK", "manifest", "it is not a checkpoint's manifest");
    refuses(
        "CKPT\x01",
        "CKPT\x07",
        "manifest",
        "it has format 7, and this release of Charmeuse reads only 1 to 6",
    );
    refuses(
        "Shadow",
        "Shades",
        "manifest",
        "it has a `Shades`, and the program has no `Migratable` chare",
    );
    refuses("array 2 run", "array 2 end", "generation-1/pe-1", "the SDAG of `Cell` has changed");
    refuses(
        "array 2 run",
        "array 3 run",
        "manifest",
        "saved as `array 3`, and are `array 2` in this program",
    );
    refuses(
        "Main::saved",
        "Main::paved",
        "manifest",
        "the entry `Main::paved`, which the program does not have",
    );
    // Version 1 has bare names, as two namespaces would share.
    refuses("Ledger", "Shadow", "manifest", "the chare `Shadow` is ambiguous");
    refuses("Main::token", "Main::saved", "manifest", "the entry `Main::saved` is ambiguous");

    let folder = copy_of(VERSION_2);
    edit_manifest(&folder, |bytes| bytes[24] ^= 1);
    assert_refused(&folder, THREADS, &folder.path().join("manifest"), "on a big-endian host");
}

#[test]
fn no_hook_runs_before_the_last_file_has_been_read() {
    let folder = tempdir().unwrap();
    save("changes-before compatible", &folder, Layout("+p4 +n4", None)).succeeded();
    let last = files(folder.path()).into_iter().rfind(|it| it.ends_with("process-3")).unwrap();
    let whole = fs::read(&last).unwrap();
    // The file begins with an element.
    fs::write(&last, [&[!whole[0]], &whole[1..]].concat()).unwrap();
    for layout in [THREADS, PROCESSES, SIMULATED] {
        let run = restart("changes-before", &folder, layout);
        run.failed_with(&["process-3: it is corrupt"]);
        assert_eq!(run.stdout, "", "a hook has run");
    }
}

#[test]
fn a_changed_program_finds_what_was_saved_by_name() {
    for (before, after) in [(THREADS, THREADS), (PROCESSES, Layout("+p3 +sim 1", None))] {
        let folder = tempdir().unwrap();
        save("changes-before compatible", &folder, before).succeeded();
        for program in ["changes-before", "changes-after"] {
            assert_passed(restart(program, &folder, after), "hook\n");
        }
    }
}

#[test]
fn any_other_change_is_named_before_a_hook_runs() {
    let (probe, marker) = ("changes_ci::Probe[3] cannot be read: ", "changes_ci::Marker");
    let cases = [
        ("field", probe, "in `state.Retyped.scale`: it was saved as `f32`, and is now `u32`"),
        ("removed", probe, "in `state.Shrunk.steps`: it was saved as `u8`, and there is now no"),
        ("added", probe, "in `state.Grown`: the field `steps` was not saved"),
        ("variant", probe, "in `state`: it was saved as the variant `Retired`"),
        ("buffer", probe, "saved as a buffer [f32] of size 4, and is now a buffer [u32] of size 4"),
        ("region", probe, "a buffer [Pair] of size 8, and is now a buffer [Pair] of size 12"),
        ("proxy", probe, "saved as the newtype `ProbeProxy`, and is now the newtype `MarkerProxy`"),
        (
            "trigger",
            probe,
            "its SDAG: in `variables.count.n`: it was saved as `i32`, and is now `usize`",
        ),
        ("variable", probe, "in `variables.grow`: the variable `extra` was not saved"),
        ("parameter", probe, "a message for `resize`: the parameter `len`: it was saved as `i32`"),
        (
            "elements",
            probe,
            "a message for `data`: the parameter `values`: it was saved as a buffer [f32]",
        ),
        ("post", probe, "it has posted a buffer of f32, which no entry of its takes now"),
        ("index", marker, "its index: the type of the index Spot"),
        ("mapped", "changes_ci::Tenant[0] cannot be read", "saved as `i64`, and is now `u64`"),
        ("readonly", "the readonly `changes_ci::limit`", "it was saved as `i32`, and is now `u32`"),
    ];
    for (number, (change, subject, cause)) in cases.into_iter().enumerate() {
        let folder = tempdir().unwrap();
        save(&format!("changes-before {change}"), &folder, THREADS).succeeded();
        let run = restart("changes-after", &folder, [SIMULATED, PROCESSES, ONE_PE][number % 3]);
        run.failed_with(&["cannot restart", subject, cause]);
        assert_eq!(run.stdout, "", "a hook has run");
    }
}

#[test]
fn a_wait_that_cannot_go_on_is_named_with_its_entry() {
    let cases = [
        ("gone", "`stray` waits at `if > when pass`, and the entry no longer has that wait"),
        (
            "moved",
            "`stray` waits at `if > when leg`, and that wait is now at `if > while > when leg`",
        ),
        ("twin", "`stray` waits at `if > when go`, and that wait is ambiguous"),
        (
            "spent",
            "`stray` waits at `if > when open`, and the code after that now uses the variable `spent`",
        ),
        (
            "branch",
            "`stray` waits at `if > overlap > when go`, and the `overlap` around it has a branch with only new or moved waits",
        ),
        ("retired", "`retired` waits at `when go`, and the chare no longer has that SDAG entry"),
        ("chime", "a message waits for `chime`, which is no longer a trigger"),
    ];
    for (number, (change, cause)) in cases.into_iter().enumerate() {
        let folder = tempdir().unwrap();
        save(&format!("changes-before {change}"), &folder, THREADS).succeeded();
        let run = restart("changes-after", &folder, [SIMULATED, PROCESSES, ONE_PE][number % 3]);
        run.failed_with(&[
            "cannot restart",
            "changes_ci::Probe[3] cannot be read: its SDAG: ",
            cause,
        ]);
        assert_eq!(run.stdout, "", "a hook has run");
    }
}

#[test]
fn handles_fields_and_any_values_are_saved_with_their_elements() {
    let layouts = [THREADS, PROCESSES, SIMULATED, MIXED, ONE_PE, THREADS];
    for pair in layouts.windows(2) {
        let folder = tempdir().unwrap();
        assert_eq!(save("belongings save", &folder, pair[0]).succeeded(), "passed\n");
        // The second checkpoint has values that nothing has read since the first.
        let again = format!("belongings {}", folder.path().display());
        assert_eq!(restart(&again, &folder, pair[1]).succeeded(), "passed\n");
        assert_eq!(restart("belongings", &folder, Layout("+p3", None)).succeeded(), "passed\n");
    }
}

#[test]
fn what_cannot_be_saved_is_named_and_the_last_checkpoint_stands() {
    for (trouble, cause) in [
        ("rock", "Rock[0] cannot be saved: its type does not implement `Migratable`"),
        ("stubborn", "Imp[1] cannot be saved: it cannot be serialised: the mesh is open"),
        ("async", "Imp[1] cannot be saved: an async entry of its is live"),
        ("pointer", "Imp[1] cannot be saved: it has a `GlobalPtr`"),
        ("wrapped", "Imp[1] cannot be saved: it has the callback of a future"),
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
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 2, "something is left over");
            assert_eq!(restart("unsaved", &folder, ONE_PE).succeeded(), "1 Restarted\n");
        }
    }
}

#[test]
fn a_failure_lists_each_type_once() {
    for layout in [ONE_PE, MIXED] {
        let run = save("unsaved everything", tempdir().unwrap(), layout);
        let lines = run.stderr.lines().filter_map(|it| it.split_once(" cannot be saved: "));
        let mut chares = Vec::from_iter(lines.filter_map(|(it, _)| it.rsplit(' ').next()));
        chares.sort();
        assert_eq!(chares, ["Ghost[0]", "Imp[1]", "Pebble", "Rock[0]"], "{run:#?}");
    }
}

#[test]
fn an_array_with_no_elements_is_saved_whatever_their_type() {
    let folder = tempdir().unwrap();
    assert_eq!(save("unsaved ghosts", &folder, THREADS).succeeded(), "1 Written\n2 Written\nboo\n");
    assert_eq!(restart("unsaved", &folder, PROCESSES).succeeded(), "2 Restarted\nboo\n");
}

#[test]
fn destroyed_collections_stay_destroyed_and_emptied_ones_stay_bound() {
    for (before, after) in [(ONE_PE, MIXED), (MIXED, MIXED), (THREADS, ONE_PE)] {
        let folder = tempdir().unwrap();
        assert_eq!(save("remains", &folder, before).succeeded(), "Written\npassed\n");
        assert_eq!(restart("remains", &folder, after).succeeded(), "Restarted\npassed\n");
        for args in ["remains early", "remains late"] {
            restart(args, &folder, after)
                .failed_with(&["Relic::moveOn cannot be called: its array has been destroyed"]);
        }
    }
}

#[test]
fn a_job_that_exits_before_its_checkpoint_fails() {
    for layout in [ONE_PE, THREADS, PROCESSES, SIMULATED] {
        for trouble in ["unsaved busy", "unsaved hasty"] {
            save(trouble, tempdir().unwrap(), layout)
                .failed_with(&["no checkpoint was written in", "the job exited first"]);
        }
    }
}

#[test]
fn a_failure_is_not_lost_in_an_exit_or_a_second_request() {
    let folder = tempdir().unwrap();
    for trouble in ["unsaved exit", "unsaved ignored"] {
        save(trouble, &folder, THREADS)
            .failed_with(&["no checkpoint was written", "Rock[0] cannot be saved"]);
    }
    let run = save("unsaved double", &folder, THREADS);
    assert_eq!(
        run.stdout,
        "1 Written\n3 Failed(\"another has been asked for, and is not done\")\n"
    );
    run.failed_with(&["the job exited first"]);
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
fn the_timers_of_a_branch_go_to_the_one_that_absorbs_it() {
    let folder = tempdir().unwrap();
    assert_eq!(save("unsaved clocks", &folder, THREADS).succeeded(), "1 Written\n2 Written\n");
    for layout in [SIMULATED, Layout("+p3", None)] {
        assert_eq!(restart("unsaved", &folder, layout).succeeded(), "2 Restarted\n");
    }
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
        let is_left =
            names(folder.path()).iter().filter(|it| it.ends_with("process-0")).count() == 2;
        assert!(is_left || layout.0 != THREADS.0);
        assert_eq!(restart("unsaved", &folder, MIXED).succeeded(), "1 Restarted\n");

        fs::create_dir_all(folder.path().join("generation-2")).unwrap();
        fs::write(folder.path().join("generation-2/notes"), "mine").unwrap();
        save("unsaved none", &folder, ONE_PE).succeeded();
        assert_eq!(
            names(folder.path()),
            ["generation-N/notes", "generation-N/process-0", "manifest"]
        );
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
    let output = run.stdout.replace(&folder.path().display().to_string(), "FOLDER");
    assert_eq!(
        String::from_iter(output.chars().filter(|it| !it.is_ascii_digit())),
        " Written\n Failed(\"FOLDER/generation-/process-: No space left on device (os error )\")\n \
         Restarted\ngeneration-\nmanifest\n",
        "{run:#?}"
    );
    assert!(output.contains("\n1 Restarted\n"), "{run:#?}");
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
