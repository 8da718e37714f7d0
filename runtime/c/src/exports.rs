//! The symbols of `charmeuse.h`.
//!
//! Every library exports them, and a program with several libraries gets those of the first. That one may have another
//! allocator or compiler than the others. So these functions only pass each call on, to the library that it is for.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;

use crate::arrays::RawArray;
use crate::descriptor::{Calls, Descriptor, OWN};
use crate::sessions::{self, MISUSE, RawBootstrap};

/// The library of each runtime.
static OWNERS: Mutex<BTreeMap<i64, &'static Calls>> = Mutex::new(BTreeMap::new());
static HANDLES_GIVEN: AtomicI64 = AtomicI64::new(0);

thread_local!(static LAST_CALLED: Cell<&'static Calls> = const { Cell::new(&OWN) });

/// Notes which library `charmeuse_error` is to ask, and returns its functions. A call for no known library goes to this one's,
/// which refuse it.
fn note_callee(calls: Option<&'static Calls>) -> &'static Calls {
    LAST_CALLED.set(calls.unwrap_or(&OWN));
    LAST_CALLED.get()
}

/// A handle that no other library gives either, in a program that calls the symbols of several.
fn new_handle() -> i64 {
    // An address has 48 bits, and libraries are at least a page apart. So each has room for 2^26 handles.
    let this_library = (&raw const HANDLES_GIVEN).addr() as i64;
    (this_library << 14).wrapping_add(HANDLES_GIVEN.fetch_add(1, Ordering::Relaxed))
}

fn owner(handle: i64) -> &'static Calls {
    note_callee(OWNERS.lock().get(&handle).copied())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn charmeuse_start(
    library: Option<&'static Descriptor>,
    group: Option<&RawBootstrap>,
    flags: *const c_char,
    runtime: *mut i64,
) -> c_int {
    if runtime.is_null() {
        note_callee(None);
        return sessions::refuse_null_runtime();
    }
    let (calls, handle) = (note_callee(library.map(|it| &it.calls)), new_handle());
    // SAFETY: the caller gives flags that are null or a C string, and room for a handle.
    let status = unsafe {
        let status = (calls.start)(library, group, flags, handle);
        runtime.write(if status == 0 { handle } else { 0 });
        status
    };
    OWNERS.lock().extend((status == 0).then_some((handle, calls)));
    status
}

#[unsafe(no_mangle)]
unsafe extern "C" fn charmeuse_call(
    handle: i64,
    function: *const c_char,
    arrays: *const RawArray,
    count: usize,
) -> c_int {
    // SAFETY: the two functions have the same conditions.
    unsafe { (owner(handle).call)(handle, function, arrays, count) }
}

#[unsafe(no_mangle)]
extern "C" fn charmeuse_stop(handle: i64) -> c_int {
    let status = (owner(handle).stop)(handle);
    if status != MISUSE {
        OWNERS.lock().remove(&handle);
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn charmeuse_error() -> *const c_char {
    (LAST_CALLED.get().error)()
}
