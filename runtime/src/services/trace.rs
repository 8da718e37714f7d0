//! Users' own spans in a trace.

use std::fmt::Display;

use crate::scheduler::recorder::{Category, Details};
use crate::scheduler::{PeLocal, Scheduler};

/// Calls `work`, which a [trace](crate::Job::trace) shows as a slice of this name. Without a trace, or on
/// a thread that is no PE, it only calls `work`, and `name` is not formatted. If `work` returns a
/// future, only its making is timed.
///
/// ```
/// # let level = 2;
/// let sum = charmeuse::span(format_args!("smooth level {level}"), || (1..=4).sum::<u32>());
/// assert_eq!(sum, 10);
/// ```
#[doc(alias = "traceUserBracketEvent")]
#[inline]
pub fn span<R>(name: impl Display, work: impl FnOnce() -> R) -> R {
    let has_recorder = Scheduler::try_with(|it| it.is_some_and(|it| it.recorder().is_some()));
    let _slice = has_recorder.then(|| Slice::begin(&name)).flatten();
    work()
}

/// A user's span that has begun. Dropping it ends the span, so a panic that the caller catches ends it too.
struct Slice(String);

impl Slice {
    #[cold]
    fn begin(name: &dyn Display) -> Option<Self> {
        Scheduler::with(|scheduler| {
            let recorder = scheduler.recorder().filter(|it| it.wanted().timeline)?;
            let name = name.to_string();
            recorder.begin(None);
            Some(Self(name))
        })
    }
}

impl Drop for Slice {
    fn drop(&mut self) {
        let name = std::mem::take(&mut self.0);
        Scheduler::with(|scheduler| {
            scheduler.recorder().inspect(|it| it.end(Category::User, name, Details::default));
        });
    }
}
