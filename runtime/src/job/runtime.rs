//! [`Runtime`]: a job that stays up, and that the program calls.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::{Arc, LazyLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use charmeuse_memory::Task;
use charmeuse_net::launch::{Bootstrap, Ending, Joined, ProcessTree, START_TIMEOUT, WorkerMain};
use charmeuse_net::{Error, ProcessId};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::call_server::{Call, CallServer};
use super::collective_calls::CollectiveCalls;
use super::config::Job;
use super::error::{JobError, UsageError, report};
use super::link::{JobEvent, ProgramLink};
use super::simulation::{self, Driver};
use super::testing::TestLayout;
use super::{processes, workers};
use crate::chare::program::registry::{AnyProgram, Program};
use crate::chare::waiting::caller::Caller;
use crate::chare::waiting::executor::AsyncCx;
use crate::scheduler::{MethodInfo, PeLocal, Process};

const START: &MethodInfo = &Caller::method("start", "the runtime's own");
const SHUT_DOWN: &MethodInfo = &Caller::method("shut_down", "the runtime's own");

impl Job {
    /// Starts a job of the chares [`P`](Program), runs `closure` in it on PE 0, and shuts it down.
    /// A library can use this so that its callers see nothing of Charmeuse. See
    /// [`start`](Self::start) and [`Runtime::call`].
    ///
    /// ```
    /// # use charmeuse::Job;
    /// let words = vec!["moved,", "not", "copied"];
    /// let text = Job::new().pes(2).call::<(), _>(async move |_| words.join(" "))?;
    /// assert_eq!(text, "moved, not copied");
    /// # Ok::<(), charmeuse::JobError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the job cannot start, fails, or exits before the closure has returned.
    #[track_caller]
    pub fn call<P: Program, R: Send + 'static>(
        self,
        closure: impl AsyncFnOnce(&AsyncCx<Caller>) -> R + Send + 'static,
    ) -> Result<R, JobError> {
        let mut runtime = self.start::<P>()?;
        let value = runtime.call(closure)?;
        runtime.shut_down().map(|()| value)
    }

    /// Starts a job of the chares `P`, which stays up for [calls](Runtime::call). Any main chares
    /// among them are constructed.
    ///
    /// This reads no command line, takes no signal and heeds no launcher. The job's other
    /// [processes](Self::processes) run this executable, but none of `main`, so they see no static
    /// that it has set. A program can have any number of such jobs.
    ///
    /// A panic, a stall or a lost process comes back as a [`JobError`], and never exits the
    /// program. To offer the runtime's flags, pass them to [`flags`](Self::flags).
    ///
    /// Two things do affect the whole program. A job of several processes raises the soft limit on
    /// open files to the hard limit. Under `+provider ofi`, libfabric's `shm` catches the fatal
    /// signals in order to remove its files, and then passes them on.
    ///
    /// # Worker processes
    ///
    /// The other processes, the *workers*, serve this one job. The program's arguments and output
    /// stay its own. A worker has no logger or panic hook that `main` has installed, though static
    /// constructors, such as those of C++, have run. Send it what it needs, or set that up in a
    /// group's constructor.
    ///
    /// Workers need Charmeuse to be linked into the executable, and not into a shared library. The
    /// executable must not be set-user-ID or otherwise privileged. Workers cannot use a [provider
    /// of the program's own](Self::provider).
    ///
    /// # Errors
    ///
    /// If the job cannot start, or a main chare's constructor fails.
    pub fn start<P: Program>(self) -> Result<Runtime, JobError> {
        self.start_with(AnyProgram::of::<P>(), workers::main::<P>)
    }

    fn start_with(self, program: AnyProgram, worker: WorkerMain) -> Result<Runtime, JobError> {
        if self.is_resilient {
            return Err(UsageError::ResilientRuntime.into());
        }
        Runtime::spawn(Role::OnlyCaller, move |link| match self.seed {
            Some(seed) => simulation::run(self, seed, program, Driver::Calls(link), None),
            None => self.serve(program, workers::spawn(&self, worker)?, link),
        })
    }

    /// As [`start`](Self::start), with the processes of `group` as the job's. All of them call
    /// this, then make the same [calls](Runtime::call) in the same order, and then drop their
    /// runtimes. In between they can use MPI as they like.
    ///
    /// With the Cargo feature `mpi`, `group` can be a communicator of the crate `mpi`. Without MPI,
    /// [`Launched`](crate::Launched) stands for the copies that `mpirun` or `srun` has started. Any
    /// other group of processes can implement [`Bootstrap`]. The group is used only during this
    /// call and on this thread, so any of MPI's thread levels will do. Afterwards the job has
    /// connections of its own.
    ///
    /// A call runs its closure in each process, on that process's first PE, with what that process
    /// has captured. It begins when all processes have made it, and returns when all closures have
    /// returned. [`AsyncCx::once`] does something once for all of them.
    ///
    /// Each process has an equal share of its host's cores as PEs, unless [`pes`](Self::pes) gives
    /// the number for all. So a launcher that binds each rank to one core leaves each with one PE.
    /// The PEs are threads beside the program's own, and sleep between calls.
    ///
    /// # Example
    ///
    /// ```
    /// use charmeuse::{Job, Launched};
    ///
    /// // Without a launcher, the group is this process alone.
    /// let mut group = Launched::connect()?;
    /// let mut runtime = Job::new().join::<()>(&mut group)?;
    /// let seed = runtime.call(async |cx| cx.once(|| 42).await)?;
    /// assert_eq!(seed, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Mistakes
    ///
    /// | mistake | every process gets |
    /// |---|---|
    /// | a panic, or any other failure of the job | the job's report |
    /// | processes make different calls, or one drops its runtime while others call | a report that names both calls |
    /// | a process does not make a call | a report that names it, after ten minutes or the job's [timeout](Self::message_timeout) |
    ///
    /// If some ranks can be later than that for a call, put an `MPI_Barrier` before it.
    ///
    /// # Errors
    ///
    /// As `start`. It also fails if these processes differ in their chares or settings, or have a
    /// runtime together already. That first runtime goes on, and the processes of another
    /// communicator can have a runtime of their own.
    pub fn join<P: Program>(self, group: &mut dyn Bootstrap) -> Result<Runtime, JobError> {
        Runtime::join(Ok(self), AnyProgram::of::<P>(), group)
    }

    fn serve(
        &self,
        program: AnyProgram,
        mut peers: ProcessTree,
        link: ProgramLink,
    ) -> Result<u8, JobError> {
        let ending = processes::work(self, program, &mut peers, None, |_, shared| {
            *shared.link.lock() = Some(link)
        });
        let result = processes::result_of(ending, &mut peers);
        processes::finish(peers, result)
    }
}

/// A job that stays up between calls. Its chares live on, and its PEs sleep when they have nothing
/// to do.
///
/// A proxy works only within a call, but can be kept between calls. Work that a call leaves behind
/// goes on after it has returned. A [simulated](Job::simulate) job stands still between calls
/// instead, so a seed gives the same run however the program times them.
///
/// Dropping the runtime ends the job as [`Cx::exit`](crate::Cx::exit) does, and waits for that. A
/// failure that no call has returned is then printed, or fails a [test](crate::test);
/// [`shut_down`](Self::shut_down) returns it instead.
///
/// # Example
///
/// ```
/// use charmeuse::{Job, prelude::*};
///
/// struct Counter(u32);
///
/// #[chare]
/// impl Counter {
/// #     #[entry]
/// #     fn new(_cx: &Cx<Self>) -> Self { Counter(0) }
///     #[entry]
///     fn next(&mut self, _cx: &Cx<Self>) -> u32 {
///         self.0 += 1;
///         self.0
///     }
/// }
///
/// let mut runtime = Job::new().pes(2).start::<Counter>()?;
/// let counter = runtime.call(async |_| CounterProxy::create())?;
/// for expected in 1..=3 {
///     assert_eq!(runtime.call(async move |_| counter.next().await)?, expected);
/// }
/// runtime.shut_down()?;
/// # Ok::<(), charmeuse::JobError>(())
/// ```
///
/// # Beside other crates
///
/// | crate | how |
/// |---|---|
/// | clap, anyhow | A [`JobError`] is an ordinary error, and [`Job::flags`] takes the value of an option. |
/// | tokio | A call blocks, so give the runtime to `spawn_blocking`, and send it requests. A call that awaits one of tokio's futures must hold an [`External`](crate::External). |
/// | rayon | Use it between calls, when the sleeping PEs leave it the cores. |
pub struct Runtime {
    state: State,
    events: mpsc::Receiver<JobEvent>,
    resume: mpsc::Sender<()>,
    supervisor: Option<JoinHandle<()>>,
    role: Role,
}

/// Which processes make the calls of a [`Runtime`].
#[derive(Clone, Copy, PartialEq)]
enum Role {
    OnlyCaller,
    /// All do, and each call waits this long for the others to make it too.
    Joined {
        timeout: Duration,
    },
}

/// How far a [`Runtime`] knows its job to be.
enum State {
    Starting,
    Running(Arc<Process>),
    Ended(Result<u8, JobError>),
}

impl Runtime {
    /// Joins `group`, even with a mistake in this process's settings, since the others have to be told of that.
    pub(super) fn join(
        job: Result<Job, UsageError>,
        program: AnyProgram,
        group: &mut dyn Bootstrap,
    ) -> Result<Self, JobError> {
        let job = job.and_then(|job| match job {
            Job { seed: Some(_), .. } => Err(UsageError::JoinedSimulation),
            Job { is_resilient: true, .. } => Err(UsageError::ResilientRuntime),
            job => Ok(job),
        });
        let timeout =
            job.as_ref().ok().and_then(|job| job.message_timeout).unwrap_or(START_TIMEOUT);
        let joined = Joined::new(group, timeout)?;
        Self::spawn(Role::Joined { timeout }, move |link| {
            let mut peers = ProcessTree::from(joined);
            match job {
                Ok(job) => job.serve(program, peers, link),
                Err(mistake) => {
                    peers.announce(&Ending::failure(format!("{}: {mistake}", peers.me())));
                    processes::finish(peers, Err(mistake.into()))
                }
            }
        })
    }

    /// Has a new thread supervise the job that `run` runs, and waits until that takes calls.
    fn spawn(
        role: Role,
        run: impl FnOnce(ProgramLink) -> Result<u8, JobError> + Send + 'static,
    ) -> Result<Self, JobError> {
        let ((sender, events), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
        let link = ProgramLink {
            events: sender.clone(),
            resumed,
            is_collective: role != Role::OnlyCaller,
        };
        let supervisor = thread::Builder::new().name("supervisor".into()).spawn(move || {
            let result = catch_unwind(AssertUnwindSafe(|| run(link)));
            let panicked = |_| Err(JobError::Failed("the job's supervisor has panicked".into()));
            _ = sender.send(JobEvent::Ended(result.unwrap_or_else(panicked)));
        });
        let supervisor = Some(supervisor.map_err(|cause| Error::system("start a thread", cause))?);
        let mut runtime = Self { state: State::Starting, events, resume, supervisor, role };
        runtime.next_event(None);
        // This call returns once all processes have started, and a restart has put its chares back.
        match runtime.call_described_as(START, async |_| ()) {
            Ok(()) | Err(JobError::Exited(_)) => Ok(runtime),
            Err(error) => Err(error),
        }
    }

    /// Runs `closure` as an async entry on this process's first PE, and waits for its value. Both are moved, not copied.
    ///
    /// The closure can create chares, call them and await their replies. To use the same chares again, return their
    /// proxies and move those into a later call. In a [joined](Job::join) job every process makes the same call, with a
    /// closure of its own, and all return together.
    ///
    /// # Errors
    ///
    /// If the job has ended or ends meanwhile, with a panic or a stall for one. Every later call gives the same error.
    #[track_caller]
    pub fn call<R: Send + 'static>(
        &mut self,
        closure: impl AsyncFnOnce(&AsyncCx<Caller>) -> R + Send + 'static,
    ) -> Result<R, JobError> {
        self.call_described_as(call_site("call", Location::caller()), closure)
    }

    /// As [`call`](Self::call), for a call that reports name as `method`.
    pub(super) fn call_described_as<R: Send + 'static>(
        &mut self,
        method: &'static MethodInfo,
        closure: impl AsyncFnOnce(&AsyncCx<Caller>) -> R + Send + 'static,
    ) -> Result<R, JobError> {
        let value = self.run_call(Call::new(method, closure))?;
        Ok(*value.downcast().expect("a value comes from the one call that is under way"))
    }

    /// Has the first PE run a call, and waits for its value or for the job's end.
    pub(super) fn run_call(&mut self, call: Call) -> Result<Box<dyn Any + Send>, JobError> {
        self.submit(CallServer::task(|server| server.begin(call)));
        let mut timeout =
            if let Role::Joined { timeout } = self.role { Some(timeout) } else { None };
        loop {
            if let State::Ended(result) = &self.state {
                return Err(result.clone().map_or_else(|error| error, JobError::Exited));
            }
            if let Some(value) = self.next_event(timeout.take()) {
                return Ok(value);
            }
        }
    }

    /// Waits until a chare [exits](crate::Cx::exit), and returns the status that it gave.
    ///
    /// # Errors
    ///
    /// If the job fails or stalls.
    pub fn wait(mut self) -> Result<u8, JobError> {
        self.submit(CallServer::task(CallServer::expect_no_more_calls));
        self.await_end()
    }

    /// Ends the job, as dropping does. Messages that are still on their way are dropped.
    ///
    /// # Errors
    ///
    /// If the job has failed, fails as it ends, or has exited with a status other than 0.
    pub fn shut_down(mut self) -> Result<(), JobError> {
        self.end()
    }

    fn end(&mut self) -> Result<(), JobError> {
        if self.role != Role::OnlyCaller {
            // If this fails, the job has ended, and that is returned below.
            _ = self.call_described_as(SHUT_DOWN, async |_| ());
        }
        self.end_with(|_| Ending::Exit(0))
    }

    fn end_with(&mut self, ending: impl FnOnce(ProcessId) -> Ending) -> Result<(), JobError> {
        if let State::Running(process) = &self.state {
            process.end(ending(process.id));
            _ = self.resume.send(());
        }
        match self.await_end()? {
            0 => Ok(()),
            status => Err(JobError::Exited(status)),
        }
    }

    fn await_end(&mut self) -> Result<u8, JobError> {
        loop {
            if let State::Ended(result) = &self.state {
                return result.clone();
            }
            self.next_event(None);
        }
    }

    /// Has the first PE run `task`, unless the job has ended.
    fn submit(&self, task: Task) {
        if let State::Running(process) = &self.state {
            _ = process.mailbox(process.first_pe()).submit(task);
            if process.is_simulated() {
                _ = self.resume.send(());
            }
        }
    }

    /// Waits for an event, and returns its value if it is a call's. After `timeout`, it has the job look for
    /// processes that have not made the call.
    fn next_event(&mut self, timeout: Option<Duration>) -> Option<Box<dyn Any + Send>> {
        let event = match timeout {
            Some(timeout) => self.events.recv_timeout(timeout).ok(),
            None => Some(self.events.recv().expect("the supervisor's last event is the job's end")),
        };
        match event {
            Some(JobEvent::Started(process)) => self.state = State::Running(process),
            Some(JobEvent::Returned(value)) => return Some(value),
            Some(JobEvent::Ended(result)) => {
                self.state = State::Ended(result);
                _ = self.supervisor.take().map(JoinHandle::join);
            }
            None => self.submit(CollectiveCalls::task(CollectiveCalls::on_overdue)),
        }
        None
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        match self.state {
            State::Ended(_) => {}
            // The other processes would wait for this one's calls in vain.
            _ if self.role != Role::OnlyCaller && thread::panicking() => {
                _ = self.end_with(|process| {
                    Ending::failure(format!(
                        "{process}: the thread that makes its calls has panicked"
                    ))
                });
            }
            _ => match self.end() {
                Err(error) if TestLayout::is_in_test() && !thread::panicking() => panic!("{error}"),
                ended => _ = ended.map_err(|error| report(&error)),
            },
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}

/// Describes the call `name` that a program makes at `place`. Each is made once, and kept for ever.
pub(super) fn call_site(
    name: &'static str,
    place: &'static Location<'static>,
) -> &'static MethodInfo {
    type Methods = FxHashMap<(&'static str, &'static Location<'static>), &'static MethodInfo>;
    static METHODS: LazyLock<Mutex<Methods>> = LazyLock::new(Mutex::default);
    let describe = || {
        &*Box::leak(
            Caller::method(name, format!("{}:{}", place.file(), place.line()).leak()).into(),
        )
    };
    METHODS.lock().entry((name, place)).or_insert_with(describe)
}
