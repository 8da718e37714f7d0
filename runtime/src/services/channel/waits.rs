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
        if self.made.get() == 0 {
            return IdleCounts::default();
        }
        let (tagged, others) = (self.tagged.unexpected(), self.unexpected());
        let state = |message: &UnexpectedMessage| match self.get(message.end) {
            Some(end) if end.has_owner() => Unmatched::Waiting,
            _ => Unmatched::Undeliverable,
        };
        let unsent = self.ends.borrow().values().any(|end| end.holds_sends());
        let states =
            tagged.iter().chain(&others).map(state).chain(unsent.then_some(Unmatched::Waiting));
        IdleCounts {
            received: tagged.len() as u64 + self.tagged.sends_taken(),
            unmatched: states.max().unwrap_or_default(),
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
    let (name, receives) = (end.name, &end.state.borrow().receives);
    if end.route.get().is_none() {
        let wait = if end.holds_sends() { ServiceWait::message } else { ServiceWait::receiver };
        let predicate = "a channel waits for its other end to be opened";
        return vec![wait(name.site, predicate, format!("with {name}"))];
    }
    let wait = |site, tag| ServiceWait::receiver(site, two_sided::WAITING_RECEIVE, name.with(tag));
    receives.iter().map(|(_, receive)| wait(receive.site, receive.tag)).collect()
}
