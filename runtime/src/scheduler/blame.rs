//! Naming the culprit of a panic in user's code that is no entry, such as a destructor or a `Deserialize`.
//!
//! A culprit is worded only after a panic, so the code that does not panic pays nothing.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use charmeuse_net::launch::Ending;

use super::{MethodInfo, PackedIndex, PeLocal, Scheduler, Site};

/// Runs `work`. A panic in it ends the job with a report that names the `culprit`, and then goes on unwinding.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn blame<R>(culprit: impl FnOnce() -> String, work: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| fail_and_unwind(&culprit(), panic))
}

/// As [`blame`], for code that is `doing` something to a chare, as in "dropped".
#[inline]
pub(crate) fn blame_chare<R>(chare: Site, doing: &str, work: impl FnOnce() -> R) -> R {
    blame(|| format!("chare {}, as it was {doing}", chare.chare()), work)
}

/// As [`blame`] for dropping `value`, but on a PE the panic stops here. So two values of one queue can both panic.
#[inline]
pub(crate) fn drop_blaming<T>(value: T, culprit: impl FnOnce() -> String) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| drop(value))) {
        fail(&culprit(), panic);
    }
}

/// The culprit if code panics that is `doing` something to a message. One for a single chare has its `index`.
#[cold]
pub(crate) fn message_for(
    method: &'static MethodInfo,
    index: Option<PackedIndex>,
    doing: &str,
) -> String {
    let entry =
        index.map_or_else(|| method.to_string(), |index| Site { method, index }.to_string());
    format!("{entry}, as a message for it was {doing}")
}

/// Ends the job for a panic. A thread that is no PE has no job to end, and goes on unwinding.
#[cold]
fn fail(culprit: &str, panic: Box<dyn Any + Send>) -> Box<dyn Any + Send> {
    Scheduler::try_with(|scheduler| {
        let Some(it) = scheduler else { resume_unwind(panic) };
        it.process().end(Ending::failure(format!(
            "{}, {culprit}: {}",
            it.me(),
            panic_cause(&*panic)
        )));
        panic
    })
}

#[cold]
pub(crate) fn fail_and_unwind(culprit: &str, panic: Box<dyn Any + Send>) -> ! {
    resume_unwind(fail(culprit, panic))
}

/// The text with which a report names a panic.
pub(crate) fn panic_cause(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    match text.or_else(|| panic.downcast_ref::<&str>().copied()) {
        Some(text) => format!("panicked: {text}"),
        None => "panicked".into(),
    }
}
