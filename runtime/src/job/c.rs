#![doc = include_str!("c.md")]

use std::fmt;
use std::future::poll_fn;
use std::panic::Location;
use std::pin::Pin;
use std::task::Poll;

use charmeuse_c::{AnyError, ArrayError, LentArray, Loans, Session};
pub use charmeuse_c::{Argument, Arguments};
use charmeuse_net::launch::Bootstrap;

use super::call_server::Call;
use super::config::Job;
use super::error::{JobError, UsageError};
use super::runtime::{Runtime, call_site};
use crate::chare::object::outcome::{Failure, Outcome};
use crate::chare::program::registry::{AnyProgram, Program};
use crate::chare::waiting::caller::Caller;
use crate::chare::waiting::executor::AsyncCx;
use crate::scheduler::MethodInfo;

const UNKNOWN: &MethodInfo = &Caller::method("unknown", "no such function");

/// The arrays of a call, or what is wrong with them.
type Arrays = Result<Vec<LentArray>, ArrayError>;
/// Makes the call of one function.
type Function = Box<dyn Fn(&mut Runtime, Arrays, Loans) -> Result<(), JobError> + Send>;

/// Some chares, and the functions by which a program in C or Fortran uses them.
pub struct Library {
    job: Job,
    program: AnyProgram,
    functions: Vec<(&'static str, Function)>,
}

impl Library {
    /// A library of the chares `P`, whose jobs have the settings of `job` unless their flags say otherwise.
    pub fn new<P: Program>(job: Job) -> Self {
        Self { job, program: AnyProgram::of::<P>(), functions: Vec::new() }
    }

    /// Has `charmeuse_call` with `name` run `function` in every process, as a [call](Runtime::call) of a
    /// [joined](Job::join) job. An `Err` or a panic fails the job.
    ///
    /// The function's arguments are the caller's own memory. The call returns once the last buffer of them has been
    /// dropped, and the job fails if a chare keeps one.
    ///
    /// # Panics
    ///
    /// If the library has a function of that name already.
    #[must_use]
    #[track_caller]
    pub fn function<A: Arguments, O: Outcome>(
        mut self,
        name: &'static str,
        function: impl AsyncFn(&AsyncCx<Caller>, A) -> O + Copy + Send + 'static,
    ) -> Self {
        assert!(self.functions.iter().all(|it| it.0 != name), "there are two functions `{name}`");
        let method = call_site(name, Location::caller());
        let call = move |runtime: &mut Runtime, arrays: Arrays, loans: Loans| {
            runtime.call_described_as(method, async move |cx| {
                let arguments =
                    arrays.and_then(A::from_arrays).unwrap_or_else(|mistake| cx.abort(mistake));
                function(cx, arguments)
                    .await
                    .into_result()
                    .unwrap_or_else(|Failure(cause)| cx.abort(cause));
                await_return(cx, loans).await;
            })
        };
        self.functions.push((name, Box::new(call)));
        self
    }
}

/// Waits until the job has let go of the caller's arrays, and fails it if it falls quiet first.
async fn await_return(cx: &AsyncCx<Caller>, loans: Loans) {
    let mut quiescence = None;
    poll_fn(|context| match loans.poll_returned(context) {
        Poll::Pending => Pin::new(quiescence.get_or_insert_with(|| cx.quiescence())).poll(context),
        returned => returned,
    })
    .await;
    if let Some(position) = loans.first_lent() {
        cx.abort(format_args!(
            "array {position} is the caller's, but the job has kept a buffer of it; keep a copy"
        ));
    }
}

impl charmeuse_c::Library for Library {
    fn start(
        self: Box<Self>,
        group: &mut dyn Bootstrap,
        flags: &str,
    ) -> Result<Box<dyn Session>, AnyError> {
        let Self { job, program, functions } = *self;
        let job = job.flags(flags.split_whitespace()).and_then(|job| match job.args.first() {
            Some(word) => Err(UsageError::Flags {
                mistake: format!("`{word}` is not a flag; those begin with `+`"),
            }),
            None => Ok(job),
        });
        let runtime = Runtime::join(job, program, group)?;
        Ok(Box::new(Started { runtime, functions }))
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.functions.iter().map(|(name, _)| name)).finish()
    }
}

/// A [`Library`] with its job.
struct Started {
    runtime: Runtime,
    functions: Vec<(&'static str, Function)>,
}

impl Session for Started {
    fn call(&mut self, name: &str, arrays: Arrays, loans: Loans) -> Result<(), AnyError> {
        if let Some((_, function)) = self.functions.iter().find(|it| it.0 == name) {
            return Ok(function(&mut self.runtime, arrays, loans)?);
        }
        let known = Vec::from_iter(self.functions.iter().map(|it| it.0)).join(", ");
        let mistake = format!("the library has no function `{name}`; it has {known}");
        // It is a call all the same, since the other processes are in one.
        let fail = async move |cx: &AsyncCx<Caller>| -> () { cx.abort(mistake) };
        Ok(self.runtime.run_call(Call::new(UNKNOWN, fail).named(name)).map(drop)?)
    }

    fn stop(self: Box<Self>) -> Result<(), AnyError> {
        Ok(self.runtime.shut_down()?)
    }
}

/// Exports a [`Library`](crate::c::Library) to C, as `const charmeuse_library *name(void)`.
///
/// ```
/// use charmeuse::c::Library;
/// use charmeuse::prelude::*;
///
/// async fn scale(_: &AsyncCx<Caller>, (mut values, factor): (Buffer<f64>, f64)) {
///     values.iter_mut().for_each(|value| *value *= factor);
/// }
///
/// charmeuse::c_library!(scaling = Library::new::<()>(charmeuse::Job::new()).function("scale", scale));
/// ```
#[macro_export]
macro_rules! c_library {
    ($name:ident = $library:expr) => {
        #[doc(hidden)]
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> &'static $crate::__private::Descriptor {
            &const {
                $crate::__private::Descriptor::new(|| {
                    ::std::boxed::Box::<$crate::c::Library>::new($library)
                })
            }
        }
    };
}
