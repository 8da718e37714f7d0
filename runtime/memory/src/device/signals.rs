//! Loading a library that takes over signals.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;

use parking_lot::Mutex;

/// Calls `load` under a process-wide lock, and then restores the handlers of `signals`.
pub fn keeping_handlers<R, const N: usize>(signals: [c_int; N], load: impl FnOnce() -> R) -> R {
    // Otherwise one thread could save the handlers that another's load has just installed.
    static LOADING: Mutex<()> = Mutex::new(());
    let _alone = LOADING.lock();
    let saved = signals.map(|signal| {
        let mut action = MaybeUninit::zeroed();
        // SAFETY: this only reads the action of a valid signal, into room for one.
        unsafe { libc::sigaction(signal, ptr::null(), action.as_mut_ptr()) };
        (signal, action)
    });
    let loaded = load();
    for (signal, action) in saved {
        // SAFETY: this is the action that the signal had a moment ago.
        unsafe { libc::sigaction(signal, action.as_ptr(), ptr::null_mut()) };
    }
    loaded
}
