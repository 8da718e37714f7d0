//! A client of PMIx, as Open MPI's `mpirun` and `srun --mpi=pmix` serve it, through a `libpmix`
//! that is loaded at run time.

use std::error::Error as _;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use libloading::Library;

use super::launcher::{Launcher, NO_ANSWER};
use crate::error::{Error, Result};
use crate::topology::ProcessId;
use crate::wait::EventFd;

const LIBRARY_NAME: &str = "libpmix.so.2";
/// The variable that names a library to load instead of the system's.
const OVERRIDE: &str = "CHARMEUSE_LIBPMIX";

type Status = c_int;
const SUCCESS: Status = 0;
/// The status for a lost launcher in version 4 and later, and in two earlier versions.
static LOST_CONNECTION: [Status; 3] = [-61, -101, -25];
/// The status with which a non-blocking call says that it has finished, and will not call back.
const ALREADY_DONE: Status = -157;
const ACTION_COMPLETE: Status = -334;
const GLOBAL: u8 = 3;
const WILDCARD: u32 = u32::MAX - 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;

/// C's `pmix_proc_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

/// C's `pmix_value_t`.
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

/// The members of a value's union that the client uses, padded to the size of all.
#[repr(C)]
union Data {
    string: *mut c_char,
    uint32: u32,
    _room: [u64; 3],
}

/// A pointer that stays null or unread. With a count after it, it is an empty list.
type Ptr = *const c_void;
type Done = unsafe extern "C" fn(Status, Ptr, usize, Ptr, Ptr, Ptr);
type Finished = unsafe extern "C" fn(Status, *mut c_void);
type Handler = unsafe extern "C" fn(usize, Status, Ptr, Ptr, usize, Ptr, usize, Option<Done>, Ptr);

/// The functions of `libpmix` that the client calls.
struct Functions {
    init: unsafe extern "C" fn(*mut Process, Ptr, usize) -> Status,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status,
    commit: unsafe extern "C" fn() -> Status,
    fence: unsafe extern "C" fn(*const Process, usize, Ptr, usize, Finished, *mut c_void) -> Status,
    get: unsafe extern "C" fn(*const Process, *const c_char, Ptr, usize, *mut *mut Value) -> Status,
    register: unsafe extern "C" fn(*const Status, usize, Ptr, usize, Handler, Ptr, Ptr) -> Status,
    finalize: unsafe extern "C" fn(Ptr, usize) -> Status,
    abort: unsafe extern "C" fn(c_int, *const c_char, Ptr, usize) -> Status,
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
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
            source: error.source().unwrap_or(&error).to_string().into(),
            advice: "Install the package libpmix2, or set CHARMEUSE_LIBPMIX to the launcher's libpmix.so.",
        })
    }
}

/// Signalled when the launcher is lost. It is static, as PMIx passes a handler nothing of the client's
/// without a list of attributes.
static LOST: OnceLock<EventFd> = OnceLock::new();

unsafe extern "C" fn on_lost_connection(
    _registration: usize,
    _status: Status,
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
struct Fence {
    all: Process,
    outcome: mpsc::Sender<Status>,
}

unsafe extern "C" fn on_fenced(status: Status, fence: *mut c_void) {
    // SAFETY: this is the box that `Pmix::fence` passed, and PMIx calls back once.
    _ = unsafe { Box::from_raw(fence.cast::<Fence>()) }.outcome.send(status);
}

/// A connection to a PMIx launcher.
pub(super) struct Pmix {
    timeout: Duration,
    pmix: Functions,
    me: Process,
    processes: u32,
    lost: &'static EventFd,
}

/// What `PMIx_Get` found.
enum Found {
    Text(String),
    Number(u32),
    Other,
}

impl Pmix {
    /// Connects to the launcher, and from then on waits at most `timeout` at a fence.
    pub(super) fn connect(timeout: Duration) -> Result<Self> {
        let (event_fd, me) = (EventFd::new()?, Process { namespace: [0; 256], rank: 0 });
        let lost = LOST.get_or_init(|| event_fd);
        let mut this = Self { timeout, pmix: Functions::load()?, me, processes: 0, lost };
        // SAFETY: `me` is writable.
        let status = unsafe { (this.pmix.init)(&mut this.me, ptr::null(), 0) };
        this.check("Init", status)?;
        let (codes, count, none) = (LOST_CONNECTION.as_ptr(), LOST_CONNECTION.len(), ptr::null());
        // SAFETY: the codes are static. Without the handler, a job merely outlives its launcher.
        unsafe { (this.pmix.register)(codes, count, none, 0, on_lost_connection, none, none) };
        let Found::Number(processes) = this.find(WILDCARD, "pmix.job.size")? else {
            return Err(Error::Launch("PMIx gives no number of processes".into()));
        };
        Ok(Self { processes, ..this })
    }

    fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: PMIx has a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.pmix.error_string)(status)) };
        Err(Error::Launch(format!("PMIx_{function} failed: {}", cause.to_string_lossy())))
    }

    fn find(&self, rank: u32, key: &str) -> Result<Found> {
        let (owner, key, mut value) = (Process { rank, ..self.me }, c_string(key), ptr::null_mut());
        // SAFETY: the process, the key and the result are live locals, and the list of options is empty.
        let status = unsafe { (self.pmix.get)(&owner, key.as_ptr(), ptr::null(), 0, &mut value) };
        self.check("Get", status)?;
        let Some(value) = NonNull::new(value) else { return Ok(Found::Other) };
        // SAFETY: `kind` says which field is set. The value and its string are the caller's, from `malloc`.
        unsafe {
            let Value { kind, data } = value.as_ref();
            let found = match *kind {
                UINT32 => Found::Number(data.uint32),
                STRING if !data.string.is_null() => {
                    let text = CStr::from_ptr(data.string).to_string_lossy().into_owned();
                    libc::free(data.string.cast());
                    Found::Text(text)
                }
                _ => Found::Other,
            };
            libc::free(value.as_ptr().cast());
            Ok(found)
        }
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("the runtime's keys and values have no NUL")
}

impl Launcher for Pmix {
    fn me(&self) -> ProcessId {
        ProcessId(self.me.rank)
    }

    fn processes(&self) -> u32 {
        self.processes
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        let (key, text) = (c_string(key), c_string(value));
        let mut value = Value { kind: STRING, data: Data { string: text.as_ptr().cast_mut() } };
        // SAFETY: PMIx copies the key and the value before it returns.
        unsafe {
            self.check("Put", (self.pmix.put)(GLOBAL, key.as_ptr(), &mut value))?;
            self.check("Commit", (self.pmix.commit)())
        }
    }

    fn fence(&mut self) -> Result<()> {
        let (all, (outcome, awaited)) = (Process { rank: WILDCARD, ..self.me }, mpsc::channel());
        let fence = Box::into_raw(Box::new(Fence { all, outcome }));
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
        let late = |_| Error::Launch(format!("{}: PMIx_Fence failed: {NO_ANSWER}", self.me()));
        self.check("Fence", awaited.recv_timeout(self.timeout).map_err(late)?)
    }

    fn get(&mut self, from: ProcessId, key: &str) -> Result<String> {
        match self.find(from.0, key)? {
            Found::Text(text) => Ok(text),
            _ => Err(Error::Launch(format!("PMIx has no text for `{key}` of {from}"))),
        }
    }

    fn death_signal(&self) -> BorrowedFd<'_> {
        self.lost.as_fd()
    }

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
