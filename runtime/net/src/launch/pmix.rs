//! A client of PMIx, as Open MPI's `mpirun` and `srun --mpi=pmix` serve it, through a `libpmix`
//! that is loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use libloading::Library;

use super::launcher::{Exchange, Launcher, no_answer};
use crate::error::{Error, LaunchError, Result};
use crate::topology::ProcessId;
use crate::wait::EventFd;

const LIBRARY_NAME: &str = "libpmix.so.2";
/// The variable that names a library to load instead of the system's.
const OVERRIDE: &str = "CHARMEUSE_LIBPMIX";

const SUCCESS: c_int = 0;
/// The status for a lost launcher in version 4 and later, and in two earlier versions.
static LOST_CONNECTION: [c_int; 3] = [-61, -101, -25];
/// The status with which a non-blocking call says that it has finished, and will not call back.
const ALREADY_DONE: c_int = -157;
const ACTION_COMPLETE: c_int = -334;
const GLOBAL: u8 = 3;
const WILDCARD: u32 = u32::MAX - 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;

/// C's `pmix_proc_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct PmixProc {
    namespace: [c_char; 256],
    rank: u32,
}

/// C's `pmix_value_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct PmixValue {
    kind: u16,
    data: PmixData,
}

/// The members of a value's union that the client uses, padded to the size of all.
#[derive(Clone, Copy)]
#[repr(C)]
union PmixData {
    string: *mut c_char,
    uint32: u32,
    _room: [u64; 3],
}

/// A pointer that stays null or unread. With a count after it, it is an empty list.
type Ptr = *const c_void;
type Done = unsafe extern "C" fn(c_int, Ptr, usize, Ptr, Ptr, Ptr);
type Finished = unsafe extern "C" fn(c_int, *mut c_void);
type Handler = unsafe extern "C" fn(usize, c_int, Ptr, Ptr, usize, Ptr, usize, Option<Done>, Ptr);

/// The functions of `libpmix` that the client calls.
struct Functions {
    init: unsafe extern "C" fn(*mut PmixProc, Ptr, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut PmixValue) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const PmixProc, usize, Ptr, usize, Finished, *mut c_void) -> c_int,
    get: unsafe extern "C" fn(
        *const PmixProc,
        *const c_char,
        Ptr,
        usize,
        *mut *mut PmixValue,
    ) -> c_int,
    register: unsafe extern "C" fn(*const c_int, usize, Ptr, usize, Handler, Ptr, Ptr) -> c_int,
    finalize: unsafe extern "C" fn(Ptr, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, Ptr, usize) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Functions {
    fn load() -> Result<Self> {
        let path = std::env::var_os(OVERRIDE).filter(|path| !path.is_empty());
        let path = path.unwrap_or_else(|| LIBRARY_NAME.into());
        // SAFETY: the system or the user says that this is PMIx, whose ABI is a standard. It starts
        // a thread, so it is never unloaded.
        let load = || unsafe {
            let library = ManuallyDrop::new(Library::new(&path)?);
            Ok(Self {
                init: *library.get("PMIx_Init")?,
                put: *library.get("PMIx_Put")?,
                commit: *library.get("PMIx_Commit")?,
                fence: *library.get("PMIx_Fence_nb")?,
                get: *library.get("PMIx_Get")?,
                register: *library.get("PMIx_Register_event_handler")?,
                finalize: *library.get("PMIx_Finalize")?,
                abort: *library.get("PMIx_Abort")?,
                error_string: *library.get("PMIx_Error_string")?,
            })
        };
        load().map_err(|error: libloading::Error| Error::Library {
            problem: format!("the launcher speaks PMIx, and {} is unusable", path.display()).into(),
            source: error.into(),
            advice: "Install the package libpmix2, or set CHARMEUSE_LIBPMIX to the launcher's libpmix.so.",
        })
    }
}

/// Signalled when the launcher is lost. It is static, as PMIx passes a handler nothing of the client's
/// without a list of attributes.
static LOST: OnceLock<EventFd> = OnceLock::new();

unsafe extern "C" fn on_lost_connection(
    _registration: usize,
    _status: c_int,
    _source: Ptr,
    _info: Ptr,
    _infos: usize,
    _results: Ptr,
    _result_count: usize,
    done: Option<Done>,
    context: Ptr,
) {
    LOST.get().inspect(|lost| lost.signal());
    if let Some(done) = done {
        // SAFETY: `done` and `context` are those that PMIx gave this handler, and are used once. The results are
        // a null array of length 0.
        unsafe { done(ACTION_COMPLETE, ptr::null(), 0, ptr::null(), ptr::null(), context) }
    }
}

/// A fence in progress. PMIx owns it until it calls [`on_fenced`], which may be after the time-out.
struct PendingFence {
    all: PmixProc,
    outcome: mpsc::Sender<c_int>,
}

unsafe extern "C" fn on_fenced(status: c_int, fence: *mut c_void) {
    // SAFETY: this is the box that `Pmix::fence` passed, and PMIx calls back once.
    _ = unsafe { Box::from_raw(fence.cast::<PendingFence>()) }.outcome.send(status);
}

/// A connection to a PMIx launcher.
pub(super) struct Pmix {
    timeout: Duration,
    pmix: Functions,
    me: PmixProc,
    lost: &'static EventFd,
}

impl Pmix {
    /// Connects to the launcher, and from then on waits at most `timeout` at a fence. Also returns this
    /// process's number, and how many there are.
    pub(super) fn connect(timeout: Duration) -> Result<(Box<dyn Launcher>, ProcessId, u32)> {
        let (event_fd, me) = (EventFd::new()?, PmixProc { namespace: [0; 256], rank: 0 });
        let lost = LOST.get_or_init(|| event_fd);
        let mut this = Self { timeout, pmix: Functions::load()?, me, lost };
        // SAFETY: `me` is writable, and the list of options is empty.
        let status = unsafe { (this.pmix.init)(&mut this.me, ptr::null(), 0) };
        this.check("Init", status)?;
        let (codes, count, none) = (LOST_CONNECTION.as_ptr(), LOST_CONNECTION.len(), ptr::null());
        // SAFETY: the codes are static. Without the handler, a job merely outlives its launcher.
        unsafe { (this.pmix.register)(codes, count, none, 0, on_lost_connection, none, none) };
        // SAFETY: `find` has checked the value's kind, which says that this member is set.
        let processes = unsafe { this.find(WILDCARD, "pmix.job.size", UINT32)?.uint32 };
        let me = ProcessId(this.me.rank);
        Ok((Box::new(this), me, processes))
    }

    fn check(&self, function: &'static str, status: c_int) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: PMIx has a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.pmix.error_string)(status)) };
        Err(failure(function, &cause.to_string_lossy()))
    }

    /// Gets a value of the given kind. The caller must free what its data points to.
    fn find(&self, rank: u32, key: &str, kind: u16) -> Result<PmixData> {
        let (owner, name, mut found) =
            (PmixProc { rank, ..self.me }, c_string(key), ptr::null_mut());
        // SAFETY: the arguments are live locals, and the list of options is empty. The result is null, or a
        // value from `malloc` that is the caller's.
        let value = unsafe {
            self.check("Get", (self.pmix.get)(&owner, name.as_ptr(), ptr::null(), 0, &mut found))?;
            let value = found.as_ref().copied();
            libc::free(found.cast());
            value
        };
        let unusable = || failure("Get", &format!("`{key}` has another type"));
        value.filter(|value| value.kind == kind).map(|value| value.data).ok_or_else(unusable)
    }
}

fn failure(function: &'static str, cause: &str) -> Error {
    LaunchError::Pmix { function, source: io::Error::other(cause) }.into()
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("the runtime's keys and values have no NUL")
}

impl Exchange for Pmix {
    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        let (key, text) = (c_string(key), c_string(value));
        let mut value =
            PmixValue { kind: STRING, data: PmixData { string: text.as_ptr().cast_mut() } };
        // SAFETY: PMIx copies the key and the value before it returns.
        unsafe {
            self.check("Put", (self.pmix.put)(GLOBAL, key.as_ptr(), &mut value))?;
            self.check("Commit", (self.pmix.commit)())
        }
    }

    fn fence(&mut self) -> Result<()> {
        let (all, (outcome, awaited)) = (PmixProc { rank: WILDCARD, ..self.me }, mpsc::channel());
        let fence = Box::into_raw(Box::new(PendingFence { all, outcome }));
        // SAFETY: the list has one process, in a box that lives until `on_fenced`. PMIx calls that
        // only after `SUCCESS`, so it runs exactly once.
        unsafe {
            let all = &raw const (*fence).all;
            match (self.pmix.fence)(all, 1, ptr::null(), 0, on_fenced, fence.cast()) {
                SUCCESS => {}
                ALREADY_DONE => on_fenced(SUCCESS, fence.cast()),
                failure => on_fenced(failure, fence.cast()),
            }
        }
        let late = |_| LaunchError::PmixFence { me: ProcessId(self.me.rank), source: no_answer() };
        self.check("Fence", awaited.recv_timeout(self.timeout).map_err(late)?)
    }

    fn get(&mut self, from: ProcessId, key: &str) -> Result<String> {
        // SAFETY: `find` has checked that the value is a string, which is null or the caller's from `malloc`.
        let text = unsafe { take_string(self.find(from.0, key, STRING)?.string) };
        text.ok_or_else(|| failure("Get", &format!("`{key}` of {from} has no text")))
    }

    fn death_signal(&self) -> Option<BorrowedFd<'_>> {
        Some(self.lost.as_fd())
    }
}

impl Launcher for Pmix {
    fn finalize(&mut self) {
        // SAFETY: PMIx was initialised, and is not used again.
        unsafe { (self.pmix.finalize)(ptr::null(), 0) };
    }

    fn abort(&mut self) {
        // SAFETY: PMIx is initialised while `self` lives, and the text is a C string. The null list of length 0
        // means all of the job's processes.
        unsafe { (self.pmix.abort)(1, c"the job has failed".as_ptr(), ptr::null(), 0) };
    }
}

/// Copies and frees a string of PMIx's, which gives a null pointer for one that is missing.
///
/// # Safety
///
/// `string` must be null, or a C string from `malloc` that the caller gives up.
unsafe fn take_string(string: *mut c_char) -> Option<String> {
    // SAFETY: the caller vouches for the string, which is read before it is freed.
    unsafe {
        let text = (!string.is_null()).then(|| CStr::from_ptr(string).to_string_lossy().into());
        libc::free(string.cast());
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg_attr(miri, ignore = "Miri has no `strdup`")]
    fn a_null_string_is_no_text() {
        // SAFETY: one pointer is null, and the other is a new copy from `malloc`.
        let texts =
            unsafe { [ptr::null_mut(), libc::strdup(c"a".as_ptr())].map(|it| take_string(it)) };
        assert_eq!(texts, [None, Some("a".into())]);
    }
}
