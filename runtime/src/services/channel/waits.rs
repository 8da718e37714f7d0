//! What a PE's channels add to a detection round and to a stall report.

use super::end::ChannelEnd;
use super::tagged::UnexpectedMessage;
use super::traffic::{Channels, DROPPED};
use crate::matching::InboxMessage;
use crate::protocol::quiescence::{IdleCounts, Unmatched};
use crate::services::two_sided;
use crate::services::wait::ServiceWait;

impl Channels {
    /// The active messages that have come and have no receive.
    fn unexpected(&self) -> Vec<UnexpectedMessage> {
        let list = |end, it: &InboxMessage| UnexpectedMessage {
            end,
            tag: it.envelope.tag,
            bytes: it.payload.byte_len(),
        };
        let mut all =
            Vec::from_iter(self.late_messages.borrow().iter().map(|it| list(it.0, &it.1)));
        for (&id, end) in &*self.ends.borrow() {
            all.extend(end.state.borrow().inbox.messages().map(|it| list(id, it)));
        }
        all
    }

    pub(crate) fn idle_counts(&self) -> IdleCounts {
        if self.made.get() == 0 && self.late_messages.borrow().is_empty() {
            return IdleCounts::default();
        }
        let tagged = self.tagged.unexpected_count();
        let is_unowned =
            |it: &UnexpectedMessage| self.get(it.end).is_none_or(|end| !end.has_owner());
        let is_undeliverable = !self.late_messages.borrow().is_empty()
            || (self.has_lost_tagged_end.get() && self.tagged.unexpected().iter().any(is_unowned));
        let outside_ends = match (is_undeliverable, tagged) {
            (true, _) => Unmatched::Undeliverable,
            (false, 1..) => Unmatched::Waiting,
            (false, 0) => Unmatched::None,
        };
        IdleCounts {
            received: tagged as u64 + self.tagged.sends_taken(),
            unmatched: outside_ends.max(self.unmatched.worst()),
            ..IdleCounts::default()
        }
    }

    pub(crate) fn waits(&self) -> Vec<ServiceWait> {
        let mut waits = Vec::from_iter(self.ends.borrow().values().flat_map(|end| waits_of(end)));
        let messages = [self.tagged.unexpected(), self.unexpected()].concat();
        for UnexpectedMessage { end: id, tag, bytes } in messages {
            let predicate = match self.get(id).filter(|end| end.has_owner()) {
                Some(end) if end.device.is_some() => {
                    "a message waits for a receive, and so does its send"
                }
                Some(_) => two_sided::waiting_message(bytes),
                None => DROPPED,
            };
            match self.name(id) {
                Some(name) => {
                    waits.push(ServiceWait::message(name.site, predicate, name.with(tag)))
                }
                None => self.scheduler.fail(predicate),
            }
        }
        waits
    }
}

/// What waits in an end, apart from its messages.
fn waits_of(end: &ChannelEnd) -> Vec<ServiceWait> {
    let (name, receives) = (&end.name, &end.state.borrow().receives);
    if end.route.get().is_none() {
        let wait = if end.holds_sends.get() { ServiceWait::message } else { ServiceWait::receiver };
        let predicate = "a channel waits for its other end to be opened";
        return vec![wait(name.site, predicate, format!("with {name}"))];
    }
    let wait = |site, tag| ServiceWait::receiver(site, two_sided::WAITING_RECEIVE, name.with(tag));
    receives.iter().map(|(_, receive)| wait(receive.site, receive.tag)).collect()
}
