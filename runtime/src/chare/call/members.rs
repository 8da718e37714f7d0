//! [`MemberCalls`]: calling the members on one PE, for a broadcast whose turn has come.

use std::rc::Rc;

use super::receive::{AnyCall, CollectivePart, Router};
use crate::chare::address::ids::ChareId;
use crate::chare::entry::any_message::AnyMessage;
use crate::chare::entry::delivery::Delivery;
use crate::chare::entry::holds::Holds;
use crate::chare::entry::table::Entries;
use crate::chare::object::collection::Collection;
use crate::chare::object::cx::AnyChare;
use crate::chare::object::directory::Directory;
use crate::chare::object::record::ChareRecord;
use crate::chare::reduction::collection::Reductions;
use crate::message::{ActiveMessage, Messenger, Options};
use crate::protocol::reduction::Checksum;
use crate::scheduler::{PeLocal, Priority, Scheduler, part};

/// A broadcast whose turn has come on this PE. It may be kept for a replay.
#[derive(Clone)]
pub(crate) struct DueBroadcast {
    pub(super) options: Options,
    pub(super) message: AnyMessage,
}

impl DueBroadcast {
    /// The broadcast as a call that finds one element, unless that has been destroyed.
    fn into_call(self, chare: ChareId, checksum: Checksum) -> (AnyCall, Options) {
        (
            AnyCall::new(chare, self.message, Some(CollectivePart::Replay(checksum))),
            Options { is_broadcast: true, ..self.options },
        )
    }
}

part! {
    /// The part of a PE that gives a broadcast to its members, and to those that have missed it.
    pub(crate) struct MemberCalls {
        uses(
            scheduler: Scheduler, messenger: Messenger, directory: Directory, entries: Entries, delivery: Delivery,
            reductions: Reductions, router: Router, holds: Holds,
        );
    }
}

impl MemberCalls {
    /// Calls every member here. The calls are queued if they have options, or if they `must_wait`.
    pub(super) fn call_all(&self, collection: &Collection, mut due: DueBroadcast, must_wait: bool) {
        let count = self.reductions.state(collection).manager.members();
        let (members, called, options) =
            (self.directory.members(collection.id), due.message.entry, due.options);
        match self.entries.run_by(collection.descriptor().chare, called) {
            Ok(entry) => due.message.entry = entry,
            Err(cause) => {
                let first = members.take(count.min(1)).map(|member| member.record().id);
                return first.for_each(|id| self.delivery.undeliverable(called.info, id, &cause));
            }
        }
        if must_wait || !(Options { sent: None, ..options }).is_plain() {
            for (member, due) in members.zip(std::iter::repeat_n(due, count)) {
                self.queue_call(member.record(), due);
            }
        } else if options.sent.is_none() && !self.holds.is_on() {
            self.deliver_each(members, count, due.message);
        } else {
            // In a trace, each member has an arrow. A call that is held keeps its options, which say that it is a broadcast.
            let options = Options { is_broadcast: true, ..options };
            let members = members.inspect(|_| self.messenger.options.set(options));
            self.messenger.with_options(options, || self.deliver_each(members, count, due.message));
        }
    }

    /// Runs an entry of the first `count` members. The last gets the original, so a broadcast to one clones nothing.
    #[inline(always)]
    fn deliver_each(
        &self,
        mut members: impl Iterator<Item = Rc<dyn AnyChare>>,
        count: usize,
        message: AnyMessage,
    ) {
        let process = self.scheduler.process();
        for _ in 1..count {
            let Some(member) = members.next().filter(|_| !process.has_ended()) else { return };
            message.deliver_copy(&*member);
        }
        if let Some(member) = members.next().filter(|_| count > 0 && !process.has_ended()) {
            message.deliver(&*member);
        }
    }

    /// Has one member's call wait for its turn, by which the member may be gone, replaced or elsewhere.
    fn queue_call(&self, member: &ChareRecord, due: DueBroadcast) {
        let (id, checksum, options) = (member.id, member.checksum, due.options);
        member.member_of().count_detached(&self.scheduler, 1);
        let deliver = Self::task(move |this| {
            let Some(member) = this.directory.get(id) else {
                return this.send_on(id, checksum, due);
            };
            member.record().member_of().count_detached(&this.scheduler, -1);
            if member.record().checksum == checksum {
                let options = Options { is_broadcast: true, ..this.messenger.options.get() };
                this.messenger.with_options(options, || due.message.deliver(&*member));
            }
        });
        self.messenger.queue(options, deliver);
    }

    /// Has a broadcast find one element, wherever that is.
    pub(super) fn pass_on(&self, element: ChareId, checksum: Checksum, due: DueBroadcast) {
        self.directory.collection(element.collection).count_detached(&self.scheduler, 1);
        self.send_on(element, checksum, due);
    }

    /// As [`pass_on`](Self::pass_on), for a call that has been counted as detached.
    fn send_on(&self, element: ChareId, checksum: Checksum, due: DueBroadcast) {
        let (call, options) = due.into_call(element, checksum);
        self.messenger.send_with(self.scheduler.me(), call, options);
    }

    /// Gives an element that has just been constructed a broadcast, ahead of any later one.
    pub(crate) fn catch_up(&self, element: ChareId, checksum: Checksum, due: DueBroadcast) {
        if due.options.priority != Priority::NORMAL {
            self.pass_on(element, checksum, due);
        } else if !self.scheduler.has_ended() {
            self.directory.collection(element.collection).count_detached(&self.scheduler, 1);
            let (call, options) = due.into_call(element, checksum);
            self.messenger.with_options(options, || call.handle(&self.router));
        }
    }
}
