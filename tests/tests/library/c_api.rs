//! What a library's functions can do with the arrays of a caller in C. `examples/embedding` has callers that are in C.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Mutex;

use charmeuse::c::Library;
use charmeuse::prelude::*;
use charmeuse::{Job, rpc};

use crate::assert_has;

const UINT64: c_int = 5;
const FAILED: c_int = 1;
const ARRAYS_IN_USE: c_int = 4;

#[repr(C)]
struct Group(
    c_int,
    c_int,
    unsafe extern "C" fn(*mut c_void, *const u8, *mut u8, c_int) -> c_int,
    *mut c_void,
);

#[repr(C)]
struct Array(*mut u64, usize, c_int, c_int);

unsafe extern "C" {
    fn charmeuse_start(
        library: *const c_void,
        group: &Group,
        flags: *const c_char,
        runtime: &mut i64,
    ) -> c_int;
    fn charmeuse_call(runtime: i64, function: *const c_char, arrays: &Array, count: usize)
    -> c_int;
    safe fn charmeuse_stop(runtime: i64) -> c_int;
    safe fn charmeuse_error() -> *const c_char;
}

unsafe extern "C" fn gather_alone(
    _: *mut c_void,
    mine: *const u8,
    all: *mut u8,
    bytes: c_int,
) -> c_int {
    // SAFETY: in a group of one, both have this many bytes.
    unsafe { all.copy_from(mine, bytes as usize) };
    0
}

struct Keeper(#[expect(dead_code, reason = "it is only kept")] SendBuffer<u64>);

#[chare]
impl Keeper {
    #[entry]
    fn new(_cx: &Cx<Self>, values: SendBuffer<u64>) -> Self {
        Self(values)
    }
}

charmeuse::c_library!(
    testing_library = Library::new::<Keeper>(Job::new().pes(2))
        .function("address", async |_, (mut values,): (Buffer<u64>,)| values[0] =
            values.address() as u64)
        .function("send", async |_, (values,): (SendBuffer<u64>,)| drop(rpc(
            1,
            values,
            |_, values| values.len()
        )))
        .function("keep", async |_, (values,): (SendBuffer<u64>,)| _ = KeeperProxy::create(values))
        .function("leak", async |_, (values,): (Region<u64>,)| std::mem::forget(values))
        .function("refuse", async |_, (_,): (u64,)| Err::<(), _>("the input is odd"))
);

/// Calls a function in a runtime of its own, and returns the status and the error.
fn call(function: &CStr, word: &'static mut u64) -> (c_int, String, &'static mut u64) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let (_turn, mut runtime) = (ONE_AT_A_TIME.lock().unwrap(), 0);
    let (library, group) = (
        std::ptr::from_ref(testing_library()).cast(),
        Group(0, 1, gather_alone, std::ptr::null_mut()),
    );
    // SAFETY: the declarations are those of `charmeuse.h`, and the word is never freed.
    unsafe {
        assert_eq!(charmeuse_start(library, &group, std::ptr::null(), &mut runtime), 0);
        let status = charmeuse_call(runtime, function.as_ptr(), &Array(word, 1, UINT64, 1), 1);
        let error = CStr::from_ptr(charmeuse_error()).to_string_lossy().into();
        assert_eq!(charmeuse_stop(runtime), status.min(FAILED));
        (status, error, word)
    }
}

fn word() -> &'static mut u64 {
    Box::leak(Box::new(1))
}

#[test]
fn an_array_is_lent_without_a_copy_until_its_last_buffer_is_gone() {
    let (status, error, word) = call(c"address", word());
    assert_eq!((status, &*error, *word), (0, "", std::ptr::from_ref(word).addr() as u64));
    assert_eq!(call(c"send", word).0, 0);
}

#[test]
fn an_array_that_is_kept_fails_the_job() {
    for (function, expected) in [(c"keep", FAILED), (c"leak", ARRAYS_IN_USE)] {
        let (status, error, _) = call(function, word());
        assert_eq!(status, expected, "{error}");
        assert_has(&error, &["array 0 is the caller's, but the job has kept a buffer of it"]);
    }
}

#[test]
fn a_functions_error_is_the_calls() {
    let (status, error, _) = call(c"refuse", word());
    assert_eq!(status, FAILED);
    assert_has(&error, &["entry refuse (", "c_api.rs:", "the input is odd"]);
}

#[test]
fn each_call_goes_to_the_library_that_has_the_runtime() {
    extern "C" fn start(_: usize, _: usize, _: usize, _: i64) -> c_int {
        0
    }
    extern "C" fn call(_: i64, _: usize, _: usize, count: usize) -> c_int {
        count as c_int
    }
    extern "C" fn stop(_: i64) -> c_int {
        FAILED
    }
    extern "C" fn error() -> *const c_char {
        c"the other library's".as_ptr()
    }
    let calls = [
        start as *const (),
        call as *const (),
        stop as *const (),
        error as *const (),
        error as *const (),
    ];
    let (library, mut runtime) = (Box::leak(Box::new(calls)).as_ptr().cast(), 0);
    let (group, array) = (
        Group(0, 1, gather_alone, std::ptr::null_mut()),
        Array(std::ptr::null_mut(), 0, UINT64, 0),
    );
    // SAFETY: the library begins with its four functions, as one of any release does. They read no pointer.
    unsafe {
        assert_eq!(charmeuse_start(library, &group, std::ptr::null(), &mut runtime), 0);
        assert_eq!(charmeuse_call(runtime, c"any".as_ptr(), &array, 17), 17);
        assert_eq!(CStr::from_ptr(charmeuse_error()), c"the other library's");
    }
    assert_eq!([charmeuse_stop(runtime), charmeuse_stop(runtime)], [FAILED, 2]);
}
