//! A closure that runs if the process calls `exit`, and that can keep its status from being 0.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

type Closure = Box<dyn FnOnce() -> u8 + Send>;

/// The closure, with the id of the process that installed it. A forked child must not run it.
static INSTALLED: Mutex<Option<(u32, Closure)>> = Mutex::new(None);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Has a thread that calls `exit` run `closure`, of which a process has at most one. If that call's status is
/// 0, the process exits with the closure's result instead.
pub fn install(closure: impl FnOnce() -> u8 + Send + 'static) {
    *INSTALLED.lock() = Some((std::process::id(), Box::new(closure)));
    register();
}

/// Removes the closure, and tells whether that came before any thread had started it.
pub fn remove() -> bool {
    INSTALLED.lock().take().is_some()
}

/// Whether a thread has started the closure. That thread will never return to its caller.
pub fn is_exiting() -> bool {
    IS_EXITING.load(SeqCst)
}

fn run_closure(status: c_int) {
    let installed = INSTALLED.lock().take_if(|(process, _)| *process == std::process::id());
    let Some((_, closure)) = installed else { return };
    IS_EXITING.store(true, SeqCst);
    let replacement = closure();
    // The parent sees only the lowest byte of a status.
    if status as u8 == 0 && replacement != 0 {
        // SAFETY: neither call has conditions. A null stream stands for all of C's open streams.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(replacement.into());
        }
    }
}

#[cfg(target_env = "gnu")]
fn register() {
    use std::ffi::c_void;

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn handler(status: c_int, _: *mut c_void) {
        run_closure(status);
    }
    // SAFETY: the declaration is glibc's, and the handler does not use its argument.
    unsafe { on_exit(handler, std::ptr::null_mut()) };
}

/// Other C libraries do not tell a handler the status, so the closure's result always replaces it.
#[cfg(not(target_env = "gnu"))]
fn register() {
    extern "C" fn handler() {
        run_closure(0);
    }
    // SAFETY: `atexit` has no preconditions.
    unsafe { libc::atexit(handler) };
}
