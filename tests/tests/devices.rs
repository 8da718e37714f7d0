//! Device memory in entries and on channels.
//!
//! The built-in providers reach the host device's memory, so between processes that goes direct. OpenCL's is staged,
//! and so is any on the other providers.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use charmeuse::device::Backend;
use charmeuse_tests::{
    EVERYWHERE, Layout, MANY, ONE_PE, PROCESSES, TCP, THREADS, command, passes, run, simulated,
};

const SCENARIOS: &str = env!("CARGO_BIN_EXE_scenarios");
const SOCKETS: Layout = Layout("+p2 +n2 with-sockets", None);

/// CUDA, if there is a GPU.
fn cuda() -> Option<Backend> {
    Backend::Cuda.device_count().is_ok().then_some(Backend::Cuda)
}

/// Each back end with the layouts that it is run on.
fn settings() -> impl Iterator<Item = (Backend, Layout)> {
    let real = [Backend::OpenCl].into_iter().chain(cuda());
    let host = EVERYWHERE.into_iter().chain([SOCKETS]).chain(simulated(4));
    let on_each = |backend| [ONE_PE, THREADS, PROCESSES, TCP].map(|layout| (backend, layout));
    host.map(|layout| (Backend::Host, layout)).chain(real.flat_map(on_each))
}

fn passes_everywhere(scenario: &str) {
    for (backend, layout) in settings() {
        passes(SCENARIOS, &format!("device {scenario} +device {backend}"), [layout]);
    }
}

#[test]
fn any_memory_reaches_any_other_at_every_size() {
    passes_everywhere("paths");
}

#[test]
fn one_entry_takes_all_kinds_of_buffer() {
    passes_everywhere("mixed");
}

#[test]
fn a_broadcast_goes_from_a_device_to_devices_and_hosts() {
    passes_everywhere("broadcast");
    passes(SCENARIOS, "device broadcast +device host", [MANY]);
}

#[test]
fn a_post_can_truncate() {
    passes_everywhere("capacity");
}

#[test]
fn quiescence_waits_for_a_crowd_of_transfers() {
    passes_everywhere("crowd");
}

#[test]
fn a_fields_blocks_go_from_and_to_its_fresh_side() {
    passes_everywhere("fields");
}

#[test]
fn a_channel_keeps_its_order_and_completes_on_receipt() {
    passes_everywhere("channel");
}

#[test]
fn a_transfer_follows_the_kernels_at_both_ends() {
    for backend in [Backend::OpenCl].into_iter().chain(cuda()) {
        let layouts = [ONE_PE, THREADS, PROCESSES].into_iter().chain(simulated(1));
        passes(SCENARIOS, &format!("device kernels +device {backend}"), layouts);
    }
}

#[test]
fn a_cuda_kernel_that_fails_ends_the_job_before_its_results_are_used() {
    let Some(cuda) = cuda() else { return };
    for fault in ["trap-wait", "trap-idle", "trap-send", "trap-post"] {
        for layout in [THREADS, PROCESSES, TCP] {
            run(command(SCENARIOS, &format!("device {fault} +device {cuda}"), layout))
                .failed_with(&["cuda device 0", "CUDA_ERROR_LAUNCH_FAILED"]);
        }
    }
}

#[test]
fn only_what_the_network_cannot_reach_is_staged_and_in_bounded_memory() {
    passes(SCENARIOS, "device direct +device host", [ONE_PE, THREADS, PROCESSES, TCP]);
    passes(SCENARIOS, "device staged +device host", [Layout("+p2 +sim 1", None)]);
}

#[test]
fn an_exit_with_transfers_under_way_is_orderly() {
    for (backend, layout) in settings() {
        let run = run(command(SCENARIOS, &format!("device exit +device {backend}"), layout));
        assert_eq!((run.status, &*run.stdout, &*run.stderr), (Some(7), "", ""), "{run:#?}");
    }
}

#[test]
fn mistakes_are_reported() {
    let reports: [(_, &[_]); 6] = [
        ("hosted", &["Haulier[1]", "is not `nocopydevice`, but a buffer on a device was posted"]),
        (
            "too-long",
            &[
                "`values` (tag 0) does not fit its post",
                "3 elements were sent, but the buffer has room for 2",
            ],
        ),
        ("unposted", &["stalled", "entry load", "tag 4"]),
        ("unreceived", &["stalled", "a message waits for a receive, and so does its send"]),
        (
            "foreign",
            &[
                "channel 0 to Haulier[",
                "was opened for host device 0",
                "is on another opening of that device",
            ],
        ),
        ("plain", &["channel 0 to Haulier[", "] has another type"]),
    ];
    for (fault, phrases) in reports {
        for layout in [THREADS, PROCESSES, SOCKETS].into_iter().chain(simulated(1)) {
            let args = format!("device {fault} +device host");
            run(command(SCENARIOS, &args, layout)).failed_with(phrases);
        }
    }
}

#[test]
fn without_a_driver_the_host_stands_in_unless_another_was_asked_for() {
    let without_drivers = |args| {
        let (mut command, none) = (command(SCENARIOS, args, THREADS), tempfile::tempdir().unwrap());
        command.env("OCL_ICD_VENDORS", none.path()).env("CUDA_VISIBLE_DEVICES", "");
        run(command)
    };
    assert_eq!(without_drivers("device fields").succeeded(), "passed\n");
    without_drivers("device fields +device opencl")
        .failed_with(&["cannot use opencl", "install a driver"]);
    without_drivers("device fields +device cuda").failed_with(&["entry run", "cannot use cuda: "]);
    if let Err(error) = Backend::Cuda.device_count() {
        // Past the harness, which hides what a passing test prints.
        writeln!(std::io::stderr(), "note: the tests of transfers DID NOT RUN on CUDA: {error}")
            .unwrap();
    }
}

/// Builds `tests/drivers/SOURCE` as a shared library.
fn build_driver(source: &str, library: &Path, options: &[&str]) {
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", &format!("drivers/{source}"), "-o"]).arg(library).args(options);
    assert!(cc.status().unwrap().success());
}

#[test]
fn a_cuda_driver_that_fails_is_an_error_and_one_without_a_device_is_passed_over() {
    const NO_DEVICE: &str = "100";
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libcuda.so.1");
    build_driver("cuda.c", &library, &[]);
    std::os::unix::fs::symlink(&library, folder.path().join("libcuda.so")).unwrap();
    let with_status = |status, args| {
        let mut command = command(SCENARIOS, args, ONE_PE);
        command.env("LD_LIBRARY_PATH", folder.path()).env("MOCK_CU_INIT", status);
        run(command)
    };
    for (status, name) in
        [("803", "SYSTEM_DRIVER_MISMATCH"), ("999", "UNKNOWN"), ("0", "DEVICE_UNAVAILABLE")]
    {
        with_status(status, "device mixed")
            .failed_with(&["cannot use cuda: the mock has failed", name]);
    }
    assert_eq!(with_status("999", "device mixed +device host").succeeded(), "passed\n");
    assert_eq!(with_status(NO_DEVICE, "device mixed").succeeded(), "passed\n");

    // With a real driver installed, one of its other names could still be loaded.
    if Backend::best() != Backend::Cuda {
        std::fs::write(&library, "no library").unwrap();
        with_status("0", "device mixed").failed_with(&["libcuda.so.1 cannot be loaded"]);
    }
}

fn passes_with_opencl_failing(failure: &str, scenario: &str) {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libOpenCL.so");
    build_driver("opencl.c", &library, &["-Wl,--no-as-needed", "-l:libOpenCL.so.1", "-ldl"]);
    let mut command = command(SCENARIOS, &format!("device {scenario} +device opencl"), ONE_PE);
    command.env("OPENCL_DYLIB_PATH", library).env("MOCK_FAILURE", failure);
    assert_eq!(run(command).succeeded(), "passed\n");
}

#[test]
fn host_memory_is_kept_until_its_copy_has_ended_even_if_finishing_fails() {
    passes_with_opencl_failing("finish", "unfinished");
}

#[test]
fn a_kernel_that_fails_during_a_wait_is_reported_without_its_event() {
    passes_with_opencl_failing("kernel", "untracked");
}
