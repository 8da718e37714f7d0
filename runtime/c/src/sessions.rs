//! The calls of `charmeuse.h`, on the runtimes of this one library. The header says what their callers must do.
//!
//! A runtime's handle is a number and not a pointer, so that one which has been stopped is refused.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use charmeuse_net::launch::Bootstrap;
use parking_lot::Mutex;

use crate::arrays::{Loans, RawArray};
use crate::descriptor::Descriptor;
use crate::library::{AnyError, Library, Session};

/// The status of a call that was refused, and has changed nothing.
pub(crate) const MISUSE: c_int = 3;

/// The running jobs by their handles. One is `None` while a thread is calling it.
static SESSIONS: Mutex<BTreeMap<i64, Option<Box<dyn Session>>>> = Mutex::new(BTreeMap::new());

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

/// Why a call has not returned `CHARMEUSE_OK`.
#[derive(Debug, thiserror::Error)]
enum CallError {
    #[error("{0}")]
    Failed(AnyError),
    #[error("there is no runtime {0}: it has been stopped, or was never started")]
    NoRuntime(i64),
    #[error("`{0}` is null")]
    Null(&'static str),
    #[error("another thread is in a call on this runtime")]
    Busy,
    #[error("{0}\nThe job could not be stopped, and may still use the arrays of this call.")]
    ArraysInUse(AnyError),
}

impl CallError {
    fn status(&self) -> c_int {
        match self {
            Self::Failed(_) => 1,
            Self::NoRuntime(_) => 2,
            Self::Null(_) | Self::Busy => MISUSE,
            Self::ArraysInUse(_) => 4,
        }
    }
}

/// Keeps the text of a call's outcome, and returns its status.
fn status_of(call: impl FnOnce() -> Result<(), CallError>) -> c_int {
    let error = call().err();
    let text = error.as_ref().map(ToString::to_string).unwrap_or_default().replace('\0', "\\0");
    // A call from a destructor or an exit handler may come after the thread's variables have gone.
    _ = LAST_ERROR.try_with(|last| last.replace(CString::new(text).unwrap_or_default()));
    error.map_or(0, |error| error.status())
}

/// Refuses a call that has nowhere to put a handle.
pub(crate) fn refuse_null_runtime() -> c_int {
    status_of(|| Err(CallError::Null("runtime")))
}

/// Runs the library's code, and turns a panic into an error.
fn caught<T>(work: impl FnOnce() -> Result<T, AnyError>) -> Result<T, AnyError> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        let error = format!("the library has panicked: {}", text.unwrap_or_default());
        // A payload's destructor can panic too, which must not unwind into C.
        _ = catch_unwind(AssertUnwindSafe(|| drop(panic))).map_err(std::mem::forget);
        Err(error.into())
    })
}

/// # Safety
///
/// `text` must be null, or a C string that lasts for `'a`.
unsafe fn text<'a>(text: *const c_char) -> Option<Cow<'a, str>> {
    // SAFETY: the caller vouches for it, and it is not null.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy())
}

fn take_session(handle: i64) -> Result<Box<dyn Session>, CallError> {
    SESSIONS
        .lock()
        .get_mut(&handle)
        .ok_or(CallError::NoRuntime(handle))?
        .take()
        .ok_or(CallError::Busy)
}

/// C's `charmeuse_bootstrap`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct RawBootstrap {
    rank: c_int,
    size: c_int,
    all_gather:
        Option<unsafe extern "C" fn(*mut c_void, *const c_void, *mut c_void, c_int) -> c_int>,
    context: *mut c_void,
}

impl Bootstrap for RawBootstrap {
    fn rank(&self) -> usize {
        self.rank.try_into().unwrap_or(usize::MAX)
    }

    fn size(&self) -> usize {
        self.size.try_into().unwrap_or(0)
    }

    fn all_gather(&mut self, mine: &[u8], all: &mut [u8]) -> Result<(), AnyError> {
        assert_eq!(all.len(), mine.len() * self.size());
        let (gather, bytes) =
            (self.all_gather.ok_or("`all_gather` is null")?, mine.len().try_into()?);
        // SAFETY: the caller of `charmeuse_start` vouches for the function, and `all` has room for every process.
        match unsafe { gather(self.context, mine.as_ptr().cast(), all.as_mut_ptr().cast(), bytes) }
        {
            0 => Ok(()),
            code => Err(format!("`all_gather` has returned {code}").into()),
        }
    }
}

/// Makes the library, and fails in every process if that panics in any. The others would otherwise wait for that one
/// for ever, in the all-gather that starts their job.
fn make_in_all(
    make: fn() -> Box<dyn Library>,
    group: &mut dyn Bootstrap,
) -> Result<Box<dyn Library>, AnyError> {
    let library = caught(|| Ok(make()));
    if group.rank() >= group.size() {
        // Such a group cannot gather, and `Library::start` refuses it.
        return library;
    }
    let mut has_panicked = vec![0; group.size()];
    group.all_gather(&[library.is_err().into()], &mut has_panicked)?;
    let library = library?;
    match has_panicked.iter().position(|&it| it != 0) {
        Some(rank) => Err(format!("the library has panicked in process {rank}").into()),
        None => Ok(library),
    }
}

/// # Safety
///
/// `flags` must be null or a C string, and `group` as the header describes it.
pub(crate) unsafe extern "C" fn start(
    library: Option<&Descriptor>,
    group: Option<&RawBootstrap>,
    flags: *const c_char,
    handle: i64,
) -> c_int {
    status_of(|| {
        // SAFETY: the caller gives flags that are null or a C string.
        let flags = unsafe { text(flags) }.unwrap_or_default();
        let (Descriptor { make, .. }, mut group) =
            (library.ok_or(CallError::Null("library"))?, *group.ok_or(CallError::Null("group"))?);
        let session = caught(|| make_in_all(*make, &mut group)?.start(&mut group, &flags))
            .map_err(CallError::Failed)?;
        SESSIONS.lock().insert(handle, Some(session));
        Ok(())
    })
}

/// # Safety
///
/// `function` must be null or a C string, and `arrays` null or `count` descriptions of arrays that the call may use.
pub(crate) unsafe extern "C" fn call(
    handle: i64,
    function: *const c_char,
    arrays: *const RawArray,
    count: usize,
) -> c_int {
    status_of(|| {
        // SAFETY: the caller gives a C string, and `count` descriptions.
        let (function, arrays) = unsafe {
            let arrays = match (count, arrays.is_null()) {
                (0, _) => &[],
                (_, true) => return Err(CallError::Null("arrays")),
                (_, false) => std::slice::from_raw_parts(arrays, count),
            };
            (text(function).ok_or(CallError::Null("function"))?, arrays)
        };
        let (mut session, loans) = (take_session(handle)?, Loans::default());
        // SAFETY: the caller leaves its arrays alone until this returns, and for ever after `CHARMEUSE_ARRAYS_IN_USE`.
        let outcome =
            caught(|| session.call(&function, unsafe { loans.lend(arrays) }, loans.clone()));
        SESSIONS.lock().insert(handle, Some(session));
        match (outcome, loans.first_lent()) {
            (outcome, None) => outcome.map_err(CallError::Failed),
            (outcome, Some(_)) => Err(CallError::ArraysInUse(
                outcome.err().unwrap_or_else(|| "an array was kept".into()),
            )),
        }
    })
}

pub(crate) extern "C" fn stop(handle: i64) -> c_int {
    status_of(|| {
        let session = take_session(handle)?;
        SESSIONS.lock().remove(&handle);
        caught(|| session.stop()).map_err(CallError::Failed)
    })
}

pub(crate) extern "C" fn error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    struct NeverStarted;

    impl Library for NeverStarted {
        fn start(
            self: Box<Self>,
            _: &mut dyn Bootstrap,
            _: &str,
        ) -> Result<Box<dyn Session>, AnyError> {
            unreachable!("the test only makes the library")
        }
    }

    /// One of two threads that gather one byte each, once.
    struct Member<'a>(usize, &'a Mutex<[u8; 2]>, &'a Barrier);

    impl Bootstrap for Member<'_> {
        fn rank(&self) -> usize {
            self.0
        }

        fn size(&self) -> usize {
            2
        }

        fn all_gather(&mut self, mine: &[u8], all: &mut [u8]) -> Result<(), AnyError> {
            let Self(rank, bytes, barrier) = *self;
            bytes.lock()[rank] = mine[0];
            barrier.wait();
            all.copy_from_slice(&*bytes.lock());
            Ok(())
        }
    }

    #[test]
    fn a_panic_whose_payload_panics_as_it_is_dropped_is_an_error() {
        struct Payload;
        impl Drop for Payload {
            fn drop(&mut self) {
                panic!("again");
            }
        }
        let error = caught::<()>(|| std::panic::panic_any(Payload)).unwrap_err();
        assert_eq!(error.to_string(), "the library has panicked: ");
    }

    #[test]
    fn a_library_that_panics_as_one_process_makes_it_fails_in_all() {
        let (bytes, barrier) = (Mutex::default(), Barrier::new(2));
        let error = |rank, make| {
            make_in_all(make, &mut Member(rank, &bytes, &barrier)).err().unwrap().to_string()
        };
        std::thread::scope(|scope| {
            let second = scope.spawn(|| error(1, || panic!("no settings")));
            assert_eq!(
                error(0, || Box::new(NeverStarted)),
                "the library has panicked in process 1"
            );
            assert_eq!(second.join().unwrap(), "the library has panicked: no settings");
        });
    }
}
