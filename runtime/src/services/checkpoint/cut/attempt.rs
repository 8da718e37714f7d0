//! One *attempt* at a cut, on the main PE.
//!
//! An attempt that finds a chare pinned, or does not come to rest in time, lets the job go on, and is made again after a pause.

use std::time::Duration;

use super::{Cut, Cuts, FIRST_LIMIT, IDLE_PAUSE};
use crate::chare::object::traits::Kind;
use crate::chare::reduction::unfinished::SubtotalCopy;
use crate::chare::waiting::callback::Callback;
use crate::chare::waiting::quiescence::Hold;
use crate::scheduler::PeLocal;
use crate::services::checkpoint::contents::Manifest;
use crate::services::checkpoint::cut_steps::{Findings, Step};
use crate::services::checkpoint::requests::Reason;
use crate::services::checkpoint::save::warn;
use crate::services::checkpoint::snapshot::document;

/// After an attempt that has run out of time, the job runs freely for this many times as long. The chares that were held may be
/// what the others wait for.
const PAUSE_PER_LIMIT: u32 = 4;
/// The longest pause before another attempt.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// For this many attempts, a cut is put off if it would restart only on as many PEs.
const ATTEMPTS_FOR_ANY_LAYOUT: u32 = 8;
/// A cut that has been put off for this long draws a warning.
const WARNING_DELAY: Duration = Duration::from_secs(5);

const NEVER_AT_REST: &str = "the job does not come to rest while its calls are held, as when constructors, nodegroups or `[whenidle]` entries keep it busy";
const OTHER_CHECKPOINT_WAITS: &str = "the program's own checkpoint waits for a quiescence";

impl Cuts {
    fn ask_all(&self, step: Step, then: impl FnOnce(&Self, Findings) + 'static) {
        self.steps.ask_all(step, |found| Self::with(|this| then(this, found)));
    }

    /// Makes an attempt, once no restart or other checkpoint has paused this PE.
    pub(super) fn attempt(&self) {
        self.external.admit(Self::bind(|this| {
            if this.saving.is_requested() {
                this.with_cut(|cut| cut.has_held_no_call = true);
                return this.retry_later(OTHER_CHECKPOINT_WAITS);
            }
            this.with_cut(|cut| cut.attempted = this.scheduler.now());
            this.quiescence.set_hold(Hold::On);
            // A checkpoint with held calls of a group restarts only on as many PEs. So those are held only once an attempt has run out of time.
            let with_groups = this.with_cut(|cut| cut.limit > FIRST_LIMIT);
            this.ask_all(Step::Hold { with_groups }, |this, _| this.await_rest());
        }));
    }

    fn await_rest(&self) {
        let deadline = self.scheduler.now() + self.with_cut(|cut| cut.limit);
        self.with_cut(|cut| cut.deadline = Some(deadline));
        let on_rest = |has_undeliverable| {
            Self::with(|this| {
                this.with_cut(|cut| cut.deadline = None);
                match has_undeliverable {
                    // A call that is held may yet insert the element that the message waits for.
                    true => this.ask_all(Step::Survey, |this, found| {
                        this.give_up(found, "a message waits for a chare that does not exist")
                    }),
                    false => this.ask_all(Step::Pause, Self::on_paused),
                }
            })
        };
        self.quiescence.set_hold(Hold::AwaitingRest(Box::new(on_rest)));
        // This timer does no work unless the attempt is late, so that it cannot hide a stall.
        let check = Self::task(move |this| {
            let is_late = |cut: &mut Cut| cut.deadline.take_if(|it| *it == deadline).is_some();
            if this.current.borrow_mut().as_mut().is_some_and(is_late) {
                this.with_cut(|cut| {
                    if !matches!(cut.reason, Reason::Stop) {
                        cut.pause = PAUSE_PER_LIMIT * cut.limit;
                    }
                    cut.limit *= 2;
                });
                this.quiescence.set_hold(Hold::On);
                this.ask_all(Step::Survey, |this, found| this.give_up(found, NEVER_AT_REST));
            }
        });
        self.scheduler.set_own_timer(deadline, check);
    }

    fn on_paused(&self, found: Findings) {
        if found.has_woken {
            self.await_rest();
        } else if self.saving.is_requested() {
            self.resume(|this| this.retry_later(OTHER_CHECKPOINT_WAITS));
        } else {
            self.ask_all(Step::Settle, Self::on_settled);
        }
    }

    fn on_settled(&self, found: Findings) {
        self.with_cut(|cut| cut.has_held_no_call = !found.has_held_calls);
        let is_of_group = |it: &SubtotalCopy| {
            self.directory.collection(it.collection()).descriptor().kind != Kind::Array
        };
        // A group in the middle of a reduction restarts only on as many PEs, so a few attempts look for a better moment.
        let ties_layout = found.subtotals.iter().any(is_of_group)
            && self.with_cut(|cut| cut.attempts) < ATTEMPTS_FOR_ANY_LAYOUT;
        if !found.failures.is_empty() || ties_layout {
            self.give_up(found, "a group is in the middle of a reduction");
        } else if found.has_awaited_payloads {
            self.ask_all(Step::Detach, |this, _| this.await_rest());
        } else {
            self.unfinished.combine(found.subtotals);
            self.ask_all(Step::Pack, Self::on_packed);
        }
    }

    fn on_packed(&self, Findings { serials, mut failures, finished_reductions, .. }: Findings) {
        let reason = self.with_cut(|cut| cut.reason.clone());
        let callback = reason.request().map_or_else(Callback::ignore, |it| it.callback);
        let requests =
            Vec::from_iter(self.waiting.borrow().iter().flat_map(Reason::request).cloned());
        let requests = (!requests.is_empty())
            .then(|| document("another checkpoint's callback", &requests, &mut failures))
            .flatten();
        let manifest = self.snapshot.manifest(callback, serials, failures);
        self.with_cut(|cut| cut.is_packed = manifest.is_ok());
        match manifest.map(|it| Manifest { finished_reductions, requests, ..it }) {
            Ok(manifest) if reason.is_last() => self.write(manifest),
            Ok(manifest) => self.resume(|this| this.write(manifest)),
            Err(failures) => self.resume(move |this| {
                this.ask_all(Step::Discard, move |this, _| {
                    // Unlike a pin, such a value is likely to stay. So the first is named at once.
                    let cause = failures.to_string();
                    if !this.has_met_unsaveable.replace(true) {
                        this.with_cut(|cut| this.warn_of_wait(cut, &cause));
                    }
                    this.retry_later(&cause)
                })
            }),
        }
    }

    fn resume(&self, then: impl FnOnce(&Self) + 'static) {
        self.ask_all(Step::Resume, |this, _| {
            this.quiescence.set_hold(Hold::Off);
            then(this);
        });
    }

    /// Ends an attempt. Its cause is what has been found, and `otherwise` if nothing has.
    fn give_up(
        &self,
        Findings { failures, has_held_calls, has_unmigratable, .. }: Findings,
        otherwise: &str,
    ) {
        self.with_cut(|cut| cut.has_held_no_call = !has_held_calls);
        let cause = if failures.is_empty() { otherwise.into() } else { failures.to_string() };
        self.resume(move |this| {
            if has_unmigratable { this.finish(Err(cause)) } else { this.retry_later(&cause) }
        });
    }

    /// Says what a cut is waiting for, unless that has been said.
    fn warn_of_wait(&self, cut: &mut Cut, cause: &str) {
        let subject = match self.folder(&cut.reason) {
            Some(folder) => format!("the checkpoint in {}", folder.display()),
            None => "the job's next cut".into(),
        };
        if !std::mem::replace(&mut cut.has_warned, true) {
            warn(&format!("{subject} has to wait: {cause}"));
        }
    }

    fn retry_later(&self, cause: &str) {
        let now = self.scheduler.now();
        let pause = self.with_cut(|cut| {
            if now - cut.began >= WARNING_DELAY {
                self.warn_of_wait(cut, cause);
            }
            let next = LONGEST_PAUSE.min(2 * cut.pause);
            let pause = std::mem::replace(&mut cut.pause, next);
            if cut.has_held_no_call && pause == LONGEST_PAUSE { IDLE_PAUSE } else { pause }
        });
        self.with_cut(|cut| {
            (cut.next_attempt, cut.attempts) = (Some(now + pause), cut.attempts + 1)
        });
        self.after(pause, move |this| {
            if this
                .current
                .borrow()
                .as_ref()
                .is_some_and(|cut| cut.next_attempt == Some(now + pause))
            {
                this.end_pause();
            }
        });
    }

    fn write(&self, manifest: Manifest) {
        let reason = self.with_cut(|cut| cut.reason.clone());
        self.output.write(self.folder(&reason), manifest, move |outcome| {
            Self::with(|this| match (reason, outcome) {
                (Reason::Resize(_), Err(cause)) => this.resume(|this| this.finish(Err(cause))),
                (_, outcome) => this.finish(outcome),
            })
        });
    }
}
