//! What a chare's compiled SDAG code calls as it takes its steps.

use super::branch::{Mail, Scopes};
use super::driver_part::SdagDriver;
use super::trigger::Key;
use crate::chare::object::record::ChareRecord;
use crate::integer::Integer;
use crate::message::Refnum;
use crate::scheduler::Site;
use crate::scheduler::recorder::{EntryPhase, Recorder, SampledRun};

/// The step at which a branch has stopped running straight on, and why.
pub enum Stop {
    /// The chare or the job has ended.
    Halted(u32),
    /// No message is there for a `when` with one trigger.
    Lacks(u32, Key),
    /// The step chooses, forks or ends, which the machine does.
    Branches(u32),
}

/// The surroundings of a running branch, whose variables are `S`.
pub struct Steps<'a, S> {
    pub(super) mail: &'a mut Mail<S>,
    pub(super) chare: &'a ChareRecord,
    pub(super) driver: &'a SdagDriver,
}

impl<'a, S> Steps<'a, S> {
    /// Whether the code that has just run has ended the chare, or the job has ended.
    #[inline(always)]
    pub fn must_stop(&self) -> bool {
        self.driver.must_stop(self.chare)
    }

    /// What a `when` wants if it has a reference number.
    #[inline(always)]
    #[track_caller]
    pub fn numbered(&self, trigger: u32, refnum: impl Integer) -> Key {
        Key { trigger, refnum: Some(Refnum::new(refnum)) }
    }

    /// What a `when` wants if it has none.
    #[inline(always)]
    pub fn any(&self, trigger: u32) -> Key {
        Key { trigger, refnum: None }
    }

    /// Enters the scope of the oldest message that will do for `wanted`, and tells whether there was one.
    #[inline(always)]
    pub fn take(&mut self, scopes: &mut Scopes<'_, S>, wanted: Key) -> bool {
        self.mail.take_one(wanted, scopes.own.stack)
    }

    /// Lets the code that follows see the reference number of the innermost message.
    #[inline(always)]
    pub fn update_refnum(&self, scopes: &Scopes<'_, S>) {
        self.driver.set_refnum(scopes.own.refnum());
    }

    /// Begins the `serial` block that has this label or line.
    #[inline(always)]
    pub fn serial(&self, name: &'static str) -> SerialBlock<'a> {
        let recorder = self.driver.scheduler.recorder();
        SerialBlock {
            _slice: recorder.map(|it| SerialSlice::begin(it, self.chare, name)),
            blame: Blame { driver: self.driver, name },
        }
    }
}

/// A `serial` block that is running. If this is dropped without [`end`](Self::end), the block has failed or panicked.
pub struct SerialBlock<'a> {
    _slice: Option<SerialSlice<'a>>,
    blame: Blame<'a>,
}

impl SerialBlock<'_> {
    /// Notes that the block has run to its end.
    #[inline(always)]
    pub fn end(self) {
        std::mem::forget(self.blame);
    }
}

/// Dropping this has the job's report name a `serial` block.
struct Blame<'a> {
    driver: &'a SdagDriver,
    name: &'static str,
}

impl Drop for Blame<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.driver.runner.failed_block.set(Some(self.name));
    }
}

/// A `serial` block that is being recorded. Dropping this ends its slice, so a block that panics has one too.
struct SerialSlice<'a> {
    recorder: &'a Recorder,
    site: Site,
    name: &'static str,
    sampled: Option<SampledRun>,
}

impl<'a> SerialSlice<'a> {
    #[cold]
    fn begin(recorder: &'a Recorder, chare: &ChareRecord, name: &'static str) -> Self {
        let site = chare.site();
        let sampled = recorder.begin_method(site.method, EntryPhase::Serial(name), || None);
        Self { recorder, site, name, sampled }
    }
}

impl Drop for SerialSlice<'_> {
    #[cold]
    fn drop(&mut self) {
        self.recorder.end_method(self.sampled, || self.site, EntryPhase::Serial(self.name));
    }
}
