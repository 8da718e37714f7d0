//! [`HeldCalls`]: runs the calls that have been [held](crate::chare::entry::holds).

use std::ops::RangeInclusive;

use super::receive::{AnyCall, CollectivePart};
use crate::chare::address::ids::ChareId;
use crate::chare::entry::holds::{HeldCall, Holds};
use crate::chare::object::cx::AnyChare;
use crate::chare::object::directory::Directory;
use crate::matching::Body;
use crate::message::Messenger;
use crate::scheduler::{PeLocal, Priority, Scheduler, part};

part! {
    /// The part of a PE that gives held calls to their chares. No entry may be running when it is asked to.
    pub(crate) struct HeldCalls {
        uses(scheduler: Scheduler, messenger: Messenger, directory: Directory, holds: Holds);
    }
}

impl HeldCalls {
    /// Subscribes to the holds, to route the calls again that ask for it, and to end a hold that is full.
    pub(crate) fn subscribe_to(holds: &Holds) {
        holds.changed.subscribe(Self::task(|this| {
            Self::subscribe_to(&this.holds);
            for (chare, HeldCall { options, message }) in this.holds.to_reroute.take() {
                message.fetched(&*this.messenger, move |messenger, message| {
                    let me = messenger.scheduler().me();
                    messenger.send_with(me, AnyCall::new(chare, message, None), options);
                });
            }
            if this.holds.is_full() {
                this.release_all();
            }
        }));
    }

    /// Ends this PE's hold, and releases all held calls. Those of an element that is leaving go along with it.
    pub(crate) fn release_all(&self) {
        self.holds.end();
        self.release(&self.holds.chares(..));
    }

    /// Runs the held calls of these chares, unless this PE holds calls. Where there are priorities, the calls go back into the
    /// scheduler's queue instead. Only broadcasts without a priority still run at once, as later ones must not overtake them.
    pub(crate) fn release(&self, chares: &[ChareId]) {
        if self.holds.is_on() {
            return;
        }
        let is_queued = self.scheduler.has_priorities()
            || chares.iter().any(|&it| self.holds.has_priorities(it));
        for &id in chares {
            self.for_each_call(id, |chare, HeldCall { options, message }| {
                match options.is_broadcast {
                    false if is_queued => self.messenger.send_with(
                        self.scheduler.me(),
                        AnyCall::new(id, message, None),
                        options,
                    ),
                    true if options.priority != Priority::NORMAL => {
                        // It is on its way to this member alone, which a destruction of the collection has to wait for.
                        let record = chare.record();
                        record.member_of().count_detached(&self.scheduler, 1);
                        let call = AnyCall::new(
                            id,
                            message,
                            Some(CollectivePart::Replay(record.checksum)),
                        );
                        self.messenger.send_with(self.scheduler.me(), call, options);
                    }
                    _ => self.messenger.with_options(options, || message.deliver(chare)),
                }
            });
        }
    }

    /// Runs the held calls of the chares that are `doomed` at once, as those are about to be destroyed. The hold goes on for others.
    pub(crate) fn run_before_destruction(&self, doomed: RangeInclusive<ChareId>) {
        let ids = self.holds.chares(doomed);
        self.holds.suspend(|| {
            for id in ids {
                self.for_each_call(id, |chare, HeldCall { options, message }| {
                    self.messenger.with_options(options, || message.deliver(chare))
                });
            }
        });
    }

    /// Gives `take` a chare's held calls in their order, for as long as the chare is here.
    fn for_each_call(&self, id: ChareId, take: impl Fn(&dyn AnyChare, HeldCall)) {
        while !self.scheduler.has_ended()
            && let Some(chare) = self.directory.get(id)
            && let Some(call) = self.holds.pop(id)
        {
            take(&*chare, call);
        }
    }
}
