//! Workers: processes of this executable that serve one job and never reach `main`.
//!
//! A library cannot have its other processes start from `main`, which would run the rest of the program again. So the C
//! library calls [`hook`] as any process starts. In a worker, which has [`VARIABLE`], the hook runs the program's
//! remaining static constructors and then the function that process 0 has named, and exits.

use std::ffi::{c_char, c_int};
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::spawn::SpawnArgs;
use crate::code::{Constructor, Image};
use crate::error::{LaunchError, Result};

/// Has the offsets of [`hook`] and of the [`WorkerMain`], and the [`SpawnArgs`], with commas between them.
const VARIABLE: &str = "CHARMEUSE_WORKER";

/// What a worker runs in place of `main`.
pub type WorkerMain = fn(SpawnArgs);

// Miri calls constructors without glibc's arguments, and starts no workers.
#[used]
#[cfg_attr(not(miri), unsafe(link_section = ".init_array"))]
static HOOK: Constructor = hook;

/// Whether this process has more privileges than its parent, as under set-user-ID. The parent must then not choose what it
/// runs.
fn is_privileged() -> bool {
    // SAFETY: the call has no conditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Keeps a worker from inheriting what the program has open, such as the sockets of another job.
fn close_others_on_exec() -> std::io::Result<()> {
    // SAFETY: this only sets a flag on each descriptor. A kernel before 5.11 refuses, which does no harm.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    Ok(())
}

/// Returns what makes the command of each worker.
pub(super) fn command(main: WorkerMain) -> Result<impl Fn(SpawnArgs) -> Command> {
    if is_privileged() {
        return Err(LaunchError::PrivilegedWorkers.into());
    }
    // Reading the static keeps a C linker from leaving it out of a static library.
    let (image, hook) = (Image::this(), *std::hint::black_box(&HOOK));
    let offsets = image.offset_of(hook as _).zip(image.offset_of(main as _));
    let (hook, main) = offsets
        .filter(|_| image.is_executable && image.has_constructor(&HOOK))
        .ok_or(LaunchError::NoWorkers)?;
    let name = std::env::current_exe().unwrap_or_default();
    Ok(move |args| {
        // This path leads to the running code even if the file has been replaced, and the offsets are of that code.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(&name).env(VARIABLE, format!("{hook},{main},{args}"));
        // Closures run in the order that they are added, so `spawn` can exempt the descriptors that the worker is to inherit.
        // SAFETY: it makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(close_others_on_exec) };
        command
    })
}

extern "C" fn hook(
    count: c_int,
    arguments: *const *const c_char,
    environment: *const *const c_char,
) {
    let Ok(value) = std::env::var(VARIABLE) else { return };
    let (image, mut parts) = (Image::this(), value.split(','));
    let mut offset = || parts.next()?.parse::<usize>().ok();
    // An executable may have two versions of this crate, each with a hook.
    if offset() != image.offset_of(hook as _) {
        return;
    }
    let Some((main, args)) =
        offset().zip(parts.next().and_then(SpawnArgs::parse)).filter(|_| !is_privileged())
    else {
        eprintln!("charmeuse: error: {VARIABLE} is set, but no job has started this process");
        std::process::exit(1);
    };
    // SAFETY: `main` has not begun, so only a thread that a library has started as it loaded could be reading the
    // environment. Removing a variable frees no string that such a thread may have.
    unsafe { std::env::remove_var(VARIABLE) };
    // SAFETY: ignoring a signal has no conditions. Rust's `main` would ignore this one too.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    // SAFETY: `command` has set the variable in a process that runs the same code, and has a `WorkerMain` at that offset. Anyone
    // else who sets it could as well preload a library, since a privileged process has refused it above.
    let main = unsafe { std::mem::transmute::<*const (), WorkerMain>(image.at(main)) };
    for constructor in image.constructors_after(&HOOK) {
        // SAFETY: the C library would have called it next, with these arguments.
        unsafe { constructor(count, arguments, environment) };
    }
    // The kernel has named the process after its path, which is `exe`.
    _ = rustix::thread::set_name(c"charmeuse");
    main(args);
    std::process::exit(0);
}
