//! [`HeldCalls`]: runs the calls that have been [held](crate::chare::entry::holds).

use super::receive::AnyCall;
use crate::chare::address::ids::ChareId;
use crate::chare::entry::holds::{HeldCall, Holds};
use crate::chare::object::directory::Directory;
use crate::matching::Body;
use crate::message::Messenger;
use crate::scheduler::{PeLocal, Scheduler, part};

part! {
    /// The part of a PE that gives held calls to their chares. No entry may be running when it is asked to.
    pub(crate) struct HeldCalls {
        uses(scheduler: Scheduler, messenger: Messenger, directory: Directory, holds: Holds);
    }
}

impl HeldCalls {
    /// Has the strays sent on, and a hold ended that is full.
    pub(crate) fn follow(holds: &Holds) {
        holds.changed.subscribe(Self::task(|this| {
            Self::follow(&this.holds);
            for (chare, HeldCall { options, message }) in this.holds.strays.take() {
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

    /// Ends this PE's hold, and runs all held calls. Those of an element that is leaving go along with it.
    pub(crate) fn release_all(&self) {
        self.holds.end();
        self.holds.chares().into_iter().for_each(|chare| self.release(chare));
    }

    /// Runs a chare's held calls for as long as it is here, unless this PE holds calls.
    pub(crate) fn release(&self, id: ChareId) {
        while !self.holds.is_on()
            && !self.scheduler.has_ended()
            && let Some(chare) = self.directory.get(id)
            && let Some(HeldCall { options, message }) = self.holds.pop(id)
        {
            self.messenger.with_options(options, || message.deliver(&*chare));
        }
    }
}
